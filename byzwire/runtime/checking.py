"""`byzwire.check`: the tests that every built-in method passes, for a user's own code."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from byzwire.common.config.reading import Description
from byzwire.common.config.stored import read_settings
from byzwire.common.errors import InputError, RunError
from byzwire.runtime.api import Result, quiet, run
from byzwire.runtime.job import Job
from byzwire.runtime.settings import load
from byzwire.runtime.simulation import Simulation, simulate

_ROUNDS = 24


class _LateWorker(Simulation):
    """In turn, worker 0 misses three rounds, and loses its state. The mirror rule must hold all along."""

    async def collect(self) -> None:
        rounds = self.coordinator.rounds
        if rounds.round == 14:
            self.connect(0)
        for worker in range(1, len(self.pipes)):
            self.serve(worker)
        if rounds.round not in (4, 5, 6) or rounds.faulty() is None:
            await super().collect()
        server, point = rounds.algorithm, rounds.algorithm.parts.downlink.point(rounds.algorithm)
        for member in rounds.members[: self.coordinator.settings.honest]:
            own = self.participants[member.worker].algorithm
            if member.offences:
                raise RunError(f"worker {own.id} sent an illegal message: {next(iter(member.offences))}")
            pairs = {"point": (own.state.x, point)}
            if own.parts.uplink.mirrored:
                pairs["row"] = own.state.g, server.state.rows[own.id]
            answered = member.worker in rounds.fresh and own.round == rounds.round
            for name, pair in pairs.items() if answered else ():
                if not np.array_equal(*pair):
                    raise RunError(f"worker {own.id} and the server differ on its {name}")


def check(experiment: Description, overrides: Iterable[str] = ()) -> list[str]:
    """Run an experiment for 24 rounds in several ways, which must agree bit for bit.

    Args:
        experiment: A file or a dict, as for `run`. With neither data nor a model, it trains on digits.
        overrides: Changes to it, each as KEY=VALUE.

    Returns the tests that passed, and raises RunError at the first that does not.
    """
    changes = {"rounds": _ROUNDS, "target_grad_norm_sq": None, "grace": None}
    table = load(experiment, overrides).as_table(given_only=True) | changes
    if "data" not in table and "model" not in table:
        table["data"] = {"train": "builtin:digits"}
    if load(table).private:
        raise InputError("data.train: a check runs all the workers here, so name some rows for it")
    with TemporaryDirectory(prefix="byzwire-") as scratch, quiet():
        whole = run(table, Path(scratch, "whole"), simulate=True)

        def require_same(other: Result, test: str, cause: str) -> str:
            if any(tensor.tobytes() != other.model[name].tobytes() for name, tensor in whole.model.items()):
                raise RunError(f"failed: {test}. {cause}")
            return test

        resolved = read_settings(Path(scratch, "whole"))  # So that a schedule keeps its span.
        passed = [require_same(run(table, simulate=True), "a run repeats", "Draw only from the given `rng`")]
        cause = "Keep all that changes in `state`, and nothing in globals"
        passed.append(require_same(run(table), "the network equals the simulation", cause))
        for rounds in (7, 16):
            run(resolved | {"rounds": rounds}, Path(scratch, "cut"), simulate=True, resume=True)
        resumed = run(resolved, Path(scratch, "cut"), simulate=True, resume=True)
        passed.append(require_same(resumed, "a resumed run equals a whole one", cause))
        try:
            simulate(Job(load(table), Path(scratch, "late"), resumable=False), _LateWorker)
        except RunError as error:
            raise RunError(f"failed: a late worker stays in step. {error}") from None
    return [*passed, "a late worker stays in step"]
