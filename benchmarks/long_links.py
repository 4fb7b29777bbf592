"""A vector over long and thin links, against bare grpcio through the same proxy. All of it is on loopback.

python benchmarks/long_links.py [PROXY]    # another program with the arguments of tests/support/proxy.py
"""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import header, row

HERE = Path(__file__).parent
PROXY = sys.argv[1] if len(sys.argv) > 1 else HERE.parent / "tests/support/proxy.py"
BYZWIRE = Path(sys.executable).with_name("byzwire")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def link(rtt, mbit):
    """Gives the port to serve on, the port to call, and the proxy's output."""
    near, far = free_port(), free_port()
    command = [sys.executable, PROXY, near, far, "--rtt", rtt, *(["--mbit", mbit] if mbit else [])]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as proxy:
        try:
            yield far, near, proxy.stdout
        finally:
            proxy.kill()


def together(*commands):
    processes = [subprocess.Popen(list(map(str, command)), **QUIET) for command in commands]
    try:
        assert [process.wait(400) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def bare(far, near, size):
    script = [sys.executable, HERE / "peers/bare_grpc.py"]
    together([*script, "server", far, size], [*script, "client", near, size])


def byzwire(far, near, size, workers=1):
    """One dense round. Returns its seconds."""
    with TemporaryDirectory() as folder:
        file, out = Path(folder, "x.toml"), Path(folder, "out")
        file.write_text(f'rounds = 1\nworkers = {workers}\n[model]\nkind = "quadratic"\ndim = {size // 4}\n')
        ids = [f"--id={worker}" for worker in range(workers)]
        together(
            [BYZWIRE, "server", file, "--insecure", "--listen", f"127.0.0.1:{far}", "--out", out],
            [BYZWIRE, "worker", file, "--insecure", "--server", f"127.0.0.1:{near}", *ids],
        )
        return json.loads((out / "summary.json").read_text())["seconds"]["median_round"]


def rates(transfer, rtt, mbit):
    with link(rtt, mbit) as (far, near, output):
        transfer(far, near, 64 * 10**6)
        lines = [re.match(r"(\w+) .* at (\S+) MB/s", output.readline()) for _ in range(2)]
    return {line[1]: float(line[2]) for line in lines}


def round_seconds(rtt, mbit, size, workers):
    with link(rtt, mbit) as (far, near, _):
        return byzwire(far, near, size, workers)


header("Round trip, ms", "Mbit/s", "Down, MB/s", "grpcio", "Ratio", "Up, MB/s", "grpcio", "Ratio")
for mbit in (None, 100):
    for rtt in (50, 150, 300):
        ours, theirs = rates(byzwire, rtt, mbit), rates(bare, rtt, mbit)
        cells = [
            (f"{ours[way]:.1f}", f"{theirs[way]:.1f}", f"{ours[way] / theirs[way]:.2f}")
            for way in ("down", "up")
        ]
        row(rtt, mbit or "uncapped", *cells[0], *cells[1])

header("Each link", "Vector, MB", "One worker, s", "Sixteen, s", "Ratio")
for rtt, mbit, size in [(50, 8, 20), (150, 100, 64)]:
    one, sixteen = (round_seconds(rtt, mbit, size * 10**6, workers) for workers in (1, 16))
    row(f"{rtt} ms, {mbit} Mbit/s", size, f"{one:.1f}", f"{sixteen:.1f}", f"{sixteen / one:.2f}")

print(
    f"\n4 MB each way at 60 kB/s, which takes 133 s at least: {round_seconds(50, 0.48, 4 * 10**6, 1):.0f} s"
)
