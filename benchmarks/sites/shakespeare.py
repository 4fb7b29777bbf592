"""A small transformer from scratch, on the characters of $DATA/shakespeare.txt. A tenth is held out."""

import os
from pathlib import Path

import torch
from torch import nn

BATCH, LR, ROUNDS = 16, 2e-3, 20
SPLIT = {"name": "iid"}
LENGTH, WIDTH = 64, 64


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.characters, self.places = nn.Embedding(128, WIDTH), nn.Embedding(LENGTH, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, 128)

    def forward(self, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        return self.head(self.layers(self.characters(ids) + self.places.weight, mask, is_causal=True)).mT


build = Transformer


def _rows(held_out):
    text = torch.tensor(list(Path(os.environ["DATA"], "shakespeare.txt").read_bytes()))
    rows = text.unfold(0, LENGTH + 1, LENGTH)
    rows = rows[-len(rows) // 10 :] if held_out else rows[: -len(rows) // 10]
    return torch.utils.data.TensorDataset(rows[:, :-1], rows[:, 1:])


def train():
    return _rows(False)


def test():
    return _rows(True)
