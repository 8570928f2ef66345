"""The built-in trainer, through `roundel run`, `site` and `predict`."""

import csv
import gzip
import io
import json
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import FASHION_MNIST, FULL_SIZE, ROOT, ROUNDEL, until
from safetensors import safe_open
from safetensors.numpy import load_file

MLP = ["standardize", {"dense": 8}, "relu", {"dense": 3}]
CLASSES = ["cat", "dog", "fox"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def standardize(torch):
    """The module that the manual gives."""
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/trainer.md").read_text(), re.S)[1], names)
    return names["Standardize"]


def animals(count, seed=0, kinds=(0, 1, 2)):
    """Rows of three clusters, in columns of very different scales."""
    rng = np.random.default_rng(seed)
    rows = []
    for kind in rng.choice(kinds, count):
        age, mass, tail = rng.normal(size=3) + 6 * np.eye(3)[kind]
        row = {"age": f"{age:.2f}", "mass": f"{mass * 1e4:.1f}", "tail": f"{tail / 1e3:.5f}"}
        rows.append(row | {"label": CLASSES[kind]})
    return rows


def as_csv(rows, columns=None, **dialect):
    text = io.StringIO()
    dialect.setdefault("lineterminator", "\n")
    writer = csv.DictWriter(text, columns or list(rows[0]), extrasaction="ignore", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write_csv(lab, name, rows, columns=None):
    (lab.folder / name).write_text(as_csv(rows, columns))
    return name


def table_job(lab, path, data=None, **keys):
    data = {"path": path, "classes": CLASSES} | (data or {})
    defaults = {"rounds": 3, "model": {"layers": MLP}, "train": {"lr": 0.1, "batch": 10}}
    return lab.job(**defaults | {"data": data} | keys)


def run(lab, dir="run", job="job.yaml", **options):
    return lab.roundel("run", job, "--dir", dir, **options)


def model_bytes(lab, dir="run"):
    return (lab.folder / dir / "model.safetensors").read_bytes()


def predict(lab, path, *options, dir="run"):
    output = lab.roundel("predict", dir, "--data", path, *options).stdout
    return list(csv.DictReader(io.StringIO(output)))


def numbers(rows, prefix):
    return np.array([[float(v) for k, v in row.items() if k.startswith(prefix)] for row in rows])


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_example(lab):
    job = (ROOT / "examples/fashion-mnist/job.yaml").read_text()
    shorter = re.sub(r"(?m)^rounds: \d+", "rounds: 3", job)
    (lab.folder / "job.yaml").write_text(job if FULL_SIZE else shorter)
    run(lab, timeout=900)
    rounds = lab.status()["rounds"]
    assert all(len(r["included"]) == 4 for r in rounds)
    labels = gzip.decompress((FASHION_MNIST / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    guesses = [int(row["prediction"]) for row in predict(lab, FASHION_MNIST, "--best")]
    accuracy = np.mean([guess == label for guess, label in zip(guesses, labels, strict=True)])
    assert accuracy >= (0.87 if FULL_SIZE else 0.8)
    assert max(r["evaluation"]["accuracy"] for r in rounds) == pytest.approx(accuracy, abs=1e-9)


def test_breast_cancer_example(lab):
    example = shutil.copytree(ROOT / "examples/breast-cancer", lab.folder / "example")
    subprocess.run([sys.executable, example / "prepare.py"], check=True, capture_output=True)
    run(lab, job=example / "job.yaml")
    assert lab.status()["rounds"][-1]["evaluation"]["accuracy"] >= 0.95
    patients = list(csv.DictReader((example / "clinic-c.csv").read_text().splitlines()))
    pairs = zip(patients, predict(lab, example / "clinic-c.csv"), strict=True)
    assert np.mean([patient["diagnosis"] == row["prediction"] for patient, row in pairs]) >= 0.95


@pytest.mark.parametrize("state", ["reset", "keep"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_and_prediction_equal_torch(lab, torch, standardize, optimizer, state):
    from torch import nn

    rng = np.random.default_rng(1)
    x = rng.normal([[[1]], [[-2]]], [[[1]], [[3]]], (70, 2, 13, 11)).astype(np.float32)
    y = rng.integers(0, 3, len(x))
    np.savez(lab.folder / "data.npz", x=x, y=y)
    layers = [
        ("standardize", standardize(2)),
        ({"conv": {"channels": 5, "padding": 1}}, nn.Conv2d(2, 5, 3, padding=1)),
        ("relu", nn.ReLU()),
        ({"max_pool": 2}, nn.MaxPool2d(2)),
        ({"conv": {"channels": 9, "stride": 2, "padding": 2}}, nn.Conv2d(5, 9, 3, 2, 2)),
        ({"max_pool": {"kernel": 2, "stride": 1}}, nn.MaxPool2d(2, 1)),
        ("flatten", nn.Flatten()),
        ({"dense": 17}, nn.Linear(81, 17)),
        ("relu", nn.ReLU()),
        ({"dropout": 0}, nn.Dropout(0)),
        ({"dense": 3}, nn.Linear(17, 3)),
    ]
    settings = {"momentum": 0.9} if optimizer == "sgd" else {"beta1": 0.8, "eps": 1e-4}
    lr = 0.1 if optimizer == "sgd" else 0.003
    train = {"optimizer": {"name": optimizer} | settings, "lr_decay": 0.5, "weight_decay": 0.01}
    job = {"model": {"layers": [spec for spec, _ in layers]}, "data": {"path": "data.npz"}}
    lab.job(rounds=1, train={"lr": 1e-30}, **job)  # Too slow to move: the seed's first weights.
    run(lab, "start")
    train |= {"lr": lr, "batch": len(x), "epochs": 3}
    lab.job(rounds=2, train=train, optimizer_state=state, **job)
    run(lab)

    def load(dir):
        tensors = load_file(lab.folder / dir / "model.safetensors")
        return {name: torch.from_numpy(values) for name, values in tensors.items()}

    model = nn.Sequential(*(module for _, module in layers))
    model.load_state_dict(load("start"), strict=True)
    if optimizer == "sgd":
        stepper = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=0.01)
    else:
        stepper = torch.optim.Adam(model.parameters(), lr, (0.8, 0.999), 1e-4, weight_decay=0.01)
    for number, record in enumerate(lab.status()["rounds"]):
        stepper.param_groups[0]["lr"] = lr * 0.5**number
        if state == "reset":
            stepper.state.clear()
        losses = []
        for _ in range(3):
            stepper.zero_grad()
            loss = nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y))
            loss.backward()
            stepper.step()
            losses.append(loss.item())
        assert record["metrics"]["loss"] == pytest.approx(np.mean(losses), abs=1e-5)
    torch.testing.assert_close(load("run"), dict(model.state_dict()), atol=1e-5, rtol=0)

    expected = model(torch.from_numpy(x)).softmax(1).detach().numpy()
    np.testing.assert_allclose(numbers(predict(lab, "data.npz"), "p_"), expected, atol=1e-5)


def test_a_dense_network_at_a_batch_of_20_equals_torch(lab, torch):
    """Wide vectors have a product of their own for this, and plain SGD a step of its own."""
    from safetensors.torch import load_file as load_tensors
    from torch import nn

    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(20, 500)).astype(np.float32), np.arange(20) % 3
    np.savez(lab.folder / "data.npz", x=x, y=y)
    job = {"model": {"layers": [{"dense": 12}, "relu", {"dense": 3}]}, "data": {"path": "data.npz"}}
    for dir, lr in [("start", 1e-30), ("run", 0.1)]:
        lab.job(rounds=1, train={"lr": lr, "batch": 20, "steps": 3}, **job)
        lab.roundel("simulate", "job.yaml", "--dir", dir)
    model = nn.Sequential(nn.Linear(500, 12), nn.ReLU(), nn.Linear(12, 3))
    model.load_state_dict(load_tensors(lab.folder / "start/model.safetensors"))
    stepper = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        stepper.zero_grad()
        nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y)).backward()
        stepper.step()
    trained = load_tensors(lab.dir / "model.safetensors")
    torch.testing.assert_close(trained, dict(model.state_dict()), atol=1e-5, rtol=0)


def test_a_table_model_loads_into_torch(lab, torch, standardize):
    from safetensors.torch import load_file as load_tensors
    from torch import nn

    rows = [row | {"Always Same": "0.1"} for row in animals(50)]
    layers = ["standardize", {"dense": 8}, "relu", {"dropout": 0.5}, {"dense": 3}]
    table_job(lab, write_csv(lab, "a.csv", rows), model={"layers": layers})
    run(lab)
    path = lab.dir / "model.safetensors"
    with safe_open(path, "np") as file:
        assert json.loads(file.metadata()["columns"]) == ["age", "always_same", "mass", "tail"]
    model = nn.Sequential(standardize(4), nn.Linear(4, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3))
    model.load_state_dict(load_tensors(path), strict=True)
    x = [[float(row[name]) for name in ("age", "Always Same", "mass", "tail")] for row in rows]
    expected = model.eval()(torch.tensor(x)).softmax(1).detach().numpy()
    np.testing.assert_allclose(numbers(predict(lab, "a.csv"), "p_"), expected, atol=1e-6)


def test_columns_and_classes_match_by_name(lab):
    a, b = animals(60, 1, kinds=(0, 1)), animals(60, 2, kinds=(2, 1))
    table_job(lab, [write_csv(lab, "a.csv", a), write_csv(lab, "b.csv", b)], rounds=8)
    run(lab, "plain")
    write_csv(lab, "b.csv", b, ["tail", "label", "age", "mass"])
    run(lab)
    assert model_bytes(lab) == model_bytes(lab, "plain")

    new = [row | {"note": "unread, text"} for row in animals(30, 3)]
    rows = predict(lab, write_csv(lab, "new.csv", new, ["mass", "note", "tail", "age"]))
    assert list(rows[0]) == ["row", "prediction", "p_cat", "p_dog", "p_fox"]
    assert [row["row"] for row in rows] == [str(number) for number in range(1, 31)]
    assert sum(a["prediction"] == b["label"] for a, b in zip(rows, new, strict=True)) >= 28


def test_csv_as_people_save_it_gives_the_same_model(lab):
    rows = animals(40)
    clean = as_csv(rows)
    variants = {
        "clean": clean.encode(),
        "semicolons": as_csv(rows, delimiter=";").replace(".", ",").encode(),
        "unicode-text": as_csv(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
        "bom-and-quotes": as_csv(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
        "title-and-gaps": ("Our animals\n\n" + clean.replace("dog\n", "dog\n,,,\n")).encode(),
        "capitals": clean.upper().encode(),
    }
    table_job(lab, "data.csv", rounds=2)
    for name, content in variants.items():
        (lab.folder / "data.csv").write_bytes(content)
        run(lab, name)
        assert model_bytes(lab, name) == model_bytes(lab, "clean"), name


def test_moments_are_those_of_all_sites_together(lab):
    sites = [animals(90, 1), animals(30, 2, kinds=(1,)), animals(7, 3, kinds=(2,))]
    table_job(lab, [write_csv(lab, f"{i}.csv", rows) for i, rows in enumerate(sites)])
    run(lab)
    table = [[row["age"], row["mass"], row["tail"]] for rows in sites for row in rows]
    x = np.array(table, np.float32).astype(np.float64)
    model = load_file(lab.dir / "model.safetensors")
    np.testing.assert_allclose(model["0.mean"], x.mean(0), rtol=1e-13)
    np.testing.assert_allclose(model["0.mean_square"], (x**2).mean(0), rtol=1e-13)


def test_a_partition_covers_the_training_and_test_data_once(lab):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(9201, 4)).astype(np.float32)
    y = x[:, :3].argmax(1)
    np.savez(lab.folder / "d.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    lab.job(rounds=2, sites=2, model={"layers": MLP}, data={"path": "d.npz", "partition": "iid"})
    run(lab)
    mean = load_file(lab.dir / "model.safetensors")["0.mean"]
    np.testing.assert_allclose(mean, x[:200].astype(np.float64).mean(0), rtol=1e-12)
    probabilities = numbers(predict(lab, "d.npz"), "p_")
    evaluation = lab.status()["rounds"][-1]["evaluation"]
    assert evaluation["accuracy"] == pytest.approx(np.mean(probabilities.argmax(1) == y[200:]))
    loss = -np.log(probabilities[np.arange(9001), y[200:]]).mean()
    assert evaluation["loss"] == pytest.approx(loss, abs=1e-6)


def test_regression_with_two_values(lab):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(200, 3))
    y = x @ rng.normal(size=(3, 2)) + [1, -2]
    np.savez(lab.folder / "a.npz", x=x[:120], y=y[:120])
    np.savez(lab.folder / "b.npz", x=x[120:], y=y[120:])
    lab.job(
        rounds=5,
        model={"layers": [{"dense": 2}]},
        train={"task": "regression", "lr": 0.2, "epochs": 3},
        data={"path": ["a.npz", "b.npz"], "holdout": 0.25},
    )
    run(lab)
    assert lab.status()["rounds"][-1]["evaluation"]["mae"] < 0.01
    np.testing.assert_allclose(numbers(predict(lab, "b.npz"), "prediction_"), y[120:], atol=1e-2)


def test_images_of_another_shape_are_refused(lab):
    for name, side in [("a.npz", 6), ("b.npz", 7)]:
        np.savez(lab.folder / name, x=np.zeros((4, side, side), np.uint8), y=[0, 1, 0, 1])
    keys = {"rounds": 1, "model": {"layers": ["flatten", {"dense": 2}]}}
    lab.job(data={"path": ["a.npz", "b.npz"]}, **keys)
    assert "b.npz has images of 1x7x7, but " in run(lab, status=2).stderr
    lab.job(data={"path": "a.npz"}, **keys)
    run(lab)
    message = lab.roundel("predict", "run", "--data", "b.npz", status=2).stderr
    assert "the training data has images of 1x6x6" in message


def test_regression_on_prices_says_what_to_change(lab):
    rows = [{"area": area, "price": 3000 * area} for area in range(50, 150)]
    lab.job(
        rounds=3,
        model={"layers": ["standardize", {"dense": 16}, {"dense": 1}]},
        train={"task": "regression", "batch": 4},
        data={"path": write_csv(lab, "houses.csv", rows), "label": "price"},
    )
    checked = lab.roundel("check", "job.yaml")
    assert "a unit that brings them near 1" in checked.stdout + checked.stderr
    done = run(lab, status=1)
    assert "lower train.lr, and give the values" in done.stdout + done.stderr


def test_sites_with_less_than_a_batch(lab):
    paths = [write_csv(lab, f"{count}.csv", animals(count)) for count in (1, 2, 45)]
    table_job(lab, paths, {"holdout": 0.1}, train={"batch": 20, "steps": 10})
    run(lab)
    for record in lab.status()["rounds"]:
        assert record["included"] == ["site-1", "site-2", "site-3"]
        assert "accuracy" in record["evaluation"]


def test_a_kept_optimizer_survives_a_restart(lab):
    path = write_csv(lab, "a.csv", animals(40))
    keys = {"train": {"optimizer": "adam"}, "optimizer_state": "keep"}
    for rounds, dir in [(4, "unbroken"), (2, "run"), (4, "run")]:
        table_job(lab, path, rounds=rounds, **keys)
        run(lab, dir)
    assert model_bytes(lab) == model_bytes(lab, "unbroken")


GOOD = "age,mass,label\n1,2,cat\n3,5,dog\n"


@pytest.mark.parametrize(
    ("second", "keys", "words"),
    [
        ("age,mass,label\n1,2,cat\n3,,dog\n", {}, ["b.csv", "line 3", "mass", "empty"]),
        ("age,mass,label\n1,2,cat\n3,5,cow\n", {}, ["b.csv", "line 3", "cow"]),
        ("age,weight,label\n1,2,cat\n", {}, ['a.csv has the column "mass"', 'b.csv has "weight"']),
        ("age,label\n1,cat\n", {}, ['b.csv lacks the column "mass" of', "a.csv"]),
        (None, {}, ["b.csv"]),
        (GOOD, {"best": "loss"}, ['"best"', "data.holdout"]),
        (
            GOOD,
            {"model": {"layers": [{"conv": 2}, {"dense": 3}]}},
            ["a.csv", "(conv) needs images"],
        ),
    ],
)
def test_bad_data_leaves_no_run(lab, second, keys, words):
    (lab.folder / "a.csv").write_text(GOOD)
    if second is not None:
        (lab.folder / "b.csv").write_text(second)
    table_job(lab, ["a.csv", "b.csv"], **keys)
    for message in (run(lab, status=2).stderr, lab.roundel("check", "job.yaml", status=2).stderr):
        assert all(word in message for word in words), message
    assert not lab.dir.exists()


def start_site(lab, name, *options):
    return lab.start(ROUNDEL, "site", lab.invite(name), "--dir", name, *options)


def test_a_site_by_hand(lab):
    table_job(lab, write_csv(lab, "a.csv", animals(40)), {"partition": "iid"})
    test = write_csv(lab, "test.csv", animals(15, 1), ["label", "tail", "mass", "age"])
    site = start_site(lab, "clinic", "--data", "a.csv", "--test", test)
    assert "no model yet" in lab.roundel("predict", "run", "--data", test, status=2).stderr
    lab.serve().finish()
    output = site.finish()
    assert "clinic takes all of a.csv" in output
    assert "round 3: trained on 40 examples" in output
    assert "round 3: evaluated on 15 examples" in output
    assert predict(lab, test, dir="clinic") == predict(lab, test)


def test_predict_never_loads_a_damaged_model(lab):
    table_job(lab, write_csv(lab, "a.csv", animals(40)))
    run(lab)
    for folder, remedy in (("run", "`roundel repair run`"), ("run/sites/site-1", "fetch it anew")):
        path = lab.folder / folder / "model.safetensors"
        sound = path.read_bytes()
        path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
        done = lab.roundel("predict", folder, "--data", "a.csv", status=1)
        assert f"{folder}/model.safetensors is damaged" in done.stderr
        assert remedy in done.stderr
        assert not done.stdout


def test_a_site_with_bad_data_makes_nothing(lab):
    table_job(lab, write_csv(lab, "a.csv", animals(40)))
    short = write_csv(lab, "short.csv", animals(5), ["age", "tail", "label"])
    message = start_site(lab, "clinic", "--data", "a.csv", "--test", short).finish(2)
    assert 'short.csv: line 1 has no column "mass"' in message
    assert not (lab.folder / "clinic").exists()


def test_a_site_with_other_columns_is_refused(lab):
    table_job(lab, write_csv(lab, "a.csv", animals(40)), sites=2)
    renamed = (lab.folder / "a.csv").read_text().replace("mass", "pounds")
    (lab.folder / "b.csv").write_text(renamed)
    start_site(lab, "a", "--data", "a.csv")
    other = start_site(lab, "b", "--data", "b.csv")
    lab.serve()
    assert "pounds" in other.finish(2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_training(lab, number):
    table_job(lab, write_csv(lab, "a.csv", animals(40)), train={"epochs": 100_000_000})
    site = start_site(lab, "clinic", "--data", "a.csv")
    lab.serve()
    until(lambda: lab.status()["state"] == "running", "round 1")
    assert "no model yet" in lab.roundel("predict", "run", "--data", "a.csv", status=2).stderr
    site.signal(number)
    site.finish(-number, timeout=20)


def test_predict_refuses_what_does_not_suit(lab):
    def refusal(*words):
        done = lab.roundel("predict", *words, status=2)
        assert done.stdout == ""
        return done.stderr

    rows = animals(20)
    table_job(lab, write_csv(lab, "a.csv", rows), rounds=1)
    run(lab)
    np.save(lab.folder / "bare.npy", np.zeros((2, 3)))
    assert 'no column "age"' in refusal("run", "--data", write_csv(lab, "b.csv", rows, ["mass"]))
    assert "has no column names" in refusal("run", "--data", "bare.npy")
    assert "leave out --best" in refusal("run", "--data", "a.csv", "--best")
    assert "no run at nowhere" in refusal("nowhere", "--data", "a.csv")
    lab.job(rounds=1)
    lab.roundel("invite", "job.yaml", "a", "--dir", "script")
    assert "no model.layers" in refusal("script", "--data", "a.csv")


def test_an_array_can_be_scored_in_the_order_of_features(lab):
    rows = animals(20)
    table_job(lab, write_csv(lab, "a.csv", rows), {"features": ["tail", "age"]}, rounds=1)
    run(lab)
    np.save(lab.folder / "bare.npy", np.array([[r["tail"], r["age"]] for r in rows], np.float32))
    assert predict(lab, "bare.npy") == predict(lab, "a.csv")
