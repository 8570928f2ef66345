"""torch.nn.Module in its many forms."""

from functools import partial

import pytest
import roundel
import safetensors.torch
import torch
from federation import refused
from torch import nn
from torch.overrides import TorchFunctionMode


def fill(model, value):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.fill_(value)


def holds(tensors, value):
    return all((tensor == value).all() for tensor in tensors)


def saved(fed):
    return safetensors.torch.load_file(fed.dir / "model.safetensors")


def test_scalars_empty_buffers_and_unused_batch_norm(fed):
    def site(value, join):
        model = nn.Module()
        model.unused = nn.BatchNorm1d(3)
        model.scale = nn.Parameter(torch.tensor(0.0))
        model.register_buffer("nothing", torch.zeros(0, 4))
        model.register_buffer("cache", torch.full((2,), value), persistent=False)
        with join(model) as site:
            for rnd in site.rounds():
                fill(model, value)
                model.unused.running_mean = torch.full((3,), value)  # Another tensor.
                model.double().float()  # Other memory for all of them.
                rnd.submit(examples=5)
        assert model.scale.item() == 1.5 and model.unused.running_mean.tolist() == [1.5] * 3
        assert model.cache.tolist() == [value] * 2
        return model

    model = fed.play({"a": partial(site, 1.0), "b": partial(site, 2.0)})["a"]
    tensors = saved(fed)
    names = ["unused.num_batches_tracked", "scale", "nothing"]
    assert [tensors[name].shape for name in names] == [(), (), (0, 4)]
    torch.testing.assert_close(tensors, dict(model.state_dict()), rtol=0, atol=0)


def test_wrappers_are_unwrapped(fed):
    compiled = partial(torch.compile, backend="eager")

    def plain():
        inner = nn.Sequential(nn.Linear(2, 2))
        model = nn.Sequential(inner)
        model.add_module("module", nn.Linear(2, 1))  # Not a wrapper, though named like one.
        return model

    def wrapped_inside():
        model = plain()
        model[0][0] = nn.DataParallel(model[0][0])
        model[0] = compiled(model[0])
        return model

    models = {
        "a": plain(),
        "b": nn.DataParallel(plain()),
        "c": compiled(plain()),
        "d": compiled(nn.DataParallel(plain())),
        "e": wrapped_inside(),
    }
    fill(models["a"], 1.0)

    def site(model, change, join):
        with join(model) as site:
            for rnd in site.rounds():
                assert holds(model.parameters(), 1.0)
                fill(model, 1.0 + change)
                rnd.submit(examples=1)
        assert holds(model.parameters(), 3.0)

    fed.play({name: partial(site, models[name], i) for i, name in enumerate(models)}, quorum=5)
    plain().load_state_dict(saved(fed))
    assert models["c"](torch.ones(2)).item() == 3 * 2 * (3 * 2 + 3) + 3


class Tuned(nn.Module):
    """A frozen base with tied ends, an adapter, a local head and extra state."""

    def __init__(self, value):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.decode = nn.Linear(8, 50, bias=False)
        self.decode.weight = self.embed.weight
        self.base = nn.Linear(8, 8)
        self.head = nn.Linear(8, int(value))
        self.seen = 0
        fill(self, value)
        self.base.requires_grad_(False)

    def get_extra_state(self):
        return torch.tensor(self.seen)

    def set_extra_state(self, state):
        self.seen = int(state)


def test_tied_frozen_local_and_extra_state(fed, caplog):
    def site(value, join):
        model = Tuned(value)
        with join(model, local=["head.*"]) as site:
            for rnd in site.rounds():
                if rnd.number == 1:
                    assert holds(model.base.parameters(), 2.0), "frozen ones come from the run"
                    model.base.bias.fill_(10 * value)
                assert holds([model.base.bias], 10 * value), "and only once"
                fill(model, value)
                model.seen = int(10 * value)
                rnd.submit(examples=1)
        assert model.decode.weight is model.embed.weight and holds([model.embed.weight], 3.0)
        assert holds(model.head.parameters(), value)
        assert model.seen == 30 and model.embed.weight.untyped_storage().resizable()

    fed.play({"a": partial(site, 2.0), "b": partial(site, 4.0)}, rounds=2, quorum=2)
    assert caplog.text.count('frozen parameter "base.bias" has changed') == 2
    tensors = saved(fed)
    assert holds([tensors["base.bias"]], 2.0), "and are never sent back"
    assert holds([tensors["embed.weight"], tensors["decode.weight"]], 3.0)
    assert not [name for name in tensors if name.startswith("head")]


def test_a_tensor_is_local_under_all_its_names(fed):
    fed.open("a")
    model = Tuned(1.0)
    with fed.join("a", model, local="decode.weight") as site:
        for rnd in site.rounds():
            rnd.submit(examples=1)
    assert "head.weight" in saved(fed) and "embed.weight" not in saved(fed)


class Largest(TorchFunctionMode):
    """Notes the size of each tensor that is made with memory of its own."""

    def __init__(self, known):
        super().__init__()
        self.known = known.untyped_storage().data_ptr()
        self.sizes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() != self.known:
            self.sizes.append(result.untyped_storage().nbytes())
        return result


def test_staged_tensors_move_in_bounded_pieces(fed):
    """A tensor on a device takes the same path as this channels-last one."""
    fed.open("a")
    values = torch.arange(6_000_000.0).reshape(2, 3, 1000, 1000)
    weight = values.contiguous(memory_format=torch.channels_last)
    with Largest(weight) as made, fed.join("a", {"w": weight}) as site:
        for rnd in site.rounds():
            weight += 1
            rnd.submit(examples=1)
            weight.zero_()
    assert 0 < max(made.sizes) <= 8 << 20
    assert torch.equal(weight, values + 1) and torch.equal(saved(fed)["w"], weight)


def test_autograd_notices_a_load(fed):
    fed.open("a")
    weight = nn.Parameter(torch.ones(2))
    with torch.inference_mode():
        constant = torch.ones(2, 3).T
    with fed.join("a", {"weight": weight, "constant": constant}) as site:
        for rnd in site.rounds():
            stale = (weight * weight).sum()
            rnd.submit(examples=1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_changes_after_joining_are_named(fed):
    fed.open("a")
    model = Tuned(1.0)
    with fed.join("a", model) as site:
        for rnd in site.rounds():
            model.base.requires_grad_(True)
            with refused('"base.bias"', "frozen", "before roundel.join"):
                rnd.submit(examples=1)
            model.base.requires_grad_(False)
            model.half()
            with refused("was float32[8]", "is now float16[8]"):
                rnd.submit(examples=1)
            model.float()
            model.decode.weight = nn.Parameter(model.embed.weight.clone())
            with refused('"decode.weight" and "embed.weight"', "now two"):
                rnd.submit(examples=1)
            model.decode.weight = model.embed.weight
            model.head.requires_grad_(False)
            rnd.submit(examples=1)
    assert fed.rounds()[0]["included"] == ["a"]


def with_buffer(tensor):
    model = nn.Linear(1, 1)
    model.register_buffer("odd", tensor)
    return model


class Notes(nn.Linear):
    def get_extra_state(self):
        return {"notes": "text"}


def hooked():
    model = nn.Linear(1, 1)
    model.register_state_dict_post_hook(lambda m, state, *_: state.update(odd=m.weight * 2))
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (lambda: nn.Linear(1, 1, device="meta"), ['"bias"', "meta device"]),
        (lambda: nn.LazyLinear(1), ['"bias"', "lazy", "one batch"]),
        (lambda: with_buffer(torch.eye(2).to_sparse()), ['"odd"', "sparse"]),
        (lambda: with_buffer(torch.ones(2, dtype=torch.complex64)), ['"odd"', "complex64"]),
        (lambda: with_buffer(torch.zeros(2, dtype=torch.float8_e5m2)), ['"odd"', "float8_e5m2"]),
        (lambda: with_buffer(torch.ones(1).expand(3)), ['"odd"', "clone()"]),
        (
            lambda: with_buffer(torch.quantize_per_tensor(torch.ones(2), 1.0, 0, torch.qint8)),
            ['"odd"', "quantised"],
        ),
        (lambda: torch.ao.nn.quantized.dynamic.Linear(2, 2), ["_packed_params", "quantised"]),
        (lambda: nn.Sequential(Notes(1, 1)), ['"0._extra_state"', "dict", "get_extra_state"]),
        (hooked, ['"odd"', "copy"]),
        (lambda: nn.Linear(1, 1).requires_grad_(False), ["nothing to send"]),
    ],
)
def test_what_cannot_travel_is_refused_by_name(fed, make, parts):
    with refused(*parts):
        roundel.join(make())


def test_what_cannot_travel_may_stay_local(fed):
    fed.open("a")
    model = nn.Sequential(Notes(1, 1), with_buffer(torch.ones(2, dtype=torch.complex64)))
    with fed.join("a", model, local=["*._extra_state", "1.odd"]) as site:
        for rnd in site.rounds():
            rnd.submit(examples=1)
    assert set(saved(fed)) == {"0.weight", "0.bias", "1.weight", "1.bias"}


@pytest.mark.parametrize(
    ("loop", "job", "steps_seen"),
    [
        ("rounds", {}, [1, 1, 1]),
        ("rounds", {"sync": {"every": 1}}, [1, 1, 1]),
        ("rounds", {"optimizer_state": "keep"}, [2, 3, 4]),
        ("step", {"sync": {"every": 1}}, [2, 3, 4]),
        ("step", {"sync": {"every": 1}, "optimizer_state": "reset"}, [1, 1, 1]),
    ],
)
def test_optimizer_state(fed, loop, job, steps_seen):
    def site(kind, join):
        model = nn.Linear(1, 1)
        optimizer = kind(model.parameters())

        def train():
            model(torch.ones(1)).backward()
            optimizer.step()
            return int(optimizer.state[model.weight]["step"])

        train()
        seen = []
        with join(model, optimizer=optimizer) as site:
            if loop == "rounds":
                for rnd in site.rounds():
                    seen.append(train())
                    rnd.submit(examples=1)
            else:
                for _ in range(3):
                    seen.append(train())
                    site.step(examples=1)
        assert seen == steps_seen

    sites = {"a": partial(site, torch.optim.Adam), "b": partial(site, torch.optim.Adagrad)}
    fed.play(sites, rounds=3, quorum=2, **job)


class Merging(nn.Linear):
    """Like an adapter that folds itself into its base for evaluation."""

    merged = False

    def train(self, mode=True):
        self.merged = not mode
        return super().train(mode)


def test_evaluation_restores_modes_and_weights(fed):
    fed.open("a", rounds=2)
    model = nn.Sequential(Merging(1, 1), nn.Sequential(nn.Dropout(), nn.Dropout()))
    model[1].eval()
    model[1][1].train()
    modes = [module.training for module in model.modules()]

    def evaluate(rnd):
        assert not torch.is_grad_enabled() and model[0].merged
        assert not any(module.training for module in model.modules())
        weight = model[0].weight.sum()
        fill(model, -1.0)
        return torch.tensor(4), {"weight": weight}

    fill(model, 0.0)
    with fed.join("a", model, evaluate=evaluate) as site:
        for rnd in site.rounds():
            assert [module.training for module in model.modules()] == modes
            assert torch.is_grad_enabled() and not model[0].merged
            assert holds(model.parameters(), rnd.number - 1)
            fill(model, rnd.number)
            rnd.submit(examples=torch.tensor(3), metrics={"loss": model[0].weight.sum() / 2})
    assert holds(model.parameters(), 2)
    fed.coordinator.finish()
    assert [r["evaluation"] for r in fed.rounds()] == [{"weight": 1}, {"weight": 2}]
    assert [r["metrics"] for r in fed.rounds()] == [{"loss": 0.5}, {"loss": 1}]
