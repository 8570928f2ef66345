"""NumPy arrays, torch tensors and Keras variables as row-major bytes, a piece at a time."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _values
from ._errors import UsageError
from ._native import LIMIT_RANK

# A NumPy array or scalar, a torch tensor, or a Keras variable.
Array: TypeAlias = Any
Bytes: TypeAlias = NDArray[np.uint8]
# Name, dtype, shape and row-major bytes.
Packed: TypeAlias = tuple[str, int, tuple[int, ...], bytes]

PIECE_BYTES = 8 << 20

# In the order of `enum roundel_dtype`. NumPy, ml_dtypes and torch agree on these names.
FLOATS = ("float64", "float32", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")
DTYPES = (*FLOATS, *INTEGERS, "bool")

_dtype_names: dict[object, str] = {}


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_variable(value: object) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and isinstance(value, getattr(keras, "Variable", ()))


def to_numpy(value: Any) -> NDArray[Any]:
    """A Keras variable, or a tensor of its backend. The result may share its memory."""
    return np.asarray(sys.modules["keras"].ops.convert_to_numpy(value))


def converted(array: Array, dtype: str) -> Array:
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype))
    return array.astype(dtype, copy=False)


def dtype_name(array: Array) -> str:
    dtype = array.dtype
    if dtype not in _dtype_names:  # NumPy takes microseconds to spell a name.
        _dtype_names[dtype] = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    return _dtype_names[dtype]


def fault(value: Any) -> str | None:
    """Why `value` cannot travel, with the remedy, or None if it can."""
    if is_tensor(value):
        if reason := _tensor_fault(value):
            return reason
    elif not isinstance(value, np.ndarray | np.generic) and not is_variable(value):
        return f"is {_values.describe(value)}; make it a NumPy array or a torch tensor"
    if dtype_name(value) not in DTYPES:
        return (
            f"has the unsupported dtype {dtype_name(value)}; convert it to float64, float32, "
            "float16, bfloat16, bool or an integer type"
        )
    if value.ndim > LIMIT_RANK:
        return f"has {value.ndim} dimensions; reshape it to at most {LIMIT_RANK}"
    return None


def _tensor_fault(tensor: Array) -> str | None:
    torch = sys.modules["torch"]
    kind = type(tensor)
    if kind.__name__ in ("DTensor", "ShardedTensor"):
        return f"is sharded (a {kind.__name__}); use DistributedDataParallel, with whole tensors"
    if torch.nn.parameter.is_lazy(tensor):
        return "is lazy and has no shape yet; run one batch through the model first"
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"is a {kind.__name__}, which hides its values; make it a plain tensor"
    if tensor.is_meta:
        return "is on the meta device and has no values; move it with to_empty() and fill it"
    if tensor.is_quantized:
        return "is quantised; train in floating point and quantise the final model"
    if tensor.is_nested or tensor.layout is not torch.strided:
        return "is sparse or nested; make it dense"
    return None


def identity(array: Array) -> Hashable | None:
    """Equal for two names of one tensor. None for a value that cannot be shared."""
    if isinstance(array, np.generic) or 0 in array.shape:
        return None
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    if is_variable(array):
        return id(array)
    return array.device, array.data_ptr() or id(array), array.shape, array.stride(), array.dtype


def repeats_memory(array: Array) -> bool:
    """Whether several elements are one place in memory, as after expand() or broadcast_to()."""
    if is_variable(array):
        return False
    strides = array.stride() if is_tensor(array) else array.strides
    return (
        0 in strides
        and 0 not in array.shape
        and any(
            stride == 0 and length > 1 for stride, length in zip(strides, array.shape, strict=True)
        )
    )


def empty_like(array: Array) -> Array:
    if is_tensor(array):
        return array.new_empty(array.shape)
    return np.empty(array.shape, array.dtype)


def pieces(array: Array, load: bool) -> Iterator[Bytes]:
    """Yields the bytes of `array` in order, to be read, or if `load` to be filled.

    A piece is good until the next is asked for. Where they are cut depends only on shape and dtype.
    """
    if 0 in array.shape:
        return iter(())
    if is_tensor(array):
        return _tensor_pieces(array.detach(), load)
    if is_variable(array):
        return _variable_pieces(array, load)
    return _numpy_pieces(np.asarray(array), load)


def _parts(array: Array, size: int) -> Iterator[Array]:
    if size <= PIECE_BYTES:
        yield array
        return
    row_size = size // len(array)
    if row_size > PIECE_BYTES:
        for row in range(len(array)):
            yield from _parts(array[row], row_size)
    else:
        rows = PIECE_BYTES // row_size
        for start in range(0, len(array), rows):
            yield array[start : start + rows]


def _numpy_pieces(array: NDArray[Any], load: bool) -> Iterator[Bytes]:
    for part in _parts(array, array.nbytes):
        direct = part.flags.c_contiguous and part.dtype.isnative
        stage = part if direct else np.empty(part.shape, part.dtype.newbyteorder("="))
        if not direct and not load:
            stage[...] = part
        yield stage.reshape(-1).view(np.uint8)
        if not direct and load:
            part[...] = stage


def _variable_pieces(variable: Any, load: bool) -> Iterator[Bytes]:
    """JAX and TensorFlow give and take only whole values."""
    if load:
        whole = np.empty(variable.shape, variable.dtype)
    else:  # Keras widens bfloat16 on some backends.
        whole = converted(to_numpy(variable), variable.dtype)
    yield from _numpy_pieces(whole, load)
    if load:
        variable.assign(whole)


class _Memory:
    """Shows NumPy a contiguous tensor's bytes. Tensor.numpy() would forbid resizing it for good."""

    def __init__(self, tensor: Array, owning: bool = True) -> None:
        self._tensor = tensor if owning else None  # The array keeps this object alive.
        self.__array_interface__ = {
            "data": (tensor.data_ptr(), False),
            "shape": (tensor.nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


def _is_direct(tensor: Array) -> bool:
    """Being on a device and having gaps or another order in memory are handled alike."""
    return bool(tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg())


def window(tensor: Array) -> Bytes | None:
    """A tensor's only piece, if that is its own memory, which the result does not keep alive."""
    if 0 < tensor.nbytes <= PIECE_BYTES and _is_direct(tensor) and not tensor.is_inference():
        return np.asarray(_Memory(tensor, owning=False))
    return None


def _tensor_pieces(tensor: Array, load: bool) -> Iterator[Bytes]:
    torch = sys.modules["torch"]
    for part in _parts(tensor, tensor.nbytes):
        direct = _is_direct(part)
        stage = part if direct else torch.empty(part.shape, dtype=part.dtype, device="cpu")
        if not direct and not load:
            stage.copy_(part)
        yield np.asarray(_Memory(stage))
        if not direct and load:
            with torch.inference_mode(part.is_inference()):
                part.copy_(stage)
    if load and not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)  # Autograd did not see the write.


def sample(array: Array) -> bytes:
    """The first few values, by which a change to all of them shows."""
    if 0 in array.shape:
        return b""
    start = array[(0,) * (array.ndim - 1)][:16] if array.ndim else array
    return next(pieces(to_numpy(start) if is_variable(array) else start, load=False)).tobytes()


def pack(name: str, value: object, what: str) -> Packed:
    array: Array = np.asarray(value) if isinstance(value, int | float) else value
    if reason := fault(array):
        raise UsageError(f'{what}["{name}"] {reason}')
    data = b"".join([piece.data for piece in pieces(array, load=False)])
    return name, DTYPES.index(dtype_name(array)), tuple(array.shape), data


def unpack(packed: Packed, as_tensor: bool) -> Array:
    name, dtype, shape, data = packed
    array: Array
    if as_tensor:
        import torch

        array = torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device="cpu")
    else:
        try:
            array = np.empty(shape, DTYPES[dtype])
        except TypeError:
            raise UsageError(
                f'"{name}" is bfloat16, which NumPy lacks; import ml_dtypes first'
            ) from None
    rest = np.frombuffer(data, np.uint8)
    for piece in pieces(array, load=True):
        piece[:], rest = rest[: piece.size], rest[piece.size :]
    return array
