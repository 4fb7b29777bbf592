"""Users' own attacks."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.components import UserFunction, as_vector, blaming
from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.data.features import Features
from byzwire.common.errors import InputError, RunError
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Array, Floats, Purpose, generator
from byzwire.worker.attacks.base import BaseAttack, Turn
from byzwire.worker.attacks.omniscient import require_view


class AttackContext:
    """What an attacker knows in one round. Each has its own `state`, and all get `rng` at the same draw."""

    def __init__(self, turn: Turn, own: Floats) -> None:
        self.round, self.worker, self.state = turn.broadcast.round, turn.worker.id, turn.state
        self.model, self.own = turn.worker.state.x.copy(), own
        self.workers, self.f = turn.plan.settings.workers, turn.plan.tolerate
        self.chain = [part.title for part in turn.plan.settings.defense.chain]
        self.rng = _shared_generator(turn)
        self._turn, self.is_blind = turn, not turn.view.rows

    @cached_property
    def honest(self) -> Floats:
        """The honest workers' new rows."""
        if self.is_blind:
            raise RunError("the honest rows cannot be known where the data is private")
        return np.array(self._turn.view.rows)

    def aggregate(self, rows: ArrayLike) -> Floats:
        """What the chain would make of an (n, d) array."""
        matrix = np.array([as_vector(row, self.own.size, self.own.dtype) for row in np.asarray(rows)])
        self._turn.plan.chain.require(len(matrix), self.f)
        return self._turn.try_chain(matrix)


def _shared_generator(turn: Turn) -> np.random.Generator:
    return generator(turn.plan.streams.key(Purpose.ATTACK, 0, turn.broadcast.round))


class Attack(BaseAttack):
    """The base of a user's attack. Declare its settings as fields, and define `goal`, `poison` or both."""

    def goal(self, context: AttackContext) -> ArrayLike | None:
        """The row to aim at in this round, or None to send the honest message."""
        return None

    def poison(self, features: Features, labels: Array, rng: np.random.Generator) -> tuple[Features, Array]:
        """The rows to train on, from a copy of its own as the model sees them."""
        return features, labels

    def watches(self, honest: int, *, private: bool) -> bool:
        return type(self).goal is not Attack.goal and honest > 0 and not private

    def loss(self, loss: Loss, plan: Plan) -> Loss:
        if type(self).poison is Attack.poison:
            return loss
        with blaming(self.name, InputError):
            rng = generator(plan.streams.key(Purpose.ATTACK))
            return loss.on_changed_data(lambda features, labels: self.poison(features, labels, rng))

    def message(self, turn: Turn) -> Message:
        worker, broadcast = turn.worker, turn.broadcast
        honest, own = worker.draft(broadcast), np.empty_like(worker.own.g)
        honest.apply(own, worker.parts.uplink.base(worker.own, broadcast))
        with blaming(self.name):
            goal = self.goal(AttackContext(turn, own))
            row = None if goal is None else as_vector(goal, own.size, own.dtype)
        return worker.mirror(honest, broadcast) if row is None else turn.steer(row)


class FunctionAttack(UserFunction, Attack):
    """A user's function of the honest rows. With no `context` it has no state, so one call serves all."""

    ARGUMENTS = ("honest", "rng")

    def watches(self, honest: int, *, private: bool) -> bool:
        if self.takes_context:
            return super().watches(honest, private=private)
        return require_view(self.title, honest, private=private)

    def goal(self, context: AttackContext) -> Any:
        return self.call(None if context.is_blind else context.honest, context.rng, context=context)

    def message(self, turn: Turn) -> Message:
        def shared_goal() -> Floats:
            honest = np.array(turn.view.rows)
            with blaming(self.name):
                return as_vector(self.call(honest, _shared_generator(turn)), honest.shape[1], honest.dtype)

        if self.takes_context:
            return super().message(turn)
        return turn.steer(turn.view.once(turn.broadcast.round, id(self), shared_goal))
