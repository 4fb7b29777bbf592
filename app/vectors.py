"""The aggregation rules and Top-K as plain functions on arrays."""

from collections.abc import Mapping, Sequence
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.aggregation.chain import MAX_ROWS, Chain
from byzwire.common.aggregation.rows import NotFiniteError
from byzwire.common.arrays import Floats, Indices
from byzwire.common.compressors.top_k import largest
from byzwire.common.errors import InputError
from byzwire.common.settings.files import parse_section
from byzwire.common.settings.schema import DEFAULT_CHAIN, Defense
from byzwire.common.streams import Streams

LinkName = str | Mapping[str, Any]

_KNOWN: dict[str, tuple[Chain, int]] = {}
_MOST_KNOWN = 256


def aggregate(
    vectors: ArrayLike,
    chain: LinkName | Sequence[LinkName] = DEFAULT_CHAIN,
    tolerate: int | None = None,
    seed: int = 0,
) -> Floats:
    """Aggregate the rows of an (n, d) array, up to `tolerate` of which may be anything, into shape (d,).

    A row with NaN or Inf counts as one of those. `tolerate` defaults to just under a quarter of the rows,
    and `seed` drives bucketing. The result is float32 for float32 input, and otherwise float64.
    """
    table = _floats(vectors, "vectors")
    if table.ndim != 2 or not table.size or len(table) > MAX_ROWS:
        raise InputError(f"vectors: expected shape (n, d) with 1 to {MAX_ROWS} rows, not {table.shape}")
    if not 0 <= index(seed) < 2**63:
        raise InputError(f"seed: expected 0 to 2**63 - 1, not {seed}")
    count, secret = len(table), Streams.from_seed(index(seed))
    text = repr((chain, tolerate, count))  # On a small table, reading the names takes longer than the rule.
    if text not in _KNOWN:
        links, tolerate = _chain(chain, tolerate, count)
        if links.built_in and len(_KNOWN) < _MOST_KNOWN:
            _KNOWN[text] = links, tolerate
    else:
        links, tolerate = _KNOWN[text]
    try:
        return links(table, np.arange(count), tolerate, secret, 0)
    except NotFiniteError:
        present = np.flatnonzero([np.isfinite(row).all() for row in table])
    faulty = links.faulty_among(present.size, count, tolerate, illegal=count - present.size)
    if count - present.size > tolerate or faulty is None:
        raise InputError(f"{count - present.size} rows hold NaN or Inf, and tolerate is {tolerate}")
    return links(table, present, faulty, secret, 0)


def _chain(names: LinkName | Sequence[LinkName], tolerate: int | None, count: int) -> tuple[Chain, int]:
    defense = parse_section(Defense, {"chain": names, "tolerate": tolerate})
    chain = Chain(defense.chain)
    chain.require(count, tolerate := defense.tolerance(chain, count))
    return chain, tolerate


def top_k(vector: ArrayLike, k: int) -> tuple[Indices, Floats]:
    """The ascending indices, and the values, of the k largest magnitudes. Ties go to the lower index."""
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
    if (
        type(values) is np.ndarray
        and values.dtype.char in "fd"
        and values.dtype.isnative
        and values.flags.c_contiguous
    ):
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name}: the rows differ in length") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name}: expected real numbers, not {array.dtype}")
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return np.asarray(array, np.float32 if single else np.float64, order="C")
