"""FedGFT's coordinator: FedAvg, and the whole federation's bias for the sites' penalty."""


class FedGFT:
    def aggregate(self, model, updates, state):
        total = sum(update.examples for update in updates)
        means = dict.fromkeys(model, 0.0)
        fairness = dict.fromkeys(["share0", "share1", "bias"], 0.0)
        for update in updates:
            share = update.examples / total
            for name in means:
                means[name] += share * update.weights[name].astype("float64")
            for name in fairness:
                fairness[name] += share * update.extra[name]
        model.update(means)
        return fairness  # The next round's rnd.extra, which is committed with the model.
