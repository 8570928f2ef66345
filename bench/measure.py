"""What the benchmarks share: timing a real federation from outside, and judging figures."""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import report

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "system"))

from harness import PROGRAMS, PUPPET, ROUNDEL, Lab, until

__all__ = ["PROGRAMS", "PUPPET", "ROUNDEL", "until"]

WARM_UP_ROUNDS = 2
ELEMENTS = 25_557_032  # As many as ResNet-50 has parameters.
TENSORS = 320
MODEL_BYTES = 4 * ELEMENTS
C_SITE = [PUPPET, f"elements={ELEMENTS}", f"tensors={TENSORS}", "start=1", "add=0", "quiet=1"]

# As Ctrl-C does, so that no process or scratch folder is left behind.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextlib.contextmanager
def scratch_lab():
    """In /var/tmp, because /tmp may be memory, where a commit's fsync would cost nothing."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        lab = Lab(Path(folder))
        try:
            yield lab
        finally:
            lab.close()


def memory_bytes(pid, field):
    """VmRSS or VmHWM of a process; 0 once it has exited."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def is_busy():
    """Whether others use more than a quarter of a core."""

    def busy_seconds():
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    before = busy_seconds()
    time.sleep(0.5)
    return busy_seconds() - before > 0.5 / 4


def family(pid):
    """A process and all below it."""
    found = [pid]
    for parent in found:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for task in Path(f"/proc/{parent}/task").iterdir():
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    found += map(int, (task / "children").read_text().split())
    return found


@dataclass
class Federation:
    seconds: list  # From each commit to the next, after the warm-up.
    peak_bytes: int  # The coordinator's.
    resident_bytes: list  # The coordinator's, after each round.
    descriptors: list  # Likewise.
    blobs: int  # On disk at the end.
    log: str
    site_output: str  # The first site's.

    @property
    def median(self):
        return statistics.median(self.seconds)


def federate(command, sites, rounds, **keys):
    """Runs `serve` and `sites` copies of `command`; fails unless every round includes them all."""
    with scratch_lab() as lab:
        lab.job(rounds=rounds, sites=sites, **keys)
        invites = [lab.invite(f"site-{index + 1}") for index in range(sites)]
        times, resident, descriptors, peak = [], [], [], 0
        with (
            (lab.folder / "serve.log").open("w+") as log,
            subprocess.Popen(
                [ROUNDEL, "serve", "job.yaml", "--dir", "run"],
                cwd=lab.folder,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            ) as server,
            contextlib.ExitStack() as on_failure,
        ):
            on_failure.callback(server.kill)
            processes = [lab.start(*command, env={"ROUNDEL_INVITE": path}) for path in invites]
            for line in server.stdout:
                if line.startswith("round"):
                    times.append(time.monotonic())
                    resident.append(memory_bytes(server.pid, "VmRSS"))
                    descriptors.append(len(list(Path(f"/proc/{server.pid}/fd").iterdir())))
                    peak = max(peak, memory_bytes(server.pid, "VmHWM"))
            assert server.wait() == 0
            log.seek(0)
            said = log.read()
        outputs = [process.finish() for process in processes]
        assert [len(entry["included"]) for entry in lab.status()["rounds"]] == [sites] * rounds
        seconds = [after - before for before, after in pairwise(times[WARM_UP_ROUNDS - 1 :])]
        blobs = len(list((lab.dir / "blobs").iterdir()))
        return Federation(seconds, peak, resident, descriptors, blobs, said, outputs[0])


class Verdicts:
    """Prints each figure beside its target, and hands them all to scripts/bench at the exit.

    A figure is a number, or a list of samples that stands for its median. Each call returns it.
    """

    def __init__(self):
        self.figures = []
        self.versions = {}  # Of the rivals.

    def note(self, what, value, unit, **verdict):
        samples = value if isinstance(value, list) else [value]
        figure = {"what": what.strip(), "value": float(statistics.median(samples)), "unit": unit}
        if len(samples) > 1:
            figure |= {"low": min(samples), "high": max(samples), "samples": len(samples)}
        self.figures.append(figure | verdict)
        who = f" ({verdict['who']})" if "who" in verdict else ""
        target = report.target(figure | verdict)
        print(f"{what}{who}: {report.amount(figure)}{target and '. '}{target}", flush=True)
        return figure["value"]

    def at_most(self, what, value, target, unit):
        return self.note(what, value, unit, at_most=target)

    def at_least(self, what, value, target, unit):
        return self.note(what, value, unit, at_least=target)

    def exit(self):
        """With status 1 if a target is missed."""
        if path := os.environ.get("ROUNDEL_BENCH_RESULT"):
            result = {"versions": self.versions, "figures": self.figures}
            Path(path).write_text(json.dumps(result, default=float))
        sys.exit(any(map(report.is_missed, self.figures)))
