"""FedBalancer's site: one that is too slow for the deadline trains on its hardest samples."""

import numpy as np
import roundel


def make_data(site):
    random = np.random.default_rng(site)
    x = random.normal(size=(400, 8))
    return x, x @ np.linspace(-2, 2, 8) + random.logistic(size=len(x)) > 0


def losses_of(x, y):
    return np.logaddexp(0, np.where(y, -1, 1) * (x @ model["weight"]))


def choose(losses, fitting, threshold, share_above, random):
    """The rows to train on, if only `fitting` of them fit the deadline."""
    if fitting >= len(losses):
        return np.arange(len(losses))
    above, below = np.flatnonzero(losses >= threshold), np.flatnonzero(losses < threshold)
    count = max(fitting, len(above), 1)
    hard = random.permutation(above)[: round(count * share_above)]
    return np.concatenate([hard, random.permutation(below)[: count - len(hard)]])


def train(rnd):
    x, y = make_data(rnd.index)
    epochs = rnd.config["epochs"]
    # A real site would time its last epoch. A given speed makes the example repeat exactly.
    epoch_s = len(x) * rnd.config["sample_ms"][rnd.index] / 1000
    if "losses" not in rnd.state:
        rnd.state["losses"] = losses_of(x, y)
    losses, rows = rnd.state["losses"], np.arange(len(x))
    if rnd.extra:
        fitting = int(rnd.extra["deadline"] / (epochs * epoch_s) * len(x))
        random = np.random.default_rng(rnd.seed)
        rows = choose(losses, fitting, rnd.extra["threshold"], rnd.config["share_above"], random)
    for _ in range(epochs):
        error = 1 / (1 + np.exp(-x[rows] @ model["weight"])) - y[rows]
        model["weight"] -= rnd.config["lr"] * error @ x[rows] / len(rows)
    losses[rows] = losses_of(x[rows], y[rows])
    extra = {
        "low": losses.min(),
        "high": np.percentile(losses, 80),
        "loss_sum": losses[rows].sum(),
        "chosen": len(rows),
        "epoch_s": epoch_s,
        "round_s": epochs * epoch_s,
    }
    rnd.submit(examples=len(rows), metrics={"share": len(rows) / len(x)}, extra=extra)


def test(rnd):
    x, y = make_data(rnd.index)
    return len(x), {"accuracy": np.mean((x @ model["weight"] > 0) == y)}


model = {"weight": np.zeros(8)}

if __name__ == "__main__":
    with roundel.join(model, evaluate=test) as site:
        for rnd in site.rounds():
            train(rnd)
