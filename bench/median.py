"""The median over 32 sites of 100 MB beside NumPy's, and the coordinator's memory.

`--megabytes` shrinks the model. At full size this takes about 10 GB of memory, and 4 GB of disk.
"""

import argparse
import subprocess
import time

import numpy as np
from measure import PROGRAMS, PUPPET, Verdicts, federate

SITES = 32
ROUNDS = 4


def numpy_seconds(elements):
    """With the updates already stacked in memory, which NumPy may overwrite."""
    updates = np.random.default_rng(0).random((SITES, elements), np.float32)
    began = time.process_time()
    np.median(updates, axis=0, overwrite_input=True)
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    model_bytes = parser.parse_args().megabytes * 10**6
    elements = model_bytes // 4
    command = [PROGRAMS / "median", str(SITES), str(elements), str(ROUNDS)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    verdicts = Verdicts()
    ours = verdicts.note("Roundel's median", [float(line) for line in lines], "s")
    theirs = verdicts.note("NumPy's", numpy_seconds(elements), "s")
    verdicts.at_most("median against NumPy's", ours / theirs, 0.333, "times")
    site = [PUPPET, f"elements={elements}", "tensors=100", "hollow=1", "quiet=1"]
    few, many = (federate(site, sites, 2, strategy="median").peak_bytes for sites in (4, SITES))
    verdicts.at_most("coordinator's peak, 32 sites", many / model_bytes, 3, "models")
    verdicts.at_most("its rise from 4 sites to 32", (many - few) / model_bytes, 1, "models")
    verdicts.exit()


if __name__ == "__main__":
    main()
