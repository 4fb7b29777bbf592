"""examples/huggingface/banking77.toml as a compose project, in which each site mounts only its own file.

    DATA=FOLDER python benchmarks/pretrained_compose.py [KEY=VALUE]...

It needs a Docker engine, and the image byzwire:local with EXTRAS=[huggingface]. The honest sites get the
example's Dirichlet shards, and each attacker a random half of all the rows.
"""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pretrained import EXAMPLES, plain_banking77

from byzwire.common.data.splits import Dirichlet
from byzwire.common.numerics import Purpose, Streams

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.compose import Project


def write_shards(data, folder):
    with (data / "banking77/train.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    labels = np.unique([row[1].lower() for row in rows], return_inverse=True)[1]
    shards = Dirichlet(alpha=0.3)(labels, 6, Streams.from_seed(0).key(Purpose.SPLIT))
    shards += np.array_split(np.random.default_rng(0).permutation(len(rows)), 2)
    for site, shard in enumerate(shards):
        with (folder / f"part-{site}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *(rows[place] for place in shard)])
    (folder / "classes.txt").write_text("\n".join(sorted({row[1] for row in rows})))


def main(*changes):
    data, services = Path(os.environ["DATA"]).resolve(), ["server", *(f"worker-{n}" for n in range(8))]
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_shards(data, folder)
        private = ["data.train=", "data.split=", "data.classes=classes.txt"]
        private.append(f"data.test={data}/banking77/test.csv")
        command = [Path(sys.executable).with_name("byzwire"), "compose", EXAMPLES / "banking77.toml"]
        command += ["--out", "project", "--data", "part-{id}.csv"]
        subprocess.run([*command, *(f"--set={one}" for one in (*private, *changes))], cwd=folder, check=True)
        with Project(folder / "project") as project:
            project("up", "--detach", *services)
            print("worker 3 sees", project.inside("worker-3", "ls", "/private").split(), flush=True)
            statuses = subprocess.check_output(
                ["docker", "wait", *map(project.container, services)], text=True
            )
            print("exit statuses", statuses.split())
            summary = json.loads((project.results(folder / "run") / "summary.json").read_text())
        print({key: summary[key] for key in ("status", "rounds", "test_accuracy", "bytes", "missed_replies")})
        print(f"in plain transformers: {plain_banking77(data, folder / 'run/model'):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
