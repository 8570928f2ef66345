"""Checks of the numbers, names and paths that users pass."""

import contextlib
import inspect
import numbers
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import UsageError
from ._native import LIMIT_EXAMPLES


def _unwrapped(value: Any) -> object:
    """A 0-d tensor, a 0-d array or a NumPy scalar as Python's own number."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def describe(value: object) -> str:
    """Names a value's type but not its content, which may be private."""
    if value is None:
        return "None"
    shape = getattr(value, "shape", None)
    suffix = f" of shape {tuple(shape)}" if isinstance(shape, tuple) and shape else ""
    return f"of type {type(value).__name__}{suffix}"


def examples(value: object) -> int:
    number = _unwrapped(value)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if type(number) is int and 0 <= number <= LIMIT_EXAMPLES:
        return number
    shown = reprlib.repr(number) if isinstance(number, numbers.Number) else describe(value)
    raise UsageError(
        f"examples is {shown}; pass a whole number from 0 to {LIMIT_EXAMPLES}, such as len(dataset)"
    )


def metrics(values: object) -> dict[str, float]:
    return {key: _metric(key, value) for key, value in named(values, "metrics").items()}


def _metric(key: str, value: object) -> float:
    number = _unwrapped(value)
    if not isinstance(number, numbers.Real):
        raise UsageError(
            f'metric "{key}" is {describe(value)}; pass one real number, such as loss.mean()'
        )
    try:
        return float(number)
    except OverflowError:
        raise UsageError(f'metric "{key}" is too large for a float; scale it down') from None


def named(values: object, what: str) -> Mapping[str, Any]:
    """Checks that `values` is a dict whose keys can be names."""
    if not isinstance(values, Mapping):
        raise UsageError(f"{what} is {describe(values)}; pass a dict with a name for each value")
    for key in values:
        if not isinstance(key, str) or not key or printable(key) != key:
            raise UsageError(
                f"{what} has the key {reprlib.repr(key)}; name each value with a string of text"
            )
    return values


def printable(text: str) -> str:
    """Escapes what a C string in UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except ValueError:  # It has no signature to go by.
        return True
    except TypeError:
        return False
    return True


def address(value: object, what: str) -> str | None:
    if value is not None and (not isinstance(value, str) or printable(value) != value):
        raise UsageError(f'{what} is {describe(value)}; pass a string such as "host:7444"')
    return value


def privacy(value: object) -> tuple[float, float] | None:
    if value is None:
        return None
    if isinstance(value, Mapping) and value.keys() == {"clip", "noise"}:
        clip, noise = _unwrapped(value["clip"]), _unwrapped(value["noise"])
        if isinstance(clip, numbers.Real) and isinstance(noise, numbers.Real):
            with contextlib.suppress(OverflowError):
                return float(clip), float(noise)
    raise UsageError(
        'privacy takes just two numbers; pass a dict such as {"clip": 1, "noise": 1.1}'
    )


def path(value: object, what: str) -> bytes:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} is {describe(value)}; pass a path")
    encoded = os.fsencode(value)
    if not encoded or b"\0" in encoded or b"\n" in encoded:
        # Not shown: it may be the content of an invite, with its key.
        raise UsageError(f"{what} is empty or holds a NUL or a line break; pass a path")
    return encoded
