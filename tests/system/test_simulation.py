"""`roundel simulate` with the built-in trainer: its bytes, its clock and its endings."""

import csv
import errno
import io
import json
import math
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import FASHION_MNIST, FULL_SIZE, ROOT, ROUNDEL, until
from sabotage import STRUCK, counted, in_turn, sabotage

SPEECH_SIZES = ROOT.parent / "shared/data/speech_client_sizes.txt"
PHONES = {"speeds": "synthetic", "availability": "synthetic"}
BY_TAG = {"name": "tag", "tags": "gpu"}
HOUR = 3600
COMMAND = (ROUNDEL, "simulate", "job.yaml", "--dir", "run", "--workers", 3)
WIDE = {"layers": [{"dense": 60}, "relu", {"dense": 60}, "relu", {"dense": 3}]}

OWN_CODE = """
import random

class Halfway:
    def aggregate(self, model, updates, state):
        updates = [dict(update.weights) for update in updates]
        for name, value in model.items():
            value += (sum(update[name] for update in updates) / len(updates) - value) / 2

class Lots:
    def select(self, candidates, count, state, seed):
        return random.Random(seed).sample(list(candidates), count)
"""


@pytest.fixture(autouse=True)
def without_syncs(lab):
    lab.env |= sabotage()


def write_rows(lab, name, count, seed=0, scale=1):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    points = (rng.normal(size=(count, 3)) + 2 * np.eye(3)[labels]) * scale
    lines = [f"{a:.4g},{b:.4g},{c:.4g},{k}\n" for (a, b, c), k in zip(points, labels, strict=True)]
    (lab.folder / name).write_text("a,b,c,label\n" + "".join(lines))
    return name


def job(lab, partition="dirichlet", data=None, **keys):
    if data is None:
        data = {"test": write_rows(lab, "test.csv", 2500, seed=1)}
    if "path" not in data:
        data = data | {"path": write_rows(lab, "train.csv", 600), "partition": partition}
    defaults = {
        "rounds": 3,
        "sites": 5,
        "seed": 1,
        "model": {"layers": [{"dense": 8}, "relu", {"dropout": 0.1}, {"dense": 3}]},
        "train": {
            "lr": 0.05,
            "batch": 10,
            "steps": 4,
            "optimizer": {"name": "sgd", "momentum": 0.5},
        },
    }
    keys = defaults | {"data": data} | keys
    lab.job(**{key: value for key, value in keys.items() if value is not None})


def simulate(lab, dir="run", workers=2, *words, **options):
    return lab.roundel(
        "simulate", "job.yaml", "--dir", dir, "--workers", workers, *words, **options
    )


def story(lab, dir="run"):
    """All of a run's record that may not depend on real time, or on where a kill fell."""
    return [entry | {"seconds": None, "bytes": None} for entry in lab.status(dir)["rounds"]]


def column(lab, key, dir="run"):
    return [entry[key] for entry in lab.status(dir)["rounds"]]


def speeds(lab, *milliseconds, kbit=1e9):
    rows = "".join(f"{value},{kbit}\n" for value in milliseconds)
    (lab.folder / "speeds.csv").write_text("computation,communication\n" + rows)
    return "speeds.csv"


def windows(lab, *rows):
    text = "".join(f"{client},{begin},{end}\n" for client, begin, end in rows)
    (lab.folder / "online.csv").write_text("client,active,inactive\n" + text)
    return "online.csv"


STRATEGIES = "fedavg fedavgm diloco fedadam fedyogi fedadagrad fedprox scaffold feddyn fednova"
STRATEGIES += " qfedavg median trimmed_mean geomedian krum"
FEATURES = {name: {"strategy": name} for name in STRATEGIES.split()} | {
    "kept-optimizer": {"optimizer_state": "keep"},
    "averaged-optimizer": {"optimizer_state": "average"},
    "f16": {"compression": "f16", "model": WIDE},
    "int8": {"compression": "int8", "model": WIDE, "strategy": "scaffold"},
    "topk": {"compression": {"name": "topk", "fraction": 0.1}, "model": WIDE},
    "unweighted": {"sync": {"weights": {}}},
    "own-strategy": {"strategy": {"python": "own.py:Halfway"}},
}


@pytest.mark.parametrize("feature", FEATURES)
def test_any_number_of_workers_gives_the_bytes_of_a_real_run(lab, feature):
    (lab.folder / "own.py").write_text(OWN_CODE)
    job(lab, data={}, **FEATURES[feature])
    lab.roundel("run", "job.yaml", "--dir", "real")
    real = column(lab, "sha256", "real")
    assert len(set(real)) == 3
    for workers in (1, 3, 8) if FULL_SIZE or feature in ("fedavg", "scaffold") else (3,):
        simulate(lab, f"sim-{workers}", workers)
        assert column(lab, "sha256", f"sim-{workers}") == real


def test_a_file_for_each_client_gives_the_bytes_of_a_real_run(lab):
    paths = [write_rows(lab, f"{k}.csv", 30 + k, seed=k) for k in range(5)]
    job(lab, data={"path": paths}, train={"epochs": 2}, simulation={"speeds": speeds(lab, 1000)})
    lab.roundel("run", "job.yaml", "--dir", "real")
    simulate(lab)
    assert column(lab, "sha256") == column(lab, "sha256", "real")
    assert column(lab, "simulated_time")[0] == pytest.approx(3 * 2 * 34, abs=0.01)


CROWD = {"sites": 20_000, "partition": {"name": "dirichlet", "sizes": 30}, "rounds": 24}
LIVES = {
    "random": CROWD | {"per_round": 6, "strategy": "fedadam", "best": "loss"},
    "oort": CROWD
    | {
        "per_round": 6,
        "selector": "oort",
        "deadline": "12s",
        "simulation": PHONES | {"overcommit": 1.5, "evaluate": "clients"},
    },
    "state": CROWD | {"sites": 30, "per_round": 8, "strategy": "scaffold", "simulation": PHONES},
    "async": CROWD
    | {
        "sites": 40,
        "async": {"buffer": 3, "concurrency": 9, "staleness": 4},
        "optimizer_state": "keep",
        "deadline": "15s",
        "simulation": PHONES | {"evaluate": "clients"},
    },
    "async-ties": CROWD | {"async": {"buffer": 3, "concurrency": 7}},
    "central-privacy": CROWD
    | {
        "privacy": {"clip": 1, "noise": 1, "sampling": 0.002, "adaptive": True},
        "simulation": PHONES,
    },
    "local-privacy": CROWD | {"per_round": 6, "privacy": {"local": {"clip": 1, "noise": 0.01}}},
    "own-selector": CROWD
    | {"sites": 50, "per_round": 4, "selector": {"python": "own.py:Lots"}, "simulation": PHONES},
}


@pytest.mark.parametrize("life", LIVES)
def test_workers_and_kills_leave_no_mark(lab, life):
    (lab.folder / "own.py").write_text(OWN_CODE)
    job(lab, **LIVES[life])
    simulate(lab, "unbroken", 1)
    simulate(lab, "run", 8, "--set", "rounds=5")
    for number in range(14, 24) if FULL_SIZE else (14, 17, 19):
        lab.start(*COMMAND, env=sabotage("sync", number, -signal.SIGKILL)).popen.wait()
        assert STRUCK in lab.processes[-1].output or number > 19
    simulate(lab, "run", 8)
    unbroken, broken = story(lab, "unbroken"), story(lab)
    # The run that ended at round 5 had that round's own clients evaluate it.
    for key in ("evaluation", "evaluation_excluded"):
        broken[4][key] = unbroken[4][key]
    assert broken == unbroken
    assert len({entry["sha256"] for entry in unbroken}) == 24
    states = [
        sorted(os.listdir(lab.folder / dir / "simulation/states")) for dir in ("run", "unbroken")
    ]
    assert states[0] == states[1]
    assert bool(states[0]) == (life in ("state", "async"))


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("what", "deed", "stride"),
    [("disk", -signal.SIGKILL, 29), ("disk", errno.ENOSPC, 23), ("allocation", errno.ENOMEM, 701)],
)
def test_each_call_fails_in_turn(lab, what, deed, stride):
    keys = {"async": {"buffer": 2, "concurrency": 3}, "optimizer_state": "keep"}
    job(lab, data={"holdout": 0.2}, best="loss", simulation={"speeds": "synthetic"}, **keys)
    count = counted(lab.start(*COMMAND, env=sabotage(what)).finish())
    expected = story(lab)

    def attempt(number):
        dir = f"run-{number}"
        first = subprocess.run(
            [ROUNDEL, "simulate", "job.yaml", "--dir", dir],
            cwd=lab.folder,
            env=lab.env | sabotage(what, number, deed),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert first.returncode in (0, deed if deed < 0 else 1), (number, first.stderr)
        simulate(lab, dir)
        assert story(lab, dir) == expected, (number, first.stderr)
        return STRUCK in first.stderr

    in_turn(attempt, count, 1 if FULL_SIZE else stride)


def test_another_seed_picks_other_clients(lab):
    job(lab, **CROWD | {"rounds": 2, "per_round": 10})
    simulate(lab)
    simulate(lab, "other", 2, "--set", "seed=2")
    picks = [set(names) for dir in ("run", "other") for names in column(lab, "included", dir)]
    assert [len(names) for names in picks] == [10] * 4
    assert len(set().union(*picks)) >= 39


def test_every_client_is_drawn_about_as_often(lab):
    """Both by guessing, and by looking at everyone."""
    for per_round in (5, 15):
        job(lab, data={}, sites=20, per_round=per_round, rounds=60, train={"steps": 1})
        simulate(lab, f"run-{per_round}")
        names = [name for names in column(lab, "included", f"run-{per_round}") for name in names]
        counts = np.unique(names, return_counts=True)[1]
        assert len(counts) == 20
        # Without replacement, each count has a variance of 60 * 1/4 * 3/4.
        assert ((counts - 3 * per_round) ** 2).sum() / 11.25 < 45


def test_the_clock_is_fedscales(lab):
    (lab.folder / "sizes.txt").write_text("50\n4\n50\n50\n50\n")
    milliseconds = [100, 900, 300, 50, 400]
    simulation = {"speeds": speeds(lab, *milliseconds, kbit=2), "overcommit": 1.7}
    job(lab, {"name": "iid", "sizes": "sizes.txt"}, per_round=3, simulation=simulation)
    output = simulate(lab).stdout
    kbit = (lab.dir / "model.safetensors").stat().st_size * 8 / 1024
    examples = [40, 16, 40, 40, 40]
    times = sorted(3 * n * ms / 1000 + kbit for n, ms in zip(examples, milliseconds, strict=True))
    status = lab.status()
    for number, entry in enumerate(status["rounds"], 1):
        assert entry["included"] == ["site-1", "site-3", "site-4"]
        assert entry["excluded"] == dict.fromkeys(
            ["site-2", "site-5"], "too slow: others had filled the round"
        )
        assert entry["simulated_time"] == pytest.approx(number * times[2], abs=0.001 * number)
        assert entry["seconds"] < times[2]
    clock = {entry["number"]: entry["simulated_time"] for entry in status["rounds"]}
    records = json.loads(lab.roundel("metrics", "run", "--json").stdout)
    rows = list(csv.DictReader(io.StringIO(lab.roundel("metrics", "run", "--csv").stdout)))
    assert {record["name"] for record in records} == {
        "loss",
        "accuracy",
        "eval/loss",
        "eval/accuracy",
    }
    assert all(record["simulated_time"] == clock[record["step"]] for record in records)
    assert [float(row["simulated_time"]) for row in rows] == [r["simulated_time"] for r in records]
    assert "simulated" in lab.roundel("status", "run").stdout
    assert "clock" in output


@pytest.mark.parametrize("codec", ["none", "bf16", "int8", {"name": "topk", "fraction": 0.1}])
def test_the_clock_goes_by_the_bytes_that_move(lab, codec):
    simulation = {"speeds": speeds(lab, 1e-6, kbit=8)}
    job(lab, data={}, rounds=1, model=WIDE, compression=codec, simulation=simulation)
    simulate(lab)
    (entry,) = lab.status()["rounds"]
    assert entry["bytes"]["down"] == 5 * (lab.dir / "model.safetensors").stat().st_size
    assert (entry["bytes"]["up"] < 0.6 * entry["bytes"]["down"]) == (codec != "none")
    assert entry["simulated_time"] == pytest.approx(sum(entry["bytes"].values()) / 5 / 1024, 0.03)


def test_drop_outs_and_deadlines(lab):
    """They would take 12, 24, 36, 48 and 120 s. The third is away only in between."""
    online = windows(
        lab, ("a", 0, 999), ("b", 0, 10), ("c", 0, 5), ("c", 30, 999), ("d", 0, 999), ("e", 0, 999)
    )
    simulation = {"speeds": speeds(lab, 100, 200, 300, 400, 1000), "availability": online}
    job(lab, "iid", rounds=2, deadline="1m", simulation=simulation)
    simulate(lab)
    first, second = story(lab)
    assert first["included"] == second["included"] == ["site-1", "site-3", "site-4"]
    assert first["excluded"] == {"site-2": "went offline", "site-5": "missed the deadline"}
    assert second["excluded"] == {"site-5": "missed the deadline"}
    assert (first["simulated_time"], second["simulated_time"]) == (60, 120)


def test_a_round_below_quorum_waits_for_a_client_to_return(lab):
    online = windows(lab, ("a", 0, 1e6), ("b", 0, 0.5), ("b", 9 * HOUR, 1e6))
    job(lab, rounds=1, sites=2, simulation={"availability": online})
    simulate(lab)
    (entry,) = story(lab)
    assert (entry["included"], entry["excluded"]) == (["site-1", "site-2"], {})
    assert entry["simulated_time"] == 9 * HOUR + 1


def test_the_clock_skips_gaps_until_nobody_returns(lab):
    online = windows(lab, *[(k, k // 3 * 6 * HOUR, k // 3 * 6 * HOUR + 600) for k in range(27)])
    job(lab, sites=27, simulation={"availability": online}, **{"async": {"buffer": 10}})
    said = simulate(lab, status=1).stderr
    assert "round 3 has only" in said
    assert "will ever be online" in said
    # The three that are online when a buffer fills also begin the next.
    assert column(lab, "simulated_time") == [18 * HOUR + 1, 36 * HOUR + 1]
    assert [len(names) for names in column(lab, "included")] == [10, 10]
    assert lab.status()["state"] == "failed"


def test_central_privacy_draws_each_client_on_its_own_and_spends_nothing_on_gaps(lab):
    privacy = {"clip": 1, "noise": 1, "sampling": 0.0005}
    simulation = {"availability": windows(lab, ("all", HOUR, 9 * HOUR))}
    job(lab, **CROWD | {"rounds": 40, "data": {}}, privacy=privacy, simulation=simulation)
    simulate(lab)
    counts = [len(names) for names in column(lab, "included")]
    assert abs(sum(counts) - 400) < 4 * math.sqrt(400)
    assert 4 < np.var(counts) < 20
    assert column(lab, "simulated_time")[0] == HOUR + 1


def test_evaluation_is_central_or_on_the_clients_own_data(lab):
    job(lab)
    lab.roundel("run", "job.yaml", "--dir", "real")
    simulate(lab, "central")
    simulate(lab, "shares", 2, "--set", "simulation.evaluate=clients")
    real = column(lab, "evaluation", "real")
    assert column(lab, "evaluation", "shares") == real
    assert column(lab, "evaluation", "central") == [pytest.approx(means) for means in real]
    records = json.loads(lab.roundel("metrics", "central", "--json", "--name", "eval/loss").stdout)
    assert {record["site"] for record in records} == {None, "central"}

    job(lab, data={"holdout": 0.2}, best={"metric": "accuracy", "patience": 2}, rounds=50)
    lab.roundel("run", "job.yaml", "--dir", "real-held")
    assert "has not improved" in simulate(lab, "held").stdout
    assert column(lab, "evaluation", "held") == column(lab, "evaluation", "real-held")
    assert lab.status("held")["best"] == lab.status("real-held")["best"]


def test_evaluation_in_both_places_keeps_them_apart(lab):
    job(lab, data={"holdout": 0.2})
    simulate(lab, "held")
    data = {"holdout": 0.2, "test": write_rows(lab, "test.csv", 2500, seed=1)}
    job(lab, data=data, best="loss", simulation={"evaluate": "both"})
    simulate(lab)
    assert column(lab, "sha256") == column(lab, "sha256", "held")
    for both, held in zip(
        column(lab, "evaluation"), column(lab, "evaluation", "held"), strict=True
    ):
        assert {name: both[f"clients/{name}"] for name in held} == held
    rows = lab.roundel("predict", "run", "--data", "test.csv").stdout.split()[1:]
    truth = (lab.folder / "test.csv").read_text().split()[1:]
    hits = [row.split(",")[1] == line[-1] for row, line in zip(rows, truth, strict=True)]
    assert both["accuracy"] == pytest.approx(np.mean(hits))


def test_only_tagged_clients_are_asked(lab):
    job(lab, data={}, selector=BY_TAG, simulation={"tagged": ["site-4", "site-2"]})
    simulate(lab, "named")
    assert column(lab, "included", "named") == [["site-2", "site-4"]] * 3
    job(lab, **CROWD, data={}, selector=BY_TAG, per_round=5, simulation={"tagged": 0.0004})
    simulate(lab)
    assert len({name for names in column(lab, "included") for name in names}) == 8


@pytest.mark.parametrize(("most", "seen"), [(None, 10_000), (50, 50), (20_000, 20_000)])
def test_a_selector_sees_so_many_candidates(lab, most, seen):
    code = (
        "class Last:\n def select(self, all, *_):\n  print('of', len(all), '.')\n  return all[-2:]"
    )
    (lab.folder / "own.py").write_text(code)
    keys = {"rounds": 1, "per_round": 2, "selector": {"python": "own.py:Last"}}
    job(lab, **CROWD | keys, data={}, simulation=most and {"candidates": most})
    simulate(lab)
    assert f"of {seen} ." in lab.roundel("logs", "run").stdout


def test_empty_and_tiny_clients_hold_up_no_round(lab):
    (lab.folder / "sizes.txt").write_text("0\n1\n0\n9\n0\n")
    job(lab, {"name": "iid", "sizes": "sizes.txt"})
    simulate(lab)
    assert column(lab, "included") == [["site-2", "site-4"]] * 3
    assert set(column(lab, "excluded")[0].values()) == {"skipped: no examples"}


@pytest.mark.skipif(not SPEECH_SIZES.exists(), reason="the sizes are not in this checkout")
def test_real_client_sizes_with_less_than_a_batch(lab):
    rounds = 400 if FULL_SIZE else 4
    data = {"path": str(FASHION_MNIST) if FULL_SIZE else write_rows(lab, "train.csv", 600)}
    data["partition"] = {"name": "iid", "sizes": str(SPEECH_SIZES)}
    model = {"layers": ["flatten", {"dense": 32}, "relu", {"dense": 10}]}
    train = {"lr": 0.05, "batch": 20, "steps": 10}
    job(lab, data=data, sites=None, per_round=100, rounds=rounds, model=model, train=train)
    simulate(lab, timeout=900)
    sizes = np.loadtxt(SPEECH_SIZES)
    included = column(lab, "included")
    assert [len(names) for names in included] == [100] * rounds
    assert any(sizes[int(name[5:]) - 1] < 20 for name in included[0])


def test_a_client_that_diverges_is_lost_alone_and_all_of_them_fail_the_run(lab):
    paths = [write_rows(lab, f"{k}.csv", 30, k, scale=1e30 if k == 2 else 1) for k in range(5)]
    job(lab, data={"path": paths})
    simulate(lab, workers=1)
    for entry in story(lab):
        assert entry["included"] == ["site-1", "site-2", "site-4", "site-5"]
        assert "diverged" in entry["excluded"]["site-3"]

    privacy = {"privacy": {"clip": 1, "noise": 1}}
    for number, keys in enumerate([{}, {"sites": 10**6, "per_round": 5}, privacy]):
        job(lab, data={"path": paths[2]}, **keys)
        said = simulate(lab, f"all-{number}", status=1).stderr.splitlines()[-1]
        assert "the first to fail was site-" in said
        assert "diverged" in said
        assert lab.status(f"all-{number}")["round"] == 0


def test_a_deadline_that_nobody_meets_ends_the_run(lab):
    privacy = {"privacy": {"clip": 1, "noise": 1, "sampling": 0.1}}
    for dir, keys in [("plain", {"per_round": 2000}), ("private", privacy)]:
        job(lab, **CROWD, **keys, deadline="500ms")
        assert "missed the deadline" in simulate(lab, dir, status=1).stderr.splitlines()[-1]


def test_a_selector_that_never_chooses_ends_the_run(lab):
    (lab.folder / "own.py").write_text("class No:\n def select(self, *_): return []")
    for dir, simulation in [("always", None), ("at-times", PHONES)]:
        job(lab, selector={"python": "own.py:No"}, give_up="1s", simulation=simulation)
        simulate(lab, dir, status=1)
        assert lab.status(dir)["state"] == "failed"


def test_a_million_clients_take_little_memory(lab):
    job(lab, **CROWD | {"sites": 10**6, "rounds": 10**6}, per_round=100, simulation=PHONES)
    process = lab.start(ROUNDEL, "simulate", "job.yaml", "--dir", "run", "--workers", 2)
    lab.await_round(3)
    memory = Path(f"/proc/{process.pid}/status").read_text()
    lab.roundel("stop", "run")
    assert "Stopped with" in process.finish()
    assert lab.status()["state"] == "stopped"
    assert int(memory.split("VmHWM:")[1].split()[0]) < 1024 * 1024
    assert max(int(name[5:]) for name in column(lab, "included")[0]) > 900_000


def test_the_longest_client_starts_first_is_named_and_does_not_delay_a_stop(lab):
    (lab.folder / "sizes.txt").write_text("10\n20\n90\n30\n40\n")
    job(lab, {"name": "iid", "sizes": "sizes.txt"}, train={"epochs": 10**9, "lr": 1e-9})
    process = lab.start(ROUNDEL, "simulate", "job.yaml", "--dir", "run", "--workers", 1)
    lab.await_round(0)
    until(lambda: lab.status()["waiting_for"] == ["site-3"], "the client's name")
    assert "site-3 (training for" in lab.status()["reason"]
    lab.roundel("stop", "run")
    process.finish()
    said = simulate(lab, "run", 1, "--set", "give_up=300ms", status=1).stderr
    assert "gave up after 300ms of real time" in said


def test_a_repair_takes_the_clients_back_too(lab):
    job(lab, **LIVES["state"] | {"rounds": 6})
    simulate(lab, "unbroken")
    simulate(lab, "run", 2, "--set", "rounds=4")
    model = lab.dir / "model.safetensors"
    for path in [model, *(lab.dir / "blobs").iterdir()]:
        if path != model and path.read_bytes() == model.read_bytes():
            path.unlink()
    model.unlink()
    lab.roundel("repair", "run")
    assert lab.status()["round"] == 3
    simulate(lab)
    assert story(lab) == story(lab, "unbroken")


@pytest.mark.parametrize("pattern", ["rounds", "states/site-2.3"])
def test_damage_is_named(lab, pattern):
    job(lab, strategy="scaffold")
    simulate(lab)
    path = lab.dir / "simulation" / pattern
    path.write_bytes(path.read_bytes()[:-1])
    said = simulate(lab, "run", 2, "--set", "rounds=4", status=1).stderr
    assert f"{pattern} is damaged" in said
    assert lab.status()["round"] == 3


def test_a_folder_holds_a_simulation_or_a_real_run(lab):
    job(lab, rounds=1, simulation=PHONES | {"availability": windows(lab, ("a", 0, 1e6))})
    simulate(lab, "simulated")
    assert "has no part in this run" in lab.roundel("run", "job.yaml", "--dir", "real").stderr
    assert "holds a run with real sites" in simulate(lab, "real", status=2).stderr
    said = lab.roundel("run", "job.yaml", "--dir", "simulated", status=2).stderr
    assert "holds a simulation" in said


@pytest.mark.parametrize(
    ("keys", "words", "said"),
    [
        ({}, ["--workers", "0"], "--workers cannot be"),
        ({"mode": "swarm"}, [], "cannot work with a swarm"),
        ({"selector": BY_TAG}, [], "no tags"),
        ({"selector": BY_TAG, "simulation": {"tagged": ["site-6"]}}, [], '"sites" is only 5'),
        ({"selector": BY_TAG, "simulation": {"tagged": ["a"]}}, [], "named site-1"),
        ({"simulation": {"tagged": 0.5}}, [], "of the selector tag"),
        ({"simulation": {"candidates": 5}}, [], "is for oort"),
        ({"sites": 200_000}, [], 'lower "per_round"'),
        ({"simulation": {"overcommit": 2}}, [], "give that a number"),
        ({"simulation": {"work": 2}}, [], "is for scripts"),
        ({"simulation": {"speeds": "missing.csv"}}, [], "missing.csv"),
        ({"simulation": {"evaluate": "central"}, "data": {"holdout": 0.1}}, [], "no single test"),
        ({"best": "loss", "data": {}}, [], "no data to evaluate on"),
        ({"model": {"layers": [{"max_pool": 2}, {"dense": 3}]}}, [], "max_pool"),
        ({"data": {"path": ["job.yaml"] * 5}}, [], "job.yaml"),
        ({"model": None, "train": None, "data": {}}, [], "built-in trainer"),
    ],
)
def test_bad_input_leaves_no_folder(lab, keys, words, said):
    job(lab, **keys)
    assert said in lab.roundel("simulate", "job.yaml", "--dir", "run", *words, status=2).stderr
    assert not lab.dir.exists()
