"""`byzwire.minimize`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.auditing.descent import Descent, Root, scaling_by
from byzwire.common.config.reading import parse_section
from byzwire.common.errors import InputError, RunError
from byzwire.common.numerics import Floats


@dataclass(frozen=True)
class Minimum:
    x: Floats  # The best point that was visited.
    value: float
    queries: int
    history: list[tuple[int, float]]  # For each point visited, the queries so far and its value.


def minimize(
    function: Callable[[Floats], ArrayLike],
    x0: ArrayLike,
    *,
    budget: int = 10_000,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    target: float = -math.inf,
    hessian: ArrayLike | None = None,
    seed: int = 0,
    **options: Any,
) -> Minimum:
    """Minimise a function from its values alone.

    Args:
        function: Takes a batch of points shaped like `x0`, and gives a value for each.
        x0: The point to start from.
        budget: It stops before a batch that would pass so many queries.
        bounds: The points that it visits stay within (low, high); its probes may lie a few `mu` outside.
        target: It stops at this value.
        hessian: A fixed H, or its diagonal.
        seed: Drives every draw.
        options: The settings of the descent, such as `method` and `step`.
    """
    descent, start = parse_section(Descent, options), np.array(x0, float)
    if not start.size or not np.isfinite(start).all() or budget < 1:
        raise InputError("x0 must hold finite numbers, and the budget must be at least 1")
    low, high = (np.broadcast_to(side, start.shape).ravel() for side in bounds or (-np.inf, np.inf))
    if not (low <= high).all():
        raise InputError("bounds: give (low, high), with low at most high")
    root = np.asarray if hessian is None else _fixed_root(np.array(hessian, float), start.size, descent)

    def project(x: Floats) -> Floats:
        return np.asarray(x.clip(low, high))

    search = descent.search(project(start.ravel()), project, np.random.default_rng(seed), root)
    points, queries, history = next(search), 0, []
    best, least = points[0], math.inf
    while queries + len(points) <= budget and least > target:
        values = np.array(function(points.reshape(-1, *start.shape).copy()), float).ravel()
        if values.size != len(points):
            raise InputError(
                f"the function gave {values.size} values for {len(points)} points; give one each"
            )
        if not np.isfinite(values).all():
            raise RunError(f"the function is not finite after {queries} queries; lower `step` or `mu`")
        queries += len(points)
        if len(points) == 1 and (project(points[0]) == points[0]).all():
            history.append((queries, float(values[0])))
            best, least = (points[0], float(values[0])) if values[0] < least else (best, least)
        points = search.send(values)
    return Minimum(best.reshape(start.shape), least, queries, history)


def _fixed_root(hessian: Floats, size: int, descent: Descent) -> Root:
    if descent.method != "plain" or hessian.shape not in ((size,), (size, size)):
        raise InputError(f'hessian: it is for method "plain", and has shape ({size},) or ({size}, {size})')
    values, vectors = (hessian, None) if hessian.ndim == 1 else np.linalg.eigh(hessian)
    if not (values > 0).all():
        raise InputError("hessian: it must be positive definite")
    scale = scaling_by(values)
    return scale if vectors is None else lambda rows: scale(rows) @ vectors.T
