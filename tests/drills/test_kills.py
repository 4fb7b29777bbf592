"""kill -9 of the server at a random moment, from its first instant to its last, twenty times per method."""

import random
import time

import pytest

from support.experiments import METHODS, same_model, small, write_toml
from support.processes import model_in, rounds_done


@pytest.mark.parametrize("method", METHODS)
def test_a_resume_gives_the_unbroken_model(processes, blobs, tmp_path, method):
    file = write_toml(tmp_path / "x.toml", small(blobs, method, "alie", rounds=1000, checkpoint_every=10))
    for out in ("warm", "whole"):
        started = time.monotonic()
        processes.start("run", file, "--out", out).succeed()
    seconds, moments, reached = time.monotonic() - started, random.Random(method), []
    for attempt in range(20):
        out = tmp_path / str(attempt)
        run = processes.start("run", file, "--out", out)
        time.sleep(moments.uniform(0, seconds))
        run.kill()
        reached.append(rounds_done(out))
        processes.start("run", file, "--out", out, "--resume").succeed()
        assert same_model(model_in(out), model_in(tmp_path / "whole"))
    print(f"\n{method}: 20 of 20 identical; killed after rounds {sorted(reached)}")
