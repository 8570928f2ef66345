"""The user's optimizer: clearing its state, sharing that state, or collecting its gradients."""

import sys
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from . import _arrays, _values
from ._arrays import Array, Packed
from ._errors import UsageError

if TYPE_CHECKING:
    from ._model import Found

# The name of a parameter that the run trains; None for one that is frozen, local or foreign.
NameOf: TypeAlias = Callable[[Array], str | None]

# `enum roundel_part`
NO_PART, PULL, DRIFT, STEPS, LOSS = range(5)


class Slots(Protocol):
    """An optimizer's state as tensors that travel with the model."""

    def look(self) -> dict[str, "Found"]: ...

    def settle(self) -> None:
        """Called once what `look` found has been read or overwritten."""


class Gradient(NamedTuple):
    value: Array  # In float32 or float64.
    settings: dict[str, float]  # For `roundel_site_set_gradient`.


class Gradients:
    """Takes the place of an optimizer's steps, and keeps the mean of the gradients they had."""

    def __init__(self, method: str) -> None:
        self.method = method  # For `roundel_site_use_optimizer`.
        self._means: dict[str, Gradient] = {}
        self._examples = 0

    def _take(self) -> dict[str, Gradient]:
        """Hands over the plain mean of the steps since the last call."""
        raise NotImplementedError

    def close(self) -> None:
        """Lets the optimizer step again."""
        raise NotImplementedError

    def weigh(self, examples: int) -> None:
        """Says how many examples the steps since the last call had."""
        taken = self._take()
        if not taken or not examples:
            return
        self._examples += examples
        share = examples / self._examples
        for mean, _ in self._means.values():
            mean *= 1 - share
        for name, (value, settings) in taken.items():
            value *= share
            if name in self._means:
                value += self._means[name].value
            self._means[name] = Gradient(value, settings)

    def means(self) -> dict[str, Gradient]:
        if not self._examples:  # A loop over rounds says nothing of its steps.
            self.weigh(1)
        return self._means

    def clear(self) -> None:
        self._take()
        self._means, self._examples = {}, 0


class Duty(NamedTuple):
    """What the job's strategy asks of this site."""

    strategy: str
    kind: int
    pull: float


class Part(Protocol):
    """Does that duty in the steps of an optimizer."""

    def begin(self, corrections: tuple[Packed, ...], loss: float) -> None: ...

    def report(self) -> tuple[int, float, float, float]:
        """For `roundel_site_set_steps`."""

    def pause(self) -> None:
        """Leaves the optimizer's steps alone until the next `begin`."""

    def close(self) -> None: ...


class Optimizer:
    """Anything that keeps its state in a dict called `state`."""

    def __init__(self, optimizer: Any) -> None:
        self._user = optimizer

    def clear(self) -> None:
        self._user.state.clear()

    def save(self) -> list[Packed]:
        """The state that is this site's own: all but what `slots` has put into the model."""
        state = _values.named(self._user.state, "optimizer.state")
        return [pack_slot(key, value) for key, value in state.items()]

    def restore(self, saved: list[Packed]) -> None:
        """Replaces that state with what `save` gave; with nothing, makes it as new."""
        self.clear()
        self._user.state.update(map(unpack_slot, saved))

    def slots(self, name_of: NameOf) -> Slots:
        raise self._foreign("optimizer_state: average")

    def gradients(self, name_of: NameOf) -> Gradients:
        raise self._foreign("sync.average: gradients")

    def part(self, duty: Duty, parameters: dict[str, Array]) -> Part:
        raise UsageError(
            f"the job's strategy, {duty.strategy}, takes part in each step, and optimizer is "
            f"{_values.describe(self._user)}; pass a torch.optim.Optimizer, or choose another "
            "strategy"
        )

    def _foreign(self, key: str) -> UsageError:
        return UsageError(
            f"the job has `{key}`, and optimizer is {_values.describe(self._user)}; "
            "pass a torch.optim.Optimizer or a Keras optimizer"
        )


def pack_slot(key: str, value: object) -> Packed:
    """One value of an optimizer's state, under a name that also tells its type."""
    if type(value) in (bool, int, float):
        kind = "number"
    elif _arrays.fault(value) is None:
        kind = "tensor" if _arrays.is_tensor(value) else "array"
    else:
        raise UsageError(
            f'a simulation keeps each client\'s optimizer state, and "{key}" is '
            f"{_values.describe(value)}; add `optimizer_state: reset` to the job"
        )
    return _arrays.pack(f"{kind}:{key}", value, "optimizer.state")


def unpack_slot(packed: Packed) -> tuple[str, Any]:
    kind, key = packed[0].split(":", 1)
    value = _arrays.unpack(packed, as_tensor=kind == "tensor")
    return key, value.item() if kind == "number" else value


def adapt(optimizer: Any, model: Any) -> Optimizer:
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    if torch is not None and isinstance(optimizer, torch.optim.Optimizer):
        from ._torch_optimizer import TorchOptimizer

        return TorchOptimizer(optimizer)
    if keras is not None and isinstance(optimizer, keras.optimizers.Optimizer):
        from ._keras_optimizer import KerasOptimizer

        return KerasOptimizer(optimizer, model)
    if not isinstance(getattr(optimizer, "state", None), MutableMapping):
        raise UsageError(
            f"optimizer is {_values.describe(optimizer)}; "
            "pass one torch.optim.Optimizer or Keras optimizer"
        )
    return Optimizer(optimizer)
