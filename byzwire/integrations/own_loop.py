"""Between a user's model and the vectors of the rounds."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from byzwire.common.errors import InputError, RunError
from byzwire.common.models.external import sample_of, statistics_among
from byzwire.common.numerics import Array, Floats, ParameterSpec, long_kernel
from byzwire.common.wire.figures import MOST_FIGURES
from byzwire.integrations.tensors import Tensors, holds_floats, read
from byzwire.proto.byzwire_pb2 import Description

_MOST_NAMED = 8

log = logging.getLogger(__name__)


def _is_like(tensor: object, sample: Sequence[float]) -> bool:
    """Loosely, since one of them may have been rounded to bfloat16."""
    own = sample_of(read(tensor))
    return len(own) == len(sample) and np.allclose(own, sample, 0.01, 1e-6, equal_nan=True)


def require_same_tensors(tensors: Tensors, description: Description) -> None:
    named, problems = tensors.named(), []
    for tensor in description.tensors:
        name, shape = tensor.name, tuple(tensor.shape)
        if name not in named:
            problems.append(f"`{name}` is missing here")
        elif (own := tuple(np.shape(named[name]))) != shape:
            problems.append(f"`{name}` has shape {own} here, and {shape} on the server")
        elif not holds_floats(named[name]):
            problems.append(f"`{name}` is not of floating point here")
    shared = {id(named[tensor.name]) for tensor in description.tensors if tensor.name in named}
    extra = (name for name in tensors.trained() if id(named[name]) not in shared)
    problems += [f"`{name}` is trained here, but the server does not share it" for name in extra]
    for tensor in description.frozen:
        if tensor.name in named and not _is_like(named[tensor.name], tensor.sample):
            problems.append(
                f"the frozen `{tensor.name}` has other values here; load the same weights or seed"
            )
    if problems:
        more = [f"and {len(problems) - _MOST_NAMED} more"] if len(problems) > _MOST_NAMED else []
        raise InputError(f"this site's model is not the server's: {'; '.join(problems[:_MOST_NAMED] + more)}")


@long_kernel
def _add_difference(error: Floats, start: Floats, end: Floats, memory: float) -> tuple[bool, bool]:
    """Whether the result is finite, and whether there was any difference."""
    finite, changed, kept = True, False, error.dtype.type(memory)
    for j in range(error.size):
        error[j] = kept * error[j] + (start[j] - end[j])
        finite &= abs(error[j]) < np.inf
        changed |= start[j] != end[j]
    return finite, changed


class ModelLoop:
    """The site's model, as the `OwnLoop` of its worker. It keeps no copy of the model."""

    def __init__(self, tensors: Tensors, parameters: ParameterSpec) -> None:
        self._tensors, self._parameters = tensors, parameters
        self._noted: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])  # A sum and a count.
        self._trained = ParameterSpec(
            {name: shape for name, shape in parameters.shapes.items() if name not in parameters.statistics},
            parameters.dtype,
        )
        # A tied tensor may be shared under several names. As in `load_state_dict`, the last one counts.
        named = tensors.named()
        last = {id(tensor): name for name, tensor in named.items() if name in parameters.shapes}
        self._source = {name: last[id(named[name])] for name in parameters.shapes}
        local = statistics_among(named)  # A server that leaves these out means each site to have its own.
        rest = (
            name for name, t in named.items() if id(t) not in last and name not in local and holds_floats(t)
        )
        self._unshared = {name: sample_of(read(named[name])) for name in rest}
        self.may_lose_arrays = not tensors.is_module  # As `w = w - step` does, if w came from the dict.

    def read_into(self, x: Floats) -> None:
        named = self._tensors.named()
        with np.errstate(over="ignore"):
            for name, view in self._parameters.views(x).items():
                view[...] = read(named[name])

    def write(self, x: Floats) -> None:
        views = self._parameters.views(x)
        self._tensors.write({name: views[name] for name in self._source.values()})

    def add_change(self, x: Floats, error: Floats, memory: float) -> None:
        named, points, errors = self._tensors.named(), self._parameters.views(x), self._trained.views(error)
        self._require_the_rest_unchanged(named)
        unchanged = []
        for name in points:
            end = self._read(named, name)
            if name in errors:
                # The model started at its own rounding of the point, which is no change of its making.
                start = points[self._source[name]]
                start = start.astype(end.dtype).astype(x.dtype) if end.itemsize < x.itemsize else start
                finite, changed = _add_difference(errors[name].ravel(), start.ravel(), _flat(end, x), memory)
                unchanged += [] if changed else [name]
            else:
                finite = bool(np.isfinite(_flat(end, x)).all())
            if not finite:
                error[:] = 0
                self.write(x)
                raise RunError(
                    f"`{name}` holds NaN or Inf, so nothing was sent, and the model is back at the shared "
                    "values; lower the learning rate, or clip the gradients"
                )
        if unchanged and self.may_lose_arrays:
            log.warning(
                "these arrays did not change in this site's first round: %s. If it trains them, change them "
                "in place, or assign them back to the model's dict before each step",
                ", ".join(unchanged[:_MOST_NAMED]),
            )
        self.may_lose_arrays = False

    def _require_the_rest_unchanged(self, named: Mapping[str, object]) -> None:
        """Else the sites' models would drift apart, and the saved one would be none of them."""
        trained = self._tensors.trained()
        for name, sample in self._unshared.items():
            if name in trained or (name in named and not _is_like(named[name], sample)):
                raise InputError(
                    f"`{name}` changes here, but the server does not share it. Give byzwire.serve the "
                    "module's state_dict() to share all; or to keep a buffer local, make it persistent=False"
                )

    def statistics(self) -> Floats:
        named, parameters = self._tensors.named(), self._parameters
        names = (name for name in parameters.shapes if name in parameters.statistics)
        return np.concatenate([self._read(named, name).astype(parameters.dtype).ravel() for name in names])

    def note(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            if math.isfinite(value) and (name in self._noted or len(self._noted) < MOST_FIGURES):
                self._noted[name][0] += value
                self._noted[name][1] += 1

    def figures(self) -> dict[str, float]:
        """The mean of each since the last exchange."""
        means = {name: total / count for name, (total, count) in self._noted.items()}
        self._noted.clear()
        return means

    def _read(self, named: Mapping[str, object], name: str) -> Array:
        shape = self._parameters.shapes[name]
        if name not in named or (values := read(named[name])).shape != shape:
            raise InputError(f"`{name}` has changed since this site joined; it must keep its shape {shape}")
        return values


def _flat(values: Array, like: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.require(values, like.dtype, ["C", "W"]).ravel()
