"""Python sites against a real coordinator, or as the peers of a swarm.

Importing torch takes seconds, so sites are threads of the test process unless a test is about
processes. `roundel` is the installed package.
"""

import socket
import sys
import textwrap
import threading
from concurrent.futures import Future, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import roundel
from harness import ROUNDEL, Lab, until

SCRIPTS = Path(__file__).parent / "scripts"


@contextmanager
def refused(*parts, kind=roundel.UsageError):
    """Expects one line that holds each of `parts`."""
    with pytest.raises(kind) as caught:
        yield
    message = str(caught.value)
    assert isinstance(caught.value, roundel.Error)
    assert "\n" not in message
    for part in parts:
        assert part in message


def in_thread(function, *args):
    """Unlike an executor's, this thread cannot keep a failed test run from exiting."""
    future = Future()

    def work():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class Federation(Lab):
    mode = "coordinator"
    coordinator = None

    def open(self, names, **job):
        """Invites these sites, and starts their coordinator. In a swarm they are the founders, and
        `dir` becomes the folder of the first."""
        job = {"sites": len(names), "rounds": 1, "give_up": "5m", "linger": "2s"} | job
        if self.mode == "swarm":
            self.swarm(*names, **job)
        else:
            self.job(**job)
        for name in names:
            self.invite(name)
        if self.mode == "swarm":
            self.dir = self.folder / f"site-{names[0]}"
            return
        self.coordinator = self.serve()
        self.await_listening()

    def await_listening(self):
        """Spares sites the pause between two attempts to dial."""

        def listening():
            assert self.coordinator.running, self.coordinator.output
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        until(listening, "the coordinator's port")

    def place(self, name):
        """The arguments that make a site `name`."""
        return {"invite": self.folder / f"{name}.invite", "dir": self.folder / f"site-{name}"}

    def join(self, name, model, **options):
        return roundel.join(model, **self.place(name), **options)

    def play(self, sites, timeout=240, tool=None, **job):
        """Runs each `site(join)` to its end, and returns what they return, by name. With a `tool`,
        such as a callback's class, the site gets that in place of `join`."""
        self.open(list(sites), **job)
        futures = {
            name: in_thread(site, partial(tool or roundel.join, **self.place(name)))
            for name, site in sites.items()
        }
        for future in as_completed(futures.values(), timeout):
            future.result()
        results = {name: future.result() for name, future in futures.items()}
        if self.coordinator is not None:
            self.coordinator.finish()
        return results

    def script(self, text, name="train.py"):
        """Renamed into place, since a site that is starting may be reading it."""
        draft = self.folder / "draft"
        draft.write_text(textwrap.dedent(text))
        draft.rename(self.folder / name)
        return name

    def python(self, name, *argv):
        """Starts a process with the invite of site `name`."""
        if self.dir.name == f"site-{name}":
            self.dir = self.folder / "runs" / f"test-{name}"
        return self.start(sys.executable, *argv, env={"ROUNDEL_INVITE": f"{name}.invite"})

    def run(self, *argv, **job):
        """Starts `roundel run` with Python sites."""
        self.job(**{"mode": self.mode, "give_up": "5m", "linger": "2s"} | job)
        return self.start(ROUNDEL, "run", "job.yaml", "--dir", "run", "--", sys.executable, *argv)

    def rounds(self):
        return self.status(self.dir)["rounds"]

    def logs(self):
        return self.roundel("logs", self.dir).stdout
