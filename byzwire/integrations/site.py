"""`byzwire.join`: a user's own training loop as one site of a run."""

import logging
from collections.abc import Mapping
from concurrent.futures import wait
from os import PathLike
from types import TracebackType
from typing import Any, Self

import numpy as np

from byzwire.common.components import State
from byzwire.common.config.described import plan_of
from byzwire.common.errors import InputError
from byzwire.common.models.external import OwnLoss
from byzwire.common.wire import frames
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.common.wire.figures import as_figures
from byzwire.integrations import background
from byzwire.integrations.options import PATIENCE, SiteOptions, site_options
from byzwire.integrations.own_loop import ModelLoop, require_same_tensors
from byzwire.integrations.tensors import Tensors
from byzwire.proto.byzwire_pb2 import Description
from byzwire.worker.attacks.attacker import Attacker
from byzwire.worker.attacks.honest_view import HonestView
from byzwire.worker.describing import describe
from byzwire.worker.participant import Participant
from byzwire.worker.relay import Relay, Request

_SECONDS_TO_HANG_UP = 3.0

log = logging.getLogger(__name__)


class Site:
    """One site's part in a run, for as long as it is entered. `byzwire.join` makes it.

    Attributes:
        round: The round that the loop is training for, from 0. Once the run is over, the rounds that it had.
        rounds: The rounds that the server plans.
        local_steps: The calls of `step` in a round.
        running: False once the run is over.
    """

    round = rounds = local_steps = 0
    running = False
    SHARES_ARRAYS = True  # With the user's loop, which must then change those very ones.

    def __init__(self, model: Any, options: SiteOptions) -> None:
        self._tensors = Tensors(model)
        self._id, self._route, self._store, self._attack = options
        self._request: Request | None = None  # What the loop is training to answer.
        self._steps, self._entered = 0, False

    def __enter__(self) -> Self:
        asking = background.start(describe(self._id, self._route))
        try:
            description = asking.result()
        finally:
            asking.cancel()
        self._prepare(description)
        self._relay = Relay(self._participant, self._route, background.loop())
        self._connection = background.start(self._relay.run())
        self.running = self._entered = True
        try:
            self._await_request()
        except BaseException:
            self._hang_up(frames.LEAVE)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        parting = frames.LEAVE
        try:
            if error is None:
                self._send_the_rest()
                parting = frames.OUT_OF_DATA
                if self.running:
                    log.warning(
                        "worker %d leaves after round %d of %d, so its model is not the final one; "
                        "to get that, call site.wait() first",
                        *(self._id, self.round, self.rounds),
                    )
                self._loop.write(self._participant.algorithm.state.x)
        finally:
            self._hang_up(parting)

    def step(self, **figures: Any) -> bool:
        """Count one local step, and after every `local_steps` of them do as `sync` does.

        Args:
            figures: Numbers to report, such as `loss`. The server gets the mean of each over the round.

        Returns False once the run is over.
        """
        self._steps += 1
        if self._steps >= self.local_steps or not self.running or self._relay.ended:
            return self.sync(**figures)
        self._loop.note(as_figures(figures, "step"))
        self._participant.algorithm.steps_taken = self._steps
        return True

    def sync(self, **figures: Any) -> bool:
        """End the round now: send the model's change, wait for the others, and load the new shared values.

        Args:
            figures: As for `step`.

        Returns False once the run is over. Raises RunError if the model holds NaN, or the server is gone.
        """
        if not self._entered:
            raise InputError("a site works only inside `with byzwire.join(...) as site:`")
        self._loop.note(as_figures(figures, "step"))
        self._steps = self._participant.algorithm.steps_taken = 0
        if self._request and not self._relay.ended:
            reply = self._participant.handle(self._request.event)
            self._save()
            self._relay.answer(self._request, reply)
        self._await_request()
        return self.running

    def wait(self) -> None:
        """Train no more, but stay until the run is over, so that the model is then the saved one."""
        self._send_the_rest()
        if self.running:
            self._relay.leave(frames.OUT_OF_DATA, hang_up=False)
            self._await_request(answers=False)

    def _prepare(self, description: Description) -> None:
        self._match(description)
        plan = plan_of(description)
        self.rounds, self.local_steps = plan.settings.rounds, plan.method.steps_per_round
        if self._attack:
            self._participant: Participant = Attacker(
                plan, self._id, OwnLoss(), None, self._attack, HonestView([])
            )
        else:
            self._participant = Participant(plan, self._id, OwnLoss())
        algorithm = self._participant.algorithm
        algorithm.own_loop = self._loop = ModelLoop(self._tensors, plan.parameters)
        self._loop.may_lose_arrays &= self.SHARES_ARRAYS and not self._attack
        if not self._restore(description):
            self._loop.read_into(algorithm.state.x)
            algorithm.hold(algorithm.state.x)

    def _match(self, description: Description) -> None:
        require_same_tensors(self._tensors, description)

    def _await_request(self, *, answers: bool = True) -> None:
        """Follow the server until it asks for something new, or the run is over."""
        participant, self._request = self._participant, None
        while self.running and self._request is None:
            if (request := self._relay.requests.get()) is None:
                self.running = False
                self._connection.result()
            elif not participant.will_answer(request.event):
                self._relay.answer(request, participant.handle(request.event))
            elif isinstance(request.event, Broadcast):
                participant.follow(request.event)
                if answers and not self._relay.ended:
                    self._request = request
                else:
                    self._relay.answer(request, ())
        self.round = participant.algorithm.round
        self._loop.write(participant.algorithm.state.x)

    def _send_the_rest(self) -> None:
        if self._steps or self._relay.ended:
            self.sync()

    def _hang_up(self, parting: bytes) -> None:
        self.running = self._entered = False
        self._relay.leave(parting, hang_up=True)
        try:
            wait([self._connection], _SECONDS_TO_HANG_UP if self._relay.connected else 0)
        finally:
            self._connection.cancel()

    def _save(self) -> None:
        """Before the reply goes, and with it, so that a restart sends that one and not another."""
        point, reply = self._participant.answered
        if self._store:
            kept = State(**{f"{n:09}": np.frombuffer(frame, np.uint8) for n, frame in enumerate(reply)})
            facts = {"role": self._participant.role, "handshake": self._participant.plan.handshake}
            self._store.save(self.round + 1, point, self._participant.states() | {"reply.": kept}, facts)

    def _restore(self, description: Description) -> bool:
        """In round 0 there is nothing to go on from, and whatever is there is from an earlier run."""
        participant, kept = self._participant, State()
        facts = {"role": participant.role, "handshake": participant.plan.handshake}
        for checkpoint in self._store.intact() if self._store and description.round else ():
            if checkpoint.stamp in description.points and checkpoint.facts == facts:
                checkpoint.load_into(participant.states() | {"reply.": kept})
                participant.answered = checkpoint.stamp, [frame.tobytes() for frame in vars(kept).values()]
                return True
        return False


def join(
    model: Any,
    address: str,
    *,
    id: int,
    keys: str | PathLike[str] | None = None,
    insecure: bool = False,
    state: str | PathLike[str] | None = None,
    attack: str | Mapping[str, Any] | None = None,
    patience: float = PATIENCE,
) -> Site:
    """Make a training loop one site of a run: `with byzwire.join(model, ...) as site:`, and `site.step()`.

    Args:
        model: A torch module, or a dict of NumPy arrays. It is changed in place: on entry it holds the
            server's values, and once the run is over the saved model.
        address: The server's, as HOST:PORT.
        id: This site's, from 0.
        keys: A folder with server.crt and this site's token, as `byzwire keys` makes them.
        insecure: Use no TLS and no token, in the place of `keys`.
        state: A folder in which to keep what lets a restart go on where it was.
        attack: An attack's name or table, to drill the defence.
        patience: The seconds to wait for a server that has gone. For the first contact it is at most 300.

    Raises InputError if the model's tensors are not the server's, or the server refuses this site.
    """
    return Site(model, site_options(address, id, keys, insecure, state, attack, patience))
