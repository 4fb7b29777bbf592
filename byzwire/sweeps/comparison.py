"""The runs of one setting, reduced over their seeds to what a report shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from byzwire.common.numerics import Floats
from byzwire.sweeps.labels import grouped
from byzwire.sweeps.trials import Facets, Trial

METRICS = {
    "loss": "loss",
    "grad_norm_sq": "squared gradient norm",
    "test_accuracy": "test accuracy",
    "train_accuracy": "training accuracy",
}


@dataclass(frozen=True)
class Curve:
    x: Floats
    middle: Floats
    low: Floats
    high: Floats


class Comparison:
    """`arms` holds, for each defence, attack and method, the seeds at its chosen step."""

    def __init__(self, trials: Sequence[Trial], target: float | None) -> None:
        self.title = trials[0].facets.setting
        self.arms: dict[Facets, list[Trial]] = grouped(trials, lambda trial: trial.facets)
        firsts = [trial.history[0] for trial in trials]
        self.layer = "socket" if all(row["socket_bytes_up"] is not None for row in firsts) else "message"
        self.metrics = [name for name in METRICS if any(row[name] is not None for row in firsts)]
        if "test_accuracy" in self.metrics and "train_accuracy" in self.metrics:
            self.metrics.remove("train_accuracy")
        self.goal = next((name for name in ("grad_norm_sq", "loss") if name in self.metrics), None)
        given = target if target is not None else trials[0].table.get("target_grad_norm_sq")
        self.target = float(self._within_reach(self.goal) if given is None and self.goal else given or 0)
        default = "test_accuracy" if "test_accuracy" in self.metrics else "loss"
        self.headline = "grad_norm_sq" if trials[0].select == "grad-norm-sq" else default

    def values_of(self, facet: str) -> list[str]:
        return list(dict.fromkeys(getattr(arm, facet) for arm in self.arms))

    def _within_reach(self, metric: str) -> float:
        """A round level that about two thirds of the runs reach."""
        runs = [trial for seeds in self.arms.values() for trial in seeds]
        least = sorted(
            min((r[metric] for r in run.history if r[metric] is not None), default=0) for run in runs
        )
        level = least[(2 * len(least)) // 3]
        unit = 10.0 ** (math.floor(math.log10(abs(level))) - 2 * (metric == "loss")) if level else 1.0
        return float(f"{math.ceil(level / unit) * unit:.3g}")

    def curve(self, arm: Facets, metric: str, axis: str) -> Curve:
        """The median and the range of the seeds. One that stopped early stays where it stopped."""
        seeds = self.arms[arm]
        rounds = np.unique([row["round"] for trial in seeds for row in trial.history])

        def column(trial: Trial, name: str) -> Floats:
            values = [trial.sent(row, self.layer) if name == "bytes" else row[name] for row in trial.history]
            evaluated = [row["round"] for row in trial.history]
            return np.asarray(np.interp(rounds, evaluated, np.array(values, float)))

        x, y = (np.array([column(trial, name) for trial in seeds]) for name in (axis, metric))
        return Curve(np.median(x, axis=0), np.median(y, axis=0), y.min(axis=0), y.max(axis=0))

    def level(self, arm: Facets, metric: str) -> float:
        """The median of the seeds at their ends. A run that diverged has the worst value that there is."""
        worst = 0.0 if "accuracy" in metric else math.inf
        ends = [None if t.summary["status"] == "diverged" else t.summary[metric] for t in self.arms[arm]]
        return float(median(worst if end is None else end for end in ends))

    def costs(self, arm: Facets) -> list[float]:
        """Each seed's bytes, both ways, until it first reached the target; infinite if it never did."""

        def cost(trial: Trial) -> float:
            row: Any = self.goal and trial.first_at(self.goal, self.target)
            return trial.sent(row, self.layer) if row else math.inf

        return [cost(trial) for trial in self.arms[arm]]
