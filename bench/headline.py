"""The headline figures: rounds over TLS with Python sites that do no training, beside rivals."""

import argparse
import statistics
from collections import defaultdict

import contenders
import rivals
from contenders import Work
from measure import Verdicts
from namespaces import Network
from workload import size_bytes

OURS = "Roundel"
FLOOR = "Bare TLS"
STREAMS = "Flower, start_server"
SUPERLINK = "Flower, SuperLink"
FLARE = "NVIDIA FLARE"
CONTENDERS = {
    OURS: contenders.roundel,
    FLOOR: contenders.bare_tls,
    STREAMS: contenders.flower_streams,
    SUPERLINK: contenders.flower_superlink,
    FLARE: contenders.flare,
}
BATCH = 20
LINK_BYTES_PER_S = 100_000_000 // 8
LINK_ONE_WAY_MS = 50


def race(options, sites, model, plan):
    """`plan` has each contender's turns and timed rounds. Returns its timings, one a turn."""
    timings = defaultdict(list)
    for turn in range(options.turns or max(turns for turns, _ in plan.values())):
        for who, (turns, rounds) in plan.items():
            if who in options.contenders and turn < (options.turns or turns):
                timings[who].append(CONTENDERS[who](options.work(model, sites, rounds)))
    return timings


def rounds_of(timings):
    """Many rounds are averaged in batches, as a line can reach us milliseconds late."""
    batch = BATCH if len(timings[0].seconds) >= BATCH else 1
    return [
        statistics.mean(timing.seconds[at : at + batch])
        for timing in timings
        for at in range(0, len(timing.seconds), batch)
    ]


def against_flower(verdicts, what, seconds, target, aim):
    if theirs := [seconds[who] for who in (STREAMS, SUPERLINK) if who in seconds]:
        verdicts.versions |= {"Flower": rivals.versions("flower")["flwr"]}
        ratio = min(theirs) / seconds[OURS]
        verdicts.note(f"{what}, against Flower", ratio, "times as fast", at_least=target, aim=aim)
    if FLARE in seconds:
        verdicts.versions |= {FLARE: rivals.versions("flare")["nvflare"]}


def resnet_round(verdicts, options):
    plan = {OURS: (3, 4), FLOOR: (3, 4), STREAMS: (2, 2), SUPERLINK: (1, 2), FLARE: (2, 2)}
    timings = race(options, 8, "resnet50", plan)
    what = "a round of 8 sites, ResNet-50"
    seconds = {who: verdicts.note(what, rounds_of(t), "s", who=who) for who, t in timings.items()}
    for who in timings:
        if who != FLOOR:
            peaks = [timing.peak_bytes / 1e6 for timing in timings[who]]
            verdicts.note("the server's peak memory in it", peaks, "MB", who=who)
    against_flower(verdicts, what, seconds, 5, aim=10)
    ratio = seconds[OURS] / seconds[FLOOR]
    verdicts.note(f"{what}, against bare TLS", ratio, "times as long", at_most=1.75, aim=1.2)


def memory(verdicts, options):
    peaks = []
    for sites in 8, 32:
        work = options.work("resnet50", sites, 1)
        peaks.append(contenders.roundel(work).peak_bytes / size_bytes(work.model))
        what = f"the coordinator's peak memory, {sites} sites"
        verdicts.note(what, peaks[-1], "models", at_most=3, aim=1.5)
    verdicts.at_most("its memory's rise from 8 sites to 32", peaks[1] - peaks[0], 1, "models")


def small_round(verdicts, options):
    plan = {OURS: (3, 100), STREAMS: (3, 100), SUPERLINK: (1, 2), FLARE: (1, 10)}
    timings = race(options, 8, "10kB", plan)
    what = "a round of 8 sites, 10 kB"
    seconds = {who: verdicts.note(what, rounds_of(t), "s", who=who) for who, t in timings.items()}
    against_flower(verdicts, what, seconds, 1, aim=3)
    what = "from the command to the end of round 1"
    starts = {who: [timing.first_s for timing in turns] for who, turns in timings.items()}
    seconds = {who: verdicts.note(what, samples, "s", who=who) for who, samples in starts.items()}
    against_flower(verdicts, what, seconds, 3, aim=10)


def large_round(verdicts, options):
    """ResNet-50 runs before and after, so that a drift of the machine's speed cancels."""
    usual, large = options.work("resnet50", 4, 4), options.work("2GB", 4, 2)
    before, between, after = map(contenders.roundel, (usual, large, usual))
    usual_s = verdicts.note("a round of 4 sites, ResNet-50", rounds_of([before, after]), "s")
    large_s = verdicts.note("a round of 4 sites, 2 GB", between.seconds, "s")
    ratio = (large_s / size_bytes(large.model)) / (usual_s / size_bytes(usual.model))
    what = "a byte of a 2 GB model against one of ResNet-50, 4 sites"
    verdicts.note(what, ratio, "times as long", at_most=1.3, aim=1)


def far_site(verdicts, options):
    work = options.work("resnet50", 1, 2)
    with Network() as network:
        server, site = network.host(), network.host(LINK_ONE_WAY_MS)
        site.throttle(LINK_BYTES_PER_S)
        timing = contenders.roundel_between(work, server, site)
    seconds = verdicts.note("a round of one far site, ResNet-50", timing.seconds, "s")
    share = 100 * 2 * size_bytes(work.model) / seconds / LINK_BYTES_PER_S
    what = "one site on 100 Mbit/s with a round trip of 100 ms"
    verdicts.note(what, share, "% of the link", at_least=85, aim=95)


CASES = {
    "round": resnet_round,
    "memory": memory,
    "small": small_round,
    "large": large_round,
    "link": far_site,
}


class Options(argparse.Namespace):
    def work(self, model, sites, timed_rounds):
        rounds = 1 + (self.rounds or timed_rounds)
        return Work("10kB", min(sites, 2), rounds) if self.tiny else Work(model, sites, rounds)

    @property
    def contenders(self):
        return [OURS, FLOOR] if self.no_rivals else CONTENDERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--no-rivals", action="store_true", help="only Roundel and bare TLS")
    parser.add_argument("--turns", type=int, help="of each contender, in `round` and `small`")
    parser.add_argument("--rounds", type=int, help="timed in each turn, after one that is not")
    parser.add_argument("--tiny", action="store_true", help="2 sites and 10 kB, to try the script")
    options = parser.parse_args(namespace=Options())
    verdicts = Verdicts()
    CASES[options.case](verdicts, options)
    verdicts.exit()


if __name__ == "__main__":
    main()
