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

# `enum roundel_role`
PARAMETER, BUFFER, FROZEN, LOCAL = range(4)


class Found(NamedTuple):
    """What a name of the model leads to at this moment."""

    value: Array
    role: int
    fault: str | None
    # For a value that cannot be overwritten: puts another in its place.
    replace: Callable[[Array], None] | None = None


class Slot(NamedTuple):
    """One tensor as it was declared to the library. Further names are ties."""

    names: tuple[str, ...]
    dtype: str
    shape: tuple[int, ...]
    role: int


class Model:
    def __init__(self, model: Any, local: Iterable[str]) -> None:
        torch = sys.modules.get("torch")
        self._user = model
        self._is_module = torch is not None and isinstance(model, torch.nn.Module)
        self.process_group: Any = None  # Of a DistributedDataParallel.
        if self._is_module:
            from . import _torch

            _torch.refuse_sharded(model)
            self.process_group = _torch.process_group(model)
        elif not isinstance(model, MutableMapping):
            raise UsageError(
                f"the model is {_values.describe(model)}; "
                "pass a torch.nn.Module, or a dict of NumPy arrays or torch tensors"
            )
        found = self._look()
        self._local = _compile_patterns(local, found)
        self.slots = self._declare(found)
        self._shared = {name for slot in self.slots if slot.role != LOCAL for name in slot.names}
        self._declared = set(found)
        if not any(slot.role in (PARAMETER, BUFFER) for slot in self.slots):
            raise UsageError(
                "the model has nothing to send: it is empty, frozen or local throughout; "
                "leave at least one tensor to train"
            )
        self.uses_torch = any(_arrays.is_tensor(item.value) for item in found.values())
        self._found: dict[str, Found] = {}
        self.loaded: list[int] = []  # The slots that the latest `lent` block overwrote.

    def _look(self) -> dict[str, Found]:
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

    def _declare(self, found: dict[str, Found]) -> list[Slot]:
        groups: dict[Hashable, list[str]] = {}
        for name, item in sorted(found.items()):  # Sites must agree on a tie's first name.
            if item.fault is None:
                groups.setdefault(_arrays.identity(item.value) or name, []).append(name)
            elif not self._local(name):
                raise UsageError(f'tensor "{name}" {item.fault}, or name it in local=')
        slots = []
        for names in groups.values():
            value = found[names[0]].value
            dtype, shape = _arrays.dtype_name(value), tuple(value.shape)
            if any(map(self._local, names)):  # Else it would leave under its other name.
                slots += [Slot((name,), dtype, shape, LOCAL) for name in names]
            else:
                slots.append(Slot(tuple(names), dtype, shape, min(found[n].role for n in names)))
        return slots

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Finds and checks the tensors for `pieces`. Holding on to them any longer would miss
        replaced entries, and keep their memory."""
        found = self._look()
        self._check(found)
        self._found, self.loaded = found, []
        try:
            yield
        finally:
            self._found = {}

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
        for slot in self.slots:
            if slot.role == LOCAL:
                continue
            first, *others = slot.names
            for name in slot.names:
                _check_tensor(name, found[name], slot)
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

    def pieces(self, index: int, load: bool) -> Iterator[Bytes]:
        """The bytes of one slot, as `_arrays.pieces` gives them. Only inside `lent`."""
        names = self.slots[index].names
        item = self._found[names[0]]
        if not load:
            yield from _arrays.pieces(item.value, load=False)
            return
        self.loaded.append(index)
        target = _arrays.empty_like(item.value) if item.replace else item.value
        yield from _arrays.pieces(target, load=True)
        for name in names:
            if replace := self._found[name].replace:
                replace(target)
                self._found[name] = Found(target, item.role, None)

    def evaluating(self) -> AbstractContextManager[None]:
        if not self.uses_torch:
            return nullcontext()
        from . import _torch

        return _torch.evaluating(self._user if self._is_module else None)


def _check_tensor(name: str, item: Found, slot: Slot) -> None:
    if item.fault:
        raise UsageError(f'tensor "{name}" {item.fault}')
    dtype, shape = _arrays.dtype_name(item.value), tuple(item.value.shape)
    if (dtype, shape) != (slot.dtype, slot.shape):
        raise UsageError(
            f'tensor "{name}" was {slot.dtype}{list(slot.shape)} when the model joined and is now '
            f"{dtype}{list(shape)}; convert it back, or change it in place"
        )
    if slot.role == FROZEN and item.role != FROZEN:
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
