"""Many workers, and large models. Given the path of phishing, it also simulates 1,000 workers on it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w
from timing import header, row

import byzwire

COMMAND = Path(sys.executable).with_name("byzwire")
ONE_PERCENT = {"name": "top-k", "ratio": 0.01}


def experiment(workers, dim, rounds):
    model, method = {"kind": "quadratic", "dim": dim}, {"uplink": ONE_PERCENT, "downlink": ONE_PERCENT}
    return {
        "rounds": rounds,
        "eval_every": 5,
        "workers": workers,
        "defense": {"chain": ["nnm", "trimmed-mean"]},
        "model": model,
        "method": method,
    }


def served(workers, dim, rounds):
    """The server is a process apart, so that its peak memory is its own."""
    with TemporaryDirectory() as folder:
        Path(folder, "x.toml").write_text(tomli_w.dumps(experiment(workers, dim, rounds)))
        listen = ["--listen", "127.0.0.1:0", "--out", "out", "--insecure"]
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "text": True}
        server = subprocess.Popen([COMMAND, "server", "x.toml", *listen], stderr=subprocess.PIPE, **options)
        address = next(line for line in server.stderr if "listening" in line).split()[2].strip(";")
        ids = [f"--id={worker}" for worker in range(workers)]
        join = [COMMAND, "worker", "x.toml", "--server", address, "--insecure"]
        hosts = [subprocess.Popen([*join, *ids[first::8]], **options) for first in range(8)]
        server.stderr.read()
        peak = os.wait4(server.pid, 0)[2].ru_maxrss * 1024
        assert [host.wait() for host in hosts] == [0] * 8
        summary = json.loads(Path(folder, "out/summary.json").read_text())
    assert summary["status"] == "finished" and not summary["missed_replies"]
    return summary["seconds"]["median_round"], peak


header("Workers", "d", "Round, ms", "The server's peak, MB", "1.5 x the table + 1 GB, MB")
for workers, dim, rounds in [(8, 250_000, 100), (8, 2_500_000, 30), (8, 25_000_000, 12), (128, 100_000, 40)]:
    seconds, peak = served(workers, dim, rounds)
    row(
        workers,
        f"{dim:,}",
        f"{1000 * seconds:.3g}",
        f"{peak / 1e6:,.0f}",
        f"{6 * workers * dim / 1e6 + 1000:,.0f}",
    )
seconds = byzwire.run(experiment(128, 100_000, 40)).summary["seconds"]
print(f"\n128 worker processes at d = 100,000: {1000 * seconds['median_round']:.0f} ms a round")

for path in sys.argv[1:]:
    attackers = {"count": 100, "attack": "alie"}
    settings = {"rounds": 200, "workers": 1000, "data": {"train": path}, "attackers": attackers}
    settings["defense"] = {"chain": ["nnm", "trimmed-mean"]}
    summary = byzwire.run(settings, simulate=True).summary
    print(f"1,000 simulated workers: {summary['seconds']['total']:.1f} s, {summary['train_accuracy']:.1%}")
