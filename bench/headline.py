"""The headline figures: rounds over TLS with Python sites that do no training, beside rivals."""

import argparse
import statistics
from collections import defaultdict
from functools import partial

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
PINS = {
    STREAMS: ("Flower", "flower", "flwr"),
    SUPERLINK: ("Flower", "flower", "flwr"),
    FLARE: (FLARE, "flare", "nvflare"),
}
RESNET = "a round of 8 sites, ResNet-50"
PEAK = "the server's peak memory, ResNet-50"
SMALL = "a round of 8 sites, 10 kB"
START = "from the command to the end of round 1"
BATCH = 20
LINK_BYTES_PER_S = 100_000_000 // 8
LINK_ONE_WAY_MS = 50


def race(options, model, plan):
    """`plan` has each contender's turns and timed rounds. Returns its timings, one a turn."""
    timings = defaultdict(list)
    for turn in range(options.turns or max(turns for turns, _ in plan.values())):
        for who, (turns, rounds) in plan.items():
            if who in options.contenders and turn < (options.turns or turns):
                timing = CONTENDERS[who](options.work(model, 8, rounds))
                timings[who].append(timing)
                later = statistics.mean(timing.seconds)
                print(f"  {who}: {timing.first_s:.3g} s, then {later:.3g} s a round", flush=True)
    return timings


def rounds_of(timings):
    """Many rounds are averaged in batches, as a line can reach us milliseconds late."""
    batch = BATCH if len(timings[0].seconds) >= BATCH else 1
    return [
        statistics.mean(timing.seconds[at : at + batch])
        for timing in timings
        for at in range(0, len(timing.seconds), batch)
    ]


def peaks_of(timings):
    return [timing.peak_bytes / 1e6 for timing in timings]


def starts_of(timings):
    return [timing.first_s for timing in timings]


def compare(verdicts, what, samples_of, timings, unit="s"):
    """Notes a figure for each contender, and returns their medians."""
    for who in timings.keys() & PINS.keys():
        name, environment, package = PINS[who]
        verdicts.versions[name] = rivals.versions(environment)[package]
    return {who: verdicts.note(what, samples_of(t), unit, who=who) for who, t in timings.items()}


def against_flower(verdicts, what, seconds, target, aim):
    """`start_server` is the faster of its two APIs, as the SuperLink's cases show."""
    if STREAMS in seconds:
        ratio = seconds[STREAMS] / seconds[OURS]
        verdicts.note(f"{what}, against Flower", ratio, "times as fast", at_least=target, aim=aim)


def resnet_round(verdicts, options):
    timings = race(options, "resnet50", {OURS: (3, 3), FLOOR: (3, 3), STREAMS: (2, 2)})
    seconds = compare(verdicts, RESNET, rounds_of, timings)
    del timings[FLOOR]
    compare(verdicts, PEAK, peaks_of, timings, "MB")
    against_flower(verdicts, RESNET, seconds, 5, aim=10)
    ratio = seconds[OURS] / seconds[FLOOR]
    verdicts.note(f"{RESNET}, against bare TLS", ratio, "times as long", at_most=1.75, aim=1.2)


def memory(verdicts, options):
    peaks = []
    for sites in 8, 32:
        work = options.work("resnet50", sites, 1)
        peaks.append(contenders.roundel(work).peak_bytes / size_bytes(work.model))
        what = f"the coordinator's peak memory, {sites} sites"
        verdicts.note(what, peaks[-1], "models", at_most=3, aim=1.5)
    verdicts.at_most(
        "the rise of the coordinator's peak from 8 sites to 32", peaks[1] - peaks[0], 1, "models"
    )


def small_round(verdicts, options):
    timings = race(options, "10kB", {OURS: (3, 100), STREAMS: (3, 100)})
    against_flower(verdicts, SMALL, compare(verdicts, SMALL, rounds_of, timings), 1, aim=3)
    against_flower(verdicts, START, compare(verdicts, START, starts_of, timings), 3, aim=10)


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


def resnet_alone(verdicts, options, who):
    """A round of these rivals takes up to minutes, so only one is timed."""
    timings = race(options, "resnet50", {who: (1, 1)})
    compare(verdicts, RESNET, rounds_of, timings)
    compare(verdicts, PEAK, peaks_of, timings, "MB")


def small_alone(verdicts, options, who, rounds):
    timings = race(options, "10kB", {who: (1, rounds)})
    compare(verdicts, SMALL, rounds_of, timings)
    compare(verdicts, START, starts_of, timings)


CASES = {
    "round": resnet_round,
    "memory": memory,
    "small": small_round,
    "large": large_round,
    "link": far_site,
    "flare_round": partial(resnet_alone, who=FLARE),
    "flare_small": partial(small_alone, who=FLARE, rounds=5),
    "superlink_round": partial(resnet_alone, who=SUPERLINK),
    "superlink_small": partial(small_alone, who=SUPERLINK, rounds=1),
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
    parser.add_argument("--turns", type=int, help="of each contender, where they take turns")
    parser.add_argument("--rounds", type=int, help="timed in each turn, after one that is not")
    parser.add_argument("--tiny", action="store_true", help="2 sites and 10 kB, to try the script")
    options = parser.parse_args(namespace=Options())
    verdicts = Verdicts()
    CASES[options.case](verdicts, options)
    verdicts.exit()


if __name__ == "__main__":
    main()
