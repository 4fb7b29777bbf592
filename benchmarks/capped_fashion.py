"""The time to 82% on Fashion-MNIST under label-flip, with the server's link capped at 100 Mbit/s each way.

The server and the workers get a network namespace each, so it needs root and iproute2.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from byzwire import InputError
from byzwire.common.storage.results import read_history

COMMAND = Path(sys.executable).with_name("byzwire")
FILE = Path(__file__).parents[1] / "examples/fashion-mnist/mlp.toml"
SIDES = {
    f"byzwire-{os.getpid()}-{side}": f"10.77.0.{number}"
    for number, side in enumerate(["server", "workers"], 1)
}
SERVER, WORKERS = SIDES


def run(command):
    subprocess.run(command.split(), check=True)


def connect(stack):
    for side in SIDES:
        run(f"ip netns add {side}")
        stack.callback(run, f"ip netns del {side}")
    run(f"ip -n {SERVER} link add name wire type veth peer name wire netns {WORKERS}")
    for side, address in SIDES.items():
        run(f"ip -n {side} address add {address}/24 dev wire")
        run(f"ip -n {side} link set wire up")
        run(f"ip netns exec {side} tc qdisc add dev wire root tbf rate 100mbit burst 16kb latency 200ms")


def seconds_to_target(*changes):
    """From the first round's start to the first evaluation that reaches it."""
    settings = [
        f"--set={change}"
        for change in (
            "attackers.attack=label-flip",
            "eval_every=25",
            'defense.chain=["nnm", "trimmed-mean"]',
            *changes,
        )
    ]
    address = f"{SIDES[SERVER]}:7700"
    with TemporaryDirectory() as out, ExitStack() as stack:

        def start(side, *arguments):
            command = ["ip", "netns", "exec", side, COMMAND, *arguments, FILE, "--insecure", *settings]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.terminate)
            return process

        for first in range(2):
            start(WORKERS, "worker", "--server", address, *(f"--id={n}" for n in range(first, 16, 2)))
        server, reached = start(SERVER, "server", "--listen", address, "--out", out), []
        while not reached:
            assert server.poll() is None, "the run ended first"
            time.sleep(0.5)
            with suppress(InputError):
                reached = [row for row in read_history(Path(out)) if row["test_accuracy"] >= 0.82]
        stack.close()
        startup = json.loads(Path(out, "summary.json").read_text())["seconds"]["startup"]
    return reached[0]["seconds"] - startup, reached[0]["round"], startup


with ExitStack() as namespaces:
    connect(namespaces)
    sparse, dense = (
        seconds_to_target(),
        seconds_to_target("method.uplink=identity", "method.downlink=identity"),
    )
for title, (seconds, rounds, startup) in [("Compressed", sparse), ("Dense", dense)]:
    print(f"{title}: {seconds:.1f} s and {rounds} rounds, after a start-up of {startup:.1f} s")
print(f"{dense[0] / sparse[0]:.1f}x (target 10x)")
