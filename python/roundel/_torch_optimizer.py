"""What is particular to torch.optim. Imported only once the user has imported torch."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from . import _arrays, _values
from ._arrays import Packed
from ._errors import UsageError
from ._model import SLOT, Found
from ._optimizer import Duty, Gradient, Gradients, NameOf, Optimizer, Part, pack_slot, unpack_slot
from ._torch_part import TorchPart

# The library's method for each optimizer, and further keys of a parameter group that it takes.
_METHODS: dict[type, tuple[str, tuple[str, ...]]] = {
    torch.optim.SGD: ("sgd", ("momentum", "dampening", "nesterov")),
    torch.optim.Adam: ("adam", ("eps",)),
    torch.optim.AdamW: ("adam", ("eps",)),
    torch.optim.RMSprop: ("rmsprop", ("alpha", "eps", "momentum", "centered")),
    torch.optim.Adagrad: ("adagrad", ("lr_decay", "initial_accumulator_value", "eps")),
}


class TorchOptimizer(Optimizer):
    _averaged: NameOf | None = None  # Names the parameters whose state travels with the model.

    def clear(self) -> None:
        if not isinstance(self._user, torch.optim.Adagrad):
            self._user.state.clear()
            return
        for group, parameter in _parameters(self._user):
            self._clear_one(group, parameter)

    def _clear_one(self, group: dict[str, Any], parameter: torch.Tensor) -> None:
        if not isinstance(self._user, torch.optim.Adagrad):
            self._user.state.pop(parameter, None)
        # Adagrad alone makes its state when it is constructed, and some versions never again.
        elif state := self._user.state.get(parameter):
            state["step"].zero_()
            state["sum"].fill_(group["initial_accumulator_value"])

    def _is_own(self, parameter: torch.Tensor) -> bool:
        return self._averaged is None or self._averaged(parameter) is None

    def save(self) -> list[Packed]:
        return [
            # Some values, such as Adam's count of steps, stay on the processor.
            pack_slot(f"{index}/{int(getattr(value, 'is_cpu', True))}/{key}", value)
            for index, (_, parameter) in enumerate(_parameters(self._user))
            if self._is_own(parameter)
            for key, value in self._user.state.get(parameter, {}).items()
            if value is not None
        ]

    def restore(self, saved: list[Packed]) -> None:
        parameters = list(_parameters(self._user))
        for group, parameter in parameters:
            parameter.grad = None  # The last client's.
            if self._is_own(parameter):
                self._clear_one(group, parameter)
        for name, value in map(unpack_slot, saved):
            index, on_cpu, key = name.split("/", 2)
            parameter = parameters[int(index)][1]
            if isinstance(value, torch.Tensor):
                device = torch.device("cpu") if int(on_cpu) else parameter.device
                # With the parameter's strides, which fused optimizers insist on.
                form = parameter if value.shape == parameter.shape else value
                value = torch.empty_like(form, dtype=value.dtype, device=device).copy_(value)
            self._user.state[parameter][key] = value

    def slots(self, name_of: NameOf) -> "_Slots":
        self._averaged = name_of
        return _Slots(self._user, name_of)

    def gradients(self, name_of: NameOf) -> Gradients:
        return _Gradients(self._user, name_of)

    def part(self, duty: Duty, parameters: dict[str, Any]) -> Part:
        return TorchPart(self._user, duty, parameters)


def _parameters(optimizer: Any) -> Iterator[tuple[dict[str, Any], torch.Tensor]]:
    return ((group, one) for group in optimizer.param_groups for one in group["params"])


class _Slots:
    """torch makes a parameter's state at its first step. Until then, zeros travel in its place."""

    def __init__(self, optimizer: Any, name_of: NameOf) -> None:
        self._optimizer = optimizer
        self._blanks = []
        states = _states_after_a_step(optimizer)
        for (_, parameter), state in zip(_parameters(optimizer), states, strict=True):
            if name := name_of(parameter):
                makers = {key: _blank(optimizer, key, value) for key, value in state.items()}
                self._blanks.append((name, parameter, makers))
        self._lazy = not isinstance(optimizer, torch.optim.Adagrad)

    def look(self) -> dict[str, Found]:
        found = {}
        for name, parameter, makers in self._blanks:
            state = self._optimizer.state[parameter]
            for key, make in makers.items():
                if state.get(key) is None:
                    state[key] = make()
                value = state[key]
                if isinstance(value, torch.Tensor):
                    found[f"{name}/{key}"] = Found(value, SLOT, _arrays.fault(value))
                else:
                    put = partial(_put_number, state, key)
                    found[f"{name}/{key}"] = Found(np.array(value), SLOT, None, put)
        return found

    def settle(self) -> None:
        """Not every optimizer starts from zeros, so it is left to make its own first state."""
        for _, parameter, makers in self._blanks if self._lazy else ():
            state = self._optimizer.state[parameter]
            if not any(torch.as_tensor(state[key]).any() for key in makers):
                del self._optimizer.state[parameter]


def _put_number(state: dict[str, Any], key: str, value: Any) -> None:
    state[key] = value.item()


def _states_after_a_step(optimizer: Any) -> list[dict[str, Any]]:
    """Found on a copy, so that neither the weights nor the user's hooks notice."""
    try:
        trial = copy.deepcopy(optimizer)
        for _, parameter in _parameters(trial):
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        trial.step()
    except Exception as error:
        raise UsageError(
            f"the job has `optimizer_state: average`, and a trial step to find the state of "
            f"{type(optimizer).__name__} raised {type(error).__name__}; "
            "use `keep`, or another optimizer"
        ) from error
    return [
        {key: value for key, value in trial.state[parameter].items() if value is not None}
        for _, parameter in _parameters(trial)
    ]


def _blank(optimizer: Any, key: str, value: object) -> Any:
    """What makes a zero of the same kind as `value`."""
    if isinstance(value, torch.Tensor):  # With its strides, which fused optimizers insist on.
        form = torch.empty_like(value, device="meta")
        return partial(torch.zeros_like, form, device=value.device)
    if isinstance(value, int | float):
        return type(value)
    raise UsageError(
        f'the job has `optimizer_state: average`, and the state "{key}" of '
        f"{type(optimizer).__name__} is {_values.describe(value)}; use `keep`, or another optimizer"
    )


class _Gradients(Gradients):
    """Hides the gradients for the length of `step`, which passes over parameters that have none."""

    def __init__(self, optimizer: Any, name_of: NameOf) -> None:
        kind = type(optimizer)
        if kind not in _METHODS:
            known = ", ".join(known.__name__ for known in _METHODS)
            raise UsageError(
                f"the job has `sync.average: gradients`, which cannot take the steps of "
                f"{kind.__name__}; use one of {known}, or average weights"
            )
        amsgrad = {bool(group.get("amsgrad")) for group in optimizer.param_groups}
        if len(amsgrad) > 1:
            raise UsageError(
                "the job has `sync.average: gradients`, and only some of the optimizer's parameter "
                "groups have amsgrad; set it for all or for none"
            )
        super().__init__("amsgrad" if True in amsgrad else _METHODS[kind][0])
        self._name_of = name_of
        self._sums: dict[str, Gradient] = {}
        self._steps = 0
        self._hidden: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]

    def _before_step(self, optimizer: Any, args: Any, keywords: Any) -> tuple[Any, Any]:
        if closure := args[1] if len(args) > 1 else keywords.get("closure"):
            with torch.enable_grad():
                loss = closure()
            args, keywords = args[:1], keywords | {"closure": lambda: loss}
        # A GradScaler leaves both to a fused optimizer.
        overflowed = bool(getattr(optimizer, "found_inf", False))
        scale = getattr(optimizer, "grad_scale", None)
        self._steps += not overflowed
        self._hidden = []
        for group in optimizer.param_groups:
            settings = _settings(optimizer, group)
            for parameter in group["params"]:
                if parameter.grad is not None and (name := self._name_of(parameter)):
                    if not overflowed:
                        self._add(name, parameter.grad, scale, settings)
                    self._hidden.append((parameter, parameter.grad))
                    parameter.grad = None
        return args, keywords

    def _add(
        self, name: str, gradient: torch.Tensor, scale: Any, settings: dict[str, float]
    ) -> None:
        wide = torch.promote_types(gradient.dtype, torch.float32)
        value = gradient.detach().to_dense().to(wide, copy=True)
        if scale is not None:
            value /= scale.to(value.device)
        if name in self._sums:
            value += self._sums[name].value
        self._sums[name] = Gradient(value, settings)

    def _after_step(self, *_: object) -> None:
        for parameter, gradient in self._hidden:
            parameter.grad = gradient
        self._hidden = []

    def _take(self) -> dict[str, Gradient]:
        sums, steps, self._sums, self._steps = self._sums, self._steps, {}, 0
        for value, _ in sums.values() if steps > 1 else ():
            value /= steps
        return sums

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()


def _settings(optimizer: Any, group: dict[str, Any]) -> dict[str, float]:
    method, keys = _METHODS[type(optimizer)]
    settings = {key: group[key] for key in ("lr", "weight_decay", "maximize", *keys)}
    if method == "adam":
        settings["beta1"], settings["beta2"] = group["betas"]
        adamw = type(optimizer) is torch.optim.AdamW
        settings["decoupled"] = group.get("decoupled_weight_decay", adamw)
    return {key: float(value) for key, value in settings.items()}
