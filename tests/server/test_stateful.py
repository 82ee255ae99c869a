"""Pods come, end, go and lend their names while watches stall and the kubelet restarts."""

import asyncio
from contextlib import AsyncExitStack, suppress

import grpc
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from shim.sim import render
from shim.sim.managers import MI, AdmissionError
from tests.support.harness import eventually, pod, quick, running
from tests.support.simulation import simulate

NAMES = st.sampled_from(["a", "b"])
# A stalled watch leaves deleted pods Running in the cache, which would make every restart a wait.
TIMING = quick(backoff=(0.005, 0.02), watch_probation=0.005, kubelet_startup=0)


class NodeMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.stack, self.shim_stack = (
            asyncio.Runner(),
            AsyncExitStack(),
            AsyncExitStack(),
        )
        self.run = self.runner.run
        self.node = self.run(self.stack.enter_async_context(simulate()))
        self.node.kubelet.rate_limited = False
        self.stalled = False
        self.dropped = {}  # What each name held when the shim last left it out.

    @initialize(checkpoints=st.booleans())
    def start(self, checkpoints):
        self.checkpoints = checkpoints
        self.restart_shim()

    @rule(name=NAMES, cpus=st.integers(0, 1), memory=st.sampled_from([0, MI, 2 * MI]))
    def create_or_reuse(self, name, cpus, memory):
        self.delete(name, check=False)
        with suppress(AdmissionError):
            self.node.run(pod(name, cpus=cpus, memory=memory))
        self.check()

    @rule(name=NAMES, reconcile=st.booleans())
    def end(self, name, reconcile):
        if (found := self.node.listed.get(("default", name))) and not found.ended:
            self.node.finish(found)
        if reconcile:
            self.node.managers.reconcile()
            self.node.write_checkpoints()
        self.check()

    @rule(name=NAMES, cpus=st.integers(0, 1), memory=st.sampled_from([MI, 2 * MI]))
    def reuse_unseen(self, name, cpus, memory):
        """The dangerous order, which chance alone would seldom reach."""
        if self.stalled:
            self.renew_watch(expire=False)
        self.create_or_reuse(name, 0, MI)
        self.end(name, reconcile=False)
        self.stall()
        self.create_or_reuse(name, cpus, memory)

    @rule(name=NAMES)
    def delete(self, name, check=True):
        if found := self.node.listed.get(("default", name)):
            self.node.delete(found)
        if check:
            self.check()

    @rule()
    def stall(self):
        self.node.api.stall()
        self.stalled = True

    @rule(expire=st.booleans())
    def renew_watch(self, expire):
        if expire:
            self.node.api.compact()
        self.node.api.drop_watches()
        self.node.api.resume()
        self.stalled = False
        self.check()

    @rule()
    def restart_kubelet(self):
        self.run(self.node.kubelet.stop())
        self.run(asyncio.sleep(0.01))
        self.run(self.node.kubelet.start())
        self.dropped.clear()
        self.check()

    @rule()
    def restart_shim(self):
        self.run(self.shim_stack.aclose())
        directory = self.node.root if self.checkpoints else None
        shim = running(self.node.flags, TIMING, kubelet_dir=directory)
        self.shim = self.run(self.shim_stack.enter_async_context(shim))
        self.dropped.clear()
        self.check()

    def check(self):
        pods = {each.name: each for each in self.node.listed.values()}
        held = {name: render.entry(each).containers[0] for name, each in pods.items()}
        live = sorted(name for name, each in pods.items() if not each.ended)

        async def names():
            """Every reply is judged, the first after a change above all."""
            listed = await self.shim.names()
            for name in pods.keys() - listed:
                if name not in live:
                    self.dropped[name] = held[name]
                elif held[name].cpu_ids or held[name].memory:
                    documented = not self.checkpoints and self.dropped.get(name) == held[name]
                    assert documented, f"the live pod {name} is hidden"
            return listed

        async def any_reply():
            with suppress(grpc.aio.AioRpcError):
                return await names() is not None

        self.run(eventually(any_reply) if self.stalled else eventually(names, live))

    def teardown(self):
        self.run(self.shim_stack.aclose())
        self.run(self.stack.aclose())
        self.runner.close()


TestNoLivePodIsHidden = NodeMachine.TestCase
TestNoLivePodIsHidden.settings = settings(max_examples=30, stateful_step_count=25)
