"""The examples, started as their jobs say. Only ROUNDEL_FULL_SIZE=1 leaves the jobs unshrunk."""

import os
import sys

import numpy as np
import pytest
import yaml
from federation import FULL_SIZE
from harness import ROOT, ROUNDEL
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

PATIENCE_S = 3600 if FULL_SIZE else 600
# Before the fixture takes the proxies out: the hub may lie behind one.
ENVIRONMENT = dict(os.environ)

pytestmark = pytest.mark.timeout(PATIENCE_S)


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


def run_example(fed, name, config=(), **smaller):
    """Returns the evaluation of each round, and the final model."""
    folder = ROOT / "examples" / name
    job = yaml.safe_load((folder / "job.yaml").read_text())
    if not FULL_SIZE:
        job |= smaller
        job["config"].update(config)
    fed.job(**job)
    words = [ROUNDEL, "run", "job.yaml", "--dir", "run", "--", sys.executable, folder / "train.py"]
    output = fed.start(*words, env=ENVIRONMENT).finish(timeout=PATIENCE_S)
    print(output)
    assert "Traceback" not in output
    rounds = fed.rounds()
    assert [len(r["included"]) for r in rounds] == [job["sites"]] * job["rounds"]
    return [r["evaluation"] for r in rounds], load_file(fed.dir / "model.safetensors")


def test_numpy_logistic(fed):
    evaluations, _ = run_example(fed, "numpy-logistic", rounds=2)
    assert evaluations[-1]["accuracy"] > 0.75


def test_pytorch_cnn(fed):
    config = {"train_images": 2000, "test_images": 500}
    evaluations, _ = run_example(fed, "pytorch-cnn", config, rounds=2, sites=2)
    assert evaluations[-1]["accuracy"] > (0.8 if FULL_SIZE else 0.4)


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
