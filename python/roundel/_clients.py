"""What a worker of a simulation does so that its clients do not see each other's traces."""

from collections.abc import Iterable

from ._arrays import Packed
from ._link import TRAIN, Task
from ._log import logger
from ._optimizer import Optimizer

# A client's optimizers keep their state in its own, under names that `Round.state` does not show.
_PREFIX = "roundel.optimizer/"


class Clients:
    def __init__(self, optimizers: list[Optimizer]) -> None:
        self.keeps_optimizer = False
        self.trained = 0  # How many were given to train.
        self._optimizers = optimizers
        self._own: tuple[Packed, ...] = ()  # The present client's `Round.state`, as it came.
        self._first_asked = False  # Whether the script asked who its first client was.
        self._asked = False  # And since then.
        self._begun = False
        self._warned = False

    def begin(self, task: Task) -> Task:
        """Makes the optimizers those of the task's client, and takes their state off the task."""
        self._own = tuple(packed for packed in task.state if not packed[0].startswith(_PREFIX))
        self._begun = True
        if task.kind == TRAIN:
            self._check_asked()
            self.trained += 1
            for number, optimizer in enumerate(self._optimizers):
                optimizer.restore(_under(f"{_PREFIX}{number}/", task.state))
        return task if len(self._own) == len(task.state) else task._replace(state=self._own)

    def state_to_keep(self, own: tuple[Packed, ...] | None) -> tuple[Packed, ...] | None:
        if not self.keeps_optimizer or not self._optimizers:
            return own
        kept = [
            (f"{_PREFIX}{number}/{name}", dtype, shape, data)
            for number, optimizer in enumerate(self._optimizers)
            for name, dtype, shape, data in optimizer.save()
        ]
        return (*(self._own if own is None else own), *kept)

    def note_question(self) -> None:
        """The script has asked who the client is, or for its examples."""
        if self.trained <= 1:
            self._first_asked = True
        else:
            self._asked = True

    def note_name_asked(self, name: str) -> None:
        if not self._begun:
            self._warn(f'site.name was read before the first round, when it is "{name}"')
        self.note_question()

    def _check_asked(self) -> None:
        if self.trained == 2 and self._first_asked and not self._asked:
            self._warn("the script asked who its first client was, but not its second")

    def _warn(self, what: str) -> None:
        if not self._warned:
            logger().warning(
                "%s; a worker of a simulation plays many, so choose the data anew in each round, "
                "by rnd.client, rnd.index or rnd.indices",
                what,
            )
        self._warned = True


def _under(prefix: str, state: Iterable[Packed]) -> list[Packed]:
    return [
        (name.removeprefix(prefix), dtype, shape, data)
        for name, dtype, shape, data in state
        if name.startswith(prefix)
    ]
