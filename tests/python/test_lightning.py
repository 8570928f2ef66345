"""roundel.lightning.Callback."""

import copy
from functools import partial

import pytest
import roundel
import torch
from federation import SCRIPTS
from harness import FULL_SIZE
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
lightning = Regression = None


@pytest.fixture(scope="module", autouse=True)
def import_lightning():
    """Not at the top, where every test worker would spend seconds on it."""
    global lightning, Regression
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self, seed):
            super().__init__()
            torch.manual_seed(seed)
            self.net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
            self.losses = []

        def loss(self, batch):
            return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

        def training_step(self, batch):
            assert self.net.training and torch.is_grad_enabled()
            loss = self.loss(batch)
            self.log("train_loss", loss, on_epoch=True)
            self.losses.append(loss.item())
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.loss(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.05)


def data(seed, count):
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))


def fit(module, callback, train, validation=None, batch=8, others=(), **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=[callback(), *others],
        **quiet | {"enable_progress_bar": False} | options,
    )
    held_out = None if validation is None else DataLoader(validation, batch)
    trainer.fit(module, DataLoader(train, batch), held_out)
    return trainer


def assert_equal(first, second, tolerance=0):
    torch.testing.assert_close(dict(first), dict(second), rtol=0, atol=tolerance)


def test_fit_goes_by_epochs_and_stops_with_the_run(fed, both_modes):
    a, b, held_out = Regression(0), Regression(1), {"a": data(8, 20), "b": data(9, 5)}
    sites = {
        "a": partial(fit, a, train=data(0, 24), validation=held_out["a"], max_epochs=99),
        "b": partial(fit, b, train=data(1, 5), validation=held_out["b"], max_epochs=3),
    }
    trainers = fed.play(sites, tool=roundel.lightning.Callback, rounds=3)
    assert trainers["a"].current_epoch == 3
    assert_equal(a.state_dict(), b.state_dict())
    assert_equal(a.state_dict(), load_file(fed.dir / "model.safetensors"))
    rounds = fed.rounds()
    assert [r["included"] for r in rounds] == [["a", "b"]] * 3
    loss = (8 * sum(a.losses[:3]) + 5 * b.losses[0]) / 29
    assert rounds[0]["metrics"] == {"loss": pytest.approx(loss)}
    pooled = a.loss(torch.cat([*held_out.values()])).item()
    assert rounds[-1]["evaluation"] == {"val_loss": pytest.approx(pooled)}
    assert copy.deepcopy(trainers["a"].callbacks[0]).site is None


def test_syncs_within_an_epoch_leave_fit_as_it_would_be_alone(fed):
    """12 batches an epoch are 6 optimizer steps, so 4 rounds of 4 steps and one of 2."""

    class Watcher(lightning.Callback):
        validations = 0

        def on_validation_end(self, *_):
            self.validations += 1

    module, alone, watchers = Regression(0), Regression(0), [Watcher(), Watcher()]
    run = partial(fit, train=data(0, 90), validation=data(1, 9), max_epochs=3)
    run = partial(run, accumulate_grad_batches=2, enable_progress_bar=True)
    sites = {"a": partial(run, module, others=watchers[:1])}
    trainer = fed.play(sites, tool=roundel.lightning.Callback, rounds=99, sync={"every": 4})["a"]
    expected = run(alone, lightning.Callback, others=watchers[1:]).callback_metrics
    assert_equal(module.state_dict(), alone.state_dict())
    assert_equal(trainer.callback_metrics, expected)
    assert watchers[0].validations == watchers[1].validations
    rounds = fed.rounds()
    assert rounds[0]["metrics"]["loss"] == pytest.approx(sum(alone.losses[:8]) / 8)
    assert len(rounds) == 5 and rounds[0]["evaluation"]["val_loss"] > expected["val_loss"]
    assert rounds[-1]["evaluation"]["val_loss"] == pytest.approx(expected["val_loss"])


def test_rounds_of_gradients_equal_central_steps(fed):
    a, b, central = Regression(0), Regression(1), Regression(0)
    sites = {
        "a": partial(fit, a, train=data(0, 13), max_epochs=99),
        "b": partial(fit, b, train=data(1, 4), max_epochs=99),
    }
    sync = {"average": "gradients"}
    fed.play(sites, tool=roundel.lightning.Callback, rounds=5, quorum=2, sync=sync)
    fit(central, lightning.Callback, torch.cat([data(0, 13), data(1, 4)]), batch=17, max_epochs=5)
    assert_equal(b.state_dict(), central.state_dict(), 1e-5)


def test_an_exception_in_fit_is_reported_and_propagates(fed):
    def failing(module, callback):
        module.loss = lambda _: 1 / 0
        with pytest.raises(ZeroDivisionError):
            fit(module, callback, data(1, 8), max_epochs=1)

    sites = {
        "a": partial(fit, Regression(0), train=data(0, 8), max_epochs=1),
        "b": partial(failing, Regression(1)),
    }
    fed.play(sites, tool=roundel.lightning.Callback, quorum=1)
    assert "ZeroDivisionError" in fed.rounds()[0]["excluded"]["b"]


@pytest.mark.skipif(not FULL_SIZE, reason="starts Lightning twice more; set ROUNDEL_FULL_SIZE=1")
def test_two_ranks_are_one_site(fed):
    fed.open("ab", rounds=99, sync={"every": 4})
    fed.env["GLOO_SOCKET_IFNAME"] = "lo"
    ranks = fed.python("a", SCRIPTS / "lightning_ranks.py")
    with fed.join("b", {"w": torch.zeros(())}) as site:
        for _ in range(4):
            site.step(examples=4)
    output = ranks.finish(timeout=240)
    assert "rank 0 has 8.0" in output and "rank 1 has 8.0" in output
    assert [r["evaluation"] for r in fed.rounds()] == [{"w": 2}, {"w": 6}, {"w": 8}]


def test_the_logger_keeps_metrics_and_hyperparameters_alone_and_as_a_site(fed):
    module = Regression(0)
    module.save_hyperparameters({"width": 4, "lr": 1})
    logger = roundel.lightning.Logger("fit", dir="alone", config={"lr": 0.05}, record=False)
    options = {"max_epochs": 2, "log_every_n_steps": 1}
    trainer = fit(
        module, lightning.Callback, data(0, 20), logger=logger, enable_checkpointing=True, **options
    )
    (validated,) = trainer.validate(module, DataLoader(data(1, 4), 8), verbose=False)
    results = roundel.read("alone")
    assert (results.state, results.config) == ("finished", {"width": 4, "lr": 0.05})
    assert list(results.metrics("train_loss_step")["value"]) == module.losses
    assert results.last["val_loss"] == validated["val_loss"]
    assert list(fed.folder.glob("lightning_logs/*/checkpoints/*.ckpt"))
    copy.deepcopy(logger)

    module.training_step = lambda batch: 1 / 0
    with pytest.raises(ZeroDivisionError):
        fit(module, lightning.Callback, data(0, 20), logger=logger, **options)
    assert fed.status("alone")["reason"] == "ZeroDivisionError: division by zero"

    def site(callback):
        site, module = callback(), Regression(0)
        fit(module, lambda: site, data(0, 20), logger=roundel.lightning.Logger(site), **options)
        return module.losses

    losses = fed.play({"a": site}, tool=roundel.lightning.Callback, rounds=2)["a"]
    assert list(roundel.read("run").metrics("train_loss_step", "a")["value"]) == losses
