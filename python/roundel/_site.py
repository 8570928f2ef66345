"""Joining a run, and the two kinds of training loop."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, NoReturn, Self, SupportsFloat, SupportsInt, TypeAlias

from . import _optimizer, _values
from ._clients import Clients
from ._errors import UsageError, fatal_error
from ._guard import Guard
from ._link import DONE, EVALUATE, TRAIN, Failure, Line, Link, Options, Task, Update
from ._log import logger
from ._model import Model
from ._native import LIMIT_EXAMPLES
from ._round import Round
from ._track import Logs

Evaluate: TypeAlias = Callable[[Round], tuple[SupportsInt, Mapping[str, SupportsFloat]]]


def join(
    model: Any,
    *,
    optimizer: Any = None,
    evaluate: Evaluate | None = None,
    invite: str | os.PathLike[str] | None = None,
    dir: str | os.PathLike[str] | None = None,
    local: Iterable[str] | None = None,
    share_errors: bool | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    privacy: Mapping[str, SupportsFloat] | None = None,
) -> "Site":
    """Joins a run as one site. Use the result in a `with` block.

    model: a torch.nn.Module, a Keras 3 model, or a dict of NumPy arrays or torch tensors. It is
        loaded in place.
    optimizer: its state is cleared at each round under `rounds` and kept under `step`, unless the
        job says otherwise.
    evaluate: given a Round while `model` holds a global model, returns (examples, {name: value}).
    invite: the invite file; by default the one that $ROUNDEL_INVITE names.
    dir: the site's own folder; by default runs/JOB-SITE.
    local: patterns, such as "*.bn.*", for tensors that are neither sent nor overwritten.
    share_errors: whether an exception's text and traceback may leave this machine, beside its
        type. By default only under `roundel run` and `roundel simulate`.
    listen: in a swarm, the HOST:PORT on which this peer takes connections.
    advertise: in a swarm, the HOST:PORT that other peers dial.
    privacy: {"clip": C, "noise": Z} insists on local privacy, whatever the job says: each change is
        clipped to the norm C and gets noise of deviation Z * C before it leaves.
    """
    optimizers = [] if optimizer is None else [optimizer]
    return open_site(
        model, optimizers, evaluate, invite, dir, local, share_errors, listen, advertise, privacy
    )


def open_site(
    model: Any,
    optimizers: list[Any],
    evaluate: Evaluate | None = None,
    invite: str | os.PathLike[str] | None = None,
    dir: str | os.PathLike[str] | None = None,
    local: Iterable[str] | None = None,
    share_errors: bool | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    privacy: Mapping[str, SupportsFloat] | None = None,
) -> "Site":
    _refuse_reimport()
    adapted = [_optimizer.adapt(optimizer, model) for optimizer in optimizers]
    if evaluate is not None and not callable(evaluate):
        raise UsageError(f"evaluate is {_values.describe(evaluate)}; pass a function of one Round")
    if evaluate is not None and not _values.takes_one_argument(evaluate):
        raise UsageError("evaluate is given one argument, the Round; define it as `def test(rnd):`")
    if share_errors is not None and not isinstance(share_errors, bool):
        raise UsageError(f"share_errors is {_values.describe(share_errors)}; pass True or False")
    options = Options(
        None if invite is None else _values.path(invite, "invite"),
        None if dir is None else _values.path(dir, "dir"),
        evaluate is not None,
        share_errors,
        _values.address(listen, "listen"),
        _values.address(advertise, "advertise"),
        _values.privacy(privacy),
    )
    tensors = Model(model, () if local is None else local)
    if tensors.process_group is None:
        return Site(Link(tensors, options), tensors, adapted, evaluate)
    from ._ranks import Ranks

    return Site(Ranks(tensors, options), tensors, adapted, evaluate)


def _refuse_reimport() -> None:
    """A spawned worker runs the script's top level again, where joining would oust its parent."""
    module = sys.modules.get("multiprocessing.process")
    if module is not None and getattr(module.current_process(), "_inheriting", False):
        raise UsageError(
            "a spawned worker, such as a DataLoader's, imported the script again and reached "
            'roundel.join; put the training under `if __name__ == "__main__":`'
        )


class Site(Logs):
    """This process's place in a run. `join` makes it."""

    def __init__(
        self,
        line: Line,
        model: Model,
        optimizers: list[_optimizer.Optimizer],
        evaluate: Evaluate | None,
    ) -> None:
        self._line = line
        self._model = model
        self._optimizers = optimizers
        self._evaluate = evaluate
        self._guard = Guard()
        self._loop: Literal["rounds", "step"] | None = None
        self._round: Round | None = None  # The latest training round; None once the run is over.
        self._examples = 0  # Since the last sync.
        self._steps_left = 0  # Until `step` has more to do than count.
        self._steps_by_then = 0  # Since the last sync.
        self._warned = False
        self._in_block = False
        self._metrics: Callable[[], Mapping[str, SupportsFloat]] = dict  # Sent with a sync.
        try:
            self._facts = line.open()
            self._clients = Clients(optimizers) if self._facts.simulated else None
            model.share(optimizers, self._facts.averaging)
            self._take_part()
            line.join()
            self._tracker = line.tracker()
            if self._facts.has_schedule:
                self._begin_steps()  # The first step comes before the first call of `step`.
        except BaseException as error:
            self._abandon(error)
            raise
        _open_sites.add(self)

    def _take_part(self) -> None:
        duty = _optimizer.Duty(self._facts.strategy, self._facts.part, self._facts.pull)
        if duty.kind == _optimizer.LOSS and self._evaluate is None:
            raise UsageError(
                f"the job's strategy, {duty.strategy}, needs the loss before training; "
                'pass roundel.join an evaluate= whose metrics include "loss"'
            )
        if duty.kind != _optimizer.NO_PART:
            self._model.take_part(self._optimizers, duty)

    @property
    def name(self) -> str:
        """The name in the invite. In a simulation, that of the client being played."""
        if self._clients is not None and not self._guard.closed:
            self._clients.note_name_asked(self._facts.name)
        return self._facts.name

    @property
    def round(self) -> Round | None:
        """In a loop that counts steps, the round being trained; None once the run is over."""
        return self._round

    def rounds(self) -> Iterator[Round]:
        """Yields each round with its global weights in the model, and ends with the final ones."""
        with self._guard:
            self._choose_loop("rounds")
        return self._rounds()

    def _rounds(self) -> Iterator[Round]:
        while True:
            with self._guard:
                if self._round is None or self._round._answered:
                    self._advance()
                if (rnd := self._round) is None:
                    self._close(keep_line=self._in_block)  # For what the block still logs.
                    return
                self._clear_optimizer(unless=self._facts.rounds_keep_optimizer)
            yield rnd
            if not rnd._answered and not self._guard.closed:
                raise UsageError(
                    f"round {rnd.number} ended without an answer; call rnd.submit(examples=...) "
                    "after training, or rnd.skip(reason)"
                )

    def step(self, examples: SupportsInt) -> None:
        """Counts one optimizer step. When the job's `sync` says so, waits for the next model."""
        if type(examples) is not int or not 0 <= examples <= LIMIT_EXAMPLES:
            examples = _values.examples(examples)
        if self._steps_left > 1:
            self._steps_left -= 1
            self._examples += examples
        elif self._facts.has_schedule:
            self._count(examples)
        else:
            raise UsageError(
                "site.step needs to know how many steps make a round; add "
                "`sync: {every: 100}` to the job, or loop over site.rounds() instead"
            )

    def _count(self, examples: int, steps: int = 1) -> None:
        """All that a step may need: asking the schedule, weighing gradients, or a warning."""
        with self._guard:
            self._choose_loop("step")
            if self._round is None:
                if not self._warned:
                    logger().warning(
                        "the run is over, so further steps count for nothing; "
                        "leaving the `with` block loads the final model"
                    )
                self._warned = True
            elif self._round._answered:  # The wait that followed was interrupted.
                self._begin_steps()
            else:
                self._examples += examples
                if self._model.gradients is not None:
                    self._model.gradients.weigh(examples)
                if self._facts.has_schedule:
                    self._follow_schedule(steps)

    def _follow_schedule(self, steps: int) -> None:
        if self._steps_left > steps:
            self._steps_left -= steps
            return
        done = self._steps_by_then - self._steps_left + steps
        self._steps_left, self._steps_by_then = 0, done
        if not (left := self._line.steps_left(done, self._examples)):
            self._sync()
        elif self._model.gradients is None:  # Else each step has its gradients to weigh.
            self._steps_left, self._steps_by_then = left, done + left

    def _sync(self) -> None:
        assert self._round is not None
        if not self._round._answered:
            self._line.answer(self._update())
            self._round._answered = True
        self._begin_steps()

    def _update(self) -> Update:
        assert self._round is not None
        metrics = _values.metrics(self._metrics())
        return Update(_values.examples(self._examples), metrics, self._round._pack_state())

    def _begin_steps(self) -> None:
        self._examples = self._steps_left = self._steps_by_then = 0
        self._advance()
        self._clear_optimizer(unless=self._facts.steps_keep_optimizer)

    def _follow_fit(self, metrics: Callable[[], Mapping[str, SupportsFloat]]) -> None:
        """For a callback, whose rounds are epochs where the job has no schedule."""
        self._metrics = metrics
        if not self._facts.has_schedule:
            try:
                with self._guard:
                    self._begin_steps()
            except BaseException as error:
                self._abandon(error)
                raise

    def _end_epoch(self) -> None:
        if not self._facts.has_schedule:
            with self._guard:
                self._sync()

    def _choose_loop(self, loop: Literal["rounds", "step"]) -> None:
        if self._loop not in (None, loop):
            raise UsageError("the script uses both site.rounds and site.step; keep one of them")
        self._loop = loop

    def _advance(self) -> None:
        """Evaluates as asked until there is a round to train, or the final model."""
        if self._model.part is not None:
            self._model.part.pause()
        while (task := self._next()).kind != DONE:
            corrections, task = task.corrections, task._replace(corrections=())
            clients = self._clients if task.kind == TRAIN else None
            rnd = Round(task, self._facts, self._line, self._guard, self._model.uses_torch, clients)
            if task.kind == TRAIN:
                self._round = rnd
                if self._model.gradients is not None:
                    self._model.gradients.clear()
                if self._model.part is not None:
                    self._model.part.begin(corrections, self._loss_before(task))
                return
            self._serve_evaluation(rnd)
        self._round = None

    def _next(self) -> Task:
        task = self._line.next()
        self._facts = task.facts or self._facts
        return task if self._clients is None else self._clients.begin(task)

    def _loss_before(self, task: Task) -> float:
        if self._facts.part != _optimizer.LOSS:
            return 0.0
        assert self._evaluate is not None
        task = task._replace(kind=EVALUATE, number=task.number - 1)
        rnd = Round(task, self._facts, self._line, self._guard, self._model.uses_torch)
        with self._model.evaluating():
            metrics = _evaluation(self._evaluate(rnd)).metrics
        if "loss" not in metrics:
            raise UsageError(
                f"the job's strategy, {self._facts.strategy}, needs the loss before each round's "
                'training, and evaluate returned none; add "loss" to its metrics'
            )
        return metrics["loss"]

    def _serve_evaluation(self, rnd: Round) -> None:
        assert self._evaluate is not None
        answer: Update | Failure
        try:
            with self._model.evaluating():
                answer = _evaluation(self._evaluate(rnd))
        except Exception as error:
            answer = _failed_evaluation(rnd, error)
        try:
            self._line.answer(answer)
        except UsageError as error:  # Such as too many metrics.
            self._line.answer(_failed_evaluation(rnd, error))

    def _clear_optimizer(self, unless: bool) -> None:
        if self._clients is not None:
            self._clients.keeps_optimizer = unless
        for optimizer in () if unless else self._optimizers:
            optimizer.clear()

    def __enter__(self) -> Self:
        with self._guard:
            self._in_block = True
            return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Leaves in good order and loads the final model, or reports the exception."""
        if self._guard.forked:
            return
        self._in_block = False
        if self._guard.closed:
            self._line.close()
        elif error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            with self._guard:
                self._retire()
        elif not self._guard.busy:  # Else another thread has the site, and `error` matters more.
            with self._guard:
                self._abandon(error)

    def _retire(self) -> None:
        self._steps_left = 0
        try:
            unsent = self._examples and self._round is not None and not self._round._answered
            if self._clients is not None and self._clients.trained > 1:
                unsent = False  # Earlier clients have used up the loop; this one starts again.
            self._line.retire(self._update() if unsent else Update(0, {}))
            self._advance()
        except BaseException as error:
            self._abandon(error)
            raise
        self._close()

    def _abandon(self, error: BaseException) -> None:
        try:
            self._line.abandon(Failure.of(error))
        finally:
            self._close()

    def _close(self, keep_line: bool = False) -> None:
        self._guard.closed = True
        self._steps_left = 0
        self._round = None
        _open_sites.discard(self)
        if not keep_line:
            self._line.close()
        gradients, self._model.gradients = self._model.gradients, None
        if gradients is not None:
            gradients.close()
        part, self._model.part = self._model.part, None
        if part is not None:
            part.close()

    def __repr__(self) -> str:
        return f"<roundel.Site {self._facts.name}>"

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Site cannot be pickled or copied; pass on its values, like site.name")


def _evaluation(result: object) -> Update:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise UsageError(
            f"the result of evaluate is {_values.describe(result)}; "
            'return (examples, metrics), such as (len(dataset), {"accuracy": accuracy})'
        )
    return Update(_values.examples(result[0]), _values.metrics(result[1]))


def _failed_evaluation(rnd: Round, error: Exception) -> Failure:
    logger().error("round %d: evaluate failed; training goes on", rnd.number, exc_info=error)
    return Failure.of(error)


_open_sites: weakref.WeakSet[Site] = weakref.WeakSet()


@atexit.register
def _leave_open_sites() -> None:
    """For a site without a `with` block, the script is the block."""
    for site in list(_open_sites):
        if not site._guard.busy:
            site.__exit__(None, fatal_error(), None)
