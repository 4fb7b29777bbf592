"""`byzwire.TrainerCallback`: a script that uses transformers' Trainer, as one site of a run."""

import atexit
import logging
from contextlib import ExitStack
from typing import Any

import transformers

from byzwire.common.data.labels import key_of
from byzwire.common.errors import InputError
from byzwire.integrations.options import site_options
from byzwire.integrations.site import Site
from byzwire.proto.byzwire_pb2 import Description

log = logging.getLogger(__name__)


class _LabelledSite(Site):
    """Sites that numbered their classes differently would train one head at cross purposes."""

    labels: list[str]

    def _match(self, description: Description) -> None:
        super()._match(description)
        theirs = list(description.classes)
        if theirs and [*map(key_of, self.labels)] != [*map(key_of, theirs)]:
            raise InputError(
                "number the labels as the server does, and say so to from_pretrained by "
                f"id2label={dict(enumerate(theirs))}"
            )


class TrainerCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Makes a Trainer one site of a run, which it joins when training begins.

    Training stops when the run is over. If it ends sooner, the site waits for the final model.

    Args:
        address: The server's, as HOST:PORT.
        options: The keywords of `byzwire.join`, such as `id` and `keys`.
    """

    def __init__(self, address: str, **options: Any) -> None:
        self._options = site_options(address, **options)
        self._loss: dict[str, float] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if args.world_size > 1:
            raise InputError("a site is one process, so the other ranks would not get the shared values")
        model, site = given["model"], _LabelledSite(given["model"], self._options)
        site.labels = [
            str(label) for _, label in sorted(getattr(getattr(model, "config", None), "id2label", {}).items())
        ]
        with ExitStack() as held:
            self._site = held.enter_context(site)
            # So that the others need not wait for a site whose script has failed.
            atexit.register(site.__exit__, None, RuntimeError(), None)
            held.callback(atexit.unregister, site.__exit__)
            self._held = held.pop_all()
        if state.max_steps - state.global_step < (needed := (site.rounds - site.round) * site.local_steps):
            log.warning(
                "the run needs %d more steps of this site; to take part in all, raise max_steps", needed
            )
        control.should_training_stop = not site.running

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._loss = {name: value for name, value in given["logs"].items() if name == "loss"} or self._loss

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The Trainer tells its loss only when it logs, so it is made to just before each exchange.
        control.should_log |= (state.global_step + 1) % self._site.local_steps == 0
        try:
            control.should_training_stop |= not self._site.step(**self._loss)
            self._loss = {}
        except BaseException as error:
            self._held.__exit__(type(error), error, error.__traceback__)
            raise

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        with self._held:
            self._site.wait()
