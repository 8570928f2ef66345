"""What is particular to Keras optimizers. Imported only once the user has imported Keras."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import keras
import numpy as np

from . import _arrays, _keras
from ._arrays import Packed
from ._errors import UsageError
from ._model import SLOT, Found
from ._optimizer import Gradient, Gradients, NameOf, Optimizer, pack_slot, unpack_slot


class KerasOptimizer(Optimizer):
    def __init__(self, optimizer: Any, model: Any) -> None:
        if not isinstance(model, keras.Layer):
            raise UsageError("a Keras optimizer needs a Keras model; pass the model that it trains")
        # The scale of a LossScaleOptimizer is a site's own affair.
        super().__init__(getattr(optimizer, "inner_optimizer", optimizer))
        self._outer = optimizer
        self._model = model
        self._averaged: set[int] = set()  # The ids of the variables that travel with the model.

    def clear(self) -> None:
        if self._user.built:
            _keras.reattach(self._model)
            for variable, first in zip(_state(self._user), self._first_values, strict=True):
                variable.assign(keras.ops.full(variable.shape, first, variable.dtype))

    def save(self) -> list[Packed]:
        if not self._user.built:
            return []
        _keras.reattach(self._model)
        return [
            pack_slot(str(index), _arrays.to_numpy(variable))
            for index, variable in enumerate(_state(self._user))
            if id(variable) not in self._averaged
        ]

    def restore(self, saved: list[Packed]) -> None:
        if saved:
            self._build()
        if not self._user.built:
            return
        _keras.reattach(self._model)
        values = dict(map(unpack_slot, saved))
        for index, variable in enumerate(_state(self._user)):
            if str(index) in values:
                variable.assign(values[str(index)])
            elif id(variable) not in self._averaged:
                first = self._first_values[index]
                variable.assign(keras.ops.full(variable.shape, first, variable.dtype))

    @cached_property
    def _first_values(self) -> list[float]:
        """Not all start at zero, and Keras forgets a variable's initializer."""
        fresh = type(self._user).from_config(self._user.get_config())
        fresh.build(self._user._trainable_variables)
        return [
            next(_arrays.to_numpy(variable).flat, np.zeros(())).item() for variable in _state(fresh)
        ]

    def slots(self, name_of: NameOf) -> "_Slots":
        self._build()
        slots = _Slots(self._user, name_of)
        self._averaged = set(map(id, slots.variables()))
        return slots

    def gradients(self, name_of: NameOf) -> Gradients:
        self._build()
        return _Gradients(self._user, self._model, name_of)

    def _build(self) -> None:
        if not self._outer.built:
            self._outer.build(self._model.trainable_variables)


def _state(optimizer: Any) -> list[Any]:
    """A learning rate is a variable too, but it is a setting."""
    return [one for one in optimizer.variables if one is not optimizer._learning_rate]


class _Slots:
    def __init__(self, optimizer: Any, name_of: NameOf) -> None:
        self._iterations = optimizer._iterations
        self._variables = {}
        # Their own names hold the numbers that Keras gave to the layers.
        known = {id(slot): (weight, key) for weight, key, slot in _slots_of_weights(optimizer)}
        for index, variable in enumerate(_state(optimizer)):
            if id(variable) in known:
                weight, key = known[id(variable)]
                if name := name_of(_keras.held(weight)):
                    self._variables[f"{name}/{key}"] = variable
            elif variable is not self._iterations:
                self._variables[str(index)] = variable

    def variables(self) -> list[Any]:
        return [self._iterations, *self._variables.values()]

    def look(self) -> dict[str, Found]:
        found = {name: Found(_keras.held(one), SLOT, None) for name, one in self._variables.items()}
        count = _arrays.to_numpy(self._iterations).astype(np.int64)  # Backends differ in its dtype.
        return found | {"iterations": Found(count, SLOT, None, self._iterations.assign)}

    def settle(self) -> None:
        pass


def _slots_of_weights(optimizer: Any) -> Iterator[tuple[Any, str, Any]]:
    """An optimizer keeps each kind of slot in a list, in the order of the weights."""
    weights = optimizer._trainable_variables
    for key, slots in vars(optimizer).items():
        if key != "_variables" and isinstance(slots, list) and len(slots) == len(weights):
            for weight, slot in zip(weights, slots, strict=True):
                yield weight, key.lstrip("_"), slot


class _Gradients(Gradients):
    """A step may be compiled, and under JAX can change only the optimizer's variables. So the
    optimizer is lent further ones, to add its gradients to."""

    def __init__(self, optimizer: Any, model: Any, name_of: NameOf) -> None:
        super().__init__(_method(optimizer))
        self._optimizer = optimizer
        self._model = model
        self._names = {}
        for weight in optimizer._trainable_variables:
            if name := name_of(_keras.held(weight)):
                if weight.constraint is not None:
                    raise _cannot(f'apply the constraint of "{name}"', "remove it")
                self._names[id(weight)] = name, weight
        self._own_variables = len(optimizer._variables)
        self._sums = {
            name: optimizer.add_variable(
                weight.shape, dtype="float64" if weight.dtype == "float64" else "float32"
            )
            for name, weight in self._names.values()
        }
        self._steps = optimizer.add_variable((), dtype="float32")
        self._rate = optimizer.add_variable((), dtype=keras.config.floatx())
        self._stepped: dict[str, Any] = {}  # A compiled step fills it only once.
        self._apply = optimizer._backend_apply_gradients
        optimizer._backend_apply_gradients = self._collect
        self._recompile()

    def _recompile(self) -> None:
        if getattr(self._model, "train_function", None) is not None:
            self._model.make_train_function(force=True)

    def _collect(self, gradients: list[Any], weights: list[Any]) -> None:
        self._steps.assign_add(1.0)
        self._rate.assign(self._optimizer.learning_rate)
        local = []
        for gradient, weight in zip(
            self._optimizer._clip_gradients(gradients), weights, strict=True
        ):
            if id(weight) in self._names:
                name, _ = self._names[id(weight)]
                total = self._sums[name]
                total.assign_add(keras.ops.convert_to_tensor(gradient, total.dtype, sparse=False))
                self._stepped[name] = weight
            else:
                local.append((gradient, weight))
        if local:
            self._apply(*map(list, zip(*local, strict=True)))

    def _take(self) -> dict[str, Gradient]:
        _keras.reattach(self._model)
        if not (steps := _arrays.to_numpy(self._steps).item()):
            return {}
        self._steps.assign(0.0)
        rate = _arrays.to_numpy(self._rate).item()
        taken = {}
        for name, weight in self._stepped.items():
            total = self._sums[name]
            mean = np.asarray(_arrays.to_numpy(total) / steps)
            taken[name] = Gradient(mean, {"lr": rate} | self._settings(weight))
            total.assign(keras.ops.zeros(total.shape, total.dtype))
        return taken

    def _settings(self, weight: Any) -> dict[str, float]:
        own = self._optimizer
        decay = own.weight_decay if own.weight_decay and own._use_weight_decay(weight) else 0.0
        if self.method == "keras_sgd":
            return {"momentum": own.momentum, "nesterov": own.nesterov, "weight_decay": decay}
        return {"beta1": own.beta_1, "beta2": own.beta_2, "eps": own.epsilon, "weight_decay": decay}

    def close(self) -> None:
        _keras.reattach(self._model)
        del self._optimizer._backend_apply_gradients
        del self._optimizer._variables[self._own_variables :]
        self._recompile()


def _method(optimizer: Any) -> str:
    kind = type(optimizer)
    if not kind.__module__.startswith("keras.") or kind.__name__ not in ("SGD", "Adam", "AdamW"):
        raise _cannot(f"take the steps of {kind.__name__}", "use Keras's SGD, Adam or AdamW")
    for option in ("amsgrad", "use_ema", "gradient_accumulation_steps"):
        if getattr(optimizer, option, None):
            raise _cannot(f"follow the optimizer's {option}", "leave that out")
    return "keras_sgd" if kind.__name__ == "SGD" else "keras_adam"


def _cannot(what: str, remedy: str) -> UsageError:
    return UsageError(
        f"the job has `sync.average: gradients`, which cannot {what}; {remedy}, or average weights"
    )
