"""Six honest sites in their own PyTorch loops and two attackers, over gRPC with TLS.

    DATA=FOLDER python benchmarks/own_loops.py banking77|shakespeare|cnn [CASE[:BITS]]...

No attacker can shadow a private loop, so ALIE and IPM run simulated, on the same shards.
"""

import dataclasses
import importlib
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "TRANSFORMERS_VERBOSITY": "error"}

import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

import byzwire
from byzwire.common.storage.results import Scores
from byzwire.deploy.keys import make_keys
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.job import Job
from byzwire.runtime.settings import load
from byzwire.runtime.simulation import simulate

HONEST, LOCAL_STEPS = 6, 30
SIMULATED = {"alie": "alie", "ipm-3": {"name": "ipm", "z": 3}, "ipm-0.5": {"name": "ipm", "z": 0.5}}
CASES = ["dense-mean", "alone", "bit-flip", "label-flip", "gaussian", *SIMULATED, "undefended", "bit-flip:1"]
FORK = multiprocessing.get_context("fork")

task = importlib.import_module(f"sites.{sys.argv[1]}")


def experiment(case, bits):
    link = "identity" if case == "dense-mean" else {"name": "low-bit", "bits": bits} if bits else None
    defense = {"chain": ["mean"]} if case in ("dense-mean", "undefended") else {"tolerate": 2}
    workers = HONEST if case == "dense-mean" else HONEST + 2
    method = {"name": "byz-diloco", "uplink": link, "downlink": link}
    return {"rounds": task.ROUNDS, "workers": workers, "method": method, "defense": defense}


def as_torch_model(table, attack):
    return table | {
        "data": {
            "train": f"{task.__file__}:train",
            "split": task.SPLIT,
            "regression": task.SPLIT["name"] == "iid",
        },
        "model": {"kind": "torch", "factory": f"{task.__file__}:build", "loss": f"{__file__}:cross_entropy"},
        "method": table["method"] | {"batch": task.BATCH, "optimizer": {"lr": task.LR}},
        "attackers": [{"count": 2, "attack": attack}],
    }


def steps(model, rows, seed, flip=False):
    """An ordinary loop, which yields after each step."""
    torch.manual_seed(seed)
    optimizer = torch.optim.AdamW(model.parameters(), task.LR, weight_decay=0, fused=True)
    inputs, targets = task.train().tensors
    while True:
        batch = rows[torch.randperm(len(rows))[: task.BATCH]]
        loss = cross_entropy(model(inputs[batch]), targets.max() - targets[batch] if flip else targets[batch])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


def site(model, worker, case, address, keys):
    attack = None if worker < HONEST else {"undefended": "gaussian"}.get(case, case)
    rows = torch.arange(len(task.train())) if attack else shards[worker]  # An attacker holds all the data.
    flip = attack == "label-flip"
    with byzwire.join(model, address, id=worker, keys=keys, attack=None if flip else attack) as own:
        while attack == "gaussian" and own.sync():
            pass
        for loss in steps(model, rows, worker, flip) if own.running else ():
            if not own.step(loss=loss):
                break


class Unscored(Job):
    """The model is scored once, at the end, so the simulation need not pass over the training rows."""

    def prepare(self, mode):
        experiment, model = super().prepare(mode)
        return experiment, dataclasses.replace(model, score=lambda _: Scores())


def train(model, case, bits, folder):
    table = experiment(case, bits)
    if case == "alone":
        for _ in zip(range(task.ROUNDS * LOCAL_STEPS), steps(model, shards[0], 0), strict=False):
            pass
        return None
    if case in SIMULATED:
        summary = simulate(Unscored(load(as_torch_model(table, SIMULATED[case])), folder, resumable=False))
        model.load_state_dict(load_file(folder / "model.safetensors"))
        return summary
    make_keys(keys := folder / "keys", table["workers"], [])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for worker in range(table["workers"]):
        FORK.Process(target=site, args=(model, worker, case, address, keys)).start()
    return byzwire.serve(model, table, listen=address, keys=keys).summary


def measure(name):
    case, _, bits = name.partition(":")
    torch.manual_seed(0)
    model, start = task.build(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        summary = train(model, case, int(bits or 0), Path(folder))
    inputs, targets = task.test().tensors
    with torch.no_grad():
        scores = torch.cat([model.eval()(part) for part in inputs.split(32)])
    line = f"{name:<14} accuracy {(scores.argmax(1) == targets).float().mean():.2%}"
    line += f"  loss {cross_entropy(scores, targets):.4g}  {time.monotonic() - start:.0f} s"
    if summary and summary["bytes"]["socket"]["up"]:
        per_site = sum(summary["bytes"]["socket"].values()) / len(summary["share_of_rounds"])
        line += f"  {per_site / 1e6:.3f} MB of socket bytes a site  missed {summary['missed_replies']}"
    print(line, flush=True)


if __name__ == "__main__":
    dealt = Experiment(load(as_torch_model(experiment("alie", 0), "alie")), local=True)
    shards = [torch.from_numpy(shard.rows) for shard in dealt.data.shards]
    print(f"{dealt.task.dim:,} parameters; the sites hold {[len(rows) for rows in shards]} rows", flush=True)
    task.train(), task.test()
    for name in sys.argv[2:] or CASES:
        process = FORK.Process(target=measure, args=[name])  # Each forks its sites before it starts gRPC.
        process.start()
        process.join()
