"""The user's model: which tensors it had when it joined, and where they are now."""

import fnmatch
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _values
from ._arrays import Array, Bytes
from ._errors import UsageError
from ._log import logger
from ._optimizer import Duty, Gradients, Optimizer, Part, Slots

# `enum roundel_role`
PARAMETER, BUFFER, FROZEN, LOCAL, SLOT = range(5)
# `enum roundel_averaging`
WEIGHTS, WEIGHTS_AND_SLOTS, GRADIENTS = range(3)


class Found(NamedTuple):
    """What a name of the model leads to at this moment."""

    value: Array
    role: int
    fault: str | None
    # For a value that cannot be overwritten: puts another in its place.
    replace: Callable[[Array], None] | None = None


class Declared(NamedTuple):
    """One tensor as it was declared to the library. Further names are ties."""

    names: tuple[str, ...]
    dtype: str
    shape: tuple[int, ...]
    role: int


class Model:
    def __init__(self, model: Any, local: Iterable[str]) -> None:
        torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
        self._user = model
        self._is_keras = keras is not None and isinstance(model, getattr(keras, "Layer", ()))
        # A Keras model on the torch backend is both.
        self._is_module = torch is not None and isinstance(model, torch.nn.Module)
        self._optimizer_slots: list[Slots] = []
        self.gradients: Gradients | None = None
        self.part: Part | None = None
        self.process_group: Any = None  # Of a DistributedDataParallel.
        self._glance = None
        if self._is_module:
            from . import _torch

            _torch.refuse_sharded(model)
            self._glance = None if self._is_keras else _torch.Glance(model)
            wrapper = getattr(model, "ddp_model", None) if self._is_keras else None
            self.process_group = _torch.process_group(model if wrapper is None else wrapper)
        elif not self._is_keras and not isinstance(model, MutableMapping):
            raise UsageError(
                f"the model is {_values.describe(model)}; pass a torch.nn.Module, "
                "a Keras 3 model, or a dict of NumPy arrays or torch tensors"
            )
        found = self._look()
        self._local = _compile_patterns(local, found)
        self._declare(found)
        if not any(tensor.role in (PARAMETER, BUFFER) for tensor in self.tensors):
            raise UsageError(
                "the model has nothing to send: it is empty, frozen or local throughout; "
                "leave at least one tensor to train"
            )
        self.uses_torch = any(_arrays.is_tensor(item.value) for item in found.values())
        self._found: dict[str, Found] = {}
        self.loaded: list[int] = []  # The tensors that the latest `lent` block overwrote.
        # Of each frozen tensor, as it was at `join` or as the run sent it.
        frozen = [tensor.names[0] for tensor in self.tensors if tensor.role == FROZEN]
        self._samples = {name: _arrays.sample(found[name].value) for name in frozen}

    def share(self, optimizers: list[Optimizer], averaging: int) -> None:
        """Adds what the job averages beside or in place of the weights. Before the first `lent`."""
        if averaging == WEIGHTS:
            return
        key = "sync.average: gradients" if averaging == GRADIENTS else "optimizer_state: average"
        if not optimizers:
            raise UsageError(f"the job has `{key}`; pass the optimizer to roundel.join")
        if averaging == GRADIENTS and len(optimizers) > 1:
            raise UsageError(f"the job has `{key}`, which takes one optimizer; average weights")
        found = self._look()
        trained = [tensor.names[0] for tensor in self.tensors if tensor.role == PARAMETER]
        # Holding the values keeps their ids from being used again.
        known = {id(found[name].value): (name, found[name].value) for name in trained}

        def name_of(parameter: Array) -> str | None:
            return known[id(parameter)][0] if id(parameter) in known else None

        if averaging == GRADIENTS:
            self.gradients = optimizers[0].gradients(name_of)
        else:
            self._optimizer_slots = [optimizer.slots(name_of) for optimizer in optimizers]
            self._declare(self._look())

    def take_part(self, optimizers: list[Optimizer], duty: Duty) -> None:
        """Has the optimizer do what the job's strategy asks of this site."""
        if len(optimizers) != 1:
            raise UsageError(
                f"the job's strategy, {duty.strategy}, takes part in each step of one optimizer, "
                f"and this site has {len(optimizers) or 'none'}; pass a torch.optim.Optimizer to "
                "roundel.join, or choose another strategy"
            )
        found = self._look()
        trained = [tensor.names[0] for tensor in self.tensors if tensor.role == PARAMETER]
        self.part = optimizers[0].part(duty, {name: found[name].value for name in trained})

    def _look(self) -> dict[str, Found]:
        found = self._look_at_model()
        for number, slots in enumerate(self._optimizer_slots, 1):
            prefix = "optimizer/" if number == 1 else f"optimizer-{number}/"
            found |= {prefix + name: item for name, item in slots.look().items()}
        return found

    def _look_at_model(self) -> dict[str, Found]:
        if self._is_keras:
            from . import _keras

            return _keras.look(self._user)
        if self._is_module:
            from . import _torch

            return _torch.look(self._user)
        return {name: self._entry(name) for name in _values.named(self._user, "the model")}

    def _entry(self, name: str) -> Found:
        value = self._user[name]
        if fault := _arrays.fault(value):
            return Found(value, BUFFER, fault)
        role = PARAMETER if _arrays.dtype_name(value) in _arrays.FLOATS else BUFFER
        fixed = _arrays.repeats_memory(value) or (
            isinstance(value, np.ndarray | np.generic) and not value.flags.writeable
        )
        return Found(value, role, None, partial(self._user.__setitem__, name) if fixed else None)

    def _declare(self, found: dict[str, Found]) -> None:
        groups: dict[Hashable, list[str]] = {}
        for name, item in sorted(found.items()):  # Sites must agree on a tie's first name.
            if item.fault is None:
                groups.setdefault(_arrays.identity(item.value) or name, []).append(name)
            elif not self._local(name):
                raise UsageError(f'tensor "{name}" {item.fault}, or name it in local=')
        self.tensors: list[Declared] = []
        for names in groups.values():
            value, role = found[names[0]].value, min(found[name].role for name in names)
            dtype, shape = _arrays.dtype_name(value), tuple(value.shape)
            # One local name is enough, or else the tensor would leave under its other one.
            if role != SLOT and any(map(self._local, names)):
                self.tensors += [Declared((name,), dtype, shape, LOCAL) for name in names]
            else:
                self.tensors.append(Declared(tuple(names), dtype, shape, role))
        self._shared = {name for one in self.tensors if one.role != LOCAL for name in one.names}
        self._declared = set(found)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Finds and checks the tensors for `pieces`. Holding on to them any longer would miss
        replaced entries, and keep their memory."""
        found = self._look_and_check()
        self._watch_frozen(found)
        self._found, self.loaded = found, []
        try:
            yield
        finally:
            self._found = {}
            for slots in self._optimizer_slots:
                slots.settle()

    def _look_and_check(self) -> dict[str, Found]:
        glance = None if self._optimizer_slots else self._glance
        if glance is None or (found := glance.recall()) is None:
            found = self._look()
            self._check(found)
            if glance is not None:
                glance.remember(found)
        return found

    def lend_gradients(self) -> list[tuple[int, dict[str, float]]]:
        """Lets `pieces` give gradients in place of the parameters that have one, and returns their
        indices and the optimizer's settings. Only inside `lent`."""
        means = {} if self.gradients is None else self.gradients.means()
        lent = []
        for index, ((name, *_), dtype, _, role) in enumerate(self.tensors):
            if name in means:
                self._found[name] = Found(_arrays.converted(means[name].value, dtype), role, None)
                lent.append((index, means[name].settings))
        return lent

    def _check(self, found: dict[str, Found]) -> None:
        for name in sorted(self._shared - found.keys()):
            raise UsageError(f'tensor "{name}" has left the model since it joined; put it back')
        for name in sorted(found.keys() - self._declared):
            if not self._local(name):
                raise UsageError(
                    f'tensor "{name}" was added to the model after it joined; add it before '
                    "roundel.join, or keep it elsewhere, such as in rnd.state"
                )
        owners: dict[Hashable, str] = {}
        for tensor in self.tensors:
            if tensor.role == LOCAL:
                continue
            first, *others = tensor.names
            for name in tensor.names:
                _check_tensor(name, found[name], tensor)
            identity = _arrays.identity(found[first].value) or first
            for name in others:
                if _arrays.identity(found[name].value) != identity:
                    raise UsageError(
                        f'"{first}" and "{name}" were one tensor when the model joined and are now '
                        "two; change it in place, or separate them before roundel.join"
                    )
            if (owner := owners.setdefault(identity, first)) != first:
                raise UsageError(
                    f'"{owner}" and "{first}" were two tensors when the model joined and are now '
                    "one; give each a copy, or tie them before roundel.join"
                )

    def _watch_frozen(self, found: dict[str, Found]) -> None:
        for name, sample in self._samples.items():
            if _arrays.sample(found[name].value) != sample:
                logger().warning(
                    'frozen parameter "%s" has changed, but is never sent or loaded again, so the '
                    "sites' models now differ; to average such parameters, as of a moving average, "
                    "freeze them only after roundel.join; to keep them apart, name them in local=",
                    name,
                )
                self._samples = {}
                return

    def pieces(self, index: int, load: bool) -> Iterator[Bytes]:
        """The bytes of one tensor, as `_arrays.pieces` gives them. Only inside `lent`."""
        names = self.tensors[index].names
        item = self._found[names[0]]
        if load:
            self.loaded.append(index)
        glance = self._glance
        # A gradient may stand in for the tensor, and a frozen one is sampled once it is loaded.
        if glance is not None and self.gradients is None and names[0] not in self._samples:
            if (window := glance.windows.get(names[0])) is not None:
                if load:
                    glance.note_write(item.value)
                return iter((window,))
        return self._pieces_to_load(names, item) if load else _arrays.pieces(item.value, load=False)

    def _pieces_to_load(self, names: tuple[str, ...], item: Found) -> Iterator[Bytes]:
        target = _arrays.empty_like(item.value) if item.replace else item.value
        yield from _arrays.pieces(target, load=True)
        if names[0] in self._samples:
            self._samples[names[0]] = _arrays.sample(target)
        for name in names:
            if replace := self._found[name].replace:
                replace(target)
                self._found[name] = Found(target, item.role, None)

    def evaluating(self) -> AbstractContextManager[None]:
        if not self.uses_torch:
            return nullcontext()
        from . import _torch

        return _torch.evaluating(self._user if self._is_module else None)


def _check_tensor(name: str, item: Found, was: Declared) -> None:
    if item.fault:
        raise UsageError(f'tensor "{name}" {item.fault}')
    dtype, shape = _arrays.dtype_name(item.value), tuple(item.value.shape)
    if (dtype, shape) != (was.dtype, was.shape):
        raise UsageError(
            f'tensor "{name}" was {was.dtype}{list(was.shape)} when the model joined and is now '
            f"{dtype}{list(shape)}; convert it back, or change it in place"
        )
    if was.role == FROZEN and item.role != FROZEN:
        raise UsageError(
            f'parameter "{name}" was frozen when the model joined, so its training would never be '
            "sent; unfreeze it before roundel.join (freezing afterwards is fine)"
        )


def _compile_patterns(local: object, found: dict[str, Found]) -> Callable[[str], bool]:
    patterns = (
        list(local) if isinstance(local, Iterable) and not isinstance(local, str) else [local]
    )
    expressions = []
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise UsageError(
                f'a pattern in local= is {_values.describe(pattern)}; pass names like ["*.bn.*"]'
            )
        expression = re.compile(re.escape(pattern) + r"\Z|" + fnmatch.translate(pattern))
        if not any(map(expression.match, found)):
            raise UsageError(
                f'the pattern "{pattern}" in local= matches no tensor; it must match whole names, '
                f"such as {', '.join(list(found)[:3])}"
            )
        expressions.append(expression)
    return lambda name: any(expression.match(name) for expression in expressions)
