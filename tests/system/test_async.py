"""Asynchronous training, replayed from its record by a reference of FedBuff."""

import json
import re

import numpy as np
import pytest
from harness import finals
from outcomes import full_size
from safetensors.numpy import load_file

ADDS = {"a": 1, "b": -2.5, "c": 4, "d": 0.3}


def buffers(lab):
    """For each round, its members and their staleness."""
    rows = json.loads(lab.roundel("metrics", "run", "--name", "staleness", "--json").stdout)
    rounds = [{} for _ in range(lab.status()["round"])]
    for row in rows:
        if row["site"]:
            rounds[row["step"] - 1][row["site"]] = int(row["value"])
    return rounds


def replay(rounds, rate=1):
    models = [np.zeros(1, np.float32)]
    for members in rounds:
        total = 0
        for name, staleness in sorted(members.items()):
            base = models[-1 - staleness]
            change = (base + np.float32(ADDS[name])).astype(np.float64) - base
            total += change * (1 / np.sqrt(1 + staleness))
        models.append((models[-1] + rate * total / len(members)).astype(np.float32))
    return models[-1]


def assert_replays(lab, sites, rate=1):
    rounds = buffers(lab)
    expected = replay(rounds, rate)
    assert (load_file(lab.dir / "model.safetensors")["t0"] == expected).all()
    ends = {finals(site.finish())[0] for site in sites}
    assert [np.float32(value) for value, _ in ends] == [expected[0]]
    return rounds


def start(lab, name, **settings):
    return lab.puppet(name, add=ADDS[name], **settings)


def test_buffers_agree_with_the_reference(lab):
    lab.job(rounds=12, sites=4, **{"async": {"buffer": 2, "lr": 0.7, "staleness": 12}})
    sites = [
        start(lab, name, sleep=7 * index, examples=10**index, evaluate=1, elements=40000)
        for index, name in enumerate(ADDS)
    ]
    lab.serve().finish()
    rounds = assert_replays(lab, sites, rate=0.7)
    assert [len(members) for members in rounds] == [2] * 12
    assert any(max(members.values()) > 0 for members in rounds)
    assert "distance" in lab.status()["rounds"][-1]["evaluation"]


def test_work_under_way_outlives_a_killed_coordinator(lab):
    lab.job(rounds=6, sites=2, keep=1, **{"async": {"buffer": 1, "staleness": 5}})
    (lab.folder / "steps").touch()
    fast = start(lab, "a", steps="steps", state=1)
    slow = start(lab, "b", gate="gate", state=1)
    server = lab.serve()
    slow.await_output("train 1 ")
    (lab.folder / "steps").write_bytes(b"...")
    fast.await_output("train 4 ")
    server.kill()
    (lab.folder / "gate").touch()
    server = lab.serve()
    lab.await_round(5)
    (lab.folder / "steps").write_bytes(b"." * 6)
    server.finish()
    rounds = assert_replays(lab, [fast, slow])
    assert rounds[:4] == [{"a": 0}] * 3 + [{"b": 3}]
    assert re.findall(r"state (\d+) (\d+)", slow.output)[:2] == [("1", "0"), ("5", "1")]


def test_an_update_past_the_staleness_limit_is_named_and_left_out(lab):
    lab.job(rounds=3, sites=2, **{"async": {"buffer": 1, "staleness": 1}})
    fast = start(lab, "a", gate="go")
    slow = start(lab, "b", gate="gate")
    server = lab.serve()
    slow.await_output("train 1 ")
    (lab.folder / "go").touch()
    lab.await_round(3)
    (lab.folder / "gate").touch()
    server.finish()
    assert assert_replays(lab, [fast, slow]) == [{"a": 0}] * 3
    assert lab.status()["rounds"][1]["excluded"]["b"].startswith("too stale: it began with model 0")
    assert len(list((lab.dir / "blobs").iterdir())) == 3  # The layout and two models.


@pytest.mark.parametrize(
    ("cue", "reason"), [full_size("hang", "missed the deadline"), ("kill", "signal")]
)
def test_a_stuck_or_dead_site_is_replaced_and_named(lab, cue, reason):
    keys = {"async": {"buffer": 1, "concurrency": 1}}
    lab.job(rounds=8, sites=2, deadline="500ms", linger="0s", **keys)
    lab.run("only=site-1", f"{cue}=-1")
    rounds = lab.status()["rounds"]
    assert [entry["included"] for entry in rounds] == [["site-2"]] * 8
    assert any(reason in entry["excluded"].get("site-1", "") for entry in rounds)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"mode": "swarm"}, 'a swarm cannot work with "async"'),
        ({"strategy": "diloco"}, "a rule of its own"),
        ({"selector": "oort"}, "whole rounds"),
        ({"sync": {"examples": 100}}, "share no round"),
        ({"sync": {"weights": {"a": 2}}}, "age alone"),
        ({"sync": {"average": "gradients"}}, "changes of the weights"),
    ],
)
def test_what_cannot_be_asynchronous_is_refused(lab, keys, words):
    lab.job(rounds=1, **{"async": {"buffer": 1}}, **keys)
    assert words in lab.roundel("check", "job.yaml", status=2).stderr


def test_relays_are_refused(lab):
    lab.job(rounds=1, **{"async": {"buffer": 1}})
    done = lab.roundel("invite", "job.yaml", "r", "--relay", "--dir", "run", status=2)
    assert 'relays cannot work with "async"' in done.stderr
