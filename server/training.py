"""A run around its rounds: evaluation, checkpoints, the decision to stop, and the results."""

import logging
import math
import secrets
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from byzwire.common.arrays import Floats
from byzwire.common.component import settled
from byzwire.common.errors import RunError
from byzwire.common.experiment import Experiment
from byzwire.common.streams import Streams
from byzwire.proto.byzwire_pb2 import Down, Stop
from byzwire.server.evaluator import Evaluator
from byzwire.server.folder import RunFolder
from byzwire.server.meters import Meters
from byzwire.server.migration import current_facts
from byzwire.server.rounds import CUT_SHORT, Rounds
from byzwire.server.seat import Seat
from byzwire.server.staging import Staging
from byzwire.server.suspicion import Suspicion
from byzwire.server.verdict import Losses

FORMAT = 1
_LOSS_GROWTH = 1e6  # A loss so many times the first is divergence, though the model is still finite.

Status = Literal["finished", "diverged", "interrupted", "failed"]
Summary = dict[str, Any]
Watcher = Callable[["Training"], None]

log = logging.getLogger(__name__)


class Training:
    """A driver calls `open` and `close` while `status` is None, then `stop`, and at last `report`."""

    def __init__(
        self,
        experiment: Experiment,
        x: Floats,
        secret: Streams,
        folder: RunFolder,
        started: float,
        watcher: Watcher | None = None,
    ) -> None:
        self.experiment = experiment
        self.settings = experiment.settings
        self.rounds = Rounds(experiment, x, secret)
        self.rounds.allocate = Staging(experiment.staging_budget(), folder.path).allocate
        self.meters = Meters(started)
        self.status: Status | None = None
        self.reason: str | None = None
        self.scores: dict[str, float | None] = {}
        self.suspicion: Suspicion | None = None  # Set by whoever wants it kept up to date.
        self.evaluator = Evaluator(experiment.task)
        self._folder = folder
        self._watcher = watcher
        self._stamp = 0
        self._saved_round = 0
        self._evaluated_round = -1
        self._losses = Losses(folder.losses)
        self._blown_up = False
        self._largest = 0.01 * math.sqrt(np.finfo(x.dtype).max)  # Beyond this, gradients soon overflow.
        if checkpoint := folder.checkpoint:
            checkpoint.load_into(self.rounds.state())
            facts = current_facts(checkpoint)
            self.rounds.restore(checkpoint.round, checkpoint.stamp, facts["rounds"])
            self.meters.restore(facts["meters"])
            self._saved_round = checkpoint.round

    def begin(self) -> None:
        """Evaluate the starting model. The run may turn out to be over already."""
        self._review(evaluate=True)

    def open(self) -> None:
        due = (self.rounds.round + 1) % settled(self.settings.checkpoint_every) == 0
        self._stamp = _new_stamp() if due else 0
        self.meters.open_round()
        self.rounds.open(self._stamp)
        self.meters.lap("encoding")

    def close(self) -> None:
        """Step and take stock, or fail if the round is below its quorum."""
        if self.rounds.faulty() is None:
            self.end("failed", self._why_no_quorum())
            return
        self.meters.end_waiting(self.rounds.awaited)
        self.rounds.close()
        self.meters.close_round()
        self._review(evaluate=self.rounds.round % settled(self.settings.eval_every) == 0)
        self.meters.lap("evaluating")
        if self._stamp:
            self._save(self._stamp)
            self.meters.lap("saving")

    def end(self, status: Status, reason: str | None = None) -> None:
        """The first cause stands, except that a failure outranks a clean end."""
        if self.status is None or (status == "failed" and self.status in ("finished", "interrupted")):
            self.status, self.reason = status, reason

    def fail(self, error: RunError) -> None:
        self.end("failed", f"{error}; {self._way_on()}")

    def stop(self) -> bytes:
        """Write the last checkpoint, and return the frame that tells the workers to stop."""
        stamp = _new_stamp()
        saved_now = self._save(stamp) and not self.rounds.is_open
        reason = Stop.OVER if self.status in ("finished", "diverged") else Stop.PAUSED
        return Down(stop={"reason": reason, "checkpoint": stamp if saved_now else 0}).SerializeToString()

    def report(self) -> Summary:
        """Write the model and the summary."""
        experiment, rounds = self.experiment, self.rounds
        if self._evaluated_round != rounds.round:
            self._evaluate(urgent=True)
        self._record(wait=True)
        summary = {
            "format": FORMAT,
            "status": self.status,
            "reason": self.reason,
            "rounds": rounds.round,
            "dim": experiment.dim,
            **self.scores,
            "bytes": self.meters.bytes(),
            "seconds": self.meters.seconds(),
            "gradient_evaluations": self._gradient_evaluations(),
            "rejected_messages": rounds.rejected,
            "missed_replies": rounds.missed,
            "share_of_rounds": [seat.aggregated / max(1, rounds.round) for seat in rounds.seats],
            "left_out": [seat.worker for seat in self._left_out()],
            "seconds_waited_for": [round(self.meters.waited_for[seat.worker], 3) for seat in rounds.seats],
        }
        try:
            self._folder.write_model(rounds.half.x)
            self._folder.write_summary(summary)
        except RunError as error:
            raise RunError(self.reason if self.status == "failed" else f"{error}; {self._way_on()}") from None
        return summary

    def _review(self, *, evaluate: bool) -> None:
        x, round = self.rounds.half.x, self.rounds.round
        blown_up = not (-self._largest < x.min() and x.max() < self._largest)
        over = round >= self.settings.rounds or bool(self.rounds.half.finished)
        if evaluate or over or blown_up:
            decides = over or blown_up or self.rounds.first or self.settings.target_grad_norm_sq is not None
            self._evaluate(urgent=decides)
        self._record(wait=False)
        if blown_up or self._loss_has_exploded():
            self._blown_up = True
            self.end(
                "diverged", f"the model blew up by round {round}; lower method.step, or use a robust chain"
            )
        elif over:
            self._finish(self.rounds.half.finished or self.rounds.half.remark)
        elif self._target_is_reached():
            self._finish("target_grad_norm_sq was reached")
        if self._watcher:
            self._watcher(self)

    def _loss_has_exploded(self) -> bool:
        first, loss = self._losses.first, self.scores["loss"]
        if self.experiment.private or first is None or loss is None:
            return False
        return loss > _LOSS_GROWTH * max(1.0, first)

    def _finish(self, remark: str | None) -> None:
        """A run that did harm does not say that it finished."""
        left_out = [seat.worker for seat in self._left_out() if not seat.offences]
        if harm := self._losses.harm(left_out):
            self.end("diverged", harm)
        else:
            self.end("finished", remark or self._losses.doubt(left_out))

    def _left_out(self) -> list[Seat]:
        return [seat for seat in self.rounds.seats if seat.aggregated < self.rounds.round]

    def _why_no_quorum(self) -> str:
        rounds = self.rounds
        missing = [rounds.seats[worker] for worker in rounds.missing()]
        if stuck := next((seat for seat in missing if seat.session.stuck), None):
            mend = f"For worker {stuck.worker}, {CUT_SHORT}"
        elif any(seat.illegal for seat in missing):
            mend = "The log says why messages were rejected. Mend that"
        elif any(seat.asked and seat.connection for seat in missing):
            mend = "Raise round_timeout if they are only slow"
        else:
            mend = "Start them"
        return (
            f"round {rounds.round} has too few workers to go on safely; "
            f"missing: {', '.join(str(seat.worker) for seat in missing)}. {mend}, then continue with --resume"
        )

    def _target_is_reached(self) -> bool:
        # Only at the regular evaluations, so that a pause does not move the round at which a run ends.
        regular = self.rounds.round % settled(self.settings.eval_every) == 0
        reached, target = self.scores["grad_norm_sq"], self.settings.target_grad_norm_sq
        return regular and reached is not None and target is not None and reached <= target

    def _evaluate(self, *, urgent: bool) -> None:
        rounds = self.rounds
        self._record(wait=True)
        self._evaluated_round = rounds.round
        if self.suspicion and not rounds.first:
            self.suspicion.update(rounds.half.rows, [seat.worker for seat in rounds.seats if seat.synced])
        flows = self.meters.bytes()
        totals = {
            **{f"{kind}_bytes_{way}": count for kind, flow in flows.items() for way, count in flow.items()},
            "seconds": round(self.meters.elapsed(), 6),
            "gradient_evaluations": self._gradient_evaluations(),
            "rejected_messages": rounds.rejected,
            "missed_replies": rounds.missed,
        }
        self.evaluator.start(rounds.half.x, (rounds.round, totals), urgent=urgent)

    def _record(self, *, wait: bool) -> None:
        for scores, (round, totals) in self.evaluator.finished(wait=wait):
            self.scores = scores
            self._losses.add(scores["loss"])
            try:
                self._folder.append_history({"round": round, **self.scores, **totals})
            except RunError as error:
                self.fail(error)

    def _gradient_evaluations(self) -> int:
        return sum(seat.evaluations for seat in self.rounds.seats[: self.settings.honest])

    def _save(self, stamp: int) -> bool:
        rounds = self.rounds
        if rounds.round == self._saved_round or self._blown_up:
            return False
        self._record(wait=True)  # A resume writes no row from before its checkpoint.
        facts = {
            "terms": self.experiment.run_terms,
            "rounds": rounds.record(),
            "meters": self.meters.record(),
        }
        try:
            if self._folder.resumable:
                self._folder.store.save(rounds.round, stamp, rounds.state(), facts)
        except RunError as error:
            self.fail(error)
            return False
        self._saved_round = rounds.round
        return True

    def _way_on(self) -> str:
        return f"once that is mended, --resume continues from round {self._saved_round}"


def _new_stamp() -> int:
    """Random, so that no worker can mistake a checkpoint from another run, or another course of this one."""
    return secrets.randbits(64) | 1
