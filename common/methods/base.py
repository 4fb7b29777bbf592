"""What a method is: its settings, and the parts that it composes from them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, ClassVar, Literal, Self, cast

from pydantic import Field, model_validator

from byzwire.common.components import AnyCase, BadKeyError, Component, UserFunction, blaming, setting
from byzwire.common.compression import COMPRESSORS
from byzwire.common.compression.base import BaseCompressor, Sparsifier
from byzwire.common.compression.plain import Identity
from byzwire.common.errors import InputError
from byzwire.common.methods.parts import Optimiser, Parts
from byzwire.common.methods.schedules import SCHEDULES, Schedule

AnyCompressor = Annotated[BaseCompressor, COMPRESSORS.validator, Field(validate_default=True)]


class Method(Component):
    """The base of every method. Declare its settings as fields, and define `parts`."""

    LOCAL_STEPS: ClassVar[bool] = False  # Then its points have ids, by which a worker shows what it holds.

    name: str
    step: Annotated[Annotated[float, Field(gt=0)] | Literal["auto"], AnyCase] = setting(
        "auto", "The length of the server's step, or `auto` with a built-in model."
    )
    uplink: AnyCompressor = setting("top-k", "The compressor of what the workers send.")
    downlink: AnyCompressor = setting("identity", "The compressor of what the server sends.")
    schedule: Annotated[Schedule, SCHEDULES.validator] = setting(Schedule(), "Multiplies the step, by round.")
    weight_decay: float = setting(0.0, "Each step also multiplies x by 1 - step * this.", ge=0)

    @abstractmethod
    def parts(self) -> Parts: ...

    @model_validator(mode="after")
    def _compressors_suit_it(self) -> Self:
        with blaming(self.name, InputError):
            if not all(isinstance(link, BaseCompressor) for link in (self.uplink, self.downlink)):
                raise TypeError("annotate `uplink` and `downlink` as byzwire.AnyCompressor")
            if not isinstance(parts := self.parts(), Parts):
                raise TypeError(f"a method gives byzwire.Parts, not {type(parts).__name__}")
        if not parts.downlink.compresses and not isinstance(self.downlink, Identity):
            mend = "give its parts downlink=Ef21Downlink()" if self.reference else "use byz-ef21-bc"
            raise BadKeyError("downlink", f"{self.title} broadcasts densely; remove this, or {mend}")
        if parts.uplink.needs_unbiased and not self.uplink.unbiased:
            problem = f"{self.title} needs an unbiased compressor; use rand-k, or byz-ef21 with top-k"
            raise BadKeyError("uplink", problem)
        return self

    @property
    def steps_per_round(self) -> int:
        return 1

    def width(self, dim: int) -> int:
        """The length of a row, and of the vectors on the wire."""
        return dim

    def omega(self, dim: int) -> float:
        return 1 / self.uplink.alpha(self.width(dim)) - 1

    @property
    def has_sparse_rows(self) -> bool:
        """Whether the rows are mostly zeros, so that few of them share any one coordinate."""
        return isinstance(self.uplink, Sparsifier) and not self.parts().uplink.keeps_rows

    @property
    def needs_rows(self) -> bool:
        """Whether a default depends on the number of rows that a worker holds."""
        return False

    def resolve(self, dim: int, rows: int) -> Self:
        """Fill in the derived settings, where a worker holds `rows` rows of data."""
        uplink = self.uplink.resolve(self.width(dim), "method.uplink")
        return self.updated(uplink=uplink, downlink=self.downlink.resolve(self.width(dim), "method.downlink"))

    def with_local_rate(self, rates: Mapping[str, float]) -> Self:
        """Fill in the learning rate of any local steps, from the model's default for each optimiser."""
        return self

    def step_share(self, dim: int, workers: int) -> float:
        """The automatic step, as a multiple of 1/L. This one suits EF21."""
        if type(self.parts().optimiser) is not Optimiser:
            raise InputError('method.step: "auto" cannot know what suits this optimiser; give a number')
        # A coordinate waits about 1/alpha rounds on each link. Top-K sends what matters sooner.
        links = (self.uplink, self.downlink)
        return 1 / (1 + sum((1 / link.alpha(dim) - 1) * (1 if link.unbiased else 1 / 3) for link in links))

    def step_gain(self, flattening: Callable[[], float]) -> float:
        """What else multiplies the automatic step: by default, how far the curvature falls in training."""
        return flattening()


class Stochastic(Method):
    """A method on minibatch gradients."""

    uplink: AnyCompressor = setting("identity")
    batch: int = setting(32, "The rows in a minibatch.", ge=1)

    def step_share(self, dim: int, workers: int) -> float:
        return 1 / (1 + 4 * self.omega(dim) / workers)


class FunctionMethod(UserFunction, Method):
    """A user's function that gives the parts."""

    def parts(self) -> Parts:
        return cast(Parts, self.call())
