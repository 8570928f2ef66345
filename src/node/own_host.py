"""The child process that runs a job's own strategy and selector. The command carries this text.

A frame is a kind and a number, and for BYTES and FAILED that many bytes. Tensors travel as
safetensors, or as no bytes if there are none. A call starts with JSON; FAILED can replace its DONE.

    call       then the parent sends   we ask for, at will      after DONE we send
    load       the file's path
    aggregate  weights, state          FACTS, WEIGHTS, EXTRA    weights with extras, state
    select     candidates, state                                the chosen places, state
"""

import faulthandler
import importlib.util
import json
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, TypeAlias

try:
    import numpy as np
except ImportError as missing:
    sys.exit(f"{sys.executable}: {missing}; install NumPy, or set ROUNDEL_PYTHON to another Python")

Array: TypeAlias = Any
Stored: TypeAlias = dict[str, tuple[str, Array]]  # By name, safetensors' dtype and the raw values.

BYTES, DONE, FAILED, FACTS, WEIGHTS, EXTRA = range(6)
FRAME = struct.Struct("=QQ")
CANDIDATE = struct.Struct("=64sdqII")
EXTRA_PREFIX = "roundel.extra/"
FAILURE_BYTES = 16 * 1024  # LIMIT_TRACEBACK_BYTES
DTYPES = {"BOOL": "bool", "BF16": "uint16"} | {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in [("F", "float"), ("I", "int"), ("U", "uint")]
    for bits in (64, 32, 16, 8)
    if (letter, bits) != ("F", 8)
}
CODES = {name: code for code, name in DTYPES.items() if code != "BF16"}


class MisuseError(Exception):
    """Completes "the strategy ...", and needs no traceback."""


class Line:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=3)
        self._socket.set_inheritable(False)
        self.lock = threading.Lock()

    def _fill(self, view: memoryview) -> None:
        while view:
            count = self._socket.recv_into(view)
            if count == 0:
                raise EOFError
            view = view[count:]

    def _take(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data

    def read(self) -> bytearray:
        return self._take(FRAME.unpack(self._take(FRAME.size))[1])

    def read_tensors(self) -> Stored:
        if FRAME.unpack(self._take(FRAME.size))[1] == 0:
            return {}
        header = json.loads(self._take(int.from_bytes(self._take(8), "little")))
        header.pop("__metadata__", None)
        tensors = {}
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            values = np.empty(entry["shape"], DTYPES[entry["dtype"]])
            self._fill(values.reshape(-1).view(np.uint8).data)
            tensors[name] = entry["dtype"], values
        return dict(sorted(tensors.items()))

    def signal(self, kind: int, number: int = 0) -> None:
        self._socket.sendall(FRAME.pack(kind, number))

    def write(self, data: bytes, kind: int = BYTES) -> None:
        self._socket.sendall(FRAME.pack(kind, len(data)) + data)

    def write_tensors(self, tensors: Stored) -> None:
        names = sorted(tensors, key=lambda name: (-tensors[name][1].itemsize, name))
        entries, size = {}, 0
        for name in names:
            code, values = tensors[name]
            span = [size, size := size + values.nbytes]
            entries[name] = {"dtype": code, "shape": values.shape, "data_offsets": span}
        header = json.dumps(entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        header = len(header).to_bytes(8, "little") + header if tensors else b""
        self._socket.sendall(FRAME.pack(BYTES, len(header) + size) + header)
        for name in names:
            flat = np.ascontiguousarray(tensors[name][1]).reshape(-1)
            self._socket.sendall(flat.view(np.uint8).data)


def shown(tensors: Stored, extras: bool = False) -> dict[str, Array]:
    """As the user's code gets them. NumPy lacks bfloat16, which float32 holds exactly."""
    return {
        name.removeprefix(EXTRA_PREFIX): widened(values) if code == "BF16" else values
        for name, (code, values) in tensors.items()
        if name.startswith(EXTRA_PREFIX) == extras
    }


def widened(bits: Array) -> Array:
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def to_bfloat16(values: Array) -> Array:
    single = values.astype(np.float32).reshape(-1)
    bits = single.view(np.uint32)
    tie = bits & 0xFFFF == 0x8000
    # Where float32 has rounded onto a tie, the side that the value came from decides it.
    exact, near = np.abs(values.reshape(-1)), np.abs(single)
    up = np.where(tie & (exact != near), exact > near, (bits >> 16) & 1).astype(np.uint32)
    rounded = np.where(np.isnan(single), 0x7FC0, (bits + 0x7FFF + up) >> 16)
    return rounded.astype(np.uint16).reshape(values.shape)


def as_array(value: Any, what: str, name: Any) -> Array:
    if not isinstance(name, str) or name == "__metadata__" or name.startswith(EXTRA_PREFIX):
        raise MisuseError(f"used {name!r} as a key of {what}; use a string of your own")
    try:
        values = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        values = np.asarray(None)
    if values.dtype.name not in CODES:
        raise MisuseError(
            f'made {what}["{name}"] a {type(value).__name__} that is no array of real numbers; '
            "use NumPy arrays or numbers"
        )
    return values.astype(values.dtype.name, copy=False)


def stored(arrays: Mapping[str, Any], what: str, prefix: str = "") -> Stored:
    checked = {name: as_array(value, what, name) for name, value in arrays.items()}
    return {prefix + name: (CODES[values.dtype.name], values) for name, values in checked.items()}


def as_dtype(values: Array, code: str, name: str) -> Array:
    """Rounds to the nearest value of a model tensor's dtype, ties to even."""
    if code == "BF16":
        return to_bfloat16(values)
    dtype = np.dtype(DTYPES[code])
    if dtype.kind != "f" and values.dtype != dtype and values.size > 0:
        values = np.rint(values) if values.dtype.kind == "f" else values
        least, most = (0, 1) if code == "BOOL" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not least <= values.min().item() <= values.max().item() <= most:
            raise MisuseError(f'gave model["{name}"] a value that its dtype, {dtype}, cannot hold')
    return values.astype(dtype, copy=False)


class Model(dict[str, Array]):
    parameters: frozenset[str]


class Update:
    def __init__(self, updates: "Updates", index: int) -> None:
        self._updates, self._index = updates, index
        self.name, self.examples, metrics = updates._fetch(FACTS, index)
        self.metrics = {name: float(value) for name, value in metrics.items()}

    @cached_property
    def weights(self) -> dict[str, Array]:
        return shown(self._updates._fetch(WEIGHTS, self._index))

    @cached_property
    def extra(self) -> dict[str, Array]:
        return shown(self._updates._fetch(EXTRA, self._index), extras=True)

    def __repr__(self) -> str:
        return f"<the update of {self.name}>"


class Updates(Sequence[Update]):
    """Holds nothing, so an update's memory goes with the last reference to it."""

    def __init__(self, line: Line, count: int) -> None:
        self._line, self._count = line, count
        self._owner: int | None = os.getpid()

    def _fetch(self, kind: int, index: int) -> Any:
        with self._line.lock:
            if self._owner != os.getpid():
                raise RuntimeError(
                    "an update can be read only during its own call of aggregate, and in that "
                    "process; keep what you need of it in state"
                )
            self._line.signal(kind, index)
            return json.loads(self._line.read()) if kind == FACTS else self._line.read_tensors()

    def _close(self) -> None:
        with self._line.lock:
            self._owner = None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        place = range(self._count)[index]
        return [self[one] for one in place] if isinstance(place, range) else Update(self, place)


class Candidate(str):
    """A site's name, which also tells how the site has fared."""

    __slots__ = ("last_round", "seconds", "uses", "utility")
    last_round: int
    seconds: float
    uses: int
    utility: float

    @property
    def name(self) -> str:
        return str(self)


def to_candidate(name: bytes, utility: float, took_ms: int, last: int, uses: int) -> Candidate:
    site = Candidate(name.rstrip(b"\0").decode())
    site.utility, site.seconds, site.last_round, site.uses = utility, took_ms / 1000, last, uses
    return site


class Host:
    def __init__(self) -> None:
        self.line = Line()
        self.modules: dict[str, ModuleType] = {}
        self.objects: dict[str, Any] = {}

    def module(self, path: str) -> ModuleType:
        if path not in self.modules:
            try:
                with open(path, "rb") as file:
                    source = file.read()
            except OSError as error:
                raise MisuseError(
                    f"cannot be read: {path}: {error.strerror}; give a path from the job's folder"
                ) from None
            folder, name = os.path.split(path.removesuffix(".py"))
            # A file such as select.py must not take the place of Python's own module.
            name += "_" * (name in sys.modules or name in sys.stdlib_module_names)
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            sys.path.insert(0, folder)
            sys.modules[name] = self.modules[path] = importlib.util.module_from_spec(spec)
            exec(compile(source, path, "exec"), vars(self.modules[path]))
        return self.modules[path]

    def load(self, role: str, name: str, settings: dict[str, Any] | None) -> list[Any]:
        names = vars(self.module(os.path.abspath(os.fsdecode(bytes(self.line.read())))))
        method = "aggregate" if role == "strategy" else "select"
        if not isinstance(names.get(name), type):
            fit = [key for key, it in names.items() if isinstance(it, type) and hasattr(it, method)]
            raise MisuseError(f"is no class of that file; use {' or '.join(fit) or 'one that is'}")
        self.objects[role] = names[name](**settings or {})
        if not callable(getattr(self.objects[role], method, None)):
            raise MisuseError(f"has no method {method}; add it")
        return []

    def aggregate(self, count: int, parameters: list[str]) -> list[Any]:
        tensors = self.line.read_tensors()
        model = Model(shown(tensors))
        model.parameters = frozenset(parameters)
        codes = {name: tensors[name][0] for name in model}
        del tensors
        state = shown(self.line.read_tensors())
        updates = Updates(self.line, count)
        try:
            extra = self.objects["strategy"].aggregate(model, updates, state)
        finally:
            updates._close()
        if extra is not None and (not isinstance(extra, Mapping) or codes.keys() & extra.keys()):
            raise MisuseError(
                "must change model in place, and return nothing, or a dict for rnd.extra whose "
                "names are not the model's"
            )
        tensors = stored(model, "model")
        with np.errstate(over="ignore"):  # The parent names the tensor.
            for name in codes.keys() & tensors.keys():
                tensors[name] = codes[name], as_dtype(tensors[name][1], codes[name], name)
        return [tensors | stored(extra or {}, "extra", EXTRA_PREFIX), stored(state, "state")]

    def select(self, count: int, seed: int) -> list[Any]:
        candidates = [to_candidate(*fields) for fields in CANDIDATE.iter_unpack(self.line.read())]
        places: dict[str, int] = {name: place for place, name in enumerate(candidates)}
        state = shown(self.line.read_tensors())
        answer = self.objects["selector"].select(candidates, count, state, seed)
        if isinstance(answer, str) or not isinstance(answer, Iterable):
            raise MisuseError(f"returned {answer!r:.80}; return a list of candidates")
        chosen = []
        for name in answer:
            if not isinstance(name, str) or name not in places:
                raise MisuseError(f"chose {name!r:.80}, twice or without it being a candidate")
            chosen.append(places.pop(name))
        if len(chosen) > count:
            raise MisuseError(f"chose {len(chosen)} sites; choose at most count, which is {count}")
        return [struct.pack(f"={len(chosen)}I", *chosen), stored(state, "state")]

    def serve(self) -> None:
        while True:
            try:
                call = json.loads(self.line.read())
            except (EOFError, ConnectionError):
                return
            try:
                answers = getattr(self, call.pop("call"))(**call)
            except BaseException as error:
                self.line.write(describe(error), FAILED)
                continue
            self.line.signal(DONE)
            while answers:
                write = self.line.write if type(answers[0]) is bytes else self.line.write_tensors
                write(answers.pop(0))


def describe(error: BaseException) -> bytes:
    """One line, and then the traceback without this file's frames."""
    if isinstance(error, MisuseError):
        return " ".join(str(error).split())[:900].encode(errors="replace")
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<stdin>"]
    words = " ".join(str(error).split())[:300]
    place = (
        f" at {report.stack[-1].filename[-200:]}:{report.stack[-1].lineno}" if report.stack else ""
    )
    summary = f"raised {type(error).__name__:.100}{place}{': ' if words else ''}{words}\n"
    head, rest = (text.encode(errors="replace") for text in (summary, "".join(report.format())))
    return head + rest[len(head) - FAILURE_BYTES :]


if __name__ == "__main__":
    globals().pop("__file__", None)  # Else multiprocessing would try to import "<stdin>".
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    Host().serve()
