"""The decision, on literal states."""

from dataclasses import replace

import pytest

from shim.api import v1_pb2 as v1
from shim.base.modes import InformerMode, Mode
from shim.corrections import startup, v1alpha1
from shim.corrections.decision import Options, decide
from shim.corrections.outcome import Status
from shim.kubelet.replies import parse_reply
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Block, Device, Holdings
from shim.model.pods import Container, ContainerStatus, Pod, PodKey, PodSpec
from shim.model.state import Lookup, NodeState
from tests.support.nodes import corrected, listing

KEY = PodKey("x", "a")
DEAD = Pod(KEY, "old", "Succeeded")
MIRROR = replace(DEAD, config_hash="hash")
LIVE = Pod(KEY, "new", "Running", spec=PodSpec((Container("init", "init"), Container("app"))))
CPUS_1_2 = Holdings(cpus=(1, 2))
STILL_RUNS = (ContainerStatus("app", "", running=True),)


def block(size, *zones):
    return {
        "memory_type": "memory",
        "size": size,
        "topology": {"nodes": [{"ID": z} for z in zones]},
    }


def entry(name="a", **held):
    return {"namespace": "x", "name": name, "containers": [{"name": "app", **held}]}


def state(*entries, pods, lookup=None, checkpoints=None):
    reply = parse_reply(listing(*entries))
    known = None if pods is None else {pod.key: pod for pod in pods}
    return NodeState(reply, known, checkpoints, {KEY: lookup} if lookup else {})


def served(node, **options):
    return decide(node, Options(**options)).for_exporters


def verdicts(node, **options):
    return [f"{each.action}: {each.reason}" for each in served(node, **options).outcomes]


def saved(uid, **containers):
    return Checkpoints(containers={uid: containers})


@pytest.mark.parametrize(
    ("pod", "lookup", "checkpoints", "expected"),
    [
        (LIVE, None, None, "keep: live"),
        (LIVE, Lookup("old", CPUS_1_2, DEAD), None, "keep: live"),
        (replace(DEAD, statuses=STILL_RUNS), None, None, "keep: a container still runs"),
        (replace(DEAD, key=PodKey("y", "a")), None, None, "keep: its phase is not known"),
        (DEAD, None, None, "keep: its end is not confirmed"),
        (DEAD, Lookup("old", CPUS_1_2, DEAD), None, "drop: terminated"),
        (DEAD, Lookup("old", CPUS_1_2, None), None, "drop: terminated"),
        (DEAD, Lookup("old", CPUS_1_2, LIVE), None, "keep: a live pod has taken its name"),
        (DEAD, Lookup("older", CPUS_1_2, DEAD), None, "keep: its end is not confirmed"),
        (
            DEAD,
            Lookup("old", Holdings(cpus=(1, 2, 3)), DEAD),
            None,
            "keep: its end is not confirmed",
        ),
        (
            DEAD,
            Lookup("old", Holdings(cpus=(1, 2, 3)), DEAD),
            saved("old", app=CPUS_1_2),
            "drop: terminated",
        ),
        (
            DEAD,
            Lookup("old", Holdings(cpus=(1, 2, 3)), DEAD),
            saved("new", app=CPUS_1_2),
            "keep: its end is not confirmed",
        ),
        (MIRROR, Lookup("old", CPUS_1_2, None), None, "keep: its end is not confirmed"),
        (MIRROR, Lookup("old", CPUS_1_2, MIRROR), Checkpoints(), "drop: terminated"),
        (MIRROR, Lookup("old", CPUS_1_2, MIRROR), saved("hash", app=CPUS_1_2), "drop: terminated"),
        (
            MIRROR,
            Lookup("old", CPUS_1_2, MIRROR),
            saved("hash", app=Holdings(cpus=(1,))),
            "keep: its static pod has been edited since it ended",
        ),
    ],
)
def test_an_entry_that_holds_something_goes_only_when_its_end_is_certain(
    pod, lookup, checkpoints, expected
):
    node = state(entry(cpu_ids=[2, 1]), pods=[pod], lookup=lookup, checkpoints=checkpoints)
    assert verdicts(node) == [expected]


def test_what_the_checkpoints_cannot_vouch_for_has_to_be_as_at_the_lookup():
    claim = {"dynamic_resources": [{"claim_name": "gpu"}]}
    before = state(entry(cpu_ids=[1, 2], **claim), pods=[DEAD])
    lookup = Lookup("old", before.reply.entries[0].holdings, DEAD)
    known = {"pods": [DEAD], "lookup": lookup, "checkpoints": saved("old", app=CPUS_1_2)}
    assert verdicts(state(entry(cpu_ids=[1, 2], **claim), **known)) == ["drop: terminated"]
    unknown_field = v1.PodResources.FromString(
        v1.PodResources(**entry()).SerializeToString() + b"\x78\1"
    )
    for successor in (entry(**claim), unknown_field):
        assert verdicts(state(successor, **known)) == ["keep: its end is not confirmed"]


def test_each_mode_says_what_it_does():
    node = state(entry(), pods=[DEAD])
    assert [verdicts(node, terminated=mode) for mode in Mode] == [
        ["drop: terminated"],
        ["empty: terminated"],
        ["keep: terminated, but this is a dry run"],
    ]
    assert [decide(node, Options(terminated=mode)).outcomes[0].pod for mode in Mode] == [DEAD] * 3


def test_a_name_that_is_listed_twice_is_not_corrected_at_all():
    checkpoints = Checkpoints(
        containers={"new": {"init": Holdings(cpus=(5,))}}, pod_level={"new": Holdings(cpus=(7,))}
    )
    assert verdicts(state(entry(), pods=[LIVE], checkpoints=checkpoints)) != ["keep: live"]
    twice = state(entry(), entry() | {"cpu_ids": [9]}, pods=[LIVE], checkpoints=checkpoints)
    options = Options(match_scheduler=InformerMode.SHARED)
    assert verdicts(twice) == ["keep: its name is listed twice"] * 2
    assert decide(twice, options).for_exporters.entries == twice.reply.entries
    assert [each.pod for each in decide(twice, options).outcomes] == [LIVE, LIVE]


def test_a_successor_that_only_a_get_has_seen_gets_its_hidden_holdings():
    checkpoints = saved("new", init=Holdings(cpus=(1, 2, 3), devices=(Device("gpu", "a", (0,)),)))
    lookup = Lookup("old", CPUS_1_2, LIVE)
    node = state(entry(cpu_ids=[1, 2]), pods=[DEAD], lookup=lookup, checkpoints=checkpoints)
    (outcome,) = decide(node, Options()).outcomes
    assert outcome.added == (("init", Holdings(cpus=(3,), devices=(Device("gpu", "a", (0,)),))),)
    assert outcome.reason == "a live pod has taken its name; the kubelet hides init"


def test_an_id_that_two_pods_claim_goes_to_the_same_one_in_any_order():
    other = replace(LIVE, key=PodKey("x", "b"), uid="b")
    checkpoints = Checkpoints(
        containers={uid: {"init": Holdings(cpus=(3,))} for uid in ("new", "b")}
    )
    for names in ("ab", "ba"):
        node = state(*map(entry, names), pods=[LIVE, other], checkpoints=checkpoints)
        assert [o.entry.key.name for o in decide(node, Options()).outcomes if o.added] == ["a"]


@pytest.mark.parametrize("told_by", ["reply", "checkpoint", "nobody"])
def test_pod_level_memory_is_never_split(told_by):
    whole = Holdings(memory=(Block("memory", 30, (0, 1)),))
    checkpoints = Checkpoints(
        reserved={(0, "memory"): 20, (1, "memory"): 10},
        pod_level={"new": whole} if told_by == "checkpoint" else {},
    )
    listed = entry(memory=[block(30, 0, 1)]) | {"memory": [block(30, 0, 1)] * (told_by == "reply")}
    decision = decide(
        state(listed, pods=[LIVE], checkpoints=checkpoints), Options(split_memory=True)
    )
    parts = [
        (each.size, each.zones) for each in decision.for_holders.entries[0].container_total.memory
    ]
    assert parts == ([(10, (1,)), (20, (0,))] if told_by == "nobody" else [(30, (0, 1))])


def test_what_a_dead_wide_block_reserves_leaves_the_lowest_zone_first():
    checkpoints = Checkpoints(
        containers={"single": {"app": Holdings(memory=(Block("memory", 5, (1,)),))}},
        reserved={(0, "memory"): 20, (1, "memory"): 15},
    )
    node = state(
        entry(memory=[block(12, 0, 1), block(0, 0, 1)]), pods=[LIVE], checkpoints=checkpoints
    )
    (outcome,) = decide(node, Options(split_memory=True)).outcomes
    assert [each[1:] for each in outcome.served.holdings.memory] == [
        (0, (0, 1)),
        (2, (0,)),
        (10, (1,)),
    ]
    assert (outcome.action, outcome.reason) == ("split", "memory spans zones")


def test_a_container_keeps_its_own_part_of_a_pool_and_the_rest_is_counted_once():
    shared = {"cpu_ids": [2, 3], "memory": [block(6, 0)]}
    containers = [{"name": "b", **shared}, {"name": "c", **shared}]
    containers.append({"name": "own", "cpu_ids": [1], "memory": [block(2, 0), block(9, 1)]})
    listed = {"namespace": "x", "name": "a", "containers": containers}
    node = state(listed | {"cpu_ids": [1, 2, 3, 4], "memory": [block(8, 0)]}, pods=None)
    assert served(node).entries == node.reply.entries

    (outcome,) = decide(replace(node, checkpoints=Checkpoints()), Options()).outcomes
    assert outcome.served.containers == (
        ("b", Holdings(cpus=(2, 3, 4), memory=(Block("memory", 6, (0,)),))),
        ("c", Holdings()),
        ("own", Holdings(cpus=(1,), memory=(Block("memory", 2, (0,)), Block("memory", 9, (1,))))),
    )
    assert (outcome.action, outcome.pooled) == ("recount", Holdings(cpus=(4,)))


def test_a_pool_that_adds_up_or_is_a_dead_pods_is_left_alone():
    exact = entry(cpu_ids=[1, 2]) | {"cpu_ids": [1, 2]}
    assert verdicts(state(exact, pods=[LIVE], checkpoints=Checkpoints())) == ["keep: live"]
    lookup = Lookup("old", CPUS_1_2, DEAD)
    node = state(
        entry() | {"cpu_ids": [1, 2]}, pods=[DEAD], lookup=lookup, checkpoints=Checkpoints()
    )
    assert verdicts(node) == ["drop: terminated"]


def test_a_pod_that_is_being_deleted_is_not_awaited_after_a_restart():
    empty = parse_reply(b"")
    assert startup.unlisted_pods(empty, {KEY: LIVE}) == [KEY]
    assert startup.unlisted_pods(empty, {KEY: replace(LIVE, deleting=True)}) == []


def test_only_resources_that_were_registered_are_awaited_after_a_restart():
    offered = [{"resource_name": name} for name in ("a.io/back", "a.io/new")]
    allocatable = v1.AllocatableResourcesResponse(devices=offered)
    before = Checkpoints(registered_resources=frozenset({"a.io/vf", "a.io/back", "a.io/gpu"}))
    assert startup.unregistered_resources(allocatable, before) == ["a.io/gpu", "a.io/vf"]


def test_options_are_named_as_in_the_flags():
    assert Options.named("omit", "off", split_memory=False) == Options()
    assert Options.named("empty", "shared", split_memory=True) == Options(
        terminated=Mode.EMPTY, split_memory=True, match_scheduler=InformerMode.SHARED
    )


def test_a_quantity_that_cannot_be_read_makes_one_pod_live_and_spoils_no_other():
    def pod(name, cpu):
        spec = {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}
        metadata = {"namespace": "x", "name": name, "uid": name}
        return {"metadata": metadata, "spec": spec, "status": {"phase": "Failed"}}

    items = [pod("a", "lots"), None, {"metadata": 7}, pod("b", "1e999999"), {}]
    data = corrected(listing(entry("a"), entry("b")), items).encode()
    assert [each.name for each in v1.ListPodResourcesResponse.FromString(data).pod_resources] == [
        "a"
    ]


def test_commas_in_a_pods_text_do_not_count_as_values():
    text = "," * 300_000
    metadata = {"namespace": "x", "name": "a", "uid": "u", "annotations": {"a": text}}
    spec = {"containers": [{"name": "app", "args": [text]}]}
    pod = {"metadata": metadata, "spec": spec, "status": {"phase": "Failed"}}
    assert corrected(listing(entry()), [pod]).entries == []


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize(
    ("lookup", "pod", "status"),
    [
        (None, DEAD, Status.UNCONFIRMED),
        (Lookup("old", CPUS_1_2, DEAD), DEAD, Status.TERMINATED),
        (Lookup("old", CPUS_1_2, LIVE), LIVE, Status.NAME_REUSED),
    ],
)
def test_an_outcome_tells_what_was_listed_and_whose_it_is(mode, lookup, pod, status):
    node = state(entry(cpu_ids=[1, 2]), pods=[DEAD], lookup=lookup)
    (outcome,) = decide(node, Options(terminated=mode)).outcomes
    assert (outcome.listed, outcome.pod, outcome.status) == (node.reply.entries[0], pod, status)


def test_only_init_containers_and_sidecars_are_added_and_each_is_named():
    roles = {"init": "init", "proxy": "sidecar", "app": "app", "unlisted-app": "app"}
    pod = replace(LIVE, spec=PodSpec(tuple(Container(*each) for each in roles.items())))
    held = {name: Holdings(cpus=(cpu,)) for cpu, name in enumerate(roles)}
    assert verdicts(state(entry(), pods=[pod], checkpoints=saved("new", **held))) == [
        "add: the kubelet hides init, proxy"
    ]


def test_zones_are_shared_out_by_pod_name_whatever_the_order_of_the_reply():
    checkpoints = Checkpoints(reserved={(0, "memory"): 10, (1, "memory"): 10})
    for names in ("ab", "ba"):
        entries = [entry(name, memory=[block(10, 0, 1)]) for name in names]
        decision = decide(
            state(*entries, pods=None, checkpoints=checkpoints), Options(split_memory=True)
        )
        zones = {each.key.name: each.holdings.zones({}) for each in decision.for_holders.entries}
        assert zones == {"a": (0,), "b": (1,)}


POOL = Holdings(cpus=(1, 2), memory=(Block("memory", 8, (0,)),))


def test_a_pool_that_only_the_checkpoints_know_goes_to_its_own_pod():
    other = replace(LIVE, key=PodKey("x", "b"), uid="b")
    listed = entry(cpu_ids=[1], memory=[block(3, 0)])
    checkpoints = Checkpoints(pod_level={"new": POOL})
    node = state(listed, entry("b"), entry("unknown"), pods=[LIVE, other], checkpoints=checkpoints)
    assert verdicts(node) == [
        "recount: its containers do not add up to what it holds as a whole",
        "keep: live",
        "keep: its phase is not known",
    ]
    rest = Holdings(cpus=(2,), memory=(Block("memory", 5, (0,)),))
    assert decide(node, Options()).outcomes[0].pooled == rest


def test_a_pod_whose_end_is_in_doubt_keeps_its_saved_pool():
    checkpoints = Checkpoints(pod_level={"old": POOL})
    node = state(entry(cpu_ids=[1]), pods=[DEAD], checkpoints=checkpoints)
    assert served(node).entries[0].container_total == POOL


def test_v1alpha1_gets_added_devices_without_zones():
    devices = (Device("gpu", "a", (0,)),)
    checkpoints = saved("new", init=Holdings(cpus=(3,), devices=devices))
    later = decide(state(entry(), pods=[LIVE], checkpoints=checkpoints), Options())
    (served,) = parse_reply(v1alpha1.from_v1(later.for_holders.encode())).entries
    assert served.containers == (
        ("app", Holdings()),
        ("init", Holdings(devices=(Device("gpu", "a", ()),))),
    )
