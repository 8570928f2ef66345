"""Compression at Python sites, against docs/compression.md written out in NumPy."""

import math
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
import torch
from test_averages import as_array, as_tensor, average
from torch import nn

CODECS = ["f16", "bf16", "int8", "topk"]
FRACTION = 0.07
CHUNK = 4096
EXAMPLES = {"a": 1, "b": 3}
# In the order of a model file, by which top-k breaks ties.
TENSORS = {
    "steps": ("int64", 100),
    "wide": ("float64", 300),
    "bias": ("float32", 64),
    "weight": ("float32", 2 * CHUNK + 900),
    "brain": ("bfloat16", 500),
    "half": ("float16", CHUNK + 3),
}
LOSSY = ["wide", "weight", "brain", "half"]


def setting(codec):
    return {"name": codec, "fraction": FRACTION} if codec == "topk" else codec


def narrow(dtype, values):
    if np.dtype(dtype).name == "bfloat16":  # Its own cast rounds twice, by way of float32.
        fraction, exponent = np.frexp(values)
        values = np.ldexp(np.rint(fraction * 256) / 256, exponent)
    return values.astype(dtype)


def wide(values):
    return values.astype(np.float64)


def rounded_change(codec, change):
    if codec != "int8":
        return wide(narrow("float16" if codec == "f16" else "bfloat16", change))
    scale = float(np.float32(np.abs(change).max() / 127))
    return scale * np.rint(change / scale) if scale > 0 else change


def through(codec, x, y):
    """What arrives of `y` where both ends hold `x`, under a codec that rounds."""
    arrived = {name: values.copy() for name, values in y.items()}
    for name in LOSSY:
        for first in range(0, len(x[name]), CHUNK):
            part = slice(first, first + CHUNK)
            before, after = wide(x[name][part]), wide(y[name][part])
            packed_bytes = 4 + len(after) if codec == "int8" else 2 * len(after)
            if packed_bytes < y[name][part].nbytes:
                change = rounded_change(codec, after - before)
                arrived[name][part] = narrow(y[name].dtype, before + change)
    return arrived


def thinned(x, y, rest):
    """Likewise under top-k, which changes `rest`."""
    owed = {name: (wide(y[name]) - wide(x[name]) + rest[name]).astype("f4") for name in LOSSY}
    sizes = np.abs(np.concatenate(list(owed.values())))
    chosen = np.zeros(len(sizes), bool)
    chosen[np.argsort(-sizes, kind="stable")[: math.ceil(FRACTION * len(sizes))]] = True
    arrived = dict(y)
    for name in LOSSY:
        mine, chosen = np.split(chosen, [len(x[name])])
        meant = wide(y[name]) + rest[name]
        arrived[name] = np.where(mine, narrow(y[name].dtype, meant), x[name])
        rest[name] = np.where(mine, (meant - wide(arrived[name])).astype("f4"), owed[name])
    return arrived


def trained(x, name, number):
    rng = np.random.default_rng([ord(name), number])
    return {
        key: values + rng.integers(9, size=len(values))
        if key == "steps"
        else narrow(values.dtype, wide(values) + rng.normal(size=len(values)) / 8)
        for key, values in x.items()
    }


def start():
    return trained({key: np.zeros(size, dtype) for key, (dtype, size) in TENSORS.items()}, "s", 0)


def expected(codec, rounds):
    x = start()
    rests = {name: dict.fromkeys(LOSSY, 0) for name in EXAMPLES}
    for number, included in enumerate(rounds, 1):
        updates = [
            thinned(x, y, rests[name]) if codec == "topk" else through(codec, x, y)
            for name in included
            for y in [trained(x, name, number)]
        ]
        weights = [EXAMPLES[name] for name in included]
        mean = {key: average([update[key] for update in updates], weights) for key in x}
        x = mean if codec == "topk" else through(codec, x, mean)
    return x


@pytest.mark.parametrize("codec", CODECS)
def test_five_rounds_equal_the_reference_and_an_excluded_one_leaves_no_rest(fed, both_modes, codec):
    def site(name, join):
        model = {key: as_tensor(values) for key, values in start().items()}
        with join(model) as site:
            for rnd in site.rounds():
                assert set(rnd.state) <= {"own"}
                rnd.state["own"] = np.ones(1)
                y = trained({key: as_array(t) for key, t in model.items()}, name, rnd.number)
                if (name, rnd.number) == ("b", 3):
                    y["weight"][-1] = np.nan
                for key, values in y.items():
                    model[key].copy_(as_tensor(values))
                rnd.submit(examples=EXAMPLES[name])
        return {key: as_array(tensor).tobytes() for key, tensor in model.items()}

    sites = {name: partial(site, name) for name in EXAMPLES}
    ends = fed.play(sites, rounds=5, quorum=1, compression=setting(codec))
    rounds = fed.rounds()
    assert [entry["included"] for entry in rounds] == [list(s) for s in "ab ab a ab ab".split()]
    assert rounds[2]["excluded"] == {"b": "tensor weight holds NaN"}
    reference = expected(codec, [entry["included"] for entry in rounds])
    for key, values in reference.items():
        assert ends["a"][key] == ends["b"][key] == values.tobytes(), key
    models = [folder / "model.safetensors" for folder in (fed.dir, fed.folder / "site-b")]
    assert models[0].read_bytes() == models[1].read_bytes()


@pytest.mark.parametrize("codec", CODECS)
def test_bfloat16_is_rounded_once_under_each_codec(fed, codec):
    sizes = [3] if codec == "topk" else [3, 1000]

    def site(value, examples, join):
        model = {str(size): torch.zeros(size, dtype=torch.bfloat16) for size in sizes}
        with join(model) as site:
            for rnd in site.rounds():
                for tensor in model.values():
                    tensor.fill_(value)
                rnd.submit(examples=examples)
        for tensor in model.values():
            assert tensor.dtype == torch.bfloat16 and set(tensor.tolist()) == {1.0078125}

    fed.play({"a": partial(site, 1.0, 1), "b": partial(site, 1.0078125, 3)}, compression=codec)


def test_the_founder_says_what_is_a_buffer_and_so_stays_exact(fed):
    variance = np.geomspace(1e-9, 10, 100, dtype="f4")

    def site(as_dict, join):
        module = nn.BatchNorm1d(100)
        with join(dict(module.state_dict()) if as_dict else module) as site:
            for rnd in site.rounds():
                module.running_var.copy_(torch.tensor(variance))
                module.weight.data.copy_(torch.tensor(variance))
                rnd.submit(examples=1)

    fed.play({"a": partial(site, False), "b": partial(site, True)}, quorum=2, compression="int8")
    model = safetensors.numpy.load_file(fed.dir / "model.safetensors")
    assert (model["running_var"] == variance).all()
    assert 0 < np.abs(model["weight"] - variance).max() < 9 / 127


def test_averaged_gradients_are_compressed(fed, both_modes):
    slope = torch.linspace(-1, 1, 1000) ** 3

    def site(join):
        model = nn.ParameterList([torch.full([1000], 100.0)])
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        with join(model, optimizer=optimizer) as site:
            for rnd in site.rounds():
                model[0].grad = slope.clone()
                optimizer.step()
                rnd.submit(examples=1)
        return model[0].detach()

    keys = {"sync": {"average": "gradients"}, "compression": "int8"}
    ends = fed.play({"a": site, "b": site}, **keys)
    assert torch.equal(ends["a"], ends["b"])
    assert 1e-3 < (ends["a"] - (100 - slope)).abs().max() < 1 / 127
