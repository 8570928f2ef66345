"""Client updates a second: `roundel simulate` beside a plain PyTorch loop and Apple's pfl.

    python bench/simulator.py [--pfl PYTHON] [--rounds N] [--turns N] [mlp] [cnn]

1,000 clients of 200 Fashion-MNIST images, 100 a round, each taking 10 steps of 20 with plain SGD.
Nobody evaluates, and start-up and the first round are left out. The contenders take turns on the
same cores. pfl is installed on first use, unless PYTHON names an environment that has it.
"""

import argparse
import contextlib
import importlib.metadata
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path

import rivals
from measure import Verdicts, is_busy, scratch_lab
from namespaces import Namespace
from niid import CNN

from harness import FASHION_MNIST, ROUNDEL  # isort: skip

CORES = len(os.sched_getaffinity(0))
PER_ROUND = 100
CLIENTS = Path(__file__).with_name("simulator_clients.py")
MLP = ["flatten", {"dense": 200}, "relu", {"dense": 200}, "relu", {"dense": 10}]
NETWORKS = {"mlp": (MLP, 3), "cnn": (CNN, 5)}  # With the built-in trainer's target.
BUILT_IN = "Roundel, built-in trainer"
SCRIPT = "Roundel, PyTorch clients"
LOOPS = ("PyTorch loop, processes", "PyTorch loop, threads")


@dataclass
class Round:
    seconds: float
    processor_seconds: float


def processor_seconds(pid):
    """Of a process and all below it, so far."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return 0
    seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for task in tasks:
        try:
            seconds += sum(map(processor_seconds, (task / "children").read_text().split()))
        except OSError:
            continue
    return seconds


def watch(lab, commands, rounds):
    """Times the rounds between the first and the last, by what the first command prints."""
    env = lab.env | {"GLOO_SOCKET_IFNAME": "lo"}
    others = [lab.start(*command, env=env) for command in commands[1:]]
    marks, lines = [], []
    patience = ("timeout", "--foreground", 120 + 30 * rounds)
    with subprocess.Popen(
        [str(word) for word in (*patience, *commands[0])],
        cwd=lab.folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as first:
        for line in first.stdout:
            lines.append(line)
            if re.match(rf"round +\d+/{rounds}\b", line):
                now = time.monotonic()
                marks.append((now, sum(processor_seconds(one.pid) for one in (first, *others))))
    assert first.returncode == 0 and len(marks) == rounds, (first.returncode, "".join(lines))
    for other in others:
        other.finish()
    return [Round(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(marks[:-1])]


def simulate(network, rounds, script):
    with scratch_lab() as lab:
        trainer = {
            "model": {"layers": NETWORKS[network][0]},
            "train": {"lr": 0.05, "batch": 20, "steps": 10},
        }
        lab.job(
            rounds=rounds,
            sites=1000,
            per_round=PER_ROUND,
            evaluate_every=0,
            data={"path": str(FASHION_MNIST), "partition": {"name": "iid", "sizes": 200}},
            **({} if script else trainer),
        )
        command = [ROUNDEL, "simulate", "job.yaml", "--dir", "run", "--workers", CORES]
        if script:
            command += ["--", sys.executable, CLIENTS, "roundel", network, FASHION_MNIST]
        timed = watch(lab, [command], rounds)
        assert [len(entry["included"]) for entry in lab.status()["rounds"]] == [PER_ROUND] * rounds
        return timed


def loop(network, rounds, processes, threads):
    """OpenMP's threads spin for each other, which on a busy machine makes a round take minutes."""
    with scratch_lab() as lab:
        if threads > 1 and is_busy():
            print("The machine is busy, so PyTorch's threads sleep while they wait.", flush=True)
            lab.env["OMP_WAIT_POLICY"] = "passive"
        words = ("loop", network, FASHION_MNIST, rounds, processes, threads)
        return watch(lab, [[sys.executable, CLIENTS, *words]], rounds)


def pfl(network, rounds, python):
    """A process for each core, joined by gloo in a network namespace that has only loopback."""
    with scratch_lab() as lab, contextlib.closing(Namespace()) as island:
        island.ip("link set lo up")
        addresses = ",".join(f"127.0.0.1:{8000 + rank}" for rank in range(CORES))
        prefix = [*island.prefix, "env", f"PFL_WORKER_ADDRESSES={addresses}"]
        command = [python, CLIENTS, "pfl", network, FASHION_MNIST, rounds]
        ranks = [[*prefix, f"PFL_WORKER_RANK={rank}", *command] for rank in range(CORES)]
        return watch(lab, ranks, rounds)


def mean_round(rounds):
    """Roundel prints its rounds twenty times a second, too seldom to time a single short one."""
    return Round(*map(statistics.mean, zip(*map(astuple, rounds), strict=True)))


def compare(network, options, verdicts):
    rounds = options.rounds + 2
    contenders = {
        BUILT_IN: lambda: simulate(network, 3 * options.rounds + 2, script=False),
        LOOPS[0]: lambda: loop(network, rounds, CORES, 1),
        SCRIPT: lambda: simulate(network, rounds, script=True),
        LOOPS[1]: lambda: loop(network, rounds, 1, CORES),
        "pfl": lambda: pfl(network, rounds, options.pfl.absolute()),
    }
    timed = {name: [] for name in contenders}
    for _ in range(options.turns):
        for name, run in contenders.items():
            timed[name].append(mean_round(run()))
    by_clock, by_processor = {}, {}
    for name, done in timed.items():
        rates = [PER_ROUND / one.seconds for one in done]
        by_clock[name] = verdicts.note(f"{name}: {network.upper()}", rates, "updates/s")
        by_processor[name] = PER_ROUND / statistics.mean(one.processor_seconds for one in done)
    for name, target in ((BUILT_IN, NETWORKS[network][1]), (SCRIPT, 0.9)):
        clock, processor = (
            rates[name] / max(rates[rival] for rival in LOOPS) for rates in (by_clock, by_processor)
        )
        row, column = f"{name}, against the best loop", network.upper()
        verdicts.at_least(f"{row}: {column}", clock, target, "times")
        verdicts.note(f"{row}, in processor time: {column}", processor, "times")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", metavar="mlp|cnn")
    parser.add_argument("--pfl", type=Path, metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=5, help="timed in each turn")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if set(options.networks) - set(NETWORKS) or min(options.rounds, options.turns) < 1:
        parser.error("the networks are mlp and cnn, and rounds and turns are at least 1")
    verdicts = Verdicts()
    verdicts.versions["torch"] = importlib.metadata.version("torch")
    if options.pfl is None:
        options.pfl = rivals.python("pfl")
        verdicts.versions["pfl"] = rivals.versions("pfl")["pfl"]
    for network in options.networks or NETWORKS:
        compare(network, options, verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
