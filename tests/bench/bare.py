"""The least that a grpc.aio proxy can do: `bare.py UPSTREAM LISTEN`."""

import asyncio
import sys

import grpc


async def main(upstream, listen):
    channel = grpc.aio.insecure_channel(f"unix:{upstream}", [("grpc.default_authority", "x")])
    call = channel.unary_unary("/v1.PodResourcesLister/List")

    async def forward(request, _):
        return await call(request)

    methods = {"List": grpc.unary_unary_rpc_method_handler(forward)}
    handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.aio.server(handlers=[handler])
    server.add_insecure_port(f"unix:{listen}")
    await server.start()
    await server.wait_for_termination()


asyncio.run(main(*sys.argv[1:]))
