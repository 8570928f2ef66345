"""The `sync` section, averaged optimizers and diloco, under a coordinator and in a swarm."""

import json

import numpy as np
import pytest
from harness import PROGRAMS, finals
from safetensors.numpy import load_file, save_file
from test_trainer import animals, model_bytes, run, table_job, write_csv

LEARNER = PROGRAMS / "learner"
BATCHES = {"a": 4, "b": 8, "c": 12}
both_modes = pytest.mark.parametrize("mode", ["coordinator", "swarm"])


def rows_of(name):
    random = np.random.default_rng(list(name.encode()))
    x = random.normal(size=(64, 3))
    return np.column_stack([x, x @ [1, -2, 0.5] + 3 + random.normal(size=64)])


def batch_of(name, round, step=0):
    first = BATCHES[name] * (round - 1 + step)
    return rows_of(name).take(range(first, first + BATCHES[name]), axis=0, mode="wrap")


def gradient(model, rows):
    x = np.column_stack([rows[:, :3], np.ones(len(rows))])
    return x.T @ (x @ model - rows[:, 3]) / len(rows)


class Run:
    """Learners that are started by hand. `dir` is a folder that holds the run's record."""

    def __init__(self, lab, mode, founders, **keys):
        self.lab = lab
        self.processes = []
        if mode == "swarm":
            lab.swarm(*founders, **keys)
        else:
            lab.job(sites=len(founders), **keys)
        for name in founders:
            lab.invite(name)
        self.dir = founders[0] if mode == "swarm" else "run"
        if mode != "swarm":
            self.processes.append(lab.serve())

    def launch(self, name, *words):
        invite = self.lab.folder / f"{name}.invite"
        rows_of(name).tofile(self.lab.folder / f"{name}.rows")
        if not invite.exists():
            self.lab.invite(name)
        return self.lab.start(LEARNER, BATCHES[name], *words, env={"ROUNDEL_INVITE": invite})

    def start(self, name, *words):
        self.processes.append(self.launch(name, *words))
        return self.processes[-1]

    def finish(self):
        for process in self.processes:
            process.finish()
        return self.lab.status(self.dir)["rounds"]

    def model(self):
        tensors = load_file(self.lab.folder / self.dir / "model.safetensors")
        assert sorted(tensors) == ["b", "w"]
        return np.concatenate([tensors["w"], tensors["b"]])

    def reported(self, name):
        """What each site said in each round."""
        text = self.lab.roundel("metrics", self.dir, "--name", name, "--json").stdout
        return {(r["step"], r["site"]): r["value"] for r in json.loads(text) if r["site"]}


def with_a_newcomer(lab, mode, **keys):
    """Six rounds, of which c joins the third. Returns the model and each round's sites."""
    hold = lab.folder / "hold-3"
    hold.touch()
    federation = Run(lab, mode, "ab", rounds=6, **keys)
    first, _ = federation.start("a"), federation.start("b")
    first.await_output("train 3")
    federation.start("c").await_output("train 3")
    hold.unlink()
    included = [row["included"] for row in federation.finish()]
    assert included == [["a", "b"]] * 2 + [["a", "b", "c"]] * 4
    return federation.model(), included


@both_modes
def test_averaged_gradients_equal_central_adam(lab, mode):
    model, included = with_a_newcomer(lab, mode, sync={"every": 1, "average": "gradients"})
    x, m, v = np.zeros((3, 4))
    for t, names in enumerate(included, 1):
        pooled = np.concatenate([batch_of(name, t) for name in names])
        g = gradient(x, pooled) + np.array([0.1, 0.1, 0.1, 0]) * x
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x - 0.1 * 0.8 ** (t - 1) * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    np.testing.assert_allclose(model, x, rtol=0, atol=1e-6)


@both_modes
def test_optimizer_state_is_averaged_with_fixed_weights(lab, mode):
    weights = {"a": 5, "c": 2}
    sync = {"every": 3, "weights": weights}
    model, included = with_a_newcomer(lab, mode, sync=sync, optimizer_state="average")
    shared = np.zeros((2, 4))
    for number, names in enumerate(included, 1):
        results = []
        for name in names:
            x, momentum = shared
            for step in range(3):
                momentum = 0.5 * momentum + gradient(x, batch_of(name, number, step))
                x = x - 0.05 * momentum
            results.append([x, momentum])
        shared = np.average(results, axis=0, weights=[weights.get(name, 1) for name in names])
    np.testing.assert_allclose(model, shared[0], rtol=0, atol=1e-5)


def test_what_a_run_of_gradients_cannot_honour_is_named(lab):
    save_file({"w": np.ones(3, "f4"), "b": np.ones(1, "f4")}, lab.folder / "start.safetensors")
    keys = {"model": "start.safetensors", "sync": {"every": 1, "average": "gradients"}}
    hold = lab.folder / "hold-1"
    hold.touch()
    federation = Run(lab, "coordinator", "ab", rounds=3, **keys)
    first = federation.start("a")
    federation.start("b", 0, "adam", "weight_decay", 0.4)
    first.await_output("train 1")

    def refusal(*words):
        return federation.launch("c", 0, *words).finish(status=2)

    assert 'the optimizer "lion"; use one of sgd, adam' in refusal("lion")
    assert "use the same optimizer at every site" in refusal("sgd")
    hold.unlink()
    federation.finish()
    assert first.output.count("stepped w with weight_decay 0.3, the sites' mean, but") == 1


@pytest.mark.parametrize(
    ("sync", "words", "reason"),
    [
        ({"average": "gradients"}, ["adam", "nesterov", 1], 'adam has no setting "nesterov"'),
        ({"average": "gradients"}, ["adam", "beta2", 1], "adam cannot take beta2 1 for tensor w"),
        ({}, ["adam"], "would send gradients, but the job averages weights"),
    ],
)
def test_a_wrong_optimizer_is_refused(lab, sync, words, reason):
    federation = Run(lab, "coordinator", "a", rounds=1, sync={"every": 1} | sync)
    assert reason in federation.start("a", 0, *words).finish(status=2)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"optimizer_state": "average"}, "has no optimizer state to send"),
        ({"sync": {"average": "gradients"}}, "names no optimizer"),
    ],
)
def test_a_site_that_sends_only_weights_is_refused(lab, keys, reason):
    lab.job(rounds=1, **keys)
    assert reason in lab.puppet("a").finish(status=2)


@both_modes
def test_the_sites_reach_the_examples_together(lab, mode):
    federation = Run(lab, mode, "abc", rounds=3, sync={"examples": 1200})
    for name, step_ms in zip("abc", (2, 10, 30), strict=True):
        federation.start(name, step_ms)
    federation.finish()
    examples = federation.reported("examples")
    # Wide, since a loaded machine stalls at will; tests/unit/core/syncing.c has the close bounds.
    assert 800 < np.median([sum(examples[n, name] for name in "abc") for n in (1, 2, 3)]) < 1800
    assert sum(examples[n, "a"] - examples[n, "c"] for n in (1, 2, 3)) > 0


@both_modes
def test_the_sites_train_for_the_interval(lab, mode):
    federation = Run(lab, mode, "ab", rounds=2, sync={"interval": "200ms"})
    for name in "ab":
        federation.start(name, 10)
    assert all(row["seconds"] >= 0.2 for row in federation.finish())
    assert max(federation.reported("steps").values()) <= 21


@both_modes
def test_the_interval_adapts_to_the_committed_evaluations(lab, mode):
    federation = Run(lab, mode, "ab", rounds=10, sync={"every": 4, "adaptive": {"max": 12}})
    for name in "ab":
        federation.start(name)
    rounds = federation.finish()
    losses = [row["evaluation"]["loss"] for row in rounds]
    expected = [4, 4, 4]
    for before, after in zip(losses, losses[1:-2], strict=False):
        last = expected[-1]
        expected.append(min(12, (3 * last + 1) // 2) if after < before else max(1, last // 2))
    assert [row["metrics"]["steps"] for row in rounds] == expected
    assert [row["metrics"]["every"] for row in rounds] == expected
    assert expected[3] == 6
    assert sorted(expected) != expected


@both_modes
def test_diloco_equals_numpy_and_survives_a_kill(lab, mode):
    settings = {"a": {"set": 1.25, "examples": 3}, "b": {"add": -0.3}}
    steps = lab.folder / "steps"
    steps.write_bytes(b"...")
    federation = Run(lab, mode, "ab", rounds=5, strategy="diloco")

    def start_sites():
        return [lab.peer(name, steps=steps, **own) for name, own in settings.items()]

    sites = start_sites()
    lab.await_round(3, dir=federation.dir)
    for process in federation.processes + sites:
        process.kill()
    steps.write_bytes(b".....")
    federation.processes = [lab.serve()] if mode == "coordinator" else []
    sites = start_sites()
    endings = [np.float32(finals(site.finish())[0][0]) for site in sites]
    federation.finish()

    f4, f8 = np.float32, np.float64
    x = momentum = f4(0)
    for _ in range(5):
        change = f8(f4((3 * 1.25 + f8(x + f4(-0.3))) / 4)) - f8(x)
        wide = 0.9 * f8(momentum) + change
        x, momentum = f4(f8(x) + 0.7 * (change + 0.9 * wide)), f4(wide)
    model = load_file(lab.folder / federation.dir / "model.safetensors")
    assert model["t0"].tobytes() == np.full(4, x).tobytes()
    assert endings == [x, x]


def test_the_built_in_trainer_averages_its_optimizer(lab):
    """The mean of one site's state is that state."""
    write_csv(lab, "all.csv", animals(60))
    for state in ("average", "keep", "reset"):
        table_job(lab, "all.csv", sites=1, train={"optimizer": "adam"}, optimizer_state=state)
        run(lab, state)
    assert model_bytes(lab, "average") == model_bytes(lab, "keep") != model_bytes(lab, "reset")
