"""Each compressor from a vector to bytes and back, against NumPy or torch; and the attacks against ByzFL."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from inputs import ODD_KINDS, byzfl, table
from timing import best_ms, header, row

import byzwire
from byzwire.common.components import State
from byzwire.common.compression import COMPRESSORS
from byzwire.common.config.reading import parse_component
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.settings import load
from byzwire.worker.attacks import ATTACKS
from byzwire.worker.attacks.base import Turn
from byzwire.worker.attacks.honest_view import HonestView

CASES = [(300, ""), (47_236, ""), (10**6, ""), (11 * 10**6, ""), *((10**6, kind) for kind in ODD_KINDS)]
RNG = np.random.default_rng(0)


def sparse_trip(vector, indices, values):
    """The peers send their indices as they are, which takes three times the bytes."""
    data = indices.astype(np.uint32).tobytes(), values.tobytes()
    return np.frombuffer(data[0], np.uint32), np.frombuffer(data[1], values.dtype)


def partitioned(vector, k):
    return np.argpartition(np.abs(vector), -k)[-k:]


def top_k(vector, k, pick=partitioned):
    indices = np.sort(pick(vector, k))
    return sparse_trip(vector, indices, vector[indices])


def torch_top_k(vector, k):
    return top_k(
        vector, k, lambda vector, k: torch.from_numpy(vector).abs().topk(k, sorted=False).indices.numpy()
    )


def bfloat16_top_k(vector, k):
    indices = np.sort(partitioned(vector, k))
    halves = torch.from_numpy(vector[indices]).bfloat16().view(torch.int16).numpy()
    return torch.from_numpy(sparse_trip(vector, indices, halves)[1].copy()).view(torch.bfloat16).float()


def rand_k(vector, k):
    sent, _ = (
        np.sort(np.random.default_rng(1).choice(vector.size, k, replace=False, shuffle=False)) for _ in "up"
    )
    return np.frombuffer(vector[sent].tobytes(), vector.dtype)


def qsgd(vector, _):
    blocks = np.pad(vector, (0, -vector.size % 256)).reshape(-1, 256)
    norms = np.linalg.norm(blocks, axis=1, keepdims=True) + 1e-30
    codes = (7 + 7 / norms * blocks + RNG.random(blocks.shape, np.float32)).astype(np.uint8)
    data = np.frombuffer((codes[:, :128] | codes[:, 128:] << 4).tobytes(), np.uint8).reshape(-1, 128)
    return (np.hstack([data & 15, data >> 4]) - np.float32(7)) * (norms / 7)


def natural(vector, _):
    mantissa, exponent = np.frexp(vector)
    exponent += RNG.random(vector.size, np.float32) < 2 * abs(mantissa) - 1
    data = exponent.astype(np.int8).tobytes(), np.packbits(vector < 0)
    return np.ldexp(
        0.5 - np.unpackbits(data[1], count=vector.size).astype(vector.dtype), np.frombuffer(data[0], np.int8)
    )


def sign(vector, _):
    mean, data = abs(vector).mean(), np.packbits(vector < 0).tobytes()
    return mean - 2 * mean * np.unpackbits(np.frombuffer(data, np.uint8), count=vector.size)


def gspar(vector, k):
    chances = abs(vector)
    for _ in range(3):
        free = chances < 1
        chances = np.minimum(1, chances * ((k - vector.size + free.sum()) / ((chances * free).sum() + 1e-30)))
    indices = np.flatnonzero(RNG.random(vector.size, np.float32) < chances)
    return sparse_trip(vector, indices, vector[indices] / chances[indices])


PEERS = {
    "top-k": ({"ratio": 0.01}, [top_k, torch_top_k]),
    "top-k, bfloat16": ({"ratio": 0.01, "values": "bfloat16"}, [bfloat16_top_k]),
    "rand-k": ({"ratio": 0.01}, [rand_k]),
    "gspar": ({"ratio": 0.01}, [gspar]),
    "qsgd": ({}, [qsgd]),
    "natural": ({}, [natural]),
    "sign": ({}, [sign]),
}


def cell(ours, *theirs):
    ours = best_ms(ours)
    return f"{ours:.3g}" + (f" ({min(map(best_ms, theirs)) / ours:.1f}x)" if theirs else "")


def round_trip(link, vector):
    return link.from_bytes(link.to_bytes(link.contract(vector, 1), vector.size), vector.size, vector.dtype, 1)


def compressors():
    vectors = [table(d, kind) for d, kind in CASES]
    header("Compressor", *(f"{d:,} {kind}".strip() for d, kind in CASES))
    for title, (options, peers) in PEERS.items():
        link = COMPRESSORS.parse({"name": title.partition(",")[0], **options})
        trips = (partial(round_trip, link.resolve(vector.size, ""), vector) for vector in vectors)
        row(
            title,
            *(
                cell(trip, *(partial(peer, v, v.size // 100) for peer in peers))
                for trip, v in zip(trips, vectors, strict=True)
            ),
        )
    header("byzwire.top_k against np.argpartition", "ms", "Target")
    for d, target in [(10**6, "2x"), (10**7, "4x")]:
        row(
            f"1% of {d:,}",
            cell(*(partial(work, table(d), d // 100) for work in (byzwire.top_k, partitioned))),
            target,
        )


def attacks():
    theirs, rules = byzfl("attacks"), byzfl("aggregators")
    chain = rules.TrMean(3), [rules.NNM(3)], 3
    peers = {
        "alie": theirs.ALittleIsEnough(),
        "ipm": theirs.InnerProductManipulation(),
        "min-max": None,
        "min-sum": None,
        '{ name = "alie", z = "optimal" }': theirs.Optimal_ALittleIsEnough(*chain),
    }
    plan = Experiment(load({"defense": {"tolerate": 3}, "model": {"kind": "quadratic", "dim": 1}})).plan
    asked, sizes = Broadcast(0, None), (300, 47_236, 10**6)
    header("An attack's goal, from 13 rows", *(f"{d:,}" for d in sizes))
    for name, peer in peers.items():
        attack, cells = parse_component(name, ATTACKS, ""), []
        for rows in (table((13, d)) for d in sizes):
            algorithms = [SimpleNamespace(state=State(g=one)) for one in rows]
            ours = lambda: attack.goal(Turn(asked, None, plan, HonestView(algorithms), None))  # noqa: B023, E731
            cells.append(cell(ours, *[partial(peer, rows)] if peer else []))
        row(name, *cells)


if __name__ == "__main__":
    compressors()
    attacks()
