"""Small changes to a rejected pod's requests that would make it fit."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import accumulate
from math import ceil

from shim.admission.memory_manager import fractional_memory
from shim.base.limits import MIB
from shim.model.kubelet_config import Policy
from shim.model.pods import PodSpec, Resources
from shim.model.units import format_exactly, is_bytes
from shim.plugin.fit.question import Question
from shim.plugin.fit.trials import Change, Trials, last

_PAGE_SIZES = {"hugepages-2Mi": 2 * MIB, "hugepages-1Gi": 1024 * MIB}
_TENTH = Decimal("0.1")

_Limits = dict[str, int]
_Edits = dict[str, dict[str, Decimal]]  # By container and resource.


def find(trials: Trials) -> Iterator[Change]:
    """The changes that would make the pod fit, the smaller first."""
    spec = trials.question.spec
    rounded = _whole_bytes(spec) if trials.question.state.allocatable.memory else {}
    unpinned = _shared_init_cpus(spec) if trials.question.has_exclusive_cpus else {}
    if rounded and trials.fits(_edited(spec, rounded)):
        yield _as_change(rounded)
        return
    if unpinned and trials.fits(_edited(spec, unpinned)):
        yield _as_change(unpinned)
    if (whole := _whole_cores(trials.question)) and trials.fits(_edited(spec, whole)):
        yield _as_change(whole)
    fitting = (edits for edits in _more_cpus(trials.question) if trials.fits(_edited(spec, edits)))
    if wider := next(fitting, None):
        yield _as_change(wider)
    cuts = _Cuts(trials)
    if limits := max(cuts.candidates(), key=cuts.share_kept, default=None):
        amounts = " and ".join(f"{format_exactly(name, n)} {name}" for name, n in limits.items())
        each = " in each container" if len(spec.containers) > 1 else ""
        yield Change(f"asked for at most {amounts}{each}", limits=limits)


def _whole_bytes(spec: PodSpec) -> _Edits:
    edits: _Edits = {}
    for container in spec.containers:
        for name in fractional_memory(container):
            nearest = max(1, round(container.requests[name] / MIB)) * MIB
            edits.setdefault(container.name, {})[name] = Decimal(nearest)
    return edits


def _shared_init_cpus(spec: PodSpec) -> _Edits:
    """An init container with a fraction of a CPU gets none exclusively, and ties nothing down."""
    inits = [each for each in spec.containers if each.role == "init" and each.whole_cpus]
    return {each.name: {"cpu": each.whole_cpus - _TENTH} for each in inits}


def _whole_cores(question: Question) -> _Edits:
    """Edits that round CPU requests up to whole cores. The cuts round them down."""
    threads = _cpu_step(question)
    odd = [each for each in question.spec.containers if each.whole_cpus % threads]
    return {each.name: {"cpu": Decimal(ceil(each.whole_cpus / threads) * threads)} for each in odd}


def _more_cpus(question: Question) -> Iterator[_Edits]:
    """The restricted policy wants the CPUs to need as many zones as the devices or memory do."""
    if question.config.policy is not Policy.RESTRICTED or not question.has_exclusive_cpus:
        return
    largest = max(question.spec.containers, key=lambda each: each.whole_cpus)
    sizes = sorted(question.state.machine.cpus_in_each_zone.values(), reverse=True)
    step = _cpu_step(question)
    for in_zones in accumulate(sizes[:-1]):
        if in_zones >= largest.whole_cpus > 0:
            yield {largest.name: {"cpu": Decimal((in_zones // step + 1) * step)}}


def _cpu_step(question: Question) -> int:
    layout = question.state.cpu_layout
    wants_cores = question.config.full_pcpus_only and question.has_exclusive_cpus
    return len(layout.cores[0]) if wants_cores and layout and layout.cores else 1


def _edited(spec: PodSpec, edits: _Edits) -> PodSpec:
    containers = []
    for each in spec.containers:
        edit = edits.get(each.name, {})
        containers.append(
            each._replace(requests={**each.requests, **edit}, limits={**each.limits, **edit})
        )
    return spec._replace(containers=tuple(containers))


def _as_change(edits: _Edits) -> Change:
    quantities = {container: _quantities(edit) for container, edit in edits.items()}
    parts = []
    for container, edit in quantities.items():
        parts += [f"{quantity} {name} in container {container}" for name, quantity in edit.items()]
    return Change(f"asked for {' and '.join(parts)}", containers=quantities)


def _quantities(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    def cpus(amount: Decimal) -> str:
        return f"{amount * 1000:.0f}m" if amount % 1 else f"{amount:.0f}"

    return {name: cpus(n) if name == "cpu" else f"{n // MIB}Mi" for name, n in amounts.items()}


class _Cuts:
    """Upper limits on what any container asks for. No resource is cut to nothing."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._spec = spec = trials.question.spec
        self._asked = {
            name: max(ceil(container.requests.get(name, 0)) for container in spec.containers)
            for name in sorted(spec.resource_names)
        }
        self._least = {name: self._step(name) for name in self._asked}

    def candidates(self) -> Iterator[_Limits]:
        """Limits on one resource if that will do. Else cut all, and give each back in turn."""
        alone = [name for name, least in self._least.items() if self._fits({name: least})]
        for name in alone:
            yield self._raised({name: self._least[name]}, [name])
        if not alone and self._fits(self._least):
            yield self._raised(self._least, list(self._least))
            yield self._raised(self._least, list(reversed(self._least)))

    def share_kept(self, limits: _Limits) -> float:
        return min((amount / self._asked[name] for name, amount in limits.items()), default=0)

    def _raised(self, start: _Limits, order: list[str]) -> _Limits:
        limits = dict(start)
        for name in order:
            limits[name] = self._largest(name, limits)
        return {name: amount for name, amount in limits.items() if amount < self._asked[name]}

    def _largest(self, name: str, limits: _Limits) -> int:
        step, asked = self._step(name), self._asked[name]
        if self._fits(limits | {name: asked}):
            return asked

        def fits(steps: int) -> bool:
            return self._fits(limits | {name: steps * step})

        return step * last(limits[name] // step, (asked - 1) // step, fits)

    def _step(self, name: str) -> int:
        if name == "cpu":
            return _cpu_step(self._trials.question)
        return _PAGE_SIZES.get(name, MIB if is_bytes(name) else 1)

    def _fits(self, limits: _Limits) -> bool:
        def capped(amounts: Resources) -> Resources:
            return {name: min(n, Decimal(limits.get(name, n))) for name, n in amounts.items()}

        containers = tuple(each.with_amounts(capped) for each in self._spec.containers)
        return self._trials.fits(self._spec._replace(containers=containers))
