import asyncio
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import byzwire
from byzwire import InputError
from support.experiments import OTHER_METHODS, PAPER_METHODS, quadratic, same_model, small

EXAMPLES = ["digits.toml", "drill.toml", "torch/cnn.toml", "csv/fruit.toml", "custom-rule/winsorised.toml"]


def assert_same_run(table):
    network, simulated = byzwire.run(table), byzwire.run(table, simulate=True)
    assert same_model(network.model, simulated.model)
    assert network.summary["bytes"]["message"] == simulated.summary["bytes"]["message"]
    for key in ("loss", "gradient_evaluations", "rejected_messages", "missed_replies", "share_of_rounds"):
        assert network.summary[key] == simulated.summary[key]
    return network.summary


@pytest.mark.lowest
@pytest.mark.parametrize(
    ("method", "attack"),
    [
        *zip(PAPER_METHODS, ["bit-flip", "label-flip", None, "alie", "ipm"], strict=True),
        *((m, "alie") for m in PAPER_METHODS[:3]),
    ],
)
def test_the_network_and_the_simulation_give_the_same_bits_and_bytes(blobs, method, attack):
    defense = {"tolerate": 1, "chain": ["bucketing", "median"]} if attack == "ipm" else {"tolerate": 2}
    assert assert_same_run(small(blobs, method, attack, defense=defense))["missed_replies"] == 0


@pytest.mark.parametrize("attack", ["nan", "huge", "malformed", "replay"])
@pytest.mark.slow
def test_so_do_the_protocol_attacks_that_need_no_clock(blobs, attack):
    assert assert_same_run(small(blobs, attack=attack))["rejected_messages"] > 0


@pytest.mark.parametrize(
    ("method", "attack", "chain"),
    list(
        zip(
            OTHER_METHODS,
            ["min-max", "gaussian", "mimic", {"name": "alie", "z": "optimal"}, "min-sum", "bit-flip"],
            ["caf", "mda", "smea", "meamed", "centered-clipping", "monna"],
            strict=True,
        )
    ),
)
@pytest.mark.slow
def test_so_do_the_other_methods_attacks_and_rules(blobs, method, attack, chain):
    assert_same_run(small(blobs, method, attack, defense={"tolerate": 2, "chain": chain}))


def test_so_do_float64_and_dense_attackers(blobs):
    defense = {"tolerate": 2, "chain": "geometric-median", "accept_dense": True}
    assert (
        assert_same_run(small(blobs, "byz-vr-marina", "alie", precision="float64", defense=defense))["rounds"]
        == 30
    )


def test_a_model_of_five_million_parameters_crosses_the_network():
    summary = assert_same_run(quadratic(5_000_000, k=300_000, rounds=3, workers=3))
    assert 3 * 20e6 < summary["bytes"]["socket"]["up"] < 3 * 23e6


def test_a_network_run_works_inside_a_running_event_loop(blobs):
    async def notebook():
        return byzwire.run(small(blobs))

    assert asyncio.run(notebook()).summary["status"] == "finished"


@pytest.mark.slow
def test_a_network_runs_errors_and_warnings_reach_the_caller(blobs, caplog):
    with pytest.raises(InputError, match="absent: cannot be read"):
        byzwire.run(small("absent"))
    byzwire.run(small(blobs, defense={"chain": "mean"}))
    assert "no guarantee" in caplog.text


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, byzwire, byzwire.cli; print({'numpy', 'grpc', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_top_k():
    indices, values = byzwire.top_k([1, -5, 3, 5, -3], 3)
    assert indices.tolist() == [1, 2, 3] and values.tolist() == [-5, 3, 5]
    assert byzwire.top_k(np.arange(10, dtype=np.float32)[::-2], 2)[1].tolist() == [9, 7]
    assert byzwire.top_k([1.0], 0)[0].size == 0


def test_aggregate_takes_any_real_array():
    rows = np.arange(15).reshape(5, 3)
    frozen = rows.astype(np.float32)
    frozen.flags.writeable = False
    for vectors in (rows, rows.tolist(), list(frozen), frozen, np.asfortranarray(frozen), rows.astype(">f8")):
        assert byzwire.aggregate(vectors, "median").tolist() == [6, 7, 8]


def test_the_seed_drives_the_buckets():
    rows = np.random.default_rng(0).normal(size=(16, 5))
    results = [
        byzwire.aggregate(rows, ["bucketing", "median"], tolerate=3, seed=seed).tolist() for seed in (0, 0, 1)
    ]
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: byzwire.top_k([1.0, np.nan], 1), "NaN"),
        (lambda: byzwire.top_k([1.0], 2), "k: expected 0 to 1"),
        (lambda: byzwire.top_k([[1.0]], 1), "one dimension"),
        (lambda: byzwire.aggregate([1.0, 2.0]), r"shape \(n, d\)"),
        (lambda: byzwire.aggregate([[1.0], [1.0, 2.0]]), "differ in length"),
        (lambda: byzwire.aggregate([[1j]]), "real numbers"),
        (lambda: byzwire.aggregate(np.ones((4, 2)), "median", 2), "needs at least 5"),
        (lambda: byzwire.aggregate(np.ones((4, 2)), "median", -1), "tolerate"),
        (lambda: byzwire.aggregate(np.ones((4, 2)), "medain"), "did you mean median"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    "path", [Path(__file__).parents[2] / "examples" / name for name in EXAMPLES], ids=lambda path: path.name
)
@pytest.mark.slow
def test_the_examples_train(path):
    assert byzwire.run(path, simulate=True).summary["test_accuracy"] > 0.9
