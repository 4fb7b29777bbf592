import runpy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

import byzwire
from byzwire import InputError
from support.experiments import make_blobs, prepare, same_model, small

CODE = """
import numpy as np
import torch
from torch import nn


def linear():
    return nn.Linear(12, 2)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(12, 12).requires_grad_(False)
        self.first, self.second = nn.Linear(12, 12), nn.Linear(12, 12)
        self.second.weight = self.first.weight
        self.unused = nn.Parameter(torch.ones(3))
        self.register_buffer("order", torch.randperm(12))
        self.rest = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(0.3), nn.Linear(12, 2))

    def forward(self, x):
        return self.rest(self.second(self.first(self.frozen(x[:, self.order])).tanh()))


def dropping():
    return nn.Sequential(nn.Dropout(0.5), nn.Linear(12, 2, bias=False))


def squares(outputs, targets):
    return outputs.square().mean()


def words():
    return nn.Sequential(nn.EmbeddingBag(20, 8), nn.Linear(8, 1))


class Sentences(torch.utils.data.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, row):
        return torch.from_numpy(np.random.default_rng(row).integers(0, 10, 5) + 10 * (row % 2)), row % 2


def lines():
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(200, 12)))
    return torch.utils.data.TensorDataset(x, x[:, :2] * 3)


def broken():
    return nn.Linear(12, 1 / 0)
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    (path := tmp_path_factory.mktemp("code") / "net.py").write_text(CODE)
    return path


@pytest.fixture
def table(code, blobs):
    def of(factory, method="byz-ef21-sgdm", model=None, **changes):
        model = {"kind": "torch", "factory": f"{code}:{factory}", **(model or {})}
        return small(blobs, model=model, method={"name": method, "step": 0.2, "batch": 16}) | changes

    return of


def test_a_linear_module_trains_exactly_as_the_built_in_softmax(table, blobs):
    common = {"precision": "float64", "method": {"name": "byz-dasha-page", "step": 0.3, "batch": 4}}
    ours = byzwire.run(table("linear", model={"init": 0.1}) | common, simulate=True)
    model = {"kind": "softmax", "regularizer": "none", "init": 0.1}
    built_in = byzwire.run(small(blobs, model=model, **common), simulate=True)
    for name in ("weight", "bias"):
        np.testing.assert_allclose(ours.model[name], built_in.model[name], atol=1e-12)
    for name in ("loss", "grad_norm_sq", "train_accuracy", "gradient_evaluations"):
        assert ours.summary[name] == pytest.approx(built_in.summary[name])


@pytest.mark.slow
def test_an_awkward_module_trains_alike_on_the_network_and_loads_into_its_own_class(
    table, code, blobs, tmp_path
):
    settings = table("Awkward", rounds=60, data={"train": blobs, "test": blobs}, attackers={"attack": "alie"})
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    byzwire.run(settings | {"rounds": 25}, tmp_path / "a", simulate=True)
    resumed = byzwire.run(settings, tmp_path / "a", simulate=True, resume=True)
    assert torch.equal(before, torch.get_rng_state()) and torch.get_num_threads() == threads
    result = byzwire.run(settings, tmp_path / "b")
    assert same_model(result.model, resumed.model)
    assert result.summary["dim"] == 144 + 2 * 12 + 3 + 24 + 26 and result.summary["test_accuracy"] > 0.75

    module = runpy.run_path(str(code))["Awkward"]()
    module.load_state_dict(load_file(tmp_path / "b/model.safetensors"))
    features, labels = make_blobs()
    predicted = module.eval()(torch.tensor(features, dtype=torch.float32)).argmax(1).numpy()
    assert (predicted == labels).mean() == result.summary["test_accuracy"]
    np.testing.assert_array_equal(byzwire.load(tmp_path / "b", trust_code=True).predict(features), predicted)

    start = prepare(settings)
    initial = start.task.tensors(start.served_model().x)
    unchanged = {name for name in initial if np.array_equal(initial[name], result.model[name])}
    assert unchanged == {"frozen.weight", "frozen.bias", "unused", "order", "rest.0.num_batches_tracked"}
    hidden = module.second(
        module.first(module.frozen(torch.tensor(features[:, module.order]).float())).tanh()
    )
    np.testing.assert_allclose(result.model["rest.0.running_var"], hidden.var(0).detach(), rtol=0.05)

    again = table("Awkward", model={"init": tmp_path / "b/model.safetensors"}, seed=9, data=settings["data"])
    assert byzwire.run(again, simulate=True).history[0]["test_accuracy"] == result.summary["test_accuracy"]


def test_both_points_of_a_difference_share_their_sample_and_their_dropout(table, code):
    loss = prepare(table("dropping", model={"loss": f"{code}:squares"}, precision="float64")).task.loss(0)
    a, b = np.random.default_rng(0).normal(size=(2, 24))
    np.testing.assert_allclose(
        loss.difference(a, b, 5, 77), loss.minibatch(a - b, 5, 77), atol=1e-12
    )  # It is linear.
    assert not np.allclose(loss.minibatch(a, None, 1), loss.minibatch(a, None, 2))


def test_a_long_gradient_in_parts_equals_torchs_own(table, tmp_path):
    features, labels = make_blobs(rows=700)
    np.savez(tmp_path / "data.npz", x=features, y=labels)
    experiment = prepare(table("linear", data={"train": tmp_path / "data.npz"}, precision="float64"))
    x = torch.tensor(experiment.served_model().x, requires_grad=True)
    cross_entropy(torch.tensor(features) @ x[:24].view(2, 12).T + x[24:], torch.tensor(labels)).backward()
    np.testing.assert_allclose(
        experiment.task.loss(None).minibatch(x.detach().numpy(), None, 0), parameters_to_vector([x.grad])
    )


def test_zo_sgd_trains_a_module_by_forward_passes_alone(table):
    summary = byzwire.run(table("linear", "zo-sgd", workers=3, defense={}, rounds=25), simulate=True).summary
    assert summary["train_accuracy"] > 0.8 and summary["gradient_evaluations"] == 0


def test_a_dataset_of_integer_inputs_and_one_for_regression(table, code):
    data = {"train": f"{code}:Sentences", "holdout": 0.2, "split": "dirichlet"}
    result = byzwire.run(
        table("words", data=data, rounds=100, attackers={"attack": "label-flip"}), simulate=True
    )
    assert result.summary["test_accuracy"] > 0.9
    result = byzwire.run(
        table("linear", "sgd", data={"train": f"{code}:lines", "regression": True}, rounds=100), simulate=True
    )
    np.testing.assert_allclose(result.model["weight"], 3 * np.eye(2, 12), atol=0.01)
    assert result.summary["train_accuracy"] is None


def test_the_device_and_the_codes_folder_may_differ_between_machines(table, tmp_path):
    (tmp_path / "net.py").write_text(CODE)
    moved = table("linear", model={"factory": f"{tmp_path}/net.py:linear", "device": "cuda:7"})
    assert prepare(moved).plan.handshake == prepare(table("linear")).plan.handshake


@pytest.mark.parametrize(
    ("factory", "changes", "cause"),
    [
        ("absent", {}, "defines no `absent`"),
        ("broken", {}, r"net.py, line \d+: ZeroDivisionError"),
        ("lines", {}, "must return an nn.Module"),
        ("linear", {"model": {"options": {"depth": 2}}}, "unexpected keyword argument 'depth'"),
        ("linear", {"model": {"input_shape": [3, 4]}}, "cannot take this data's rows"),
        ("linear", {"model": {"device": "abacus"}}, "model.device: abacus"),
        ("linear", {"data": {"train": "builtin:digits"}}, r"as \(64,\), .*mat1"),
    ],
)
def test_what_cannot_work_is_refused(table, factory, changes, cause):
    with pytest.raises(InputError, match=cause):
        byzwire.run(table(factory, **changes), simulate=True)


def test_batch_norm_needs_rows_on_the_server_and_batches_of_two(table):
    with pytest.raises(InputError, match="give the server some rows"):
        prepare(table("Awkward", data={"features": 12, "classes": 2}))
    with pytest.raises(InputError, match=r"method\.batch"):
        prepare(table("Awkward") | {"method": {"name": "sgd", "step": 0.1, "batch": 1}})
    with pytest.raises(InputError, match="give a number"):
        prepare(table("linear") | {"method": "sgd"})
