"""What the Python package costs: its import, its rounds, its memory and `site.step`.

Run it with a Python that has the package installed. The import and the step are in processor time.
"""

import re
import subprocess
import sys

from measure import C_SITE, ELEMENTS, MODEL_BYTES, TENSORS, Verdicts, federate, scratch_lab

SITES = 8
ROUNDS = 5
TURNS = 2
MODEL = f"""
import numpy as np
edges = [{ELEMENTS} * t // {TENSORS} for t in range({TENSORS} + 1)]
model = {{f"t{{t}}": np.ones(edges[t + 1] - edges[t], np.float32) for t in range({TENSORS})}}
"""
ROUNDS_LOOP = """
import roundel
with roundel.join(model) as site:
    for rnd in site.rounds():
        rnd.submit(examples=1, metrics={"first": 1.0})
"""
PEAK = "print(open('/proc/self/status').read())"
# The package loads the rest of itself at first use, which is counted too.
IMPORT = """
import time, numpy
began = time.thread_time()
from roundel import join
print(1000 * (time.thread_time() - began))
"""
STEPS = """
import time, numpy as np, roundel
with roundel.join({"w": np.ones(1)}) as site:
    began = time.thread_time()
    for _ in range(1_000_000):
        site.step(examples=32)
    print("microseconds", time.thread_time() - began)
"""


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )


def import_ms():
    return [float(python(IMPORT).stdout) for _ in range(21)]


def peak_bytes(status):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


def step_us():
    with scratch_lab() as lab:
        lab.job(rounds=1, sync={"every": 2_000_000})
        output = lab.roundel("run", "job.yaml", "--", sys.executable, "-c", STEPS).stdout
    return float(re.search(r"microseconds (\S+)", output)[1])


def main():
    verdicts = Verdicts()
    verdicts.at_most("importing all of `roundel`, beyond NumPy", import_ms(), 50, "ms")
    verdicts.at_most("`site.step` between syncs", step_us(), 2, "µs")
    in_c, in_python, peak = [], [], 0
    for _ in range(TURNS):
        in_c += federate(C_SITE, SITES, ROUNDS).seconds
        federation = federate([sys.executable, "-c", MODEL + ROUNDS_LOOP + PEAK], SITES, ROUNDS)
        in_python += federation.seconds
        peak = max(peak, peak_bytes(federation.site_output))
    ratio = verdicts.note("a round with Python sites", in_python, "s")
    ratio /= verdicts.note("a round with C sites", in_c, "s")
    verdicts.at_most("Python sites against C sites", ratio, 1.25, "times")
    above = peak - peak_bytes(python(MODEL + PEAK).stdout)
    verdicts.at_most("a site's memory above the bare script's", above / MODEL_BYTES, 2, "models")
    verdicts.exit()


if __name__ == "__main__":
    main()
