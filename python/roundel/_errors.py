"""The errors that Roundel raises."""

import sys


class Error(Exception):
    """The base of all of Roundel's own errors."""

    __module__ = "roundel"


class UsageError(Error):
    """A wrong call or bad input. The call changed nothing, and the site can go on."""

    __module__ = "roundel"


class MismatchError(Error):
    """The model differs from the run's."""

    __module__ = "roundel"


class RefusedError(Error):
    """The invite is revoked, replaced, foreign, or used by a newer process."""

    __module__ = "roundel"


class RunError(Error):
    """The run or this machine failed, or the site gave up waiting."""

    __module__ = "roundel"


def from_status(status: int, message: bytes) -> Error:
    """The error for an `enum roundel_status`."""
    kinds = {2: UsageError, 3: MismatchError, 4: RefusedError}
    return kinds.get(status, RunError)(message.decode(errors="replace"))


def fatal_error() -> BaseException | None:
    """For atexit: what has ended the script. At a prompt or in a notebook, no exception has."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
