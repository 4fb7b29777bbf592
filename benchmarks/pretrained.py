"""The three jobs of examples/huggingface over gRPC, each scored again by plain transformers.

    DATA=FOLDER python benchmarks/pretrained.py banking77|shakespeare|pictures [--dense] [KEY=VALUE]...

FOLDER holds banking77/, shakespeare.txt and mnist/, whose IDX files become the folder of pictures.
`--dense` runs the honest workers alone, with dense links and the mean.
"""

import csv
import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from PIL import Image

from byzwire.common.data.loading import hold_out
from byzwire.common.numerics import Streams

EXAMPLES = Path(__file__).parents[1] / "examples/huggingface"
DENSE = [
    "workers=6",
    "attackers=",
    "defense={chain='mean'}",
    "method.uplink=identity",
    "method.downlink=identity",
]


def write_pictures(data, folder):
    def read(kind, start):
        (file,) = data.glob(f"mnist/t10k-{kind}-*")
        return np.frombuffer(gzip.decompress(file.read_bytes())[start:], np.uint8)

    images, labels = read("images", 16).reshape(-1, 28, 28), read("labels", 8)
    for row in range(1500):
        place = folder / ("train" if row < 1200 else "test") / str(labels[row])
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[row]).save(place / f"{row}.png")


def accuracy(task, model, rows, labels):
    found = transformers.pipeline(task, str(model), device="cpu")(rows, batch_size=16)
    chosen = [(one[0] if isinstance(one, list) else one)["label"] for one in found]
    return float(np.mean(np.equal(chosen, labels)))


def plain_banking77(folder, model):
    with (folder / "banking77/test.csv").open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: len(row["text"]))
    return accuracy(
        "text-classification", model, *([row[key] for row in rows] for key in ("text", "category"))
    )


def plain_pictures(folder, model):
    files = sorted(folder.glob("pictures/test/*/*"))
    return accuracy(
        "image-classification", model, list(map(str, files)), [file.parent.name for file in files]
    )


def plain_shakespeare(folder, model):
    ids = transformers.AutoTokenizer.from_pretrained(model)((folder / "shakespeare.txt").read_text())[
        "input_ids"
    ]
    rows = torch.tensor(ids[: len(ids) // 64 * 64]).view(-1, 64)
    held = rows[hold_out(len(rows), 0.01, Streams.from_seed(0))[1]]
    with torch.no_grad():
        return transformers.AutoModelForCausalLM.from_pretrained(model).eval()(held, labels=held).loss.item()


def main(job, *options):
    data = Path(os.environ["DATA"]).resolve()
    changes = [*(DENSE if "--dense" in options else ()), *(option for option in options if "=" in option)]
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("banking77", "shakespeare.txt"):
            (folder / part).symlink_to(data / part)
        if job == "pictures":
            write_pictures(data, folder / "pictures")
        file, out = shutil.copy(EXAMPLES / f"{job}.toml", folder), folder / "run"
        command = [Path(sys.executable).with_name("byzwire"), "run", file, "--out", out]
        subprocess.run([*command, *(f"--set={change}" for change in changes)], check=True)
        summary = json.loads((out / "summary.json").read_text())
        figure = "test_loss" if job == "shakespeare" else "test_accuracy"
        with (out / "history.csv").open() as history:
            print(figure, *(f"{row['round']}: {float(row[figure]):.4f}" for row in csv.DictReader(history)))
        print(f"in plain transformers: {globals()[f'plain_{job}'](folder, out / 'model'):.4f}")
        sent = sum(summary["bytes"]["socket"].values()) / len(summary["share_of_rounds"])
        weights = sum(file.stat().st_size for file in out.glob("model/*.safetensors"))
        print(f"{summary['dim']:,} trained; {sent / 1e6:.2f} MB a site; weights {weights / 1e6:.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
