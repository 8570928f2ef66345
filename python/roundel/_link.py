"""One process's connection to a run: the native site, fed from the user's model."""

import os
import traceback
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

from . import _arrays, _log, _native, _values
from ._arrays import Packed
from ._errors import UsageError
from ._model import Model

# `enum roundel_task` and `enum roundel_shelf`
DONE, TRAIN, EVALUATE = range(3)
STATE, EXTRA = range(2)


class Options(NamedTuple):
    invite: bytes | None
    dir: bytes | None
    evaluates: bool
    share_errors: bool | None


class Facts(NamedTuple):
    """What the invite says."""

    name: str
    position: int  # Under `roundel run`, else -1.
    sync_steps: int
    rounds_keep_optimizer: bool
    steps_keep_optimizer: bool
    indices: bytes | None


class Task(NamedTuple):
    kind: int
    number: int
    seed: int
    config: str
    state: tuple[Packed, ...] = ()
    extra: tuple[Packed, ...] = ()


class Update(NamedTuple):
    examples: int
    metrics: dict[str, float]
    state: tuple[Packed, ...] | None = None  # None leaves it as it was.
    extra: tuple[Packed, ...] = ()


class Skip(NamedTuple):
    reason: str


class Failure(NamedTuple):
    kind: str
    text: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        summary = traceback.TracebackException.from_exception(error)  # Survives a bad __str__.
        parts = type(error).__name__, str(summary), "".join(summary.format())
        return cls(*map(_values.printable, parts))


Answer = Update | Skip | Failure


class Line(Protocol):
    """A Link, or the ranks that share one."""

    def join(self) -> Facts: ...

    def next(self) -> Task:
        """Waits for a task, and loads the model."""

    def answer(self, answer: Answer) -> None: ...

    def retire(self, examples: int) -> None:
        """Leaves in good order, after a last update if there are `examples`."""

    def abandon(self, failure: Failure) -> None:
        """Reports the exception that ends this site."""

    def close(self) -> None: ...


class Link:
    def __init__(
        self, model: Model, options: Options, tick: Callable[[], None] | None = None
    ) -> None:
        invite = options.invite or os.environb.get(b"ROUNDEL_INVITE")
        if not invite:
            raise UsageError(
                "there is no invite; start the script with `roundel run JOB -- python SCRIPT`, or "
                "make one with `roundel invite` and pass its path as invite= or in $ROUNDEL_INVITE"
            )
        self._model = model
        self._options = options
        self._site = _native.Site(invite, options.dir, model.pieces, _log.from_library, tick)
        self._shares_errors = False
        self._task = DONE  # The kind that awaits an answer, if any.

    def join(self) -> Facts:
        for (first, *others), dtype, shape, role in self._model.slots:
            self._site.add_tensor(first, _arrays.DTYPES.index(dtype), shape, role)
            for name in others:
                self._site.add_tie(name, first)
        facts = Facts(*self._site.facts())
        chosen = self._options.share_errors
        self._shares_errors = facts.position >= 0 if chosen is None else chosen
        with self._model.lent():
            self._site.join(self._options.evaluates)
        return facts

    def next(self) -> Task:
        if self._task == EVALUATE:  # Ctrl-C or sys.exit cut it short, and the script went on.
            self.answer(Failure("Interrupted", "evaluate did not return", ""))
        with self._model.lent():
            task = Task(*self._site.next())
        self._task = task.kind
        if task.kind == DONE:
            return task
        return task._replace(state=self._site.read(STATE), extra=self._site.read(EXTRA))

    def answer(self, answer: Answer) -> None:
        if isinstance(answer, Failure):
            self._fail(answer)
        elif isinstance(answer, Skip):
            self._site.skip(answer.reason)
        elif self._task == EVALUATE:
            self._site.submit(answer.examples, tuple(answer.metrics.items()))
        else:
            with self._model.lent():
                if answer.state is not None:
                    self._site.write(STATE, answer.state)
                self._site.write(EXTRA, answer.extra)  # If empty, it clears a refused submit's.
                self._site.submit(answer.examples, tuple(answer.metrics.items()))
        self._task = DONE

    def retire(self, examples: int) -> None:
        if examples:
            self.answer(Update(examples, {}))
        self._site.retire()

    def abandon(self, failure: Failure) -> None:
        if self._task == EVALUATE:  # The first report would exclude only the evaluation.
            self._fail(failure)
        self._fail(failure)

    def _fail(self, failure: Failure) -> None:
        if self._shares_errors:
            self._site.fail(*failure)
        else:
            self._site.fail(failure.kind, None, None)

    def close(self) -> None:
        self._site.close()
