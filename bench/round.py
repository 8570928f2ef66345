"""A round of 8 C sites with a 102 MB model, beside bare TLS, and the coordinator's memory."""

import statistics
import subprocess

from measure import PROGRAMS, PUPPET, WARM_UP_ROUNDS, Verdicts, federate

ELEMENTS = 25_557_032  # As many as ResNet-50 has parameters.
TENSORS = 320
MODEL_BYTES = 4 * ELEMENTS
SITES = 8
ROUNDS = 8
TURNS = 3
C_SITE = [PUPPET, f"elements={ELEMENTS}", f"tensors={TENSORS}", "start=1", "add=0", "quiet=1"]


def bare_tls():
    command = [PROGRAMS / "bare_tls", str(SITES), str(MODEL_BYTES), str(ROUNDS)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return [float(line) for line in lines[WARM_UP_ROUNDS:]]


def describe(what, seconds):
    median = statistics.median(seconds)
    print(f"{what}: {median:.3f} s a round ({min(seconds):.3f} to {max(seconds):.3f})", flush=True)
    return median


def main():
    bare, ours, peak = [], [], 0
    for _ in range(TURNS):
        bare += bare_tls()
        federation = federate(C_SITE, SITES, ROUNDS)
        ours += federation.seconds
        peak = max(peak, federation.peak_bytes)
    verdicts = Verdicts()
    ratio = describe("Roundel", ours) / describe("bare TLS", bare)
    verdicts.at_most("round against bare TLS", ratio, 2.5, "times")
    verdicts.at_most("coordinator's peak, 8 sites", peak / MODEL_BYTES, 3, "models")
    few, many = (federate(C_SITE, sites, 3).peak_bytes for sites in (4, 32))
    verdicts.at_most("its rise from 4 sites to 32", (many - few) / MODEL_BYTES, 1, "models")
    verdicts.exit()


if __name__ == "__main__":
    main()
