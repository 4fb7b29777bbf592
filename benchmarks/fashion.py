"""The Fashion-MNIST example over gRPC: its test accuracy over rounds 900 to 1,000, and its socket bytes."""

import runpy
import tomllib
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import load_file

import byzwire
from byzwire.common.data.binary import read_idx

HERE = Path(__file__).parents[1] / "examples/fashion-mnist"
BASE = tomllib.loads((HERE / "mlp.toml").read_text())
BASE["model"]["factory"] = f"{HERE}/net.py:mlp"
BASE["method"]["schedule"] = {"name": "cosine", "rounds": 1000}
ATTACKS = {"IPM 10": {"name": "ipm", "z": 10}, "ALIE 1.5": "alie"}


def measure(settings):
    with TemporaryDirectory() as out:
        byzwire.run(settings | {"rounds": 900, "eval_every": 900}, out)
        result = byzwire.run(settings | {"eval_every": 10}, out, resume=True)
    assert min(result.summary["share_of_rounds"]) == 1
    accuracy = mean(row["test_accuracy"] for row in result.history if row["round"] >= 900)
    return accuracy, sum(result.summary["bytes"]["socket"].values())


def check_cnn():
    with TemporaryDirectory() as out:
        model = {"kind": "torch", "factory": f"{HERE}/net.py:cnn"}
        summary = byzwire.run(BASE | {"model": model, "eval_every": 1000}, out).summary
        module, scaling = runpy.run_path(HERE / "net.py")["cnn"](), byzwire.load(out, trust_code=True).scaling
        module.load_state_dict(load_file(f"{out}/model.safetensors"))
    test = read_idx(BASE["data"]["test"])
    images = torch.tensor((test.rows - scaling.center) / scaling.scale).float().view(-1, 1, 28, 28)
    own = np.mean(module.eval()(images).argmax(1).numpy() == test.labels)
    print(f"CNN under IPM 10: {summary['test_accuracy']:.4f} in the summary, {own:.4f} in the module")


dense = BASE["method"] | {"uplink": "identity", "downlink": "identity"}
accuracy, dense_bytes = measure(BASE | {"method": dense, "attackers": []})
print(f"Dense, no attack: {accuracy:.3f}, {dense_bytes / 1e6:,.0f} MB", flush=True)
for title, attack in ATTACKS.items():
    runs = [measure(BASE | {"seed": seed, "attackers": {"count": 3, "attack": attack}}) for seed in (1, 2, 3)]
    most = max(size for _, size in runs)
    print(
        f"{title}:",
        *(f"{accuracy:.3f}," for accuracy, _ in runs),
        f"{most / 1e6:.0f} MB, {dense_bytes / most:.0f}x fewer",
        flush=True,
    )
check_cnn()
