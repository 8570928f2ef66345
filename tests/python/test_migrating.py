"""The scripts in the guides for Flame and FedScale, under imported jobs."""

import json
import sys

import pytest
from harness import FULL_SIZE
from manual import blocks, section

AROUND_THE_LOOP = """
import numpy, roundel
model, optimizer = {"seen": numpy.zeros(6)}, None

def step(rows, rate):
    model["seen"][rows] += rate
    return 0.0
"""


def script_under(heading):
    (script,) = blocks(section("docs/migrating.md", heading), "python")
    return script


def import_job(fed, name, text):
    fed.script(fed.roundel("import", fed.script(text, name)).stdout, "job.yaml")


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_the_fedscale_guide(fed, command):
    from safetensors.numpy import load_file

    fed.script("client_id,sample_path\n" + "".join(f"{c},x\n" for c in "abacab"), "train.csv")
    conf = {"rounds": 3, "num_participants": 2, "data_map_file": "train.csv", "filter_less": 2}
    conf |= {"local_steps": 1, "learning_rate": 4, "decay_factor": 0.5, "decay_round": 2}
    import_job(fed, "conf.yml", json.dumps({"job_conf": [{k: v} for k, v in conf.items()]}))
    script = fed.script(AROUND_THE_LOOP + script_under("From the executor to a script"))
    fed.roundel(command, "job.yaml", "--dir", "run", "--", sys.executable, script)
    # Rates of 4 and 2, halved by an unweighted mean of two. The client c is too small.
    assert load_file(fed.dir / "model.safetensors")["seen"].tolist() == [3, 3, 3, 0, 3, 3]


@pytest.mark.skipif(not FULL_SIZE, reason="starts PyTorch twice; set ROUNDEL_FULL_SIZE=1")
def test_the_flame_guide(fed):
    config = {
        "channels": [{"funcTags": {"trainer": ["fetch", "upload"], "top": ["aggregate"]}}],
        "hyperparameters": {"rounds": 3, "learningRate": 0.2},
        "optimizer": {"sort": "fedprox", "kwargs": {"mu": 0.01}},
    }
    import_job(fed, "config.json", json.dumps(config))
    script = fed.script(script_under("From a trainer class to a script"))
    options = ["--dir", "run", "--set", "sites=2"]
    fed.roundel("run", "job.yaml", *options, "--", sys.executable, script, timeout=240)
    assert fed.status()["rounds"][-1]["evaluation"]["accuracy"] > 0.9
