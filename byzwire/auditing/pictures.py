"""The pictures of an audit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from byzwire.auditing.auditor import Audit
from byzwire.auditing.oracle import Predict
from byzwire.common.numerics import Floats

_SHOWN = 8


def success_by_queries(audit: Audit) -> Figure:
    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, outcomes in audit.outcomes.items():
        won = sorted(outcome.queries for outcome in outcomes if outcome.adversarial is not None)
        shares = np.array([*range(len(won) + 1), len(won)]) / len(outcomes)
        axes.step([1, *won, audit.budget], shares, where="post", label=name)
    axes.set(xscale="log", xlim=(min(10, audit.budget / 2), audit.budget), ylim=(-0.02, 1.02))
    axes.set(xlabel="queries", ylabel="examples fooled")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="0.92")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def as_image(row: Floats) -> Floats | None:
    """With any colours last, if its shape is an image's."""
    image = np.moveaxis(row, 0, -1) if row.ndim == 3 and row.shape[0] in (1, 3) else row
    return image if image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3)) else None


def examples(audit: Audit, predict: Predict, names: Sequence[str], low: float, high: float) -> Figure:
    """The originals, and under them what each attack made of them, with the model's labels."""
    table = list(zip(*audit.outcomes.values(), strict=True))
    shown = sorted(table, key=lambda outcomes: all(one.adversarial is None for one in outcomes))[:_SHOWN]
    figure = Figure((1.3 + 0.85 * len(shown), 0.98 * (len(audit.outcomes) + 1)), layout="constrained")
    grid = figure.subplots(len(audit.outcomes) + 1, len(shown), squeeze=False)
    for column, outcomes in zip(grid.T, shown, strict=True):
        points = [audit.inputs[outcomes[0].index], *(outcome.adversarial for outcome in outcomes)]
        for axes, point in zip(column, points, strict=True):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if point is None:
                axes.text(0.5, 0.5, "held", ha="center", va="center", color="0.5")
                continue
            axes.imshow(as_image((point - low) / (high - low)), cmap="gray", vmin=0, vmax=1)
            name = names[int(np.argmax(predict(point[None])))]
            axes.set_title(name[:14], fontsize=9, pad=2, parse_math=False)
    for axes, name in zip(grid[:, 0], ["original", *audit.outcomes], strict=True):
        axes.set_ylabel(name, rotation=0, ha="right", va="center", fontsize=9)
    return figure
