"""The aggregation rules and Top-K as plain functions on arrays."""

from collections.abc import Mapping, Sequence
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.aggregation.chain import MAX_ROWS, Chain
from byzwire.common.aggregation.rows import NotFiniteError
from byzwire.common.compression.top_k import largest
from byzwire.common.config.reading import parse_section
from byzwire.common.config.schema import DEFAULT_CHAIN, Defense
from byzwire.common.errors import InputError
from byzwire.common.numerics import Floats, Indices, Streams

PartName = str | Mapping[str, Any]

_KNOWN: dict[str, tuple[Chain, int]] = {}
_MOST_KNOWN = 256
_NATIVE_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


def aggregate(
    vectors: ArrayLike,
    chain: PartName | Sequence[PartName] = DEFAULT_CHAIN,
    tolerate: int | None = None,
    seed: int = 0,
) -> Floats:
    """One vector from many, in float32 for float32 input, and otherwise in float64.

    Args:
        vectors: An (n, d) array. A row with NaN or Inf counts as faulty.
        chain: Stages and then a rule, each a name or a dict, as in `defense.chain`.
        tolerate: How many of the rows may be anything; by default just under a quarter.
        seed: Drives the stages that draw, such as bucketing.
    """
    matrix = _floats(vectors, "vectors")
    if matrix.ndim != 2 or not matrix.size or len(matrix) > MAX_ROWS:
        raise InputError(f"vectors: expected shape (n, d) with 1 to {MAX_ROWS} rows, not {matrix.shape}")
    if not 0 <= index(seed) < 2**63:
        raise InputError(f"seed: expected 0 to 2**63 - 1, not {seed}")
    count, secret = len(matrix), Streams.from_seed(index(seed))
    text = repr((chain, tolerate, count))  # On a small matrix, reading the names takes longer than the rule.
    if text not in _KNOWN:
        parts, tolerate = _chain(chain, tolerate, count)
        if parts.built_in and len(_KNOWN) < _MOST_KNOWN:
            _KNOWN[text] = parts, tolerate
    else:
        parts, tolerate = _KNOWN[text]
    try:
        return parts(matrix, np.arange(count), tolerate, secret, 0)
    except NotFiniteError:
        present = np.flatnonzero([np.isfinite(row).all() for row in matrix])
    faulty = parts.faulty_among(present.size, count, tolerate, illegal=count - present.size)
    if count - present.size > tolerate or faulty is None:
        raise InputError(f"{count - present.size} rows hold NaN or Inf, and tolerate is {tolerate}")
    return parts(matrix, present, faulty, secret, 0)


def _chain(names: PartName | Sequence[PartName], tolerate: int | None, count: int) -> tuple[Chain, int]:
    defense = parse_section(Defense, {"chain": names, "tolerate": tolerate})
    chain = Chain(defense.chain)
    chain.require(count, tolerate := defense.tolerance(chain, count))
    return chain, tolerate


def top_k(vector: ArrayLike, k: int) -> tuple[Indices, Floats]:
    """The ascending indices and the values of the `k` largest magnitudes in `vector`. Of ties, the first."""
    values = _floats(vector, "vector")
    if values.ndim != 1 or values.size >= 2**31:
        raise InputError(f"vector: expected one dimension of under 2**31 values, not shape {values.shape}")
    if not 0 <= index(k) <= values.size:
        raise InputError(f"k: expected 0 to {values.size}, not {k}")
    indices = largest(values, index(k)) if k else np.empty(0, np.int64)
    kept = values[indices]
    if np.isnan(kept).any():  # NaN ranks first, so any is among these.
        raise InputError("vector: it holds NaN, which has no magnitude")
    return indices, kept


def _floats(values: ArrayLike, name: str) -> Floats:
    if type(values) is np.ndarray and values.dtype in _NATIVE_FLOATS and values.flags.c_contiguous:
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name}: the rows differ in length") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name}: expected real numbers, not {array.dtype}")
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return np.asarray(array, np.float32 if single else np.float64, order="C")
