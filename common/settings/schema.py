"""The keys of an experiment file, and the checks that need no data."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from byzwire.common.aggregation import LINKS
from byzwire.common.aggregation.base import Link
from byzwire.common.aggregation.chain import MAX_ROWS, Chain
from byzwire.common.aggregation.clamp import Clamp
from byzwire.common.component import AnyCase, BadKeyError, Component, Section
from byzwire.common.data.section import DataSection
from byzwire.common.errors import InputError
from byzwire.common.methods import METHODS
from byzwire.common.methods.base import Method
from byzwire.common.models import MODELS
from byzwire.common.models.base import Model

DEFAULT_CHAIN = ("arc", "clamp", "nnm", "trimmed-mean")

Seconds = Annotated[float, Field(gt=0, le=1e7)]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _attack(value: Any, info: ValidationInfo) -> Any:
    """Attacks are the worker's business, so whoever loads the file hands their table in."""
    assert info.context is not None
    return info.context["attacks"].parse(value, info)


class Defense(Section):
    tolerate: int | None = Field(default=None, ge=0, le=MAX_ROWS)
    chain: Annotated[
        list[Annotated[Link, LINKS.validator]], Field(max_length=8), BeforeValidator(_listed)
    ] = Field(default_factory=lambda: [LINKS.parse(name) for name in DEFAULT_CHAIN])
    accept_dense: bool = False

    def links_for(self, method: Method) -> list[Link]:
        """The default chain has no clamp for sparse rows, whose every coordinate it would hold at zero."""
        if "chain" in self.model_fields_set or not method.has_sparse_rows:
            return self.chain
        return [link for link in self.chain if not isinstance(link, Clamp)]

    def tolerance(self, chain: Chain, workers: int) -> int:
        return chain.default_tolerance(workers) if self.tolerate is None else self.tolerate


class Attackers(Section):
    count: int = Field(default=1, ge=0, le=MAX_ROWS)
    attack: Annotated[Component, BeforeValidator(_attack)]


class Settings(Section):
    seed: int = Field(default=0, ge=0, lt=2**63)
    rounds: int = Field(default=1000, ge=1, le=10**9)
    workers: int = Field(default=16, ge=1, le=MAX_ROWS)
    precision: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    eval_every: int | None = Field(default=None, ge=1)
    checkpoint_every: int | None = Field(default=None, ge=1)
    round_timeout: Seconds = 60.0
    grace: float | None = Field(default=None, ge=0, le=1e7)
    join_timeout: Seconds = 60.0
    target_grad_norm_sq: float | None = Field(default=None, ge=0)

    data: DataSection | None = None
    model: Annotated[Model, MODELS.validator] = Field(default_factory=lambda: MODELS.parse({}))
    method: Annotated[Method, METHODS.validator] = Field(default_factory=lambda: METHODS.parse({}))
    defense: Defense = Defense()
    attackers: Annotated[list[Attackers], BeforeValidator(_listed)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.honest < 1:
            raise BadKeyError("attackers", f"they take all {self.workers} ids; leave one worker honest")
        if self.data and self.data.model_fields_set and not self.needs_data:
            raise BadKeyError("data", f"the {self.model.kind} model takes no data; remove this section")
        try:
            chain = Chain(self.defense.chain)
            chain.require(self.workers, self.defense.tolerance(chain, self.workers))
        except InputError as error:
            raise BadKeyError("defense.chain", str(error)) from None
        if (self.defense.tolerate or 0) >= self.workers:
            raise BadKeyError("defense.tolerate", f"it must be less than the {self.workers} workers")
        return self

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
        return self.workers - sum(group.count for group in self.attackers)

    def groups(self) -> list[tuple[range, Component]]:
        """The ids and the attack of each group of attackers."""
        groups, first = [], self.honest
        for group in self.attackers:
            groups.append((range(first, first + group.count), group.attack))
            first += group.count
        return [group for group in groups if group[0]]

    def as_table(self, *, exclude_unset: bool = False) -> dict[str, Any]:
        """Plain values, from which the loader makes equal settings."""
        return self.model_dump(serialize_as_any=True, exclude_none=True, exclude_unset=exclude_unset)
