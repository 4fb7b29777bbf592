"""Rounds in containers, with the server's link capped at 100 Mbit/s each way. It needs a Docker engine."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from byzwire.deploy.compose_project import write_project
from byzwire.runtime.settings import load
from support.compose import Project, build_image
from support.processes import summary_in


def median_round(link, rounds):
    table = {
        "rounds": rounds,
        "defense": {"chain": ["nnm", "trimmed-mean"]},
        "model": {"kind": "quadratic", "dim": 10**6},
        "method": {"name": "byz-ef21-bc", "uplink": link, "downlink": link},
    }
    with TemporaryDirectory() as folder:
        write_project(load(table), Path(folder, "project"), server_rate="100mbit")
        with Project(Path(folder, "project")) as project:
            project("up", "--detach", *(f"worker-{worker}" for worker in range(16)))
            project.exit_codes(["server"])
            summary = summary_in(project.results(Path(folder, "run")))
    assert summary["status"] == "finished" and not summary["missed_replies"], summary
    return summary["seconds"]["median_round"]


build_image()
dense, sparse = median_round("identity", 4), median_round({"name": "top-k", "ratio": 0.01}, 60)
print(f"Dense {dense:.2f} s, 1% both ways {sparse:.3f} s, {dense / sparse:.0f}x (target 15x)")
