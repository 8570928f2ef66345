"""`roundel partition`, partitions with sizes, client maps, and `--set`."""

import csv
import io
import json
import os
import sys

import numpy as np
import pytest
from harness import BUILD, ROOT
from safetensors.numpy import load_file

SPEECH = ROOT.parent / "shared/data/speech_client_sizes.txt"
LABELS = np.arange(600) % 5


@pytest.fixture
def split(lab):
    """Writes a job for a partition, over data with 120 examples of each of five classes."""
    inputs = np.random.default_rng(0).normal(size=(600, 3)).astype("f4")
    np.savez(lab.folder / "data.npz", x=inputs, y=LABELS)

    def write(partition, y=None, **keys):
        if y is not None:
            np.savez(lab.folder / "data.npz", x=inputs, y=y)
        lab.job(**{"rounds": 1, "data": {"path": "data.npz", "partition": partition}} | keys)
        return inputs

    return write


def census(lab, *options):
    """Each site's size, and its count of each label."""
    text = lab.roundel("partition", "job.yaml", "--csv", *options).stdout
    rows = np.array([row[1:] for row in list(csv.reader(io.StringIO(text)))[1:]], int)
    assert (rows[:, 1:].sum(1) == rows[:, 0]).all()
    return rows[:, 0].tolist(), rows[:, 1:]


def test_sizes_use_every_example_once_before_any_twice(lab, split):
    (lab.folder / "sizes.txt").write_text("# speakers\r\n250\r\n0\r\n\r\n350\r\n")
    split({"name": "iid", "sizes": "sizes.txt"}, y=np.arange(600))
    sizes, counts = census(lab)
    assert sizes == [250, 0, 350] and (counts.sum(0) == 1).all()
    sizes, more = census(lab, "--set", "sites=6")
    assert sizes == [250, 0, 350] * 2 and (more.sum(0) == 2).all() and (more[:3] == counts).all()
    assert (census(lab, "--set", "seed=1")[1] != counts).any()


def test_drawn_shares_follow_the_dirichlet_distribution(lab, split):
    split({"name": "dirichlet", "alpha": 0.3, "sizes": 40}, sites=4000)
    sizes, counts = census(lab)
    draw = np.random.default_rng(0)
    expected = draw.multinomial(40, draw.dirichlet([0.3] * 5, 100_000))
    assert set(sizes) == {40}
    assert np.allclose(counts.mean(0), 8, atol=0.6)
    assert counts.var() == pytest.approx(expected.var(), rel=0.04)
    assert (counts == 0).mean() == pytest.approx((expected == 0).mean(), abs=0.015)


def test_drawn_labels(lab, split):
    split({"name": "labels", "count": 2, "sizes": 7}, sites=200)
    _, counts = census(lab)
    assert (np.sort(counts) == [0, 0, 0, 3, 4]).all()
    assert (counts.argmax(1) == np.arange(200) % 5).all()
    assert len({tuple(row) for row in counts}) == 20


@pytest.mark.parametrize("partition", ["iid", "labels", {"name": "dirichlet", "sizes": 200}])
def test_a_million_clients(lab, split, partition):
    split(partition, sites=1_000_000)
    done = lab.roundel("check", "job.yaml")
    assert ("have no examples" in done.stderr) == isinstance(partition, str)


@pytest.mark.skipif(not SPEECH.exists(), reason="needs FedScale's list of client sizes")
def test_the_sizes_of_real_speakers(lab, split):
    split({"name": "iid", "sizes": str(SPEECH), "min_examples": 20, "max_examples": 150})
    assert census(lab)[0] == [size for size in np.loadtxt(SPEECH) if 20 <= size <= 150]


def write_map(lab, owners):
    rows = [f'"{owner}",{i}.png,{"=ab"[i % 3]}x' for i, owner in enumerate(owners)]
    (lab.folder / "map.csv").write_text("\n".join(["client_id,sample_path,label", *rows]))


def test_a_map_without_data_and_its_labels_as_text(lab):
    write_map(lab, ["9", "a,b", "9", "09", "9"])
    lab.job(rounds=1, data={"partition": {"name": "map", "file": "map.csv"}})
    assert lab.roundel("partition", "job.yaml").stdout.splitlines() == [
        "site    examples  labels",
        "site-1         3  =x:1  ax:1  bx:1",
        "site-2         1  ax:1",
        "site-3         1  =x:1",
        "5 examples at 3 sites, from 1 to 3 each",
    ]
    assert lab.roundel("partition", "job.yaml", "--csv").stdout.startswith("site,examples,'=x,ax")
    assert "map.csv" not in lab.invite("a").read_text()


@pytest.mark.parametrize("unweighted", [False, True])
def test_sites_train_on_their_rows_of_a_map(lab, split, unweighted):
    """With FedScale's decay and its mean, against NumPy."""
    owners = np.random.default_rng(1).choice(3, 600, p=[0.8, 0.18, 0.02])
    write_map(lab, owners)
    partition = {"name": "map", "file": "map.csv", "min_examples": 30}
    train = {"lr": 2, "lr_decay": 0.5, "lr_decay_every": 2, "lr_min": 0.7, "batch": 600}
    keys = {"model": {"layers": [{"dense": 5}]}} | ({"sync": {"weights": {}}} if unweighted else {})
    inputs = split(partition, train=train, **keys)
    models = []
    for rounds in 1, 5:
        lab.roundel("run", "job.yaml", "--dir", "run", "--set", f"rounds={rounds}")
        tensors = load_file(lab.dir / "model.safetensors")
        models.append(np.c_[tensors["0.weight"], tensors["0.bias"]])
    expected, x = models[0], np.c_[inputs, np.ones(600)]
    parts = [owners == 0, owners == 1]
    for rate in 2, 1, 1, 0.7:
        odds = np.exp(x @ expected.T)
        errors = odds / odds.sum(1, keepdims=True) - np.eye(5)[LABELS]
        slopes = [errors[part].T @ x[part] / part.sum() for part in parts]
        weights = None if unweighted else [part.sum() for part in parts]
        expected = expected - rate * np.average(slopes, axis=0, weights=weights)
    np.testing.assert_allclose(models[1], expected, atol=1e-5)


def test_a_site_without_examples_skips(lab, split):
    (lab.folder / "sizes.txt").write_text("examples\n3\n0\n")
    split({"name": "iid", "sizes": "sizes.txt"}, model={"layers": ["standardize", {"dense": 5}]})
    done = lab.roundel("run", "job.yaml", "--dir", "run")
    assert "site-2: round 1 skipped: it has no examples" in done.stderr
    assert lab.status()["rounds"][0]["included"] == ["site-1"]


@pytest.mark.parametrize(
    ("partition", "text", "words"),
    [
        ({"name": "iid", "sizes": "in"}, "3\n1.5\n", "in: line 2: a client's size cannot be"),
        ({"name": "iid", "sizes": "in"}, "3\n1,000\n", "decimals or for thousands"),
        ({"name": "iid", "sizes": "in", "min_examples": 4}, "3\n", "none of its 1 clients"),
        ({"name": "iid", "sizes": "gone"}, "", "gone"),
        ({"name": "iid", "sizes": 3, "min_examples": 1}, "", "filters the clients in a map"),
        ({"name": "quantity", "sizes": 3}, "", "is for the iid, dirichlet and labels"),
        ({"name": "map"}, "", '"data.partition.file" is missing'),
        ({"name": "map", "file": "in"}, "1,a.png,3\n2,b.png,4\n", "header"),
        ({"name": "map", "file": "in"}, "client_id,path\n,a\n", "line 2 names no client"),
        ({"name": "map", "file": "in"}, "client_id\na\n", "1 rows, but the data has 600"),
    ],
)
def test_bad_partitions(lab, split, partition, text, words):
    (lab.folder / "in").write_text(text)
    split(partition, model={"layers": [{"dense": 5}]})
    assert words in lab.roundel("check", "job.yaml", status=2).stderr


def test_set_is_the_same_as_editing(lab):
    (lab.folder / "job.yaml").write_text(
        "name: a\nrounds: 1\nstrategy: fedprox\nbest: loss\n"
        "config: {one: &same {lr: 1}, two: *same, list: [1, 2, 3]}\n"
    )
    changes = ["strategy.mu=0.5", "best=", "config.one.lr=2", "config.list.0=", "config.list.1=a=b"]
    changes += ["sync.weights={a: 2}", "seed=1", "seed=2"]
    options = [word for change in changes for word in ("--set", change)]
    lab.invite("a", *options)
    job = json.loads((lab.dir / "job.json").read_text())
    assert job["config"] == {"one": {"lr": 2}, "two": {"lr": 1}, "list": [2, "a=b"]}
    assert job["strategy"] == {"name": "fedprox", "mu": 0.5} and "best" not in job
    assert job["seed"] == 2 and job["sync"] == {"weights": {"a": 2}}
    error = lab.roundel(
        "invite", "job.yaml", "b", "--dir", "run", *options, "--set=seed=3", status=2
    )
    assert '"seed" was 2' in error.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("rounds", "write KEY=VALUE"),
        ("qourum=1", 'job.yaml with --set: unknown key "qourum"; did you mean "quorum"?'),
        ("rounds=0", 'job.yaml with --set: "rounds" cannot be 0'),
        ("config.a=[1", "the value is not YAML"),
        ("config..a=1", "empty or overlong part"),
        ("config" + ".a" * 40 + "=1", "nested too deeply"),
        ("name.a=1", "holds no keys"),
        ("seeed=", 'no "seeed" to remove'),
    ],
)
def test_bad_changes(lab, change, words):
    lab.job(rounds=1)
    assert words in lab.roundel("check", "job.yaml", "--set", change, status=2).stderr


def test_the_example_that_compares_strategies(lab, split):
    split("iid")
    changes = [f"data.path={lab.folder}/data.npz", "data.holdout=0.2", "model.layers=[dense: 5]"]
    changes += ["data.partition.sizes=20", "rounds=2", "evaluate_every=1"]
    words = [word for change in changes for word in ("--set", change)]
    path = {"PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}"}
    output = lab.start(
        sys.executable, ROOT / "examples/compare/compare.py", *words, env=path
    ).finish()
    rows = {name: list(map(float, rest)) for name, *rest in map(str.split, output.splitlines()[1:])}
    assert list(rows) == ["fedavg", "fedadam", "scaffold"]
    for name, (*results, mean, _) in rows.items():
        last = lab.status(f"runs/compare-{name}-3")["rounds"][-1]["evaluation"]["accuracy"]
        assert (results[2], mean) == pytest.approx((last, np.mean(results)), abs=2e-4)
    runs = list(lab.folder.glob("runs/*/model.safetensors"))
    assert len({path.read_bytes() for path in runs}) == 9
