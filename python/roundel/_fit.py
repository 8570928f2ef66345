"""What the callbacks share: a site inside a training loop that a framework owns."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, SupportsFloat, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _link, _site, _values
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
        return _link.read_facts(None if invite is None else _values.path(invite, "invite"))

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
