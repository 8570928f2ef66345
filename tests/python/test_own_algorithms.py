"""Strategies in Python with NumPy's sites: what crosses over, and the two examples against their
rules."""

import os
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import yaml
from harness import FULL_SIZE, ROOT
from safetensors.numpy import load_file

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def this_python(fed):
    fed.env |= {"ROUNDEL_PYTHON": sys.executable, "OPENBLAS_NUM_THREADS": "1"}


def test_every_dtype_and_extras_both_ways(fed):
    fed.script(
        """
        import weakref
        import numpy as np

        class Probe:
            def aggregate(self, model, updates, state):
                assert model.parameters == {"bf16", "half", "mask", "none"}
                assert [(u.name, u.examples) for u in updates] == [("a", 1), ("b", 3)]
                assert updates[-1].metrics == {"loss": np.inf} and updates[0].extra == {}
                held = [weakref.ref(update.weights["half"]) for update in updates]
                assert [array() for array in held] == [None, None]
                assert model["bf16"].dtype == np.float32
                model["bf16"] = 1 + np.array([2**-8, 2**-8 + 2**-40, 3 * 2**-8])
                model["count"] = (updates[0].weights["count"] + updates[1].weights["count"]) / 2
                model["flag"] = ~model["flag"]
                model["half"] += 1
                state["sum"] = state.get("sum", 0) + updates[1].extra["sent"].T
                return {"sum": state["sum"], "tensors": len(model)}
        """,
        "select.py",
    )
    sent = np.arange(6, dtype=np.int16).reshape(2, 3)

    def site(name, join):
        model = {
            "bf16": np.zeros(3, ml_dtypes.bfloat16),
            "count": np.zeros((), np.int64),
            "flag": np.array([True, False]),
            "half": np.zeros(2, np.float16),
            "mask": np.array([-np.inf], np.float32),
            "none": np.zeros((0, 2)),
        }
        extras = []
        with join(model) as place:
            for rnd in place.rounds():
                extras.append(rnd.extra)
                model["count"] += 1 if name == "a" else 2
                if name == "a":
                    rnd.submit(1)
                else:
                    rnd.submit(3, {"loss": np.inf}, extra={"sent": sent})
        return model, extras

    sites = {name: partial(site, name) for name in "ba"}
    results = fed.play(sites, rounds=3, strategy={"python": "select.py:Probe"})
    stored = load_file(fed.dir / "model.safetensors")
    for model, extras in results.values():
        assert {k: v.tobytes() for k, v in stored.items()} == {
            k: v.tobytes() for k, v in model.items()
        }
        assert model["bf16"].tolist() == [1, 1 + 2**-7, 1 + 2**-6]
        assert (model["count"], model["half"][0], model["flag"].tolist()) == (6, 3, [False, True])
        assert extras[0] == {}
        assert extras[2]["sum"].dtype == np.int16 and extras[2]["tensors"] == 6
        assert extras[2]["sum"].tolist() == (2 * sent.T).tolist()


def job_of(example, **config):
    job = yaml.safe_load((EXAMPLES / example / "job.yaml").read_text())
    job["strategy"]["python"] = f"{EXAMPLES / example}/{job['strategy']['python']}"
    job["config"] |= config
    return job


class Numbered:
    """A round that has the index which `roundel run` would give it, and keeps what is sent."""

    def __init__(self, rnd, index):
        self.index = index
        self.rnd = rnd

    def __getattr__(self, name):
        return getattr(self.rnd, name)

    def submit(self, **sent):
        self.sent = sent
        self.rnd.submit(**sent)


def play(fed, example, job):
    """Runs the example's sites as threads. Gives each one's rounds, and the final weights."""

    def site(index, script, join):
        rounds = []
        with join(script["model"]) as place:
            for rnd in place.rounds():
                start, told = script["model"]["weight"].copy(), Numbered(rnd, index)
                script["train"](told)
                end = script["model"]["weight"].copy()
                rounds.append(SimpleNamespace(start=start, end=end, got=rnd.extra, **told.sent))
        return rounds

    path = EXAMPLES / example / "train.py"
    sites = {f"s{i}": partial(site, i, runpy.run_path(path)) for i in range(job.pop("sites"))}
    return list(fed.play(sites, **job).values()), load_file(fed.dir / "model.safetensors")["weight"]


def fedgft_by_its_rule(data, rounds, lr, gamma, reg, fairness):
    """Differentiates the loss as it is defined, by a complex step."""

    def sums(w, x, y, group):
        p, counted = 1 / (1 + np.exp(-x @ w)), y | (fairness == "SP")
        zero, one = counted & ~group, counted & group
        return p, p[zero].sum(), zero.sum(), p[one].sum(), one.sum()

    def loss(w, x, y, group):
        p, a, _, c, _ = sums(w, x, y, group)
        strength = (2 * abs(v) if gamma == "auto" else gamma) * (np.sign(v) if reg == "id" else v)
        return -np.log(np.where(y, p, 1 - p)).mean() + strength * (a / gb - c / gd) / len(x)

    weight, gb, gd, v = np.zeros(4), 1, 1, 0
    for _ in range(rounds):
        sent = []
        for site in data:
            w, n = weight, len(site[0])
            for batch in zip(*(np.split(part, n // 50) for part in site), strict=True):
                w = w - lr * np.array([loss(w + 1e-30j * e, *batch).imag for e in np.eye(4)]) * 1e30
            a, b, c, d = np.array(sums(w, *site)[1:]) / n
            sent.append([*w, b, d, a / gb - c / gd])
        *weight, gb, gd, v = np.average(sent, axis=0, weights=[len(site[0]) for site in data])
        weight = np.array(weight)
    return weight


@pytest.mark.parametrize("config", [{}, {"gamma": "auto", "reg": "id", "fairness": "EOP"}])
def test_fedgft_follows_its_rule(fed, config):
    job = job_of("fedgft", **config) | {"rounds": 5}
    _, weight = play(fed, "fedgft", job)
    data = list(map(runpy.run_path(EXAMPLES / "fedgft/train.py")["make_data"], range(3)))
    np.testing.assert_allclose(weight, fedgft_by_its_rule(data, 5, **job["config"]), rtol=1e-9)
    plain = fedgft_by_its_rule(data, 5, **job["config"] | {"gamma": 0})
    assert abs(weight[0]) < 0.95 * abs(plain[0])  # Of the input that gives the group away.


def test_fedbalancer_follows_its_rule(fed):
    job = job_of("fedbalancer") | {"rounds": 13}
    sites, _ = play(fed, "fedbalancer", job)
    rounds = list(zip(*sites, strict=True))
    times = [0.4 * ms for ms in job["config"]["sample_ms"]]
    d1 = max(times, key=lambda limit: sum(time <= limit for time in times) / limit)
    ltr, ddlr, deadline, gains = 0, 1, 3 * d1, []
    for number, (done, following) in enumerate(zip(rounds, rounds[1:], strict=False), 1):
        sent = [site.extra for site in done]
        mean_loss = sum(s["loss_sum"] for s in sent) / sum(s["chosen"] for s in sent)
        gains.append(mean_loss / deadline)
        if number % 2 == 0 and number > 2:
            step = 0.1 if sum(gains[-2:]) < sum(gains[-4:-2]) else -0.1
            ltr, ddlr = min(max(ltr + step, 0), 1), min(max(ddlr - step, 0), 1)
        low, high = min(s["low"] for s in sent), sum(s["high"] for s in sent) / len(sent)
        deadline = d1 + ddlr * (3 * d1 - d1)
        mean = np.average([s.end for s in done], axis=0, weights=[s.examples for s in done])
        for site in following:
            assert site.got == pytest.approx(
                {"threshold": low + ltr * (high - low), "deadline": deadline}, rel=1e-12
            )
            np.testing.assert_allclose(site.start, mean, rtol=1e-12)
    assert ltr > 0 and ddlr < 1
    assert {done.examples for done in sites[0]} == {400}
    assert sites[3][-1].examples < 400


@pytest.mark.parametrize(
    ("fitting", "threshold", "share", "above", "below"),
    [
        (100, 90, 1, 10, 90),  # Everything fits.
        (20, 50, 1, 50, 0),  # More are above the threshold than fit.
        (20, 50, 0.8, 40, 10),
        (20, 95, 1, 5, 15),  # Too few are above it,
        (20, 5, 0.8, 76, 5),  # or below.
    ],
)
def test_fedbalancer_chooses_samples(fitting, threshold, share, above, below):
    choose = runpy.run_path(EXAMPLES / "fedbalancer/train.py")["choose"]
    rows = choose(np.arange(100.0), fitting, threshold, share, np.random.default_rng(0))
    assert len(set(rows)) == len(rows)
    assert ((rows >= threshold).sum(), (rows < threshold).sum()) == (above, below)


def test_the_packages_command_uses_its_own_python(fed):
    del fed.env["ROUNDEL_PYTHON"]
    command, job = Path(sys.executable).with_name("roundel"), EXAMPLES / "fedgft/job.yaml"
    output = fed.start(command, "check", job, env={"PATH": os.devnull}).finish()
    assert "20 rounds of algo.py:FedGFT" in output


@pytest.mark.skipif(not FULL_SIZE, reason="set ROUNDEL_FULL_SIZE=1")
@pytest.mark.parametrize("example", ["fedgft", "fedbalancer"])
def test_the_example_runs_as_its_job_says(fed, example):
    folder, command = EXAMPLES / example, Path(sys.executable).with_name("roundel")
    words = [command, "run", folder / "job.yaml", "--dir", "run", "--", sys.executable]
    fed.start(*words, folder / "train.py").finish()
    last = fed.rounds()[-1]["evaluation"]
    assert last["accuracy"] > 0.75
    if example == "fedgft":
        script, job = runpy.run_path(folder / "train.py"), job_of(example, gamma=0)
        data = list(map(script["make_data"], range(3)))
        script["model"]["weight"] = fedgft_by_its_rule(data, job["rounds"], **job["config"])
        rounds = [SimpleNamespace(index=index, config=job["config"]) for index in range(3)]
        plain = min(script["test"](rnd)[1]["gap"] for rnd in rounds)
        assert 0 < last["gap"] < 0.6 * plain
