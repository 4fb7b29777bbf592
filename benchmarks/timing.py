"""What the benchmarks share: a timer, and a way to run a peer in its own environment."""

import json
import os
import subprocess
import time
from pathlib import Path

PEERS = os.environ.get("PEERS_PYTHON")
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def best_ms(work, *, warm=True):
    """The least of four calls, or of all that fit in a tenth of a second. Slow work gets two calls, or if it
    has nothing to `warm` up, one.
    """
    timings = []
    while len(timings) <= warm or sum(timings) < 0.1 or (len(timings) < 4 and min(timings) < 0.3):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return 1000 * min(timings)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def ask_peer(script, *arguments):
    """The JSON that a script in peers/ prints, or None without PEERS_PYTHON."""
    if not PEERS:
        return None
    here = Path(__file__).parent
    command = [PEERS, here / "peers" / script, *map(str, arguments)]
    environment = os.environ | QUIET | {"PYTHONPATH": str(here)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def loopback_bytes():
    """All bytes sent over loopback since boot, IP headers included (Linux)."""
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def peak_bytes(pid="self"):
    """The most memory that a process has had resident (Linux), or 0 once it has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
