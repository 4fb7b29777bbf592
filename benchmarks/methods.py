"""The median round of every method, with its default compressors, on the network and simulated."""

from timing import header, row

import byzwire
from byzwire.common.methods import METHODS

SIZES = {300: 300, 47_236: 60, 10**6: 8}  # And the rounds at each.


def round_ms(name, dim, simulate):
    method = {"name": name} | {"spider": {"epsilon": 1e-9, "period": 10}}.get(name, {})
    method |= {"p": 0.01} if "marina" in name or "dasha" in name else {}
    settings = {
        "rounds": SIZES[dim],
        "eval_every": 1000,
        "model": {"kind": "quadratic", "dim": dim},
        "method": method,
        "defense": {"chain": ["nnm", "trimmed-mean"]},
    }
    return f"{1000 * byzwire.run(settings, simulate=simulate).summary['seconds']['median_round']:.3g}"


header("Method", *(f"d = {dim:,}" for dim in SIZES))
for name in METHODS.members:
    row(name, *(f"{round_ms(name, dim, False)} / {round_ms(name, dim, True)}" for dim in SIZES))
