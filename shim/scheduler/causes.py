"""Why a node is refused. kube-scheduler counts the nodes of each text, so none names a node."""

from typing import NamedTuple

from shim.admission.verdict import Failure, Verdict
from shim.base.extender import RESERVED_FOR
from shim.model.kubelet_config import FULL_PCPUS_ONLY, KubeletConfig, Policy
from shim.model.pods import PodSpec
from shim.model.tally import in_order
from shim.model.units import format_amount

_MAX_DOUBT = 200


class Cause(NamedTuple):
    kind: str  # A label of the metrics, and so one of a fixed few.
    text: str

    @property
    def is_transient(self) -> bool:
        """Whether the cause will pass by itself, as a rule within seconds."""
        return self.kind == "changing" or self in (CONNECTING, NO_WATCH)


NO_SHIM = Cause("no-state", "no shim that offers its state runs on the node")
CONNECTING = Cause("no-state", "the extender is connecting to the node's shim")
NO_ANSWER = Cause("no-state", "the node's shim does not answer")
OLD_STATE = Cause("no-state", "the node's state is old")
NO_WATCH = Cause("in-doubt", "the extender cannot watch the pods")
STALLED = Cause("in-doubt", "the node's kubelet has long left a bound pod without a verdict")
ADMITTING = Cause("changing", "the node has yet to report a pod that was just bound")
CHANGING = Cause("changing", "it depends on a pod that is starting or ending on the node")
NOT_YET = Cause("changing", "the extender is still judging the node")
TOO_MANY_WAYS = Cause("not-modelled", "there are too many ways to spread it over the NUMA zones")
RESERVED = Cause("reserved", f"{RESERVED_FOR} a pod that is ahead of it")
NOMINATED = Cause("nominated", f"{RESERVED_FOR} a pod that has preempted")
FOR_OTHERS = (RESERVED, NOMINATED)
NOT_PINNED = Cause("never-fits", "it requires alignment, and the node would not pin its CPUs")
NOT_ALIGNED = Cause("no-room", "it requires alignment, and the node would not align it")


def even_when_empty(cause: Cause, policy_that_admits: Policy | None) -> Cause:
    if cause.kind == "never-fits":
        return cause
    advice = f" (the topology policy {policy_that_admits} would admit it)"
    text = f"even with no other pod on the node, {cause.text}"
    return Cause("never-fits", text + advice if policy_that_admits else text)


def rejecting(reason: str) -> Cause:
    text = f"the kubelet has rejected such a pod with {reason}, for a cause that its state hides"
    return Cause("rejecting", text)


def unreadable(why: object) -> Cause:
    return Cause("no-state", f"the node's state cannot be read: {why}"[:_MAX_DOUBT])


def in_doubt(doubt: str) -> Cause:
    return Cause("in-doubt", f"the node's state is in doubt: {doubt}"[:_MAX_DOUBT])


def unmodelled(setting: str) -> Cause:
    return Cause("not-modelled", f"the kubelet has {setting}, which is not modelled"[:_MAX_DOUBT])


def of(verdict: Verdict, spec: PodSpec, config: KubeletConfig) -> Cause:
    failure = verdict.failure
    if not failure or not failure.requested:
        return Cause("no-room", verdict.message)
    is_one_of_many = failure.container and len(spec.containers) > 1
    text = _what_lacks(verdict.reason, failure, config.policy) or verdict.message
    whose = f", for container {failure.container}" if is_one_of_many else ""
    return Cause("no-room", text + whose)


def _what_lacks(reason: str, failure: Failure, policy: Policy) -> str:
    requested = failure.requested
    if reason == "SMTAlignmentError":
        return f"{FULL_PCPUS_ONLY} cannot give {requested['cpu']} cpu as whole cores"
    short = {
        zone: {
            name for name in requested if failure.available.get((zone, name), 0) < requested[name]
        }
        for zone, _ in failure.available
    }
    names = set[str]().union(*short.values())
    wanted = " and ".join(
        f"{format_amount(name, requested[name])} {name}"
        for _, name in in_order((0, name) for name in names or requested)
    )
    if names and failure.init_zones and not all(short.values()):
        return f"the NUMA zone of its init containers lacks {wanted}"
    if policy is Policy.SINGLE_NUMA_NODE and all(short.values()):
        return f"no NUMA zone has {wanted}"
    return f"no NUMA zones that the kubelet may use together have {wanted}" if names else ""
