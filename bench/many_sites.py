"""1,000 connected sites beside 100, a long run, and a death during a 1 GB transfer."""

import time

from measure import PUPPET, Verdicts, federate, scratch_lab

MIB = 1 << 20


def many_sites(verdicts):
    site = [PUPPET, "elements=250000", "add=1", "quiet=1"]
    hundred, thousand = (federate(site, sites, 20) for sites in (100, 1000))
    verdicts.note("a round of a 1 MB model with 100 site processes", hundred.seconds, "s")
    verdicts.note("the same with 1,000", thousand.seconds, "s")
    verdicts.at_most("1,000 sites against 100", thousand.median / hundred.median, 12, "times")
    verdicts.at_most("coordinator's peak, 1,000 sites", thousand.peak_bytes / MIB, 500, "MiB")
    verdicts.at_most(
        "taken for dead in those 20 rounds", thousand.log.count("taken for dead"), 0, "sites"
    )


def long_run(verdicts):
    run = federate([PUPPET, "elements=5000000", "add=1", "metrics=9", "quiet=1"], 2, 501)
    early, late = (max(run.resident_bytes[end - 10 : end]) for end in (50, 500))
    verdicts.at_most(
        "memory at round 500 of a 20 MB model, against round 50", late / early, 1.1, "times"
    )
    rise = max(run.descriptors[450:500]) - max(run.descriptors[:50])
    verdicts.at_most("more open files by then", rise, 0, "files")
    verdicts.at_most("blobs kept (two models and the layout)", run.blobs, 3, "files")


def death_during_transfer(verdicts):
    """The survivors move 1 GB models without pause, from before the kill until it is noticed."""
    with scratch_lab() as lab:
        lab.job(rounds=1000, sites=3, deadline="3s")
        server = lab.serve()
        sites = [lab.puppet(name, elements=250_000_000, add=1, quiet=1) for name in "abc"]
        lab.await_round(1, timeout=300)
        sites[2].kill()
        killed, before = time.monotonic(), lab.status()["round"]
        server.await_output("c: silent for")
        verdicts.at_most(
            "to name a dead site while 1 GB models move", time.monotonic() - killed, 15, "s"
        )
        assert lab.status()["round"] > before, "no transfer was under way meanwhile"
        verdicts.at_most(
            "live sites taken for dead", server.output.count("for dead") - 1, 0, "sites"
        )


def main():
    verdicts = Verdicts()
    many_sites(verdicts)
    long_run(verdicts)
    death_during_transfer(verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
