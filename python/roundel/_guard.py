"""Keeps a site to one call at a time, in the process that made it, until it has left."""

import os
import threading

from ._errors import UsageError


class Guard:
    def __init__(self) -> None:
        self.closed = False
        self._pid = os.getpid()
        self._lock = threading.Lock()

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def __enter__(self) -> None:
        if self.forked:
            raise UsageError(
                "the site belongs to the process that joined, and this is a fork of it, "
                "such as a DataLoader worker; make this call in the parent"
            )
        if self.closed:
            raise UsageError(
                "the site has left the run, as its rounds or its `with` block have ended; "
                "make this call before that"
            )
        if not self._lock.acquire(blocking=False):
            raise UsageError(
                "the site is in another call; use it from one thread at a time, "
                "and not from inside evaluate"
            )

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
