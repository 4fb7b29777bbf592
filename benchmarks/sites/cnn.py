"""A CNN with BatchNorm, on the 10,000 MNIST digits in $DATA/mnist. The last 2,000 are held out."""

import gzip
import os
from pathlib import Path

import torch
from torch import nn

BATCH, LR, ROUNDS = 32, 1e-3, 12
SPLIT = {"name": "dirichlet", "alpha": 0.3}


def build():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(*block(1, 16), *block(16, 32), *block(32, 64), nn.Flatten(), nn.Linear(1024, 10))


def _rows(part):
    def read(kind, header):
        content = gzip.decompress(next(Path(os.environ["DATA"], "mnist").glob(f"*{kind}*")).read_bytes())
        return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)

    targets = read("labels", 8).long()[part]
    data = torch.utils.data.TensorDataset(read("images", 16).view(-1, 1, 28, 28)[part] / 255, targets)
    data.targets = targets
    return data


def train():
    return _rows(slice(8000))


def test():
    return _rows(slice(8000, None))
