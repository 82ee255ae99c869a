"""What keeps a pod off a node before its kubelet is asked."""

from dataclasses import replace

from shim.admission.verdict import Verdict
from shim.model.constraints import ClusterNode, Constraints, Toleration
from shim.model.unjudged import Topic, Unjudged
from shim.model.workloads import Workload
from shim.plugin.fit.answer import Answer

KEPT_OFF = "kept off by "


def obstacle(workload: Workload, name: str, node: ClusterNode | None) -> str:
    """What keeps the pod off the node, or "". Without labels and taints, only nodeName counts."""
    if node:
        return _as_admission_may_leave(workload).obstacle(node)
    by_name = Constraints(node_name=workload.constraints.node_name if name else "")
    return by_name.obstacle(ClusterNode(name, {}, ()))


def unjudged_on(workload: Workload, node: ClusterNode | None) -> list[Unjudged]:
    """What is left unjudged on a node that has no obstacle for the pod."""
    wanted = workload.constraints
    if not node and (wanted.selector or wanted.terms is not None):
        return [Unjudged(Topic.NODE_LABELS, "the node's labels, which the snapshot lacks")]
    if node and (taint := wanted.obstacle(node)):
        text = f"{taint}, which it tolerates only if ExtendedResourceToleration is on"
        return [Unjudged(Topic.DRY_RUN, text)]
    return []


def on_one_node(answer: Answer, workload: Workload, name: str, node: ClusterNode | None) -> Answer:
    if answer.running or not answer.verdict.admitted:
        return answer
    if cause := obstacle(workload, name, node):
        refusal = Verdict(KEPT_OFF + cause, message="no scheduler would send the pod here")
        return replace(answer, outcomes=[refusal], branched_on=[], doubts=[], not_judged=[])
    more = [*workload.unjudged, *unjudged_on(workload, node)]
    if workload.keeps_apart and workload.constraints.anti_affinity:
        more.append(Unjudged(Topic.EXISTING_PODS, "whether one of its pods is on the node already"))
    caveats = answer.caveats
    if (wanted := workload.replicas or 1) > 1:
        caveats = [*caveats, f"That is one of {wanted} replicas; --replicas {wanted} counts them."]
    return replace(answer, not_judged=[*answer.not_judged, *more], caveats=caveats)


def _as_admission_may_leave(workload: Workload) -> Constraints:
    """Many clusters let a pod tolerate the taints that are named after its devices."""
    wanted = workload.constraints
    if workload.is_dry_run or not workload.template:
        return wanted
    devices = sorted(workload.pod.spec.extended_resources)
    added = (Toleration(name, "Exists", "", "NoSchedule") for name in devices)
    return wanted._replace(tolerations=(*wanted.tolerations, *added))
