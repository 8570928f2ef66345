"""Compression between real processes, and the bytes that `status` reports."""

import json
import re
import struct

import numpy as np
import pytest
from brokers import Mosquitto
from by_hand import deliver, open_round
from harness import finals, until
from outcomes import assert_undisturbed, full_size
from safetensors.numpy import load_file, save_file
from test_long_runs import memory_bytes
from test_relays import Tree, finish, states
from test_trainer import CLASSES, animals, write_csv

ELEMENTS = 200_000
MODEL_BYTES = 4 * ELEMENTS
NOISY = {"elements": ELEMENTS, "tensors": 3, "add": 1, "noise": 1}
WORDS = [f"{key}={value}" for key, value in NOISY.items()]
SHARES = {"none": 1, "f16": 0.5, "bf16": 0.5, "int8": 0.25, "topk": 0.015}


def models(bytes):
    return {way: count / MODEL_BYTES for way, count in bytes.items()}


def near(**shares):
    return pytest.approx(shares, rel=0.04)


def model_file(folder):
    return (folder / "model.safetensors").read_bytes()


def assert_sites_hold_the_model(lab, count):
    held = [model_file(folder) for folder in (lab.dir / "sites").iterdir() if folder.is_dir()]
    assert held == [model_file(lab.dir)] * count


@pytest.mark.parametrize("codec", ["none", "f16", full_size("bf16"), "int8", "topk"])
def test_both_ways_shrink_and_every_site_ends_with_the_model(lab, codec):
    lab.job(rounds=3, sites=2, compression=codec)
    lab.run(*WORDS)
    assert_sites_hold_the_model(lab, 2)
    status = lab.status()
    up = 2 * SHARES[codec]
    down = 2 * up if codec == "topk" else up  # Of both sites' positions.
    assert [models(entry["bytes"]) for entry in status["rounds"]] == [
        near(up=up, down=2),
        near(up=up, down=down),
        near(up=up, down=down),
    ]
    assert models(status["bytes"]) == near(up=1 + 3 * up, down=2 + 3 * down)
    shown = re.search(r"bytes: (\S+) (.)B up, (\S+) MB down", lab.roundel("status", "run").stdout)
    assert float(shown[3]) == pytest.approx(status["bytes"]["down"] / 1e6, abs=0.051)


@pytest.mark.parametrize("codec", ["int8", full_size("none"), full_size("topk")])
def test_a_swarm_moves_less_and_gets_the_bytes_of_a_coordinator(lab, codec):
    words = [*WORDS, f"elements={4 * ELEMENTS}"]  # Enough for each peer to reduce a shard.
    lab.job(rounds=3, sites=3, quorum=3, compression=codec)
    lab.run(*words, dir="central")
    lab.job(rounds=3, sites=3, quorum=3, compression=codec, mode="swarm")
    lab.run(*words)
    assert_sites_hold_the_model(lab, 3)
    assert model_file(lab.dir) == model_file(lab.folder / "central")
    # A busy machine may repeat a round, or leave a peer to fetch one whole.
    least = min(models(entry["bytes"])["up"] / 4 for entry in lab.status()["rounds"])
    assert 0 < least < SHARES[codec] * (9 if codec == "topk" else 4.2)


def test_the_rest_of_topk_is_sent_later_and_survives_kills(lab):
    lab.job(rounds=6, sites=2, quorum=2, compression={"name": "topk", "fraction": 0.25})
    settings = {"elements": 400, "add": 1, "state": 1}
    server = lab.serve()
    steady = lab.puppet("site-1", gate="go", gated=4, **settings)
    doomed = lab.puppet("site-2", **settings)
    lab.await_round(3)
    until(lambda: lab.status()["waiting_for"] == ["site-1"], "the update that will be lost")
    doomed.kill()
    server.kill()
    server = lab.serve()
    revived = lab.puppet("site-2", **settings)
    (lab.folder / "go").touch()
    finish(server, steady, revived)
    # The quarters take turns, and each brings all that it is owed.
    assert load_file(lab.dir / "model.safetensors")["t0"].tolist() == [
        value for value in (5, 6, 3, 4) for _ in range(100)
    ]
    assert states(revived) == [(4, 3), (5, 4), (6, 5)]
    assert all(entry["bytes"]["up"] > 0 for entry in lab.status()["rounds"])


def test_a_restarted_coordinator_commits_the_same_bytes(lab):
    lab.job(rounds=4, sites=2, quorum=2, compression="int8", strategy="fedadam")
    server = lab.serve()
    sites = [lab.puppet(f"site-{n}", gate="go", gated=3, **NOISY) for n in (1, 2)]
    for site in sites:
        site.await_output("train 3")
    server.kill()
    (lab.folder / "go").touch()
    assert_undisturbed(lab, lab.serve(), sites, NOISY)


def test_a_site_that_sat_out_fetches_several_patches(lab):
    lab.job(rounds=8, sites=3, per_round=1, seed=1, compression="topk")
    lab.run(*WORDS)
    assert_sites_hold_the_model(lab, 3)
    assert len({entry["included"][0] for entry in lab.status()["rounds"]}) > 1
    assert models(lab.status()["bytes"])["down"] < 3.5


def test_fedbuff_takes_updates_of_older_models(lab):
    lab.job(rounds=6, sites=3, compression="int8", **{"async": {"buffer": 2}})
    output = lab.run("elements=20000", "add=1").stdout
    assert_sites_hold_the_model(lab, 3)
    assert len(set(finals(output))) == 1
    rows = json.loads(lab.roundel("metrics", "run", "--name", "staleness", "--json").stdout)
    steps = [1 / np.sqrt(1 + row["value"]) / 2 for row in rows if row["site"]]
    assert load_file(lab.dir / "model.safetensors")["t0"] == pytest.approx(sum(steps), rel=1e-5)


@pytest.mark.parametrize("weights", [{}, {"sync": {"weights": {"a": 1, "b": 3, "c": 4}}}])
def test_a_relay_compresses_both_ways(lab, weights):
    tree = Tree(lab, rounds=3, sites=2, quorum=2, compression="int8", **weights)
    relay = tree.relay("r", 2)
    sites = [
        tree.site(name, via, elements=ELEMENTS, add=add, examples=1 if weights else examples)
        for name, via, add, examples in [("a", "r", 1, 1), ("b", "r", 5, 3), ("c", None, 2, 4)]
    ]
    assert finish(tree.coordinator, relay, *sites) == pytest.approx(3 * (1 + 15 + 8) / 8)
    assert tree.model("r") == tree.model() == tree.model("runs/test-a")
    for folder in ("run", "r"):
        assert models(lab.status(folder)["rounds"][2]["bytes"]) == near(up=0.5, down=0.5)


def test_through_a_broker(lab):
    lab.job(rounds=2, sites=2, compression="int8", address=Mosquitto(lab).address)
    server = lab.serve()
    assert_undisturbed(lab, server, [lab.puppet(f"site-{n}", **NOISY) for n in (1, 2)], NOISY)
    assert models(lab.status()["rounds"][1]["bytes"]) == near(up=0.5, down=0.5)


@pytest.mark.parametrize(
    ("strategy", "codec"),
    [
        ("scaffold", "topk"),
        ("fednova", "int8"),
        full_size("median", "bf16"),
        full_size("geomedian", "f16"),
    ],
)
def test_the_built_in_trainer_learns_under_other_strategies(lab, strategy, codec):
    write_csv(lab, "rows.csv", animals(300))
    lab.job(
        rounds=6,
        sites=2,
        quorum=2,
        strategy=strategy,
        compression={"name": codec, "fraction": 0.1} if codec == "topk" else codec,
        model={"layers": ["standardize", {"dense": 64}, "relu", {"dense": 3}]},
        data={"path": "rows.csv", "test": "rows.csv", "label": "label", "classes": CLASSES},
        train={"lr": 0.1},
    )
    lab.roundel("run", "job.yaml", "--dir", "run")
    assert lab.status()["rounds"][-1]["evaluation"]["accuracy"] > 0.9


def packed(chunks):
    entry = {"dtype": "U8", "shape": [len(chunks)], "data_offsets": [0, len(chunks)]}
    header = json.dumps({"roundel.extra/roundel.chunks": entry}).encode()
    return struct.pack("<Q", len(header)) + header + chunks


def listing(*pairs):
    places, values = zip(*pairs, strict=True)
    return struct.pack(f"<BH{len(pairs)}H{len(pairs)}f", 1, len(pairs), *places, *values)


def test_a_malformed_update_is_excluded_by_name_and_leaves_no_trace(lab):
    flaws = {
        "beyond": (listing((0, 9), (4, 9)), "compressed tensor t0 has an index out of range"),
        "twice": (listing((1, 9), (1, 9)), "compressed tensor t0 has indices that repeat or fall"),
        "short": (listing((1, 9))[:-1], "compressed tensor t0 is cut short"),
        "long": (listing((1, 9)) + b"xy", "the compressed values have 2 bytes too many"),
        "nan": (listing((1, np.nan)), "tensor t0 holds NaN"),
    }
    _, _, good, *callers = open_round(lab, "good", *flaws, quorum=2, compression="topk")
    deliver(good, packed(listing((2, 5))))
    for caller, (chunks, _) in zip(callers, flaws.values(), strict=True):
        deliver(caller, packed(chunks))
    (lab.folder / "go").touch()
    lab.await_round(1)
    assert lab.status()["rounds"][0]["excluded"] == {name: why for name, (_, why) in flaws.items()}
    assert load_file(lab.dir / "model.safetensors")["t0"].tolist() == [0.5, 0.5, 3, 0.5]


@pytest.mark.parametrize(("sites", "elements"), [(3, 4_000_000), full_size(16, 25_000_000)])
def test_the_coordinator_holds_no_model_in_memory(lab, sites, elements):
    save_file({"t0": np.zeros(elements, "f4")}, lab.folder / "start.safetensors")
    lab.job(rounds=2, sites=sites, quorum=sites, compression="int8", model="start.safetensors")
    server = lab.serve()
    server.await_output("listening")
    idle = memory_bytes(server, "VmHWM")
    for index in range(sites):
        lab.puppet(f"s{index}", elements=elements, add=1, hollow=1, gate="never", gated=2)
    server.await_output("round 1/2", 600)
    assert memory_bytes(server, "VmHWM") - idle < 4 * elements


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("int4", '"compression" cannot be "int4"; use none, f16, bf16, int8 or topk'),
        ({"name": "topk", "fraction": 0}, '"compression.fraction" cannot be 0'),
        ({"name": "topk", "fraction": 1.5}, '"compression.fraction" cannot be 1.5'),
        ({"name": "int8", "fraction": 0.1}, '"compression.fraction" is for topk'),
        ({"fraction": 0.1}, '"compression.name" is missing'),
    ],
)
def test_check_refuses(lab, value, complaint):
    lab.job(rounds=1, compression=value)
    assert f"job.yaml:4: {complaint}" in lab.roundel("check", "job.yaml", status=2).stderr
