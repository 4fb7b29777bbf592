"""The model and the data of this example. Run it to write start.safetensors, the server's first weights."""

import torch
from safetensors.torch import save_model
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset


def build():
    torch.manual_seed(0)  # Then each site holds the first weights, and downloads none.
    return nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10))


def digits(part):
    """A fifth of the rows. Parts 0 to 3 stand for the sites' own data, and part 4 is for testing."""
    features, labels = load_digits(return_X_y=True)
    return TensorDataset(torch.tensor(features[part::5] / 16).float(), torch.tensor(labels[part::5]))


if __name__ == "__main__":
    save_model(build(), "start.safetensors")
