"""Simulated time to a fixed accuracy on unequal devices: random selection, Oort and FedBuff.

    python bench/time_to_accuracy.py [TARGET]

Each has 26 clients at work at a time and the same training; nothing is tuned. The target counts as
reached once the mean of five evaluations in a row is. The figures do not depend on the machine's
speed.
"""

import statistics
import sys

from measure import Verdicts, scratch_lab

from harness import FASHION_MNIST  # isort: skip

SEEDS = (1, 2, 3)
WINDOW = 5
ROUNDS_AT_A_TIME = 100
MOST_ROUNDS = 600
PHONES = {"speeds": "synthetic", "availability": "synthetic"}
ROUNDS = {"per_round": 20, "simulation": PHONES | {"overcommit": 1.3}}
METHODS = {
    "random": ROUNDS,
    "oort": ROUNDS | {"selector": "oort"},
    "fedbuff": {"async": {"buffer": 10, "concurrency": 26}, "simulation": PHONES},
}


def reach(target, seed, keys):
    """The simulated minutes and the included updates that it took, or None."""
    with scratch_lab() as lab:
        for rounds in range(ROUNDS_AT_A_TIME, MOST_ROUNDS + 1, ROUNDS_AT_A_TIME):
            partition = {"name": "dirichlet", "alpha": 0.3, "sizes": 200}
            lab.job(
                rounds=rounds,
                seed=seed,
                sites=2000,
                data={"path": str(FASHION_MNIST), "partition": partition},
                model={"layers": ["flatten", {"dense": 32}, "relu", {"dense": 10}]},
                train={"lr": 0.05, "batch": 20, "steps": 10},
                **keys,
            )
            lab.roundel("simulate", "job.yaml", "--dir", "run", timeout=1800)
            done = lab.status()["rounds"]
            scores = [entry["evaluation"]["accuracy"] for entry in done]
            for end in range(WINDOW, rounds + 1):
                if statistics.mean(scores[end - WINDOW : end]) >= target:
                    updates = sum(len(entry["included"]) for entry in done[:end])
                    return done[end - 1]["simulated_time"] / 60, updates
    return None


def main(target=0.78):
    print(f"Simulated minutes, and updates, to an accuracy of {target}, with seeds {SEEDS}")
    verdicts = Verdicts()
    for name, keys in METHODS.items():
        results = [reach(target, seed, keys) for seed in SEEDS]
        cells = ["never" if got is None else f"{got[0]:.1f} ({got[1]})" for got in results]
        mean = f"; mean {statistics.mean(got[0] for got in results):.1f}" if all(results) else ""
        print(f"{name}: {', '.join(cells)}{mean}", flush=True)
        if all(results):
            verdicts.note(f"{name}: simulated time", [got[0] for got in results], "min")
    verdicts.exit()


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
