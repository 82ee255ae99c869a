"""The lab's device plugin: `device_plugin.py REGISTRATION_PORT OWN_PORT DIRECTORY ZONES`.

It runs outside the emulated guest, which relays both sockets. It offers example.com/vf: vf0 to vf7,
shared out in order among the zones. A device is unhealthy while DIRECTORY has a file of its name.
The few messages of the v1beta1 API are put together by hand.
"""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import grpc

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope


def field(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


def device(number):
    topology = v1.TopologyInfo(nodes=[{"ID": number * int(sys.argv[4]) // 8}]).SerializeToString()
    health = b"Unhealthy" if Path(sys.argv[3], f"vf{number}").exists() else b"Healthy"
    return field(1, b"vf%d" % number) + field(2, health) + field(3, topology)


class Plugin:
    def __init__(self):
        self.watchers = 0

    async def options(self, *_):
        return b""

    async def list_and_watch(self, _, context):
        self.watchers += 1
        try:
            sent = None
            while True:
                devices = b"".join(field(1, device(number)) for number in range(8))
                if devices != sent:
                    await context.write(sent := devices)
                await asyncio.sleep(0.5)
        finally:
            self.watchers -= 1

    async def allocate(self, request, _):
        return field(1, b"") * len(Envelope.FromString(request).pod_resources)


async def main(registration_port, own_port):
    plugin = Plugin()
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(plugin.options),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(plugin.list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(plugin.allocate),
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)]
    )
    server.add_insecure_port(f"127.0.0.1:{own_port}")
    await server.start()
    request = field(1, b"v1beta1") + field(2, b"lab.sock") + field(3, b"example.com/vf")
    while True:  # A kubelet that restarts forgets its plugins.
        if not plugin.watchers:
            async with grpc.aio.insecure_channel(
                f"127.0.0.1:{registration_port}", [("grpc.enable_http_proxy", 0)]
            ) as channel:
                with suppress(grpc.aio.AioRpcError):
                    await channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=20)
                    await asyncio.sleep(8)
        await asyncio.sleep(2)


asyncio.run(main(*sys.argv[1:3]))
