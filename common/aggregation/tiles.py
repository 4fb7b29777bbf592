"""The kernels behind every rule. They walk the n x d matrix once, a cache-sized tile of columns at a time.

The stages before a rule are replayed inside each tile, so no n x d temporary exists. A Recipe describes
them: the tile's first rows are the matrix's rows `sources`, and each later row is the mean of earlier
ones, or a multiple of one. The stages are never multiplied into one matrix, because two huge rows that
cancel in a bucket would then no longer cancel exactly.

Each kernel works on the columns of `span`, which is (first, end). It returns False, with its output unusable,
if it read a value that is not finite.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from byzwire.common.numerics import Floats, Indices, kernel, long_kernel, reduction

Span = tuple[int, int]


class Recipe(NamedTuple):
    sources: Indices
    bounds: Indices  # Mean number r is over the tile rows members[bounds[r] : bounds[r + 1]].
    members: Indices
    factors: Floats  # A row with one member is that member times factors[r].


@kernel
def _clip(value: Any, limit: Any) -> Any:
    value = value if value < limit else limit
    return value if value > -limit else -limit


@kernel
def _mean_into(tile: Floats, target: int, members: Indices, width: int) -> None:
    """Each term is weighted before it is added, so that only rounding can overflow, and that is clipped."""
    w, zero, limit = tile.dtype.type(1 / members.size), tile.dtype.type(0), np.finfo(tile.dtype).max
    first, last = members[0], members.size - 1
    for at in range(1, max(2, members.size), 4):  # Four more a pass; those past the end weigh nothing.
        a, b = members[min(at, last)], members[min(at + 1, last)]
        c, d = members[min(at + 2, last)], members[min(at + 3, last)]
        wa, wb = w if at <= last else zero, w if at + 1 <= last else zero
        wc, wd = w if at + 2 <= last else zero, w if at + 3 <= last else zero
        for j in range(width):
            more = (wa * tile[a, j] + wb * tile[b, j]) + (wc * tile[c, j] + wd * tile[d, j])
            tile[target, j] = _clip(more + (w * tile[first, j] if at == 1 else tile[target, j]), limit)


@kernel
def _load(matrix: Floats, recipe: Recipe, start: int, width: int, tile: Floats) -> bool:
    sources, bounds, members, factors = recipe
    limit = np.finfo(tile.dtype).max
    finite = True
    for r in range(sources.size):
        source = sources[r]
        for j in range(width):
            value = matrix[source, np.uint64(start + j)]
            tile[r, j] = value
            finite &= abs(value) <= limit
    for r in range(bounds.size - 1):
        target, first, factor = sources.size + r, members[bounds[r]], factors[r]
        if bounds[r + 1] - bounds[r] > 1:
            _mean_into(tile, target, members[bounds[r] : bounds[r + 1]], width)
        elif factor == 1:
            for j in range(width):
                tile[target, j] = tile[first, j]
        else:
            for j in range(width):
                tile[target, j] = factor * tile[first, j]
    return finite


@kernel
def _sort(tile: Floats, network: Indices, width: int) -> None:
    """Without the added zero, LLVM stores only where `a` loses, by a masked store that is slow on AMD."""
    zero = tile.dtype.type(0)
    for step in range(network.shape[0]):
        low, high = network[step, 0], network[step, 1]
        for j in range(width):
            a, b = tile[low, j] + zero, tile[high, j]
            tile[low, j] = a if a < b else b
            tile[high, j] = b if a < b else a


@long_kernel
def weighted_sum(
    matrix: Floats, recipe: Recipe, span: Span, tile: Floats, network: Indices, weights: Floats, out: Floats
) -> bool:
    """Run the comparators of `network` on the last rows of the tile, then add them up in float64."""
    rows = tile[tile.shape[0] - weights.size :]
    total = np.empty(tile.shape[1])
    limit = float(np.finfo(tile.dtype).max)
    for start in range(span[0], span[1], tile.shape[1]):
        width = min(tile.shape[1], span[1] - start)
        if not _load(matrix, recipe, start, width, tile):
            return False
        _sort(rows, network, width)
        for j in range(width):
            total[j] = 0.0
        for r in range(weights.size):
            weight = weights[r]
            if weight != 0:
                for j in range(width):
                    total[j] += weight * rows[r, j]
        for j in range(width):
            out[np.uint64(start + j)] = _clip(total[j], limit)
    return True


@long_kernel
def plain_sum(matrix: Floats, sources: Indices, span: Span, weights: Floats, out: Floats) -> bool:
    """weighted_sum where no row needs making or sorting, straight from the matrix.

    A value that is not finite spoils its column's sum, even with no weight.
    """
    total, limit, finite = np.empty(min(2048, span[1] - span[0])), float(np.finfo(out.dtype).max), True
    kind, last = out.dtype.type, sources.size - 1
    rough = True
    for weight in weights:
        rough &= weight == 0 or abs(weight) > 1e-30
    for start in range(span[0], span[1], total.size):
        width = min(total.size, span[1] - start)
        for j in range(width):
            total[j] = 0.0
        for r in range(0, sources.size, 4):  # Four rows a pass; those past the end weigh nothing.
            a, b = matrix[sources[r], start:], matrix[sources[min(r + 1, last)], start:]
            c, d = matrix[sources[min(r + 2, last)], start:], matrix[sources[min(r + 3, last)], start:]
            wa, wb = weights[r], weights[r + 1] if r < last else 0.0
            wc, wd = weights[r + 2] if r + 1 < last else 0.0, weights[r + 3] if r + 2 < last else 0.0
            if rough:  # The weights fit the matrix's own type, in which four terms cost half as much.
                va, vb, vc, vd = kind(wa), kind(wb), kind(wc), kind(wd)
                for j in range(width):
                    total[j] += (va * a[j] + vb * b[j]) + (vc * c[j] + vd * d[j])
            else:
                for j in range(width):
                    total[j] += (wa * a[j] + wb * b[j]) + (wc * c[j] + wd * d[j])
        for j in range(width):
            finite &= abs(total[j]) < np.inf
            out[np.uint64(start + j)] = _clip(total[j], limit)
    return finite


@long_kernel
def mean_around_median(
    matrix: Floats, recipe: Recipe, span: Span, tile: Floats, network: Indices, sizes: Span, out: Floats
) -> bool:
    """`network` sorts the last `count` rows, so the `kept` values nearest the median are neighbours."""
    count, kept = sizes
    rows, half = tile[tile.shape[0] - count :], tile.dtype.type(0.5)
    total, median, first = np.empty(tile.shape[1]), np.empty_like(tile[0]), np.empty(tile.shape[1], np.int32)
    limit, share = float(np.finfo(tile.dtype).max), 1 / kept
    for start in range(span[0], span[1], tile.shape[1]):
        width = min(tile.shape[1], span[1] - start)
        if not _load(matrix, recipe, start, width, tile):
            return False
        _sort(rows, network, width)
        for j in range(width):
            total[j], first[j] = 0.0, 0
            median[j] = half * rows[(count - 1) >> 1, j] + half * rows[count >> 1, j]
        for r in range(count - kept):
            for j in range(width):
                first[j] += half * rows[r, j] + half * rows[r + kept, j] < median[j]
        for r in range(count):
            for j in range(width):
                total[j] += share * rows[r, j] if r - kept < first[j] <= r else 0.0
        for j in range(width):
            out[np.uint64(start + j)] = _clip(total[j], limit)
    return True


@long_kernel
def clamp(
    matrix: Floats, recipe: Recipe, span: Span, tile: Floats, network: Indices, sizes: Span, out: Floats
) -> bool:
    """`network` sorts the last `count` rows, so the `kept` values nearest the median are neighbours."""
    count, kept = sizes
    rows, zero, half = tile[tile.shape[0] - count :], tile.dtype.type(0), tile.dtype.type(0.5)
    median, radius = np.empty_like(tile[0]), np.empty_like(tile[0])
    for start in range(span[0], span[1], tile.shape[1]):
        width = min(tile.shape[1], span[1] - start)
        if not _load(matrix, recipe, start, width, tile):
            return False
        _sort(rows, network, width)
        for j in range(width):
            median[j], radius[j] = half * rows[(count - 1) >> 1, j] + half * rows[count >> 1, j], np.inf
        for r in range(count - kept + 1):
            for j in range(width):
                below, above = median[j] - rows[r, j], rows[r + kept - 1, j] - median[j]
                radius[j] = min(radius[j] + zero, max(below, above))  # The zero is as in _sort.
        for j in range(width):  # A bound that overflows is no bound.
            at = np.uint64(start + j)
            out[at] = max(min(out[at], median[j] + radius[j]), median[j] - radius[j])
    return True


@reduction
def _rough_square_of_offset(row: Floats, centre: Floats) -> float:
    """In the matrix's own type, so it may overflow or vanish."""
    total = row.dtype.type(0)
    for j in range(centre.size):
        offset = row[j] - centre[j]
        total += offset * offset
    return np.float64(total)


@reduction
def _square_of_offset(row: Floats, centre: Floats, scale: float) -> float:
    total = 0.0
    for j in range(centre.size):
        total += _scaled_offset(row[j], centre[j], scale) ** 2
    return total


@kernel
def _scaled_offset(value: float, centre: float, scale: float) -> float:
    """Apart from the sum, so that its order of operations stands."""
    return scale * (0.5 * value - 0.5 * centre)


@long_kernel
def offset_lengths(
    matrix: Floats, recipe: Recipe, span: Span, tile: Floats, centre: Floats, out: Floats
) -> bool:
    """The lengths of the last rows less `centre`, in the zeroed `out`, at any scale."""
    rows, plain = tile[tile.shape[0] - out.size :], recipe.bounds.size == 1
    for start in range(span[0], span[1], tile.shape[1] * (1 + 7 * plain)):
        width = min(tile.shape[1] * (1 + 7 * plain), span[1] - start)
        if not plain and not _load(matrix, recipe, start, width, tile):
            return False
        for r in range(out.size):
            row = matrix[recipe.sources[r], start:] if plain else rows[r]
            scale, part = 1.0, centre[start : start + width]
            square = _rough_square_of_offset(row, part)
            if not (1e-25 < square < 1e35 if tile.itemsize == 4 else 1e-200 < square < 1e200):
                scale = 1.0 if tile.itemsize == 4 else 2.0**600 if square < 1 else 2.0**-600
                square = 4 * _square_of_offset(row, part, scale)
                if not square < np.inf:
                    return False
            out[r] = math.hypot(out[r], math.sqrt(square) / scale)
    return True


@reduction
def _add_products(rows: Floats, width: int, out: Floats) -> None:
    """Add rows @ rows.T to the upper triangle of `out`, in blocks of 4 x 4 that stay in registers."""
    for a in range(0, rows.shape[0], 4):
        for b in range(a, rows.shape[0], 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for j in range(width):
                y0, y1, y2, y3 = rows[b, j], rows[b + 1, j], rows[b + 2, j], rows[b + 3, j]
                x0, x1, x2, x3 = rows[a, j], rows[a + 1, j], rows[a + 2, j], rows[a + 3, j]
                s00, s01, s02, s03 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2, s03 + x0 * y3
                s10, s11, s12, s13 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2, s13 + x1 * y3
                s20, s21, s22, s23 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2, s23 + x2 * y3
                s30, s31, s32, s33 = s30 + x3 * y0, s31 + x3 * y1, s32 + x3 * y2, s33 + x3 * y3
            sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
            for place in range(16):
                out[a + (place >> 2), b + (place & 3)] += sums[place]


@long_kernel
def centred_gram(
    matrix: Floats,
    recipe: Recipe,
    span: Span,
    tile: Floats,
    centred: Floats,
    network: Indices,
    scales: Floats,
    out: Floats,
) -> bool:
    """The float64 inner products of scale * (row - centre)/2, in the zeroed `out`.

    The centre is the lower median of each column, which `network` puts in place. Huge rows cannot drag it
    away, so they cannot cancel the distances between the others. `out` is padded to a multiple of 4.
    """
    count = scales.size
    rows = tile[tile.shape[0] - count :]
    for start in range(span[0], span[1], tile.shape[1]):
        width = min(tile.shape[1], span[1] - start)
        if not _load(matrix, recipe, start, width, tile):
            return False
        for r in range(count):
            for j in range(width):
                centred[r, j] = 0.5 * rows[r, j]
        _sort(rows, network, width)
        for r in range(count):
            scale = scales[r]
            for j in range(width):
                centred[r, j] = scale * (centred[r, j] - 0.5 * rows[(count - 1) >> 1, j])
        _add_products(centred, width, out)
    for a in range(count):
        for b in range(a):
            out[a, b] = out[b, a]
    return True
