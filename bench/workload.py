"""The work that every contender gets, and the check that it did it. Needs only NumPy.

No site trains. Site n, counted from 1, claims n examples and adds n to a few values of every
floating tensor, so that a missed site, a missed round or a wrong weight shows in the final model.
"""

import hashlib
import math
import os
import socket
import time
from pathlib import Path

import numpy as np

STRIDE = 4099
PORT = 9092  # A rival's server's, in a network namespace of its own.


def resnet_50():
    """The state of torchvision's ResNet-50: 320 tensors, of which 53 are integer scalars."""
    shapes = {}

    def normalised(conv, norm, *shape):
        shapes[f"{conv}.weight"] = shape
        for name in "weight", "bias", "running_mean", "running_var":
            shapes[f"{norm}.{name}"] = shape[:1]
        shapes[f"{norm}.num_batches_tracked"] = ()

    normalised("conv1", "bn1", 64, 3, 7, 7)
    inputs = 64
    for layer, (blocks, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)], 1):
        for block in range(blocks):
            at = f"layer{layer}.{block}"
            normalised(f"{at}.conv1", f"{at}.bn1", width, inputs, 1, 1)
            normalised(f"{at}.conv2", f"{at}.bn2", width, width, 3, 3)
            normalised(f"{at}.conv3", f"{at}.bn3", 4 * width, width, 1, 1)
            if block == 0:
                normalised(f"{at}.downsample.0", f"{at}.downsample.1", 4 * width, inputs, 1, 1)
            inputs = 4 * width
    return shapes | {"fc.weight": (1000, 2048), "fc.bias": (1000,)}


MODELS = {
    "10kB": {"a.weight": (48, 40), "a.bias": (48,), "b.weight": (11, 48), "b.bias": (11,)},
    "resnet50": resnet_50(),
    "2GB": {f"block{index}.weight": (2048, 2048) for index in range(120)},
}


def size_bytes(model):
    return sum(4 * math.prod(shape) if shape else 8 for shape in MODELS[model].values())


def first_tensors(model):
    """Noise, which nothing can compress. It repeats after 1 MB, so that it is quick to make."""
    longest = max(map(math.prod, MODELS[model].values()))
    bits = hashlib.shake_128().digest(4 * min(longest, 250_007))  # numpy.random is slow to import.
    noise = (np.frombuffer(bits, np.uint32) / 2**32).astype(np.float32)
    for name, shape in MODELS[model].items():
        if shape:
            yield name, np.resize(noise[: math.prod(shape)], shape)
        else:
            yield name, np.array(7, np.int64)


def change(tensors, amount):
    for tensor in tensors:
        if tensor.ndim > 0:
            tensor.reshape(-1)[::STRIDE] += amount


def announce(number, rounds, tensors):
    """A rival's server calls this when it has a round's model, which `tensors()` gives by name."""
    folder = Path(os.environ["BENCH_FOLDER"])
    if number > 0:
        (folder / "said").write_text(f"round {number}/{rounds}\n")
    if number == rounds:
        np.savez(folder / "final.npz", **dict(tensors()))
        (folder / "said").write_text("saved the final model\n")


def await_server():
    """A rival's site that dialled too early would back off for a second or more."""
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                return
        time.sleep(0.02)


def check(read, model, sites, rounds, integers=True):
    """Compares every value of the final model, whose tensors `read(name)` gives."""
    numbers = range(1, sites + 1)
    mean = sum(number * number for number in numbers) / sum(numbers)
    for name, expected in first_tensors(model):
        if expected.dtype.kind == "i" and not integers:
            continue
        change([expected], rounds * mean)
        actual = read(name)
        # The rivals sum in float32, which for 8 sites can be off by this much in each round.
        alike = actual.shape == expected.shape and np.allclose(actual, expected, 7e-7 * rounds, 0)
        assert alike, f"a wrong average in {name}"
