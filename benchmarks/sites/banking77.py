"""MiniLM on Banking77 (Casanueva et al., PolyAI). It needs transformers, and $DATA/banking77/*.csv."""

import csv
import os
from functools import cache
from pathlib import Path

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LR, ROUNDS = 16, 1e-4, 8
SPLIT = {"name": "dirichlet", "alpha": 0.3}


class Classifier(nn.Module):
    """A head that starts at zero, on the mean of each text's outputs. Its gain gives it a larger rate."""

    def __init__(self):
        super().__init__()
        self.body = AutoModel.from_pretrained(NAME, add_pooling_layer=False, attention_probs_dropout_prob=0.0)
        self.head = nn.Linear(384, 77)
        nn.init.zeros_(self.head.weight), nn.init.zeros_(self.head.bias)
        self.train()

    def forward(self, ids):
        """The texts go end to end, each blind to the others, which halves the work of a padded batch."""
        texts, places = ids.nonzero(as_tuple=True)
        same = texts[:, None] == texts
        outputs = self.body(ids[texts, places][None], same[None, None], position_ids=places[None])[0][0]
        sums = outputs.new_zeros(len(ids), 384).index_add(0, texts, outputs)
        return 50 * self.head(sums / (ids != 0).sum(1, keepdim=True))


build = Classifier


@cache
def _rows(part):
    with Path(os.environ["DATA"], "banking77", f"{part}.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["category"] for row in rows})
    texts = [row["text"] for row in rows]
    ids = AutoTokenizer.from_pretrained(NAME)(texts, padding=True, truncation=True, max_length=64)[
        "input_ids"
    ]
    targets = torch.tensor([classes.index(row["category"]) for row in rows])
    data = torch.utils.data.TensorDataset(torch.tensor(ids), targets)
    data.targets = targets
    return data


def train():
    return _rows("train")


def test():
    return _rows("test")
