"""docs/combinations.md decides what every pair of features must do: be refused with the reason that
it gives, or run. Only ROUNDEL_FULL_SIZE=1 tries all of them."""

import itertools
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import roundel
import torch
from brokers import Mosquitto
from federation import Federation, in_thread
from harness import FULL_SIZE, ROOT, ROUNDEL, free_port
from safetensors.numpy import load_file
from test_trainer import CLASSES, animals, write_csv

SUMS = {"fedavgm", "diloco", "fedadam", "fedyogi", "fedadagrad", "fedprox"}
WHOLE = {"geomedian", "krum", "fednova", "qfedavg"}
NO_SUMS = WHOLE | {"scaffold", "feddyn", "median", "trimmed_mean"}
NOISE = {"clip": 10, "noise": 1e-4}
LAYERS = [{"dense": 3}]
VALUES = 2048

# Each feature's keys. Those of one row are alternatives, such as the values of one key.
CHOICES = [
    {name: {"strategy": name} for name in sorted(SUMS | NO_SUMS)}
    | {
        "krum": {"strategy": {"name": "krum", "f": 0}},
        "own_strategy": {"strategy": {"python": "algo.py:Mine"}},
    },
    {
        "random": {"per_round": 3},
        "tag": {"selector": {"name": "tag", "tags": "chosen"}},
        "oort": {"selector": "oort", "per_round": 3},
        "own_selector": {"selector": {"python": "algo.py:Mine"}},
    },
    {
        "every": {"sync": {"every": 2}},
        "adaptive": {"sync": {"every": 2, "adaptive": "loss"}},
        "examples": {"sync": {"examples": 40}},
        "interval": {"sync": {"interval": "30ms"}},
    },
    {"keep": {"optimizer_state": "keep"}, "average": {"optimizer_state": "average"}},
    {
        "trainer": {"model": {"layers": LAYERS}},
        "adam": {"model": {"layers": LAYERS}, "train": {"optimizer": "adam"}},
        "standardize": {"model": {"layers": ["standardize", *LAYERS]}},
    },
    {
        "central": {"privacy": NOISE},
        "adaptive_clip": {"privacy": NOISE | {"adaptive": {"deviation": 1}}},
    },
    {
        "int8": {"compression": "int8"},
        "topk": {"compression": {"name": "topk", "fraction": 0.1}},
    },
    {"local": {"privacy": {"local": NOISE}}},
    {"weights": {"sync": {"weights": {"a": 3, "site-1": 3}}}},
    {"gradients": {"sync": {"average": "gradients"}}},
    {"async": {"async": {"buffer": 3}}},
    {"quorum": {"quorum": 3}},
    {"best": {"best": "loss"}},
    {"swarm": {"mode": "swarm"}},
    {"broker": {"address": "mqtt://127.0.0.1:1"}},
    {"relays": {}, "simulation": {}},
]
KEYS = {name: keys for row in CHOICES for name, keys in row.items()}
PAIRS = [pair for rows in itertools.combinations(CHOICES, 2) for pair in itertools.product(*rows)]

CENTRAL = {"central", "adaptive_clip"}
TRAINER = {"trainer", "adam", "standardize"}
# What the tables' words stand for, unless they are one feature's name.
MEANINGS = {
    "an mqtt broker": {"broker"},
    "a swarm": {"swarm"},
    "a simulation": {"simulation"},
    "a strategy that is not a sum": NO_SUMS,
    "a strategy other than fedavg": SUMS | NO_SUMS | {"own_strategy"},
    "a strategy other than fedavg or fedprox": (SUMS | NO_SUMS) - {"fedprox"},
    "a strategy that weighs whole updates: geomedian, krum, fednova, qfedavg": WHOLE,
    "a strategy without weights: trimmed_mean, scaffold, feddyn, qfedavg": {
        "trimmed_mean",
        "scaffold",
        "feddyn",
        "qfedavg",
    },
    "a strategy in python": {"own_strategy"},
    "scaffold or fednova": {"scaffold", "fednova"},
    "scaffold, fednova or qfedavg": {"scaffold", "fednova", "qfedavg"},
    "median or trimmed_mean": {"median", "trimmed_mean"},
    "the codec topk": {"topk"},
    "the selector tag": {"tag"},
    "the selector oort": {"oort"},
    "a selector in python": {"own_selector"},
    "per_round": {"random"},
    "per_round, or any other selector": {"random", "tag", "own_selector"},
    "sync.examples": {"examples"},
    "sync.interval": {"interval"},
    "sync.every, sync.examples or sync.interval": {"every", "adaptive", "examples", "interval"},
    "sync.weights": {"weights"},
    "sync.average: gradients": {"gradients"},
    "best or sync.adaptive": {"best", "adaptive"},
    "optimizer_state": {"keep", "average"},
    "a kept or averaged optimizer_state": {"keep", "average"},
    "optimizer_state: average": {"average"},
    "the built-in trainer": TRAINER,
    "train.optimizer: adam": {"adam"},
    "the layer standardize": {"standardize"},
    "central privacy": CENTRAL,
    "local privacy": {"local"},
    "either privacy": CENTRAL | {"local"},
}
NEED_AN_OPTIMIZER = {"fedprox", "scaffold", "feddyn", "fednova", "qfedavg"}
NEED_AN_OPTIMIZER |= {"keep", "average", "gradients"}
DENSER = {"relays", "swarm", "async", "scaffold", "average"}  # More than 4 models may go up.
USUAL = [("fedadam", "relays"), ("every", "async"), ("own_selector", "simulation")]
USUAL += [("own_strategy", "int8")]
ROWS = [row | {"mass": f"{float(row['mass']) / 1e4:.2f}"} for row in animals(30)]

ALGO = """
class Mine:
    def aggregate(self, model, updates, state):
        for name in model:
            model[name] = sum(update.weights[name] / len(updates) for update in updates)
        print("aggregated")
        return {"count": len(updates)}

    def select(self, candidates, count, state, seed):
        state["rounds"] = state.get("rounds", 0) + 1
        return candidates[:3]
"""


def plain(text):
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text).replace("`", "").replace('"', "").lower()


def read_tables():
    """Each row as its two sets of features and its reason."""
    text = plain((ROOT / "docs/combinations.md").read_text())
    for table in re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.M):
        rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
        yield [(MEANINGS.get(a, {a}), MEANINGS.get(b, {b}), reason) for a, b, reason in rows]


TABLE, KEY_TABLE = read_tables()


def reasons_against(pair):
    return [
        reason
        for a, b, reason in TABLE + KEY_TABLE
        if (pair[0] in a and pair[1] in b) or (pair[0] in b and pair[1] in a)
    ]


def uses_the_trainer(pair):
    """In most simulations too, as a script's process takes seconds to start."""
    for_scripts = {"gradients", "own_strategy", *CHOICES[2]} & {*pair}
    return bool(TRAINER & {*pair}) or ("simulation" in pair and not for_scripts)


def write_job(fed, pair, **more):
    job = {"rounds": 3, "sites": 4, "give_up": "2m", "linger": "10s"}
    for key, value in [item for name in pair for item in KEYS[name].items()]:
        job[key] = job[key] | value if key in job and isinstance(value, dict) else value
    if {"oort", "async"} == {*pair}:
        del job["per_round"]
    if uses_the_trainer(pair):
        job.setdefault("model", {"layers": LAYERS})
        job["data"] = {"path": write_csv(fed, "data.csv", ROWS), "classes": CLASSES, "holdout": 0.2}
        job["train"] = {"lr": 0.05, "batch": 10} | job.get("train", {})
    if "swarm" in pair:
        job["swarm"] = {"peers": {name: f"127.0.0.1:{free_port()}" for name in "abcd"}}
    fed.script(ALGO, "algo.py")
    fed.env |= {"ROUNDEL_PYTHON": sys.executable, "OPENBLAS_NUM_THREADS": "1"}
    fed.job(**job | more)


def test_the_tables_name_features_and_every_choice_is_one(fed):
    assert {name for a, b, _ in TABLE + KEY_TABLE for name in a | b} <= KEYS.keys()
    for key, usual in [("strategy", {"fedavg"}), ("selector", {"all"})]:
        fed.job(rounds=1, **{key: "x"})
        offered = fed.roundel("check", "job.yaml", status=2).stderr.partition("; use ")[2]
        assert set(re.split(", | or ", offered.strip())) - KEYS.keys() == usual


def test_the_manual_has_the_rows_of_the_code():
    source = (ROOT / "src/job/combinations.c").read_text()
    rows = re.findall(r'\{&\w+, &\w+,((?:\s*"(?:[^"\\]|\\.)*")+)\}', source)
    assert len(rows) == source.count("{&")
    texts = ["".join(map(json.loads, row.strip().splitlines())) for row in rows]
    assert sorted(plain(text).partition("; ")[0] for text in texts) == sorted(r for *_, r in TABLE)


def refusals(fed, pair):
    """What `check` and each way to start say."""
    write_job(fed, pair)
    job = ["job.yaml", "--dir", "run"]
    if "simulation" in pair:
        yield fed.roundel("simulate", *job, status=2).stderr
        return
    if "relays" in pair:
        yield fed.roundel("invite", *job, "r", "--relay", status=2).stderr
        if "swarm" not in pair:
            yield fed.roundel("check", "job.yaml").stdout
        return
    yield fed.roundel("check", "job.yaml", status=2).stderr
    yield fed.roundel("run", *job, "--", "true", status=2).stderr
    if FULL_SIZE:
        yield fed.roundel("serve", *job, status=2).stderr
        yield fed.roundel("invite", *job, "a", status=2).stderr


def test_each_row_is_refused_with_its_reason(fed):
    for a, b, reason in TABLE + KEY_TABLE:
        pairs = sorted(itertools.product(a, b), key=lambda pair: len(reasons_against(pair)))
        said = []
        for pair in pairs if FULL_SIZE else pairs[:1]:
            for words in map(plain, refusals(fed, pair)):
                assert any(one in words for one in reasons_against(pair)), (pair, words)
                said.append(reason in words)
            assert not fed.dir.exists(), pair
        assert any(said), f"another row always comes before: {reason}"


def python_site(pair, name, join):
    """Moves the weights toward a target near 1, and gives the final ones."""
    target = 1 + ord(name) % 8 / 100
    if NEED_AN_OPTIMIZER & {*pair}:
        model = torch.nn.ParameterDict({"w": torch.zeros(VALUES)})
        optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.5)
        weights = model["w"].detach().numpy()
    else:
        weights, optimizer = np.zeros(VALUES, np.float32), None
        model = {"w": weights}

    def step():
        if optimizer is None:
            weights[:] += 0.1 * (target - weights)
        else:
            optimizer.zero_grad()
            (model["w"] - target).square().sum().backward()
            optimizer.step()

    def evaluate(rnd):
        return 4, {"loss": np.mean((weights - target) ** 2)}

    with join(model, optimizer=optimizer, evaluate=evaluate) as site:
        if CHOICES[2].keys() & {*pair}:
            while site.round:
                time.sleep(0.01)
                step()
                site.step(examples=4)
        else:
            for rnd in site.rounds():
                assert ("count" in rnd.extra) == ("own_strategy" in pair and rnd.number > 1)
                step()
                step()
                rnd.submit(examples=4, metrics={"loss": 1})
    return weights


def start_servers(fed, pair):
    """Returns the sites' names. With relays, c is one, and has two sites."""
    names = ["a", "b", "c", "d"]
    for name in names:
        relay = ["--relay"] if name == "c" and "relays" in pair else []
        fed.invite(name, *relay, *(["--tag", "chosen"] if name != "d" else []))
    if "swarm" in pair:
        fed.dir = fed.folder / "site-a"
        return names
    fed.serve().await_output("listening on")
    if "relays" not in pair:
        return names
    place = f"127.0.0.1:{free_port()}"
    for name in "ef":
        fed.invite(name, "--via", "c", "--address", f"https://{place}")
    relay = fed.start(ROUNDEL, "relay", "c.invite", "--sites", 2, "--dir", "c", "--listen", place)
    relay.await_output("relaying on")
    return ["a", "b", "d", "e", "f"]


def simulate(fed, pair):
    words = [ROUNDEL, "simulate", "job.yaml", "--dir", "run", "--workers", 1]
    if not uses_the_trainer(pair):
        script = f"from {__name__} import *; python_site({pair}, 'a', roundel.join)"
        words += ["--", sys.executable, "-c", script]
    fed.start(*words, env={"PYTHONPATH": ":".join(sys.path)}).finish()
    return []


def run_pair(fed, pair):
    """Gives each site's final model."""
    write_job(fed, pair, **{"address": Mosquitto(fed).address} if "broker" in pair else {})
    if "simulation" in pair:
        return simulate(fed, pair)
    first = len(fed.processes)
    names, futures = start_servers(fed, pair), []
    for name in names:
        if uses_the_trainer(pair):
            fed.start(
                ROUNDEL, "site", f"{name}.invite", "--data", "data.csv", "--dir", f"site-{name}"
            )
        else:
            join = partial(roundel.join, **fed.place(name))
            futures.append(in_thread(python_site, pair, name, join))
    models = [{"w": future.result(90)} for future in futures]
    for process in fed.processes[first:]:
        process.finish()
    return models or [load_file(fed.folder / f"site-{name}/model.safetensors") for name in names]


def check_outcome(fed, pair, models):
    status, final = fed.status(fed.dir), load_file(fed.dir / "model.safetensors")
    rounds = status["rounds"]
    assert status["state"] == "finished" and len({one["sha256"] for one in rounds}) == 3
    for model in models:
        np.testing.assert_equal({name: model[name] for name in final}, final)
    if "w" in final:
        assert 0 < final["w"].mean() < 2
    everyone = [f"site-{n}" for n in (1, 2, 3, 4)] if "simulation" in pair else [*"abcd"]
    included = [one["included"] for one in rounds]
    if {"random", "oort", "own_selector", "tag", "async"} & {*pair}:
        assert {len(names) for names in included} == {3}
    elif "swarm" not in pair:  # Which goes on without a peer that lags.
        assert included == [everyone] * 3
    if {"tag", "own_selector"} & {*pair}:
        assert included[0] == everyone[:3]
    if "async" not in pair and "swarm" not in pair:
        assert [one["excluded"] for one in rounds] == [{}] * 3
    if {"int8", "topk"} & {*pair} and "w" in final and not DENSER & {*pair}:
        assert 0 < rounds[1]["bytes"]["up"] < 4 * final["w"].nbytes / 2
    assert bool(status.get("epsilon")) == bool(CENTRAL & {*pair})
    assert (fed.dir / "best.safetensors").exists() == ("best" in pair)
    assert "own_strategy" not in pair or fed.logs().count("aggregated") == 3


def attempt(folder, pair):
    (folder := folder / "+".join(pair)).mkdir()
    fed = Federation(folder)
    try:
        check_outcome(fed, pair, run_pair(fed, pair))
    except Exception as error:
        return f"{folder}: {type(error).__name__}: {error}"
    finally:
        fed.close()


WORKING = [pair for pair in PAIRS if not reasons_against(pair)]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", sorted({a for a, _ in WORKING}) if FULL_SIZE else [None])
def test_every_other_pair_runs(fed, first):
    """A run mostly waits, so several go at once."""
    pairs = [pair for pair in WORKING if pair[0] == first] if FULL_SIZE else USUAL
    assert set(pairs) <= set(WORKING)
    with ThreadPoolExecutor(6) as pool:
        failures = [text for text in pool.map(partial(attempt, fed.folder), pairs) if text]
    assert not failures, "\n\n".join(failures)
