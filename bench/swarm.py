"""A round of 4 peers with a 102 MB model, beside hivemind's averager and gloo's all-reduce.

The argument is the Python of an environment that has hivemind; see docs/benchmarks.md. All three
run in a network namespace that has nothing but a loopback device.
"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

from measure import WARM_UP_ROUNDS, Verdicts, scratch_lab
from namespaces import Namespace
from round import ELEMENTS, TENSORS, describe
from swarms import Swarm

PEERS = 4
ROUNDS = 6
TURNS = 2
RIVAL = Path(__file__).with_name("swarm_rival.py")


def roundel(island):
    """From the moment that the last peer holds one committed model to that of the next."""
    with scratch_lab() as lab:
        # The rivals do not train either. Changing a few values makes every slice and shard new.
        settings = {"elements": ELEMENTS, "tensors": TENSORS, "stride": 10_000}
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
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    python = Path(sys.argv[1]).absolute()
    island = Namespace()
    island.ip("link set lo up")
    seconds = {}
    for _ in range(TURNS):
        turn = roundel(island) | rival(island, python, "hivemind") | rival(island, python, "gloo")
        for what, values in turn.items():
            seconds.setdefault(what, []).extend(values[WARM_UP_ROUNDS:])
    island.close()
    medians = {what: describe(what, values) for what, values in seconds.items()}
    verdicts = Verdicts()
    for what in ("hivemind, with matchmaking", "hivemind, averaging alone"):
        verdicts.at_most(f"round against {what}", medians["Roundel"] / medians[what], 0.5, "times")
    verdicts.exit()


if __name__ == "__main__":
    main()
