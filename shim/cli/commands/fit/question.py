"""What `fit` is asked: which pods, under which settings of the kubelet."""

import argparse
import asyncio
import sys
from pathlib import Path

from shim.base.errors import FormatError, UsageError
from shim.core.admission.config import Config, Policy, Scope, published_config, published_scope
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Pod, PodKey
from shim.core.model.snapshot import PODS, PUBLISHED
from shim.formats import manifests

_PIPE_IT = "pipe in its manifest: kubectl get pod NAME -o yaml | podresources-shim fit -f - ..."


def pods_in_file(arguments: argparse.Namespace) -> list[Pod] | None:
    name = arguments.file
    if (name is None) == (arguments.pod is None):
        raise UsageError("give either a pod's name or -f FILE; see 'podresources-shim fit --help'")
    if name is None:
        return None
    if name == "-" and (arguments.source == "-" or not sys.stdin or sys.stdin.isatty()):
        raise UsageError("-f - needs standard input to itself; pipe a manifest in, or name a file")
    try:
        with (
            open(sys.stdin.fileno(), "rb", closefd=False)
            if name == "-"
            else Path(name).open("rb") as file
        ):
            return manifests.parse(file.read(manifests.MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror}; -f takes a YAML or JSON file"
        ) from None
    except FormatError as error:
        where = "standard input" if name == "-" else name
        raise UsageError(
            f"cannot use {where}: {error}; {error.fix or 'give one workload'}"
        ) from None


def named_pod(arguments: argparse.Namespace, node: Inspection | None) -> Pod:
    """One that no node has been chosen for is known to the API server alone."""
    found = [
        pod
        for key, pod in ((node.snapshot.pods or {}) if node else {}).items()
        if arguments.pod in (key.name, str(key)) and arguments.namespace in (None, key.namespace)
    ]
    if len(found) > 1:
        raise UsageError(f"several namespaces have a pod {arguments.pod}; pass -n NAMESPACE")
    if not found and arguments.source is not None:
        raise UsageError(f"the snapshot's {PODS} has no pod {arguments.pod}; {_PIPE_IT}")
    pod = found[0] if found else asyncio.run(_get_pod(arguments))
    if found and pod.phase == "Running":
        raise UsageError(f"{pod.key} runs on this node already; for one more like it, {_PIPE_IT}")
    if not pod.spec.complete:
        raise UsageError(f"what {pod.key} asks for is not in the snapshot; {_PIPE_IT}")
    return pod


def config(arguments: argparse.Namespace, node: Inspection) -> tuple[Config, list[str]]:
    """With what had to be assumed."""
    published, assumed = node.snapshot.published, []
    from_exporter = published_config(published)
    policy = arguments.topology_policy or (from_exporter and from_exporter.policy)
    if not policy:
        why = f"{PUBLISHED} names none" if published else node.snapshot.why_missing(PUBLISHED)
        raise UsageError(
            f"the topology manager's policy is not known: {why}; pass --topology-policy with the"
            " kubelet's topologyManagerPolicy"
        )
    scope = arguments.topology_scope or published_scope(published)
    if not scope and policy != Policy.NONE:
        assumed.append("The scope is taken to be the default, container; see --topology-scope.")
    whole_cores = arguments.full_pcpus_only
    pods = (node.snapshot.pods or {}).values()
    if not whole_cores and any(pod.rejection == "SMTAlignmentError" for pod in pods):
        whole_cores = True
        assumed.append("full-pcpus-only is taken to be on: a pod here has an SMTAlignmentError.")
    return Config(Policy(policy), Scope(scope or Scope.CONTAINER), whole_cores), assumed


async def _get_pod(arguments: argparse.Namespace) -> Pod:
    from shim.nodes import cluster as remote
    from shim.sources.apiserver import ApiError, get_pod

    namespace, _, name = arguments.pod.rpartition("/")
    key = PodKey(namespace or arguments.namespace or "default", name)
    try:
        async with remote.connect(arguments) as api:
            if pod := await get_pod(api, key, timeout=arguments.timeout):
                return pod
    except ApiError as error:
        raise UsageError(f"cannot get the pod {key}: {error}") from None
    raise UsageError(f"there is no pod {key}; name it as NAMESPACE/NAME, or pass -f FILE")
