"""Sites whose models are torch modules."""

import copy
import difflib
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import byzwire
from byzwire.deploy.keys import make_keys
from support.experiments import write_toml
from support.processes import PATIENCE, summary_in
from support.sites import Run, in_thread

EXAMPLE = Path(__file__).parents[2] / "examples/own-loop"


class Awkward(nn.Module):
    """Frozen, tied and empty tensors, a scalar, BatchNorm, and a mask that is not finite."""

    def __init__(self):
        super().__init__()
        self.frozen, self.norm = nn.Linear(8, 8).requires_grad_(False), nn.BatchNorm1d(8)
        self.inner, self.outer = nn.Linear(8, 8), nn.Linear(8, 8)
        self.outer.weight = self.inner.weight
        self.gain, self.empty = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.zeros(0, 3))
        self.register_buffer("mask", torch.full((2,), -torch.inf))

    def forward(self, inputs):
        return self.gain * self.outer(self.inner(self.norm(self.frozen(inputs))).tanh())


def awkward(dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    return Awkward().to(dtype)


def train(model, address, worker, **options):
    optimizer, draws = torch.optim.AdamW(model.parameters(), 0.01), torch.Generator().manual_seed(worker)
    losses = []
    with byzwire.join(model, address, id=worker, insecure=True, **options) as site:
        while site.running:
            inputs = torch.randn(32, 8, generator=draws).to(model.gain.dtype)
            losses.append(loss := (model(inputs) - inputs / 4).square().mean())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            site.step(loss=loss)
    return losses[-1].item() / losses[0].item()


def same_tensors(model, saved):
    own = model.state_dict()
    return all(own[name].dtype == t.dtype and torch.equal(own[name], t) for name, t in saved.items())


@pytest.mark.parametrize(
    ("dtype", "attack"), [(torch.float32, "bit-flip"), (torch.bfloat16, {"name": "gaussian", "scale": 1e6})]
)
def test_awkward_modules_train_and_a_liar_cannot_poison_their_statistics(tmp_path, dtype, attack):
    served = awkward(dtype)
    models = [copy.deepcopy(served) for _ in range(4)]
    with Run(
        served,
        {"rounds": 6, "workers": 4, "method": {"local_steps": 8, "uplink": "low-bit", "downlink": "low-bit"}},
        out=tmp_path,
    ) as run:
        sites = [
            run.submit(train, models[n], run.address, n, attack=attack if n == 3 else None) for n in range(4)
        ]
    saved = load_file(tmp_path / "model.safetensors")
    assert sorted(saved) == [
        *("empty", "gain", "inner.bias", "inner.weight"),
        *("norm.bias", "norm.running_mean", "norm.running_var", "norm.weight", "outer.bias"),
    ]
    assert all(same_tensors(model, saved) for model in (served, *models)) and sites[0].result() < 0.5
    assert all(model.outer.weight is model.inner.weight for model in models)
    frozen = awkward(dtype).frozen
    assert torch.equal(models[0].frozen.weight, frozen.weight)
    # The inputs are standard normal, so the true statistics follow from the frozen layer.
    torch.testing.assert_close(saved["norm.running_mean"], frozen.bias, atol=0.1, rtol=0)
    torch.testing.assert_close(saved["norm.running_var"], frozen.weight.square().sum(1), atol=0.1, rtol=0)


def test_rounding_to_bfloat16_is_not_taken_for_a_change():
    torch.manual_seed(0)
    served = nn.Linear(30, 30)
    model, first = copy.deepcopy(served).bfloat16(), copy.deepcopy(served.state_dict())
    with (
        Run(served, {"rounds": 3, "workers": 1}) as run,
        run.join(torch.compile(model, backend="eager"), 0) as site,
    ):
        while site.sync():
            pass
    assert same_tensors(served, first)


def test_frozen_weights_that_differ_are_named():
    served = awkward()
    with Run(served, {"rounds": 1, "workers": 1}) as run:
        with pytest.raises(byzwire.InputError, match=r"the frozen `frozen\.weight` has other values here"):
            train(awkward(seed=1), run.address, 0)
        train(awkward(), run.address, 0)


@pytest.mark.parametrize(
    "change", [lambda model: model.frozen.requires_grad_(), lambda model: model.mask.zero_()]
)
def test_a_tensor_that_is_not_shared_may_not_start_to_change(change):
    model = awkward()
    with Run(awkward(), {"rounds": 2, "workers": 1}) as run:
        with (
            pytest.raises(
                byzwire.InputError, match=r"(weight|mask)` changes here, but the server does not share"
            ),
            run.join(model, 0) as site,
        ):
            site.sync()
            change(model)
            site.sync()
        train(awkward(), run.address, 0)


@pytest.mark.parametrize("normalise", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_the_vectors_of_spectral_normalisation_reach_the_server(normalise):
    served, model = (normalise(nn.Linear(8, 8)) for _ in range(2))
    with Run(served, {"rounds": 3, "workers": 1}) as run, run.join(model, 0) as site:
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        while site.step():
            optimizer.zero_grad()
            (model(torch.eye(8)) - torch.eye(8)).square().mean().backward()
            optimizer.step()
    assert torch.equal(served.eval()(torch.eye(8)), model.eval()(torch.eye(8)))


def test_a_server_without_torch_takes_a_whole_state_dict(processes, tmp_path):
    models = [awkward(torch.bfloat16) for _ in range(2)]
    tensors = {name: tensor.clone() for name, tensor in models[0].state_dict().items() if name != "mask"}
    save_file(tensors, tmp_path / "start.safetensors")
    table = {"rounds": 2, "workers": 2, "model": {"kind": "external", "init": "start.safetensors"}}
    (tmp_path / "torch.py").write_text("raise SystemExit('the server imported torch')")
    arguments = write_toml(tmp_path / "x.toml", table), "--insecure", "--listen=127.0.0.1:0", "--out=out"
    server = processes.start("server", *arguments, env={"PYTHONPATH": str(tmp_path)})
    address = server.expect(r"listening on (\S+);")[1]
    sites = [in_thread(train, model, address, n) for n, model in enumerate(models)]
    assert max(site.result(PATIENCE) for site in sites) < 0.5 and "finished" in server.succeed()
    saved = load_file(tmp_path / "out/model.safetensors")
    assert all(same_tensors(model, saved) for model in models)
    assert torch.equal(saved["frozen.weight"], tensors["frozen.weight"])


@pytest.mark.slow
def test_the_example_adds_four_lines_to_a_plain_script_and_trains_over_tls(processes, tmp_path):
    plain, own = ((EXAMPLE / name).read_text().split("\n") for name in ("plain.py", "site_loop.py"))
    changes = difflib.ndiff(*([line.strip() for line in lines if line] for lines in (plain, own)))
    assert [line[0] for line in changes if line[0] in "+-"] == ["+"] * 4
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    make_keys(tmp_path / "keys", 4, [])
    processes.start("model.py", command=sys.executable).succeed()
    server, address = processes.server("run.toml", "--keys=keys", "--set=workers=2")
    sites = [processes.start("site_loop.py", part, address, command=sys.executable) for part in range(2)]
    (output,) = {site.succeed() for site in sites}
    assert float(output.removeprefix("accuracy ")) > 0.95 and "median reported loss" in server.succeed()
    summary = summary_in(tmp_path / "out")
    assert sum(summary["bytes"]["socket"].values()) < 2 * 10 * 2 * 4 * summary["dim"] / 8
