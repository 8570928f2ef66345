"""A site that adds CHANGE to its model, and holds Python's lock for so many seconds in TRAINING,
and then while SENDING its update.

    busy.py resnet50|BYTES CHANGE TRAINING SENDING
"""

import ctypes
import sys
import time

import numpy as np
import roundel

kind = sys.argv[1]
change, training, sending = map(int, sys.argv[2:])

if kind == "resnet50":
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    arrays = [parameter.detach().numpy() for parameter in model.parameters()]
else:
    model = {"w": np.zeros(int(kind) // 4, np.float32)}
    arrays = list(model.values())


def hold_the_lock(seconds):
    if kind != "resnet50":
        ctypes.PyDLL(None).sleep(seconds)  # Keeps the lock, but leaves the core to other tests.
        return
    sys.setswitchinterval(1000)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


for array in arrays:
    array[...] = 0

with roundel.join(model) as site:
    for rnd in site.rounds():
        print("trains round", rnd.number, flush=True)
        hold_the_lock(training)
        for array in arrays:
            array += change
        rnd.submit(examples=1)
        hold_the_lock(sending)

print("final", min(map(np.min, arrays)), max(map(np.max, arrays)))
