"""The pictures of a report."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from statistics import median
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from byzwire.common.memory import size_text
from byzwire.sweeps.comparison import METRICS, Comparison
from byzwire.sweeps.labels import grouped
from byzwire.sweeps.trials import Facets

AXES = {
    "round": "rounds",
    "bytes": "bytes",
    "seconds": "seconds",
    "gradient_evaluations": "gradient evaluations",
}
STYLE: Any = {
    "text.parse_math": False,  # A user's text stays text.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.92",
}

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_DASHES = ("-", "--", ":", "-.")
_MOST_PANELS = 24
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _wrapped(text: str, width: int = 44) -> str:
    return textwrap.fill(text, width, max_lines=3, break_on_hyphens=False)


def _arrangement(comparison: Comparison) -> tuple[str, list[str], dict[str, list[Facets]]]:
    """The facet that tells lines apart, its values, and the arms in each panel by the panel's title."""
    facets = ("method", "defense", "attack")
    varied = [facet for facet in facets if len(comparison.values_of(facet)) > 1] or ["method"]
    others = [facet for facet in facets if facet != varied[0] and (facet in varied or facet == "attack")]
    order = list(product(*map(comparison.values_of, others)))
    arms = sorted(comparison.arms, key=lambda arm: order.index(tuple(getattr(arm, f) for f in others)))

    def title(arm: Facets) -> str:
        texts = (f"attack: {arm.attack}" if facet == "attack" else getattr(arm, facet) for facet in others)
        return "\n".join(map(_wrapped, texts))

    return varied[0], comparison.values_of(varied[0]), grouped(arms, title)


def _panels(
    comparison: Comparison, height: float, draw: Callable[[Axes, Facets, int], None], **share: Any
) -> Iterator[Figure]:
    facet, names, panels = _arrangement(comparison)
    titles, attacks = list(panels), len(comparison.values_of("attack"))
    for first in range(0, len(titles), _MOST_PANELS):
        shown = titles[first : first + _MOST_PANELS]
        columns = attacks if 1 < attacks <= 5 and facet != "attack" else min(len(shown), 4)
        rows = -(-len(shown) // columns)
        figure = Figure((max(6.5, 3.1 * columns + 0.8), height * rows + 0.9), layout="constrained")
        grid = figure.subplots(rows, columns, squeeze=False, **share).ravel()
        for axes, title in zip(grid, shown, strict=False):
            axes.set_title(title)
            for arm in panels[title]:
                draw(axes, arm, names.index(getattr(arm, facet)))
        for axes in grid[len(shown) :]:
            axes.remove()
        yield figure


def curves(comparison: Comparison, metric: str, axis: str) -> Iterator[Figure]:
    lines, starts, seen = {}, [], list[float]()

    def draw(axes: Axes, arm: Facets, place: int) -> None:
        curve, colour = comparison.curve(arm, metric, axis), _COLOURS[place % len(_COLOURS)]
        shown = slice(int(axis in ("bytes", "gradient_evaluations")), None)  # These axes are logarithmic.
        dashes = _DASHES[place // len(_COLOURS) % len(_DASHES)]
        (lines[place],) = axes.plot(curve.x[shown], curve.middle[shown], dashes, color=colour, linewidth=1.3)
        axes.fill_between(curve.x[shown], curve.low[shown], curve.high[shown], color=colour, alpha=0.18, lw=0)
        seen.extend(curve.middle[np.isfinite(curve.middle)])
        starts.append(curve.middle[0])

    names = _arrangement(comparison)[1]
    for figure in _panels(comparison, 2.6, draw, sharex=True, sharey=True):
        first = figure.axes[0]
        if axis in ("bytes", "gradient_evaluations"):
            first.set_xscale("log")
            first.xaxis.set_minor_formatter(NullFormatter())
        else:
            first.xaxis.set_major_locator(MaxNLocator(4))
        unit = "B" if axis == "bytes" else ""
        first.xaxis.set_major_formatter(_PLAIN if axis == "seconds" else EngFormatter(unit))
        if "accuracy" in metric:
            first.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0%}"))
        elif seen:
            _scale(first, seen, float(np.nanmax([*starts, min(seen)])))
        for axes in figure.axes:
            axes.grid(True)
        name = f"{comparison.layer} bytes, both ways" if axis == "bytes" else AXES[axis]
        figure.supxlabel(name, fontsize=10)
        figure.supylabel(METRICS[metric], fontsize=10)
        labels = [_wrapped(names[place], 60) for place in sorted(lines)]
        columns = max(1, int(14 * figure.get_figwidth()) // (max(map(len, labels)) + 8))
        handles = [lines[place] for place in sorted(lines)]
        figure.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)
        figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // columns))
        yield figure


def _scale(axes: Axes, values: Sequence[float], start: float) -> None:
    """A run that blows up leaves the picture, so as not to flatten the others."""
    low, high = min(values), min(max(values), start + 4 * abs(start))
    if low >= 0 and high > 8 * low and (positive := [value for value in values if value > 0]):
        axes.set_yscale("log")
        axes.set_ylim(min(positive) / 1.5, high * 1.5)
        axes.yaxis.set_major_formatter(_PLAIN)
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif high > low:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def bytes_to_target(comparison: Comparison) -> Iterator[Figure]:
    names = _arrangement(comparison)[1]
    costs = [cost for arm in comparison.arms for cost in comparison.costs(arm)]
    finite = [cost for cost in costs if 0 < cost < math.inf] or [1.0]
    left, right = min(finite) / 3, max(finite) * 3 * (max(finite) / min(finite)) ** 0.35

    def draw(axes: Axes, arm: Facets, place: int) -> None:
        cost = median(comparison.costs(arm))
        if cost < math.inf:
            axes.barh(place, cost, color=_COLOURS[place % len(_COLOURS)], height=0.7)
        text, end = (size_text(cost), max(cost, left)) if cost < math.inf else ("not reached", left)
        axes.annotate(text, (end, place), (3, 0), textcoords="offset points", va="center", fontsize=8)

    for figure in _panels(comparison, 0.7 + 0.3 * len(names), draw, sharex=True, sharey=True):
        first = figure.axes[0]
        first.set(xscale="log", xlim=(left, right), ylim=(len(names) - 0.4, -0.6))
        first.set_yticks(range(len(names)), [_wrapped(name) for name in names])
        first.xaxis.set_major_formatter(EngFormatter("B"))
        first.xaxis.set_minor_formatter(NullFormatter())
        goal = f"{METRICS[comparison.goal or 'loss']} of {comparison.target:g}"
        figure.supxlabel(f"{comparison.layer} bytes, both ways, to a {goal}", fontsize=10)
        yield figure


def heatmap(comparison: Comparison) -> Figure:
    """A row for each defence, with each method, and its worst attack on the right."""
    metric, attacks = comparison.headline, comparison.values_of("attack")
    several = len(comparison.values_of("method")) > 1
    rows = grouped(comparison.arms, lambda arm: (arm.defense, arm.method))
    order = sorted(rows, key=lambda row: comparison.values_of("defense").index(row[0]))
    table = np.full((len(rows), len(attacks) + 1), np.nan)
    for place, row in enumerate(order):
        for arm in rows[row]:
            table[place, attacks.index(arm.attack)] = comparison.level(arm, metric)
    accuracy = "accuracy" in metric
    table[:, -1] = (np.nanmin if accuracy else np.nanmax)(table[:, :-1], axis=1)
    # The colours go by rank, so that one collapse does not make all the rest look alike.
    badness = -table if accuracy else table
    levels = np.unique(badness[~np.isnan(badness)])
    shades = np.where(np.isnan(table), np.nan, levels.searchsorted(badness) / max(1, levels.size - 1))
    figure = Figure((3.6 + 1.05 * table.shape[1], 1.3 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shades, cmap=colormaps["YlOrRd"], vmin=0, vmax=1.6, aspect="auto")
    for (y, x), value in np.ndenumerate(table):
        number = format(value, ".1%" if accuracy else ".3g")
        text = {"nan": "", "inf": "diverged"}.get(number.rstrip("%"), number)
        axes.text(x, y, text, ha="center", va="center", fontweight="bold" if x == len(attacks) else "normal")
    axes.axvline(len(attacks) - 0.5, color="white", linewidth=5)
    axes.set_xticks(range(table.shape[1]), [*(_wrapped(attack, 13) for attack in attacks), "worst case"])
    labels = ["\n".join(map(_wrapped, row if several else row[:1])) for row in order]
    axes.set_yticks(range(len(order)), labels)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.set_xlabel(f"final {METRICS[metric]}; darker is worse")
    return figure
