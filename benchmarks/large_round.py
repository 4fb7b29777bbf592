"""A round of byz-diloco with default settings and no real training, against Flower if PEERS_PYTHON is set.

Usage: large_round.py [DIM [SITES [ROUNDS]]]. Each site, like each of Flower's, multiplies its model by 0.9.
"""

import multiprocessing
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file
from timing import ask_peer, header, peak_bytes, row

import byzwire
from byzwire.common.storage.results import read_history

DIM, SITES, ROUNDS = [*map(int, sys.argv[1:]), *(25_000_000, 8, 24)[len(sys.argv) - 1 :]]


def first_values():
    return np.array_split(np.random.default_rng(0).standard_normal(DIM, np.float32), 50)


def site(worker, address):
    with byzwire.join(model := first_values(), address, id=worker, insecure=True) as own:
        while own.running:
            for array in model:
                array *= 0.9
            own.sync()


def ours(folder):
    """The command's own process, with its checkpoints."""
    save_file({str(place): array for place, array in enumerate(first_values())}, folder / "start.safetensors")
    model = 'model = { kind = "external", init = "start.safetensors" }'
    (folder / "x.toml").write_text(f"rounds = {ROUNDS}\nworkers = {SITES}\n{model}\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    arguments = ["server", "x.toml", "--listen", address, "--out", "out", "--insecure"]
    server = subprocess.Popen(
        [Path(sys.executable).with_name("byzwire"), *arguments], cwd=folder, stdout=sys.stderr
    )
    for worker in range(SITES):
        multiprocessing.get_context("fork").Process(target=site, args=(worker, address)).start()
    peak = 0
    while server.poll() is None:
        peak = max(peak, peak_bytes(server.pid))
        time.sleep(0.05)
    assert server.returncode == 0
    _, first, *_, last = read_history(folder / "out")
    sent = sum(last[f"socket_bytes_{way}"] - first[f"socket_bytes_{way}"] for way in ("up", "down"))
    return {
        "ms": 1000 * (last["seconds"] - first["seconds"]) / (ROUNDS - 1),
        "bytes": sent / (ROUNDS - 1),
        "peak": peak,
    }


with TemporaryDirectory() as scratch:
    found = {
        "byzwire": ours(Path(scratch)),
        "Flower": ask_peer("flower_rounds.py", "FedAvg", SITES, 50, DIM, 4),
    }
header(f"{SITES} sites, d = {DIM:,}", "Round, s", "Server's peak memory, MB", "MB a round")
for name, figures in found.items():
    if figures:
        row(
            name,
            f"{figures['ms'] / 1000:.2f}",
            f"{figures['peak'] / 1e6:,.0f}",
            f"{figures['bytes'] / 1e6:,.0f}",
        )
