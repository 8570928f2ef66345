"""Lightning's `Trainer.fit` as a site, or as a tracked run.

Trainer(max_epochs=10, callbacks=[roundel.lightning.Callback()]).fit(module, train, validation)
Trainer(max_epochs=10, logger=roundel.lightning.Logger("baseline")).fit(module, train)
"""

import sys
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import torch

from . import _media
from ._fit import Fit, Invited, JoinOptions, Ledger
from ._round import Round
from ._track import Logs, TrackOptions

# The library comes under two names, and a Trainer takes only the callbacks of its own.
if TYPE_CHECKING or "lightning" in sys.modules or "pytorch_lightning" not in sys.modules:
    import lightning.pytorch as pl
else:
    import pytorch_lightning as pl

__all__ = ["Callback", "Logger"]


class Callback(Invited, pl.Callback):  # type: ignore[misc]
    """Joins a run when training starts, and leaves the final model in place when it ends.

    A round ends when the job's `sync` section says, or without one with each epoch. Global models
    are evaluated by the trainer's validation loop. The arguments are those of `roundel.join`:
    evaluate, invite, dir, local, share_errors, listen, advertise and privacy.
    """

    def __init__(self, **options: Unpack[JoinOptions]) -> None:
        super().__init__(**options)
        self._global_step = 0
        self._examples = 0  # Since the last optimizer step.
        self._loss = _Mean()  # Since the last sync.

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._global_step, self._examples, self._loss = trainer.global_step, 0, _Mean()
        validate = partial(_validate, trainer) if trainer.enable_validation else None
        optimizers = list(trainer.optimizers)
        self._fit = Fit(trainer.strategy.model, optimizers, self._options, validate, self._metrics)
        self.site = self._fit.site
        self._stop_if_over(trainer)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        assert self._fit is not None
        size = _batch_size(batch)
        self._examples += size
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            # Lightning has divided it, so that accumulated gradients are a mean.
            self._loss.add(loss.detach().float() * trainer.accumulate_grad_batches, size)
        if trainer.global_step != self._global_step:
            examples, self._examples, self._global_step = self._examples, 0, trainer.global_step
            self._fit.stepped(examples)
            self._stop_if_over(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        assert self._fit is not None
        self._fit.epoch_ended()
        self._stop_if_over(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._end()

    def on_exception(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException
    ) -> None:
        # Lightning ends by a SystemExit without a code on SIGTERM, which is no time to wait.
        exits = isinstance(exception, SystemExit)
        self._end(InterruptedError(type(exception).__name__) if exits else exception)

    def _end(self, error: BaseException | None = None) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            fit.end(error)

    def _stop_if_over(self, trainer: pl.Trainer) -> None:
        if self._fit is not None and self._fit.is_over:
            trainer.should_stop = True

    def _metrics(self) -> dict[str, float]:
        loss, self._loss = self._loss, _Mean()
        return {"loss": float(loss.total) / loss.examples} if loss.examples else {}

    def __getstate__(self) -> dict[str, Any]:
        """A module holds its trainer, which holds this; and modules get copied and pickled."""
        return vars(self) | {"site": None, "_fit": None}


class Logger(pl.loggers.Logger):  # type: ignore[misc]
    """Keeps what the module logs, and its hyperparameters as the config. Only rank 0 logs.

    to: a name, for a run of its own with the further arguments of `roundel.track`; or a Run, a
        Site or a Callback to log to.
    """

    def __init__(self, to: str | Logs | Callback, **options: Unpack[TrackOptions]) -> None:
        super().__init__()
        self._ledger = Ledger(to, options)
        self._version = time.strftime("%Y%m%d-%H%M%S")

    @property
    def name(self) -> str:
        """With `version`, it names the folder of Lightning's checkpoints."""
        return "lightning_logs"

    @property
    def version(self) -> str:
        return self._version

    @property
    def experiment(self) -> Logs:
        """What it logs to, for logging more."""
        return self._ledger.open() if pl.utilities.rank_zero_only.rank == 0 else Logs()

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        values = _media.plain(params)
        if not values:
            return
        if isinstance(self._ledger.to, str):
            self._ledger.close()  # A config is given on opening.
            options = self._ledger.options
            options["config"] = values | _media.plain(options.get("config") or {})
            self.save()
        else:
            table = _media.Table(["name", "value"], values.items())
            self.experiment.log({"hyperparameters": table})

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.experiment.log(metrics, step)

    def save(self) -> None:
        """The trainer calls it before the first step, when the run should begin."""
        self.experiment.log({})

    def finalize(self, status: str) -> None:
        self._ledger.close(sys.exception() or RuntimeError(status) if status == "failed" else None)


class _Mean:
    """Stays on the device until it is read."""

    def __init__(self) -> None:
        self.total: Any = 0.0
        self.examples = 0

    def add(self, value: torch.Tensor, examples: int) -> None:
        self.total += value * examples
        self.examples += examples


class _Counter(pl.Callback):  # type: ignore[misc]
    examples = 0

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, batch: Any, *_: Any) -> None:
        self.examples += _batch_size(batch)


def _batch_size(batch: Any) -> int:
    """As `self.log` finds it. A batch without any tensor counts as one example."""
    try:
        return int(pl.utilities.data.extract_batch_size(batch))
    except Exception:  # Its class depends on the library's name.
        return 1


def _validate(trainer: Any, rnd: Round) -> tuple[int, dict[str, float]]:
    """As Lightning does within an epoch, but unseen by checkpoints and early stopping."""
    counter = _Counter()
    connector = trainer._logger_connector
    before = trainer.callbacks, trainer.state.stage, connector._first_loop_iter
    trainer.callbacks, trainer.validating = [counter], True
    try:
        results = trainer.fit_loop.epoch_loop.val_loop.run()
    finally:
        trainer.callbacks, trainer.state.stage, connector._first_loop_iter = before
    metrics = {name: float(value) for result in results for name, value in result.items()}
    return counter.examples, metrics
