"""The demo's node with what only tests need: the kubelet's errors, and devices that change."""

import asyncio
from collections import deque
from functools import partial
from time import monotonic

import grpc

from shim import api
from shim.api import v1_pb2 as v1
from shim.api import v1alpha1_pb2 as v1alpha1
from shim.sim import kubelet, node, render

_RATE, _BURST = 100, 10


class Kubelet(kubelet.Kubelet):
    """`intercept` may answer a call first, fail it or hold it up; None lets it go on."""

    def __init__(self, *arguments, **more):
        super().__init__(*arguments, **more)
        self.get = "disabled"  # Or "enabled", or "missing".
        self.rate_limited = True
        self.delay = 0.0  # How long each reply is under way, once it has been made.
        self.intercept = None
        self.calls = deque(maxlen=10_000)
        self._tokens, self._refilled = float(_BURST), monotonic()

    async def answer(self, method, request, context):
        self.calls.append((monotonic(), method))
        if self.rate_limited and not self._take_token():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        if self.intercept and (reply := await self.intercept(method, request, context)) is not None:
            return reply
        reply = await self._reply(method, request, context)
        if self.delay:
            await asyncio.sleep(self.delay)
        return reply

    async def _reply(self, method, request, context):
        if method == api.LIST_V1ALPHA1:
            message = v1alpha1.ListPodResourcesResponse.FromString(self.listing())
            message.DiscardUnknownFields()
            return message.SerializeToString()
        if method == api.GET and self.get != "missing":
            return await self._get(v1.GetPodResourcesRequest.FromString(request), context)
        return await super().answer(method, request, context)

    async def _get(self, wanted, context):
        if self.get == "disabled":
            await context.abort(grpc.StatusCode.UNKNOWN, "PodResources API Get method disabled")
        for pod in v1.ListPodResourcesResponse.FromString(self.listing()).pod_resources:
            if (pod.name, pod.namespace) == (wanted.pod_name, wanted.pod_namespace):
                return v1.GetPodResourcesResponse(pod_resources=pod).SerializeToString()
        return await context.abort(
            grpc.StatusCode.UNKNOWN,
            f"pod {wanted.pod_name} in namespace {wanted.pod_namespace} not found",
        )

    def _take_token(self):
        now = monotonic()
        self._tokens = min(_BURST, self._tokens + (now - self._refilled) * _RATE)
        self._refilled = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class Node(node.Node):
    kubelet_type = Kubelet

    def set_unhealthy(self, *ids):
        self.managers.unhealthy = set(ids)
        self._report_devices()

    def set_devices(self, ids_by_zone):
        self.managers.devices = ids_by_zone
        self._report_devices()

    def _report_devices(self):
        """The kubelet writes its device checkpoint after each report of a plugin."""
        self.kubelet.allocatable = render.allocatable(self.managers).SerializeToString()
        (self.root / render.DEVICE_CHECKPOINT).unlink(missing_ok=True)
        self.write_checkpoints()


simulate = partial(node.simulate, kind=Node)
