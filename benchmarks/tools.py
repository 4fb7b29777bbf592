"""Reading data against scikit-learn and NumPy, and the commands around a run."""

import gzip
import struct
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from timing import best_ms, header, row

from byzwire.common.data import formats
from byzwire.common.data.section import DataSection

ROOT = Path(__file__).parents[1]


def reading(folder):
    rng = np.random.default_rng(0)
    wide = sparse.random_array((50_000, 47_236), density=0.001, format="csr", rng=rng)
    wide.data = wide.data.round(4)
    dense, labels = rng.normal(size=(50_000, 60)).round(4), rng.integers(0, 2, 50_000)
    dump_svmlight_file(wide, labels, f"{folder}/wide", zero_based=False)
    np.savetxt(f"{folder}/table.csv", np.c_[labels, dense], "%g", ",")
    np.savez(f"{folder}/arrays.npz", x=dense, y=labels)
    pixels = (
        struct.pack(">HBBIII", 0, 8, 3, 50_000, 28, 28) + rng.integers(0, 4, 50_000 * 784, np.uint8).tobytes()
    )
    Path(folder, "images.gz").write_bytes(gzip.compress(pixels, 1))
    peers = {
        "wide": ("LIBSVM, 50,000 x 47,236", "scikit-learn", load_svmlight_file),
        "table.csv": ("CSV, 50,000 x 61", "np.loadtxt", partial(np.loadtxt, delimiter=",")),
        "arrays.npz": (".npz, 50,000 x 60", "np.load", lambda path: dict(np.load(path))),
        "images.gz": ("IDX, 50,000 x 784", "gzip", lambda path: gzip.decompress(Path(path).read_bytes())),
    }
    header("File", "ms", "Peer", "Ratio")
    for name, (title, peer, read) in peers.items():
        path = f"{folder}/{name}"
        ours = best_ms(partial(formats.read, path, DataSection(label=0), np.dtype(np.float32)))
        row(title, f"{ours:.0f}", peer, f"{best_ms(partial(read, path)) / ours:.1f}x")


def commands(folder):
    header("Command", "Seconds")
    for title, *arguments in [
        ("`--help`", "--help"),
        ("`run`, the demo", "run", "--out", "demo"),
        ("`predict`, 1,797 rows", "predict", "demo", "builtin:digits"),
        ("`audit`, 50 examples and 8 attacks", "audit", "demo", "--radius", "0.2"),
        (
            "`sweep`, the 90 cells of `defences.toml`",
            "sweep",
            ROOT / "examples/sweeps/defences.toml",
            "--out",
            "sweep",
        ),
        ("`report` on that sweep", "report", "sweep"),
    ]:
        start = time.monotonic()
        subprocess.run(
            [Path(sys.executable).with_name("byzwire"), *arguments],
            cwd=folder,
            capture_output=True,
            check=True,
        )
        row(title, f"{time.monotonic() - start:.1f}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        reading(scratch)
        commands(scratch)
