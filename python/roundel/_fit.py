"""What the callbacks share: a site inside a training loop that a framework owns."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, SupportsFloat, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _link, _site, _track, _values
from ._errors import UsageError
from ._log import logger


class JoinOptions(TypedDict, total=False):
    """The arguments of `roundel.join` that a framework does not supply."""

    evaluate: _site.Evaluate | None
    invite: str | os.PathLike[str] | None
    dir: str | os.PathLike[str] | None
    local: Iterable[str] | None
    share_errors: bool | None
    listen: str | None
    advertise: str | None
    privacy: Mapping[str, SupportsFloat] | None


class Invited:
    """A callback's arguments, and what its invite says: `fit` wants the data before it joins."""

    site: _site.Site | None = None
    """From the start of training on."""

    def __init__(self, **options: Unpack[JoinOptions]) -> None:
        super().__init__()
        known = JoinOptions.__annotations__
        for name in sorted(options.keys() - known.keys()):
            raise UsageError(
                f"the callback has no argument {name}; it takes {', '.join(known)}, "
                "and the job's `sync` section says when to synchronise"
            )
        self._options = options
        self._fit: Fit | None = None

    @cached_property
    def _facts(self) -> _link.Facts:
        invite = self._options.get("invite")
        if self.site is not None:
            facts = self.site._facts
        else:
            facts = _link.read_facts(None if invite is None else _values.path(invite, "invite"))
        if facts.simulated:
            raise UsageError(
                "a worker of a simulation plays many clients, so the callback has no one name, "
                "index or indices; choose each batch by callback.site.round, loop over "
                "site.rounds(), or use `roundel run`"
            )
        return facts

    @property
    def name(self) -> str:
        """The site's name."""
        return self._facts.name

    @property
    def index(self) -> int | None:
        """The site's number from 0 under `roundel run`, else None."""
        return self._facts.site_index()

    @property
    def indices(self) -> NDArray[np.int64] | None:
        """The site's examples, ascending, where the job partitions a data set; else None."""
        return self._facts.site_indices()


class Fit:
    """One call of `fit`. A round ends when the job's `sync` says, or else with each epoch."""

    def __init__(
        self,
        model: Any,
        optimizers: list[Any],
        options: JoinOptions,
        validate: _site.Evaluate | None,
        metrics: Callable[[], Mapping[str, SupportsFloat]],
    ) -> None:
        if options.get("evaluate") is None:
            options = options | {"evaluate": validate}
        self.site = _site.open_site(model, optimizers, **options)
        self.site._follow_fit(metrics)

    @property
    def is_over(self) -> bool:
        return self.site.round is None

    def stepped(self, examples: int, steps: int = 1) -> None:
        """Several `steps` ran as one call, so a round can end only after the last of them."""
        if not self.is_over:
            self.site._count(examples, steps)
            self._tell_if_over()

    def epoch_ended(self) -> None:
        if not self.is_over:
            self.site._end_epoch()
            self._tell_if_over()

    def _tell_if_over(self) -> None:
        if self.is_over:
            logger().info("the run is over, so fit stops here")

    def end(self, error: BaseException | None = None) -> None:
        """Waits for the others and loads the final model, or reports the exception."""
        self.site.__exit__(None, error, None)


class Ledger:
    """Where a framework's metrics go: a run of its own, or somebody else's run or site."""

    def __init__(self, to: str | _track.Logs | Invited, options: _track.TrackOptions) -> None:
        known = _track.TrackOptions.__annotations__
        for name in sorted(options.keys() - known.keys()):
            raise UsageError(f"there is no argument {name}; there are {', '.join(known)}")
        if not isinstance(to, str) and (options or not isinstance(to, _track.Logs | Invited)):
            raise UsageError(
                "pass a run's name with the arguments of roundel.track, "
                "or alone a Run, a Site or Roundel's Callback"
            )
        self.to = to
        self.options = options
        self._run: _track.Run | None = None

    def open(self) -> _track.Logs:
        """A run of its own is continued if it has been closed."""
        if isinstance(self.to, Invited):
            return self.to.site or _track.Logs()
        if not isinstance(self.to, str):
            return self.to
        if self._run is None:
            self._run = _track.track(self.to, **self.options)
            self.options["dir"] = self._run.dir
        return self._run

    def close(self, error: BaseException | None = None) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.__exit__(None, error, None)

    def __getstate__(self) -> dict[str, Any]:
        """Models hold their callbacks and loggers, and get copied and pickled."""
        to = self.to if isinstance(self.to, str | Invited) else _track.Logs()
        return vars(self) | {"to": to, "_run": None}
