"""`roundel import` for Flame and FedScale."""

import json
import pickle
import re

import pytest
import yaml
from harness import ROOT

SHARED = ROOT.parent / "shared/data"
FLAME = sorted(SHARED.glob("flame/**/*.json"))
FEDSCALE = sorted(SHARED.glob("fedscale/*.yml"))
UP, DOWN = ["fetch", "upload"], ["distribute", "aggregate"]


def channel(groups=("default",), **duties):
    return {"name": "c", "groupBy": {"type": "tag", "value": groups}, "funcTags": duties}


HIERARCHY = [channel(top=DOWN, mid=UP), channel(["eu", "us", "idle"], mid=DOWN, leaf=UP)]


def convert(lab, path):
    """The job, which `check` has accepted, and the notes."""
    done = lab.roundel("import", path)
    (lab.folder / "job.yaml").write_text(done.stdout)
    lab.roundel("check", "job.yaml")
    assert all(re.match("left out|differs|kept|to do", line) for line in done.stderr.splitlines())
    return yaml.safe_load(done.stdout), done.stderr


def refusal(lab, path):
    done = lab.roundel("import", path, status=2)
    assert done.stdout == "" and len(done.stderr.splitlines()) == 1
    return done.stderr


def worker(lab, **keys):
    config = {
        "job": {"name": "demo"},
        "backend": "p2p",
        "channels": [channel(server=DOWN, client=UP)],
    }
    (lab.folder / "config.json").write_text(json.dumps(config | keys))
    return "config.json"


def sort(name, **kwargs):
    return {"sort": name, "kwargs": kwargs}


@pytest.mark.parametrize("path", FLAME, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_flames_own_files(lab, path):
    if path.parent.name == "hybrid":
        error = refusal(lab, path)
        assert "dataSpec.json:2: this is not valid JSON" in error
        assert path.name == "dataSpec.json" or "hybrid topology" in error
        return
    job, notes = convert(lab, path)
    source = path if path.parent.name == "workers" else path.parent / "modelSpec.json"
    theirs = json.loads(source.read_text())["hyperparameters"]
    assert job["rounds"] == theirs["rounds"] and "maxRunTime" in notes
    assert job["config"]["learningRate"] == theirs["learningRate"]
    assert (job.get("mode") == "swarm") == path.name.startswith("dist")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"optimizer": sort("fedyogi", eta=0.5, beta_2=0.8, tau=1e-8)},
            {"strategy": {"name": "fedyogi", "lr": 0.5, "tau": 1e-8, "beta1": 0.9, "beta2": 0.8}},
        ),
        (
            {"optimizer": sort("fedadagrad", beta_1=0, beta_2=0.5)},
            {"strategy": {"name": "fedadagrad", "lr": 0.01, "tau": 0.001, "beta1": 0}},
        ),
        ({"optimizer": sort("fedprox", mu=0)}, {"strategy": {"name": "fedprox", "mu": 0}}),
        ({"optimizer": sort("feddyn", alpha=0.2)}, {"strategy": {"name": "feddyn", "alpha": 0.2}}),
        ({"optimizer": sort("scaffold", k=3)}, {"strategy": {"name": "scaffold"}}),
        ({"selector": sort("random", k=3)}, {"per_round": 3}),
        (
            {
                "optimizer": sort("fedbuff"),
                "selector": sort("fedbuff", c=5),
                "hyperparameters": {"aggGoal": 3},
            },
            {"async": {"buffer": 3, "concurrency": 5}},
        ),
        (
            {"privacy": sort("dp", clip_threshold=2, noise_factor=0.01)},
            {"privacy": {"local": {"clip": 2, "noise": 0.005}}},
        ),
        (
            {"backend": "mqtt", "brokers": [{"sort": "mqtt", "host": "localhost:1884"}]},
            {"address": "mqtt://localhost:1884"},
        ),
        ({"channels": [channel(peer=["ring_allreduce"])]}, {"mode": "swarm"}),
        ({"channels": HIERARCHY}, {"sites": 3}),
    ],
)
def test_flames_settings(lab, keys, expected):
    job, _ = convert(lab, worker(lab, **keys))
    assert job == {"name": "demo", "rounds": 1, "config": {"epochs": 1, "batchSize": 16}} | expected


@pytest.mark.parametrize(
    ("example", "keys", "config"),
    [
        ("fedgft", {"optimizer": sort("fedgft", fair="EOP", gamma="auto")}, {"fairness": "EOP"}),
        ("fedbalancer", {"datasampler": sort("fedbalancer", w=2, p=0.5)}, {"share_above": 0.5}),
    ],
)
def test_algorithms_that_are_examples(lab, example, keys, config):
    folder = ROOT / "examples" / example
    (lab.folder / "algo.py").write_text((folder / "algo.py").read_text())
    job, notes = convert(lab, worker(lab, **keys))
    model = yaml.safe_load((folder / "job.yaml").read_text())
    assert f"examples/{example}/algo.py" in notes
    assert job["strategy"]["python"] == model["strategy"]["python"]
    assert (
        job["strategy"].get("settings", {}).keys() <= model["strategy"].get("settings", {}).keys()
    )
    assert config.items() <= job["config"].items() and config.keys() <= model["config"].keys()


def test_nothing_is_dropped_unsaid_and_text_stays_text(lab):
    odd = {"no": "no", "1e3": "1e3", "<<": "a: b\n#", "é\x1b[2J": [1e-8, None, {"": "\u202e"}]}
    path = worker(
        lab,
        job={"name": "../ my job!"},
        hyperparameters=odd | {"//": "a comment"},
        optimizer=sort("fedavg", speed=1),
        baseModel={"name": "resnet"},
        registry={"sort": "mlflow"},
        **{"novel\x1b": 1},
    )
    job, notes = convert(lab, path)
    assert job["name"] == "my-job" and job["config"] == {"epochs": 1, "batchSize": 16} | odd
    for name in "optimizer.kwargs.speed", "baseModel resnet", "registry mlflow", "novel":
        assert f"left out: {name}" in notes
    assert "\x1b" not in notes + (lab.folder / "job.yaml").read_text()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"channels": [*HIERARCHY, channel(x=["coordinate"])]}, "coordinated topology"),
        ({"channels": [channel(t=["ring_allreduce"]), channel(t=UP, a=DOWN)]}, "hybrid topology"),
        ({"channels": [channel(t=["gossip"])]}, 'funcTag "gossip"'),
        ({"channels": HIERARCHY, "optimizer": sort("fedbuff")}, 'relays cannot work with "async"'),
        ({"optimizer": sort("fedmagic")}, 'the optimizer "fedmagic"'),
        ({"optimizer": sort("fedadam", eta=-1)}, '"strategy.lr" cannot be -1'),
        ({"selector": sort("oort")}, 'lacks "aggr_num"'),
        ({"privacy": sort("dp", clip_threshold=1)}, "noise_factor"),
        ({"hyperparameters": {"rounds": "many"}}, '"rounds" cannot be "many"'),
        ({"hyperparameters": []}, '"hyperparameters" cannot be []'),
    ],
)
def test_what_flame_cannot_hand_over(lab, keys, words):
    assert words in refusal(lab, worker(lab, **keys))


def test_a_job_of_flames_control_plane(lab):
    files = {
        "job.json": {"name": "tree", "dataSpecPath": "sets.json", "modelSpecPath": "model.json"},
        "schema.json": {"roles": [{"name": "mid", "replica": 2}], "channels": HIERARCHY},
        "sets.json": [{"datasetGroups": {"eu": ["a", "b", "c"], "us": ["d"]}}],
        "model.json": {"hyperparameters": {"rounds": 2}},
    }
    for name, content in files.items():
        (lab.folder / name).write_text(json.dumps(content), encoding="utf-16")
    job, notes = convert(lab, "job.json")
    assert (job["name"], job["rounds"], job["sites"]) == ("tree", 2, 2)
    assert re.search('"eu".*--sites 3', notes) and "replica of mid" in notes
    lab.run()
    assert lab.status()["round"] == 2
    (lab.folder / "model.json").unlink()
    assert "model.json" in refusal(lab, "job.json")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "in.txt is empty"),
        ('{\n"a": 1,\n}', "in.txt:3: this is not valid JSON"),
        ("name: a\nrounds: 1\n", "a Roundel job already"),
        ("hello", "neither a FedScale job"),
        ("job_conf:\n  - rounds: 1.5\n", '"rounds" cannot be 1.5'),
        ("job_conf:\n  - rounds\n", 'item 1 of "job_conf"'),
    ],
)
def test_other_files(lab, text, words):
    (lab.folder / "in.txt").write_text(text)
    assert words in refusal(lab, "in.txt")


@pytest.mark.parametrize("path", FEDSCALE, ids=lambda path: path.name)
def test_fedscales_own_jobs(lab, path):
    lab.env["HOME"] = str(lab.folder)
    lab.env.pop("FEDSCALE_HOME", None)
    job, notes = convert(lab, path)
    theirs = {
        k: v for item in yaml.safe_load(path.read_text())["job_conf"] for k, v in item.items()
    }
    assert job["rounds"] == theirs.get("rounds", theirs.get("epochs")) - 1
    participants = theirs.get("num_participants", theirs.get("total_worker"))
    if "fedbuff" in path.name:
        assert job["async"] == {"buffer": participants, "concurrency": 60, "staleness": 5}
    else:
        assert job["per_round"] == participants and job["sync"] == {"weights": {}}
    assert ("strategy" in job) == ("gradient_policy" in theirs)
    assert job["config"]["learning_rate"] == float(theirs["learning_rate"])
    assert ("left out: data_map_file" in notes) == ("data_map_file" in theirs)


def fedscale(lab, *items, **top):
    conf = [{key: value} for key, value in items]
    (lab.folder / "conf.yml").write_text(yaml.safe_dump({"job_conf": conf} | top))
    return "conf.yml"


def test_fedscales_files_and_old_spellings(lab):
    owners = "abcabcabdaaa"
    rows = [f"{owner},{i}.png,{i % 2}" for i, owner in enumerate(owners)]
    (lab.folder / "train.csv").write_text("\n".join(["client_id,sample_path,label_id", *rows]))
    (lab.folder / "speeds").write_bytes(pickle.dumps({0: {"computation": 1, "communication": 9}}))
    lab.env |= {"FEDSCALE_HOME": str(lab.folder), "HOME": str(lab.folder)}
    path = fedscale(
        lab,
        ("epochs", 9),
        ("epochs", "3"),
        ("total_worker", 2),
        ("decay_epoch", 4),
        ("gradient_policy", "prox"),
        ("sample_mode", "oort"),
        ("round_threshold", 45),
        ("data_map_file", "${FEDSCALE_HOME}/train.csv"),
        ("filter_less", 2),
        ("filter_more", 3),
        ("device_conf_file", "~/speeds"),
        ("device_avail_file", "$FEDSCALE_HOME/gone"),
        ("input_shape", "32 32 3"),
        ("clip_threshold", 1),
    )
    job, notes = convert(lab, path)
    assert (job["rounds"], job["sites"], job["per_round"]) == (2, 2, 2)
    assert job["strategy"] == {"name": "fedprox", "mu": 0.1}
    assert job["selector"] == {"name": "oort", "percentile": 45}
    speeds = str(lab.folder / "speeds")
    assert job["simulation"] == {
        "speeds": speeds,
        "overcommit": 1.3,
        "work": 600,
        "evaluate": "central",
    }
    assert job["config"]["decay_round"] == 4 and job["config"]["input_shape"] == [32, 32, 3]
    assert "privacy" not in job and "left out: clip_threshold" in notes
    assert "gone is not there" in notes and "other sign" in notes
    table = lab.roundel("partition", "job.yaml", "--csv").stdout
    assert table.split() == ["site,examples,0,1", "site-1,3,1,2", "site-2,2,1,1"]


def test_fedscales_privacy_example(lab):
    path = fedscale(lab, ("noise_factor", 0.5), executor_entry="differential_privacy/own.py")
    assert convert(lab, path)[0]["privacy"] == {"local": {"clip": 3, "noise": 0.5}}
