"""How both ends set up gRPC. It ignores a misspelt option silently, so tests pin what each one does."""

import re
from dataclasses import dataclass

from byzwire.common.errors import InputError
from byzwire.proto.byzwire_pb2 import DESCRIPTOR

_METHOD = DESCRIPTOR.services_by_name["Training"].methods_by_name["Exchange"]
SERVICE = _METHOD.containing_service.full_name
METHOD = _METHOD.name
CHUNK_BYTES = 1 << 20
HEADER_BYTES = 16 << 10  # Room for the fields around a vector, or for a Hello.
WORKER_KEY = "byzwire-worker"
TOKEN_KEY = "authorization"
SPARE_CONNECTIONS = 48  # gRPC keeps a read buffer for each, which grows with what it is sent.

_LEAST_WINDOW = 128 << 10
_MOST_WINDOW = 16 << 20
_WORKER_WINDOW = 32 << 20  # Only the trusted server can fill it.
_STRANGERS_BYTES = 16 << 20

Options = list[tuple[str, int | str]]


@dataclass(frozen=True)
class Timing:
    """The transport's own deadlines, in seconds. gRPC's threads answer pings even in a long step."""

    ping_every: float = 10
    ping_timeout: float = 60
    hello: float = 10  # For a new connection to finish TLS, open a stream, and introduce itself.
    reconnect: float = 10  # For a worker whose connection was lost to come back, before rounds go on.
    farewell: float = 10  # For the workers to save their state and hang up after a Stop.


def _common(timing: Timing, longest_vector: int, window: int) -> Options:
    return [
        ("grpc.max_receive_message_length", min(longest_vector, CHUNK_BYTES) + HEADER_BYTES),
        ("grpc.compression_enabled_algorithms_bitset", 1),
        ("grpc.keepalive_time_ms", int(1000 * timing.ping_every)),
        ("grpc.keepalive_timeout_ms", int(1000 * timing.ping_timeout)),
        ("grpc.http2.ping_timeout_ms", int(1000 * timing.ping_timeout)),
        ("grpc.http2.max_pings_without_data", 0),
        # A window that cannot grow is a known cost in memory. How much of it to use is up to the Outbox.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", window),
    ]


def server_options(timing: Timing, longest_vector: int, workers: int) -> Options:
    window = min(max(longest_vector + HEADER_BYTES, _LEAST_WINDOW), _MOST_WINDOW)
    # gRPC buffers a window's worth even for a call that waits to be accepted, which anyone can make.
    waiting = max(4, min(workers + 64, _STRANGERS_BYTES // window))
    return [
        *_common(timing, longest_vector, window),
        ("grpc.so_reuseport", 0),
        ("grpc.max_concurrent_streams", 1),
        ("grpc.max_allowed_incoming_connections", 3 * workers + SPARE_CONNECTIONS),
        ("grpc.server.max_pending_requests", waiting),
        ("grpc.server.max_pending_requests_hard_limit", waiting),
        ("grpc.server_handshake_timeout_ms", int(1000 * timing.hello)),
        ("grpc.max_connection_idle_ms", int(1000 * timing.hello)),
        ("grpc.http2.min_ping_interval_without_data_ms", int(500 * timing.ping_every)),
    ]


def worker_options(timing: Timing, longest_vector: int) -> Options:
    return [
        *_common(timing, longest_vector, _WORKER_WINDOW),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
    ]


def split_address(address: str, option: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", address, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise InputError(f"{option} {address}: write HOST:PORT, such as 127.0.0.1:7700 or [::1]:7700")
    return match[1], int(match[2])
