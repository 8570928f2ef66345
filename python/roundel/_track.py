"""Tracking a script, and the logging that a site shares with it."""

import atexit
import contextlib
import json
import operator
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, SupportsIndex, TypeAlias, TypedDict

from . import _log, _media, _native, _values
from ._errors import UsageError, fatal_error

if TYPE_CHECKING:
    from pathlib import Path

Part: TypeAlias = Literal["command", "git", "packages", "console", "usage"]

_FINISHED, _STOPPED, _FAILED = 2, 3, 4  # `enum run_state`


class TrackOptions(TypedDict, total=False):
    """The arguments of `roundel.track` after the name."""

    config: object
    dir: str | os.PathLike[str] | None
    project: str | None
    tags: Iterable[str] | None
    record: bool | Iterable[Part]


class Logs:
    """`log` and `save`, for any thread. Neither waits for a disk or the network, or raises."""

    _tracker: _native.Tracker | None = None  # None where another rank does the logging.
    _told_late = False

    def log(self, values: Mapping[str, object], step: SupportsIndex | None = None) -> None:
        """Logs each value under its name: a number, a string, a Matplotlib figure, a Pillow image,
        a pandas DataFrame, or a roundel.Image, Histogram or Table.

        step: by default one more than the last that was logged under that name, and 0 at first.
        """
        tracker = self._tracker
        if tracker is not None and (done := tracker.log(values, step)) is not None:
            self._log_rest(tracker, values, step, done)

    def save(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        step: SupportsIndex | None = None,
    ) -> None:
        """Copies a file into the run as an artifact, under its own name unless one is given. It may
        be removed as soon as this returns."""
        tracker = self._tracker
        if tracker is None or self._is_late(tracker):
            return
        try:
            file = _values.path(path, "path")
        except UsageError as error:
            _refuse(tracker, name or "artifact", str(error))
            return
        name = os.path.basename(os.fsdecode(file).rstrip("/")) if name is None else str(name)
        tracker.put(_values.printable(name), _step(tracker, step), _media.ARTIFACT, file)

    def _log_rest(self, tracker: _native.Tracker, values: object, step: object, done: int) -> None:
        """From the first value that is no plain number on."""
        if self._is_late(tracker):
            return
        if not isinstance(values, Mapping):
            why = f'they are {_values.describe(values)}; pass a dict, such as {{"loss": loss}}'
            _refuse(tracker, "values", why)
            return
        step = _step(tracker, step)
        for name, value in list(values.items())[done:]:
            try:
                if not isinstance(name, str) or _values.printable(name) != name:
                    raise TypeError("name each value with a string of text")
                converted = _media.convert(value)
            except Exception as error:
                _refuse(tracker, name, str(error) or type(error).__name__)
                continue
            if isinstance(converted, float):
                tracker.log({str.__str__(name): converted}, step)
            else:
                tracker.put(name, step, converted.kind, converted.data, *converted.shape)

    def _is_late(self, tracker: _native.Tracker) -> bool:
        if tracker.dir() is not None:
            return False
        if not self._told_late:
            self._told_late = True
            _log.logger().warning(
                "the run is closed, so what is logged now is not kept; log inside the `with` block"
            )
        return True


def _refuse(tracker: _native.Tracker, name: object, why: str) -> None:
    tracker.put(_values.printable(str(name)), None, _media.REFUSAL, _values.printable(why).encode())


def _step(tracker: _native.Tracker, step: Any) -> int | None:
    if step is None:
        return None
    with contextlib.suppress(Exception):
        number = (
            int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
        )
        if abs(number) < 2**63:
            return number
    _refuse(tracker, "step", "it is no whole number of 64 bits, so steps are counted instead")
    return None


def track(
    name: str,
    config: object = None,
    dir: str | os.PathLike[str] | None = None,
    *,
    project: str | None = None,
    tags: Iterable[str] | None = None,
    record: bool | Iterable[Part] = True,
) -> "Run":
    """Tracks this script as a run, without a federation. Use the result in a `with` block.

    config: a dict, a dataclass or argparse's result. What JSON cannot hold is kept as text.
    dir: the run's folder, in which an earlier run is continued; by default a new one in runs/.
    record: whether to record what repeats the script, or which of "command", "git", "packages",
        "console" and "usage".
    """
    options = {"config": _config(config), "python": _interpreter()}
    if project is not None:
        options["project"] = _name(project, "project")
    if tags is not None:
        options["tags"] = _names(tags, "tags")
    if record is not True:
        options["record"] = [] if record is False else _names(record, "record")
    path = None if dir is None else _values.path(dir, "dir")
    _flush_console()
    tracker = _native.Tracker(_name(name, "name"), path, json.dumps(options), _log.from_library)
    return Run(tracker, "console" in options.get("record", ["console"]))


def _name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{what} is {_values.describe(value)}; pass a string")
    return _values.printable(value)


def _names(values: object, what: str) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return [_name(value, f"one of {what}") for value in values]


def _config(config: object) -> Any:
    try:
        plain = {} if config is None else _media.plain(config)
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
    except Exception as error:
        _log.logger().warning("the config is not kept: %s", error)
        return {}
    if not isinstance(plain, dict):
        raise UsageError(f"config is {_values.describe(config)}; pass a dict, such as vars(args)")
    # The library spells a float with up to 20 more characters.
    if len(text.encode()) + 20 * text.count(".") > _native.LIMIT_CONFIG_BYTES:
        _log.logger().warning("the config is too large to keep; save it as an artifact")
        return {}
    return plain


def _interpreter() -> dict[str, object]:
    facts: dict[str, object] = {
        "version": sys.version.split()[0],
        "path": [_values.printable(one or ".") for one in sys.path if isinstance(one, str)],
    }
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if (
        isinstance(script, str)
        and os.path.isabs(script)
        and not script.startswith(sys.prefix + "/lib")
    ):
        facts["script"] = _values.printable(os.path.dirname(script))
    return facts


def _flush_console() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


class Run(Logs):
    """A tracked script's run. `track` makes it."""

    def __init__(self, tracker: _native.Tracker, has_console: bool) -> None:
        from pathlib import Path  # A site need not wait for it, and for urllib with it.

        self._tracker = tracker
        self._has_console = has_console
        self._dir = Path(tracker.dir() or "")
        self._pid = os.getpid()
        _open_runs.append(self)
        # A process of multiprocessing's ends without atexit.
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, _close_in_worker, exitpriority=-1000)

    @property
    def dir(self) -> "Path":
        """The run's folder."""
        return self._dir

    def close(self) -> None:
        """Saves what is queued, within a bounded time, and marks the run as finished."""
        self._end(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Closes the run, as failed after an exception and as stopped after Ctrl-C."""
        self._end(error)

    def _end(self, error: BaseException | None, printed: bool = False) -> None:
        assert self._tracker is not None
        if self not in _open_runs or self._pid != os.getpid():
            return
        _open_runs.remove(self)
        _flush_console()
        state, reason = _FINISHED, ""
        if error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0)):
            summary = traceback.TracebackException.from_exception(error)
            state = _STOPPED if isinstance(error, KeyboardInterrupt) else _FAILED
            reason = f"{type(error).__name__}: {summary}".removesuffix(": ")
            if self._has_console and not printed and not isinstance(error, SystemExit):
                for line in "".join(summary.format()).splitlines():
                    self._tracker.put("", None, _media.LINE, _values.printable(line).encode())
        self._tracker.close(state, _values.printable(reason))

    def __repr__(self) -> str:
        return f"<roundel.Run in {self._dir}>"

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Run cannot be pickled or copied; pass on its values, like run.dir")


_open_runs: list[Run] = []


@atexit.register
def _close_open_runs() -> None:
    """For a run without a `with` block, the script is the block."""
    for run in _open_runs[::-1]:
        run._end(fatal_error(), printed=True)


def _close_in_worker() -> None:
    if sys.modules["multiprocessing"].parent_process() is not None:
        for run in _open_runs[::-1]:
            run._end(sys.exception())
