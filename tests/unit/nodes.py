"""Generated nodes, and the core's correction of one with no sockets in between."""

from contextlib import suppress

from hypothesis import strategies as st

from shim.api import v1_pb2 as v1
from shim.core import checkpoints, terminated
from shim.core.correction import correct
from shim.core.pods import parse_pods
from shim.core.reply import ReplyReader
from shim.core.terminated import Mode
from shim.sim import render
from shim.sim.books import MI, AdmissionError, Books, Container, Pod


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
def books(draw, zones=((0,), (1,))):
    """A history of admissions, starts and ends. Pods that found no room are left out."""
    result = Books()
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


def corrected(data, pod_objects, files=None, *, mode=Mode.OMIT, split=False, reader=None):
    reply = (reader or ReplyReader()).read(data)
    pods = parse_pods({"items": pod_objects})
    booked = checkpoints.merge(
        kind.parse(files[kind.path]) for kind in checkpoints.KINDS if kind.path in (files or {})
    )
    ended = {key: pod for key, pod in pods.items() if pod.terminated}
    dead = terminated.suspects(reply, ended, booked)
    return correct(reply, dead=dead, pods=pods, books=booked, mode=mode, split=split)


def served(node, *, sidecars=True, **options):
    correction = corrected(
        listing(*(render.entry(node, pod, sidecars=sidecars) for pod in node.listed)),
        [render.pod_object(pod, "node") for pod in node.listed],
        render.checkpoints(node),
        **options,
    )
    return v1.ListPodResourcesResponse.FromString(correction.data).pod_resources
