"""A strategy's part in the steps of a torch optimizer. The library works out the corrections."""

from typing import Any

import torch

from . import _arrays
from ._arrays import Packed
from ._errors import UsageError
from ._optimizer import DRIFT, PULL, STEPS, Duty


class TorchPart:
    def __init__(self, optimizer: Any, duty: Duty, parameters: dict[str, Any]) -> None:
        self._duty = duty
        self._parameters = parameters
        self._corrections: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
        self._open = False
        self._steps = 0
        self._rates = 0.0  # Their sum.
        self._momentum = 0.0
        self._loss = 0.0
        inner = getattr(optimizer, "optimizer", None)  # Lightning and Accelerate wrap it.
        optimizer = inner if isinstance(inner, torch.optim.Optimizer) else optimizer
        self._check(optimizer)
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]

    def _refusal(self, text: str) -> UsageError:
        return UsageError(f"the job's strategy, {self._duty.strategy}, {text}")

    def _check(self, optimizer: Any) -> None:
        kind = type(optimizer).__name__
        if self._duty.kind in (DRIFT, STEPS) and not isinstance(optimizer, torch.optim.SGD):
            raise self._refusal(f"is derived for SGD, not for {kind}; use torch.optim.SGD")
        if isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam):
            raise self._refusal(f"cannot take part in the steps of {kind}; use another optimizer")
        held = {id(one) for group in optimizer.param_groups for one in group["params"]}
        if not any(id(parameter) in held for parameter in self._parameters.values()):
            raise self._refusal(
                "takes part in each step, and the optimizer holds none of the model's shared "
                "parameters; pass the one that trains them"
            )
        for name, parameter in self._parameters.items():
            if getattr(parameter, "requires_grad", False) and id(parameter) not in held:
                raise self._refusal(
                    f'takes part in each step, and the optimizer does not hold "{name}"; add that '
                    "parameter, freeze it, or name it in local="
                )
        self._parameters = {name: one for name, one in self._parameters.items() if id(one) in held}
        self._momentum_of(optimizer)

    def _momentum_of(self, optimizer: Any) -> float:
        if self._duty.kind != STEPS:
            return 0.0
        groups = optimizer.param_groups
        momenta = {float(group["momentum"]) for group in groups}
        if self._steps:
            momenta.add(self._momentum)
        if len(momenta) > 1 or any(group["nesterov"] or group["dampening"] for group in groups):
            raise self._refusal(
                "counts on one plain momentum; use the same in all groups and steps of a round, "
                "without nesterov or dampening"
            )
        return momenta.pop()

    def begin(self, corrections: tuple[Packed, ...], loss: float) -> None:
        self._corrections = []
        for packed in corrections:
            if (parameter := self._parameters.get(packed[0])) is not None:
                value = _arrays.unpack(packed, as_tensor=True).to(parameter.device)
                self._corrections.append((parameter, value, bool(value.isinf().any())))
        self._steps, self._rates, self._loss, self._open = 0, 0.0, loss, True

    def report(self) -> tuple[int, float, float, float]:
        return self._steps, self._rates / max(self._steps, 1), self._momentum, self._loss

    def pause(self) -> None:
        self._corrections, self._open = [], False

    def _before_step(self, optimizer: Any, args: Any, keywords: Any) -> tuple[Any, Any]:
        if not self._open or self._duty.kind != PULL:
            return args, keywords
        closure = args[1] if len(args) > 1 else keywords.get("closure")
        if closure is None:
            self._pull(optimizer)
            return args, keywords

        def pulled() -> Any:
            loss = closure()
            self._pull(optimizer)
            return loss

        return args[:1], keywords | {"closure": pulled}

    @torch.no_grad()
    def _pull(self, optimizer: Any) -> None:
        # A GradScaler leaves it to a fused optimizer to unscale the gradients.
        scale = getattr(optimizer, "grad_scale", None)
        groups = optimizer.param_groups
        rising = {id(one) for group in groups if group.get("maximize") for one in group["params"]}
        for parameter, anchor, masked in self._corrections:
            if not parameter.requires_grad and parameter.grad is None:
                continue
            gap = parameter - anchor.to(parameter.device)
            if masked:
                gap.nan_to_num_(0, 0, 0)
            if scale is not None:
                gap *= scale.to(gap.device)
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            elif parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
            sign = -1 if id(parameter) in rising else 1
            parameter.grad.add_(gap, alpha=sign * self._duty.pull)

    @torch.no_grad()
    def _after_step(self, optimizer: Any, *_: object) -> None:
        if not self._open or bool(getattr(optimizer, "found_inf", False)):
            return
        # One rate serves for all groups: the correction is measured in the same unit as it is used.
        rate = max(float(group.get("lr") or 0) for group in optimizer.param_groups)
        self._momentum = self._momentum_of(optimizer)
        self._steps += 1
        self._rates += rate
        for parameter, drift, _masked in self._corrections if self._duty.kind == DRIFT else ():
            if parameter.requires_grad or parameter.grad is not None:
                parameter.sub_(drift.to(parameter.device), alpha=rate)

    def close(self) -> None:
        self.pause()
        for hook in self._hooks:
            hook.remove()
