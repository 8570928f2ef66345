"""The Fashion-MNIST table of Flower's niid_bench baseline, by `roundel simulate`.

    python bench/niid.py [--dir DIR] [--workers N] [CELL ...]

A cell is PARTITION/STRATEGY, such as dirichlet/scaffold; the default is all eight. Each is a run in
DIR, so the same command goes on after an interruption, and `--show` prints what there is so far.
A figure is the best round's accuracy on the 10,000 test images, and must come within one point of
the published one.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

from measure import Verdicts

from harness import FASHION_MNIST, ROUNDEL  # isort: skip

ROUNDS = 50
PARTITIONS = {"iid": {"name": "iid"}, "dirichlet": {"name": "dirichlet", "alpha": 0.5}}
CREDIT = "baselines/niid_bench of Flower (Flower Labs), which follows NIID-Bench"
PUBLISHED = {
    "iid/fedavg": (89.23, 0.45),
    "iid/scaffold": (89.33, 0.27),
    "iid/fedprox": (89.42, 0.09),
    "iid/fednova": (89.36, 0.09),
    "dirichlet/fedavg": (88.09, 0.29),
    "dirichlet/scaffold": (88.44, 0.25),
    "dirichlet/fedprox": (88.15, 0.42),
    "dirichlet/fednova": (88.22, 0.12),
}
CNN = [
    *({"conv": {"channels": 6, "kernel": 5}}, "relu", {"max_pool": 2}),
    *({"conv": {"channels": 16, "kernel": 5}}, "relu", {"max_pool": 2}),
    *("flatten", {"dense": 120}, "relu", {"dense": 84}, "relu", {"dense": 10}),
]


def job_of(cell, rounds):
    partition, strategy = cell.split("/")
    return {
        "name": f"{partition}-{strategy}",
        "rounds": rounds,
        "seed": 42,
        "sites": 10,
        "strategy": {"name": strategy},
        "data": {"path": str(FASHION_MNIST), "partition": PARTITIONS[partition]},
        "model": {"layers": CNN},
        "train": {
            "optimizer": {"name": "sgd", "momentum": 0.9},
            "lr": 0.01,
            "weight_decay": 0.00001,
            "batch": 64,
            "epochs": 10,
        },
        "optimizer_state": "reset",
    }


def accuracies(run):
    """Of each round that has been evaluated, in percent."""
    if not (run / "roundel-run").exists():
        return []
    status = subprocess.check_output([ROUNDEL, "status", run, "--json", "--rounds", "all"])
    rounds = json.loads(status)["rounds"]
    return [100 * entry["evaluation"]["accuracy"] for entry in rounds if entry.get("evaluation")]


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def simulate(cell, run, options):
    job = run.with_suffix(".yaml")
    job.write_text(json.dumps(job_of(cell, options.rounds), indent=2))
    workers = ["--workers", options.workers] if options.workers else []
    before = children_seconds()
    if subprocess.call([ROUNDEL, "simulate", job, "--dir", run, *workers], stdout=sys.stderr):
        sys.exit(f"{cell} did not finish; the same command goes on with it")
    print(f"{cell}: {children_seconds() - before:.0f} s of processor time", file=sys.stderr)


def show(runs):
    """Prints the table, and judges the cells that are complete."""
    verdicts = Verdicts()
    scores = {cell: accuracies(run) for cell, run in runs.items()}
    print("| Partition | Strategy | Roundel | Published |\n|---|---|---|---|")
    for cell, (mean, spread) in PUBLISHED.items():
        ours = f"{max(scores[cell]):.2f}" if scores[cell] else "not run"
        if 0 < len(scores[cell]) < ROUNDS:
            ours += f" after {len(scores[cell])} of {ROUNDS} rounds"
        print(f"| {cell.replace('/', ' | ')} | {ours} | {mean:.2f} ± {spread:.2f} |")
    print(f"\nPublished in {CREDIT}.\n")
    for cell, (mean, _) in PUBLISHED.items():
        if len(scores[cell]) >= ROUNDS:
            gap = abs(max(scores[cell]) - mean)
            verdicts.at_most(f"{cell}, distance from the published figure", gap, 1, "points")
    verdicts.exit()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", metavar="CELL", help=", ".join(PUBLISHED))
    parser.add_argument("--dir", type=Path, default=Path("runs/niid"))
    parser.add_argument("--workers")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="stop early, for now")
    parser.add_argument("--show", action="store_true", help="run nothing")
    options = parser.parse_args()
    if unknown := set(options.cells) - set(PUBLISHED):
        parser.error(f"no cell {', '.join(sorted(unknown))}; choose from {', '.join(PUBLISHED)}")
    if not 1 <= options.rounds <= ROUNDS:
        parser.error(f"--rounds must be from 1 to {ROUNDS}")
    runs = {cell: options.dir / cell.replace("/", "-") for cell in PUBLISHED}
    for cell in [] if options.show else options.cells or PUBLISHED:
        if len(accuracies(runs[cell])) < options.rounds:
            options.dir.mkdir(parents=True, exist_ok=True)
            simulate(cell, runs[cell], options)
    show(runs)


if __name__ == "__main__":
    main()
