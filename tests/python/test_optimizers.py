"""torch optimizers whose state is averaged, or whose gradients are."""

import copy
from functools import partial

import pytest
import torch
from federation import refused
from safetensors.torch import load_file
from torch import nn, optim

ROUNDS = 6
BATCHES = {"a": [3, 5], "b": [8, 2]}  # Of each round.


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    model[2].bias.requires_grad_(False)
    model.unused = nn.Parameter(torch.ones(2))
    return model


def batches(name):
    generator = torch.Generator().manual_seed(ord(name))
    sizes = BATCHES[name]
    return [torch.randn(sum(sizes), 4, generator=generator).split(sizes) for _ in range(ROUNDS)]


def descend(model, optimizer, batch):
    optimizer.zero_grad(set_to_none=False)
    (model(batch) - batch.sum(1, keepdim=True).sin()).square().mean().backward()
    optimizer.step()


def grouped(kind, model, **settings):
    first = list(model[0].parameters())
    rest = [one for one in model.parameters() if all(one is not other for other in first)]
    groups = [{"params": first, "lr": 0.03, "weight_decay": 0}, {"params": rest}]
    return kind(groups, lr=0.01, weight_decay=0.1, **settings)


def check_against_central_steps(fed, make):
    def site(name, model, join):
        optimizer = make(model)
        with join(model, optimizer=optimizer) as site:
            while rnd := site.round:
                optimizer.param_groups[0]["lr"] = 0.03 / rnd.number
                for batch in batches(name)[rnd.number - 1]:
                    descend(model, optimizer, batch)
                    optimizer.zero_grad(set_to_none=False)
                    site.step(examples=len(batch))
        final = copy.deepcopy(model.state_dict())
        descend(model, optimizer, batch)
        assert not torch.equal(model[0].weight, final["0.weight"]), "it steps again afterwards"
        return final

    sites = {name: partial(site, name, network()) for name in BATCHES}
    results = fed.play(sites, rounds=ROUNDS, quorum=2, sync={"every": 2, "average": "gradients"})
    central = network()
    optimizer = make(central)
    for number, (a, b) in enumerate(zip(batches("a"), batches("b"), strict=True), 1):
        optimizer.param_groups[0]["lr"] = 0.03 / number
        descend(central, optimizer, torch.cat([*a, *b]))
    assert (central[0].weight - network()[0].weight).abs().max() > 0.005
    for state in (*results.values(), load_file(fed.dir / "model.safetensors")):
        torch.testing.assert_close(dict(state), dict(central.state_dict()), rtol=0, atol=1e-5)


def test_rounds_of_gradients_equal_central_steps(fed, both_modes):
    check_against_central_steps(fed, partial(grouped, optim.AdamW))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "fused": True}),
        (optim.Adam, {"amsgrad": True, "betas": (0.5, 0.6), "maximize": True}),
        (optim.RMSprop, {"momentum": 0.5, "centered": True}),
        (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    ],
)
def test_each_optimizer_steps_as_it_would_centrally(fed, kind, settings):
    check_against_central_steps(fed, partial(grouped, kind, **settings))


def test_gradients_under_rounds_with_closures_and_local_parameters(fed):
    fed.open("a", rounds=2, sync={"average": "gradients"})
    model = {name: torch.zeros(1, requires_grad=True) for name in ("shared", "own")}
    optimizer = optim.SGD(model.values(), lr=1)

    def closure(slope):
        optimizer.zero_grad()
        (slope * sum(model.values())).backward()
        return slope

    with fed.join("a", model, optimizer=optimizer, local=["own"]) as site:
        for rnd in site.rounds():
            assert optimizer.step(partial(closure, -2)) == -2
            assert optimizer.step(closure=partial(closure, -4)) == -4
            assert model["shared"].grad == -4 and model["shared"] == 3 * (rnd.number - 1)
            rnd.submit(examples=7)
    assert (model["shared"], model["own"]) == (6, 12)


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_overflowed_gives_no_gradient(fed, fused):
    def site(slopes, join):
        model = {"w": torch.zeros(1, requires_grad=True)}
        optimizer = optim.SGD(model.values(), lr=1, fused=fused)
        scaler = torch.amp.GradScaler("cpu")
        with join(model, optimizer=optimizer) as site:
            for slope in slopes:
                optimizer.zero_grad()
                scaler.scale(slope * model["w"]).backward()
                scaler.step(optimizer)
                scaler.update()
                site.step(examples=1)
        return model["w"].item()

    sites = {"a": partial(site, [1e38, -3]), "b": partial(site, [1e38, 1e38])}
    assert fed.play(sites, sync={"every": 2, "average": "gradients"}) == {"a": 3, "b": 3}
    assert "no gradient" in fed.rounds()[0]["excluded"]["b"]


def test_the_state_is_averaged_and_stays_out_of_the_model_file(fed, both_modes):
    def site(name, model, join):
        optimizer, sent, got = optim.Adam(model.parameters()), [], []
        with join(model, optimizer=optimizer, local=["4.*"]) as site:
            assert not optimizer.state
            for rnd in site.rounds():
                got.append(copy.deepcopy(optimizer.state_dict()["state"]))
                descend(model, optimizer, batches(name)[rnd.number][0])
                sent.append(copy.deepcopy(optimizer.state_dict()["state"]))
                rnd.submit(examples=BATCHES[name][0])
        return sent[0], got[1]

    sites = {name: partial(site, name, network()) for name in BATCHES}
    results = fed.play(sites, rounds=2, quorum=2, optimizer_state="average")
    (a, got), (b, _) = results["a"], results["b"]
    assert got.keys() == a.keys() == {1, 2, 3, 5, 6}, "the unused and the frozen have none"
    for index in (1, 2, 3):
        mean = {key: (3 * a[index][key] + 8 * b[index][key]) / 11 for key in a[index]}
        torch.testing.assert_close(got[index], mean)
    torch.testing.assert_close(got[5], a[5], rtol=0, atol=0)
    assert load_file(fed.dir / "model.safetensors").keys() <= network().state_dict().keys()


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5),
        partial(optim.Adagrad, initial_accumulator_value=0.3),
        optim.NAdam,
        optim.Rprop,
    ],
)
def test_averaging_the_state_of_one_site_changes_nothing(fed, make):
    """These do not start from zeros."""
    fed.open("a", rounds=3, optimizer_state="average")
    model, alone = network(), network()
    optimizer, other = make(model.parameters()), make(alone.parameters())
    with fed.join("a", model, optimizer=optimizer) as site:
        for rnd in site.rounds():
            descend(model, optimizer, batches("a")[rnd.number][0])
            descend(alone, other, batches("a")[rnd.number][0])
            rnd.submit(examples=1)
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("job", "kind", "parts"),
    [
        ({"optimizer_state": "average"}, None, ["optimizer_state: average", "pass the optimizer"]),
        ({"optimizer_state": "average"}, optim.LBFGS, ["LBFGS", "use `keep`"]),
        ({"sync": {"average": "gradients"}}, None, ["gradients", "pass the optimizer"]),
        ({"sync": {"average": "gradients"}}, optim.NAdam, ["NAdam", "SGD, Adam, AdamW"]),
    ],
)
def test_an_optimizer_that_does_not_suit_the_job_is_refused(fed, job, kind, parts):
    fed.job(rounds=1, **job)
    fed.invite("a")
    model = network()
    with refused(*parts):
        fed.join("a", model, optimizer=kind and kind(model.parameters()))
