"""Relays between a coordinator and puppets."""

import json
import random
import re
import signal
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from harness import FULL_SIZE, PUPPET, ROUNDEL, Lab, finals, free_port, until
from safetensors.numpy import load, save_file
from test_sync import BATCHES, LEARNER, rows_of
from test_trainer import CLASSES, MLP, animals, write_csv

slow = pytest.mark.skipif(not FULL_SIZE, reason="takes a while; set ROUNDEL_FULL_SIZE=1")


class Tree:
    """Starts the coordinator. Each relay's folder has its name."""

    def __init__(self, lab, **job):
        self.lab = lab
        self.ports = lab.ports
        lab.job(**{"linger": "20s", "give_up": "2m"} | job)
        self.coordinator = lab.serve()
        self.coordinator.await_output("listening on")

    def invite(self, name, via=None, relay=False):
        options = ["--relay"] if relay else []
        if via:
            options += ["--via", via, "--address", f"https://127.0.0.1:{self.ports[via]}"]
        if relay:
            self.ports.setdefault(name, free_port())
        return self.lab.invite(name, *options)

    def relay(self, name, sites, via=None):
        if name not in self.ports:
            self.invite(name, via, relay=True)
        where = ["--dir", name, "--listen", f"127.0.0.1:{self.ports[name]}"]
        relay = self.lab.start(ROUNDEL, "relay", f"{name}.invite", "--sites", sites, *where)
        relay.await_output("relaying on")
        return relay

    def site(self, name, via=None, **settings):
        if not (self.lab.folder / f"{name}.invite").exists():
            self.invite(name, via)
        return self.lab.puppet(name, **settings)

    def await_reason(self, folder, *texts):
        until((self.lab.folder / folder / "run.db").exists, folder)
        pattern = ".*".join(map(re.escape, texts))
        until(lambda: re.search(pattern, self.lab.status(folder)["reason"]), f"{texts} in {folder}")

    def model(self, folder="run"):
        return (self.lab.folder / folder / "model.safetensors").read_bytes()

    def value(self):
        return float(load(self.model())["t0"][0])


def finish(*processes):
    """All exit 0. Gives the one model that the puppets among them ended with."""
    ends = {end for process in processes for end in finals(process.finish(timeout=20))}
    assert len(ends) == 1, ends
    return ends.pop()[0]


def states(process):
    lines = [line.split() for line in process.output.splitlines() if line.startswith("state ")]
    return [(int(number), int(count)) for _, number, count in lines]


def f32(value):
    return struct.unpack("<f", struct.pack("<f", value))[0]


@pytest.mark.parametrize("below", [(), ("d", "e")], ids=["flat", "relayed"])
def test_five_sites_two_a_round_all_end_with_the_final_model(lab, below):
    tree = Tree(lab, rounds=6, sites=4 if below else 5, per_round=2, seed=3)
    relays = [tree.relay("north", 2)] if below else []
    sites = [
        tree.site(name, "north" if name in below else None, add=i + 1, evaluate=1)
        for i, name in enumerate("abcde")
    ]
    coordinator = tree.coordinator
    assert finish(*sites, *relays, coordinator) == pytest.approx(tree.value())
    assert "did not fetch" not in "".join(p.output for p in [coordinator, *relays])
    rounds = lab.status()["rounds"]
    assert [len(r["included"]) for r in rounds] == [2] * 6
    if below:
        asked = {r["number"]: r["sha256"] for r in rounds if "north" in r["included"]}
        assert 0 < len(asked) < 6
        assert all(asked[r["number"]] == r["sha256"] for r in lab.status("north")["rounds"])
        assert tree.model("north") == tree.model()


def test_two_levels_match_a_float64_reference(lab):
    tree = Tree(lab, rounds=3, sites=2, config={"lr": 0.5})
    # The first by name at each level is a relay, so the first model comes from the very bottom.
    relays = [tree.relay("a-upper", 2), tree.relay("b-lower", 2, via="a-upper")]
    plan = {
        "p": ("b-lower", 0.1, 3),
        "q": ("b-lower", 1e-4, 1000003),
        "r": ("a-upper", -7.3, 11),
        "s": (None, 3.14159, 7),
    }
    sites = [
        tree.site(
            name, via, add=add, examples=examples, start=examples, frozen=1, evaluate=1, target=add
        )
        for name, (via, add, examples) in plan.items()
    ]
    ended = finish(*sites, *relays, tree.coordinator)

    value, total = 3.0, sum(examples for _, _, examples in plan.values())
    for record in lab.status()["rounds"]:
        p, q, r, s = (examples * f32(value + f32(add)) for _, add, examples in plan.values())
        mean = (((p + q) + r) + s) / total
        value = f32(mean)
        distance = sum(n * abs(value - add) for _, add, n in plan.values()) / total
        assert record["included"] == ["a-upper", "s"]
        assert record["metrics"]["first"] == pytest.approx(mean, rel=1e-12)
        assert record["evaluation"]["distance"] == pytest.approx(distance, rel=1e-9)
    assert record["number"] == 3
    assert tree.value() == value == f32(ended)
    assert '{"lr":0.5}' in sites[0].output
    assert tree.model("b-lower") == tree.model()
    lower = lab.status("b-lower")
    assert lower["state"] == "finished"
    assert [(r["included"], list(r["evaluation"])) for r in lower["rounds"]] == [
        (["p", "q"], ["distance"])
    ] * 3


@pytest.mark.parametrize("victim", ["relay", "coordinator"])
def test_kill_9_in_the_middle_of_a_round_loses_nothing(lab, victim):
    job = {"rounds": 3, "sites": 2}
    tree = Tree(lab, **job, config={"lr": 1})
    relay = tree.relay("north", 2)
    a = tree.site("a", add=1, examples=2)
    b = tree.site("b", "north", add=2, state=1)
    c = tree.site("c", "north", add=4, state=1, gate="gate", gated=2)
    coordinator = tree.coordinator
    c.await_output("train 2")
    tree.await_reason("north", "round 2: waiting for c (alive, training")
    tree.await_reason("run", "waiting for north (a relay; round 2: waiting for c (alive, training")
    assert lab.status("north")["waiting_for"] == ["c"]

    if victim == "relay":
        relay.kill()
        assert lab.status("north")["state"] == "interrupted"
        relay = tree.relay("north", 2)
    else:
        coordinator.kill()
        coordinator = Tree(lab, **job, config={"lr": 2}).coordinator
    (lab.folder / "gate").touch()
    assert finish(a, b, c, relay, coordinator) == 6
    assert [r["included"] for r in lab.status("north")["rounds"]] == [["b", "c"]] * 3
    assert states(b) == states(c) == [(1, 0), (2, 1), (3, 2)]
    assert f'train 3 4 {{"lr":{1 if victim == "relay" else 2}}}' in b.output


def test_state_counts_only_if_the_sum_went_in_at_the_top(lab):
    tree = Tree(lab, rounds=4, sites=2, quorum=1)
    relay = tree.relay("north", 1)
    a = tree.site("a", add=1, steps="steps")
    b = tree.site("b", "north", add=1, state=1)
    (lab.folder / "steps").write_text(".")
    coordinator = tree.coordinator
    # Its sum for round 2 is in, but the round is still open when the relay dies.
    b.await_output("state 2")
    tree.await_reason("north", "above north: round 2: waiting for a (", "the others took")
    relay.kill()
    relay = tree.relay("north", 1)
    coordinator.await_output("north: joined with a new process")
    (lab.folder / "steps").write_text("..")
    # Its sum for round 3 is in too, and is thrown out again with its invite.
    b.await_output("state 3")
    tree.await_reason("north", "above north: round 3: waiting for a (", "the others took")
    relay.signal(signal.SIGTERM)
    relay.finish(-signal.SIGTERM)
    lab.roundel("revoke", "run", "north")
    coordinator.await_output("north: its invite was revoked")
    (lab.folder / "steps").write_text("...")
    lab.await_round(3)
    tree.invite("north", relay=True)
    relay = tree.relay("north", 1)
    b.await_output("state 4")
    (lab.folder / "steps").write_text("....")
    finish(a, b, relay, coordinator)
    assert ["north" in r["included"] for r in lab.status()["rounds"]] == [True, True, False, True]
    assert states(b) == [(1, 0), (2, 1), (3, 2), (4, 2)]


def test_sites_that_fail_below_are_left_out_and_named(lab):
    tree = Tree(lab, rounds=3, sites=2, quorum=1)
    relay = tree.relay("north", 2)
    a = tree.site("a", set=1)
    b = tree.site("b", "north", set=3, nan=1, state=1, fail=3)
    c = tree.site("c", "north", set=5, fail=2)
    coordinator = tree.coordinator
    finish(a, relay, coordinator)
    b.finish(1)
    c.finish(1)
    below = lab.status("north")["rounds"]
    assert [r["excluded"] for r in below] == [
        {"b": "tensor t0 holds NaN"},
        {"c": "failed with Trouble"},
    ]
    rounds = lab.status()["rounds"]
    assert [r["metrics"]["first"] for r in rounds] == [3, 2, 1]
    assert rounds[2]["excluded"] == {
        "north": "no update from its sites (b: failed with Trouble; c: failed with Trouble)"
    }
    assert states(b) == [(1, 0), (2, 0)]
    assert "its sum for round 1 lacks b: tensor t0 holds NaN" in coordinator.output
    assert "left out of round 1" in lab.roundel("logs", "north", "--site", "b").stdout


@slow
def test_a_stuck_site_below_does_not_cost_the_others_their_round(lab):
    tree = Tree(lab, rounds=1, sites=1, deadline="3s", linger="1s")
    tree.relay("north", 2)
    b = tree.site("b", "north", set=3)
    tree.site("c", "north", hang=1)
    assert finish(b, tree.coordinator) == 3
    assert lab.status("north")["rounds"][0]["excluded"]["c"].startswith("missed the deadline")


@slow
def test_a_relay_skips_and_leaves_with_its_sites(lab):
    tree = Tree(lab, rounds=3, sites=2)
    relay = tree.relay("north", 1)
    sites = [tree.site("a", add=1), tree.site("b", "north", skip=1, text="closed", leave=2)]
    assert finish(*sites, relay, tree.coordinator) == 3
    rounds = lab.status()["rounds"]
    assert "closed" in rounds[0]["excluded"]["north"]
    assert rounds[2]["excluded"] == {}


def test_inviting_revoking_and_stopping_reach_through_relays(lab):
    tree = Tree(lab, rounds=100000, sites=1)
    upper, lower = tree.relay("upper", 1), tree.relay("lower", 2, via="upper")
    a = tree.site("a", "lower", sleep=50)
    coordinator = tree.coordinator
    tree.await_reason("run", "upper (a relay; agreeing on the first model: waiting for lower")
    b, c, d = (tree.site(name, "lower", sleep=50) for name in "bcd")
    for site in b, c, d:
        site.await_output("train ")

    lab.roundel("revoke", "run", "b")
    lab.roundel("revoke", "lower", "c")
    (lab.folder / "d.invite").unlink()
    tree.invite("d")
    for site in b, c, d:
        assert "has been revoked" in site.finish(2)

    lab.roundel("stop", "lower")
    finish(a, lower)
    assert lab.status("lower")["state"] == "stopped"
    lower, a = tree.relay("lower", 2), tree.site("a", sleep=50)
    a.await_output("train ")
    lab.roundel("revoke", "run", "upper")
    for process in upper, lower, a:
        assert "the invite of upper has been revoked" in process.finish(1)
    lab.roundel("stop", "run")
    coordinator.finish()
    lab.roundel("rm", "lower")


@slow
def test_a_relay_that_is_killed_at_the_end_finishes_without_its_coordinator(lab):
    tree = Tree(lab, rounds=1, sites=2, linger="3s")
    relay = tree.relay("north", 1)
    a, b = tree.site("a", add=1, gate="gate"), tree.site("b", "north", add=3)
    b.await_output("train 1")
    tree.await_reason("north", "above north: round 1: waiting for a (", "the others took")
    b.kill()
    (lab.folder / "gate").touch()
    assert finish(a, tree.coordinator) == 2
    relay.kill()
    assert finish(tree.site("b"), tree.relay("north", 1)) == 2


def learn(tree, name):
    rows_of(name).tofile(tree.lab.folder / f"{name}.rows")
    return tree.lab.start(LEARNER, BATCHES[name], env={"ROUNDEL_INVITE": f"{name}.invite"})


def train_built_in(tree, name):
    data = write_csv(tree.lab, f"{name}.csv", animals(10 * BATCHES[name], seed=BATCHES[name]))
    return tree.lab.start(ROUNDEL, "site", f"{name}.invite", "--data", data, "--test", data)


ADAPTIVE = {"every": 2, "adaptive": {"metric": "loss"}, "weights": {"a": 5, "c": 2}}
JOBS = {
    "gradients": (learn, {"model": "../start", "sync": {"every": 1, "average": "gradients"}}),
    "diloco": (learn, {"strategy": "diloco", "sync": ADAPTIVE}),
    "fedadam": (learn, {"strategy": "fedadam", "sync": {"every": 2}}),
    "slots": (learn, {"sync": {"every": 3}, "optimizer_state": "average"}),
    "trainer": (
        train_built_in,
        {"model": {"layers": MLP}, "data": {"classes": CLASSES}, "strategy": "fedprox"},
    ),
}


@slow
@pytest.mark.parametrize("kind", JOBS)
def test_a_relay_that_comes_first_by_name_gives_the_bytes_of_a_flat_run(lab, request, kind):
    start, job = JOBS[kind]
    save_file({"w": np.ones(3, "f4"), "b": np.ones(1, "f4")}, lab.folder / "start")
    results = []
    for via in None, "0-relay":
        (lab.folder / str(via)).mkdir()
        place = Lab(lab.folder / str(via))
        request.addfinalizer(place.close)
        tree = Tree(place, rounds=5, sites=2 if via else 3, **job)
        processes = [tree.coordinator, *([tree.relay(via, 2)] if via else [])]
        for name in "abc":
            tree.invite(name, via if name != "c" else None)
            processes.append(start(tree, name))
        for process in processes:
            process.finish()
        results.append([(r["sha256"], r["evaluation"].keys()) for r in place.status()["rounds"]])
    assert results[0] == results[1]


@slow
def test_a_run_is_stopped_and_extended_through_a_relay(lab):
    for rounds, stop in (3, True), (3, False), (5, False):
        tree = Tree(lab, rounds=rounds, sites=1)
        relay = tree.relay("north", 1)
        b = tree.site("b", "north", add=1, state=1, gate="gate", gated=2, evaluate=1)
        if stop:
            b.await_output("train 2")
            lab.roundel("stop", "run")
            (lab.folder / "gate").touch()
        assert finish(b, relay, tree.coordinator) == (1 if stop else rounds)
        assert lab.status("north")["state"] == ("stopped" if stop else "finished")
        assert all(count == number - 1 for number, count in states(b))
    assert "round 5/5" in relay.output


@slow
@pytest.mark.parametrize("seed", range(4))
def test_random_kills_at_every_level_keep_state_and_model_in_step(lab, seed):
    """Whom each round includes is a matter of timing. What follows from that is not."""
    rounds = 150
    tree = Tree(lab, rounds=rounds, sites=2, quorum=1, linger="5s")
    # With these, a round's mean says who was in it.
    values = {"a": 1, "b": 37, "c": 1009, "d": 50021}
    examples = {"a": 1, "b": 2, "c": 4, "d": 8}
    vias = {"a": None, "b": "upper", "c": "lower", "d": "lower"}
    starts = {
        "run": lab.serve,
        "upper": lambda: tree.relay("upper", 2),
        "lower": lambda: tree.relay("lower", 2, via="upper"),
    } | {
        name: lambda name=name: tree.site(
            name,
            vias[name],
            set=values[name],
            examples=examples[name],
            state=1,
            sleep=15,
            evaluate=1,
        )
        for name in examples
    }
    lives = {"run": [tree.coordinator]} | {n: [starts[n]()] for n in starts if n != "run"}
    dice = random.Random(seed)
    for _ in range(25):
        time.sleep(dice.uniform(0, 0.5))
        if lab.status()["round"] > rounds - 30:
            break
        name = dice.choice(list(starts))
        assert lives[name][-1].running, lives[name][-1].output
        lives[name][-1].kill()
        lives[name].append(starts[name]())
    for life in lives.values():
        life[-1].finish()
    finish(*(life[-1] for life in lives.values()))

    subsets = [[n for n in examples if examples[n] & bits] for bits in range(1, 16)]
    means = [np.average([values[n] for n in s], weights=[examples[n] for n in s]) for s in subsets]
    record = [r["metrics"]["first"] for r in lab.status()["rounds"]]
    included = [subsets[means.index(pytest.approx(mean))] for mean in record]
    assert len(included) == rounds
    for name in examples:
        seen = [state for process in lives[name] for state in states(process)]
        assert seen
        for number, count in seen:
            assert count == sum(name in names for names in included[: number - 1]), (name, number)


@slow
def test_a_relay_holds_about_one_model(lab):
    tree = Tree(lab, rounds=4, sites=1)
    relay = tree.relay("north", 3)
    big = {"elements": 25_000_000, "hollow": 1, "gate": "gate", "gated": 4}
    sites = [tree.site(name, "north", add=1, **big) for name in "abc"]
    sites[0].await_output("train 4", timeout=300)
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{relay.pid}/status").read_text())[1]
    print(f"the relay's peak: {int(peak_kib) / 1024:.0f} MiB")
    assert int(peak_kib) * 1024 < 1.5 * 4 * big["elements"]


def test_what_cannot_work_is_refused_with_the_reason(lab):
    def refusal(*words):
        return lab.roundel(*words, status=2).stderr

    invite = ["invite", "job.yaml", "x", "--dir", "run"]
    lab.swarm("a", "b", rounds=1)
    assert "relays cannot work with a swarm" in refusal(*invite, "--relay")
    lab.job(rounds=1, strategy="median")
    assert "a strategy that is not a sum" in refusal(*invite, "--relay")
    lab.job(rounds=1, sync={"examples": 100})
    assert '"sync.examples"' in refusal(*invite, "--relay")
    assert "it takes no relay" in lab.roundel("check", "job.yaml").stdout
    lab.job(rounds=1, sync={"weights": {"x": 2}})
    assert "a relay weighs what its sites weigh" in refusal(*invite, "--relay")
    lab.job(rounds=1)
    assert '"north" is no relay' in refusal(*invite, "--via", "north")
    assert not lab.dir.exists()

    lab.invite("north", "--relay")
    lab.invite("x", "--relay", "--via", "north")
    site = lab.invite("a", "--via", "x")
    assert json.loads(site.read_text())["address"] == "https://127.0.0.1:7444"
    assert "below itself" in refusal("invite", "job.yaml", "north", "--dir", "run", "--via", "x")
    assert "--ca is for a proxy" in refusal(*invite, "--via", "north", "--ca", "system")
    assert "is the invite of a site" in refusal("relay", site, "--sites", 1)
    assert "--sites takes a number" in refusal("relay", "north.invite", "--sites", 0)
    mistaken = lab.start(PUPPET, env={"ROUNDEL_INVITE": "north.invite"})
    assert "start that with `roundel relay`" in mistaken.finish(2)
    own = ["--sites", 1, "--listen", "127.0.0.1:0", "--dir"]
    assert "a folder of its own" in refusal("relay", "north.invite", *own, "run")
    lab.job(rounds=1, address="https://fl.example.org")
    assert "--address https://HOST:7444" in refusal(*invite, "--via", "north")
