"""A round through mosquitto, beside the same round over HTTPS."""

import argparse

from measure import C_SITE, MODEL_BYTES, Verdicts, federate, scratch_lab

from brokers import Mosquitto  # isort: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    direct, brokered, peak = [], [], 0
    with scratch_lab() as lab:
        broker = Mosquitto(lab, "max_packet_size 1000000")
        for _ in range(options.turns):
            direct += federate(C_SITE, options.sites, options.rounds).seconds
            federation = federate(C_SITE, options.sites, options.rounds, address=broker.address)
            brokered += federation.seconds
            peak = max(peak, federation.peak_bytes)
    verdicts = Verdicts()
    ratio = verdicts.note("a round through the broker", brokered, "s")
    ratio /= verdicts.note("a round over HTTPS", direct, "s")
    verdicts.at_most("MQTT against HTTPS", ratio, 3, "times")
    verdicts.at_most("coordinator's peak with MQTT", peak / MODEL_BYTES, 3, "models")
    verdicts.exit()


if __name__ == "__main__":
    main()
