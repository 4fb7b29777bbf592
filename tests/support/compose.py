"""A compose project on a real Docker engine."""

import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Run in the server's container. It waits for a quiet moment, so that the two counts are of one instant.
_COUNT_BYTES = """
import json, time, urllib.request
def interface():
    line = next(line for line in open("/proc/net/dev") if line.split(":")[0].strip() == "eth0")
    return [int(word) for word in line.split(":")[1].split()]
for _ in range(500):
    before = interface()
    time.sleep(0.1)
    text = urllib.request.urlopen("http://127.0.0.1:9100/metrics").read().decode()
    if interface() == before:
        break
print(json.dumps({"metrics": text, "up": before[0:2], "down": before[8:10]}))
"""


def has_engine():
    return (
        bool(shutil.which("docker"))
        and not subprocess.run(["docker", "version"], capture_output=True).returncode
    )


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=800, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build_image():
    base = ["--build-arg", "BASE_IMAGE"] if "BASE_IMAGE" in os.environ else []
    run("docker", "build", "-f", ROOT / "docker/Dockerfile", "-t", "byzwire:local", *base, ROOT)


def patiently(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return result


class Project:
    def __init__(self, folder, **variables):
        self.name = f"test-{secrets.token_hex(4)}"
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        self._command = [*program, "-p", self.name, "-f", folder / "compose.yaml"]
        self._variables = os.environ | variables

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(self("logs", "--tail", 15))
        self("down", "--volumes", "--timeout", 1)

    def __call__(self, *arguments):
        return run(*self._command, *arguments, env=self._variables)

    def container(self, service):
        return f"{self.name}-{service}-1"

    def inspect(self, service):
        return json.loads(run("docker", "inspect", self.container(service)))[0]

    def inside(self, service, *command):
        return run("docker", "exec", self.container(service), *command)

    def exit_codes(self, services):
        return [int(code) for code in run("docker", "wait", *map(self.container, services)).split()]

    def rounds_done(self):
        last = self.inside("server", "tail", "-n1", "/runs/run/history.csv").partition(",")[0]
        return int(last) if last.isdigit() else 0

    def results(self, folder):
        run("docker", "cp", f"{self.container('server')}:/runs/run", folder)
        return folder

    def count_bytes(self):
        """The server's metrics, and its interface's bytes and packets each way."""
        return json.loads(self.inside("server", "python", "-c", _COUNT_BYTES))
