"""Every strategy against its rule in NumPy, with PyTorch's sites and the built-in trainer."""

import contextlib
import gzip
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from federation import Federation, refused
from harness import FASHION_MNIST, FULL_SIZE, ROUNDEL, Lab, until
from references import MOMENTUM, RATE, Reference, make_sites
from safetensors.numpy import load_file, save_file
from torch import nn, optim

ROUNDS = 5
SITES = make_sites("abcdef")
START = np.linspace(-1, 1, 12)
STRATEGIES = {
    "fedavgm": {},
    "fedadam": {"lr": 0.1},
    "fedyogi": {"beta2": 0.5},
    "fedadagrad": {"beta1": 0},
    "fedprox": {"mu": 2},
    "scaffold": {},
    "feddyn": {"alpha": 2},
    "fednova": {},
    "qfedavg": {"q": 1.5},
    "median": {},
    "trimmed_mean": {},
    "geomedian": {},
    "krum": {},
    "krum-3": {"k": 3},
}
WITH_A_PART = ["fedprox", "scaffold", "feddyn", "fednova", "qfedavg"]
full_size = pytest.mark.skipif(not FULL_SIZE, reason="set ROUNDEL_FULL_SIZE=1")


def strategy_of(label):
    return {"name": label.partition("-")[0]} | STRATEGIES[label]


def some_by_default(labels, *usual):
    return [one if one in usual else pytest.param(one, marks=full_size) for one in labels]


def linear():
    return nn.Linear(11, 1, dtype=torch.float64)


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def torch_site(name, join):
    """Site f's update of round 2 is excluded, and site b steps by a closure. Returns each model."""
    model, data, models = linear(), SITES[name], []
    optimizer = optim.SGD(model.parameters(), RATE, MOMENTUM)

    def loss():
        return (model(torch.tensor(data.inputs)) - data.target).square().sum()

    def backward():
        optimizer.zero_grad()
        loss().backward()

    def evaluate(rnd):
        return data.examples, {"loss": loss().item()}

    with join(model, optimizer=optimizer, evaluate=evaluate) as site:
        for rnd in site.rounds():
            models.append(flat(model))
            counted = rnd.number - 1 - (name == "f" and rnd.number > 2)
            assert {key: int(value) for key, value in rnd.state.items()} == (
                {"rounds": counted} if counted else {}
            )
            rnd.state["rounds"] = np.array(counted + 1)
            for _ in range(data.examples):
                optimizer.step(backward if name == "b" else backward())
            if (name, rnd.number) == ("f", 2):
                model.bias.data.fill_(np.nan)
            rnd.submit(data.examples)
    return [*models[1:], flat(model)]


def check_against(fed, reference, label):
    sites = {name: partial(torch_site, name) for name in SITES}
    save_file({"weight": START[None, :-1], "bias": START[-1:]}, fed.folder / "start.safetensors")
    job = {"model": "start.safetensors", "strategy": strategy_of(label), "evaluate_every": 0}
    models = fed.play(sites, rounds=ROUNDS, **job)["a"]
    assert len(models) == ROUNDS
    for number, model in enumerate(models, 1):
        expected = reference.play("abcde" if number == 2 else "abcdef")
        np.testing.assert_allclose(model, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "label", some_by_default(STRATEGIES, *STRATEGIES.keys() - {"median", "krum"})
)
def test_pytorch_follows_the_rule(fed, label):
    check_against(fed, Reference(SITES, START, **strategy_of(label)), label)


@full_size
@pytest.mark.parametrize(
    "label",
    ["fedavgm", "fedyogi", "fedadagrad", "fedprox", "median", "trimmed_mean", "krum", "krum-3"],
)
def test_flower_agrees(fed, label, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    theirs = pytest.importorskip("flwr.server.strategy")
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays

    start = {"initial_parameters": ndarrays_to_parameters([START])}
    adaptive = start | {"eta": 0.01, "tau": 1e-3}
    server = {
        "fedavgm": lambda: theirs.FedAvgM(server_momentum=0.9, **start),
        "fedyogi": lambda: theirs.FedYogi(beta_1=0.9, beta_2=0.5, **adaptive),
        "fedadagrad": lambda: theirs.FedAdagrad(**adaptive),
        "fedprox": lambda: theirs.FedProx(proximal_mu=2),
        "median": theirs.FedMedian,
        "trimmed_mean": lambda: theirs.FedTrimmedAvg(beta=0.2),
        "krum": lambda: theirs.Krum(num_malicious_clients=1),
        "krum-3": lambda: theirs.Krum(num_malicious_clients=1, num_clients_to_keep=3),
    }[label]()
    numbers = iter(range(1, ROUNDS + 1))

    class ByFlower(Reference):
        def aggregate(self, included, ys, n):
            results = [
                (None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters([y]), int(count), {}))
                for y, count in zip(ys, n, strict=True)
            ]
            return parameters_to_ndarrays(server.aggregate_fit(next(numbers), results, [])[0])[0]

    check_against(fed, ByFlower(SITES, START, **strategy_of(label)), label)


def built_in_job(lab, names, lr=RATE, **keys):
    for name in names:
        inputs, target, examples = SITES[name]
        rows = {"x": np.tile(inputs, (examples, 1)), "y": np.full(examples, target)}
        np.savez(lab.folder / name, **{key: np.float32(value) for key, value in rows.items()})
    train = {"task": "regression", "lr": lr, "batch": 1}
    train["optimizer"] = {"name": "sgd", "momentum": MOMENTUM}
    data = {"path": [f"{name}.npz" for name in names]}
    lab.job(model={"layers": [{"dense": 1}]}, train=train, data=data, **keys)


def trained(lab, dir):
    lab.roundel("run", "job.yaml", "--dir", dir)
    tensors = load_file(lab.folder / dir / "model.safetensors")
    assert len(tensors) == 2
    return np.append(tensors["0.weight"], tensors["0.bias"]).astype(np.float64)


@pytest.fixture(scope="module")
def built_in_start(tmp_path_factory):
    lab = Federation(tmp_path_factory.mktemp("start"))
    built_in_job(lab, "a", lr=1e-30, rounds=1)
    return trained(lab, "start")


@pytest.mark.parametrize("label", some_by_default(WITH_A_PART, "scaffold", "feddyn", "qfedavg"))
def test_the_built_in_trainer_follows_the_rule(fed, built_in_start, label):
    built_in_job(fed, "abc", rounds=ROUNDS, strategy=strategy_of(label))
    sites = {name: SITES[name] for name in "abc"}
    reference = Reference(sites, built_in_start, **strategy_of(label))
    for _ in range(ROUNDS):
        reference.play("abc")
    np.testing.assert_allclose(trained(fed, "run"), reference.x, atol=2e-5)


@pytest.mark.parametrize("label", some_by_default(STRATEGIES, "scaffold"))
def test_a_killed_run_resumes_to_equal_bytes(fed, label):
    names = "abcde" if "krum" in label else "abc"
    job = partial(built_in_job, fed, names, lr=1e-3, quorum=len(names), strategy=strategy_of(label))
    job(rounds=100_000)  # However late the kill comes, it finds the run at work.
    process = fed.start(ROUNDEL, "run", "job.yaml", "--dir", "run")
    until(lambda: re.search(r"round +2/", process.output), "round 2")
    process.kill()
    job(rounds=fed.status()["round"] + 4)
    assert trained(fed, "run").tobytes() == trained(fed, "unbroken").tobytes()


ELEMENTWISE = [*list(STRATEGIES)[:7], "median", "trimmed_mean"]


@pytest.mark.parametrize("label", some_by_default(ELEMENTWISE, "scaffold"))
def test_a_swarm_gives_the_coordinators_bytes(fed, label):
    models = []
    for mode in ("coordinator", "swarm"):
        built_in_job(fed, "abc", rounds=3, quorum=3, mode=mode, strategy=strategy_of(label))
        models.append(trained(fed, mode).tobytes())
    assert models[0] == models[1]


def test_the_median_leaves_out_an_update_with_a_nan(fed):
    def site(value, join):
        model = {"w": np.zeros(1_000_003, np.float32)}
        with join(model) as site:
            for rnd in site.rounds():
                assert (model["w"] == [0, 2][rnd.number - 1]).all()
                model["w"][:] = value
                if (value, rnd.number) == (7, 1):
                    model["w"][-1] = np.nan
                rnd.submit(examples=value)
        assert (model["w"] == 4).all()

    sites = {name: partial(site, value) for name, value in zip("abcd", (1, 2, 6, 7), strict=True)}
    fed.play(sites, rounds=2, strategy="median")
    assert fed.rounds()[0]["excluded"] == {"d": "tensor w holds NaN"}


def test_scaffold_takes_ties_masks_and_halves_in_a_loop_of_steps(fed):
    def site(target, join):
        model = nn.Module()
        model.b = model.a = nn.Parameter(torch.zeros(3, dtype=torch.bfloat16))
        model.mask = nn.Parameter(torch.tensor([0, -np.inf]))
        optimizer = optim.SGD(model.parameters(), 0.125)
        with join(model, optimizer=optimizer) as site:
            while site.round:
                optimizer.zero_grad()
                (target * (model.a - target).square().sum() / 2).backward()
                optimizer.step()
                site.step(examples=1)
        assert model.mask.tolist() == [0, -np.inf]
        return model.b[0].item()

    sites = {"a": partial(site, 1), "b": partial(site, 4)}
    results = fed.play(sites, rounds=12, strategy="scaffold", sync={"every": 6})
    assert results["a"] == pytest.approx(17 / 5, abs=0.05)  # FedAvg drifts to 2.92.


class Wrapped(optim.Optimizer):
    """As Accelerate does it: without the base class's constructor, and so without its hooks."""

    def __init__(self, optimizer):
        self.optimizer = optimizer
        self.state, self.param_groups = optimizer.state, optimizer.param_groups


def descend(slope, target, join, sign=1):
    """A site that minimises slope * (w - target)^2, or maximises the opposite. Returns w."""
    model = nn.ParameterDict({"w": torch.zeros(1, dtype=torch.float64)})
    optimizer = optim.SGD(model.parameters(), 0.1, maximize=sign < 0)
    with join(model, optimizer=Wrapped(optimizer)) as site:
        for rnd in site.rounds():
            for _ in range(5):
                optimizer.zero_grad()
                (sign * slope * (model["w"] - target).square().sum()).backward()
                optimizer.step()
            rnd.submit(examples=1)
    return model["w"].item()


def test_feddyn_finds_the_optimum_although_local_privacy_clips_one_site(fed):
    sites = {"a": partial(descend, 1, -1), "b": partial(descend, 0.25, 9, sign=-1)}
    job = {
        "strategy": {"name": "feddyn", "alpha": 1},
        "privacy": {"local": {"clip": 1, "noise": 0}},
    }
    assert fed.play(sites, rounds=30, **job)["a"] == pytest.approx(1, abs=0.01)


def test_a_site_that_has_lost_what_it_remembered_says_so(fed):
    built_in_job(fed, "a", rounds=2, strategy="scaffold")
    assert "lacks" not in fed.roundel("run", "job.yaml", "--dir", "run").stderr
    (state,) = fed.dir.rglob("state-*")
    shutil.rmtree(state)
    built_in_job(fed, "a", rounds=4, strategy="scaffold")
    fed.roundel("run", "job.yaml", "--dir", "run")
    assert fed.logs().count("lacks what scaffold remembered in round 2") == 1


def test_a_site_that_cannot_do_its_part_does_not_join(fed):
    model = linear()
    sgd = partial(optim.SGD, lr=0.1)
    cases = [
        ("fedprox", None, "this site has none"),
        ("fedprox", sgd(linear().parameters()), "holds none of"),
        ("fedprox", sgd([model.bias]), 'does not hold "weight"'),
        ("feddyn", optim.LBFGS(model.parameters()), "LBFGS"),
        ("feddyn", type("Own", (), {"state": {}})(), "pass a torch.optim.Optimizer"),
        ("scaffold", optim.Adam(model.parameters()), "not for Adam"),
        ("fednova", sgd(model.parameters(), momentum=0.9, nesterov=True), "nesterov"),
        ("qfedavg", sgd(model.parameters()), "evaluate="),
    ]
    for name, optimizer, reason in cases:
        fed.job(rounds=1, strategy=name)
        invite = fed.folder / "a.invite"
        invite.write_text(fed.roundel("invite", "job.yaml", "a", "--dir", name).stdout)
        with refused(name, reason):
            fed.join("a", model, optimizer=optimizer)
    assert "qfedavg, has a part at the site" in fed.puppet("a").finish(2)


def test_training_that_bypasses_the_optimizer_does_not_count(fed):
    def site(steps, join):
        model = linear()
        optimizer = optim.SGD(model.parameters(), RATE)
        with join(model, optimizer=optimizer) as site:
            for rnd in site.rounds():
                model.bias.data += 1
                if steps:
                    optimizer.step()
                rnd.submit(examples=1)

    fed.play({"a": partial(site, 1), "b": partial(site, 0)}, strategy="fedprox")
    assert "the optimizer took no step" in fed.rounds()[0]["excluded"]["b"]


def test_krum_never_commits_with_too_few(fed):
    fed.job(rounds=1, sites=5, strategy="krum", give_up="1s")
    Lab.run(fed, "only=site-1", "nan=-1", status=1)
    assert fed.status()["round"] == 0


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"strategy": {"name": "krum", "f": 2}}, 'at least 7 updates in each round, but "sites"'),
        ({"strategy": "krum", "quorum": 4}, 'at least 5 updates in each round, but "quorum"'),
        ({"strategy": {"name": "krum", "k": 6}, "per_round": 5}, '"per_round" is 5'),
        ({"strategy": "krum", "sites": 2001}, "at most 2000 updates"),
        ({"strategy": {"name": "krum", "f": 0.5}}, "a whole number"),
        ({"strategy": {"name": "trimmed_mean", "beta": 0.5}}, "below 0.5"),
        ({"strategy": "geomedian", "mode": "swarm"}, "only a slice"),
        ({"strategy": "feddyn", "sync": {"weights": {"a": 2}}}, "every site the same"),
        ({"strategy": "fednova", "optimizer_state": "keep"}, "starts afresh"),
        (
            {
                "strategy": "scaffold",
                "model": {"layers": [{"dense": 2}]},
                "train": {"optimizer": "adam"},
            },
            "steps of sgd",
        ),
    ],
)
def test_what_cannot_work_is_refused(fed, keys, reason):
    fed.job(**{"rounds": 1, "sites": 6} | keys)
    assert reason in fed.roundel("check", "job.yaml", status=2).stderr


def test_momentum_under_topk_is_pointed_out(fed):
    for codec in ("topk", "int8"):
        fed.job(rounds=1, strategy="diloco", compression=codec)
        assert ("diverge" in fed.roundel("check", "job.yaml").stderr) == (codec == "topk")


def test_a_trimmed_mean_that_trims_nothing_is_pointed_out(fed):
    for sites in (4, 5):
        fed.job(rounds=1, sites=sites, strategy="trimmed_mean")
        assert ("trims nothing" in fed.roundel("check", "job.yaml").stderr) == (sites == 4)


def fashion(part):
    def read(kind, skipped):
        packed = (FASHION_MNIST / f"{part}-{kind}-ubyte.gz").read_bytes()
        return torch.tensor(np.frombuffer(gzip.decompress(packed), np.uint8, offset=skipped))

    return read("images-idx3", 16).view(-1, 784) / 255, read("labels-idx1", 8).long()


@full_size
@pytest.mark.timeout(1800)
@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs dataset-fashion-mnist")
def test_two_liars_of_ten_break_only_fedavg(tmp_path):
    torch.set_num_threads(1)
    (images, labels), test = fashion("train"), fashion("t10k")
    torch.manual_seed(0)
    start = {"w1": torch.randn(784, 32) / 28, "w2": torch.randn(32, 10) / 6}
    start |= {"b1": torch.zeros(32), "b2": torch.zeros(10)}

    def guess(model, inputs):
        return (inputs @ model["w1"] + model["b1"]).relu() @ model["w2"] + model["b2"]

    def site(index, lies, join):
        model = {name: value.clone().requires_grad_() for name, value in start.items()}
        optimizer = optim.SGD(model.values(), 0.1)
        with join(model) as site:
            for rnd in site.rounds():
                before = {name: value.detach().clone() for name, value in model.items()}
                order = np.random.default_rng(rnd.seed).permutation(6000) + 6000 * index
                for batch in torch.tensor(order).split(100):
                    optimizer.zero_grad()
                    nn.functional.cross_entropy(
                        guess(model, images[batch]), labels[batch]
                    ).backward()
                    optimizer.step()
                for name, value in model.items() if lies else ():
                    value.data.copy_(before[name] - 10 * (value.data - before[name]))
                rnd.submit(examples=6000)
        return (guess(model, test[0]).argmax(1) == test[1]).float().mean().item()

    def accuracy(strategy, liars=2):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        sites = {f"s{index}": partial(site, index, index < liars) for index in range(10)}
        with contextlib.closing(Federation(folder)) as fed:
            result = fed.play(sites, timeout=900, rounds=8, strategy=strategy)["s9"]
        print(f"{strategy}, {liars} liars: {result:.2%}")
        return result

    clean = accuracy("fedavg", liars=0)
    assert clean > 0.78 and accuracy("fedavg") < 0.3
    krum = {"name": "krum", "f": 2}
    for strategy in ["median", "trimmed_mean", "geomedian", krum, krum | {"k": 8}]:
        assert accuracy(strategy) > clean - 0.03
