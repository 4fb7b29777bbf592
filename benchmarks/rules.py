"""`byzwire.aggregate` against its best peer: ByzFL on NumPy or torch input, or plain NumPy or torch.

Usage: python benchmarks/rules.py [CHAIN...]
"""

import math
import sys
from functools import partial

import numpy as np
import torch
from inputs import ODD_KINDS, byzfl, table
from timing import best_ms, header, row

import byzwire

CASES = [(7, 300, ""), (16, 10**6, ""), (100, 47_236, ""), (7, 11 * 10**6, "")]
CASES += [(33, 47_236, kind) for kind in ["", *ODD_KINDS]]
THEIRS = byzfl("aggregators")


def sorted_median(rows):
    columns = np.ascontiguousarray(rows.T)
    columns.sort(axis=1)
    return (columns[:, (len(rows) - 1) // 2] + columns[:, len(rows) // 2]) / 2


def gram_distances(rows):
    gram = rows @ rows.T
    return gram.diagonal() + gram.diagonal()[:, None] - 2 * gram


def bulyan(f, rows):
    distances, left = gram_distances(rows), list(range(len(rows)))
    while len(left) > 2 * f:
        left.pop(
            np.sort(distances[np.ix_(left, left)])[:, 1 : max(2, len(left) - f - 1)].sum(axis=1).argmin()
        )
    return THEIRS.Meamed(0 if 4 * f >= len(rows) - 2 * f else 2 * f)(np.delete(rows, left, axis=0))


def peers(f):
    """ByzFL's links for each chain that it has."""
    return {
        "mean": [THEIRS.Average],
        "median": [THEIRS.Median],
        "trimmed-mean": [partial(THEIRS.TrMean, f)],
        "meamed": [partial(THEIRS.Meamed, f)],
        "geometric-median": [THEIRS.GeometricMedian],
        "krum": [partial(THEIRS.Krum, f)],
        "multi-krum": [partial(THEIRS.MultiKrum, f)],
        "centered-clipping": [THEIRS.CenteredClipping],
        "monna": [partial(THEIRS.MoNNA, f)],
        "mda": [partial(THEIRS.MDA, f)],
        "smea": [partial(THEIRS.SMEA, f)],
        "caf": [partial(THEIRS.CAF, f)],
        "arc clamp nnm trimmed-mean": [
            partial(THEIRS.ARC, f),
            partial(THEIRS.NNM, f),
            partial(THEIRS.TrMean, f),
        ],
        "nnm trimmed-mean": [partial(THEIRS.NNM, f), partial(THEIRS.TrMean, f)],
        "bucketing median": [partial(THEIRS.Bucketing, 2), THEIRS.Median],
        "arc mean": [partial(THEIRS.ARC, f), THEIRS.Average],
        "clip mean": [THEIRS.Clipping, THEIRS.Average],
    }


def peer_ms(chain, rows, f):
    if chain == "bulyan":
        return best_ms(partial(bulyan, f, rows))
    if chain in ("mda", "smea") and math.comb(len(rows), f) > 600:
        return None  # It would take minutes.

    def through(vectors):
        if chain.startswith(("arc", "clip")):  # These change their input.
            vectors = vectors.clone() if torch.is_tensor(vectors) else vectors.copy()
        for link in peers(f)[chain]:
            vectors = link()(vectors)

    forms = [partial(through, torch.from_numpy(rows))] + [partial(through, rows)] * (
        chain != "smea" or rows.size < 10**6
    )
    if chain == "median":
        forms += [partial(sorted_median, rows), partial(torch.median, torch.from_numpy(rows), 0)]
    return min(best_ms(form, warm=False) for form in forms)


def compare(chain, rows):
    f = min(3, len(rows) // 5) if chain in ("mda", "smea") else len(rows) // 5
    # Like ByzFL's, and like every round but the first, centered clipping is given its centre.
    names = {"name": chain, "start": "zero"} if chain == "centered-clipping" else chain.split()
    ours, theirs = best_ms(partial(byzwire.aggregate, rows, names, f)), peer_ms(chain, rows, f)
    return f"{ours:.3g}" + (f" ({theirs / ours:.1f}x)" if theirs else "")


def median_targets():
    header("Median", "ms", "Against np.median", "Against a transposed sort")
    for n, d, targets in [
        (16, 10**6, ("30x", "5x")),
        (64, 10**6, ("20x", "3x")),
        (256, 10**5, ("10x", "none")),
    ]:
        rows = table((n, d))
        ours = best_ms(partial(byzwire.aggregate, rows, "median"))
        theirs = best_ms(partial(np.median, rows, axis=0)), best_ms(partial(sorted_median, rows))
        row(
            f"{n} x {d:,}",
            f"{ours:.3g}",
            *(f"{ms / ours:.1f}x (target {t})" for ms, t in zip(theirs, targets, strict=True)),
        )


if __name__ == "__main__":
    chains = sys.argv[1:] or ["bulyan", *peers(0)]
    tables = [table((n, d), kind) for n, d, kind in CASES]
    header("Chain", *(f"{n} x {d:,} {kind}".strip() for n, d, kind in CASES))
    for chain in chains:
        row(chain, *(compare(chain, rows) for rows in tables))
    if not sys.argv[1:]:
        median_targets()
