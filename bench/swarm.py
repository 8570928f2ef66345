"""A round of 4 peers with a 102 MB model, beside hivemind's averager and gloo's all-reduce.

All three run in a network namespace that has nothing but a loopback device.
"""

import json
import time
from itertools import pairwise

import numpy as np
import rivals
from measure import ELEMENTS, TENSORS, WARM_UP_ROUNDS, Verdicts, scratch_lab
from namespaces import Namespace
from safetensors.numpy import load_file
from swarms import Swarm

PEERS = 4
ROUNDS = 6
TURNS = 2
STRIDE = 10_000
RIVAL = rivals.FOLDER / "averagers.py"


def check(path):
    """Peer n has added n to every STRIDEth value in each round."""
    tensors = load_file(path)
    expected = np.zeros(ELEMENTS, np.float32)
    expected[::STRIDE] = (ROUNDS + 1) * (PEERS + 1) / 2
    actual = np.concatenate([tensors[f"t{index}"] for index in range(TENSORS)])
    assert np.array_equal(actual, expected), "a wrong mean"


def roundel(island):
    """From the moment that the last peer holds one committed model to that of the next."""
    with scratch_lab() as lab:
        # The rivals do not train either. Changing a few values makes every slice and shard new.
        settings = {"elements": ELEMENTS, "tensors": TENSORS, "stride": STRIDE}
        swarm = Swarm(lab, PEERS, settings, prefix=island.prefix, rounds=ROUNDS + 1)
        swarm.allow(ROUNDS + 1)
        for number in swarm.founders:
            swarm.start(number, add=number)
        times = []
        for number in range(1, ROUNDS + 2):
            swarm.await_training(number)
            times.append(time.monotonic())
        swarm.finish()
        assert [len(names) for names in swarm.rounds(1, "included")] == [PEERS] * (ROUNDS + 1)
        check(swarm.dir(1) / "model.safetensors")
        return {"Roundel": [after - before for before, after in pairwise(times)]}


def rival(island, python, kind):
    with scratch_lab() as lab:
        sizes = (PEERS, ELEMENTS, TENSORS, ROUNDS)
        env = {"GLOO_SOCKET_IFNAME": "lo"}
        peers = [
            lab.start(*island.prefix, python, RIVAL, kind, lab.folder, rank, *sizes, env=env)
            for rank in range(PEERS)
        ]
        for peer in peers:
            peer.finish(timeout=900)
        seconds = json.loads((lab.folder / f"{kind}.json").read_text())
        return {f"{kind}, {what}": values for what, values in seconds.items()}


def main():
    python = rivals.python("hivemind")
    island = Namespace()
    island.ip("link set lo up")
    seconds = {}
    for _ in range(TURNS):
        turn = roundel(island) | rival(island, python, "hivemind") | rival(island, python, "gloo")
        for what, values in turn.items():
            seconds.setdefault(what, []).extend(values[WARM_UP_ROUNDS:])
    island.close()
    verdicts = Verdicts()
    verdicts.versions = rivals.versions("hivemind")
    medians = {what: verdicts.note(what, values, "s") for what, values in seconds.items()}
    fastest = min(median for what, median in medians.items() if what.startswith("hivemind"))
    verdicts.at_most(
        "Roundel against hivemind's faster", medians["Roundel"] / fastest, 0.5, "times"
    )
    verdicts.exit()


if __name__ == "__main__":
    main()
