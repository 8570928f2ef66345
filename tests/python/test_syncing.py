"""site.step under each kind of `sync`, under a coordinator and in a swarm."""

import time
from functools import partial

import numpy as np
import pytest
import torch
from federation import refused
from safetensors.torch import load_file
from torch import nn


def count_steps(join, batch=1, pause=0.0, change=1.0, evaluate=None):
    """Steps until the run is over. Returns the steps of each round, and the final value."""
    model, steps = {"w": np.zeros(1)}, {}
    with join(model, evaluate=evaluate) as site:
        while rnd := site.round:
            time.sleep(pause)
            steps[rnd] = steps.get(rnd, 0) + 1
            model["w"] += change
            site.step(examples=batch)
    return list({rnd.number: count for rnd, count in steps.items()}.values()), model["w"][0]


def test_a_round_ends_once_all_sites_together_have_the_examples(fed, both_modes):
    sites = {
        "fast": partial(count_steps, batch=10, pause=0.005),
        "slow": partial(count_steps, batch=10, pause=0.05),
    }
    results = fed.play(sites, rounds=3, quorum=2, sync={"examples": 1000})
    (fast, value), (slow, same) = results["fast"], results["slow"]
    pairs = list(zip(fast, slow, strict=True))
    assert sum(fast) > sum(slow) and all(a + b >= 50 and max(a, b) <= 100 for a, b in pairs)
    assert value == same == pytest.approx(sum((a * a + b * b) / (a + b) for a, b in pairs))


def test_a_round_ends_after_its_interval(fed, both_modes):
    site = partial(count_steps, pause=0.01)
    began = time.monotonic()
    results = fed.play({"a": site, "b": site}, rounds=3, quorum=2, sync={"interval": "300ms"})
    assert time.monotonic() - began > 0.9
    assert results["a"][1] == results["b"][1]
    assert len(results["a"][0]) == 3 and all(steps <= 40 for steps in results["a"][0])


def test_an_adaptive_interval_follows_the_loss(fed, both_modes):
    losses = [9, 8, 7, 8, 9, 10, 11]
    site = partial(count_steps, evaluate=lambda rnd: (1, {"loss": losses[rnd.number - 1]}))
    sync = {"every": 8, "adaptive": "loss"}
    results = fed.play({"a": site, "b": site}, rounds=7, quorum=2, sync=sync)
    steps, value = results["a"]
    assert results["b"] == (steps, value) and value == sum(steps)
    assert steps[0] == 8 and max(steps) == 18 and steps[-1] < 9


def test_a_fixed_weight_takes_the_place_of_examples(fed, both_modes):
    sites = {"a": partial(count_steps, change=4.0), "b": partial(count_steps, batch=99, change=8.0)}
    results = fed.play(sites, quorum=2, sync={"every": 1, "weights": {"a": 3}})
    assert results == {"a": ([1], 5), "b": ([1], 5)}


def test_diloco_steps_by_nesterov_momentum(fed, both_modes):
    sites = {"a": partial(count_steps, change=1.0), "b": partial(count_steps, change=2.0)}
    results = fed.play(sites, rounds=3, quorum=2, sync={"every": 2}, strategy="diloco")
    value = momentum = 0
    for _ in range(3):
        momentum = 0.9 * momentum + 3
        value += 0.7 * (3 + 0.9 * momentum)
    assert results["a"] == results["b"] == ([2, 2, 2], pytest.approx(value))


def test_a_loop_that_counts_steps_has_its_round(fed):
    fed.open("a", rounds=2, sync={"every": 2}, config={"lr": 0.5})
    seen = []
    with fed.join("a", {"w": np.zeros(1)}) as site:
        while rnd := site.round:
            rnd.state["steps"] = rnd.state.get("steps", 0) + 1
            seen.append((rnd.number, rnd.config["lr"], int(rnd.state["steps"])))
            site.step(examples=1)
    assert seen == [(1, 0.5, 1), (1, 0.5, 2), (2, 0.5, 3), (2, 0.5, 4)]


def test_step_needs_a_schedule(fed):
    fed.open("a", sync={"weights": {"a": 2}})
    with fed.join("a", {"w": np.zeros(1)}) as site:
        with refused("sync: {every: 100}"):
            site.step(examples=1)
        for rnd in site.rounds():
            rnd.submit(examples=1)


@pytest.mark.parametrize(("mode", "rounds"), [("swarm", 5), ("swarm", 100), ("coordinator", 100)])
def test_all_end_equal_after_105_steps_with_a_sync_every_20(fed, mode, rounds):
    """With 5 rounds the run ends before the loops do, and with 100 the loops end the run."""

    def site(seed, model, join):
        generator = torch.Generator().manual_seed(seed)
        inputs = torch.randn(105, 16, 4, generator=generator) + seed
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

        def loss(batch):
            return (model(batch) - batch.sum(1, keepdim=True)).square().mean()

        with join(
            model, optimizer=optimizer, evaluate=lambda _: (16, {"loss": loss(inputs[0])})
        ) as site:
            for batch in inputs:
                optimizer.zero_grad()
                loss(batch).backward()
                optimizer.step()
                site.step(examples=len(batch))
        return model.state_dict()

    def network():
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    sites = {name: partial(site, seed, network()) for seed, name in enumerate("abc")}
    fed.mode = mode
    live = fed.play(sites, rounds=rounds, sync={"every": 20}, best="loss")
    assert [r["included"] for r in fed.rounds()] == [["a", "b", "c"]] * min(rounds, 6)
    saved = load_file(fed.dir / "model.safetensors")
    assert saved["1.num_batches_tracked"] == (100 if rounds == 5 else 105)
    for state in live.values():
        torch.testing.assert_close(dict(state), saved, rtol=0, atol=0)
    for name in "bc" if fed.mode == "swarm" else "":
        for file in ("model.safetensors", "best.safetensors"):
            assert (fed.place(name)["dir"] / file).read_bytes() == (fed.dir / file).read_bytes()
    assert load_file(fed.dir / "best.safetensors").keys() == saved.keys()
