"""A CNN of the size used for CIFAR-10, trained on Fashion-MNIST by Keras's own `fit`."""

import argparse
import gzip

import keras
import numpy as np
import roundel.keras
from keras import layers

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--train-images", type=int, default=60000, help="at most, at this peer")
parser.add_argument("--test-images", type=int, default=1000)
args = parser.parse_args()


def load(part):
    prefix = f"/usr/share/datasets/fashion-mnist/{part}"
    with gzip.open(f"{prefix}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28, 1)
    with gzip.open(f"{prefix}-labels-idx1-ubyte.gz") as file:
        return images, np.frombuffer(file.read(), np.uint8, offset=8)


model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Rescaling(1 / 128, -1),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(512, "relu"),
        layers.Dropout(0.5),
        layers.Dense(10, "softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

swarm = roundel.keras.Callback()
images, labels = load("train")
# A peer with data of its own has no indices, and takes all that it has.
rows = (np.arange(len(labels)) if swarm.indices is None else swarm.indices)[: args.train_images]
test = [part[: args.test_images] for part in load("t10k")]
model.fit(
    images[rows],
    labels[rows],
    epochs=args.epochs,
    validation_data=test,
    callbacks=[swarm],
    verbose=2,
)
