"""Swarms in network namespaces: the bytes that a peer sends, a newcomer's download on throttled
links, and the time from a peer's death to the next commit. Name figures to measure only those."""

import contextlib
import sys
import time

from measure import Verdicts, scratch_lab, until
from namespaces import Network
from outcomes import MB, RESNET_50_BYTES, model
from swarms import Swarm


@contextlib.contextmanager
def swarm_of(founders, hosts, size, **keys):
    with Network() as network, scratch_lab() as lab:
        hosts = [network.host() for _ in range(hosts)]
        yield Swarm(lab, founders, model(size) | {"tensors": 320}, hosts, **keys)


def models_sent(peers):
    """In two rounds after the first, as the busiest peer's network device counts them."""
    with swarm_of(peers, peers, RESNET_50_BYTES, rounds=4) as swarm:
        swarm.found().allow(1)
        swarm.await_training(2, timeout=600)
        before = [host.sent_bytes() for host in swarm.hosts.values()]
        swarm.allow(3)
        swarm.await_training(4, timeout=600)
        after = [host.sent_bytes() for host in swarm.hosts.values()]
        swarm.finish(timeout=600)
        assert [len(names) for names in swarm.rounds(1, "included")] == [peers] * 4
        return max((b - a) / 2 / RESNET_50_BYTES for a, b in zip(before, after, strict=True))


def seconds_to_catch_up(sources):
    """From the newcomer's start until its folder has the model."""
    with swarm_of(sources, sources + 1, RESNET_50_BYTES, rounds=2) as swarm:
        swarm.found().allow(1)
        swarm.await_training(2)
        for number in swarm.founders:
            swarm.hosts[number].throttle(5 * MB)
        newcomer = sources + 1
        swarm.lab.invite(f"site-{newcomer}")
        start = time.monotonic()
        swarm.start(newcomer)
        until((swarm.dir(newcomer) / "model.safetensors").exists, "the model", 600)
        return time.monotonic() - start


def bytes_sent(verdicts):
    for peers in (4, 16):
        verdicts.at_most(
            f"sent in a round by the busiest of {peers}", models_sent(peers), 2.2, "models"
        )


def newcomer(verdicts):
    one = verdicts.note(
        "a newcomer's download from one peer at 5 MB/s", seconds_to_catch_up(1), "s"
    )
    three = verdicts.note("the same from three", seconds_to_catch_up(3), "s")
    verdicts.at_most("three sources against one", three / one, 0.5, "times")


def deaths(verdicts):
    with swarm_of(5, 5, RESNET_50_BYTES, rounds=4, linger="0s") as swarm:
        swarm.found().allow(1)
        for round, role in enumerate(("proposer", "reducer"), 2):
            seconds = swarm.kill_while_sending(role, round)
            verdicts.at_most(f"from a {role}'s death to the commit", seconds, 20, "s")
        swarm.finish(*swarm.running())


def main():
    figures = {"bytes": bytes_sent, "newcomer": newcomer, "deaths": deaths}
    if not set(sys.argv[1:]) <= figures.keys():
        sys.exit(f"usage: {sys.argv[0]} [{'] ['.join(figures)}]")
    verdicts = Verdicts()
    for name in sys.argv[1:] or figures:
        figures[name](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
