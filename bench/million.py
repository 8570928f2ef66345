"""What a million clients cost a simulation, beside 10,000, with 100 a round.

    python bench/million.py [ROUNDS]

The model is one dense layer and nothing is evaluated, so that training hides as little of the
simulator's own work as it can.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measure import WARM_UP_ROUNDS, Verdicts, memory_bytes, scratch_lab

from harness import FASHION_MNIST, ROUNDEL  # isort: skip

PHONES = {"speeds": "synthetic", "availability": "synthetic", "overcommit": 1.3}
CASES = {
    "random": {},
    "random, with devices": {"simulation": PHONES},
    "oort, with devices": {"simulation": PHONES, "selector": "oort"},
    "scaffold": {"strategy": "scaffold"},
}


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def simulate(clients, rounds, keys):
    """Seconds until round 1, peak bytes, and a later round's seconds and processor seconds."""
    with scratch_lab() as lab:
        lab.job(
            rounds=10**6,
            sites=clients,
            per_round=100,
            evaluate_every=0,
            data={"path": str(FASHION_MNIST), "partition": {"name": "dirichlet", "sizes": 200}},
            model={"layers": ["flatten", {"dense": 10}]},
            train={"lr": 0.05, "batch": 20, "steps": 10},
            **keys,
        )
        times, used = [time.monotonic()], [0]
        with subprocess.Popen(
            [ROUNDEL, "simulate", "job.yaml", "--dir", "run"],
            cwd=lab.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as process:
            try:
                while len(times) <= rounds:
                    assert process.stdout.readline().startswith("round")
                    times.append(time.monotonic())
                    used.append(processor_seconds(process.pid))
                peak = memory_bytes(process.pid, "VmHWM")
            finally:
                process.kill()
        assert all(len(entry["included"]) == 100 for entry in lab.status()["rounds"])
    timed = rounds - WARM_UP_ROUNDS
    wall, processor = ((marks[-1] - marks[WARM_UP_ROUNDS]) / timed for marks in (times, used))
    return times[1] - times[0], peak, wall, processor


def main(rounds=30):
    verdicts = Verdicts()
    for name, keys in CASES.items():
        runs = {10**4: [], 10**6: []}
        for clients in [*runs] * 3:
            runs[clients].append(simulate(clients, rounds, keys))
        few, many = ([*map(statistics.median, zip(*run, strict=True))] for run in runs.values())
        verdicts.note(f"{name}: a round of 10,000 clients", few[2] * 1000, "ms")
        verdicts.at_most(
            f"{name}: a round of a million, against it", many[2] / few[2], 1.5, "times"
        )
        verdicts.at_most(f"{name}: likewise in processor time", many[3] / few[3], 1.5, "times")
        verdicts.at_most(f"{name}: until round 1 is committed", many[0], 5, "s")
        verdicts.at_most(f"{name}: peak memory", many[1] / 2**20, 1024, "MiB")
    verdicts.exit()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
