"""One process's connection to a run: the native site, fed from the user's model."""

import os
import traceback
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _log, _native, _values
from ._arrays import Packed
from ._errors import UsageError
from ._model import Model

# `enum roundel_task` and `enum roundel_shelf`
DONE, TRAIN, EVALUATE = range(3)
STATE, EXTRA, CORRECTION = range(3)


class Options(NamedTuple):
    invite: bytes | None
    dir: bytes | None
    evaluates: bool
    share_errors: bool | None
    listen: str | None
    advertise: str | None
    privacy: tuple[float, float] | None  # The clip and the noise.


class Facts(NamedTuple):
    """What the invite says. In a simulation, each task has its own."""

    name: str
    position: int  # Under `roundel run`, else -1.
    has_schedule: bool  # Whether `sync` says when steps become a round.
    averaging: int
    rounds_keep_optimizer: bool
    steps_keep_optimizer: bool
    indices: bytes | None
    strategy: str
    part: int  # What the strategy asks of this site.
    pull: float
    simulated: bool

    def site_index(self) -> int | None:
        return self.position if self.position >= 0 else None

    def site_indices(self) -> NDArray[np.int64] | None:
        if self.indices is None:
            return None
        return np.frombuffer(self.indices, np.uint32).astype(np.int64)


class Task(NamedTuple):
    kind: int
    number: int
    seed: int
    config: str
    state: tuple[Packed, ...] = ()
    extra: tuple[Packed, ...] = ()
    corrections: tuple[Packed, ...] = ()
    facts: Facts | None = None  # In a simulation.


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

    def open(self) -> Facts:
        """Reads the invite, and dials nobody."""

    def join(self) -> None: ...

    def tracker(self) -> _native.Tracker | None:
        """Once it has joined. None if this process does not log."""

    def next(self) -> Task:
        """Waits for a task, and loads the model."""

    def steps_left(self, steps: int, examples: int) -> int:
        """After so much of the open round: 0 to submit now, or the steps until asking again."""

    def answer(self, answer: Answer) -> None: ...

    def retire(self, last: Update) -> None:
        """Leaves in good order, after the `last` update if that has examples."""

    def abandon(self, failure: Failure) -> None:
        """Reports the exception that ends this site."""

    def close(self) -> None: ...


def _invite(path: bytes | None) -> bytes:
    invite = path or os.environb.get(b"ROUNDEL_INVITE")
    if not invite:
        raise UsageError(
            "there is no invite; start the script with `roundel run JOB -- python SCRIPT`, or "
            "make one with `roundel invite` and pass its path as invite= or in $ROUNDEL_INVITE"
        )
    return invite


def read_facts(invite: bytes | None) -> Facts:
    """For use before there is a model. Makes no folder, and dials nobody."""
    site = _native.Site(_invite(invite), None, lambda *_: iter(()), _log.from_library, None)
    with closing(site):
        return Facts(*site.facts())


class Link:
    def __init__(
        self, model: Model, options: Options, tick: Callable[[], None] | None = None
    ) -> None:
        invite = _invite(options.invite)
        self._model = model
        self._options = options
        self._site = _native.Site(invite, options.dir, model.pieces, _log.from_library, tick)
        self._shares_errors = False
        self._simulated = False
        self._task = DONE  # The kind that awaits an answer, if any.

    def open(self) -> Facts:
        self._site.listen(self._options.listen, self._options.advertise)
        if self._options.privacy is not None:
            self._site.set_privacy(*self._options.privacy)
        facts = Facts(*self._site.facts())
        chosen = self._options.share_errors
        self._shares_errors = facts.position >= 0 or facts.simulated if chosen is None else chosen
        self._simulated = facts.simulated
        return facts

    def join(self) -> None:
        for (first, *others), dtype, shape, role in self._model.tensors:
            self._site.add_tensor(first, _arrays.DTYPES.index(dtype), shape, role)
            for name in others:
                self._site.add_tie(name, first)
        if self._model.gradients is not None:
            self._site.use_optimizer(self._model.gradients.method)
        with self._model.lent():
            self._site.join(self._options.evaluates)

    def tracker(self) -> _native.Tracker:
        return self._site.tracking()

    def next(self) -> Task:
        if self._task == EVALUATE:  # Ctrl-C or sys.exit cut it short, and the script went on.
            self.answer(Failure("Interrupted", "evaluate did not return", ""))
        with self._model.lent():
            task = Task(*self._site.next())
        self._task = task.kind
        facts = Facts(*self._site.facts()) if self._simulated else None
        if task.kind == DONE:
            return task._replace(facts=facts)
        read = self._site.read
        return Task(*task[:4], read(STATE), read(EXTRA), read(CORRECTION), facts)

    def steps_left(self, steps: int, examples: int) -> int:
        return self._site.steps_left(steps, examples)

    def answer(self, answer: Answer) -> None:
        if isinstance(answer, Failure):
            self._fail(answer)
        elif isinstance(answer, Skip):
            self._site.skip(answer.reason)
        elif self._task == EVALUATE:
            self._site.submit(answer.examples, tuple(answer.metrics.items()))
        elif self._model.gradients is not None and not self._model.gradients.means():
            self._site.skip("the optimizer took no step, so there is no gradient")
        else:
            with self._model.lent():
                for index, settings in self._model.lend_gradients():
                    self._site.set_gradient(index, tuple(settings.items()))
                if self._model.part is not None:
                    self._site.set_steps(*self._model.part.report())
                if answer.state is not None:
                    self._site.write(STATE, answer.state)
                self._site.write(EXTRA, answer.extra)  # If empty, it clears a refused submit's.
                self._site.submit(answer.examples, tuple(answer.metrics.items()))
        self._task = DONE

    def retire(self, last: Update) -> None:
        if last.examples:
            self.answer(last)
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
