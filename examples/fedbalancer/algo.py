"""FedBalancer's coordinator: FedAvg, and a loss threshold and a deadline by which sites choose
their samples."""

import numpy as np


def most_efficient(seconds):
    """The deadline with the most finishers per second."""
    seconds = np.sort(seconds)
    return seconds[np.argmax(np.arange(1, len(seconds) + 1) / seconds)]


class FedBalancer:
    def __init__(self, window=20, threshold_step=0.05, deadline_step=0.05):
        self.window = window
        self.steps = np.array([threshold_step, -deadline_step])

    def aggregate(self, model, updates, state):
        total = sum(update.examples for update in updates)
        means = dict.fromkeys(model, 0.0)
        for update in updates:
            for name in means:
                means[name] += update.examples / total * update.weights[name].astype("float64")
        model.update(means)

        told = {name: np.array([u.extra[name] for u in updates]) for name in updates[0].extra}
        one, every = most_efficient(told["epoch_s"]), most_efficient(told["round_s"])
        gain = told["loss_sum"].sum() / told["chosen"].sum() / state.get("deadline", every)
        gains = np.append(state.get("gains", []), gain)
        ratios = state.get("ratios", np.array([0.0, 1.0]))
        if len(gains) == 2 * self.window:
            before, gains = np.split(gains, 2)
            ratios = np.clip(ratios + self.steps * (1 if gains.sum() < before.sum() else -1), 0, 1)
        low, high = told["low"].min(), told["high"].mean()
        state.update(gains=gains, ratios=ratios, deadline=one + ratios[1] * (every - one))
        return {"threshold": low + ratios[0] * (high - low), "deadline": state["deadline"]}
