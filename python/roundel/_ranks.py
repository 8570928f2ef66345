"""The ranks of a DistributedDataParallel model as one site, whose Link rank 0 holds.

Every call is a meeting of all ranks, at which each says what it is doing. So ranks that disagree
get an error rather than a hang, and one rank's exception reaches the rest. While rank 0 waits for
the run, they go on meeting ten times a second. All of it uses a gloo group of its own, so that
nothing waits in the training group, whose timeout is the user's.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from ._errors import Error, RunError, UsageError
from ._link import Answer, Facts, Failure, Link, Options, Skip, Task, Update
from ._model import Model
from ._native import Tracker

Part = TypeVar("Part")
Result = TypeVar("Result")

# For a rank that is busy with the user's code. The run's deadline deals with one that is stuck.
_PATIENCE = timedelta(days=7)
# For a rank that has raised: the others may be waiting for its gradients, and never come.
_PARTING = timedelta(seconds=3)
_FAILED = "failing"


class Ranks:
    def __init__(self, model: Model, options: Options) -> None:
        members = dist.get_process_group_ranks(model.process_group)
        self._model = model
        self._options = options
        self._members = sorted(members)
        self._leads = dist.get_rank() == self._members[0]
        self._group: Any = dist.new_group(
            self._members,
            timeout=_PATIENCE,
            backend="gloo",
            use_local_synchronization=len(members) < dist.get_world_size(),
        )
        self._link: Link | None = None
        self._in_step = True  # False once a meeting has broken up.
        self._cause: Failure | None = None  # Another rank's exception.

    def open(self) -> Facts:
        def act(_: list[None]) -> Facts:
            this = weakref.proxy(self)  # The collector cannot see through the native site.
            self._link = Link(self._model, self._options, lambda: this._beat())
            facts = self._link.open()
            if facts.simulated:
                raise UsageError(
                    "a worker of a simulation is one process, and the model is a "
                    "DistributedDataParallel of several; use more workers instead"
                )
            return facts

        return self._together("joining", None, act)

    def join(self) -> None:
        self._together("joining", None, lambda _: self._own().join())

    def tracker(self) -> Tracker | None:
        return None if self._link is None else self._link.tracker()

    def next(self) -> Task:
        task, loaded = self._together(
            "waiting for a round", None, lambda _: (self._own().next(), self._model.loaded)
        )
        with self._model.lent(), self._talking():
            for index in loaded:
                for piece in self._model.pieces(index, load=not self._leads):
                    dist.broadcast(torch.from_numpy(piece), self._members[0], self._group)
        return task

    def steps_left(self, steps: int, examples: int) -> int:
        """Rank 0's clock decides for all, so that they sync at the same step."""
        return self._together(
            "stepping", examples, lambda parts: self._own().steps_left(steps, sum(parts))
        )

    def answer(self, answer: Answer) -> None:
        # State and extra tensors are rank 0's, and stay there.
        part = Update(answer.examples, answer.metrics) if isinstance(answer, Update) else answer
        self._together("submitting", part, lambda parts: self._own().answer(_merge(answer, parts)))

    def retire(self, last: Update) -> None:
        self._together("leaving", last, lambda parts: self._own().retire(_sum(last, parts)))

    def abandon(self, failure: Failure) -> None:
        if self._link is not None:
            self._link.abandon(self._cause or failure)
        if self._in_step:
            with suppress(Error):
                self._meet(_FAILED, failure, _PARTING)

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
        group, self._group = self._group, None
        with suppress(ValueError, RuntimeError):  # The user may have destroyed all groups.
            if group is not None:
                dist.destroy_process_group(group)

    def _own(self) -> Link:
        assert self._link is not None
        return self._link

    def _together(self, doing: str, part: Part, act: Callable[[list[Part]], Result]) -> Result:
        """Rank 0 acts on the parts of all ranks. Each gets the result, or raises the Error."""
        parts = self._meet(doing, part)
        outcome: list[Any] = [None]
        if self._leads:
            try:
                outcome[0] = act(parts)
            except Error as error:
                if not self._in_step:
                    raise
                outcome[0] = error
            self._meet("waiting", True)
        else:
            while not self._meet("waiting", False)[0]:
                pass
        with self._talking():
            dist.broadcast_object_list(outcome, self._members[0], self._group)
        if isinstance(outcome[0], Error):
            raise outcome[0]
        return cast(Result, outcome[0])

    def _beat(self) -> None:
        self._meet("waiting", False)

    def _meet(self, doing: str, part: Any, patience: timedelta = _PATIENCE) -> list[Any]:
        said: list[Any] = [None] * len(self._members)
        with self._talking():
            dist.monitored_barrier(self._group, patience)  # The one call with a timeout of its own.
            dist.all_gather_object(said, (doing, part), self._group)
        for rank, (other, detail) in zip(self._members, said, strict=True):
            if other == _FAILED:
                self._in_step, self._cause = False, cast(Failure, detail)
                raise RunError(f"rank {rank} raised {detail.kind}: {detail.text}")
        for rank, (other, _) in zip(self._members, said, strict=True):
            if other != doing:
                self._in_step = False
                raise UsageError(
                    f"rank {dist.get_rank()} is {doing} while rank {rank} is {other}; "
                    "make the same Roundel calls, in the same order, on every rank"
                )
        return [detail for _, detail in said]

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if not self._in_step:
            raise RunError("the site's ranks have parted after an error; start them all again")
        self._in_step = False  # And so it stays if anything, Ctrl-C included, cuts in.
        try:
            yield
        except RuntimeError as error:
            raise RunError("another rank of this site has gone; see its output") from error
        self._in_step = True


def _merge(own: Answer, parts: list[Answer]) -> Answer:
    updates = [part for part in parts if isinstance(part, Update) and part.examples]
    for part in parts:
        if isinstance(part, Failure) or (isinstance(part, Skip) and not updates):
            return part
    return _sum(own if isinstance(own, Update) else Update(0, {}), updates)


def _sum(own: Update, parts: list[Update]) -> Update:
    """Examples are summed. A metric is weighted over the ranks that have it."""
    updates = [part for part in parts if part.examples]
    metrics = {}
    for name in {name for update in updates for name in update.metrics}:
        having = [update for update in updates if name in update.metrics]
        total = sum(update.examples * update.metrics[name] for update in having)
        metrics[name] = total / sum(update.examples for update in having)
    return own._replace(examples=sum(update.examples for update in updates), metrics=metrics)
