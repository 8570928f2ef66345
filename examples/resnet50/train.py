"""Fine-tunes every weight of a pretrained ResNet-50 on Fashion-MNIST."""

import gzip

import numpy as np
import roundel
import torch
from torch import nn
from transformers import ResNetForImageClassification

device = "cuda" if torch.cuda.is_available() else "cpu"


def load(part):
    prefix = f"/usr/share/datasets/fashion-mnist/{part}"
    with gzip.open(f"{prefix}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 1, 28, 28)
    with gzip.open(f"{prefix}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return torch.tensor(images, device=device), torch.tensor(labels, device=device).long()


images, labels = load("train")
test_images, test_labels = load("t10k")

torch.manual_seed(0)
model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
model.classifier[1] = nn.Linear(2048, 10)
model.to(device, memory_format=torch.channels_last).train()
body, head = model.resnet.parameters(), model.classifier.parameters()
optimizer = torch.optim.Adam([{"params": body}, {"params": head, "lr": 5e-3}], lr=5e-4, fused=True)


def predict(batch, size):
    pixels = nn.functional.interpolate(batch / 64 - 2, size, mode="bilinear")
    return model(pixels.expand(-1, 3, -1, -1)).logits


def train(rows, size):
    total = 0
    for batch in rows.split(16):
        loss = nn.functional.cross_entropy(predict(images[batch], size), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(rows)


def test(rnd):
    count, size = rnd.config["test_images"], rnd.config["size"]
    scores = torch.cat([predict(batch, size) for batch in test_images[:count].split(50)])
    return len(scores), {"accuracy": (scores.argmax(1) == test_labels[:count]).float().mean()}


with roundel.join(model, optimizer=optimizer, evaluate=test) as site:
    for rnd in site.rounds():
        # A site with data of its own has no indices, and takes all that it has.
        share = len(labels) if rnd.indices is None else rnd.indices
        rows = np.random.default_rng(rnd.seed).permutation(share)[: rnd.config["train_images"]]
        loss = train(torch.tensor(rows), rnd.config["size"])
        rnd.submit(examples=len(rows), metrics={"loss": loss})
