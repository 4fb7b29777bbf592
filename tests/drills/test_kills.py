"""kill -9 of the server at a random moment, from its start-up to its last round, twenty times per method."""

import random
import time

import pytest

from support.experiments import PAPER_METHODS, same_model, small, write_toml
from support.processes import model_in, rounds_done, until


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_a_resume_gives_the_unbroken_model(processes, blobs, tmp_path, method):
    table = small(blobs, method, "alie", rounds=400, eval_every=1, checkpoint_every=10)
    file, moments, reached = write_toml(tmp_path / "x.toml", table), random.Random(method), []
    processes.start("run", file, "--out", "whole").succeed()
    for attempt in range(20):
        out, round = tmp_path / str(attempt), moments.randrange(-40, 400)
        run = processes.start("run", file, "--out", out)
        until(lambda out=out, round=round: round < 0 or rounds_done(out) >= round)
        time.sleep(moments.uniform(0, 0.7 if round < 0 else 0.02))
        run.kill()
        reached.append(rounds_done(out))
        processes.start("run", file, "--out", out, "--resume").succeed()
        assert same_model(model_in(out), model_in(tmp_path / "whole"))
    print(f"\n{method}: 20 of 20 identical; killed after rounds {sorted(reached)}")
