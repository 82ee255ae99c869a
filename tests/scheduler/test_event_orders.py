"""Kubelets, shims, kube-scheduler and the extender, each of which hears of events late."""

import random
from collections import Counter, deque
from copy import deepcopy
from dataclasses import replace

import pytest

from shim.feed import state_format
from shim.model.pods import Pod, PodKey
from shim.scheduler import causes
from shim.scheduler.cluster import Sighting
from shim.scheduler.node import Stage
from tests.scheduler.rig import TIMING, Rig, always
from tests.support.first_fit import Ask, FirstFit, spec_of

NOTHING = (), ()
STAGES = {"ending": Stage.ENDING, "ended": Stage.ENDED}


class Node:
    """A kubelet and its shim."""

    def __init__(self, world, name):
        self.world, self.name, self.kubelet = world, name, FirstFit()
        self.to_admit, self.to_post, self.to_release, self.reports = (deque() for _ in range(4))
        self.heard = 0  # How many of the API server's events the shim has had.
        self.released = []  # For each pod that the kubelet has released, when that was announced.
        self.reported, self.is_reported = (), False

    def admit(self):
        uid = self.to_admit.popleft()
        is_admitted = self.kubelet.admit(uid, self.world.asks[uid])
        self.to_post.append((uid, "admitted" if is_admitted else "ended"))
        if uid in self.world.ours:
            heard, knew_all_bindings = self.world.ours[uid]
            could_know = knew_all_bindings and all(at <= heard for at in self.released)
            self.world.outcomes["admitted" if is_admitted else "rejected", could_know] += 1

    def post_status(self):
        self.world.events.append(self.to_post.popleft())

    def release(self):
        announced = self.to_release.popleft()
        uid, _ = self.world.events[announced - 1]
        del self.kubelet.held[uid]
        self.released.append(announced)
        self.to_post.append((uid, "ended"))

    def hear(self):
        self.heard += 1

    def read(self):
        """Of a pod whose status the shim has not seen, it may find only a part."""
        events, homes = self.world.events[: self.heard], self.world.homes
        known = {uid: what for uid, what in events if homes[uid] == self.name}
        pods = {uid: NOTHING for uid, what in known.items() if what != "ended"} | self.kubelet.held
        unsettled = [uid for uid in pods if known.get(uid, "bound") == "bound"]
        pods |= {uid: (pods[uid][0], ()) for uid in unsettled}
        self.reports.append(self.kubelet.state(pods, self.heard, admitting=bool(unsettled)))

    def deliver(self):
        report = state_format.parse(self.reports.popleft())
        self.reported = report.uids
        self.world.rig.cluster.node(self.name).receive(report)

    def under_way(self):
        queues = {
            self.admit: self.to_admit,
            self.post_status: self.to_post,
            self.release: self.to_release,
            self.deliver: self.reports,
            self.hear: self.world.events[self.heard :],
        }
        return [step for step, queue in queues.items() if queue]


class World:
    """kube-scheduler here tries a refused pod again only when the extender wakes it."""

    def __init__(self, chance, names):
        self.chance, self.nodes = chance, {name: Node(self, name) for name in names}
        self.events, self.heard = [], 0  # An event's version is its place in the list, from 1.
        self.pods, self.asks, self.homes = {}, {}, {}
        self.active, self.refused, self.chosen = [], set(), {}
        self.absent = set()  # kube-scheduler's own filters pass no node for these any more.
        self.volumes = {}  # The node of each pod's volume, once it has one.
        self.ours = {}  # For each pod, how many events the extender had, and whether that sufficed.
        self.outcomes = Counter()
        self.elect()

    def elect(self):
        """A new leader knows only what the API server has. Its kube-scheduler tries all pods."""
        self.rig, self.heard = Rig(), len(self.events)
        for name, node in self.nodes.items():
            self.rig.add(name)
            self.rig.cluster.node(name).lose(causes.CONNECTING)
            node.reports.clear()
            node.reported = ()
        for uid, what in dict(self.events).items():
            self.tell(uid, what)
        unbound = [uid for uid in self.pods if uid not in self.homes]
        for uid in unbound:
            self.rig.queue.observe(self.pods[uid])
        for uid in self.chosen.keys() & self.volumes.keys():
            self.rig.queue.select(PodKey("x", uid), self.volumes[uid])
        self.active, self.refused, self.chosen = unbound, set(), {}

    def create(self):
        pick, uid = self.chance, f"pod-{len(self.pods)}"
        inits = [Ask(pick.randint(1, 4), is_init=True) for _ in range(pick.randint(0, 1))]
        apps = [
            Ask(pick.randint(1, 4), pick.choice([0, 0, 1, 3])) for _ in range(pick.randint(1, 2))
        ]
        spec = spec_of(*inits, *apps, priority=pick.randint(0, 2))
        pod = Pod(PodKey("x", uid), uid, "Pending", spec=spec, created_at=len(self.pods))
        claims = (pod.key,) * (pick.random() < 0.3)
        self.asks[uid], self.pods[uid] = inits + apps, Sighting(pod, claims=claims)
        return uid

    def submit(self):
        if len(self.active) + len(self.refused - self.absent) < 8:
            self.active.append(self.create())

    def lose_interest(self):
        self.absent.update(self.chance.sample(sorted(self.refused), min(1, len(self.refused))))

    def commit(self, uid, name):
        self.homes[uid] = name
        self.events.append((uid, "bound"))
        self.nodes[name].to_admit.append(uid)

    def schedule_elsewhere(self):
        self.commit(self.create(), self.chance.choice(list(self.nodes)))

    def offered(self, uid):
        return [self.volumes[uid]] if uid in self.volumes else list(self.nodes)

    def cycle(self, uid=None):
        """Pods come in any order, as their backoffs end. The extender awaits each one's choice."""
        uid = uid or self.chance.choice(self.active)
        self.active.remove(uid)
        if uid in self.absent:
            return False
        self.refused.discard(uid)
        passed = self.rig.queue.filter(self.pods[uid], self.offered(uid), always).passed
        if not passed:
            self.refused.add(uid)
            return False
        self.chosen[uid] = name = self.chance.choice(sorted(passed))
        if self.pods[uid].claims and uid not in self.volumes:
            self.volumes[uid] = name
            self.rig.queue.select(PodKey("x", uid), name)
        else:
            self.rig.queue.choose(self.rig.queue.pods[uid], name)
        return True

    def bind(self):
        uid = self.chance.choice(sorted(self.chosen))
        name = self.chosen.pop(uid)
        self.rig.queue.select(PodKey("x", uid), "")
        if self.rig.assume(uid, name):
            self.active.append(uid)
            return
        has_missed = any(
            (what, self.homes[other]) == ("bound", name)
            and other not in self.ours
            and other not in self.nodes[name].reported
            for other, what in self.events[self.heard :]
        )
        self.ours[uid] = self.heard, not has_missed
        self.commit(uid, name)
        if self.chance.random() < 0.1:
            self.rig.cluster.node(name).doubt(uid)

    def begin_to_end(self):
        if live := [uid for uid, what in dict(self.events).items() if what == "admitted"]:
            self.events.append((uid := self.chance.choice(live), "ending"))
            self.nodes[self.homes[uid]].to_release.append(len(self.events))

    def hear(self):
        self.heard += 1
        self.tell(*self.events[self.heard - 1])

    def tell(self, uid, what):
        """A list has each pod at the version of its last event."""
        version = max(n for n, each in enumerate(self.events[: self.heard], 1) if each[0] == uid)
        pod = replace(self.pods[uid].pod, phase="Pending" if what == "bound" else "Running")
        stage = STAGES.get(what, Stage.BOUND)
        self.rig.queue.observe(Sighting(pod, self.homes[uid], stage, version, grace=10**6))

    def wake(self, seconds=0):
        self.active += [uid for uid in self.rig.wait(seconds) if uid not in self.active]

    def let_reservations_lapse(self):
        self.settle()
        self.wake(TIMING.woken)

    def under_way(self):
        steps = [step for node in self.nodes.values() for step in node.under_way()]
        return steps + [self.hear] * bool(self.events[self.heard :])

    def settle(self):
        while steps := self.under_way():
            steps[0]()
        for node in self.nodes.values():
            node.read()
            node.deliver()

    def check_the_order(self):
        """On one settled node, no pod may take the room of the first waiting pod that fits."""
        while self.chosen:
            self.bind()
        self.settle()
        (node,) = self.nodes.values()
        fitting = [uid for uid in self.refused if node.kubelet.grant(self.asks[uid])]
        fitting = [uid for uid in fitting if self.rig.queue.pods[uid] in self.rig.queue.waiting]
        if not fitting or self.rig.queue.pods.keys() & self.volumes.keys() - self.refused:
            return
        first = min(fitting, key=self.rank)
        self.active.append(behind := self.create())
        if self.rank(behind) > self.rank(first) and node.kubelet.grant(self.asks[behind]):
            kubelet = deepcopy(node.kubelet)
            kubelet.admit(behind, self.asks[behind])
            if not kubelet.grant(self.asks[first]):
                self.outcomes["contested"] += 1
                assert not self.cycle(behind)

    def rank(self, uid):
        pod = self.pods[uid].pod
        return -pod.spec.priority, pod.created_at

    def run(self, steps):
        rare = [self.schedule_elsewhere, self.lose_interest, self.let_reservations_lapse]
        reads = [node.read for node in self.nodes.values()]
        checks = [self.check_the_order] * (len(self.nodes) == 1)
        for _ in range(steps):
            new = [self.submit, self.wake, self.begin_to_end, *reads, *checks] * 3 + rare
            due = [self.cycle] * bool(self.active) + [self.bind] * bool(self.chosen)
            is_elected = self.chance.random() < 0.004
            self.elect() if is_elected else self.chance.choice(new + (due + self.under_way()) * 8)()

    def run_out(self):
        """Go on until no pod comes any more, even after the longest limit."""
        for seconds in (TIMING.woken, TIMING.woken, TIMING.chosen, TIMING.woken, TIMING.woken):
            self.settle()
            self.wake(seconds)
            while self.active or self.chosen:
                self.bind() if self.chosen else self.cycle()
                self.settle()
                self.wake()


@pytest.mark.parametrize("names", ["a", "ab"])
def test_in_any_order_of_events_pods_are_admitted_by_priority_and_no_zone_stays_empty(names):
    outcomes = Counter()
    for seed in range(25):
        world = World(random.Random(seed), names)
        world.run(500)
        world.run_out()
        assert not world.outcomes["rejected", True], f"seed {seed}"
        for uid in world.refused - world.absent:
            kubelets = (world.nodes[name].kubelet for name in world.offered(uid))
            assert not any(each.grant(world.asks[uid]) for each in kubelets), f"seed {seed}"
        for name, node in world.nodes.items():
            assert world.rig.cluster.node(name).pods.keys() == node.kubelet.held.keys()
            assert not world.rig.reservations(name)
        outcomes += world.outcomes
    assert outcomes["admitted", True] > 100
    assert outcomes["rejected", False] > 0  # Some rejections do come, of what it could not know.
    assert outcomes["contested"] > 10 or len(names) > 1
