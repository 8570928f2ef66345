"""Logistic regression in plain NumPy, which tells ten kinds of clothing apart."""

import gzip

import numpy as np
import roundel


def load(part):
    prefix = f"/usr/share/datasets/fashion-mnist/{part}"
    with gzip.open(f"{prefix}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(f"{prefix}-labels-idx1-ubyte.gz") as file:
        return images, np.frombuffer(file.read(), np.uint8, offset=8)


images, labels = load("train")
test_images, test_labels = load("t10k")
model = {"weight": np.zeros((784, 10), np.float32), "bias": np.zeros(10, np.float32)}


def predict(x):
    scores = x @ model["weight"] + model["bias"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def train(rows, lr):
    for start in range(0, len(rows), 64):
        batch = rows[start : start + 64]
        x = images[batch] / np.float32(255)
        error = predict(x)
        error[np.arange(len(batch)), labels[batch]] -= 1
        model["weight"] -= lr * x.T @ error / len(batch)
        model["bias"] -= lr * error.mean(axis=0)


def test(rnd):
    guesses = predict(test_images / np.float32(255)).argmax(axis=1)
    return len(guesses), {"accuracy": np.mean(guesses == test_labels)}


with roundel.join(model, evaluate=test) as site:
    for rnd in site.rounds():
        # A site with data of its own has no indices, and takes all that it has.
        share = len(labels) if rnd.indices is None else rnd.indices
        rows = np.random.default_rng(rnd.seed).permutation(share)
        train(rows, rnd.config["lr"])
        rnd.submit(examples=len(rows))
