"""Users' own methods, rules, stages, compressors and attacks, through the public names alone."""

import re
from pathlib import Path

import numpy as np
import pytest

import byzwire
from byzwire import InputError, RunError
from byzwire.common.compression import COMPRESSORS
from support.experiments import make_blobs, same_model, small
from support.pseudocode import Problem, dm21

ROOT = Path(__file__).parents[2]
DM21 = ROOT / "examples/own-method/dm21.py"

CODE = """
def ef21(batch=None):
    return byzwire.Parts(byzwire.Minibatch(batch) if batch else byzwire.Estimator())


class HeavyBall(byzwire.Optimiser):
    def step(self, server, direction):
        server.state.m = 0.5 * server.state.get("m", 0.0) + direction + 1e-3 * server.rng.normal()
        super().step(server, server.state.m)


def heavy_ball(repeated=False):
    downlink = byzwire.SendAggregate() if repeated else byzwire.Ef21Downlink()
    return byzwire.Parts(uplink=byzwire.ErrorFeedback(), optimiser=HeavyBall(), downlink=downlink)


class Smooth(byzwire.Stage):
    KEEPS_IDS = True

    def transform(self, rows, f, context):
        context.state.calls = context.state.get("calls", 0) + 1
        assert context.state.calls == context.round + 1 and (context.previous is None) == (context.round == 0)
        return rows * (1 + 1 / context.state.calls)


class Dithered(Half):
    def encode(self, vector, rng, state):
        state.sent = state.get("sent", 0) + 1
        return super().encode(vector * (1 - 0.1 * (state.sent % 3)), rng)


def spy(honest, rng, context):
    assert (context.f, context.workers, context.chain) == (2, 7, ["median"]) and context.worker in (5, 6)
    assert (context.aggregate(honest) == np.median(honest, axis=0)).all()
    assert context.model.any() == (context.round > 0) and context.own.shape == (13,)
    context.state.calls = context.state.get("calls", 0) + 1
    assert context.state.calls == context.round + 1
    return -2 * honest.mean(axis=0, dtype=float)


class Flip(byzwire.Attack):
    labels: int = 2
    width: int = 12

    def poison(self, features, labels, rng):
        return features[:, : self.width], self.labels - 1 - labels


calls = 0


class Faulty(byzwire.Estimator):
    def __init__(self, fault):
        self.fault, self.memory = fault, []

    def estimate(self, worker):
        global calls
        gradient = worker.gradient()
        if self.fault == "unseeded":
            return gradient + np.random.default_rng().normal()
        if self.fault == "global":
            calls += 1
            return gradient / calls
        if self.fault == "hidden state":
            self.memory.append(1)
            return gradient / len(self.memory)
        if self.fault == "moves x":
            worker.state.x += 0.01
        if self.fault == "sets self":
            self.last = gradient
        return gradient[:-1] if self.fault == "short" else gradient


def faulty(fault):
    return byzwire.Parts(Faulty(fault), downlink=byzwire.Ef21Downlink())


class Counting(byzwire.Rule):
    count: int = 0

    def aggregate(self, rows, f, context):
        self.count += 1


class Unfinished(byzwire.Rule):
    pass


class WithInit(Reputation):
    def __init__(self, rate):
        self.rate = rate


class Recalling(byzwire.Optimiser):
    def __init__(self, name, copy):
        self.name, self.copy = name, copy

    def step(self, server, direction):
        x = server.state.x
        moved = x - server.state.get(self.name, x)
        setattr(server.state, self.name, x.copy() if self.copy else x)
        super().step(server, direction - moved)


def recalling(key, copy):
    return byzwire.Parts(optimiser=Recalling(key, copy), downlink=byzwire.Ef21Downlink())


class Returning(byzwire.Optimiser):
    def step(self, server, direction):
        return server.state.x - direction


class Misspelt(byzwire.Optimiser):
    def update(self, server, direction):
        pass


class Raw(byzwire.Feedback):
    def send(self, worker):
        return worker.estimate()


class Silent(byzwire.Estimator):
    def estimate(self, worker):
        worker.gradient()


class EveryRow(byzwire.Estimator):
    def estimate(self, worker):
        return worker.gradient_on(range(worker.loss.rows))


class InPlace(byzwire.ErrorFeedback):
    def send(self, worker):
        worker.state.error += worker.estimate()
        message = worker.contract(worker.state.error)
        worker.state.error -= message.dense(13)
        return message


Library = byzwire.ErrorFeedback


class Amplifying(byzwire.NoFeedback):
    def apply(self, mirror, message, broadcast):
        mirror.g = 2 * message.dense(13)


class Unlisted(byzwire.NoFeedback):
    def apply(self, mirror, message, broadcast):
        mirror.m = mirror.g = message.dense(13)


def made_of(role, part):
    return byzwire.Parts(**{role: globals()[part]()})


def with_step(step=0.1):
    return byzwire.Parts()


class TextLink(Ef21WithMomentum):
    uplink: str = "sign"


@dataclasses.dataclass
class Decorated(Reputation):
    rate: float = 1.0


def crash(honest, rng, context):
    return 1 / (5 - context.round) * honest[0]


class Plain:
    pass
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    """The examples of the guide, as they stand there, and some more."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    file = tmp_path_factory.mktemp("code") / "own.py"
    file.write_text("\n\n".join(["import dataclasses\nimport numpy as np\nimport byzwire", *examples, CODE]))
    return file


def simulated(table):
    return byzwire.run(table, simulate=True).model


def test_the_example_is_byz_dm21_in_at_most_40_lines(blobs):
    method = {"name": f"{DM21}:Dm21", "step": 0.5, "batch": 4, "uplink": {"name": "top-k", "k": 3}}
    model = {"strength": 0.1, "intercept": False}
    table = small(blobs, method=method, precision="float64", model=model)
    table["data"]["split"], table["defense"]["chain"] = "contiguous", ["nnm", "trimmed-mean"]
    problem = Problem(*make_blobs(), workers=7, f=2, seed=3, strength=0.1, step=0.5, k=3, batch=4, p=0.2)
    np.testing.assert_allclose(simulated(table)["weight"], dm21(problem, np.zeros(12), 30), atol=1e-11)
    assert len(DM21.read_text().splitlines()) <= 40


@pytest.mark.lowest
@pytest.mark.slow
def test_the_example_passes_the_check_and_runs_in_a_sweep(processes, tmp_path):
    file = DM21.with_suffix(".toml")
    assert processes.start("check", file).succeed().count("passed: ") == 4
    grid = 'grid={ "method.h" = [0.2, 0.5] }'
    assert "2 finished" in processes.start("sweep", file, "--out", "out", "--set", grid).succeed()


@pytest.mark.parametrize("method", ["Ef21WithMomentum", "heavy_ball", "double-squeeze"])
@pytest.mark.slow
def test_parts_with_state_pass_the_check_together(code, blobs, method):
    links = {"uplink": f"{code}:Dithered", "downlink": f"{code}:Dithered", "step": 0.1}
    table = small(blobs, attack={"name": f"{code}:Sleeper", "wake": 10})
    table["method"] = {"name": method if "-" in method else f"{code}:{method}", **links}
    table["defense"]["chain"] = [f"{code}:Smooth", f"{code}:Reputation"]
    assert len(byzwire.check(table)) == 4


def test_a_function_that_gives_the_default_parts_is_byz_ef21(code, blobs):
    ours, theirs = (small(blobs, method={"name": name}) for name in (f"{code}:ef21", "byz-ef21"))
    assert same_model(simulated(ours), simulated(theirs))


def test_the_guides_function_learns(code, blobs):
    method = {"name": f"{code}:heavy_rows", "step": 0.3, "uplink": "rand-k"}
    assert byzwire.run(small(blobs, method=method, rounds=200), simulate=True).summary["train_accuracy"] > 0.8


def test_a_gradient_on_chosen_rows(code, blobs):
    ours = {"name": f"{code}:made_of", "role": "estimator", "part": "EveryRow"}
    assert same_model(*(simulated(small(blobs, method=method)) for method in (ours, "byz-ef21")))


def test_an_optimiser_may_keep_x_without_a_copy_and_under_the_downlinks_name(code, blobs):
    method = {"name": f"{code}:recalling", "step": 0.2, "downlink": "top-k"}
    ways = [{"key": "before", "copy": True}, {"key": "w", "copy": False}]
    assert same_model(*(simulated(small(blobs, method=method | way)) for way in ways))


@pytest.mark.parametrize("simulate", [True, False])
def test_an_attack_that_crashes_fails_the_run(code, blobs, simulate):
    with pytest.raises(RunError, match=r"own.py, line \d+: ZeroDivisionError"):
        byzwire.run(small(blobs, attack=f"{code}:crash"), simulate=simulate)


def test_an_attack_sees_the_round_the_model_and_the_chain(code, blobs):
    table = small(blobs, defense={"tolerate": 2, "chain": "median"}, precision="float64")
    ours, theirs = (
        simulated(table | {"attackers": {"count": 2, "attack": attack}})["weight"]
        for attack in (f"{code}:spy", {"name": "ipm", "z": 2})
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_poisoned_labels_equal_the_built_in_flip(code, blobs):
    assert same_model(*(simulated(small(blobs, attack=name)) for name in (f"{code}:Flip", "label-flip")))


@pytest.mark.parametrize(
    ("options", "cause"), [({"labels": 3}, "label 2 is not among"), ({"width": 5}, "5 features")]
)
def test_poisoned_rows_that_the_kernels_could_not_take_are_refused(code, blobs, options, cause):
    with pytest.raises(InputError, match=cause):
        simulated(small(blobs, attack={"name": f"{code}:Flip", **options}))


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("unseeded", "failed: a run repeats"),
        ("global", "failed: the network equals the simulation"),
        ("hidden state", "failed: a resumed run equals a whole one"),
        ("moves x", "failed: a late worker stays in step.* its point"),
        ("sets self", r"own.py, line \d+: .* keep `last` in worker.state"),
        ("short", r"shape \(12,\) instead of \(13,\)"),
    ],
)
@pytest.mark.slow
def test_the_check_names_each_fault(code, blobs, fault, report):
    with pytest.raises(RunError, match=report):
        byzwire.check(small(blobs, method={"name": f"{code}:faulty", "fault": fault, "downlink": "top-k"}))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"method": "Reputation"}, "own.py:Reputation is no method: it derives from Rule"),
        ({"method": "Plain"}, "gives byzwire.Parts, not Plain"),
        ({"method": {"name": "Ef21WithMomentum", "bta": 0.5}}, "method.bta: unknown key; did you mean beta"),
        ({"method": {"name": "heavy_ball", "repeated": True}}, "the workers repeat the step"),
        ({"method": {"name": "ef21", "downlink": "sign"}}, r"downlink=Ef21Downlink\(\)"),
        (
            {"method": {"name": "made_of", "role": "optimiser", "part": "Returning", "step": 1}},
            "returns nothing",
        ),
        ({"method": {"name": "made_of", "role": "optimiser", "part": "Misspelt"}}, "overrides nothing"),
        ({"method": {"name": "made_of", "role": "uplink", "part": "Raw"}}, "must return worker.contract"),
        ({"method": {"name": "made_of", "role": "estimator", "part": "Silent"}}, "is a `return` missing"),
        (
            {"method": {"name": "made_of", "role": "estimator", "part": "Raw"}},
            "instance of byzwire.Estimator",
        ),
        ({"method": {"name": "made_of", "role": "uplink", "part": "Unlisted"}}, "lists in `mirrored`"),
        ({"method": "heavy_rows"}, '"auto" cannot know'),
        ({"method": "with_step"}, "every method has the key `step`"),
        ({"method": "TextLink"}, "as byzwire.AnyCompressor"),
        ({"chain": "Decorated"}, "or @dataclass"),
        ({"chain": "Unfinished"}, "must define aggregate"),
        ({"chain": "WithInit"}, "needs no __init__"),
        ({"chain": "Plain"}, "derive it from byzwire.Rule"),
        ({"chain": "Counting"}, r"own.py, line \d+: .* keep `count` in the state"),
    ],
)
def test_a_slip_is_named_with_its_mend(code, blobs, changes, cause):
    ((key, given),) = changes.items()
    given = {"name": given} if isinstance(given, str) else given
    given = given | {"name": f"{code}:{given['name']}"}
    with pytest.raises((InputError, RunError), match=cause):
        simulated(small(blobs) | ({"method": given} if key == "method" else {"defense": {"chain": given}}))


@pytest.mark.parametrize("uplink", COMPRESSORS.members)
def test_a_feedback_may_change_a_vector_that_it_has_compressed(code, blobs, uplink):
    ours, theirs = (
        simulated(
            small(blobs, method={"name": f"{code}:made_of", "role": "uplink", "part": part, "uplink": uplink})
        )
        for part in ("InPlace", "Library")
    )
    assert same_model(ours, theirs)


def test_no_attacker_overflows_a_row_through_a_users_feedback(code, blobs):
    method = {"name": f"{code}:made_of", "role": "uplink", "part": "Amplifying", "uplink": "identity"}
    with np.errstate(over="ignore", invalid="ignore"):
        summary = byzwire.run(small(blobs, attack="huge", method=method), simulate=True).summary
    assert summary["status"] == "finished" and summary["rejected_messages"] > 0
