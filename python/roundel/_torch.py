"""What is particular to torch.nn.Module. Imported only once the user has imported torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from . import _arrays, _values
from ._errors import UsageError
from ._model import BUFFER, FROZEN, PARAMETER, Found

# Under which torch.compile and activation checkpointing keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def refuse_sharded(model: torch.nn.Module) -> None:
    for path, module in model.named_modules():
        for kind in type(module).__mro__:  # By name, because importing FSDP takes a second.
            if kind.__name__ in ("FullyShardedDataParallel", "FSDPModule"):
                where = f'module "{path}"' if path else "the model"
                raise UsageError(
                    f"{where} is sharded by FSDP ({kind.__name__}); "
                    "use DistributedDataParallel, with whole tensors"
                )


def process_group(model: torch.nn.Module) -> Any:
    """The group whose ranks train `model` together, if there are several."""
    for module in model.modules():
        if isinstance(module, DistributedDataParallel) and module.process_group.size() > 1:
            return module.process_group
    return None


def _steps(path: str) -> tuple[str, ...]:
    return tuple(step for step in path.split(".") if step and step not in _WRAPPED)


def look(model: torch.nn.Module) -> dict[str, Found]:
    """The model's state_dict, under the names that it would have without wrappers."""
    modules = {_steps(path): module for path, module in model.named_modules(remove_duplicate=False)}
    inner = {
        (*steps, "module")
        for steps, module in modules.items()
        if isinstance(module, DataParallel | DistributedDataParallel)
    }
    own = [(tensor, BUFFER) for tensor in model.buffers()]
    own += [
        (tensor, PARAMETER if tensor.requires_grad else FROZEN) for tensor in model.parameters()
    ]
    roles = {id(tensor): role for tensor, role in own}
    found = {}
    for key, value in model.state_dict(keep_vars=True).items():
        steps = _steps(key)
        name = ".".join(step for at, step in enumerate(steps, 1) if steps[:at] not in inner)
        if name in found:
            raise UsageError(f'two tensors are called "{name}" once unwrapped; rename one')
        if (role := roles.get(id(value))) is not None:
            found[name] = _own(value, role)
        else:
            found[name] = _computed(value, steps[-1], modules.get(steps[:-1]), own)
    return found


def _own(tensor: torch.Tensor, role: int) -> Found:
    fault = _arrays.fault(tensor)
    if fault is None and _arrays.repeats_memory(tensor):
        fault = "is expanded, so it cannot be overwritten; clone() it"
    return Found(tensor, role, fault)


def _computed(
    value: Any, key: str, owner: torch.nn.Module | None, own: list[tuple[torch.Tensor, int]]
) -> Found:
    """An entry of state_dict that is not itself a parameter or a buffer."""
    if ".quantized" in type(owner).__module__:
        return Found(value, BUFFER, "is quantised; train in floating point and quantise at the end")
    if key == "_extra_state" and owner is not None:
        if not isinstance(value, torch.Tensor):
            what = f"is extra state {_values.describe(value)}"
            return Found(value, BUFFER, f"{what}; make get_extra_state return a tensor")
        return Found(value, BUFFER, _arrays.fault(value), owner.set_extra_state)
    if fault := _arrays.fault(value):
        return Found(value, BUFFER, fault)
    identity = _arrays.identity(value)
    for tensor, role in own:
        if not _arrays.fault(tensor) and _arrays.identity(tensor) == identity:
            return _own(value, role)
    return Found(value, BUFFER, "is a copy made by state_dict(); register it as a buffer")


class Glance:
    """Spares a look at a plain model that has not changed, which takes as long as a small step."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._form: list[object] | None = None
        self._places: list[tuple[str, int, int]] = []  # A name, its tensor's place, and its role.
        self.windows: dict[str, _arrays.Bytes] = {}  # Good only while what was found is held.

    def remember(self, found: dict[str, Found]) -> None:
        """Takes what `look` has just found, and the caller has checked."""
        self._form, self.windows = None, {}
        if any(item.fault or item.replace for item in found.values()):
            return
        if not all(map(_saves_plainly, self._model.modules())):
            return
        form, tensors = self._survey()
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        if all(id(item.value) in places for item in found.values()):
            self._places = [(name, places[id(one.value)], one.role) for name, one in found.items()]
            self._form = form
            windows = ((name, _arrays.window(item.value)) for name, item in found.items())
            self.windows = {name: window for name, window in windows if window is not None}

    def recall(self) -> dict[str, Found] | None:
        """What `look` would find, if it would also pass the same checks."""
        if self._form is None:
            return None
        form, tensors = self._survey()
        if form != self._form:
            self._form, self.windows = None, {}
            return None
        return {name: Found(tensors[place], role, None) for name, place, role in self._places}

    @staticmethod
    def note_write(tensor: torch.Tensor) -> None:
        """Autograd does not see one through a window."""
        torch.autograd.graph.increment_version(tensor)

    def _survey(self) -> tuple[list[object] | None, list[torch.Tensor]]:
        form: list[object] = []
        tensors = []
        modules, seen = [self._model], {id(self._model)}
        for module in modules:
            hooks = len(module._state_dict_hooks) + len(module._state_dict_pre_hooks)
            form += type(module), hooks, tuple(module._non_persistent_buffers_set)
            for key, child in module._modules.items():
                form += key, id(child)
                if child is not None and id(child) not in seen:
                    seen.add(id(child))
                    modules.append(child)
            for holder in module._parameters, module._buffers:
                for key, one in holder.items():
                    if one is None:
                        continue
                    if type(one) not in _PLAIN or one.layout is not torch.strided or one.is_nested:
                        return None, []
                    form += key, id(one), one.data_ptr(), one.shape, one.stride(), one.dtype
                    form += one.device, one.requires_grad, one.is_neg()
                    tensors.append(one)
                form.append(None)
        return form, tensors


def _saves_plainly(module: torch.nn.Module) -> bool:
    return not (module._state_dict_hooks or module._state_dict_pre_hooks) and all(
        getattr(getattr(module, name), "__func__", None) is getattr(torch.nn.Module, name)
        for name in ("state_dict", "_save_to_state_dict", "get_extra_state")
    )


@contextmanager
def evaluating(model: torch.nn.Module | None) -> Iterator[None]:
    modes = [] if model is None else [(module, module.training) for module in model.modules()]
    try:
        if model is not None:
            model.eval()
        with torch.no_grad():
            yield
    finally:
        # Through train(), which modules override; parents come first, as it sets their children.
        for module, training in modes:
            if module.training != training:
                module.train(training)
        for module, training in modes:  # A module with two parents may have been set again.
            module.training = training
