"""Small runs in which one process meets one fault, and is then started again like any other."""

import contextlib
import copy
import hashlib
import re
import shutil
import sqlite3
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import PROGRAMS, PUPPET, ROUNDEL, Lab, finals, until

STRUCK = "saboteur: struck"
COORDINATOR = "coordinator"
SIDE_BY_SIDE = 6  # Trials mostly wait.
LINGER_S = 2


def sabotage(what=None, number=0, deed=0):
    """The environment for tests/programs/saboteur.c. Without `what` it only skips the syncs."""
    orders = {"SABOTAGE": f"{what} {number} {deed}"} if what else {}
    return {"LD_PRELOAD": str(PROGRAMS / "saboteur.so")} | orders


def counted(output):
    return int(re.search(r"saboteur: counted (\d+)", output)[1])


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Trial:
    """Two rounds with private state, evaluations and a best model."""

    def __init__(self, lab, sites, elements):
        self.lab = lab
        self.sites = sites
        self.settings = [f"elements={elements}", "noise=1", "state=1", "evaluate=1"]
        self.lives = {role: [] for role in (COORDINATOR, *sites)}
        self.victim = None
        self.left_behind = set()  # The model files that the coordinator has left as it died.

    def start(self, role, *settings, env=None):
        if role == COORDINATOR:
            process = self.lab.start(ROUNDEL, "serve", "job.yaml", "--dir", "run", env=env)
            until(lambda: "listening" in process.output or not process.running, "the coordinator")
        else:
            env = {"ROUNDEL_INVITE": f"{role}.invite"} | (env or {})
            process = self.lab.start(PUPPET, *self.settings, *settings, env=env)
        self.lives[role].append(process)
        return process

    def run(self, victim=COORDINATOR, env=None):
        for role in self.lives:
            process = self.start(role, env=env if role == victim else None)
            if role == victim:
                self.victim = process
        return self.finish()

    def restart(self, role):
        ended = self.lives[role][-1]
        assert ended is self.victim, f"{role} failed, though nothing was done to it"
        model = self.lab.dir / "model.safetensors"
        if role == COORDINATOR and model.exists():
            self.left_behind.add(sha256(model))
        self.start(role)  # The coordinator verifies the record and the models, or fails.

    def finish(self, timeout=90):
        """Runs to the end, as a service manager would, and returns all that must not differ."""
        deadline = time.monotonic() + timeout
        alone_since = None
        while True:
            codes = {role: lives[-1].popen.poll() for role, lives in self.lives.items()}
            if all(code == 0 for code in codes.values()):
                return self.outcome()
            assert time.monotonic() < deadline, "the run does not end"
            for role in (role for role, code in codes.items() if code):
                self.restart(role)
            # A site that missed the end needs the coordinator once more.
            alone_since = (alone_since or time.monotonic()) if codes[COORDINATOR] == 0 else None
            if alone_since and time.monotonic() > alone_since + LINGER_S + 1:
                self.start(COORDINATOR)
            time.sleep(0.04)

    def outcome(self):
        # Read directly, because thousands of trials would spend a fifth of their time on `status`.
        with contextlib.closing(sqlite3.connect(self.lab.dir / "run.db")) as record:
            assert record.execute("SELECT state FROM run").fetchall() == [("finished",)]
            models = [row[0] for row in record.execute("SELECT sha256 FROM round ORDER BY number")]
        assert sha256(self.lab.dir / "model.safetensors") == models[-1]
        assert self.left_behind <= set(models)
        ends = []
        for name in self.sites:
            said = "".join(life.output for life in self.lives[name])
            # Each round found the state that the one before it left, and the job's whole config.
            ends.append(sorted(set(re.findall(r"^(?:state|train) .*", said, re.MULTILINE))))
            ends.append(finals(said)[-1])
        return models, sha256(self.lab.dir / "best.safetensors"), ends

    def story(self):
        return "".join(
            f"--- {role}, exit status {life.popen.poll()}\n{life.output}"
            for role, lives in self.lives.items()
            for life in lives
        )


class Trials:
    """Gives each trial a copy of a new run. Each thread has its own, for the sake of the port."""

    def __init__(self, folder, sites=("a",), elements=4):
        self.folder = folder
        self.sites = sites
        self.elements = elements
        self.mine = threading.local()
        self.lock = threading.Lock()

    def template(self):
        if not hasattr(self.mine, "lab"):
            with self.lock:
                lab = self.mine.lab = Lab(Path(tempfile.mkdtemp(dir=self.folder)))
            lab.env |= sabotage()
            lab.job(
                rounds=2,
                sites=len(self.sites),
                quorum=len(self.sites),
                keep=1,
                linger=f"{LINGER_S}s",
                best={"metric": "distance", "goal": "min"},
                config={"a_name_that_outgrows_a_buffer": "and a value that does so too"},
            )
            for name in self.sites:
                lab.invite(name)
        return self.mine.lab

    @contextlib.contextmanager
    def open(self, name):
        lab = copy.copy(self.template())
        lab.folder = shutil.copytree(lab.folder, self.folder / name)
        lab.dir = lab.folder / "run"
        lab.processes = []
        trial = Trial(lab, self.sites, self.elements)
        try:
            yield trial
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}\n{trial.story()}") from error
        finally:
            lab.close()
        shutil.rmtree(lab.folder)


def side_by_side(work, cases):
    """Fails with every case that does, so that one run shows them all."""
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        futures = [pool.submit(work, case) for case in cases]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise AssertionError("\n\n".join(map(str, errors))) from errors[0]
    return [future.result() for future in futures]


def in_turn(attempt, count, stride):
    """Calls `attempt` for the first call, the second and so on, until one is not struck.

    `count` is how many calls an undisturbed run made; timing makes it vary a little.
    """
    numbers = range(1 + stride // 2, count + 1, stride)
    struck = side_by_side(attempt, numbers)
    assert sum(struck) >= len(numbers) / 2 > 0
    number = numbers[-1] + stride
    while attempt(number):
        number += stride
