"""Each strategy's rule once more, in NumPy, on a linear model whose last value is the bias.

A site has `examples` copies of one example and takes one step on each, so no order matters.
"""

from typing import NamedTuple

import numpy as np

RATE, MOMENTUM = 0.02, 0.5


class Data(NamedTuple):
    inputs: np.ndarray
    target: float
    examples: int

    def error(self, x):
        return x[:-1] @ self.inputs + x[-1] - self.target


def make_sites(names):
    rng = np.random.default_rng(7)
    exact = [rng.normal(size=12).astype(np.float32).astype(np.float64) / 2 for _ in names]
    return {name: Data(exact[i][1:], 4 * exact[i][0], 2 + i) for i, name in enumerate(names)}


def geometric_median(ys, p, iterations=100, tolerance=1e-6):
    z = p @ ys
    for _ in range(iterations):
        w = p / np.maximum(1e-6, np.linalg.norm(ys - z, axis=1))
        z, before = w @ ys / w.sum(), z
        if np.linalg.norm(z - before) <= tolerance:
            break
    return z


def krum(ys, p, f=1, k=1):
    distances = np.sort(((ys[:, None] - ys[None]) ** 2).sum(2))
    best = np.argsort(distances[:, 1 : len(ys) - f - 1].sum(1), kind="stable")[:k]
    return p[best] @ ys[best] / p[best].sum()


class Reference:
    def __init__(self, sites, x, name, **settings):
        self.sites, self.x, self.name, self.settings = sites, x, name, settings
        self.m, self.v, self.c, self.h = np.zeros((4, len(x)))
        self.own = {site: np.zeros(len(x)) for site in sites}

    def train(self, site):
        data, x, y, velocity = self.sites[site], self.x, self.x.copy(), 0
        for _ in range(data.examples):
            gradient = 2 * data.error(y) * np.append(data.inputs, 1)
            if self.name == "fedprox":
                gradient += self.settings["mu"] * (y - x)
            if self.name == "feddyn":
                gradient += self.settings["alpha"] * (y - x + self.own[site])
            velocity = MOMENTUM * velocity + gradient
            y -= RATE * velocity
            if self.name == "scaffold":
                y -= RATE * (self.c - self.own[site])
        return y

    def play(self, included):
        """One round, in which the updates of these sites count."""
        ys = np.array([self.train(site) for site in included])
        n = np.array([self.sites[site].examples for site in included])
        self.x = self.aggregate(included, ys, n)
        return self.x

    def aggregate(self, included, ys, n):
        name, get, x = self.name, self.settings.get, self.x
        p, d = n / n.sum(), ys - x
        mean = p @ d
        if name == "fedavgm":
            self.m = get("momentum", 0.9) * self.m + mean
            return x + get("lr", 1) * self.m
        if name in ("fedadam", "fedyogi", "fedadagrad"):
            b1, b2, v, square = get("beta1", 0.9), get("beta2", 0.99), self.v, mean**2
            self.m = b1 * self.m + (1 - b1) * mean
            self.v = {
                "fedadam": b2 * v + (1 - b2) * square,
                "fedyogi": v - (1 - b2) * square * np.sign(v - square),
                "fedadagrad": v + square,
            }[name]
            return x + get("lr", 0.01) * self.m / (np.sqrt(self.v) + get("tau", 1e-3))
        if name == "scaffold":
            dc = -self.c - d / (n[:, None] * RATE)
            for site, change in zip(included, dc, strict=True):
                self.own[site] += change
            self.c = self.c + len(ys) / len(self.sites) * dc.mean(0)
            return x + d.mean(0)
        if name == "feddyn":
            for site, change in zip(included, d, strict=True):
                self.own[site] += change
            self.h = self.h + d.sum(0) / len(self.sites)
            return ys.mean(0) + self.h
        if name == "fednova":
            a = (n - MOMENTUM * (1 - MOMENTUM**n) / (1 - MOMENTUM)) / (1 - MOMENTUM)
            return x + (p @ a) * ((p / a) @ d)
        if name == "qfedavg":
            q, smooth = get("q", 0.2), 1 / RATE
            loss = np.array([self.sites[site].error(x) ** 2 for site in included]) + 1e-10
            bound = q * loss ** (q - 1) * smooth**2 * (d**2).sum(1) + smooth * loss**q
            return x + (loss**q * smooth) @ d / bound.sum()
        if name == "median":
            return np.median(ys, 0)
        if name == "trimmed_mean":
            cut = int(get("beta", 0.2) * len(ys))
            return np.sort(ys, 0)[cut : len(ys) - cut].mean(0)
        if name in ("geomedian", "krum"):
            return (krum if name == "krum" else geometric_median)(ys, p, **self.settings)
        assert name == "fedprox"
        return x + mean
