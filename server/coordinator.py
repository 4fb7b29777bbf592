"""A run around its rounds: evaluation, checkpoints, the decision to stop, and the results."""

import logging
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from byzwire.common.config.described import plan_of
from byzwire.common.config.plan import Plan
from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.numerics import Floats, Streams
from byzwire.common.storage import versions
from byzwire.common.storage.files import replacing_files
from byzwire.common.storage.results import Scores, Summary
from byzwire.proto.byzwire_pb2 import Description, Down, Stop
from byzwire.server.folder import RunFolder
from byzwire.server.migration import load_current
from byzwire.server.monitoring.evaluator import Evaluator
from byzwire.server.monitoring.history import History, reported_columns
from byzwire.server.monitoring.keeper import Keeper, Save
from byzwire.server.monitoring.meters import Meters
from byzwire.server.monitoring.stopping import Patience
from byzwire.server.monitoring.suspicion import Suspicion
from byzwire.server.monitoring.verdict import Losses, StallWatch, why_no_quorum
from byzwire.server.roster import Member
from byzwire.server.rounds import Rounds

_LOSS_GROWTH = 1e6  # A loss so many times the first is divergence, though the model is still finite.
_SECONDS_OF_A_FREE_SAVE = 0.1
_ROUNDS_TIME_PER_SAVE = 10  # As a multiple of what the save took.

Status = Literal["finished", "diverged", "interrupted", "failed"]
Watcher = Callable[["Coordinator"], None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedModel:
    """All that the server asks of a model: its first values, its files, and if it can be had its scores."""

    x: Floats
    save: Save
    score: Callable[[Floats], Scores] = lambda _: Scores()
    description: Description | None = None  # For sites that bring their own loops.
    conclude: Callable[[Floats], Summary] = lambda _: {}


class Driver(Protocol):
    """What carries the frames, and so decides when a round has waited enough: gRPC, or the simulation."""

    @property
    def interrupted(self) -> bool: ...

    async def gather(self) -> None:
        """Let the workers join."""

    async def collect(self) -> None:
        """Deliver the open round's replies, until the rest are not worth waiting for."""

    async def aggregate(self) -> Floats: ...

    async def between_rounds(self) -> None: ...

    async def see_off(self, stop: bytes) -> None:
        """Tell the workers to stop, by that frame."""


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        model: ServedModel,
        secret: Streams,
        folder: RunFolder,
        started: float,
        watcher: Watcher | None = None,
    ) -> None:
        self.plan, self.settings, self.folder = plan, plan.settings, folder
        self.rounds = Rounds(plan, model.x, secret, plan_of(model.description) if model.description else None)
        self.watcher = watcher
        self.meters = Meters(started)
        self.status: Status | None = None
        self.reason: str | None = None
        self.scores: dict[str, float | None] = {}
        self.suspicion: Suspicion | None = None  # Set by whoever wants it kept up to date.
        rule, kept_in = plan.settings.early_stopping, folder.path if folder.resumable else None
        self._keeper = Keeper(kept_in, model.save, rule, folder.history)
        self.evaluator = Evaluator(model.score, self._keeper)
        self._history = History(folder.path, tensorboard=plan.settings.tensorboard)
        self._patience = Patience(rule, plan.settings.eval_every, folder.history)
        self._model = model
        self._saved_round = 0
        self._next_save_at = 0.0
        self._evaluated_round = -1
        self._losses = Losses(row["loss"] for row in folder.history)
        self._stall = StallWatch(plan.method)
        self._blown_up = False
        self._largest = 0.01 * math.sqrt(np.finfo(model.x.dtype).max)  # Beyond this, gradients soon overflow.
        if checkpoint := folder.checkpoint:
            facts = load_current(checkpoint, self.rounds.states())
            if folder.has_new_step:
                self._patience.renew()
            if folder.has_new_step and not plan.method.LOCAL_STEPS:  # A worker may take the step itself.
                facts["rounds"]["in_step"] = []
            self.rounds.restore(checkpoint.round, checkpoint.stamp, facts["rounds"])
            self.meters.restore(facts["meters"])
            self._saved_round = checkpoint.round

    async def run(self, driver: Driver) -> None:
        """The one loop of every run. Call `report` afterwards."""
        with self.plan.blaming:
            self._review(evaluate=True)
            await driver.gather()
            while not self.status and not driver.interrupted:
                await self._play_round(driver)
                await driver.between_rounds()
            self.end("interrupted")
            await driver.see_off(self._stop())

    async def _play_round(self, driver: Driver) -> None:
        rounds, meters = self.rounds, self.meters
        every = self.settings.checkpoint_every
        stamp = _new_stamp() if every != "auto" and (rounds.round + 1) % every == 0 else 0
        meters.open_round()
        rounds.open(stamp)
        meters.lap("encoding")
        await driver.collect()
        if self.status or rounds.faulty() is None:
            if not self.status and self.is_out_of_data():
                self._review(evaluate=True, out_of_data=True)
            elif not self.status and not driver.interrupted:
                self.end("failed", why_no_quorum(rounds))
            return
        meters.end_waiting(rounds.awaited)
        rounds.close(await driver.aggregate())
        self._stall.watch(rounds.algorithm)
        meters.close_round()
        self._review(evaluate=rounds.round % self.settings.eval_every == 0)
        meters.lap("evaluating")
        if stamp:
            self._save(stamp)
        elif every == "auto" and (start := time.monotonic()) >= self._next_save_at:
            self._save(_new_stamp())
            if (seconds := time.monotonic() - start) > _SECONDS_OF_A_FREE_SAVE:
                self._next_save_at = start + _ROUNDS_TIME_PER_SAVE * seconds
        meters.lap("saving")

    def is_out_of_data(self) -> bool:
        """Whether too few sites have data left for a round."""
        workers, done = self.settings.workers, sum(member.out_of_data for member in self.rounds.members)
        quorum = self.plan.chain.quorum(workers, self.plan.tolerate)
        return self._has_sites and workers - done < quorum

    @property
    def _has_sites(self) -> bool:
        """Whether some workers train in loops of their own."""
        if self._model.description is None:
            return False
        return self.settings.model.EXTERNAL or any(member.own_loop for member in self.rounds.members)

    def show(self) -> None:
        if self.watcher:
            self.watcher(self)

    @property
    def hands_out(self) -> bool:
        """Whether the workers are to be brought to the final model. Only sites have a use for it."""
        return self._has_sites and self.status in ("finished", "diverged") and not self._blown_up

    def describe(self) -> bytes:
        if self._model.description is None:
            raise ProtocolError(
                'only an "external" or "huggingface" model with byz-diloco takes loops of your own, '
                "so join it with `byzwire worker`"
            )
        down = Down(description=self._model.description)
        down.description.round = self.rounds.round
        down.description.points.extend(self.rounds.points)
        return down.SerializeToString()

    def end(self, status: Status, reason: str | None = None) -> None:
        """The first cause stands, except that a failure outranks a clean end."""
        if self.status is None or (status == "failed" and self.status in ("finished", "interrupted")):
            self.status, self.reason = status, reason

    def fail(self, error: RunError) -> None:
        self.end("failed", f"{error}; {self._way_on()}")

    def _stop(self) -> bytes:
        """Write the last checkpoint, and return the frame that tells the workers to stop."""
        stamp = _new_stamp()
        saved_now = self._save(stamp) and not self.rounds.is_open
        reason = Stop.OVER if self.status in ("finished", "diverged") else Stop.PAUSED
        stop = Stop(reason=reason, checkpoint=stamp if saved_now else 0)
        if self._has_sites and self.status != "finished":  # A site's user sees no summary.
            stop.detail = f"diverged: {self.reason}" if self.status == "diverged" else str(self.status)
        elif remark := self._who_ran_out():
            stop.detail = f"finished: {remark}"
        return Down(stop=stop).SerializeToString()

    def report(self) -> Summary:
        """Write the model and the summary."""
        rounds = self.rounds
        if self._evaluated_round != rounds.round:
            self._evaluate(urgent=True, last=True)
        self._record(wait=True)
        self._history.close()
        summary: Summary = {
            "format": versions.SUMMARY,
            "status": self.status,
            "reason": self.reason,
            "rounds": rounds.round,
            "dim": self.plan.parameters.size,
            **self.scores,
            "bytes": self.meters.bytes(),
            "seconds": self.meters.seconds(),
            **self._counts(),
            "share_of_rounds": [member.aggregated / max(1, rounds.round) for member in rounds.members],
            "left_out": [member.worker for member in self._left_out()],
            "seconds_waited_for": [
                round(self.meters.waited_for[member.worker], 3) for member in rounds.members
            ],
        }
        if self.settings.model.EXTERNAL or any(member.figures for member in rounds.members):
            summary["reported"] = [member.figures for member in rounds.members]
        if self._keeper.best:
            summary["best"] = self._keeper.best
        if self.status in ("finished", "diverged") and not self._blown_up:
            summary |= self._model.conclude(self._model.x)
        try:
            with replacing_files(self.folder.path) as draft:
                self._model.save(self._model.x, draft)
            self.folder.write_summary(summary)
        except RunError as error:
            raise RunError(self.reason if self.status == "failed" else f"{error}; {self._way_on()}") from None
        return summary

    def _review(self, *, evaluate: bool, out_of_data: bool = False) -> None:
        x, round = self._model.x, self.rounds.round
        blown_up = not (-self._largest < x.min() and x.max() < self._largest)
        finished = self.rounds.algorithm.parts.optimiser.finished(self.rounds.algorithm)
        over = round >= self.settings.rounds or bool(finished) or out_of_data
        if (evaluate or over or blown_up) and self._evaluated_round != round:
            may_stop = self.settings.target_grad_norm_sq is not None or self.settings.early_stopping.patience
            self._evaluate(
                urgent=over or blown_up or self.rounds.first or bool(may_stop), last=over or blown_up
            )
        self._record(wait=out_of_data)
        if blown_up or self._loss_has_exploded():
            self._blown_up = True
            mend = "lower method.step, or use a robust chain"
            self.end("diverged", f"the model blew up by round {round}; {mend}")
        elif over:
            self._finish(finished or self._stall.remark or self._who_ran_out())
        elif self._target_is_reached():
            self._finish("target_grad_norm_sq was reached")
        elif reason := self._patience.reason_to_stop():
            self._finish(reason)
        self.show()

    def _loss_has_exploded(self) -> bool:
        first, loss = self._losses.first, self.scores["loss"]
        if self.settings.private or first is None or loss is None:
            return False
        return loss > _LOSS_GROWTH * max(1.0, first)

    def _finish(self, remark: str | None) -> None:
        """A run that did harm does not say that it finished."""
        left_out = [member.worker for member in self._left_out() if not member.offences]
        if harm := self._losses.harm(left_out):
            self.end("diverged", harm)
        else:
            doubt = self._losses.doubt(left_out, external=self.settings.model.EXTERNAL)
            self.end("finished", remark or doubt)

    def _who_ran_out(self) -> str | None:
        done = [member for member in self.rounds.members if member.out_of_data]
        if not done or not self._has_sites:
            return None
        ids, least = [member.worker for member in done], min(member.aggregated for member in done)
        return f"workers {ids} ran out of data, the first after {least} of the {self.settings.rounds} rounds"

    def _left_out(self) -> list[Member]:
        return [member for member in self.rounds.members if member.aggregated < self.rounds.round]

    def _target_is_reached(self) -> bool:
        # Only at the regular evaluations, so that a pause does not move the round at which a run ends.
        regular = self.rounds.round % self.settings.eval_every == 0
        reached, target = self.scores["grad_norm_sq"], self.settings.target_grad_norm_sq
        return regular and reached is not None and target is not None and reached <= target

    def _evaluate(self, *, urgent: bool, last: bool) -> None:
        rounds = self.rounds
        self._record(wait=True)
        self._evaluated_round = rounds.round
        if self.suspicion and not rounds.first:
            synced = [member.worker for member in rounds.members if member.synced]
            self.suspicion.update(rounds.algorithm.rows, synced)
        flows = self.meters.bytes()
        totals = {f"{kind}_bytes_{way}": count for kind, flow in flows.items() for way, count in flow.items()}
        facts = totals | {"seconds": round(self.meters.elapsed(), 6)} | self._counts()
        facts |= reported_columns(rounds.members)
        self.evaluator.start(self._model.x, rounds.round, (rounds.round, facts), urgent=urgent, last=last)

    def _record(self, *, wait: bool) -> None:
        for scores, (round, totals) in self.evaluator.finished(wait=wait):
            self.scores = scores
            self._losses.add(scores["loss"])
            self._patience.add(round, scores)
            if (rule := self.settings.early_stopping).patience and rule.figure not in scores:
                raise InputError(
                    f"early_stopping.figure: there is no {rule.figure} among {', '.join(scores)}"
                )
            try:
                self._history.append({"round": round, **self.scores, **totals})
                if self._keeper.error:
                    raise self._keeper.error
            except RunError as error:
                self.fail(error)

    def _counts(self) -> dict[str, int]:
        rounds, honest = self.rounds, self.settings.honest
        gradients = {"gradient_evaluations": sum(member.evaluations for member in rounds.members[:honest])}
        return gradients | {"rejected_messages": rounds.rejected, "missed_replies": rounds.missed}

    def _save(self, stamp: int) -> bool:
        rounds = self.rounds
        if rounds.round == self._saved_round or self._blown_up:
            return False
        # A resume writes no row from before its checkpoint.
        self._record(wait=self._evaluated_round != rounds.round)
        facts: dict[str, Any] = {"fingerprint": self.plan.fingerprint}
        facts |= {"rounds": rounds.record(), "meters": self.meters.record()}
        try:
            if self.folder.resumable:
                self.folder.store.save(rounds.round, stamp, rounds.states(), facts)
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
