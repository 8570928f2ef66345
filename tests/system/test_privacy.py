"""Differential privacy: what the models hold, and what it costs."""

import math
import random
import re
import shutil
import struct

import numpy as np
import pytest
from harness import FULL_SIZE, ROUNDEL, until
from outcomes import trained
from test_relays import Tree, finish
from test_trainer import animals, table_job, write_csv

ORDERS = [*range(2, 64), 128, 256, 512, 1024]
MANY = 100_000  # So that a measured deviation is within 1.5% but for a chance of 1e-10.


def values(path):
    data = path.read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    return np.frombuffer(data, "<f4", offset=8 + size).astype(np.float64)


def model(lab, dir="run"):
    return values(lab.folder / dir / "model.safetensors")


def epsilon(sampling, noise, rounds, delta=1e-5):
    """Straight from the formula, at the orders whose terms fit a float."""

    def at(a):
        moment = sum(
            math.comb(a, k)
            * sampling**k
            * (1 - sampling) ** (a - k)
            * math.exp((k * k - k) / (2 * noise**2))
            for k in range(a + 1)
        )
        return (rounds * math.log(moment) - math.log(delta * a)) / (a - 1) + math.log(1 - 1 / a)

    return min(at(a) for a in range(2, 33))


def assert_normal(noise, deviation):
    assert noise.std() == pytest.approx(deviation, rel=0.015)
    assert abs(noise.mean()) < 6.5 * deviation / math.sqrt(len(noise))


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a, b)[0, 1]) < 6.5 / math.sqrt(len(a))


def included(lab, dir="run"):
    return [entry["included"] for entry in lab.status(dir)["rounds"]]


def test_the_noise_is_as_stated_and_two_runs_with_one_seed_differ(lab):
    lab.job(rounds=4, sites=2, seed=7, privacy={"clip": 3, "noise": 1.1})
    for dir in ("one", "two"):
        lab.run("quiet=1", "add=0", f"elements={MANY}", dir=dir)
        assert_normal(model(lab, dir), 3 * 1.1 / 2 * math.sqrt(4))
    assert_unrelated(model(lab, "one"), model(lab, "two"))
    status = lab.status("one")
    assert status["epsilon"] == pytest.approx(epsilon(1, 1.1, 4))
    assert status["privacy"] == {"rounds": 4, "delta": 1e-5, "clip": 3, "budget": None}
    spent = [entry["metrics"]["privacy/epsilon"] for entry in status["rounds"]]
    assert spent == pytest.approx([epsilon(1, 1.1, n) for n in (1, 2, 3, 4)])


def test_changes_are_clipped_and_neither_examples_nor_absence_change_the_divisor(lab):
    lab.job(rounds=1, sites=3, privacy={"clip": 2, "noise": 0})
    words = "add=0.25 only=site-1 add=100 examples=1000 only=site-3 nan=-1"
    assert "gives no privacy" in lab.run(*words.split()).stderr
    assert model(lab) == pytest.approx([(1 + 0.25) / 3] * 4)
    assert lab.status()["epsilon"] == "Infinity"


def test_a_delta_that_is_too_large_for_the_sites_is_pointed_out(lab):
    for sites in (3, 4):
        lab.job(rounds=1, sites=sites, privacy={"clip": 1, "noise": 1, "delta": 0.25})
        assert ("well below" in lab.roundel("check", "job.yaml").stderr) == (sites == 4)


@pytest.mark.parametrize("local", [False, True])
def test_compression_keeps_the_noise(lab, local):
    rule = {"clip": 3, "noise": 1.1}
    lab.job(rounds=2, compression="int8", privacy={"local": rule} if local else rule)
    lab.run("quiet=1", "add=100", f"elements={MANY}")
    assert_normal(model(lab) - 2 * 3 / math.sqrt(MANY), 3 * 1.1 * math.sqrt(2))


def test_a_server_optimizer_follows_the_noised_mean(lab):
    lab.job(rounds=2, sites=2, strategy="fedavgm", privacy={"clip": 1, "noise": 1})
    lab.run("quiet=1", "add=0", f"elements={MANY}")
    assert_normal(model(lab), 0.5 * math.hypot(1.9, 1))


def test_draws_are_secret_and_empty_ones_count(lab):
    lab.job(rounds=40, sites=3, seed=7, privacy={"clip": 1, "noise": 0, "sampling": 0.25})
    for dir in ("one", "two"):
        lab.run("quiet=1", "add=0.125", "evaluate=1", dir=dir)
        draws = included(lab, dir)
        assert [] in draws
        assert model(lab, dir) == pytest.approx([0.125 * sum(map(len, draws)) / 0.75] * 4)
    assert included(lab, "one") != included(lab, "two")


def test_a_restart_keeps_the_draw(lab):
    lab.job(rounds=99, sites=8, privacy={"clip": 1, "noise": 1, "sampling": 0.5})
    sites = {name: lab.puppet(name, gate="gate") for name in "abcdefgh"}
    server = lab.serve()

    def drawn():
        status = lab.status()
        training = [name for name, site in sites.items() if trained(site)]
        return training and status["waiting_for"] == training and (status["round"], training)

    before = until(drawn, "a draw")
    server.kill()
    lab.serve()
    assert until(drawn, "the same draw") == before


def test_the_budget_ends_the_run_and_outlasts_kills_and_more_rounds(lab):
    budget = (epsilon(1, 2, 5) + epsilon(1, 2, 6)) / 2
    job = {"sites": 2, "linger": "0s", "privacy": {"clip": 1, "noise": 2, "budget": budget}}
    lab.job(rounds=9, **job)
    assert "after round 5, where the budget ends" in lab.roundel("check", "job.yaml").stdout
    (lab.folder / "steps").touch()
    sites = [lab.puppet(name, steps="steps") for name in "ab"]
    assert lab.status()["epsilon"] == 0
    (lab.folder / "steps").write_bytes(b"." * 2)
    server = lab.serve()
    lab.await_round(2)
    server.kill()
    before = lab.status()
    assert before["epsilon"] == pytest.approx(epsilon(1, 2, 2))
    (lab.folder / "steps").write_bytes(b"." * 9)
    assert "privacy budget" in lab.serve().finish()
    for site in sites:
        site.finish()
    lab.job(rounds=20, **job)
    lab.serve().finish()
    status = lab.status()
    assert (status["state"], status["round"]) == ("finished", 5)
    assert status["epsilon"] == pytest.approx(epsilon(1, 2, 5))
    assert status["rounds"][:2] == before["rounds"]
    assert re.search(r"privacy: epsilon \S+ of \S+ at delta", lab.roundel("status", "run").stdout)
    job["privacy"]["budget"] = 100
    lab.job(rounds=20, **job)
    assert "privacy.budget" in lab.serve().finish(status=2)


def test_a_round_that_a_repair_undoes_stays_paid_for_and_its_noise_is_not_used_again(lab):
    words = ["quiet=1", "add=0", f"elements={MANY}"]
    lab.job(rounds=1, privacy={"clip": 1, "noise": 2})
    lab.run(*words)
    undone = model(lab)
    content = (lab.dir / "model.safetensors").read_bytes()
    for path in [*(lab.dir / "blobs").iterdir(), lab.dir / "model.safetensors"]:
        if path.read_bytes() == content:
            path.unlink()
    lab.roundel("repair", "run")
    status = lab.status()
    assert (status["round"], status["privacy"]["rounds"]) == (0, 1)
    lab.run(*words)
    assert lab.status()["epsilon"] == pytest.approx(epsilon(1, 2, 2))
    assert_unrelated(undone, model(lab))

    (lab.dir / "run.db").write_bytes(b"lost")
    lab.roundel("repair", "run")
    assert lab.status()["epsilon"] == pytest.approx(epsilon(1, 2, 2))


def test_the_clip_adapts_and_is_resumed(lab):
    privacy = {"noise": 1e-9, "adaptive": {"deviation": 1e-8, "lr": 1}}
    for rounds in (2, 4):
        lab.job(rounds=rounds, sites=2, privacy=privacy)
        lab.run("quiet=1", "add=0.1")
    # Each change has the norm 0.2.
    clips = [0.1 * math.exp(0.5 * n) for n in (0, 1, 2, 1)]
    status = lab.status()
    assert [r["metrics"]["privacy/clip"] for r in status["rounds"]] == pytest.approx(clips)
    assert status["privacy"]["clip"] == pytest.approx(clips[2])
    assert model(lab) == pytest.approx([sum(min(clip, 0.2) / 2 for clip in clips)] * 4)


def test_a_run_whose_sites_all_crash_fails_and_spends_one_round(lab):
    lab.job(rounds=5, sites=2, privacy={"clip": 1, "noise": 1})
    lab.run("fail=1", status=1)
    assert (lab.status()["state"], included(lab)) == ("failed", [[]])
    assert lab.status()["epsilon"] == pytest.approx(epsilon(1, 1, 1))


@pytest.mark.parametrize("way", [{}, {"mode": "swarm"}, {"async": {"buffer": 2}}], ids=str)
def test_a_job_asks_every_site_for_local_privacy(lab, way):
    lab.job(rounds=1, sites=2, privacy={"local": {"clip": 2, "noise": 0.001}}, **way)
    lab.run("quiet=1", "add=5", f"elements={MANY}", "examples=4", "only=site-1", "examples=7")
    assert_normal(model(lab) - 2 / math.sqrt(MANY), 2 * 0.001 / math.sqrt(2))
    status = lab.status()
    assert (status["epsilon"], status["privacy"]) == (None, None)
    assert status["rounds"][0]["metrics"].keys() <= {"staleness"}


def test_local_privacy_holds_below_a_relay(lab):
    tree = Tree(lab, rounds=1, privacy={"local": {"clip": 2, "noise": 0.5}})
    relay = tree.relay("r", 1)
    finish(tree.site("a", via="r", add=0, elements=MANY), relay, tree.coordinator)
    assert_normal(model(lab), 1)


def test_a_site_does_not_found_a_run_with_what_it_has_trained(lab):
    lab.job(rounds=2, privacy={"local": {"clip": 1, "noise": 1}})
    lab.invite("a")
    shutil.copytree(lab.dir, lab.folder / "backup")
    server = lab.serve()
    site = lab.puppet("a", gate="gate")
    site.await_output("train 1")
    server.kill()
    shutil.rmtree(lab.dir)
    (lab.folder / "backup").rename(lab.dir)
    lab.serve()
    (lab.folder / "gate").touch()
    assert "would leave without noise" in site.finish(status=1)
    assert not (lab.dir / "model.safetensors").exists()


def test_a_built_in_site_insists_on_privacy(lab):
    path = write_csv(lab, "animals.csv", animals(60))
    site = ["site", "a.invite", "--data", path, "--privacy"]
    layers = [{"dense": 4000}, "relu", {"dense": 3}]
    table_job(lab, path, rounds=1, sites=1, model={"layers": layers}, data={"holdout": 0.2})
    lab.invite("a")
    for text in ("1", "1:", "a:1", "0:1", "1:0", "1:nan", "inf:1", "1:-1"):
        assert "privacy" in lab.roundel(*site, text, status=2).stderr
    server = lab.serve()
    assert "noise of deviation 100" in lab.start(ROUNDEL, *site, "2:50").finish()
    server.finish()
    assert model(lab).std() == pytest.approx(100, rel=0.03)
    (entry,) = lab.status()["rounds"]
    assert (entry["included"], entry["metrics"], entry["evaluation"]) == (["a"], {}, {})


CENTRAL = {"clip": 1, "noise": 1}
LOCAL = {"local": CENTRAL}
FOR_NEITHER = [
    {"sync": {"examples": 9}},
    {"sync": {"average": "gradients"}},
    {"optimizer_state": "average"},
    {"model": {"layers": ["standardize", {"dense": 2}]}},
    {"selector": "oort", "per_round": 2},
    *({"strategy": name} for name in ("scaffold", "fednova", "qfedavg")),
]
ONLY_FOR_LOCAL = [
    {"mode": "swarm"},
    {"async": {"buffer": 2}},
    {"per_round": 2},
    {"selector": {"name": "tag", "tags": "gpu"}},
    {"quorum": 2},
    {"best": "loss"},
    {"sync": {"every": 8, "adaptive": True}},
    {"sync": {"weights": {"a": 2}}},
    *({"strategy": name} for name in ("median", "krum", "feddyn")),
]


def test_what_would_leak_is_refused(lab):
    def check(privacy, keys, status):
        lab.job(rounds=1, sites=5, privacy=privacy, **keys)
        message = lab.roundel("check", "job.yaml", status=status).stderr
        assert status == 0 or re.search(r'privacy"? cannot work with .*: .*; ', message), message

    for keys in FOR_NEITHER + ONLY_FOR_LOCAL:
        check(CENTRAL, keys, 2)
        check(LOCAL, keys, 2 if keys in FOR_NEITHER else 0)
    check(CENTRAL | {"sampling": 0.5}, {"selector": "all"}, 2)
    check(CENTRAL | LOCAL, {"strategy": "fedprox"}, 0)
    assert "clipped" in lab.roundel("invite", "job.yaml", "r", "--relay", status=2).stderr


@pytest.mark.skipif(not FULL_SIZE, reason="set ROUNDEL_FULL_SIZE=1")
@pytest.mark.filterwarnings("ignore:Optimal order")
def test_epsilon_is_that_of_opacus(lab):
    rdp = pytest.importorskip("opacus.accountants.analysis.rdp")
    rng = random.Random(1)
    for case in range(40):
        sampling = 1 if case == 0 else 10 ** rng.uniform(-3, 0)
        noise, delta = 10 ** rng.uniform(-0.3, 1), 10 ** rng.uniform(-9, -3)
        rounds = rng.randint(1, 10 if sampling > 0.1 else 100)
        privacy = {"clip": 1, "noise": noise, "sampling": sampling, "delta": delta}
        lab.job(rounds=rounds, privacy=privacy)
        lab.run("quiet=1", dir=f"run-{case}")
        cost = rdp.compute_rdp(q=sampling, noise_multiplier=noise, steps=rounds, orders=ORDERS)
        expected, _ = rdp.get_privacy_spent(orders=ORDERS, rdp=cost, delta=delta)
        assert lab.status(f"run-{case}")["epsilon"] == pytest.approx(max(expected, 0), abs=1e-9)
