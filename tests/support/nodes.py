"""Generated nodes, and the decision for one with no sockets in between."""

import json
from contextlib import suppress

from hypothesis import strategies as st

from shim.api import v1_pb2 as v1
from shim.base.modes import Mode
from shim.corrections.decision import Options, decide
from shim.plugin.inspection import Inspection
from shim.sim import render
from shim.sim.managers import MI, AdmissionError, Container, Managers, Pod
from shim.snapshots import snapshot_format


def _containers(role, **bounds):
    sizes = st.fixed_dictionaries(
        {
            "cpus": st.integers(0, 3),
            "memory": st.sampled_from([0, 64 * MI, 300 * MI, 1200 * MI]),
            "hugepages": st.sampled_from([0, 0, 2 * MI, 40 * MI]),
            "devices": st.integers(0, 2),
            "role": role,
        }
    )
    return st.lists(sizes, **bounds)


@st.composite
def managers(draw, zones=((0,), (1,))):
    """A history of admissions, starts and ends. Pods that found no room are left out."""
    result = Managers()
    result.listed = []
    for number in range(draw(st.integers(1, 6))):
        wanted = draw(_containers(st.sampled_from(["init", "init", "sidecar"]), max_size=3))
        wanted += draw(_containers(st.just("app"), min_size=1, max_size=2))
        containers = tuple(Container(f"c{n}", **each) for n, each in enumerate(wanted))
        pod = Pod(f"p{number}", containers, zones=draw(st.sampled_from(zones)))
        pod.static = draw(st.booleans())
        with suppress(AdmissionError):
            result.admit(pod, reuse=draw(st.booleans()))
            result.listed.append(pod)
            if draw(st.booleans()):
                result.start(pod)
        for each in draw(st.lists(st.sampled_from([*result.listed, pod]), max_size=1)):
            each.phase = draw(st.sampled_from(["Succeeded", "Failed"]))
        if draw(st.booleans()):
            result.reconcile()
    return result


def listing(*entries):
    return v1.ListPodResourcesResponse(pod_resources=entries).SerializeToString()


def inspect(data, pod_objects, files=None):
    """As a snapshot has it: every terminated pod is confirmed."""
    found = {"list.pb": data, "pods.json": json.dumps({"items": pod_objects}).encode()}
    return Inspection(
        snapshot_format.parse(found | {f"kubelet/{n}": c for n, c in (files or {}).items()})
    )


def corrected(data, pod_objects, files=None, *, mode=Mode.OMIT, split=False, match=None):
    options = Options(terminated=mode, split_memory=split, match_scheduler=match)
    return decide(inspect(data, pod_objects, files).state, options).for_exporters


def served(node, *, sidecars=True, **options):
    decision = corrected(
        listing(*(render.entry(pod, sidecars=sidecars) for pod in node.listed)),
        [render.pod_object(pod, "node") for pod in node.listed],
        render.checkpoints(node),
        **options,
    )
    return v1.ListPodResourcesResponse.FromString(decision.encode()).pod_resources
