"""What a codec saves on a slow link, and what it costs in accuracy.

The upload is timed from the start of a site's round, which only adds 1 to its model, until the
link has carried the update. So packing counts. The accuracy is the demo's after its last round.
"""

import argparse
import statistics
import time

from measure import Verdicts, scratch_lab
from namespaces import Network

from harness import ROOT, ROUNDEL  # isort: skip

DEMO = (ROOT / "examples/fashion-mnist/job.yaml").read_text()
ROUNDS = 3


def time_upload(lab, host, server, number):
    before, began, seen = host.received_bytes(), time.monotonic(), []
    (lab.folder / "steps").write_bytes(bytes(number))
    while f"round {number}/" not in server.output:
        assert server.running, server.output
        time.sleep(0.005)
        seen.append((time.monotonic(), host.received_bytes() - before))
    # Only messages and acknowledgements follow the update.
    return next(at for at, carried in seen if carried >= 0.995 * seen[-1][1]) - began


def upload_seconds(codec, options):
    with Network() as network, scratch_lab() as lab:
        near, far = network.host(), network.host()
        near.throttle(int(options.mbits * 1e6 / 8))
        lab.job(rounds=ROUNDS, sites=1, compression=codec, address=f"https://{far.address}:7443")
        lab.invite("a")
        (lab.folder / "steps").touch()
        server = lab.start(*far.prefix, ROUNDEL, "serve", "job.yaml", "--dir", "run")
        elements = int(options.mb * 1e6 / 4)
        site = lab.puppet("a", near.prefix, elements=elements, add=1, steps="steps")
        seconds = []
        for number in range(1, ROUNDS + 1):
            site.await_output(f"train {number}", 600)
            seconds.append(time_upload(lab, far, server, number))
        server.finish()
        return statistics.median(seconds)


def demo(codec, options):
    with scratch_lab() as lab:
        job = DEMO.replace("rounds: 12", f"rounds: {options.rounds}")
        (lab.folder / "job.yaml").write_text(f"{job}compression: {codec}\n")
        lab.roundel("run", "job.yaml", "--dir", "run", timeout=3600)
        status = lab.status()
        return status["rounds"][-1]["evaluation"]["accuracy"], status["bytes"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codecs", nargs="*", default=[], help="beside none and int8")
    parser.add_argument("--mbits", type=float, default=100, help="the link's Mbit/s")
    parser.add_argument("--mb", type=float, default=40, help="the size of the timed model")
    parser.add_argument("--rounds", type=int, default=12, help="of the demo; 0 leaves it out")
    options = parser.parse_args()
    codecs = ["none", "int8", *options.codecs]
    seconds, accuracy, verdicts = {}, {}, Verdicts()
    for codec in codecs:
        seconds[codec] = upload_seconds(codec, options)
        verdicts.note(f"the upload with {codec}", seconds[codec], "s")
    verdicts.at_most("int8's upload time", seconds["int8"] / seconds["none"], 1 / 3, "times")
    if options.rounds > 0:
        for codec in codecs:
            accuracy[codec], moved = demo(codec, options)
            verdicts.note(f"accuracy with {codec}", 100 * accuracy[codec], "%")
            for way in "up", "down":
                verdicts.note(f"sent {way} with {codec}", moved[way] / 1e6, "MB")
        verdicts.at_most("int8's loss", 100 * (accuracy["none"] - accuracy["int8"]), 1, "points")
    verdicts.exit()


if __name__ == "__main__":
    main()
