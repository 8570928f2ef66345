"""What is particular to Keras 3 models. Imported only once the user has imported Keras."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import keras

from . import _arrays
from ._arrays import Array
from ._errors import UsageError
from ._model import BUFFER, FROZEN, PARAMETER, Found


def held(variable: Any) -> Array:
    """A torch tensor can be copied in place and in pieces; other backends' values cannot."""
    return variable.value if keras.backend.backend() == "torch" else variable


def reattach(model: Any) -> None:
    """Within an epoch, JAX keeps the values apart from their variables."""
    for name in ("state_sync", "jax_state_sync"):
        if hasattr(model, name):
            getattr(model, name)()
            return


def look(model: Any) -> dict[str, Found]:
    """The model's weights. Those leave out seed generators and metrics, which are a site's own."""
    if not model.built:
        raise UsageError(
            f'the Keras model "{model.name}" is not built, so it has no weights yet; '
            "begin it with keras.Input, or call it on one batch first"
        )
    reattach(model)
    trained = {id(variable) for variable in model.trainable_weights}
    return dict(_weights(model, "", trained, set()))


def _weights(
    layer: Any, prefix: str, trained: set[int], seen: set[int]
) -> Iterator[tuple[str, Found]]:
    if id(layer) in seen:
        return
    seen.add(id(layer))
    if isinstance(layer, keras.layers.TorchModuleWrapper):  # Keras overlooks its buffers.
        from . import _torch

        yield from ((prefix + name, item) for name, item in _torch.look(layer.module).items())
        return
    # Freezing a layer leaves its variables in this list.
    parameters = {id(variable) for variable in layer._trainable_variables}
    variables = [*layer._trainable_variables, *layer._non_trainable_variables]
    taken: set[str] = set()
    for variable in variables:
        if id(variable) not in seen:
            seen.add(id(variable))
            role = FROZEN if id(variable) in parameters else BUFFER
            value = held(variable)
            item = Found(
                value, PARAMETER if id(variable) in trained else role, _arrays.fault(value)
            )
            yield prefix + _label(variable.name, "Variable", taken), item
    attributes = _attributes(layer)
    for child in _children(layer):
        name = attributes.get(id(child), child.name)
        kind = "" if id(child) in attributes else type(child).__name__
        yield from _weights(child, f"{prefix}{_label(name, kind, taken)}.", trained, seen)


def _children(layer: Any) -> Iterable[Any]:
    if isinstance(layer, keras.Model):
        return list(layer.layers)
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _attributes(layer: Any) -> dict[int, str]:
    """The names under which `layer` holds other layers. The torch backend keeps those apart."""
    members = vars(layer) | vars(layer).get("_modules", {})
    return {
        id(member): name.lstrip("_")
        for name, member in sorted(members.items(), reverse=True)
        if isinstance(member, keras.Layer)
    }


def _label(name: str, kind: str, taken: set[str]) -> str:
    """Keras numbers unnamed things through the whole process; this does so among siblings."""
    stem = re.sub(r"_\d+\Z", "", name)
    if kind and stem.replace("_", "").endswith(re.sub(r"[\W_]", "", kind).lower()):
        name = stem
    label, number = name, 0
    while label in taken:
        number += 1
        label = f"{name}_{number}"
    taken.add(label)
    return label
