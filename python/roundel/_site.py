"""Joining a run, and the two kinds of training loop."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from types import TracebackType
from typing import Any, Literal, NoReturn, Self, SupportsFloat, SupportsInt, TypeAlias

from . import _values
from ._errors import UsageError
from ._guard import Guard
from ._link import DONE, TRAIN, Failure, Line, Link, Options, Update
from ._log import logger
from ._model import Model
from ._native import LIMIT_EXAMPLES
from ._round import Round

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
) -> "Site":
    """Joins a run as one site. Use the result in a `with` block.

    model: a torch.nn.Module, or a dict of NumPy arrays or torch tensors. It is loaded in place.
    optimizer: its state is cleared at each round under `rounds` and kept under `step`.
    evaluate: given a Round while `model` holds a global model, returns (examples, {name: value}).
    invite: the invite file; by default the one that $ROUNDEL_INVITE names.
    dir: the site's own folder; by default runs/JOB-SITE.
    local: patterns, such as "*.bn.*", for tensors that are neither sent nor overwritten.
    share_errors: whether an exception's text and traceback may leave this machine, beside its
        type. By default only under `roundel run`.
    """
    _refuse_reimport()
    if optimizer is not None and not isinstance(getattr(optimizer, "state", None), MutableMapping):
        raise UsageError(
            f"optimizer is {_values.describe(optimizer)}; pass one torch.optim.Optimizer"
        )
    if evaluate is not None and not callable(evaluate):
        raise UsageError(f"evaluate is {_values.describe(evaluate)}; pass a function of one Round")
    if share_errors is not None and not isinstance(share_errors, bool):
        raise UsageError(f"share_errors is {_values.describe(share_errors)}; pass True or False")
    options = Options(
        None if invite is None else _values.path(invite, "invite"),
        None if dir is None else _values.path(dir, "dir"),
        evaluate is not None,
        share_errors,
    )
    tensors = Model(model, () if local is None else local)
    if tensors.process_group is None:
        return Site(Link(tensors, options), tensors, optimizer, evaluate)
    from ._ranks import Ranks

    return Site(Ranks(tensors, options), tensors, optimizer, evaluate)


def _refuse_reimport() -> None:
    """A spawned worker runs the script's top level again, where joining would oust its parent."""
    module = sys.modules.get("multiprocessing.process")
    if module is not None and getattr(module.current_process(), "_inheriting", False):
        raise UsageError(
            "a spawned worker, such as a DataLoader's, imported the script again and reached "
            'roundel.join; put the training under `if __name__ == "__main__":`'
        )


class Site:
    """This process's place in a run. `join` makes it."""

    def __init__(self, line: Line, model: Model, optimizer: Any, evaluate: Evaluate | None) -> None:
        self._line = line
        self._model = model
        self._optimizer = optimizer
        self._evaluate = evaluate
        self._guard = Guard()
        self._loop: Literal["rounds", "step"] | None = None
        self._round: Round | None = None  # The latest training round; None once the run is over.
        self._examples = 0  # Since the last sync.
        self._steps_left = 0  # Until `step` has more to do than count.
        try:
            self._facts = line.join()
            if self._facts.sync_steps:
                # The first training step comes before the first call of `step`.
                self._advance()
                self._clear_optimizer(unless=self._facts.steps_keep_optimizer)
        except BaseException as error:
            self._abandon(error)
            raise
        _open_sites.add(self)

    @property
    def name(self) -> str:
        """The name in the invite."""
        return self._facts.name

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
                    self._close()
                    return
                self._clear_optimizer(unless=self._facts.rounds_keep_optimizer)
            yield rnd
            if not rnd._answered and not self._guard.closed:
                raise UsageError(
                    f"round {rnd.number} ended without an answer; call rnd.submit(examples=...) "
                    "after training, or rnd.skip(reason)"
                )

    def step(self, examples: SupportsInt) -> None:
        """Counts one optimizer step. Every `sync: {every: N}` steps, waits for the next model."""
        if type(examples) is not int or not 0 <= examples <= LIMIT_EXAMPLES:
            examples = _values.examples(examples)
        if self._steps_left > 1:
            self._steps_left -= 1
            self._examples += examples
        else:
            self._step_slowly(examples)

    def _step_slowly(self, examples: int) -> None:
        """The first step, the last of each round, and any that is wrong."""
        every = self._facts.sync_steps
        with self._guard:
            if not every:
                raise UsageError(
                    "site.step needs to know how many steps make a round; add "
                    "`sync: {every: 100}` to the job, or loop over site.rounds() instead"
                )
            if self._loop != "step":
                self._choose_loop("step")
                self._steps_left = every
            if self._round is not None and self._steps_left > 1:
                self._steps_left -= 1
                self._examples += examples
            elif self._round is not None:
                self._sync(self._round, self._examples + examples)
            if self._round is None:
                self._steps_left = sys.maxsize
                logger().warning(
                    "the run is over, so further steps count for nothing; "
                    "leaving the `with` block loads the final model"
                )

    def _sync(self, rnd: Round, examples: int) -> None:
        if not rnd._answered:  # Else the wait that followed was interrupted.
            self._line.answer(Update(_values.examples(examples), {}))
            rnd._answered = True
        self._examples = 0
        self._advance()
        self._clear_optimizer(unless=self._facts.steps_keep_optimizer)
        self._steps_left = self._facts.sync_steps

    def _choose_loop(self, loop: Literal["rounds", "step"]) -> None:
        if self._loop not in (None, loop):
            raise UsageError("the script uses both site.rounds and site.step; keep one of them")
        self._loop = loop

    def _advance(self) -> None:
        """Evaluates as asked until there is a round to train, or the final model."""
        while (task := self._line.next()).kind != DONE:
            rnd = Round(task, self._facts, self._line, self._guard, self._model.uses_torch)
            if task.kind == TRAIN:
                self._round = rnd
                return
            self._serve_evaluation(rnd)
        self._round = None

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
        if unless or self._optimizer is None:
            return
        if "torch" in sys.modules:
            from . import _torch

            _torch.clear_optimizer(self._optimizer)
        else:
            self._optimizer.state.clear()

    def __enter__(self) -> Self:
        with self._guard:
            return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Leaves in good order and loads the final model, or reports the exception."""
        if self._guard.closed or self._guard.forked:
            return
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            with self._guard:
                self._retire()
        elif not self._guard.busy:  # Else another thread has the site, and `error` matters more.
            with self._guard:
                self._abandon(error)

    def _retire(self) -> None:
        try:
            self._line.retire(0 if self._round is None else self._examples)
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

    def _close(self) -> None:
        self._guard.closed = True
        self._steps_left = 0
        self._round = None
        _open_sites.discard(self)
        self._line.close()

    def __repr__(self) -> str:
        return f"<roundel.Site {self.name}>"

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
    error = getattr(sys, "last_value", None)
    for site in list(_open_sites):
        if not site._guard.busy:
            site.__exit__(None, error, None)
