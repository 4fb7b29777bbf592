"""Asking a server for its settings, as a site does that has none of its own."""

import asyncio
import logging
import time

import grpc

from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.wire import frames, grpc_options
from byzwire.common.wire.channel import channel_to, route_to
from byzwire.proto.byzwire_pb2 import Description, Down, Up
from byzwire.worker.connection import STREAM_ENDED, Route, call_on, cause_of_end

_MOST_BYTES = 32 << 20
_MOST_PATIENCE = 300.0  # A server that was never there is more likely a wrong address than one that is down.
_QUIET_SECONDS = 5.0

log = logging.getLogger(__name__)


async def describe(worker: int, route: Route) -> Description:
    """It waits for a server that has not started yet."""
    start, patience, server = time.monotonic(), min(route.patience, _MOST_PATIENCE), route_to(route.address)
    pause, warn_at = 0.05, start + _QUIET_SECONDS
    while isinstance(answer := await _ask(worker, route), str):
        if time.monotonic() - start > patience:
            raise RunError(f"worker {worker} gave up on {server} after {patience:g} s: {answer}")
        if time.monotonic() > warn_at:
            warn_at = float("inf")
            log.warning("worker %d waits for the server at %s: %s", worker, server, answer)
        await asyncio.sleep(pause := min(2 * pause, 1.0))
    if not answer.HasField("description"):
        raise InputError(f"the server refused worker {worker}: {answer.stop.detail}")
    return answer.description


async def _ask(worker: int, route: Route) -> Down | str:
    """The server's first message, or why there is none."""
    options = dict(grpc_options.worker_options(route.timing, 0)) | {
        "grpc.max_receive_message_length": _MOST_BYTES
    }
    async with channel_to(route.address, route.certificate, [*options.items()]) as channel:
        call: grpc.aio.StreamStreamCall[bytes, bytes] = call_on(channel, worker, route)
        try:
            await call.write(Up(hello={"version": frames.VERSION, "describe": True}).SerializeToString())
            frame = await call.read()
            return frames.parse(Down, frame) if isinstance(frame, bytes) else "the server closed the stream"
        except STREAM_ENDED:
            return await cause_of_end(call, worker, route, first=True)
        except ProtocolError as error:
            return str(error)
