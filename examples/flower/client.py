"""An ordinary Flower client, which knows nothing of byzwire: softmax on a fifth of the digits."""

import numpy as np
from flwr.client import NumPyClient
from scipy.special import softmax
from sklearn.datasets import load_digits


class DigitsClient(NumPyClient):
    def __init__(self, part):
        features, labels = load_digits(return_X_y=True)
        self.features, self.labels = features[part::5] / 16, labels[part::5]

    def get_parameters(self, config):
        return [np.zeros((64, 10), np.float32), np.zeros(10, np.float32)]

    def fit(self, parameters, config):
        weight, bias = (array.copy() for array in parameters)
        for _ in range(20):
            errors = softmax(self.features @ weight + bias, axis=1) - np.eye(10)[self.labels]
            weight -= self.features.T @ errors / len(errors)
            bias -= errors.mean(axis=0)
        return [weight, bias], len(self.labels), {}

    def evaluate(self, parameters, config):
        chances = softmax(self.features @ parameters[0] + parameters[1], axis=1)
        loss = -np.log(chances[np.arange(len(chances)), self.labels]).mean()
        return float(loss), len(self.labels), {"accuracy": float(np.mean(chances.argmax(1) == self.labels))}
