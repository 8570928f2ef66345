"""What the benchmarks share: timing a real federation from outside, and judging figures."""

import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "system"))

from harness import PROGRAMS, PUPPET, ROUNDEL, Lab, until

__all__ = ["PROGRAMS", "PUPPET", "Verdicts", "federate", "memory_bytes", "scratch_lab", "until"]

WARM_UP_ROUNDS = 2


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
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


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
    """Prints each figure beside its target. The exit status is 1 if any is missed."""

    def __init__(self):
        self.missed = False

    def at_most(self, what, value, target, unit):
        self.missed |= value > target
        verdict = "MISSED" if value > target else "ok"
        print(f"{what}: {value:.3g} {unit} (at most {target:g}: {verdict})", flush=True)

    def at_least(self, what, value, target, unit):
        self.missed |= value < target
        verdict = "MISSED" if value < target else "ok"
        print(f"{what}: {value:.3g} {unit} (at least {target:g}: {verdict})", flush=True)

    def exit(self):
        sys.exit(self.missed)
