"""One node in the extender, beside a kubelet whose logic is the tests' own."""

import random
from collections import Counter, deque

import pytest

from shim.scheduler import causes
from shim.scheduler.node import Node, Shape, Stage
from shim.snapshots import state_format
from tests.first_fit import Ask, FirstFit, spec_of

NOTHING = (), ()


def why_not(node, *asks, **more):
    cause = node.judge(Shape.of(spec_of(*asks, **more))).cause
    return cause.text if cause else ""


def report(node, kubelet, version=0, **more):
    node.receive(state_format.parse(kubelet.state(kubelet.held, version, **more)))


def running(policy="single-numa-node", **pods):
    """A node that has reported these pods, which were admitted in turn."""
    node, kubelet = Node(), FirstFit(policy=policy)
    for uid, ask in pods.items():
        assert kubelet.admit(uid, [ask])
        node.observe(uid, spec_of(ask), Stage.BOUND, 1)
    report(node, kubelet, 1)
    return node, kubelet


@pytest.mark.parametrize(
    ("asks", "cause"),
    [
        ([Ask(4)], ""),
        ([Ask(5)], "no NUMA zone has 5 cpu"),
        ([Ask(4, 3)], "no NUMA zone has 4 cpu and 3 a.io/gpu"),
        ([Ask(4), Ask(4)], "no NUMA zone has 4 cpu, for container c1"),
        (
            [Ask(1, is_init=True), Ask(4)],
            "the NUMA zone of its init containers lacks 4 cpu, for container c1",
        ),
    ],
)
def test_a_refusal_names_what_no_zone_has(asks, cause):
    node, _ = running(a=Ask(4), b=Ask(4, 2))  # They leave 3 CPUs and 4 GPUs, and 4 and 2.
    assert why_not(node, *asks) == cause


def test_a_pod_is_assumed_until_a_report_from_after_its_admission_has_it():
    node, kubelet = running()
    node.assume("a", spec_of(Ask(4), Ask(8)))
    assert why_not(node, Ask(4))
    kubelet.admit("a", [Ask(4)])  # So far only its first container has CPUs.
    report(node, kubelet, 1, admitting=True)
    assert why_not(node, Ask(4))
    assert not why_not(node, Ask(3))


def test_only_the_nodes_word_frees_room():
    node, kubelet = running(a=Ask(7), b=Ask(8))
    node.observe("a", spec_of(Ask(7)), Stage.ENDED, 5)
    assert why_not(node, Ask(7))
    del kubelet.held["a"]
    report(node, kubelet, 5)
    assert (why_not(node, Ask(7)), list(node.pods)) == ("", ["b"])


def test_a_report_from_before_a_short_pod_came_does_not_show_it_gone():
    node, kubelet = running(b=Ask(8))
    for stage, version in ((Stage.BOUND, 4), (Stage.ENDED, 6)):
        node.observe("short", spec_of(Ask(7)), stage, version)
    report(node, kubelet, 3)
    assert why_not(node, Ask(7))
    report(node, kubelet, 6)
    assert not why_not(node, Ask(7))


def test_a_pod_waits_if_one_that_is_ending_could_lead_its_init_container_astray():
    node, _ = running(a=Ask(5), b=Ask(2))  # Zone 0 is full, and will have 2 CPUs without b.
    asks = Ask(2, is_init=True), Ask(6)
    assert not why_not(node, *asks)
    node.observe("b", spec_of(Ask(2)), Stage.ENDING, 2)
    assert why_not(node, *asks) == causes.CHANGING.text
    assert not why_not(node, Ask(6))


def test_many_pods_that_take_long_to_end_do_not_close_the_node():
    pods = {f"p{number}": Ask(1) for number in range(12)}
    node, _ = running(**pods)
    for uid in pods:
        node.observe(uid, spec_of(Ask(1)), Stage.ENDING, 2)
    assert not why_not(node, Ask(3))


def test_a_refused_binding_is_forgotten_and_an_unanswered_one_closes_the_node():
    node, _ = running()
    node.assume("a", spec_of(Ask(8)))
    node.forget("a")
    assert not why_not(node, Ask(8))
    node.assume("a", spec_of(Ask(8)))
    node.doubt("a")
    assert why_not(node, Ask(1)) == causes.ADMITTING.text
    node.observe("a", spec_of(Ask(8)), Stage.BOUND, 2)
    assert (why_not(node, Ask(7)), why_not(node, Ask(8))) == ("", "no NUMA zone has 8 cpu")


def test_after_a_pod_whose_devices_are_left_to_chance_the_next_waits_for_the_report():
    node, kubelet = running("best-effort")
    node.assume("a", spec_of(Ask(1, 5)))
    assert why_not(node, Ask(1, 1)) == causes.ADMITTING.text
    kubelet.admit("a", [Ask(1, 5)])
    report(node, kubelet, 2)
    assert not why_not(node, Ask(1, 1))


def test_a_device_that_fails_while_a_pod_is_assumed_closes_the_node_until_that_is_reported():
    node, _ = running()
    node.assume("a", spec_of(Ask(1)))
    report(node, FirstFit(gpus=3), 1)
    assert why_not(node, Ask(1, 4)) == causes.ADMITTING.text


def test_victims_help_only_if_they_free_one_zone():
    node, _ = running(a=Ask(3), low_a=Ask(4), b=Ask(4), low_b=Ask(4))
    assert node.judge_without({"low_a", "low_b"}, spec_of(Ask(6))).cause.kind == "no-room"
    assert node.judge_without({"b", "low_b"}, spec_of(Ask(6))).cause is None


def test_a_zone_is_kept_for_the_pod_that_has_preempted_for_it():
    node, _ = running(a=Ask(4), victim=Ask(4))  # Zone 0 has 3 CPUs left, and zone 1 has 4.
    node.observe("victim", spec_of(Ask(4)), Stage.ENDING, 2)
    node.nominate("high", spec_of(Ask(8), priority=9))
    assert (why_not(node, Ask(3)), why_not(node, Ask(4))) == ("", causes.NOMINATED.text)
    node.nominate("high", None)
    assert not why_not(node, Ask(4))


def test_a_nominee_keeps_room_from_its_equals_but_not_from_itself_or_if_it_cannot_fit():
    node, _ = running(a=Ask(7))
    node.nominate("n", spec_of(Ask(8)))
    assert (why_not(node, Ask(8)), why_not(node, Ask(1))) == ("", causes.NOMINATED.text)
    node.nominate("n", spec_of(Ask(9)))
    assert not why_not(node, Ask(1))


def test_a_pod_that_the_shim_has_heard_of_first_closes_the_node_until_the_watch_has_it():
    node, kubelet = running(a=Ask(7))
    kubelet.admit("foreign", [Ask(6)])
    report(node, kubelet, 2, admitting=True)
    assert why_not(node, Ask(2)) == causes.ADMITTING.text
    node.observe("foreign", spec_of(Ask(6)), Stage.BOUND, 2)
    assert (why_not(node, Ask(2)), why_not(node, Ask(4))) == ("", "no NUMA zone has 4 cpu")


def test_a_node_that_never_reports_keeps_no_pod_that_has_ended():
    node = Node()
    for stage in (Stage.BOUND, Stage.ENDED):
        node.observe("a", spec_of(Ask(1)), stage, 1)
    assert node.is_blank


def test_a_pod_scores_best_where_it_is_aligned_and_then_where_it_spares_whole_zones():
    best_first = [
        {"a": Ask(1, 2)},  # It fills zone 0.
        {"a": Ask(1, 1)},
        {"a": Ask(1, 4)},  # It takes half of the last whole zone.
        {},
        {"a": Ask(1, 3), "b": Ask(1, 3)},  # It gets one GPU of each zone.
    ]
    shape = Shape.of(spec_of(Ask(1, 2)))
    scores = [running("best-effort", **pods)[0].judge(shape).score for pods in best_first]
    assert scores == sorted(set(scores), reverse=True)


class World:
    """A kubelet, a shim and the extender, each of which hears of the API server's events late."""

    def __init__(self, chance):
        self.chance, self.kubelet, self.node = chance, FirstFit(), Node()
        self.events, self.asks = [], {}  # An event's version is its place in the list, from 1.
        self.heard = Counter()  # How many events the shim and the extender have had.
        self.to_admit, self.to_post, self.to_release, self.reports = (deque() for _ in range(4))
        self.released = []  # For each pod that the kubelet has released, when that was announced.
        self.ours = {}  # For each pod, how many events the extender had, and whether that sufficed.
        self.outcomes, self.reported = Counter(), ()

    def random_asks(self):
        pick = self.chance
        inits = [Ask(pick.randint(1, 4), is_init=True) for _ in range(pick.randint(0, 1))]
        return inits + [
            Ask(pick.randint(1, 4), pick.choice([0, 0, 1, 3])) for _ in range(pick.randint(1, 2))
        ]

    def bind(self, asks):
        uid = f"pod-{len(self.asks)}"
        self.asks[uid] = asks
        self.events.append((uid, "bound"))
        self.to_admit.append(uid)
        return uid

    def schedule(self):
        asks, heard = self.random_asks(), self.heard["extender"]
        if not why_not(self.node, *asks):
            has_missed = any(
                what == "bound" and uid not in self.ours and uid not in self.reported
                for uid, what in self.events[heard:]
            )
            uid = self.bind(asks)
            self.ours[uid] = heard, not has_missed
            self.node.assume(uid, spec_of(*asks))
            if self.chance.random() < 0.1:
                self.node.doubt(uid)

    def schedule_elsewhere(self):
        self.bind(self.random_asks())

    def admit(self):
        uid = self.to_admit.popleft()
        is_admitted = self.kubelet.admit(uid, self.asks[uid])
        self.to_post.append((uid, "admitted" if is_admitted else "ended"))
        if uid in self.ours:
            heard, knew_all_bindings = self.ours[uid]
            could_know = knew_all_bindings and all(at <= heard for at in self.released)
            self.outcomes[is_admitted, could_know] += 1

    def post_status(self):
        self.events.append(self.to_post.popleft())

    def begin_to_end(self):
        live = [uid for uid, what in dict(self.events).items() if what == "admitted"]
        if live:
            self.events.append((self.chance.choice(live), "ending"))
            self.to_release.append(len(self.events))

    def release(self):
        announced = self.to_release.popleft()
        uid, _ = self.events[announced - 1]
        del self.kubelet.held[uid]
        self.released.append(announced)
        self.to_post.append((uid, "ended"))

    def shim_hears(self):
        self.heard["shim"] += 1

    def extender_hears(self):
        uid, what = self.events[self.heard["extender"]]
        self.heard["extender"] += 1
        stage = {"ending": Stage.ENDING, "ended": Stage.ENDED}.get(what, Stage.BOUND)
        self.node.observe(uid, spec_of(*self.asks[uid]), stage, self.heard["extender"])

    def shim_reads(self):
        """Of a pod whose status it has not seen, it may find only a part."""
        known = dict(self.events[: self.heard["shim"]])
        pods = {uid: NOTHING for uid, what in known.items() if what != "ended"} | self.kubelet.held
        unsettled = [uid for uid in pods if known.get(uid, "bound") == "bound"]
        pods |= {uid: (pods[uid][0], ()) for uid in unsettled}
        self.reports.append(self.kubelet.state(pods, self.heard["shim"], admitting=bool(unsettled)))

    def deliver(self):
        report = state_format.parse(self.reports.popleft())
        self.reported = report.uids
        self.node.receive(report)

    def under_way(self):
        """The steps that are only waiting for their turn."""
        queues = {
            self.admit: self.to_admit,
            self.post_status: self.to_post,
            self.release: self.to_release,
            self.deliver: self.reports,
            self.shim_hears: self.events[self.heard["shim"] :],
            self.extender_hears: self.events[self.heard["extender"] :],
        }
        return [step for step, queue in queues.items() if queue]

    def run(self, steps):
        for _ in range(steps):
            new = (
                [self.schedule] * 4
                + [self.shim_reads] * 3
                + [self.begin_to_end, self.schedule_elsewhere]
            )
            self.chance.choice(new + self.under_way() * 6)()
        while waiting := self.under_way():
            waiting[0]()
        self.shim_reads()
        self.deliver()


def test_in_any_order_of_events_no_pod_is_rejected_for_what_the_extender_could_know():
    outcomes = Counter()
    for seed in range(30):
        world = World(random.Random(seed))
        world.run(300)
        assert not world.outcomes[False, True], f"seed {seed}"
        outcomes += world.outcomes
        for asks in (world.random_asks() for _ in range(5)):
            assert bool(world.kubelet.grant(asks)) == (not why_not(world.node, *asks))
        assert world.node.pods.keys() == world.kubelet.held.keys()
    assert outcomes[True, True] > 60
    assert outcomes[False, False] > 0  # Some rejections do come, of what it could not know.
