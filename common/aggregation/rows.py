"""The rows that a stage or a rule works on: some of the matrix's, or means of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, Protocol, Self

import numpy as np

from byzwire.common.aggregation import tiles
from byzwire.common.aggregation.sorting import band_network, sorting_network
from byzwire.common.numerics import DType, Floats, Indices, cores, kernel
from byzwire.common.numerics.cores import Result

_TILE_COLUMNS = 768
_LINE_BYTES = 64
_FLOAT64 = np.dtype(np.float64)
_NO_NETWORK = np.empty((0, 2), np.int64)
_NO_MEANS = np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0)


class PackedRows(Protocol):
    """A matrix that is kept in a shorter form, and is never unpacked whole."""

    shape: tuple[int, int]
    dtype: DType

    def windows(self, sources: Indices, span: tiles.Span, unit: int) -> Iterator[tuple[Floats, int, int]]:
        """Matrices whose rows `sources` start with the columns from `first` to `end`, with those two."""


Matrix = Floats | PackedRows


class NotFiniteError(ArithmeticError):
    """A row holds NaN or Inf."""


def _require(finite: bool) -> None:
    if not finite:
        raise NotFiniteError


@lru_cache(maxsize=64)
def _band(count: int, drop: int) -> tuple[Indices, Floats]:
    weights = np.zeros(count)
    weights[drop : count - drop] = 1 / (count - 2 * drop)
    return band_network(count, drop, count - drop) if drop else _NO_NETWORK, weights


@kernel
def distances_from(gram: Floats) -> Floats:
    """The squared distances between rows that have these inner products."""
    out = np.empty(gram.shape)
    for i in range(len(gram)):
        for j in range(len(gram)):
            out[i, j] = max(gram[i, i] + gram[j, j] - 2 * gram[i, j], 0.0)
    return out


@kernel
def _add(total: Floats, part: Floats) -> Floats:
    """Without NumPy's warning on an overflow, after which `gram` scales the rows and asks again."""
    return total + part


@dataclass(slots=True)
class Rows:
    """A lazy view: making one costs nothing, and each question asked of it is one pass over the matrix."""

    matrix: Matrix
    recipe: tiles.Recipe
    count: int

    @classmethod
    def of(cls, matrix: Matrix, present: Indices) -> Self:
        return cls(matrix, tiles.Recipe(present, *_NO_MEANS), present.size)

    def means(self, members: Indices, size: int, factors: Floats | None = None) -> "Rows":
        """The means of consecutive groups of `size` members. The last group may be short."""
        sources, bounds, earlier, scales = self.recipe
        ends = np.arange(earlier.size + size, earlier.size + members.size + size, size)
        ends[-1] = earlier.size + members.size
        members = members + (sources.size + bounds.size - 1 - self.count)
        scales = np.concatenate((scales, np.ones(ends.size) if factors is None else factors))
        recipe = tiles.Recipe(
            sources, np.concatenate((bounds, ends)), np.concatenate((earlier, members)), scales
        )
        return Rows(self.matrix, recipe, ends.size)

    def scaled(self, factors: Floats) -> "Rows":
        if not self._plain:
            return self.means(np.arange(self.count), 1, factors)
        bounds = np.arange(self.count + 1)
        return Rows(self.matrix, tiles.Recipe(self.recipe.sources, bounds, bounds[:-1], factors), self.count)

    def only(self, members: Indices) -> "Rows":
        return self.of(self.matrix, self.recipe.sources[members]) if self._plain else self.means(members, 1)

    def to_array(self) -> Floats:
        self.lengths()  # Raises on a row that is not finite.
        return np.array([self.row(index) for index in range(self.count)])

    def mean_of(self, members: Indices) -> Floats:
        return self.only(np.sort(members)).central_mean(drop=0)

    def median(self) -> Floats:
        return self.central_mean(drop=(self.count - 1) // 2)

    def mean_around_median(self, kept: int) -> Floats:
        """Per column, the mean of the `kept` values nearest the median. Ties go to the smaller."""
        out = np.empty(self.matrix.shape[1], self.matrix.dtype)
        self._each_block(tiles.mean_around_median, out, sorting_network(self.count), (self.count, kept))
        return out

    def clamp(self, vector: Floats, kept: int) -> None:
        """Per column, bring `vector` as near to the median as the nearest `kept` values all are."""
        self._each_block(tiles.clamp, vector, sorting_network(self.count), (self.count, kept))

    def lengths(self, centre: Floats | None = None) -> Floats:
        """The distance of each row from `centre`, or from zero."""
        origin = np.zeros(self.matrix.shape[1], self.matrix.dtype) if centre is None else centre

        def part(span: tiles.Span) -> Floats:
            out, tile = np.zeros(self.count), self._rows_tile()
            for matrix, columns, at in self._windows(span):
                _require(tiles.offset_lengths(matrix, self.recipe, columns, tile, origin[at:], out))
            return out

        return reduce(np.hypot, self._blocks(part))

    def weighted_sum(self, weights: Floats) -> Floats:
        return self._sum(_NO_NETWORK, weights)

    def row(self, index: int) -> Floats:
        if self._plain and isinstance(self.matrix, np.ndarray):
            return np.array(self.matrix[self.recipe.sources[index]])
        return self.weighted_sum((np.arange(self.count) == index).astype(float))

    def central_mean(self, drop: int) -> Floats:
        """Per column, the mean of what is left without the `drop` smallest and the `drop` largest values."""
        return self._sum(*_band(self.count, drop))

    def gram(self) -> tuple[Floats, Floats]:
        """The inner products of the rows about a robust centre, in some common unit.

        Also returns a factor per row, which is 1 unless the row lies over 1e90 times farther out than most.
        The products are then those of that row drawn in toward the centre by its factor.
        """
        factors = np.ones(self.count)
        gram = self._gram(factors)
        if self.matrix.dtype.itemsize == 4:  # Products of float32 values always fit in float64.
            return gram, factors
        squares = gram.diagonal()
        shifts = np.where(squares < 1e-200, 600, np.where(squares < 1e200, 0, -600))
        if shifts.any():
            gram = self._gram(np.ldexp(1.0, shifts))
        lengths = np.sqrt(gram.diagonal())
        exponents = np.where(lengths > 0, np.frexp(lengths)[1] - shifts, -2000)
        typical = np.sort(exponents)[(self.count - 1) // 2]
        excess = np.maximum(exponents - typical - 300, 0)
        powers = -shifts - typical - excess
        return np.ldexp(gram, powers[:, None] + powers), np.ldexp(1.0, -excess)

    def distances(self) -> Floats:
        """The squared distances between the rows, in some common unit."""
        return distances_from(self.gram()[0])

    @property
    def _plain(self) -> bool:
        return self.recipe.bounds.size == 1

    def _tile(self, height: int, dtype: DType) -> Floats:
        """Scratch rows that start on cache lines, without which wide SIMD runs at half its speed."""
        if self.matrix.shape[1] <= _TILE_COLUMNS:
            return np.zeros((height, self.matrix.shape[1]), dtype)
        spare = np.zeros(height * _TILE_COLUMNS + _LINE_BYTES, dtype)
        start = -spare.ctypes.data % _LINE_BYTES // dtype.itemsize
        return spare[start : start + height * _TILE_COLUMNS].reshape(height, -1)

    def _rows_tile(self) -> Floats:
        return self._tile(self.recipe.sources.size + self.recipe.bounds.size - 1, self.matrix.dtype)

    def _blocks(self, work: Callable[[tiles.Span], Result]) -> list[Result]:
        return cores.by_blocks(work, self.recipe.sources.size, self.matrix.shape[1], _TILE_COLUMNS)

    def _windows(self, span: tiles.Span) -> Iterable[tuple[Floats, tiles.Span, int]]:
        """Arrays that hold the columns of `span`, each with its own span, and the column where it starts."""
        if isinstance(self.matrix, np.ndarray):
            return [(self.matrix, span, 0)]
        windows = self.matrix.windows(self.recipe.sources, span, _TILE_COLUMNS)
        return ((window, (0, end - first), first) for window, first, end in windows)

    def _each_block(self, work: Callable[..., bool], out: Floats, *arguments: Any) -> None:
        def part(span: tiles.Span) -> None:
            tile = self._rows_tile()
            for matrix, columns, at in self._windows(span):
                _require(work(matrix, self.recipe, columns, tile, *arguments, out[at:]))

        self._blocks(part)

    def _sum(self, network: Indices, weights: Floats) -> Floats:
        out = np.empty(self.matrix.shape[1], self.matrix.dtype)
        sources, bounds, members, factors = self.recipe
        if not network.size and (self._plain or members.size == bounds.size - 1 == self.count):
            sources, shares = (sources, weights) if self._plain else (sources[members], weights * factors)

            def part(span: tiles.Span) -> bool:
                windows = self._windows(span)
                return all(tiles.plain_sum(rows, sources, own, shares, out[at:]) for rows, own, at in windows)

            if all(self._blocks(part)):
                return out
        # Also after a sum that was not finite, which may be mere rounding.
        self._each_block(tiles.weighted_sum, out, network, weights)
        return out

    def _gram(self, scales: Floats) -> Floats:
        middle, padded = (self.count - 1) // 2, -(-self.count // 4) * 4
        network = band_network(self.count, middle, middle + 1)

        def part(span: tiles.Span) -> Floats:
            out, scratch = np.zeros((padded, padded)), (self._rows_tile(), self._tile(padded, _FLOAT64))
            for matrix, columns, _ in self._windows(span):
                _require(tiles.centred_gram(matrix, self.recipe, columns, *scratch, network, scales, out))
            return out

        return np.ascontiguousarray(reduce(_add, self._blocks(part))[: self.count, : self.count])
