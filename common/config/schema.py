"""The keys of an experiment file, and the checks that need no data."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from byzwire.common.aggregation import AGGREGATORS
from byzwire.common.aggregation.base import Aggregator
from byzwire.common.aggregation.chain import MAX_ROWS, Chain
from byzwire.common.aggregation.coordinatewise import Clamp
from byzwire.common.components import AnyCase, BadKeyError, Section, derived, setting
from byzwire.common.components.section import name_spelling
from byzwire.common.data.section import DataSection
from byzwire.common.errors import InputError
from byzwire.common.methods import METHODS
from byzwire.common.methods.base import Method
from byzwire.common.methods.diloco import Diloco
from byzwire.common.models import MODELS
from byzwire.common.models.base import Model

DEFAULT_CHAIN = ("arc", "clamp", "nnm", "trimmed-mean")
LOOPS_OWN_KEYS = ("optimizer", "schedule", "batch")  # Those of [method] that a site's own loop decides.

Seconds = Annotated[float, Field(gt=0, le=1e7)]


Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)


class Defense(Section):
    tolerate: int = derived(
        "f, the workers that may do anything; under a quarter, or 1 of 3 or 4.", ge=0, le=MAX_ROWS
    )
    chain: Annotated[list[Annotated[Aggregator, AGGREGATORS.validator]], Field(max_length=8), Listed] = (
        setting(list(DEFAULT_CHAIN), "Any stages, and then one rule.", validate_default=True)
    )
    accept_dense: bool = setting(False, "Let any worker overwrite its row with a dense vector.")

    def chain_for(self, method: Method) -> list[Aggregator]:
        """The default chain has no clamp for sparse rows, whose every coordinate it would hold at zero."""
        if "chain" in self.model_fields_set or not method.has_sparse_rows:
            return self.chain
        return [part for part in self.chain if not isinstance(part, Clamp)]

    def tolerance(self, chain: Chain, workers: int) -> int:
        return chain.default_tolerance(workers) if self.tolerate is None else self.tolerate


class EarlyStopping(Section):
    figure: str = setting("validation_loss", "It picks the best model. Its name starts with `validation`.")
    goal: Annotated[Literal["min", "max"], AnyCase] | None = setting(
        None, "Whether less or more is better; it is known for a loss and an accuracy."
    )
    patience: int | None = setting(None, "Stop after so many evaluations with no new best.", ge=1)

    @model_validator(mode="after")
    def _is_no_test_figure(self) -> Self:
        if not self.figure.startswith("validation"):
            mend = "use validation_loss or validation_accuracy"
            raise BadKeyError(
                "figure", f"a model that is picked by the test set would flatter its score; {mend}"
            )
        if not self.goal and not self.figure.endswith(("loss", "accuracy")):
            raise BadKeyError("goal", f'say whether {self.figure} should be at its "min" or its "max"')
        return self

    def cost(self, figures: Mapping[str, float | None]) -> float:
        """The figure, signed so that less is better, or infinity if it was not measured."""
        if (value := figures.get(self.figure)) is None:
            return math.inf
        return value if (self.goal or ("min" if self.figure.endswith("loss") else "max")) == "min" else -value


class Settings(Section):
    """Those of the honest server and workers. Who attacks is added by `runtime/settings.py`."""

    seed: int = setting(0, "Drives the splits, the minibatches and the compressors.", ge=0, lt=2**63)
    rounds: int = setting(1000, "The steps to take, from round 0. For `huggingface`, 15.", ge=1, le=10**9)
    workers: int = setting(16, "Ids 0 to `workers - 1`, attackers included.", ge=1, le=MAX_ROWS)
    precision: Annotated[Literal["float32", "float64"], AnyCase] = setting("float32", "Of all the values.")
    eval_every: int = derived(
        "Rounds between evaluations; `rounds`/100, for `torch` /10, and for `huggingface` /5.", ge=1
    )
    checkpoint_every: Annotated[Annotated[int, Field(ge=1)] | Literal["auto"], AnyCase] = derived(
        "Rounds between checkpoints; a fifth of the run, within 100 to 1,000 steps. For `external`, `auto`."
    )
    round_timeout: Seconds = setting(60.0, "Seconds without progress, after which a worker is late.")
    grace: float | None = setting(None, "Seconds for the rest, once n - f have answered.", ge=0, le=1e7)
    join_timeout: Seconds = setting(
        60.0, "Seconds to wait for workers at the start, and for a quorum. For `huggingface`, 600."
    )
    target_grad_norm_sq: float | None = setting(None, "Stop at the first evaluation that reaches it.", ge=0)
    tensorboard: bool = setting(False, "Write the history for TensorBoard too. It needs that extra.")

    data: DataSection | None = None
    model: Annotated[Model, MODELS.validator] = Field({}, validate_default=True)
    method: Annotated[Method, METHODS.validator] = Field({}, validate_default=True)
    defense: Defense = Field({}, validate_default=True)
    early_stopping: EarlyStopping = Field({}, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_model(cls, table: Any) -> Any:
        model = table.get("model") if isinstance(table, dict) else None
        model = model if isinstance(model, dict) else {"kind": model}
        if not (kind := MODELS.members.get(str(name_spelling(model.get("kind"))))):
            return table
        defaults, method = kind.defaults(model), table.get("method", {})
        method = {"name": method} if isinstance(method, str) else method
        if (usual := defaults.get("method")) and isinstance(method, dict):
            is_usual = name_spelling(method.get("name", usual["name"])) == usual["name"]
            table = table | {"method": usual | method if is_usual else method}
        return defaults | table

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.model.EXTERNAL:
            self._suits_own_loops()
        elif self.checkpoint_every == "auto":
            raise BadKeyError("checkpoint_every", "`auto` is for an external model; give a number")
        if self.data and self.data.model_fields_set and not self.needs_data:
            raise BadKeyError("data", f"the {self.model.kind} model takes no data; remove this section")
        is_measured = self.model.EXTERNAL or (self.data and self.data.validation)
        if self.early_stopping.patience and not is_measured:
            raise BadKeyError("data.validation", "early stopping needs it, as it never goes by the test set")
        try:
            chain = Chain(self.defense.chain)
            chain.require(self.workers, self.defense.tolerance(chain, self.workers))
        except InputError as error:
            raise BadKeyError("defense.chain", str(error)) from None
        if (self.defense.tolerate or 0) >= self.workers:
            raise BadKeyError("defense.tolerate", f"it must be less than the {self.workers} workers")
        return self

    def why_not_own_loops(self) -> BadKeyError | None:
        if not isinstance(self.method, Diloco) or self.method.reference:
            return BadKeyError("method.name", "sites with loops of their own need byz-diloco")
        for key in ("uplink", "downlink"):
            if getattr(self.method, key).reference:
                return BadKeyError(
                    f"method.{key}", "a site runs no code that the server names; use a built-in"
                )
        return None

    def _suits_own_loops(self) -> None:
        if fault := self.why_not_own_loops():
            raise fault
        for key in LOOPS_OWN_KEYS:
            if self.method.as_table()[key] != Diloco.model_validate({}).as_table()[key]:
                raise BadKeyError(f"method.{key}", "each site's own loop decides that; remove it")

    @property
    def needs_data(self) -> bool:
        return self.model.DATA == "required" or (self.model.DATA == "optional" and self.data is not None)

    @property
    def private(self) -> bool:
        """Whether each worker must bring data of its own."""
        return self.needs_data and not (self.data and self.data.train)

    @property
    def honest(self) -> int:
        """How many workers are honest. They have the first ids."""
        return self.workers


AnySettings = TypeVar("AnySettings", bound=Settings)
