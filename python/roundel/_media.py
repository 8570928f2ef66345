"""What can be logged beside numbers, and how it is handed to the library."""

import dataclasses
import enum
import io
import json
import math
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _values
from ._native import LIMIT_ITEM_BYTES

if TYPE_CHECKING:
    from numpy.typing import NDArray

# `enum value_kind`, and what else `Tracker.put` takes.
TEXT, IMAGE, HISTOGRAM, TABLE, ARTIFACT, PIXELS, SAMPLES, REFUSAL, LINE = range(1, 10)

_DEEPEST = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    """An array or tensor to log as a picture: (height, width), or with 1 to 4 channels last or
    first. Floats run from 0 to 1, and integers from 0 to 255."""

    pixels: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Histogram:
    """Numbers, in an array or tensor of any shape, whose distribution is to be logged."""

    values: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Rows of numbers and text to log, each with a cell for every column."""

    columns: Sequence[object]
    rows: Iterable[Iterable[object]]


class Item(NamedTuple):
    kind: int
    data: Any  # A contiguous buffer.
    shape: tuple[int, ...] = ()


def convert(value: Any) -> float | Item:
    """Raises whatever keeps a value from being logged."""
    if isinstance(value, str):
        return Item(TEXT, value.encode(errors="backslashreplace"))
    if isinstance(value, Image):
        return _picture(value.pixels)
    if isinstance(value, Histogram):
        return Item(SAMPLES, _samples(value.values))
    if isinstance(value, Table):
        return _table(value.columns, value.rows)
    if _is_a(value, "pandas", "DataFrame"):
        return _table(value.columns, value.itertuples(index=False))
    if _is_a(value, "matplotlib.figure", "Figure") or _is_a(value, "PIL.Image", "Image"):
        return _picture(value)
    if hasattr(value, "shape") and math.prod(value.shape) == 1:
        value = (value if hasattr(value, "item") else _array(value)).item()
    if hasattr(value, "shape") or not hasattr(value, "__float__"):
        raise TypeError(
            f"it is {_values.describe(value)}; log a number, a string, a figure, "
            "or a roundel.Image, Histogram or Table"
        )
    return float(value)


def _is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: whoever has such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _array(value: Any) -> "NDArray[Any]":
    import numpy as np

    if _is_a(value, "torch", "Tensor"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy lacks bfloat16.
            value = value.float()
    return np.asarray(value)


def _picture(value: Any) -> Item:
    import numpy as np

    if _is_a(value, "matplotlib.figure", "Figure"):
        file = io.BytesIO()
        value.savefig(file, format="png")
        return Item(IMAGE, file.getvalue())
    pixels = _array(value.convert("RGBA") if _is_a(value, "PIL.Image", "Image") else value)
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    elif pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] > 4:
        raise ValueError(
            f"the image is {_values.describe(value)}; give a height, a width and up to 4 channels"
        )
    if pixels.dtype.kind not in "iu":
        pixels = np.nan_to_num(pixels.astype(np.float32)).clip(0, 1) * 255 + 0.5
    elif pixels.dtype != np.uint8:
        pixels = pixels.astype(np.int64).clip(0, 255)
    return Item(PIXELS, np.ascontiguousarray(pixels, np.uint8), pixels.shape)


def _samples(value: Any) -> "NDArray[Any]":
    import numpy as np

    flat = (value if _is_a(value, "torch", "Tensor") else _array(value)).reshape(-1)
    stride = -(-len(flat) * 8 // LIMIT_ITEM_BYTES)
    # A stride that divides a row's length would see only some of the columns.
    while stride > 1 and math.gcd(stride, len(flat)) > 1:
        stride += 1
    return np.ascontiguousarray(_array(flat[:: max(stride, 1)]), np.float64)


def _table(columns: Iterable[object], rows: Iterable[Iterable[object]]) -> Item:
    def cell(value: object) -> object:
        value = plain(value)
        return json.dumps(value) if isinstance(value, list | dict) else value

    table = {
        "columns": [_values.printable(str(name)) for name in columns],
        "rows": [[cell(value) for value in row] for row in rows],
    }
    return Item(TABLE, json.dumps(table, ensure_ascii=False).encode())


def plain(value: Any, within: tuple[int, ...] = ()) -> Any:
    """The nearest thing that JSON can hold. What has no other form becomes its text."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str):
        return _values.printable(value)
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 2**63 else str(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    if id(value) in within or len(within) == _DEEPEST:
        return "..."
    within = (*within, id(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif _is_a(value, "argparse", "Namespace") or _is_a(value, "types", "SimpleNamespace"):
        value = vars(value)
    if isinstance(value, Mapping):
        if _is_a(value, "os", "_Environ"):
            return "(the environment is not recorded)"
        return {_values.printable(str(key)): plain(one, within) for key, one in value.items()}
    if hasattr(value, "tolist") and not isinstance(value, type):
        return plain(value.tolist(), within)
    if isinstance(value, Sequence | set | frozenset) and not isinstance(value, bytes | range):
        return [plain(one, within) for one in value]
    return _values.printable(str(value))
