"""A small convolutional network in PyTorch, on Fashion-MNIST."""

import gzip

import numpy as np
import roundel
import torch
from torch import nn


def load(part):
    prefix = f"/usr/share/datasets/fashion-mnist/{part}"
    with gzip.open(f"{prefix}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 1, 28, 28)
    with gzip.open(f"{prefix}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return torch.tensor(images), torch.tensor(labels).long()


images, labels = load("train")
test_images, test_labels = load("t10k")

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
    *(nn.Conv2d(16, 32, 5), nn.MaxPool2d(2), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)


def train(rows):
    total = 0
    for batch in rows.split(32):
        loss = nn.functional.cross_entropy(model(images[batch] / 128 - 1), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(rows)


def test(rnd):
    count = rnd.config["test_images"]
    scores = torch.cat([model(batch / 128 - 1) for batch in test_images[:count].split(100)])
    return len(scores), {"accuracy": (scores.argmax(1) == test_labels[:count]).float().mean()}


with roundel.join(model, optimizer=optimizer, evaluate=test) as site:
    for rnd in site.rounds():
        # A site with data of its own has no indices, and takes all that it has.
        share = len(labels) if rnd.indices is None else rnd.indices
        rows = np.random.default_rng(rnd.seed).permutation(share)[: rnd.config["train_images"]]
        loss = train(torch.tensor(rows))
        rnd.submit(examples=len(rows), metrics={"loss": loss})
