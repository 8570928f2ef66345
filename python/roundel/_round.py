"""What a site is told about one round, and how it answers."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn, SupportsFloat, SupportsInt

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _values
from ._arrays import Packed
from ._clients import Clients
from ._errors import UsageError
from ._guard import Guard
from ._link import EVALUATE, Facts, Line, Skip, Task, Update

# Marks the stored name of a state entry that was a torch tensor, so that it comes back as one.
_TENSOR_MARK = "torch:"


class _Submitted(dict[str, Any]):
    """`Round.state` after the answer, when an assignment would be lost without a word."""

    def __setitem__(self, name: str, value: Any) -> NoReturn:
        raise UsageError(
            f'rnd.state["{name}"] is set too late to be kept; set it before rnd.submit'
        )

    def update(self, *args: Any, **entries: Any) -> None:
        for name, value in dict(*args, **entries).items():
            self[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Round:
    """One round of training or evaluation. `Site.rounds` and `evaluate` are given these."""

    number: int
    """Counts from 1, and may repeat or jump. In `evaluate`, the round that made the model."""
    config: dict[str, Any]
    """The job's `config`."""
    seed: int
    """Fixed by the job's seed, the round and the site's name. Below 2**32."""

    def __init__(
        self,
        task: Task,
        facts: Facts,
        line: Line,
        guard: Guard,
        torch: bool,
        clients: Clients | None = None,
    ) -> None:
        self.number = task.number
        self.config = json.loads(task.config)
        self.seed = task.seed
        self._task = task
        self._facts = facts
        self._line = line
        self._guard = guard
        self._uses_torch = torch
        self._clients = clients  # For training in a simulation.
        self._answered = False

    @property
    def client(self) -> str:
        """The site's name, or in a simulation the client's."""
        return self._identity().name

    @property
    def index(self) -> int | None:
        """Its number from 0 under `roundel run` and `roundel simulate`, else None."""
        return self._identity().site_index()

    def _identity(self) -> Facts:
        if self._clients is not None:
            self._clients.note_question()
        return self._facts

    @cached_property
    def indices(self) -> NDArray[np.int64] | None:
        """This site's examples, ascending, where the job partitions a data set; else None."""
        return self._identity().site_indices()

    @cached_property
    def state(self) -> dict[str, Any]:
        """Arrays private to this site, kept on disk by `submit` if the update is included."""
        state = {
            packed[0].removeprefix(_TENSOR_MARK): _arrays.unpack(
                packed, as_tensor=packed[0].startswith(_TENSOR_MARK)
            )
            for packed in self._task.state
        }
        return _Submitted(state) if self._answered else state

    @cached_property
    def extra(self) -> dict[str, Any]:
        """What the job's strategy sent with the model: tensors for a torch model, else arrays."""
        return {packed[0]: _arrays.unpack(packed, self._uses_torch) for packed in self._task.extra}

    def submit(
        self,
        examples: SupportsInt,
        metrics: Mapping[str, SupportsFloat] | None = None,
        *,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        """Sends the model, weighted by `examples`. Returns once the model has been read."""
        self._check_open("submit")
        with self._guard:
            further = _values.named({} if extra is None else extra, "extra")
            update = Update(
                _values.examples(examples),
                _values.metrics({} if metrics is None else metrics),
                self._pack_state(),
                tuple(_arrays.pack(name, value, "extra") for name, value in further.items()),
            )
            self._line.answer(update)
            self._answered = True
            if "state" in vars(self):
                self.state = _Submitted(self.state)

    def skip(self, reason: str) -> None:
        """Sits this round out. `reason` goes to the coordinator."""
        self._check_open("skip")
        if not isinstance(reason, str):
            raise UsageError(f"the reason to skip is {_values.describe(reason)}; pass a string")
        with self._guard:
            self._line.answer(Skip(_values.printable(reason)))
            self._answered = True

    def _check_open(self, call: str) -> None:
        if self._task.kind == EVALUATE:
            raise UsageError(f"evaluate called rnd.{call}; return (examples, metrics) instead")
        if self._answered:
            raise UsageError(
                f"round {self.number} has been answered already; "
                "call rnd.submit or rnd.skip once in each round"
            )

    def _pack_state(self) -> tuple[Packed, ...] | None:
        own = self._pack_own_state()
        return own if self._clients is None else self._clients.state_to_keep(own)

    def _pack_own_state(self) -> tuple[Packed, ...] | None:
        if "state" not in vars(self):  # Never looked at, so unchanged.
            return None
        result = []
        for name, value in _values.named(self.state, "rnd.state").items():
            if name.startswith(_TENSOR_MARK):
                raise UsageError(f'rnd.state["{name}"] starts with "{_TENSOR_MARK}"; rename it')
            _, dtype, shape, data = _arrays.pack(name, value, "rnd.state")
            mark = _TENSOR_MARK if _arrays.is_tensor(value) else ""
            result.append((mark + name, dtype, shape, data))
        return tuple(result)

    def __repr__(self) -> str:
        return f"<roundel.Round {self.number} of {self._facts.name}>"

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Round cannot be pickled or copied; pass on its values, like rnd.seed")
