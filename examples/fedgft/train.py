"""FedGFT's site: logistic regression whose loss has a penalty for favouring one of two groups."""

import numpy as np
import roundel

BATCH = 50


def make_data(site):
    """Made-up applicants. The first input gives the group away, and the labels favour group 0."""
    random = np.random.default_rng(site)
    count = 200 * (site + 2)
    group = random.random(count) < (0.3, 0.5, 0.6)[site % 3]
    x = random.normal(size=(count, 4))
    x[:, 0] -= 2 * group - 1
    x[:, -1] = 1
    return x, x @ [0.7, 1.5, -1, 0] + random.logistic(size=count) / 2 > 0, group


def predict(x):
    return 1 / (1 + np.exp(-x @ model["weight"]))


def members(y, group, fairness):
    """Who counts for group 0 and for group 1."""
    counts = y if fairness == "EOP" else np.ones_like(y)
    return counts & ~group, counts & group


def train(rnd):
    x, y, group = make_data(rnd.index)
    in0, in1 = members(y, group, rnd.config["fairness"])
    shared = {"share0": 1, "share1": 1, "bias": 0} | rnd.extra
    part_in_bias = in0 / shared["share0"] - in1 / shared["share1"]
    gamma = 2 * abs(shared["bias"]) if rnd.config["gamma"] == "auto" else rnd.config["gamma"]
    pull = gamma * (np.sign(shared["bias"]) if rnd.config["reg"] == "id" else shared["bias"])
    for start in range(0, len(x), BATCH):
        rows = slice(start, start + BATCH)
        p = predict(x[rows])
        slope = p - y[rows] + pull * part_in_bias[rows] * p * (1 - p)
        model["weight"] -= rnd.config["lr"] * slope @ x[rows] / len(p)
    extra = {
        "share0": max(in0.mean(), 1e-8),
        "share1": max(in1.mean(), 1e-8),
        "bias": np.mean(part_in_bias * predict(x)),
    }
    rnd.submit(examples=len(x), extra=extra)


def test(rnd):
    x, y, group = make_data(rnd.index)
    in0, in1 = members(y, group, rnd.config["fairness"])
    p = predict(x)
    return len(x), {"accuracy": np.mean((p > 0.5) == y), "gap": p[in0].mean() - p[in1].mean()}


model = {"weight": np.zeros(4)}

if __name__ == "__main__":
    with roundel.join(model, evaluate=test) as site:
        for rnd in site.rounds():
            train(rnd)
