"""What comes out of a run, against references that share no code with Roundel."""

import copy
from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from harness import FULL_SIZE
from torch import nn

FLOATS = ["float64", "float32", "float16", "bfloat16"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"]
SHAPES = [(), (0, 4), (1,), (67,), (5, 13), (2, 3, 4, 5)]


def random_array(rng, dtype, shape):
    if dtype in FLOATS:
        return np.array(rng.normal(size=shape) * 10.0 ** rng.integers(-6, 3, shape)).astype(dtype)
    if dtype == "bool":
        return np.array(rng.random(shape) < 0.5)
    bounds = np.iinfo(dtype)
    return np.array(rng.integers(bounds.min, bounds.max, shape, dtype, endpoint=True))


def average(arrays, weights):
    dtype = arrays[0].dtype
    if dtype.name not in FLOATS:
        columns = zip(*(array.ravel().tolist() for array in arrays), strict=True)
        sums = [sum(w * v for w, v in zip(weights, column, strict=True)) for column in columns]
        means = [round(Fraction(total, sum(weights))) for total in sums]
        return np.array(means, dtype).reshape(arrays[0].shape)
    terms = [w * array.astype(np.float64) for w, array in zip(weights, arrays, strict=True)]
    mean = sum(terms[1:], terms[0]) / sum(weights)
    if dtype == ml_dtypes.bfloat16:  # Its own cast rounds twice, by way of float32.
        fraction, exponent = np.frexp(mean)
        mean = np.ldexp(np.rint(fraction * 256) / 256, exponent)
    return np.array(mean).astype(dtype)


def as_tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)


def as_array(value):
    if not isinstance(value, torch.Tensor):
        return np.array(value, value.dtype.newbyteorder("="))
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(ml_dtypes.bfloat16).copy()
    return value.numpy().copy()


def big_endian(array):
    return array.copy() if array.dtype.kind == "V" else array.astype(array.dtype.newbyteorder(">"))


def read_only(array):
    result = array.copy()
    result.flags.writeable = False
    return result[()] if result.ndim == 0 else result  # A NumPy scalar.


def with_gaps(array):
    return np.stack([array, array], axis=-1)[..., 1]


def reordered_tensor(array):
    if array.ndim == 4:
        return as_tensor(array).contiguous(memory_format=torch.channels_last)
    return as_tensor(np.stack([array, array], axis=-1))[..., 1]


LAYOUTS = {
    "a": np.copy,
    "b": big_endian,
    "c": read_only,
    "d": with_gaps,
    "e": partial(np.array, order="F"),
    "f": as_tensor,
    "g": reordered_tensor,
}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        array = as_array(actual[name])
        assert (array.dtype, array.shape) == (value.dtype, value.shape), name
        assert array.tobytes() == value.tobytes(), name


@pytest.mark.parametrize("piece_bytes", [8 << 20, 48])
def test_every_dtype_and_layout_equals_the_reference(fed, monkeypatch, piece_bytes):
    monkeypatch.setattr("roundel._arrays.PIECE_BYTES", piece_bytes)
    rng = np.random.default_rng(piece_bytes)
    kinds = [(dtype, shape) for dtype in [*FLOATS, *INTEGERS, "bool"] for shape in SHAPES]

    def random_model():
        return {f"{dtype}{shape}": random_array(rng, dtype, shape) for dtype, shape in kinds}

    starts = {name: random_model() for name in LAYOUTS}
    updates = [{name: random_model() for name in LAYOUTS} for _ in range(2)]
    weights = [{name: int(rng.integers(1, 5000)) for name in LAYOUTS} for _ in range(2)]
    expected = [starts["a"]] + [
        {key: average([m[key] for m in sent.values()], list(by.values())) for key in starts["a"]}
        for sent, by in zip(updates, weights, strict=True)
    ]

    def site(name, join):
        layout = LAYOUTS[name]
        model = {key: layout(value) for key, value in starts[name].items()}
        with join(model) as site:
            for rnd in site.rounds():
                assert_same(model, expected[rnd.number - 1])
                model.update({k: layout(v) for k, v in updates[rnd.number - 1][name].items()})
                before = dict(model)
                rnd.submit(examples=weights[rnd.number - 1][name])
        assert_same(model, expected[2])
        assert all(model[key] is before[key] for key in model) == (layout is not read_only)

    fed.play({name: partial(site, name) for name in LAYOUTS}, rounds=2, quorum=len(LAYOUTS))
    assert_same(safetensors.torch.load_file(fed.dir / "model.safetensors"), expected[2])


def test_full_batch_steps_match_central_training(fed):
    torch.manual_seed(1)
    inputs, labels = torch.randn(200, 12), torch.randint(0, 3, (200,))
    models = [nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 3)) for _ in range(4)]
    central, start = copy.deepcopy(models[0]), copy.deepcopy(models[0])

    def descend(model, optimizer, part):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[part]), labels[part]).backward()
        optimizer.step()

    def site(model, part, join):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        with join(model, optimizer=optimizer) as site:
            for rnd in site.rounds():
                descend(model, optimizer, part)
                rnd.submit(examples=len(labels[part]))

    optimizer = torch.optim.SGD(central.parameters(), lr=0.5)
    for _ in range(10):
        descend(central, optimizer, slice(None))
    parts = [slice(0, 7), slice(7, 50), slice(50, 80), slice(80, 200)]
    sites = {n: partial(site, m, p) for n, m, p in zip("abcd", models, parts, strict=True)}
    fed.play(sites, rounds=10, quorum=4)
    assert (central[0].weight - start[0].weight).abs().max() > 0.01
    for model in models:
        torch.testing.assert_close(model.state_dict(), central.state_dict(), rtol=0, atol=1e-5)


def test_bfloat16_is_rounded_once(fed):
    def site(value, examples, join):
        model = {"w": torch.zeros(3, dtype=torch.bfloat16)}
        with join(model) as site:
            for rnd in site.rounds():
                model["w"].fill_(value)
                rnd.submit(examples=examples)
        assert model["w"].dtype == torch.bfloat16
        assert model["w"].tolist() == [1.0078125] * 3

    fed.play({"a": partial(site, 1.0, 1), "b": partial(site, 1.0078125, 3)})


def test_one_nan_excludes_its_update_for_one_round(fed):
    def site(value, join):
        model = {"fc.weight": np.zeros(1_000_003, np.float32)}
        with join(model) as site:
            for rnd in site.rounds():
                assert (model["fc.weight"] == [0, 3][rnd.number - 1]).all()
                model["fc.weight"][:] = value
                if (value, rnd.number) == (7, 1):
                    model["fc.weight"][-1] = np.nan
                rnd.submit(examples=10)
        assert (model["fc.weight"] == 4).all()

    fed.play({n: partial(site, v) for n, v in zip("abcd", [1, 2, 6, 7], strict=True)}, rounds=2)
    first, second = fed.rounds()
    assert first["included"] == ["a", "b", "c"]
    assert "fc.weight" in first["excluded"]["d"] and "NaN" in first["excluded"]["d"]
    assert second["included"] == ["a", "b", "c", "d"]


@pytest.mark.timeout(1000)
def test_one_huge_tensor(fed):
    def site(value, join):
        model = {"w": np.zeros(600_000_000 if FULL_SIZE else 5_000_000, np.float32)}
        with join(model) as site:
            for rnd in site.rounds():
                model["w"][:] = value
                rnd.submit(examples=1)
        assert model["w"].min() == model["w"].max() == 2

    patient = {"give_up": "1h", "linger": "30s"}  # The defaults.
    fed.play({"a": partial(site, 1), "b": partial(site, 3)}, timeout=900, **patient)
