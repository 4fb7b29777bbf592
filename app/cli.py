"""The `byzwire` command. Each command imports what it needs, so that `--help` answers at once."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from byzwire import environment
from byzwire.common.errors import InputError, RunError

if TYPE_CHECKING:
    from byzwire.common.keys import Keys
    from byzwire.common.settings.schema import Settings
    from byzwire.launch import Job

STARTED = time.monotonic()
INTERRUPTED = 130

app = typer.Typer(
    help="Train a model over slow links, when some of the workers lie.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, Argument(metavar="FILE", help="The experiment, in TOML.")]
RunDir = Annotated[Path, Argument(metavar="RUN_DIR", help="The folder of a run.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, as in method.step=0.5.")
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out from its latest checkpoint.")]
KeysFolder = Annotated[
    Path | None,
    Option("--keys", metavar="DIR", envvar="BYZWIRE_KEYS", help="The folder from `byzwire keys`."),
]
Insecure = Annotated[
    bool, Option("--insecure", envvar="BYZWIRE_INSECURE", help="Use neither TLS nor tokens.")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the Python code that the folder names, such as a torch model's.")
]
Address = Annotated[str, Option(metavar="HOST:PORT", envvar="BYZWIRE_SERVER", help="The server's address.")]
Metrics = Annotated[
    str | None, Option(metavar="HOST:PORT", envvar="BYZWIRE_METRICS", help="Serve Prometheus metrics here.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"byzwire {version('byzwire')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The experiment; by default a demo.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder; by default under runs/.")
    ] = None,
    simulate: Annotated[bool, Option("--simulate", help="Run in one process, with no network.")] = False,
    overrides: Overrides = None,
    resume: Resume = False,
) -> None:
    """Run a server and its workers on this machine, over gRPC."""
    from byzwire import demo, display, launch
    from byzwire.server.folder import EXPERIMENT

    if resume and not out:
        raise InputError("--resume: give --out, the folder of the run to continue")
    if resume and out and not file:
        file = out / EXPERIMENT
        if not file.exists():
            raise InputError(f"--resume: {out} holds no run to continue; check the folder's name")
    settings = _settings(file or demo.FILE, overrides)
    job = launch.Job(settings, out or _new_folder(file or demo.FILE), resume, STARTED, display.progress)
    summary = launch.simulate(job) if simulate else launch.run_locally(job)
    _conclude(summary, job)
    if not file:
        print(f"\n{demo.comparison(settings, summary)}")


@app.command()
def server(
    file: File,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to listen; 0.0.0.0 is every interface.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")],
    keys: KeysFolder = None,
    insecure: Insecure = False,
    metrics: Metrics = None,
    pace: Annotated[
        float,
        Option(metavar="SECONDS", envvar="BYZWIRE_PACE", min=0, help="Slow the rounds down, to watch them."),
    ] = 0,
    overrides: Overrides = None,
    resume: Resume = False,
) -> None:
    """Be the parameter server of workers that are started elsewhere."""
    from byzwire import display, launch
    from byzwire.common.wire.transport import split_address

    split_address(listen, "--listen")
    credentials = _keys(keys, insecure)
    job = launch.Job(_settings(file, overrides), out, resume, STARTED, display.progress)
    _conclude(launch.serve(job, listen, credentials, metrics, pace), job)


@app.command()
def worker(
    file: File,
    server: Address,
    ids: Annotated[
        list[int],
        Option("--id", metavar="N", envvar="BYZWIRE_ID", help="This worker's id; repeat for several."),
    ],
    keys: KeysFolder = None,
    insecure: Insecure = False,
    data: Annotated[
        Path | None, Option(metavar="PATH", envvar="BYZWIRE_DATA", help="This worker's private data.")
    ] = None,
    attack: Annotated[
        str | None, Option(metavar="NAME", envvar="BYZWIRE_ATTACK", help="An attack's name, or a TOML table.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", envvar="BYZWIRE_STATE", help="Where to keep checkpoints.")
    ] = None,
    patience: Annotated[
        float,
        Option(metavar="SECONDS", envvar="BYZWIRE_PATIENCE", min=0, help="How long to wait for a server."),
    ] = 300,
    metrics: Metrics = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", envvar="BYZWIRE_SET", help="Change a setting.")
    ] = None,
) -> None:
    """Be one worker. It may start before the server, and reconnects by itself."""
    from byzwire import joining
    from byzwire.common.settings.files import parse_component
    from byzwire.common.wire.transport import split_address
    from byzwire.worker import steps
    from byzwire.worker.attacks import ATTACKS

    split_address(server, "--server")
    credentials = _keys(keys, insecure)
    chosen = parse_component(attack, ATTACKS, "--attack") if attack else None
    settings = _settings(file, overrides)
    signalled = joining.join(
        settings,
        ids,
        server,
        keys=credentials,
        shard=data,
        attack=chosen,
        state=state,
        patience=patience,
        metrics=metrics,
    )
    status = INTERRUPTED if signalled else 0
    if steps.of_this_process().computing:
        os._exit(status)  # An orderly exit would wait for the step, whose result nobody wants.
    raise typer.Exit(status)


@app.command()
def keys(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to make.")],
    hosts: Annotated[
        list[str] | None, Option("--host", metavar="NAME", help="A name or address by which workers call.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Make a TLS certificate, and one token per worker."""
    from byzwire.common.keys import CERTIFICATE
    from byzwire.keygen import make_keys

    workers = _settings(file, overrides).workers
    make_keys(out, workers, hosts or [])
    print(f"Made keys for {workers} workers in {out}. The server needs the whole folder.")
    print(f"Give worker N only {CERTIFICATE} and worker-N.token.")


@app.command()
def predict(
    folder: RunDir,
    data: Annotated[str, Argument(metavar="DATA", help="A data file, with or without labels.")],
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's, as a CSV file.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Print a trained model's prediction for each row, in the data's own labels."""
    from byzwire.prediction import Predictor, write_predictions

    write_predictions(Predictor(folder, trust_code=trust_code), data, sys.stdout, probabilities=probabilities)


@app.command()
def sweep(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="The sweep's folder. Finished cells are not run again.")],
    network: Annotated[bool, Option("--network", help="Run each cell over gRPC, not in simulation.")] = False,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Cells at once; by default one a core.")
    ] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Run the cells on this Dask cluster.")] = None,
    overrides: Overrides = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on in --out though the grid has lost cells.")
    ] = False,
) -> None:
    """Run every combination of the file's [grid]."""
    from byzwire import display
    from byzwire.studies import sweep
    from byzwire.studies.trials import tally

    progress = partial(display.counter, "cell")
    try:
        trials = sweep.sweep(
            file, out, overrides or (), progress, network=network, jobs=jobs, dask=dask, resume=resume
        )
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to go on.")
        raise typer.Exit(INTERRUPTED) from None
    print(f"{tally(trials)}. The table is {out / sweep.RESULTS}; for figures, run `byzwire report` on {out}.")
    if failed := [trial for trial in trials if trial.summary["status"] == "failed"]:
        raise RunError(f"{failed[0].name}: {failed[0].summary['reason']}; repeat the command to try it again")


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of runs or of sweeps.")],
    pdf: Annotated[bool, Option("--pdf", help="Save the figures as PDF, not as PNG.")] = False,
    target: Annotated[
        float | None, Option(min=0, help="The squared gradient norm to count the bytes to.")
    ] = None,
) -> None:
    """Write a page of figures and tables into the first folder."""
    from byzwire.studies.report import report

    print(f"Wrote {report(folders, 'pdf' if pdf else 'png', target)}")


@app.command()
def audit(
    folder: RunDir,
    radius: Annotated[
        float, Option(help="The most by which a feature may change, as a share of its range.")
    ] = 0.1,
    budget: Annotated[int, Option(min=1, help="Queries for each attack on each example.")] = 10_000,
    examples: Annotated[int, Option(min=1, max=100_000, help="How many test rows to take.")] = 50,
    attacks: Annotated[
        list[str] | None, Option("--attack", metavar="NAME", help="A name or a TOML table; by default all.")
    ] = None,
    targeted: Annotated[
        bool, Option("--targeted", help="Aim each example at another class, at random.")
    ] = False,
    target: Annotated[str | None, Option(metavar="LABEL", help="Aim every example at this class.")] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Examples, in the place of the run's test rows.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, a folder in RUN_DIR.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    trust_code: TrustCode = False,
) -> None:
    """Measure how easily a trained model is fooled by someone who can only query it."""
    from byzwire import display
    from byzwire.blackbox.command import audit_run

    with display.counter("attempt") as progress:
        text = audit_run(
            folder,
            out,
            progress,
            data=data,
            count=examples,
            radius=radius,
            budget=budget,
            attacks=attacks or None,
            targeted=targeted,
            target=target,
            seed=seed,
            trust_code=trust_code,
        )
    print(text)


@app.command()
def health(server: Address, keys: KeysFolder = None, insecure: Insecure = False) -> None:
    """Ask a server whether it is serving, by gRPC's health protocol."""
    from byzwire.common.keys import CERTIFICATE
    from byzwire.common.wire.health import require_serving
    from byzwire.common.wire.transport import split_address

    split_address(server, "--server")
    credentials = _keys(keys, insecure)
    require_serving(server, credentials.read(CERTIFICATE) if credentials else None)
    print("serving")


@app.command()
def compose(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to make.")],
    server_rate: Annotated[
        str | None, Option(metavar="RATE", help="Cap the server's link: 100mbit, or OUT/IN as 1gbit/100mbit.")
    ] = None,
    worker_rate: Annotated[
        str | None, Option(metavar="RATE", help="Cap each worker's link likewise.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="PATTERN", help="The workers' private files, as in shards/part-{id}.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write a docker compose project: a container per worker, with Prometheus and Grafana."""
    from byzwire.containers.project import write_project

    write_project(settings := _settings(file, overrides), out, server_rate, worker_rate, data)
    extras = " --build-arg 'EXTRAS=[torch]'" * (settings.model.kind == "torch")
    print(f"Wrote {out}. Start it there with `docker compose up`, and watch at http://127.0.0.1:3000.")
    print(f"First build its image, in a clone: docker build -f docker/Dockerfile -t byzwire:local{extras} .")


def _settings(file: Path, overrides: list[str] | None) -> "Settings":
    from byzwire.common.settings.files import load
    from byzwire.worker.attacks import ATTACKS

    return load(file, ATTACKS, overrides or ())


def _keys(folder: Path | None, insecure: bool) -> "Keys | None":
    from byzwire.common.keys import Keys

    if folder and insecure:
        raise InputError("give --keys or --insecure, not both")
    if not folder and not insecure:
        raise InputError(
            "give --keys DIR (made by `byzwire keys`), or --insecure to use neither TLS nor tokens"
        )
    return Keys(folder) if folder else None


def _new_folder(file: Path) -> Path:
    stem = f"{file.stem}-{datetime.now():%Y%m%d-%H%M%S}"
    return next(path for n in count(1) if not (path := Path("runs", stem + f"-{n}" * (n > 1))).exists())


def _conclude(summary: dict[str, Any], job: "Job") -> None:
    from byzwire import display

    print(display.summary_text(summary, job.settings, job.out), flush=True)
    if summary["status"] == "interrupted":
        print("To continue, repeat the command with --resume and this folder as --out.")
        raise typer.Exit(INTERRUPTED)
    if summary["status"] != "finished":
        raise RunError(summary["reason"])


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the progress bar redirects it.
        with suppress(OSError):
            sys.stderr.write(f"{'warning: ' * (record.levelno >= logging.WARNING)}{self.format(record)}\n")


@contextmanager
def reporting() -> Iterator[None]:
    """Set up a process of the command line: its log, and the message and exit status of an error."""
    os.environ.update(environment.with_defaults())
    logging.getLogger("byzwire").addHandler(_Log())
    logging.getLogger("byzwire").setLevel(logging.INFO)
    try:
        yield
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        print(f"error: out of memory: {str(error) or 'the limit was reached'}", file=sys.stderr)
        sys.exit(1)


def main() -> None:
    with reporting():
        app()
