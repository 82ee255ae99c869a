"""The replay of a restart, in which replicas share one verdict."""

from shim.admission import restart
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Block, Holdings
from shim.model.pods import Pod, PodKey
from tests.support.machines import GI, SINGLE, app, init, machine, pod_of


def rejected(spec, **held):
    """Each keyword is a pod of that spec, with what the checkpoints have for its last container."""
    name = spec.containers[-1].name
    blocks = [block for each in held.values() for block in each.memory]
    saved = Checkpoints(
        containers={uid: {name: each} for uid, each in held.items()},
        memory_entries=frozenset((uid, name) for uid in held),
        reserved={(z, "memory"): sum(b.size for b in blocks if b.zones == (z,)) for z in (0, 1)},
    )
    pods = [Pod(PodKey("x", uid), uid, "Running", spec=spec) for uid in held]
    return [pod.uid for pod, _ in restart.rejections(machine(), saved, pods, SINGLE)]


def holding(cpus, zone):
    return Holdings(cpus, memory=(Block("memory", GI, (zone,)),))


def test_a_replica_that_lies_across_zones_does_not_share_the_verdict_of_an_aligned_one():
    aligned, split, apart = holding((2, 3), 0), holding((7, 8), 0), holding((4, 5), 1)
    assert rejected(pod_of(app(2)), a=aligned, b=split, c=apart, d=holding((10, 11), 1)) == [
        "b",
        "c",
    ]


def test_the_memory_that_one_replicas_init_container_takes_again_is_gone_for_the_next():
    """Of 8Gi the apps hold 4, so there is room for two init containers of 2Gi."""
    held = {uid: holding((), zone) for uid, zone in zip("abcd", (0, 0, 1, 1), strict=True)}
    assert rejected(pod_of(init("0.5", 2), app("0.5")), **held) == ["c", "d"]
