"""The kernel's view of the server's TCP connections: their byte counts, and a way to cut them. Linux only."""

import os
import socket
import stat
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import unquote

from byzwire.common.wire.grpc_options import SPARE_CONNECTIONS
from byzwire.server.monitoring.meters import Flow, total

_COUNTERS = struct.Struct("120xQQ")  # tcpi_bytes_acked and tcpi_bytes_received, in struct tcp_info.

Endpoint = tuple[IPv4Address | IPv6Address, int]


def _endpoint(host: str, port: int) -> Endpoint:
    address = ip_address(host.strip("[]").partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, port


class Tap:
    """A duplicate of gRPC's socket, since gRPC closes its own before the stream's handler ends."""

    def __init__(self, descriptor: int) -> None:
        # The type is given as non-blocking so that Python leaves gRPC's flags as they are.
        self._socket = socket.socket(
            type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=os.dup(descriptor)
        )
        self.inode = os.fstat(self._socket.fileno()).st_ino

    def peer_on(self, port: int) -> Endpoint | None:
        """The other end, if this is a live connection to local `port`."""
        with suppress(OSError):
            is_internet = self._socket.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and self._socket.getsockname()[1] == port:
                return _endpoint(*self._socket.getpeername()[:2])
        return None

    def read(self) -> Flow:
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTERS.size)
        acked, received = _COUNTERS.unpack(info)
        return Flow(up=received, down=acked)

    def cut(self) -> None:
        """End the connection even if the peer never reads, which blocks gRPC's own ways of ending it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class Sockets:
    """The connections to one port. Any thread may read the bytes of those that have carried a worker."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._lock = threading.Lock()
        self._tapped: dict[int, tuple[int, Tap]] = {}  # By inode, with the worker.
        self._closed: dict[int, Flow] = {}
        self._loitering: set[int] = set()

    def tap(self, peer: str, worker: int) -> Tap | None:
        """Start counting the connection from `peer`, which is as gRPC gives it: `ipv4:1.2.3.4:5`."""
        host, _, port = unquote(peer).partition(":")[2].rpartition(":")
        wanted = _endpoint(host, int(port)) if port.isdigit() else None  # Or the call has ended already.
        for tap, endpoint in self._untapped() if wanted else ():
            if endpoint == wanted:
                with self._lock:
                    self._tapped[tap.inode] = worker, tap
                return tap
            tap.close()
        return None

    def retire(self, tap: Tap) -> None:
        with self._lock:
            _count(self._closed, *self._tapped.pop(tap.inode))
        tap.close()

    def thin_crowd(self) -> None:
        """Keep connections that carry no worker from using up gRPC's limit, and locking the workers out.

        If many were here at the last call, cut those that still are.
        """
        crowd = self._loitering if len(self._loitering) > SPARE_CONNECTIONS // 2 else set()
        self._loitering = set()
        for tap, _ in self._untapped():
            if tap.inode in crowd:
                tap.cut()
            else:
                self._loitering.add(tap.inode)
            tap.close()

    def _untapped(self) -> Iterator[tuple[Tap, Endpoint]]:
        for name in reversed(os.listdir("/proc/self/fd") if sys.platform == "linux" else []):  # noqa: PTH208
            try:
                status = os.fstat(int(name))
                # Sockets only: closing a duplicate of any other file would drop the locks on it.
                if not stat.S_ISSOCK(status.st_mode) or status.st_ino in self._tapped:
                    continue
                tap = Tap(int(name))
            except OSError:
                continue
            if endpoint := tap.peer_on(self._port):
                yield tap, endpoint
            else:
                tap.close()

    def read(self) -> dict[int, Flow] | None:
        """The bytes of each worker, over all the connections that it has had."""
        if sys.platform != "linux":
            return None
        with self._lock:
            flows = dict(self._closed)
            for worker, tap in self._tapped.values():
                _count(flows, worker, tap)
        return flows


def _count(flows: dict[int, Flow], worker: int, tap: Tap) -> None:
    flows[worker] = total([flows.get(worker, Flow()), tap.read()])
