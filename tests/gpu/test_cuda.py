"""The CUDA path, on a real card: `make test-gpu`."""

import numpy as np
import pytest
import torch

import byzwire
from support import habits, pretrained
from support.experiments import prepare, same_model, write_toml
from support.habit_runs import ON_DATASETS, ON_ROWS, experiment, learns_from_a_dataset, learns_from_rows
from support.processes import model_in
from support.sites import Run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

CONVOLUTIONS = """
import torch
from torch import nn

torch.zeros(1, device="cuda")  # This starts CUDA, which a forked worker could not use.


def build():
    body = nn.Conv2d(1, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Dropout(0.2)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(512, 10))
"""


@pytest.mark.parametrize(("factory", "loss"), ON_ROWS)
def test_a_module_learns_on_the_card_and_predicts_on_the_cpu(factory, loss, tmp_path):
    learns_from_rows(tmp_path, factory, loss, "cuda")


@pytest.mark.parametrize(("factory", "train", "keys"), ON_DATASETS)
def test_a_module_learns_a_dataset(factory, train, keys, tmp_path):
    learns_from_a_dataset(tmp_path, factory, train, keys, "cuda")


def test_an_rnn_has_the_gradient_that_it_has_on_the_cpu(tmp_path):
    gradients = []
    for device in ("cpu", "cuda"):
        start = prepare(experiment(tmp_path, "recurrent_in_evaluation_mode", device=device))
        gradients.append([start.task.loss(0).minibatch(k * start.first_values(), None, 0) for k in (1, 2)])
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_the_network_and_a_resume_repeat_the_simulation_and_a_machine_with_no_card_predicts(
    processes, tmp_path
):
    (tmp_path / "net.py").write_text(CONVOLUTIONS)
    table = {
        "rounds": 4,
        "workers": 5,
        "data": {"train": "builtin:digits", "holdout": 0.2},
        "model": {"kind": "torch", "factory": f"{tmp_path}/net.py:build", "device": "cuda"},
        "method": {"name": "byz-diloco", "local_steps": 20},
        "attackers": {"attack": "alie"},
    }
    before = torch.cuda.get_rng_state(), torch.backends.cudnn.deterministic
    byzwire.run(table | {"rounds": 2}, tmp_path / "a", simulate=True)
    resumed = byzwire.run(table, tmp_path / "a", simulate=True, resume=True)
    assert (
        torch.equal(before[0], torch.cuda.get_rng_state()) and before[1] == torch.backends.cudnn.deterministic
    )
    processes.start("run", write_toml(tmp_path / "x.toml", table), "--out", "b").succeed(300)
    assert same_model(model_in(tmp_path / "b"), resumed.model) and resumed.summary["test_accuracy"] > 0.9

    (tmp_path / "net.py").write_text(CONVOLUTIONS.replace('"cuda"', '"cpu"'))
    no_card = {"CUDA_VISIBLE_DEVICES": ""}
    output = processes.start("predict", "b", "builtin:digits", "--trust-code", env=no_card).succeed()
    assert "accuracy 0.9" in output


@pytest.mark.parametrize("model", [{}, {"lora": 2}, {"lora": 2, "autocast": True}])
def test_a_language_model_scores_the_same_on_the_cpu(model, tmp_path):
    text = pretrained.write_verse(tmp_path / "test.txt", 5)
    data = {"train": pretrained.write_verse(tmp_path / "verse.txt"), "test": text}
    folder = pretrained.tiny_gpt(tmp_path / "gpt")
    table = pretrained.experiment(folder, None, "causal-lm", model | {"device": "cuda"}, data=data)
    result = byzwire.run(table, tmp_path / "run", simulate=True)
    assert result.summary["test_loss"] < result.history[0]["test_loss"] / 2
    on_the_cpu = pretrained.plain_loss(tmp_path / "run/model", text.read_text(), 16)
    assert on_the_cpu == pytest.approx(result.summary["test_loss"], rel=0.05 if "autocast" in model else 1e-3)
    assert byzwire.load(tmp_path / "run", device="cuda").predict(["the old"]) == byzwire.load(
        tmp_path / "run"
    ).predict(["the old"])


def test_pretrained_classifiers_learn_on_the_card(tmp_path):
    rows = pretrained.write_rows(tmp_path / "rows.csv", pretrained.sentences())
    texts = pretrained.experiment(pretrained.tiny_bert(tmp_path / "bert"), rows, model={"device": "cuda"})
    assert byzwire.run(texts | {"rounds": 6}, tmp_path / "a").summary["train_accuracy"] > 0.9
    pictures, resnet = (
        pretrained.write_pictures(tmp_path / "pictures"),
        pretrained.tiny_resnet(tmp_path / "resnet"),
    )
    images = pretrained.experiment(resnet, pictures, "image-classification", {"device": "cuda"})
    assert byzwire.run(images, simulate=True).summary["train_accuracy"] > 0.9


def test_a_sites_own_module_stays_on_its_card(tmp_path):
    points, labels = torch.tensor(habits.POINTS).cuda(), torch.tensor(habits.LABELS).cuda()
    model = habits.two().cuda()
    optimiser = torch.optim.AdamW(model.parameters(), 0.1)
    with Run(habits.two(), {"rounds": 2, "workers": 1}) as run, run.join(model, 0) as site:
        while site.running:
            (loss := torch.nn.functional.cross_entropy(model(points), labels)).backward()
            optimiser.step(), optimiser.zero_grad(), site.step(loss=loss)
    assert model.weight.is_cuda and run.result.summary["reported"][0]["loss"] < 0.1
    np.testing.assert_array_equal(model.weight.detach().cpu(), run.result.model["weight"])
