"""The methods, transcribed from their pseudocode in float64 NumPy, with NNM and the trimmed mean."""

import numpy as np

from support import twins


class Problem:
    """Logistic regression with the nonconvex regulariser and no intercept, split contiguously."""

    def __init__(self, features, labels, workers, f, seed, strength, step, k, batch, p):
        self.shards = list(
            zip(np.array_split(features, workers), np.array_split(2 * labels - 1, workers), strict=True)
        )
        self.n, self.d = workers, features.shape[1]
        self.f, self.seed, self.strength, self.step, self.k, self.batch, self.p = (
            f,
            seed,
            strength,
            step,
            k,
            batch,
            p,
        )

    def grad(self, i, x, rows=slice(None)):
        a, y = (part[rows] for part in self.shards[i])
        return -(y / (1 + np.exp(y * (a @ x)))) @ a / len(y) + self.strength * x / (1 + x**2) ** 2

    def grads(self, x):
        return np.array([self.grad(i, x) for i in range(self.n)])

    def delta(self, i, t, new, old):
        return self.sample(i, t, new) - self.sample(i, t, old)

    def sample(self, i, t, x):
        rows = twins.subset(twins.key(self.seed, twins.MINIBATCH, i, t), len(self.shards[i][1]), self.batch)
        return self.grad(i, x, rows)

    def samples(self, t, x):
        return np.array([self.sample(i, t, x) for i in range(self.n)])

    def qs(self, rows, t):
        return np.array([self.q(row, i, t) for i, row in enumerate(rows)])

    def heads(self, t):
        return twins.uniform(twins.key(self.seed, twins.COIN, 0, t), 1)[0] < self.p

    def q(self, v, i, t):
        kept = twins.subset(twins.key(self.seed, twins.UPLINK, i, t), self.d, self.k)
        return np.where(np.isin(np.arange(self.d), kept), v * self.d / self.k, 0)

    def c(self, v):
        return np.where(np.isin(np.arange(self.d), twins.top_k(v, self.k)), v, 0)

    def aggregate(self, g):
        return twins.trimmed_mean(twins.nnm(g, self.f), self.f)


def marina(s, x, rounds, second=False):
    g = s.grads(x)
    for t in range(1, rounds):
        total = s.aggregate(g)
        x, old = x - s.step * total, x
        for i in range(s.n):
            if s.heads(t):
                g[i] = s.grad(i, x)
            else:
                g[i] = (g[i] if second else total) + s.q(s.delta(i, t, x, old), i, t)
    return x - s.step * s.aggregate(g)


def dasha_page(s, x, rounds):
    g, h = s.grads(x), s.grads(x)
    a = 1 / (2 * (s.d / s.k - 1) + 1)
    for t in range(1, rounds):
        x, old = x - s.step * s.aggregate(g), x
        for i in range(s.n):
            new = s.grad(i, x) if s.heads(t) else h[i] + s.delta(i, t, x, old)
            g[i] += s.q(new - h[i] - a * (g[i] - h[i]), i, t)
            h[i] = new
    return x - s.step * s.aggregate(g)


def ef21(s, x, rounds, bidirectional=False):
    g, w = s.grads(x), x
    for _ in range(1, rounds):
        x = x - s.step * s.aggregate(g)
        w = w + s.c(x - w) if bidirectional else x
        for i in range(s.n):
            g[i] += s.c(s.grad(i, w) - g[i])
    return x - s.step * s.aggregate(g)


def ef21_sgdm(s, x, rounds):
    v = g = s.samples(0, x)
    w = x
    for t in range(1, rounds):
        x = x - s.step * s.aggregate(g)
        w = w + s.c(x - w)
        v = 0.9 * v + 0.1 * s.samples(t, w)
        g = g + [s.c(row) for row in v - g]
    return x - s.step * s.aggregate(g)


def dm21(s, x, rounds):
    """The example in examples/own-method."""
    v = u = g = s.samples(0, x)
    for t in range(1, rounds):
        x = x - s.step * s.aggregate(g)
        v = 0.7 * v + 0.3 * s.samples(t, x)
        u = 0.7 * u + 0.3 * v
        g = g + [s.c(row) for row in u - g]
    return x - s.step * s.aggregate(g)


def sgd(s, x, rounds):
    v = g = s.samples(0, x)
    for t in range(1, rounds):
        x = x - s.step * s.aggregate(g)
        v = 0.5 * v + 0.5 * s.samples(t, x)
        g = s.qs(v, t)
    return x - s.step * s.aggregate(g)


def diana(s, x, rounds):
    h = g = s.samples(0, x)
    for t in range(1, rounds):
        x = x - s.step * s.aggregate(g)
        q = s.qs(s.samples(t, x) - h, t)
        g, h = h + q, h + q * s.k / s.d
    return x - s.step * s.aggregate(g)


def spider(s, x, rounds):
    old = v = None
    for t in range(rounds):
        v = v + s.qs(s.samples(t, x) - s.samples(t, old), t) if t % 5 else s.grads(x)
        total = s.aggregate(v)
        x, old = x - s.step / 10 * total / np.linalg.norm(total), x
    return x


def ecq_sgd(s, x, rounds):
    c, h = s.samples(0, x), 0
    for t in range(1, rounds):
        x = x - s.step * s.aggregate(c)
        c = s.qs(s.samples(t, x) + 0.9 * s.k / s.d * h, t)
        h = 0.9 * h + s.samples(t, x) - c
    return x - s.step * s.aggregate(c)


def double_squeeze(s, x, rounds):
    errors = error = 0
    for t in range(rounds):
        v = s.samples(t, x) + errors
        c = np.where(v < 0, -1, 1) * abs(v).mean(axis=1, keepdims=True) if t else v
        errors, total = v - c, s.aggregate(c) + error
        x, error = x - s.step * s.c(total), total - s.c(total)
    return x


TRANSCRIPTIONS = {
    "byz-ef21-sgdm": ef21_sgdm,
    "sgd": sgd,
    "diana": diana,
    "spider": spider,
    "ecq-sgd": ecq_sgd,
    "double-squeeze": double_squeeze,
    "byz-vr-marina": marina,
    "byz-vr-marina-2": lambda *arguments: marina(*arguments, second=True),
    "byz-dasha-page": dasha_page,
    "byz-ef21": ef21,
    "byz-ef21-bc": lambda *arguments: ef21(*arguments, bidirectional=True),
}
