"""The demo with one site ten times slower: how soon rounds, and FedBuff, reach its accuracy.

Each site is held to a share of one core by pausing it, so that it stands for a machine of its own.
After each commit all are paused, with the clock, while the model is scored on all test images.
"""

import argparse
import contextlib
import gzip
import os
import re
import signal
import time
from pathlib import Path

from measure import Verdicts, scratch_lab

from harness import FASHION_MNIST, ROOT, ROUNDEL  # isort: skip

DEMO = (ROOT / "examples/fashion-mnist/job.yaml").read_text()
SITES = 4
SLOWER = 10
LOOK_S = 0.01


def descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            yield child
            yield from descendants(child)


def find_sites(pid):
    found = {}
    with contextlib.suppress(OSError):
        for child in descendants(pid):
            words = b"".join(
                Path(f"/proc/{child}/{f}").read_bytes() for f in ("cmdline", "environ")
            )
            if name := re.search(rb"site-\d+", words):
                found[name[0].decode()] = child
    return found


class Throttle:
    """Lets a process use `share` of a core, and save up for no more than a moment."""

    def __init__(self, pid, share):
        self.pid = pid
        self.share = share
        self.allowed_s = self.used_s()

    def used_s(self):
        tasks = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    def grant(self, seconds):
        used_s = self.used_s()
        self.allowed_s = min(self.allowed_s + seconds * self.share, used_s + self.share / 10)
        os.kill(self.pid, signal.SIGCONT if used_s < self.allowed_s else signal.SIGSTOP)


def accuracy_of(lab):
    labels = gzip.decompress((FASHION_MNIST / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    header, *rows = lab.roundel("predict", "run", "--data", FASHION_MNIST).stdout.splitlines()
    column = header.split(",").index("prediction")
    guesses = [int(row.split(",")[column]) for row in rows]
    return sum(guess == label for guess, label in zip(guesses, labels, strict=True)) / len(labels)


def race(lab, run, throttles, target):
    """Seconds of training until a committed model reaches the target."""
    elapsed_s, scored = 0, 0
    while run.running:
        began = time.monotonic()
        time.sleep(LOOK_S)
        committed = len(re.findall(r"^round +\d+/", run.output, re.MULTILINE))
        step_s = time.monotonic() - began
        elapsed_s += step_s
        for throttle in throttles:
            throttle.grant(step_s)
        if committed > scored:
            for throttle in throttles:
                os.kill(throttle.pid, signal.SIGSTOP)
            scored, accuracy = committed, accuracy_of(lab)
            print(f"  round {scored}: {accuracy:.2%} after {elapsed_s:.1f} s", flush=True)
            if accuracy >= target:
                return elapsed_s
    raise SystemExit(f"the run ended short of {target:.1%}:\n{run.output}")


def seconds_to_reach(job, options):
    job = job.replace("best: accuracy", "evaluate_every: 0\ndeadline: 30m")
    job = job.replace("rounds: 12", "rounds: 60")
    if options.steps:
        job = job.replace("  batch: 32", f"  batch: 32\n  steps: {options.steps}")
    with scratch_lab() as lab:
        (lab.folder / "job.yaml").write_text(job)
        run = lab.start(ROUNDEL, "run", "job.yaml", "--dir", "run")
        while not (lab.dir / "model.safetensors").exists():
            assert run.running, run.output
            time.sleep(LOOK_S)
        sites = find_sites(run.pid)
        assert len(sites) == SITES
        throttles = [
            Throttle(pid, options.share / (SLOWER if name == options.slow else 1))
            for name, pid in sites.items()
        ]
        try:
            return race(lab, run, throttles, options.target)
        finally:
            for pid in sites.values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=float, default=0.89, help="accuracy; the demo's is 0.89")
    parser.add_argument("--steps", type=int, help="of a site in a round; by default an epoch")
    parser.add_argument("--share", type=float, default=0.5, help="of a core, for a fast site")
    parser.add_argument("--slow", default="site-1", help="the slow site")
    parser.add_argument("--buffer", type=int, default=3)
    options = parser.parse_args()
    print("FedBuff")
    # A buffer holds less than a round's work, so the rate falls as much for each update.
    decay = f"lr_decay: {0.9 ** (options.buffer / SITES):.3f}"
    job = DEMO.replace("lr_decay: 0.9", decay) + f"async: {{buffer: {options.buffer}}}\n"
    buffered = seconds_to_reach(job, options)
    print("Rounds")
    waiting = seconds_to_reach(DEMO, options)
    verdicts = Verdicts()
    verdicts.note("to the accuracy with FedBuff", buffered, "s")
    verdicts.note("the same with rounds", waiting, "s")
    verdicts.at_most("FedBuff's time against that of rounds", buffered / waiting, 0.5, "times")
    verdicts.exit()


if __name__ == "__main__":
    main()
