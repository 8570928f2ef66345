"""The examples, started as their jobs say. Only ROUNDEL_FULL_SIZE=1 leaves the jobs unshrunk."""

import os
import re
import sys
import time

import forked
import numpy as np
import pytest
import yaml
from harness import FULL_SIZE, ROOT, ROUNDEL, until
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

PATIENCE_S = 3600 if FULL_SIZE else 600
# Before the fixture takes the proxies out: the hub may lie behind one.
ENVIRONMENT = dict(os.environ)

pytestmark = pytest.mark.timeout(PATIENCE_S)
downloads = pytest.mark.skipif(
    "ROUNDEL_PRETRAINED" not in os.environ and not FULL_SIZE,
    reason="downloads a model; set ROUNDEL_PRETRAINED=1, or ROUNDEL_FULL_SIZE=1",
)


def pretrained(name):
    try:
        folder = snapshot_download(
            name, allow_patterns=["config.json", "model.safetensors", "tokenizer*"]
        )
        return load_file(f"{folder}/model.safetensors")
    except OSError as error:
        pytest.skip(f"{name} is out of reach on the Hugging Face hub: {error}")


@pytest.fixture(scope="module")
def resnet50():
    return pretrained("microsoft/resnet-50")


@pytest.fixture(scope="module")
def distilgpt2():
    return pretrained("distilbert/distilgpt2")


def job_of(name, config=(), **smaller):
    job = yaml.safe_load((ROOT / "examples" / name / "job.yaml").read_text())
    if not FULL_SIZE:
        job |= smaller
        job.get("config", {}).update(config)
    return job


def run_example(fed, name, config=(), arguments=(), **smaller):
    """Returns the evaluation of each round, and the final model."""
    folder = ROOT / "examples" / name
    job = job_of(name, config, **smaller)
    fed.job(**job)
    words = [ROUNDEL, "run", "job.yaml", "--dir", "run", "--", sys.executable, folder / "train.py"]
    words += [] if FULL_SIZE else arguments
    keras = {"KERAS_BACKEND": "torch", "KERAS_HOME": str(fed.folder)}
    output = fed.start(*words, env=keras | ENVIRONMENT).finish(timeout=PATIENCE_S)
    print(output)
    assert "Traceback" not in output
    rounds = fed.rounds()
    count = len(rounds) if "sync" in job else job["rounds"]
    assert [len(r["included"]) for r in rounds] == [job["sites"]] * count
    return [r["evaluation"] for r in rounds], load_file(fed.dir / "model.safetensors")


def test_numpy_logistic(fed):
    evaluations, _ = run_example(fed, "numpy-logistic", rounds=2)
    assert evaluations[-1]["accuracy"] > 0.75


def test_pytorch_cnn(fed):
    config = {"train_images": 2000, "test_images": 500}
    evaluations, _ = run_example(fed, "pytorch-cnn", config, rounds=2, sites=2)
    assert evaluations[-1]["accuracy"] > (0.8 if FULL_SIZE else 0.4)


def test_keras_cnn(fed):
    arguments = ["--epochs=2", "--train-images=96", "--test-images=32"]
    evaluations, model = run_example(fed, "keras-cnn", (), arguments, sites=1, sync={"every": 4})
    assert len(evaluations) == (74 if FULL_SIZE else 2)  # Of 9,380 steps, or of 6.
    assert evaluations[-1]["loss"] != evaluations[0]["loss"]
    assert evaluations[-1]["accuracy"] > 0.9 or not FULL_SIZE
    assert model["dense.kernel"].shape == (1600, 512)


def test_transformer_while_peers_come_and_go(swarm):
    """A founder is killed, a newcomer joins, and the founder returns."""
    job = job_of("transformer", {"batch": 4}, sync={"examples": 24}, evaluate_every=3)
    least = job["rounds"] if FULL_SIZE else 8
    del job["mode"], job["swarm"]  # For the same founders, on ports that are free.
    swarm.open("abc", **job | {"rounds": 10**6})
    swarm.dir = swarm.folder / "runs/transformer-b"
    peers = {}

    def start(name):
        peers[name] = forked.start(ROOT / "examples/transformer/train.py", swarm.folder, name)

    def await_round_of(names, number=0):
        def has_come():
            for name in names:
                assert peers[name].is_alive(), (swarm.folder / f"{name}.log").read_text()
            time.sleep(0.2)
            last = swarm.rounds()[-1:] if (swarm.dir / "model.safetensors").exists() else []
            return last and last[0]["number"] >= number and last[0]["included"] == [*names]

        until(has_come, f"a round of {names}", PATIENCE_S / 2)

    try:
        for name in "abc":
            start(name)
        await_round_of("abc", least // 4)
        peers["a"].kill()
        await_round_of("bc", least // 2)
        swarm.invite("d")
        start("d")
        await_round_of("bcd")
        start("a")
        await_round_of("abcd", least)
        swarm.roundel("stop", swarm.dir)
        for peer in peers.values():
            peer.join(90)
    finally:
        for peer in peers.values():
            peer.kill()
    logs = [(swarm.folder / f"{name}.log").read_text() for name in peers]
    assert [peer.exitcode for peer in peers.values()] == [0] * 4, logs
    (_,) = {re.search("final weights sum to (.*)", log)[1] for log in logs}
    losses = [r["evaluation"]["loss"] for r in swarm.rounds() if r.get("evaluation")]
    print(f"{len(swarm.rounds())} rounds; loss {losses[0]} to {losses[-1]}")
    assert losses[-1] < min(losses[0], 2.6 if FULL_SIZE else 4.5)


@downloads
def test_resnet50(resnet50, fed):
    config = {"size": 32, "train_images": 16, "test_images": 10}
    evaluations, model = run_example(fed, "resnet50", config, rounds=1, sites=1)
    assert "accuracy" in evaluations[-1]
    if FULL_SIZE:
        assert evaluations[-1]["accuracy"] > 0.5
    assert model.keys() == resnet50.keys() and model["classifier.1.weight"].shape == (10, 2048)
    for name in [name for name in model if name.endswith("convolution.weight")]:
        change = np.linalg.norm(model[name] - resnet50[name]) / np.linalg.norm(resnet50[name])
        assert 0 < change < 0.5, f"{name} is tuned from the pretrained weights"


@downloads
def test_lora(distilgpt2, fed):
    config = {"train_passages": 2, "test_passages": 2}
    evaluations, model = run_example(fed, "lora", config, rounds=2, sites=1)
    assert evaluations[-1]["loss"] < evaluations[0]["loss"]
    base = {
        name.removeprefix("base_model.model.").replace(".base_layer", ""): value
        for name, value in model.items()
        if "lora_" not in name
    }
    assert np.array_equal(base.pop("lm_head.weight"), base["transformer.wte.weight"])
    assert all(np.array_equal(value, distilgpt2[name]) for name, value in base.items())
    adapters = [value for name, value in model.items() if "lora_B" in name]  # They start at zero.
    assert len(adapters) == 6 and all(value.any() for value in adapters)
