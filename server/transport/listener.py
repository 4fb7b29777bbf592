"""The listening socket of a run over gRPC."""

import asyncio
from typing import Any

import grpc

from byzwire.common.config.plan import Plan
from byzwire.common.errors import InputError
from byzwire.common.memory import machine_memory, process_memory
from byzwire.common.storage.results import Summary
from byzwire.common.wire import health
from byzwire.common.wire.grpc_options import METHOD, SERVICE, Timing, server_options
from byzwire.server.coordinator import Coordinator
from byzwire.server.policy import Policy, Waiter
from byzwire.server.transport.authentication import Authenticator
from byzwire.server.transport.service import Service
from byzwire.server.transport.staging import Staging

_SECONDS_PER_PATROL = 1.0


class Listener:
    """Bound from the start, so that a taken port is found before a run's folder is made."""

    def __init__(
        self,
        plan: Plan,
        address: str,
        authenticator: Authenticator,
        credentials: grpc.ServerCredentials | None = None,
        timing: Timing | None = None,
    ) -> None:
        self.waiter, self._has_run = Waiter(), False
        self._authenticator, self._timing = authenticator, timing or Timing()
        options = server_options(self._timing, plan.context.uplink.longest, plan.settings.workers)
        self._grpc = grpc.aio.server(options=options)
        try:
            if credentials:
                self.port = self._grpc.add_secure_port(address, credentials)
            else:
                self.port = self._grpc.add_insecure_port(address)
        except RuntimeError:
            raise InputError(
                f"cannot listen on {address}: the port is in use, or the address is not this machine's"
            ) from None

    async def run(self, coordinator: Coordinator, pace: float = 0.0) -> Summary:
        # Replies that are still arriving may take a quarter of the memory that the server does not need.
        spare = int(min(machine_memory(), process_memory()[0]) - coordinator.plan.server_bytes)
        coordinator.rounds.allocate = Staging(max(0, spare // 4), coordinator.folder.path).allocate
        service = Service(coordinator, self._authenticator, self.port, self._timing, self.waiter.changed)
        call: Any = grpc.stream_stream_rpc_method_handler(service.exchange)
        exchange = grpc.method_handlers_generic_handler(SERVICE, {METHOD: call})
        self._grpc.add_generic_rpc_handlers([exchange, health.handler(lambda: not coordinator.status)])
        self._has_run = True
        await self._grpc.start()
        patrol = asyncio.create_task(_patrol(service))
        try:
            await coordinator.run(Policy(coordinator, service, self.waiter, pace))
        finally:
            patrol.cancel()
            service.evict_all()
            await self._grpc.stop(0)
        return coordinator.report()

    async def close(self) -> None:
        """Free the port, even if it never ran. gRPC stops only a server that has started."""
        if not self._has_run:
            await self._grpc.start()
            await self._grpc.stop(0)


async def _patrol(service: Service) -> None:
    while True:
        await asyncio.sleep(_SECONDS_PER_PATROL)
        service.patrol()
