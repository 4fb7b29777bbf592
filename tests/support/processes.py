"""Real byzwire processes, and ways to wait for what they do."""

import json
import os
import queue
import re
import socket
import subprocess
import sys
import threading
import time
from ast import literal_eval
from pathlib import Path

from safetensors.numpy import load_file

COMMAND = str(Path(sys.executable).with_name("byzwire"))
PATIENCE = 90


class Process:
    def __init__(self, arguments, folder, env=None, **options):
        self.popen = subprocess.Popen(
            [str(argument) for argument in arguments],
            cwd=folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        )
        self.pid = self.popen.pid
        self.output = ""
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.popen.stdout as lines:
            for line in lines:
                self.output += line
                self._lines.put(line)
        self._lines.put(None)

    def expect(self, pattern):
        while (line := self._lines.get(timeout=PATIENCE)) is not None:
            if match := re.search(pattern, line):
                return match
        raise AssertionError(f"ended without {pattern!r}:\n{self.output}")

    def wait(self, patience=PATIENCE):
        """The exit status, once every process that shares its output has ended too."""
        status = self.popen.wait(patience)
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive(), "a child process lives on"
        assert "Traceback" not in self.output, self.output
        return status

    def succeed(self, patience=PATIENCE):
        assert self.wait(patience) == 0, self.output
        return self.output

    def kill(self):
        self.popen.kill()
        self.wait()


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.popen.kill()
            process.popen.wait()

    def start(self, *arguments, command=COMMAND, **options):
        self.started.append(Process([command, *arguments], self.folder, **options))
        return self.started[-1]

    def server(self, file, *options, listen="127.0.0.1:0", out="out"):
        """A server that is listening, and its address."""
        server = self.start("server", file, "--listen", listen, "--out", out, *options)
        return server, server.expect(r"listening on (\S+);")[1]

    def worker(self, file, address, ids, *options):
        return self.start("worker", file, "--server", address, *(f"--id={n}" for n in ids), *options)

    def fuzz(self, *arguments, patience=PATIENCE, module="fuzzing"):
        """How the server took fuzzed messages, with numba's bounds checks on."""
        env = {
            "NUMBA_BOUNDSCHECK": "1",
            "NUMBA_CACHE_DIR": str(self.folder),
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        fuzzer = self.start("-m", f"support.{module}", *arguments, command=sys.executable, env=env)
        reports = [line for line in fuzzer.succeed(patience).splitlines() if line.startswith("{")]
        return literal_eval(reports[-1])

    def refused(self, *arguments):
        """The one line with which bad input is turned down."""
        process = self.start(*arguments)
        assert process.wait() == 2, process.output
        assert process.output.count("\n") == 1, process.output
        return process.output


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def until(condition):
    """For what another process signals only through a file."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def rounds_done(out):
    lines = (out / "history.csv").read_text().split("\n")[1:-1] if (out / "history.csv").exists() else []
    return int(lines[-1].split(",")[0]) if lines else -1


def summary_in(out):
    return json.loads((out / "summary.json").read_text())


def model_in(out):
    return load_file(out / "model.safetensors")
