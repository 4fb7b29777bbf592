from torch import nn


def build(channels=16):
    """A small CNN for the 8 x 8 digits."""
    return nn.Sequential(
        nn.Conv2d(1, channels, 3),
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(channels * 36, 10),
    )
