"""What a codec saves on a slow link, and what it costs in accuracy.

The upload is timed from the start of a site's round, which only adds noise to its model, until the
link has carried the update. So packing counts. The accuracy is the demo's after its last round.
"""

import argparse
import statistics
import sys
import time

from measure import Verdicts, scratch_lab

from harness import ROOT  # isort: skip

sys.path.insert(0, str(ROOT / "tests" / "python"))

from narrows import Bottleneck

DEMO = (ROOT / "examples/fashion-mnist/job.yaml").read_text()
ROUNDS = 3


def time_upload(lab, link, server, number):
    before, began, seen = link.up.bytes, time.monotonic(), []
    (lab.folder / "steps").write_bytes(bytes(number))
    while f"round {number}/" not in server.output:
        assert server.running, server.output
        time.sleep(0.005)
        seen.append((time.monotonic(), link.up.bytes - before))
    sent = lab.status()["rounds"][number - 1]["bytes"]["up"]
    return next(at for at, carried in seen if carried >= sent) - began


def upload_seconds(codec, options):
    with scratch_lab() as lab:
        lab.job(rounds=ROUNDS, sites=1, compression=codec)
        link = Bottleneck(lab.port, options.mbits * 1e6 / 8)
        lab.invite("a", "--address", link.address)
        server = lab.serve()
        site = lab.puppet("a", elements=int(options.mb * 1e6 / 4), noise=1, steps="steps")
        (lab.folder / "steps").touch()
        seconds = []
        for number in range(1, ROUNDS + 1):
            site.await_output(f"train {number}", 600)
            seconds.append(time_upload(lab, link, server, number))
        server.finish()
        link.close()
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
    parser.add_argument("--rounds", type=int, default=12, help="of the demo")
    options = parser.parse_args()
    seconds, accuracy = {}, {}
    for codec in ["none", "int8", *options.codecs]:
        seconds[codec] = upload_seconds(codec, options)
        accuracy[codec], moved = demo(codec, options)
        print(
            f"{codec}: upload {seconds[codec]:.2f} s; the demo reaches {accuracy[codec]:.2%} with "
            f"{moved['up'] / 1e6:.2f} MB up and {moved['down'] / 1e6:.2f} MB down",
            flush=True,
        )
    verdicts = Verdicts()
    verdicts.at_most("int8's upload time", seconds["int8"] / seconds["none"], 1 / 3, "times")
    verdicts.at_most("its loss", 100 * (accuracy["none"] - accuracy["int8"]), 1, "points")
    verdicts.exit()


if __name__ == "__main__":
    main()
