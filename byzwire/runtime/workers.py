"""Making the workers of one process, honest or not."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from byzwire.common.errors import InputError
from byzwire.common.storage.checkpoints import CheckpointStore
from byzwire.runtime.experiment import Experiment
from byzwire.worker.attacks.attacker import Attacker
from byzwire.worker.attacks.base import BaseAttack
from byzwire.worker.attacks.honest_view import HonestView, Shadow
from byzwire.worker.participant import Participant


def make_workers(
    experiment: Experiment,
    ids: Sequence[int],
    store: Callable[[int], CheckpointStore | None] = lambda _: None,
    attack: BaseAttack | None = None,
    *,
    in_order: bool = False,
) -> list[Participant]:
    """`attack` overrides the experiment's. If all answer here `in_order`, attackers need no shadow."""
    plan, loss, settings = experiment.plan, experiment.task.loss, experiment.settings
    attacks = {worker: own for group, own in settings.groups() for worker in group}
    attacks = {worker: chosen for worker in ids if (chosen := attack or attacks.get(worker))}
    made = {w: Participant(plan, w, loss(w), store(w)) for w in ids if w not in attacks}
    honest = [worker for worker in range(settings.honest) if worker not in attacks]
    watching = {w for w, chosen in attacks.items() if chosen.watches(len(honest), private=experiment.private)}
    view, shadows = HonestView([]), []
    blind = view
    if watching and in_order:
        view = HonestView([made[worker].algorithm for worker in honest])
    elif watching:
        view = Shadow(shadows := [plan.worker_algorithm(loss(w), w) for w in honest])
    for w, chosen in attacks.items():  # An attacker holds all of the data.
        made[w] = Attacker(plan, w, loss(None), store(w), chosen, view if w in watching else blind)
    if plan.method.LOCAL_STEPS:
        with suppress(InputError):  # A worker that lacks the file of `model.init` gets a snapshot instead.
            first = experiment.first_values()
            for algorithm in [*shadows, *(participant.algorithm for participant in made.values())]:
                algorithm.hold(first)
    return [made[worker] for worker in ids]
