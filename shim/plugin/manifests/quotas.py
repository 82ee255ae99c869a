"""A namespace's ResourceQuotas, each as the number of pods of one spec that it has room for."""

from decimal import Decimal

from shim.kube import documents
from shim.kube.documents import Camel, Quantities, Source, decode
from shim.model.pods import Container, PodSpec
from shim.model.workloads import Quota


class _Metadata(Camel):
    name: str


class _Status(Camel):
    hard: Quantities | None = None
    used: Quantities | None = None


class _Quota(Camel):
    metadata: _Metadata
    status: _Status | None = None


class _List(Camel):
    items: list[_Quota] | None = None


def parse(data: Source, spec: PodSpec) -> list[Quota]:
    """Each quota's room. Scopes are not read, so a quota that would not apply is included too."""
    found = []
    for quota in decode(data, _List).items or ():
        status = quota.status or _Status()
        used = documents.resources(status.used)
        for name, hard in documents.resources(status.hard).items():
            if need := _need(spec, name):
                room = max(0, int((hard - used.get(name, 0)) / need))
                found.append(Quota(quota.metadata.name, room))
    return found


def _need(spec: PodSpec, name: str) -> Decimal:
    if name in ("pods", "count/pods"):
        return Decimal(1)
    resource = name.removeprefix("requests.").removeprefix("limits.")

    def thousandths(container: Container) -> int:
        amounts = container.limits if name.startswith("limits.") else container.requests
        return int(1000 * amounts.get(resource, 0))

    of_containers = Decimal(spec.peak(thousandths)) / 1000
    return max(of_containers, spec.pod_requests.get(resource, Decimal(0))) + spec.overhead.get(
        resource, 0
    )
