"""Compares three strategies over three seeds. Further arguments go to `roundel simulate`, as in
`--set rounds=200`. Runs that are finished are not trained again."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

JOB = Path(__file__).with_name("job.yaml")
STRATEGIES = ["fedavg", "fedadam", "scaffold"]
SEEDS = [1, 2, 3]


def roundel(*words):
    done = subprocess.run(["roundel", *words], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def final_accuracy(strategy, seed):
    folder = f"runs/compare-{strategy}-{seed}"
    changes = ["--set", f"strategy={strategy}", "--set", f"seed={seed}", *sys.argv[1:]]
    roundel("simulate", JOB, "--dir", folder, *changes)
    rounds = json.loads(roundel("status", folder, "--json"))["rounds"]
    return [each["evaluation"]["accuracy"] for each in rounds if each["evaluation"]][-1]


print("strategy  " + "".join(f"seed {seed}  " for seed in SEEDS) + "mean    deviation")
for strategy in STRATEGIES:
    results = [final_accuracy(strategy, seed) for seed in SEEDS]
    figures = [*results, statistics.mean(results), statistics.stdev(results)]
    print(f"{strategy:10}" + "  ".join(f"{figure:.4f}" for figure in figures), flush=True)
