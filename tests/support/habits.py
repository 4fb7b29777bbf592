"""Modules, losses and Datasets as people write them, for one task: is the first number above 0?"""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ROWS = 120
POINTS = np.random.default_rng(0).uniform(-1, 1, (ROWS, 2)).astype(np.float32)
POINTS[:, 0] += 0.3 * np.sign(POINTS[:, 0])
LABELS = (POINTS[:, 0] > 0).astype(int)
IDS = np.random.default_rng(0).integers(0, 10, (ROWS, 4)) + 10 * LABELS[:, None]


class Wrapped(nn.Module):
    """A linear layer, whose outputs `finish` hands out."""

    def __init__(self, finish, outputs=2):
        super().__init__()
        self.layer, self.finish = nn.Linear(2, outputs), finish

    def forward(self, x):
        return self.finish(self.layer(x))


@dataclass
class Output:
    hidden: torch.Tensor
    logits: torch.Tensor


def one():
    return nn.Linear(2, 1)


def two():
    return nn.Linear(2, 2)


def squeezed():
    return Wrapped(lambda out: out.squeeze(1), 1)


def sigmoid():
    return Wrapped(torch.sigmoid, 1)


def squeezed_sigmoid():
    return Wrapped(lambda out: out.sigmoid().view(-1).clamp(1e-6, 1 - 1e-6), 1)


def softmax():
    return nn.Sequential(nn.Linear(2, 2), nn.Softmax(1))


def log_softmax():
    return nn.Sequential(nn.Linear(2, 2), nn.LogSoftmax(1))


def in_a_dict():
    return Wrapped(lambda out: {"hidden": -out, "logits": out})


def in_a_tuple():
    return Wrapped(lambda out: (out, -out))


def in_an_object():
    return Wrapped(lambda out: Output(-out, out))


def in_a_vague_dict():
    return Wrapped(lambda out: {"a": out, "b": -out})


with_logits = nn.BCEWithLogitsLoss()
weighted = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([4.0]))
class_weights = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0], dtype=torch.float64))
summed = nn.CrossEntropyLoss(reduction="sum")
bce, mse, nll, soft_margin, cross_entropy = (
    nn.BCELoss,
    nn.MSELoss,
    nn.NLLLoss,
    nn.SoftMarginLoss,
    nn.CrossEntropyLoss,
)
functional_bce = functional.binary_cross_entropy_with_logits


def own_bce(outputs, targets):
    return functional.binary_cross_entropy(outputs[:, 0], targets.float())


def own_with_logits(outputs, targets):
    return functional.binary_cross_entropy_with_logits(outputs, targets)


def own_squares(outputs, targets):
    return ((outputs - targets) ** 2).mean()


def own_of_a_dict(outputs, targets):
    return functional.cross_entropy(outputs["logits"], targets)


class Learning(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, outputs, targets):
        return functional.cross_entropy(outputs * self.scale, targets)


class Autocast(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return {"logits": super().forward(x)}


class Bfloat16(nn.Linear):
    def __init__(self):
        super().__init__(2, 2, dtype=torch.bfloat16)

    def forward(self, x):
        return super().forward(x.bfloat16())


class OddBuffers(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("places", torch.arange(4).expand(2, -1))
        self.register_buffer("mask", torch.ones(2, dtype=torch.bool))
        self.register_buffer("turn", torch.tensor([1j]), persistent=False)
        self.register_buffer("graph", torch.eye(2).to_sparse())
        self.register_buffer("cache", torch.zeros(1), persistent=False)
        self.register_buffer("absent", None)
        self.register_buffer("count", torch.tensor(0))

    def get_extra_state(self):
        return {"note": "no tensor"}

    def set_extra_state(self, state):
        pass

    def forward(self, x):
        self.cache, self.count = x.new_ones(len(x)), self.count + 1
        return super().forward((self.graph @ x.T).T * self.turn.imag * self.mask) * self.cache[:, None]


class OwnNorm(nn.Linear):
    """Its running mean must come to 5, or every row gets one class."""

    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("mean", torch.zeros(2))

    def forward(self, x):
        x = x + 5
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return super().forward(x - (5 if self.training else self.mean))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        self.lstm.flatten_parameters()
        return self.head(3 * self.lstm(x[:, None])[0][:, -1])


def recurrent_in_evaluation_mode():
    return Recurrent().eval()


class Ids(nn.Module):
    def __init__(self, cast=False, sparse=False):
        super().__init__()
        self.table, self.cast = nn.Embedding(20, 2, sparse=sparse), cast

    def forward(self, x):
        return self.table(x.long() if self.cast else x).mean(1)


def cast_ids():
    return Ids(cast=True)


def sparse_ids():
    return Ids(sparse=True)


def too_few_ids():
    return nn.Sequential(nn.EmbeddingBag(15, 2))


def dicts():
    return [
        {"x": torch.tensor(point), "Label": int(label)} for point, label in zip(POINTS, LABELS, strict=True)
    ]


def dicts_of_lists():
    rows = zip(POINTS.tolist(), LABELS, strict=True)
    return [
        {"id": f"row {n}", "point": point, "label": ["no", "yes"][label]}
        for n, (point, label) in enumerate(rows)
    ]


def triples():
    return [(point[:1], point[1:], np.float32([label])) for point, label in zip(POINTS, LABELS, strict=True)]


def unlabelled():
    return [{"x": point} for point in POINTS]


def multi_hot():
    return [(point, np.float32([label, 1 - label])) for point, label in zip(POINTS, LABELS, strict=True)]


def loader():
    return torch.utils.data.DataLoader(dicts())


Item = namedtuple("Item", "ids label")


def ragged():
    """Its labels are 1 and 2, as in some well-known sets."""
    return [Item(torch.tensor(ids[: 1 + n % 4]), int(LABELS[n]) + 1) for n, ids in enumerate(IDS)]


def pad(items):
    items = sorted(items, key=lambda item: -len(item.ids))
    ids = nn.utils.rnn.pad_sequence([item.ids for item in items], batch_first=True, padding_value=-1)
    return ids, ids >= 0, torch.tensor([item.label - 1 for item in items])


class Masked(Ids):
    def forward(self, ids, mask):
        return (self.table(ids.clamp(0)) * mask[..., None]).sum(1)


class TwoInputs(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, first, second):
        return super().forward(torch.cat([first, second], 1))


class TakesTheDict(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

    def forward(self, batch):
        return super().forward(batch["x"])


def counting():
    """Each token is one more than the last."""
    return [(torch.arange(n, n + 5) % 12, torch.arange(n + 1, n + 6) % 12) for n in range(ROWS)]


def counting_with_labels():
    return [{"input_ids": ids, "labels": ids} for ids, _ in counting()]


class Bigram(nn.Embedding):
    """With `labels` it shifts them, as the language models of transformers do."""

    def __init__(self):
        super().__init__(12, 12)

    def forward(self, input_ids, labels=None):
        logits = super().forward(input_ids)
        if labels is None:
            return {"logits": logits}
        return {
            "loss": functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:]),
            "logits": logits,
        }


def hinge(outputs, targets):
    return (1 - outputs[:, 0] * targets).clamp(min=0).mean()


def features_first():
    return Wrapped(lambda out: (out.flip(1), out))


def own_of_the_second(outputs, targets):
    return functional.cross_entropy(outputs[1], targets)


def four():
    return nn.Linear(2, 4)


def labelled(first, second):
    return [(point, second if label else first) for point, label in zip(POINTS, LABELS, strict=True)]


def with_a_gap():
    return labelled(1, 3)


def ratings():
    return labelled(1.0, 5.0)


def partly_ignored():
    return [*labelled(0, 1), (POINTS[0], -100)]


class Relabelled(list):
    targets = LABELS

    def __init__(self):
        super().__init__(labelled(1, 0))
