"""Both ends of gRPC's standard health check. It needs no token, so there is no Watch to hold open."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from byzwire.common.errors import RunError
from byzwire.common.wire import grpc_options
from byzwire.common.wire.channel import channel_to

_SERVICE = "grpc.health.v1.Health"
_SECONDS = 10


def handler(serving: Callable[[], bool]) -> grpc.GenericRpcHandler:
    async def check(_requests: object, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
        # The answer is the same for any request, so a caller who sends none cannot keep the call open.
        status = HealthCheckResponse.SERVING if serving() else HealthCheckResponse.NOT_SERVING
        await context.write(HealthCheckResponse(status=status).SerializeToString())

    methods: dict[str, Any] = {"Check": grpc.stream_stream_rpc_method_handler(check)}
    return grpc.method_handlers_generic_handler(_SERVICE, methods)


def require_serving(address: str, certificate: bytes | None) -> None:
    async def ask() -> Any:
        async with channel_to(
            address, certificate, grpc_options.worker_options(grpc_options.Timing(), 0)
        ) as channel:
            check: Any = channel.unary_unary(f"/{_SERVICE}/Check")
            return await check(HealthCheckRequest().SerializeToString(), timeout=_SECONDS)

    try:
        status = HealthCheckResponse.FromString(asyncio.run(ask())).status
    except grpc.aio.AioRpcError as error:
        raise RunError(f"no answer from {address}: {error.details()}") from None
    if status != HealthCheckResponse.SERVING:
        raise RunError(f"the run at {address} has ended")
