"""The kernel's view of a stream's TCP connection: its byte counts, and a way to cut it. Linux only."""

import os
import socket
import stat
import struct
import sys
import threading
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self
from urllib.parse import unquote

from byzwire.server.meters import Flow

_COUNTERS = struct.Struct("120xQQ")  # tcpi_bytes_acked and tcpi_bytes_received, in struct tcp_info.


def _endpoint(host: str, port: int) -> tuple[IPv4Address | IPv6Address, int]:
    address = ip_address(host.strip("[]").partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, port


class Tap:
    """A duplicate of gRPC's socket, since gRPC closes its own before the stream's handler ends."""

    def __init__(self, duplicate: socket.socket) -> None:
        self._socket = duplicate

    @classmethod
    def find(cls, peer: str, port: int) -> Self | None:
        """The connection to local `port` from `peer`, which is as gRPC gives it: `ipv4:1.2.3.4:5`."""
        if sys.platform != "linux":
            return None
        host, _, peer_port = unquote(peer).partition(":")[2].rpartition(":")
        if not peer_port.isdigit():  # The call has ended already.
            return None
        wanted = _endpoint(host, int(peer_port))
        for name in reversed(os.listdir("/proc/self/fd")):  # noqa: PTH208
            try:
                # Sockets only: closing a duplicate of any other file would drop the locks on it.
                if not stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                    continue
                # The type is given as non-blocking so that Python leaves gRPC's flags as they are.
                duplicate = socket.socket(
                    type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=os.dup(int(name))
                )
            except OSError:
                continue
            with suppress(OSError):
                internet = duplicate.family in (socket.AF_INET, socket.AF_INET6)
                ours = internet and duplicate.getsockname()[1] == port
                if ours and _endpoint(*duplicate.getpeername()[:2]) == wanted:
                    return cls(duplicate)
            duplicate.close()
        return None

    def read(self) -> Flow:
        acked, received = _COUNTERS.unpack(
            self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTERS.size)
        )
        return Flow(up=received, down=acked)

    def cut(self) -> None:
        """End the connection even if the peer never reads, which blocks gRPC's own ways of ending it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class SocketCounter:
    """The bytes of all the workers' connections, open and closed. Any thread may read them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[Tap] = set()
        self._closed = Flow()

    def watch(self, tap: Tap) -> None:
        with self._lock:
            self._open.add(tap)

    def retire(self, tap: Tap) -> None:
        with self._lock:
            self._open.remove(tap)
            self._closed = _total([self._closed, tap.read()])
        tap.close()

    def read(self) -> Flow | None:
        if sys.platform != "linux":
            return None
        with self._lock:
            return _total([self._closed, *(tap.read() for tap in self._open)])


def _total(flows: list[Flow]) -> Flow:
    return Flow(sum(flow.up for flow in flows), sum(flow.down for flow in flows))
