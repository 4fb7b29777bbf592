"""What a run shows: a progress bar on a terminal, plain lines elsewhere, and a summary at the end."""

import logging
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from byzwire.cli.options import INTERRUPTED
from byzwire.common.errors import RunError
from byzwire.common.memory import size_text
from byzwire.common.storage.results import BEST, Summary
from byzwire.runtime.job import Job
from byzwire.runtime.settings import ExperimentSettings
from byzwire.server.coordinator import Coordinator, Watcher
from byzwire.server.monitoring.progress import round_text

_SECONDS_PER_FRAME = 0.1
_SECONDS_PER_LINE = 5.0
_SECONDS_WORTH_NAMING = 2.0
_MOST_NAMED = 8

log = logging.getLogger(__name__)


def _state(coordinator: Coordinator) -> str:
    loss, flow, members = coordinator.scores["loss"], coordinator.meters.message, coordinator.rounds.members
    facts = [] if loss is None else [f"loss {loss:.4g}"]
    if reported := [member.figures["loss"] for member in members if "loss" in member.figures]:
        facts.append(f"median reported loss {statistics.median(reported):.4g}")
    facts.append(f"{size_text(flow.up)} up, {size_text(flow.down)} down")
    doing = round_text(members, coordinator.plan.method.steps_per_round)
    return "; ".join(filter(None, [", ".join(facts), doing]))


@contextmanager
def counter(noun: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives show(done, text, total). `text` may be a function, which is called only if it will be shown."""
    console = Console(file=sys.stderr)
    description = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), description, TimeRemainingColumn()
    due = 0.0
    bar = Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal)
    with nullcontext() if bar.disable else bar:
        task = bar.add_task("starting", total=total)

        def show(
            done: int, text: str | Callable[[], str], total: int | None = total, last: bool = False
        ) -> None:
            nonlocal due
            if time.monotonic() < due and not last and done != total:
                return
            due = time.monotonic() + (_SECONDS_PER_LINE if bar.disable else _SECONDS_PER_FRAME)
            text = text() if callable(text) else text
            if bar.disable:
                log.info("%s %d/%d: %s", noun, done, total, text)
            else:
                bar.update(task, completed=done, total=total, description=text, refresh=True)

        yield show


@contextmanager
def progress() -> Iterator[Watcher]:
    with counter("round") as show:
        yield lambda run: show(run.rounds.round, lambda: _state(run), run.settings.rounds, bool(run.status))


def _each(texts: dict[int, str]) -> str:
    named = [f"worker {worker} ({text})" for worker, text in texts.items()]
    more = [f"and {len(named) - _MOST_NAMED} more"] if len(named) > _MOST_NAMED else []
    return ", ".join([*named[:_MOST_NAMED], *more])


def summary_text(summary: Summary, settings: ExperimentSettings, out: Path) -> str:
    seconds = summary["seconds"]
    rows = {summary["status"]: f"after {summary['rounds']:,} rounds, in {seconds['total']:.1f} s"}
    if summary["status"] == "finished" and summary["reason"]:
        rows["note"] = summary["reason"]
    if summary["loss"] is not None:
        norm = summary["grad_norm_sq"]
        rows["loss"] = f"{summary['loss']:.5g}"
        rows["loss"] += "" if norm is None else f" (squared gradient norm {norm:.2g})"
    accuracies = {name: summary.get(f"{name}_accuracy") for name in ("test", "validation", "train")}
    if shown := [f"{value:.1%} {name}" for name, value in accuracies.items() if value is not None]:
        rows["accuracy"] = ", ".join(shown)
    if held := [
        f"{summary[key]:.5g} {key[:-5]}" for key in ("test_loss", "validation_loss") if summary.get(key)
    ]:
        rows["held-out loss"] = ", ".join(held)
    if never := summary.get("never_predicted"):
        more = f", and {len(never) - _MOST_NAMED} more" if len(never) > _MOST_NAMED else ""
        rows["never chosen"] = f"class {', '.join(map(repr, never[:_MOST_NAMED]))}{more}"
    if best := summary.get("best"):
        rows["best"] = f"{best['figure']} {best['value']:.5g} after round {best['round']:,}, in {out / BEST}"
    for layer, flow in summary["bytes"].items():
        if flow["up"] is not None:
            rows[f"{layer} bytes"] = f"{size_text(flow['up'])} up, {size_text(flow['down'])} down"
    if summary["rejected_messages"] or summary["missed_replies"]:
        rows["faults"] = f"{summary['rejected_messages']:,} rejected, {summary['missed_replies']:,} missed"
    shares = summary["share_of_rounds"]
    if left_out := [worker for worker in summary["left_out"] if worker < settings.honest]:
        missed = {worker: round((1 - shares[worker]) * summary["rounds"]) for worker in left_out}
        rows["left out"] = _each(
            {w: f"{count:,} of {summary['rounds']:,} rounds" for w, count in missed.items()}
        )
    least = max(_SECONDS_WORTH_NAMING, (seconds["total"] - (seconds["startup"] or 0)) / 3)
    waits = enumerate(summary["seconds_waited_for"])
    if slow := {worker: f"{waited:.1f} s" for worker, waited in waits if waited > least}:
        rows["held up by"] = _each(slow)
    for ids, attack in settings.groups():
        share = sum(shares[worker] for worker in ids) / len(ids)
        who = f"worker {ids[0]}" if len(ids) == 1 else f"workers {ids[0]}-{ids[-1]}"
        rows[who] = f"{attack.title}, aggregated in {share:.1%} of the rounds"
    rows["folder"] = str(out)
    return "\n".join(f"{name:<15}{text}" for name, text in rows.items())


def conclude(summary: Summary, job: Job) -> None:
    print(summary_text(summary, job.settings, job.out), flush=True)
    if summary["status"] == "interrupted":
        print("To continue, repeat the command with --resume and this folder as --out.")
        raise typer.Exit(INTERRUPTED)
    if summary["status"] != "finished":
        raise RunError(summary["reason"])
