"""PyTorch as people write it. Each habit gives the right result, or a message that names the cause."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import byzwire
from byzwire import InputError
from byzwire.common.config.plan import WORKER_VECTORS
from support import habits
from support.experiments import prepare
from support.habit_runs import ON_DATASETS, ON_ROWS, experiment, learns_from_a_dataset, learns_from_rows


@pytest.mark.parametrize(("factory", "loss"), ON_ROWS)
def test_a_module_learns_the_rows_and_predicts_them(factory, loss, tmp_path):
    learns_from_rows(tmp_path, factory, loss)


@pytest.mark.parametrize(("factory", "train", "keys"), ON_DATASETS)
def test_a_module_learns_a_dataset(factory, train, keys, tmp_path):
    learns_from_a_dataset(tmp_path, factory, train, keys)


@pytest.mark.parametrize(("factory", "loss"), [("sigmoid", None), ("softmax", None), ("sigmoid", "own_bce")])
def test_the_probabilities_of_a_module_that_gives_them_are_its_own(factory, loss, tmp_path):
    result = byzwire.run(experiment(tmp_path, factory, loss=loss), tmp_path / "run", simulate=True)
    (module := getattr(habits, factory)()).load_state_dict(
        {k: torch.tensor(v) for k, v in result.model.items()}
    )
    own = module(torch.tensor(habits.POINTS))[:, -1].detach()
    scores = byzwire.load(tmp_path / "run", trust_code=True).scores(habits.POINTS)
    np.testing.assert_allclose(np.exp(scores[:, 1]), own, atol=1e-5)
    assert result.summary["loss"] == pytest.approx(
        -scores[np.arange(habits.ROWS), habits.LABELS].mean(), rel=1e-3
    )


@pytest.mark.parametrize("loss", ["mse", "own_squares", None])
def test_regression_pairs_each_output_with_its_own_target(loss, tmp_path):
    np.savez(tmp_path / "line.npz", x=habits.POINTS, y=habits.POINTS @ [2, -1])
    table = experiment(tmp_path, "one", loss=loss) | {
        "data": {"train": tmp_path / "line.npz", "regression": True}
    }
    np.testing.assert_allclose(byzwire.run(table, simulate=True).model["weight"], [[2, -1]], atol=0.05)


@pytest.mark.parametrize("train", ["counting", "counting_with_labels"])
def test_a_target_for_each_token_needs_no_setting_and_is_shifted_once(train, tmp_path):
    table = experiment(tmp_path, "Bigram", train) | {"method": {"name": "sgd", "step": 5.0}}
    table_of_scores = byzwire.run(table, simulate=True).model["weight"]
    assert table_of_scores.argmax(1).tolist() == [*range(1, 12), 0]


@pytest.mark.parametrize(
    ("factory", "train", "loss"),
    [
        ("four", "with_a_gap", "cross_entropy"),
        ("two", "Relabelled", "cross_entropy"),
        ("two", "partly_ignored", "cross_entropy"),
        ("one", "ratings", "mse"),
    ],
)
def test_the_reported_loss_is_that_of_the_datasets_own_labels(factory, train, loss, tmp_path):
    result = byzwire.run(experiment(tmp_path, factory, train, loss=loss), simulate=True)
    inputs, targets = torch.utils.data.default_collate(list(getattr(habits, train)()))
    outputs = inputs @ torch.tensor(result.model["weight"]).T + torch.tensor(result.model["bias"])
    plain = getattr(habits, loss)()(outputs.squeeze(1), targets).item()
    assert result.summary["loss"] == pytest.approx(plain, rel=0.05) and plain < result.history[0]["loss"] / 3


def test_a_label_flip_reaches_a_users_collate(tmp_path):
    table = experiment(tmp_path, "Masked", "ragged", collate="pad") | {"defense": {"chain": "mean"}}
    attacked = byzwire.run(table | {"attackers": {"count": 2, "attack": "label-flip"}}, simulate=True)
    assert attacked.summary["train_accuracy"] < 0.2


@pytest.mark.parametrize(
    ("factory", "train", "keys", "cause"),
    [
        ("in_a_vague_dict", None, {}, "a dict with `logits`"),
        ("sigmoid", None, {"loss": "with_logits"}, "ends in a sigmoid"),
        ("two", None, {"loss": "summed"}, "mean over the batch"),
        ("two", None, {"loss": "Learning"}, "parameters would not be trained"),
        ("two", None, {"collate": "pad"}, "it is for a Dataset"),
        ("too_few_ids", None, {}, "IndexError|out of range|valid range"),
        ("two", "unlabelled", {}, r"\(input, target\) pairs"),
        ("two", "multi_hot", {}, "give model.loss"),
        ("two", "loader", {}, "not a DataLoader"),
        ("Ids", "ragged", {}, "give model.collate"),
    ],
)
def test_what_cannot_work_is_refused_by_its_cause(factory, train, keys, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        prepare(experiment(tmp_path, factory, train, **keys))


def test_ids_are_never_scaled(tmp_path):
    table = experiment(tmp_path, "cast_ids")
    assert prepare(table).settings.data.standardize is False
    with pytest.raises(InputError, match="takes its inputs as integers"):
        prepare(table | {"data": table["data"] | {"standardize": True}})


def test_a_start_in_bfloat16_loads_and_a_pickle_does_not(tmp_path):
    state = habits.two().bfloat16().state_dict()
    save_file(state, tmp_path / "start.safetensors")
    torch.save(state, tmp_path / "start.pt")
    table = experiment(tmp_path, "two")
    table["model"]["init"] = tmp_path / "start.safetensors"
    assert prepare(table).first_values()[:4].tolist() == state["weight"].flatten().tolist()
    table["model"]["init"] = tmp_path / "start.pt"
    with pytest.raises(InputError, match=r"is a pickle.*save it as safetensors"):
        prepare(table).first_values()


def test_evaluation_keeps_the_mode_and_the_batch_and_needs_gradients_only_for_their_norm(tmp_path):
    table = experiment(tmp_path, "recurrent_in_evaluation_mode")
    for changes, has_gradients in [({}, False), ({"target_grad_norm_sq": 0.0}, True)]:
        start, seen = prepare(table | changes), set()
        start.task.model.module.register_forward_pre_hook(
            lambda module, rows, seen=seen: seen.add(
                (module.training, len(rows[0]) <= 16, torch.is_grad_enabled())
            )
        )
        scores = start.task.evaluate(x := start.first_values())
        assert seen == {(False, True, has_gradients)} and (scores.grad_norm_sq is not None) == has_gradients
        start.task.loss(0).minibatch(x, 16, 0)
        assert not any(training for training, *_ in seen)


def test_the_memory_estimate_counts_frozen_weights_and_activations(tmp_path):
    (tmp_path / "wide.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2_000_000).requires_grad_(False))\n"
    )
    table = experiment(tmp_path, "two")
    plain = prepare(table).memory(WORKER_VECTORS)
    table["model"]["factory"] = f"{tmp_path}/wide.py:build"
    weights, scores = 3 * 2_000_000 * 4, 16 * 2_000_000 * 4
    assert weights + 2 * scores < prepare(table).memory(WORKER_VECTORS) - plain < weights + 6 * scores


@pytest.mark.parametrize(
    "optimizer",
    [
        {"name": "adamw", "weight_decay": 0.1, "clip": 0.1},
        {"name": "sgd", "momentum": 0.5, "weight_decay": 0.1},
    ],
)
def test_local_steps_in_place_equal_those_of_the_built_in_model(optimizer, tmp_path):
    method = {"name": "byz-diloco", "local_steps": 4, "batch": 8, "optimizer": optimizer | {"lr": 0.05}}
    table = experiment(tmp_path, "two") | {"method": method, "rounds": 3, "precision": "float64"}
    ours = byzwire.run(table | {"model": table["model"] | {"init": 0.1}}, simulate=True)
    built_in = byzwire.run(
        table | {"model": {"kind": "softmax", "regularizer": "none", "init": 0.1}}, simulate=True
    )
    np.testing.assert_allclose(ours.model["weight"], built_in.model["weight"], atol=1e-9)
    assert 0 < ours.history[-1]["reported_loss_2"] == ours.summary["reported"][2]["loss"] < np.log(2)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "builders"), [({"device": "cpu:0"}, 4), ({"threads": 2}, 1)])
def test_no_worker_is_forked_from_a_process_that_began_a_device_or_threads(model, builders, tmp_path):
    (tmp_path / "net.py").write_text(
        "import os, torch\n"
        "def build():\n"
        f"    open(f'{tmp_path}/built-{{os.getpid()}}', 'w').close()\n"
        "    return torch.nn.Sequential(torch.nn.Linear(2, 40_000), torch.nn.Linear(40_000, 2))\n"
    )
    table = experiment(tmp_path, "two") | {"rounds": 2, "method": {"name": "sgd", "step": 1e-5}}
    table["model"] |= model | {"factory": f"{tmp_path}/net.py:build"}
    assert byzwire.run(table).summary["missed_replies"] == 0
    assert len(list(tmp_path.glob("built-*"))) == builders
