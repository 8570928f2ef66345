"""Python scripts under `roundel simulate`. The reference is what real sites do with them."""

import json
import os
import sys
from functools import partial

import numpy as np
import pytest
import roundel
from federation import refused
from harness import ROUNDEL, until
from roundel._fit import Invited
from safetensors.numpy import load_file

NUMPY = """
    import sys
    import numpy as np
    import roundel

    class Momentum:
        state = {}

    model = {"w": np.zeros(4), "head": np.ones(2)}
    optimizer = Momentum()

    def learn(rnd):
        pull = np.random.default_rng(rnd.seed).normal(size=4) + rnd.indices.mean() + rnd.index
        optimizer.state["v"] = 0.9 * optimizer.state.get("v", 0) + pull - model["w"]
        optimizer.state["steps"] = optimizer.state.get("steps", 0) + 1
        model["head"] += rnd.index
        model["w"] += 0.1 * optimizer.state["v"] + model["head"][0] / optimizer.state["steps"]

    def test(rnd):
        return len(rnd.indices), {"head": model["head"][0], "seen": rnd.state.get("seen", 0)}

    with roundel.join(model, optimizer=optimizer, local=["head"], evaluate=test) as site:
        if sys.argv[1] == "rounds":
            for rnd in site.rounds():
                assert set(rnd.state) <= {"seen"} and site.name == rnd.client
                learn(rnd)
                rnd.state["seen"] = rnd.state.get("seen", 0) + 1
                site.log({"seen": rnd.state["seen"], "who": rnd.client})
                rnd.submit(examples=len(rnd.indices), extra={"note": np.ones(1)})
        else:
            for _ in range(int(sys.argv[2])):
                if site.round is None:
                    break
                learn(site.round)
                site.step(examples=2)
    print("final", model["w"].tolist())
"""


def start(fed, how, dir, *argv, workers=2, status=0):
    options = ["--workers", workers] if how == "simulate" else []
    words = how, "job.yaml", "--dir", dir, *options, "--", sys.executable, "train.py", *argv
    return fed.roundel(*words, status=status, timeout=240)


def figures(fed, dir):
    return [(one["sha256"], one["evaluation"]) for one in fed.status(dir)["rounds"]]


def job(fed, **keys):
    (fed.folder / "rows.csv").write_text("x,label\n" + "1,0\n2,1\n" * 30)
    data = {"path": "rows.csv", "partition": "iid"}
    fed.job(**{"rounds": 3, "sites": 3, "data": data} | keys)


def test_a_loop_over_rounds_does_what_real_sites_do(fed):
    fed.script(NUMPY)
    job(fed, optimizer_state="keep")
    real = start(fed, "run", "real", "rounds")
    simulated = start(fed, "simulate", "run", "rounds")
    assert figures(fed, "run") == figures(fed, "real")
    assert real.stdout.split("final")[1][:40] in simulated.stdout
    assert "warning" not in simulated.stderr

    def logged(dir):
        records = json.loads(fed.roundel("metrics", dir, "--name", "seen", "--json").stdout)
        return [record for record in records if record["site"]]

    assert sorted((r["site"], r["step"], r["value"]) for r in logged("run")) == [
        (f"site-{k}", step, step + 1) for k in (1, 2, 3) for step in range(3)
    ]
    assert {record["simulated_time"] for record in logged("run")} == {0, 1, 2}


def test_a_loop_of_steps_does_too_even_if_a_worker_runs_out_of_them(fed):
    fed.script(NUMPY)
    job(fed, sync={"every": 4}, rounds=2)
    start(fed, "run", "real", "steps", 14)
    start(fed, "simulate", "run", "steps", 14, workers=1)
    assert figures(fed, "run") == figures(fed, "real")


@pytest.mark.parametrize(
    ("sync", "speeds", "examples", "seconds"),
    [
        ({"examples": 70}, "speeds.csv", [40, 20, 10], 12),
        ({"examples": 70}, None, [24, 24, 24], 1),
        ({"interval": "6s"}, "speeds.csv", [20, 10, 6], 6),
    ],
)
def test_examples_and_intervals_go_by_the_devices(fed, sync, speeds, examples, seconds):
    fed.script("""
        import numpy as np
        import roundel

        model = {"seen": np.zeros(3)}
        with roundel.join(model) as site:
            while (rnd := site.round) is not None:
                model["seen"][rnd.index] += 3 * 2
                site.step(examples=2)
    """)
    (fed.folder / "speeds.csv").write_text("computation,communication\n100,1e9\n200,1e9\n400,1e9\n")
    simulation = {"simulation": {"speeds": speeds}} if speeds else {}
    fed.job(rounds=1, sites=3, sync=sync | {"weights": {}}, **simulation)
    start(fed, "simulate", "run", workers=1)
    assert load_file(fed.dir / "model.safetensors")["seen"].tolist() == examples
    assert fed.status()["rounds"][0]["simulated_time"] == pytest.approx(seconds, abs=0.01)


def test_an_exception_loses_its_client_and_an_early_name_is_warned_of(fed):
    fed.script("""
        import pathlib
        import numpy as np
        import roundel

        with roundel.join({"w": np.zeros(1)}) as site:
            print("I am", site.name)
            for rnd in site.rounds():
                pathlib.Path("note.txt").write_text("kept")
                site.save("note.txt")
                rnd.submit(examples=1, metrics={"share": 1 / (rnd.index - 1)})
    """)
    fed.job(rounds=1, sites=3)
    errors = start(fed, "simulate", "run", workers=1).stderr
    assert fed.status()["rounds"][0]["excluded"] == {
        "site-2": "failed with ZeroDivisionError: division by zero"
    }
    assert errors.count("Traceback") == 1
    assert 'site.name was read before the first round, when it is "worker-1"' in errors
    assert any(path.read_bytes() == b"kept" for path in fed.dir.rglob("*") if path.is_file())


def simulate_here(fed, site):
    """Makes this process the one worker, which spares another the import of torch."""
    script = 'echo "$ROUNDEL_INVITE" >new; mv new address; until [ -e done ]; do sleep 0.05; done'
    words = "simulate", "job.yaml", "--dir", "simulated", "--workers", 1, "--", "sh", "-c", script
    simulation = fed.start(ROUNDEL, *words)
    until((fed.folder / "address").exists, "the worker's address")
    try:
        site(partial(roundel.join, invite=(fed.folder / "address").read_text().strip()))
    finally:
        (fed.folder / "done").touch()
    simulation.finish()


def torch_site(join):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    for parameter in model.parameters():
        torch.nn.init.constant_(parameter, 0.5)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    with join(model, optimizer=optimizer, local=["1.*"]) as site:
        for rnd in site.rounds():
            draws = torch.Generator().manual_seed(rnd.seed)
            for _ in range(2):
                x, y = torch.randn(8, 7, generator=draws).split([3, 4], dim=1)
                optimizer.zero_grad()
                (model(x) - y).square().mean().backward()
                optimizer.step()
            model[0].bias.data = model[0].bias.data.clone()  # Its memory moves.
            rnd.submit(examples=8)


@pytest.mark.parametrize("state", ["reset", "keep", "average"])
def test_torch_modules_and_optimizers_keep_clients_apart(fed, state):
    fed.play({"site-1": torch_site, "site-2": torch_site}, rounds=3, optimizer_state=state)
    simulate_here(fed, torch_site)
    assert figures(fed, "simulated") == figures(fed, "run")


def keras_site(join):
    import keras

    layer = keras.layers.Dense(2, kernel_initializer="ones", name="dense")
    model = keras.Sequential([keras.Input((3,)), layer], name="model")
    optimizer = keras.optimizers.Adam(0.1)
    with join(model, optimizer=optimizer) as site:
        for rnd in site.rounds():
            draws = np.random.default_rng(rnd.seed)
            weights = model.trainable_variables
            steps = [draws.normal(size=weight.shape).astype("float32") for weight in weights]
            optimizer.apply(list(map(keras.ops.convert_to_tensor, steps)), weights)
            rnd.submit(examples=1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:keras")
def test_so_does_a_keras_optimizer(fed, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
    monkeypatch.setenv("KERAS_HOME", str(fed.folder))
    pytest.importorskip("keras")
    fed.play({"site-1": keras_site, "site-2": keras_site}, rounds=3, optimizer_state="keep")
    simulate_here(fed, keras_site)
    assert figures(fed, "simulated") == figures(fed, "run")


def test_data_that_is_chosen_for_the_first_client_only_is_warned_of(fed, caplog):
    def site(join):
        callback = Invited(**join.keywords)
        with refused("plays many clients", "callback.site.round"):
            _ = callback.indices
        with join({"w": np.zeros(1)}) as joined:
            assert joined.round.index is not None
            while joined.round is not None:
                joined.step(examples=1)

    fed.job(rounds=1, sites=3, sync={"every": 2})
    simulate_here(fed, site)
    assert caplog.text.count("asked who its first client was, but not its second") == 1
