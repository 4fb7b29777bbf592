"""`byzwire report`: one self-contained page, its figures as files, and a tidy table of every evaluation."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from byzwire.common.errors import InputError
from byzwire.common.memory import size_text
from byzwire.common.storage.files import replacing, writing
from byzwire.common.storage.spreadsheets import write_table
from byzwire.sweeps import figures, trials
from byzwire.sweeps.comparison import METRICS, Comparison
from byzwire.sweeps.labels import grouped
from byzwire.sweeps.trials import Trial

PAGE, TABLE, FIGURES = "report.html", "report.csv", "report-figures"

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>byzwire report</title><style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 3rem; border-bottom: 1px solid #ccc }
img { max-width: 100%; height: auto; display: block; margin: .5rem 0 }
summary { cursor: pointer; color: #0b5d99; margin: .3rem 0 }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: left }
</style></head><body>
"""


def write_report(folders: Sequence[Path], suffix: str, target: float | None) -> Path:
    """Write into the first folder, and return the page's path."""
    found, out = trials.read(list(dict.fromkeys(folder.resolve() for folder in folders))), folders[0]
    settings = grouped((t for t in found if t.chosen and t.history), lambda trial: trial.facets.setting)
    if not settings:
        raise InputError(f"{out}: no run has ended there yet")
    with writing(out / FIGURES):
        (out / FIGURES).mkdir(exist_ok=True)
        for old in (out / FIGURES).glob(f"[0-9]*.{suffix}"):
            old.unlink()
    page = [
        f"{_HEAD}<h1>{escape(', '.join(folder.resolve().name for folder in folders))}</h1>",
        f"<p>Runs: {escape(trials.tally(found))}. A line is the median over the seeds, and its band is their "
        "range. In a sweep, each method is shown at its best step, chosen without the test set.</p>",
    ]
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Data has no positive")
        for number, group in enumerate(settings.values(), 1):
            page += _section(Comparison(group, target), out / FIGURES / str(number), suffix)
    if faults := [trial for trial in found if not trial.finished]:
        rows = ([t.name, t.summary["status"], t.summary["reason"] or ""] for t in faults)
        listing = _table(["run", "status", "reason"], rows)
        page += ["<h2>Runs that did not finish</h2>", _folded(f"{len(faults):,} runs", listing)]
    write_table(out / TABLE, (row for trial in found for row in _tidy(trial)))
    with replacing(out / PAGE) as draft:
        draft.write_text("\n".join([*page, "</body></html>\n"]), "utf-8")
    return out / PAGE


def _section(comparison: Comparison, stem: Path, suffix: str) -> Iterator[str]:
    def show(name: str, text: str, drawn: Iterable[Figure]) -> str:
        endings = (f"-{number}" if number > 1 else "" for number in range(1, 10**6))
        paths = (stem.with_name(f"{stem.name}-{name}{ending}.{suffix}") for ending in endings)
        return "\n".join(_image(figure, path, text) for figure, path in zip(drawn, paths, strict=False))

    yield f"<h2>{escape(comparison.title)}</h2>"
    varied = any(len(comparison.values_of(facet)) > 1 for facet in ("attack", "defense"))
    if varied and comparison.metrics:
        yield "<h3>Attacks against defences</h3>"
        yield show("heatmap", "Attacks against defences", [figures.heatmap(comparison)])
    if comparison.goal:
        yield "<h3>Bytes to reach the target</h3>"
        yield show("bytes-to-target", "Bytes to the target", figures.bytes_to_target(comparison))
    for metric in comparison.metrics:
        yield f"<h3>{METRICS[metric].capitalize()}</h3>"
        for axis, title in figures.AXES.items():
            if axis != "gradient_evaluations" or metric == "grad_norm_sq":
                drawn = figures.curves(comparison, metric, axis)
                pictures = show(f"{metric}-by-{axis}", f"{METRICS[metric]} by {title}", drawn)
                yield _folded(f"by {title}", pictures, is_open=axis == "bytes")
    yield "<h3>Final figures</h3>" + _results(comparison)


def _image(figure: Figure, path: Path, text: str) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    with writing(path):
        if path.suffix == ".png":
            path.write_bytes(picture.getvalue())
        else:
            figure.savefig(path)
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<img alt="{escape(text)}" src="{source}">'


def _folded(title: str, content: str, *, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{escape(title)}</summary>{content}</details>"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    return f"<div><table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table></div>"


def _results(comparison: Comparison) -> str:
    rows = []
    for arm, seeds in comparison.arms.items():
        levels = (
            format(comparison.level(arm, m), ".1%" if "accuracy" in m else ".4g") for m in comparison.metrics
        )
        sent = median(trial.sent(trial.history[-1], comparison.layer) for trial in seeds)
        cost = median(comparison.costs(arm))
        reached = size_text(cost) if cost < math.inf else "not reached"
        about = [arm.defense, arm.attack, arm.method, seeds[0].step, len(seeds)]
        rows.append([*about, *levels, size_text(sent), reached])
    header = ["defence", "attack", "method", "step", "seeds", *map(METRICS.__getitem__, comparison.metrics)]
    header += [f"{comparison.layer} bytes", "to the target"]
    return _table(header, sorted(rows, key=lambda row: row[:2]))


def _tidy(trial: Trial) -> Iterator[dict[str, object]]:
    about = {"run": trial.name, **trial.facets._asdict(), "step": trial.step}
    about |= {"seed": trial.table.get("seed", 0), "best_step": trial.chosen}
    return (about | {"status": trial.summary["status"]} | row for row in trial.history)
