"""Keras 3's `fit` as a site, or as a tracked run, on any backend.

model.fit(x, y, epochs=10, validation_split=0.1, callbacks=[roundel.keras.Callback()])
model.fit(x, y, epochs=10, callbacks=[roundel.keras.Tracker("baseline")])
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import keras

from . import _arrays, _keras
from ._fit import Fit, Invited, JoinOptions, Ledger
from ._round import Round
from ._track import Logs, TrackOptions

__all__ = ["Callback", "Tracker"]

_DEFAULT_BATCH = 32  # Keras's own.


class Callback(Invited, keras.callbacks.Callback):  # type: ignore[misc]
    """Joins a run when `fit` begins, and leaves the final model in place when it ends.

    A round ends when the job's `sync` section says, or without one with each epoch. Global models
    are evaluated on the validation data of `fit`. The arguments are those of `roundel.join`:
    evaluate, invite, dir, local, share_errors, listen, advertise and privacy.
    """

    def __init__(self, **options: Unpack[JoinOptions]) -> None:
        super().__init__(**options)
        self._logs: dict[str, Any] = {}
        self._batch = _DEFAULT_BATCH
        self._first_step = 0
        self._counted = 0  # Examples, in this epoch.

    def on_train_begin(self, logs: Any = None) -> None:
        self._end(InterruptedError("fit was left by an exception, and called again"))
        model = self.model
        given = _arguments_of_fit(model)
        batch = given.get("batch_size") or getattr(given.get("x"), "batch_size", None)
        self._batch = batch or _DEFAULT_BATCH
        validate = None
        if given.get("validation_data") is not None:
            validate = partial(_validate, model, given, self._batch)
        optimizers = [] if model.optimizer is None else [model.optimizer]
        self._fit = Fit(model, optimizers, self._options, validate, self._metrics)
        self.site = self._fit.site
        self._train_function = model.train_function
        model.train_function = partial(self._train, model.train_function)
        model.stop_training = self._fit.is_over

    def _train(self, function: Callable[..., Any], *args: Any) -> Any:
        """Keras tells a callback nothing of an exception."""
        try:
            return function(*args)
        except BaseException as error:
            if type(error).__name__ not in ("StopIteration", "OutOfRangeError"):  # The data's end.
                self._end(error)
            raise

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._counted = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._first_step = batch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        steps = batch - self._first_step + 1  # More than one with steps_per_execution.
        model = self._model  # Under JAX, `self.model` would move every weight.
        counted = _examples_in_metrics(model)
        examples, self._counted = counted - self._counted, counted
        if examples <= steps and type(model).train_step is not keras.Model.train_step:
            examples = steps * self._batch
        self._logs = logs or {}
        self._tell(lambda fit: fit.stepped(max(examples, 0), steps))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._tell(Fit.epoch_ended)

    def on_train_end(self, logs: Any = None) -> None:
        self._end()

    def _tell(self, news: Callable[[Fit], None]) -> None:
        assert self._fit is not None
        try:
            news(self._fit)
        except BaseException as error:
            self._end(error)
            raise
        if self._fit.is_over:
            self._model.stop_training = True

    def _end(self, error: BaseException | None = None) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            self._model.train_function = self._train_function
            fit.end(error)

    def _metrics(self) -> dict[str, float]:
        return _numbers(self._logs)


class Tracker(keras.callbacks.Callback):  # type: ignore[misc]
    """Logs the metrics of `fit` after each step, and as epoch/NAME after each epoch.

    to: a name, for a run of its own with the further arguments of `roundel.track`; or a Run, a
        Site or a Callback to log to.
    """

    def __init__(self, to: str | Logs | Callback, **options: Unpack[TrackOptions]) -> None:
        super().__init__()
        self._ledger = Ledger(to, options)
        self._steps = 0
        self._steps_before_epoch = 0

    @property
    def run(self) -> Logs:
        """What it logs to, for logging more."""
        return self._ledger.open()

    def on_train_begin(self, logs: Any = None) -> None:
        self._ledger.open()
        self._steps = max(self._steps, int(self._optimizer_value("iterations") or 0))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps_before_epoch = self._steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps = self._steps_before_epoch + batch + 1
        self.run.log(_numbers(logs or {}), self._steps)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        values = _numbers(logs or {})
        if (rate := self._optimizer_value("learning_rate")) is not None:
            values.setdefault("learning_rate", rate)
        self.run.log({f"epoch/{name}": value for name, value in values.items()}, epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self._ledger.close()

    def _optimizer_value(self, name: str) -> float | None:
        value = getattr(self.model.optimizer, name, None)
        return None if value is None else float(_arrays.to_numpy(value))


def _arguments_of_fit(model: Any) -> dict[str, Any]:
    """Keras hands a callback neither its validation data nor its batch size. By the time that it
    calls back, it has turned a validation_split into validation_data."""
    wanted = ("x", "batch_size", "validation_data", "validation_batch_size", "validation_steps")
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "fit" and frame.f_locals.get("self") is model:
            return {name: frame.f_locals.get(name) for name in wanted}
        frame = frame.f_back
    return {}


def _examples_in_metrics(model: Any) -> int:
    """Keras's own steps weight the running mean of the loss by the size of each batch."""
    count = getattr(getattr(model, "_loss_tracker", None), "count", None)
    if count is None:
        return 0
    if getattr(model, "_jax_state", None) and not model._jax_state_synced:
        values = zip(model.metrics_variables, model._jax_state["metrics_variables"], strict=True)
        count = next((value for variable, value in values if variable is count), 0)
    return round(float(count))


def _validate(
    model: Any, given: dict[str, Any], batch: int, rnd: Round
) -> tuple[int, dict[str, float]]:
    """Leaves the metrics of the epoch that it interrupts as they were."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(given["validation_data"])
    _keras.reattach(model)
    running = [(one, _arrays.to_numpy(one).copy()) for one in model.metrics_variables]
    steps = []
    try:
        logs = model.evaluate(
            x,
            y,
            sample_weight=sample_weight,
            batch_size=given["validation_batch_size"] or given["batch_size"],
            steps=given["validation_steps"],
            callbacks=[
                keras.callbacks.LambdaCallback(on_test_batch_begin=lambda *_, **__: steps.append(1))
            ],
            verbose=0,
            return_dict=True,
        )
        examples = _examples_in_metrics(model)
        if examples <= len(steps) and type(model).test_step is not keras.Model.test_step:
            examples = len(steps) * batch
        return examples, _numbers(logs)
    finally:
        _keras.reattach(model)
        model.reset_metrics()
        for variable, value in running:
            variable.assign(value)


def _numbers(logs: dict[str, Any]) -> dict[str, float]:
    """Without metrics that have a value for each class."""
    return {name: float(value) for name, value in logs.items() if not getattr(value, "shape", ())}
