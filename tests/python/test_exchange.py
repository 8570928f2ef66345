"""`roundel export` and `roundel import --dir`, against the real TensorBoard, MLflow and ClearML."""

import base64
import contextlib
import hashlib
import io
import json
import math
import shutil
import sqlite3
import ssl
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import roundel
from federation import SCRIPTS
from harness import FULL_SIZE, PUPPET, ROOT, ROUNDEL, Lab, free_port, until
from mlflows import Gateway, Mlflow

CONFIG = {"lr": 0.05, "fast": True, "opt": {"name": "sgd", "betas": [0.9, 0.99]}, "epochs": 3}
PIXELS = np.arange(36, dtype=np.uint8).reshape(6, 2, 3).repeat(3, axis=1)
SAMPLES = np.random.default_rng(1).normal(size=500)
TEXT = "<b>*bold*</b>\n# two"
ODD_NAMES = ["a,b", "a_b", "/x//../y/", "точность", "..", "😀"]
TEXT_KIND, IMAGE_KIND, HISTOGRAM_KIND, TABLE_KIND = 1, 2, 3, 4


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    lab.env = {k: v for k, v in lab.env.items() if not k.startswith(("MLFLOW_", "CLEARML_"))}
    yield lab
    lab.close()


def track(lab, steps, config=CONFIG, name="trial", dir="run"):
    """Makes or continues a run. Step 0 brings a value of every kind."""
    options = {"project": "a project", "tags": ["first", "x,y"], "record": ["packages"]}
    with roundel.track(name, config, lab.folder / dir, **options) as run:
        for step in steps:
            run.log({"train/loss": 1 / (step + 1)}, step=step)
        if 0 in steps:
            for step, value in enumerate([0.0, math.nan, math.inf]):
                run.log({"odd": value}, step=step - 1)
            run.log({name: index for index, name in enumerate(ODD_NAMES)})
            run.log({"note": TEXT, "picture": roundel.Image(PIXELS)}, step=2)
            run.log({"weights": roundel.Histogram(SAMPLES)}, step=2)
            run.log({"errors": roundel.Table(["id", "why"], [[1, "<i>"], [2, "*x*"]])}, step=2)
            (lab.folder / "notes.txt").write_text("noted")
            run.save(lab.folder / "notes.txt")


def federate(lab):
    lab.job(rounds=3, sites=2, config={"lr": 0.1})
    lab.run(dir="fed")
    metrics = roundel.read(lab.folder / "fed").metrics()
    series = {}
    for name, site, step, value in zip(
        *(metrics[column] for column in ("name", "site", "step", "value")), strict=True
    ):
        series.setdefault(f"rounds/{site}/{name}" if site else name, []).append((step, value))
    assert len(series) >= 3
    return series


def scalars(lab, dir):
    metrics = roundel.read(lab.folder / dir).metrics()
    found = {}
    for name, step, value in zip(metrics["name"], metrics["step"], metrics["value"], strict=True):
        found.setdefault(name, []).append((step, value))
    return found


def items(lab, dir, kind):
    query = "SELECT name, bytes FROM item JOIN series ON series = id WHERE kind = ?"
    with contextlib.closing(sqlite3.connect(lab.folder / dir / "metrics.db")) as db:
        rows = db.execute(query, [kind]).fetchall()
    return {name: json.loads(body) if kind >= HISTOGRAM_KIND else body for name, body in rows}


def pixels(file):
    return np.asarray(PIL.Image.open(io.BytesIO(file)))


def board(lab, folder="tb"):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(lab.folder / folder), {"scalars": 0, "tensors": 0}).Reload()


def curve(events, tag):
    return [(event.step, event.value) for event in events.Scalars(tag)]


def losses(count, cast=float):
    return [(step, cast(1 / (step + 1))) for step in range(count)]


def test_tensorboard_reads_every_kind_of_value(lab):
    from tensorboard import plugin_util
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    track(lab, range(5))
    said = lab.roundel("export", "run", "--to", "tensorboard:tb").stderr
    assert "left out 1 file (notes.txt)" in said
    events = board(lab)
    assert curve(events, "train/loss") == losses(5, np.float32)
    assert str(curve(events, "odd")) == "[(-1, 0.0), (0, nan), (1, inf)]"
    assert [curve(events, name) for name in ODD_NAMES] == [[(0, i)] for i in range(6)]
    times = roundel.read(lab.dir).metrics("train/loss")["time"]
    assert [event.wall_time for event in events.Scalars("train/loss")] == pytest.approx(
        times, abs=1e-3
    )
    (image,) = events.Images("picture")
    assert (image.step, image.height, image.width) == (2, 6, 6)
    assert (pixels(image.encoded_image_string) == PIXELS).all()
    histogram = events.Histograms("weights")[0].histogram_value
    counts, edges = np.histogram(SAMPLES, 64)
    assert histogram.bucket == counts.tolist()
    assert [histogram.min, *histogram.bucket_limit] == pytest.approx(edges)

    def shown(tag):
        strings = events.Tensors(tag)[0].tensor_proto.string_val
        return [plugin_util.markdown_to_safe_html(text) for text in strings]

    assert shown("note") == ["<pre><code>&lt;b&gt;*bold*&lt;/b&gt;\n# two\n</code></pre>"]
    assert not any("<i>" in cell or "<em>" in cell for cell in shown("errors"))
    assert len(shown("errors")) == 6 and '"x,y"' in shown("roundel/run")[0]
    (content,) = events.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert hparams["lr"].number_value == 0.05 and hparams["fast"].bool_value
    assert hparams["opt.betas"].string_value == "[0.9, 0.99]"


def test_an_event_file_is_completed_wherever_it_was_cut(lab):
    track(lab, range(600))
    lab.roundel("export", "run", "--to", "tensorboard:tb")
    (file,) = (lab.folder / "tb").iterdir()
    whole = file.read_bytes()
    assert "exported 0 items" in lab.roundel("export", "run", "--to", "tensorboard:tb").stdout
    for size in [0, 5, 60, *range(700, len(whole), 2999), len(whole) - 1]:
        file.write_bytes(whole[:size])
        lab.roundel("export", "run", "--to", "tensorboard:tb")
        assert file.read_bytes() == whole

    shutil.copytree(lab.dir, lab.folder / "shorter")
    track(lab, range(600, 610))
    assert "exported 10 items" in lab.roundel("export", "run", "--to", "tensorboard:tb").stdout
    assert file.read_bytes().startswith(whole)
    assert curve(board(lab), "train/loss") == losses(610, np.float32)
    assert "anew" in lab.roundel("export", "shorter", "--to", "tensorboard:tb").stderr
    assert file.read_bytes() == whole
    track(lab, [], {"lr": 1}, name="renamed")
    assert "anew" in lab.roundel("export", "run", "--to", "tensorboard:tb").stderr
    assert curve(board(lab), "train/loss") == losses(610, np.float32)

    track(lab, [1], dir="other")
    assert (
        "another run" in lab.roundel("export", "other", "--to", "tensorboard:tb", status=2).stderr
    )


def test_a_federation_is_exported_also_from_a_copy(lab):
    series = federate(lab)
    assert "model.safetensors" in lab.roundel("export", "fed", "--to", "tensorboard:tb").stderr
    shutil.copytree(lab.folder / "fed", lab.folder / "copy", copy_function=shutil.copy)
    assert "exported 0 items" in lab.roundel("export", "copy", "--to", "tensorboard:tb").stdout
    events = board(lab)
    assert {tag: curve(events, tag) for tag in events.Tags()["scalars"]} == {
        name: [(step, np.float32(value)) for step, value in points]
        for name, points in series.items()
    }
    (console,) = events.Tensors("roundel/console")
    lines = lab.roundel("logs", "fed").stdout.splitlines()
    assert len(console.tensor_proto.string_val[0].splitlines()) == len(lines) > 0

    lab.roundel("export", "fed", "--to", "clearml:fed.zip")
    lab.roundel("import", "fed.zip", "--dir", "back")
    assert sorted(scalars(lab, "back").values()) == sorted(series.values())
    assert len(lab.roundel("logs", "back").stdout.splitlines()) == len(lines)
    model = (lab.folder / "fed/model.safetensors").read_bytes()
    assert (lab.folder / "back/artifacts/model.safetensors").read_bytes() == model


SCRIPT = """
import numpy, roundel
with roundel.join({"w": numpy.zeros(2)}) as site:
    for rnd in site.rounds():
        site.log({"index": rnd.index}, step=10 * rnd.number)
        rnd.submit(examples=1, metrics={"loss": rnd.index})
"""


def test_a_simulation_gives_its_means_and_its_first_thousand_clients(lab):
    lab.job(rounds=1, sites=1003)
    lab.roundel(
        "simulate", "job.yaml", "--dir=run", "--workers=1", "--", sys.executable, "-c", SCRIPT
    )
    said = lab.roundel("export", "run", "--to", "tensorboard:tb").stderr
    assert "left out 3 values" in said and "left out 3 logged names" in said
    events = board(lab)
    tags = events.Tags()["scalars"]
    assert len(tags) == 2001 and curve(events, "loss") == [(1, 501)]
    assert curve(events, "rounds/site-8/loss") == [(1, 7)]
    assert curve(events, "sites/site-8/index") == [(10, 7)]
    assert "exported 0 items" in lab.roundel("export", "run", "--to", "tensorboard:tb").stdout


def test_a_live_run_is_exported_as_it_grows(lab):
    lab.job(rounds=1_000_000, sites=1)
    lab.invite("a")
    assert "no round yet" in lab.roundel("export", "run", "--to", "tensorboard:tb", status=2).stderr
    server = lab.serve()
    lab.start(PUPPET, env={"ROUNDEL_INVITE": lab.folder / "a.invite"})
    for _ in range(3):
        lab.await_round(lab.status()["round"] + 2)
        assert "anew" not in lab.roundel("export", "run", "--to", "tensorboard:tb").stderr
    lab.roundel("stop", "run")
    until(lambda: not server.running, "the coordinator's exit")
    assert "anew" not in lab.roundel("export", "run", "--to", "tensorboard:tb").stderr
    events = board(lab)
    rounds = list(range(1, lab.status()["round"] + 1))
    steps = [[step for step, _ in curve(events, tag)] for tag in events.Tags()["scalars"]]
    assert len(steps) >= 2 and steps == [rounds] * len(steps)


def export_with_failures(lab, gateway):
    """But for the last, each failure comes after the server has done the work."""
    target = ["export", "run", "--to", f"mlflow:{gateway.url}/"]
    gateway.login = "Bearer sesame"
    lab.env["MLFLOW_TRACKING_TOKEN"] = "barley"
    said = lab.roundel(*target, status=2).stderr
    assert "MLFLOW_TRACKING_TOKEN" in said and "barley" not in said
    lab.env["MLFLOW_TRACKING_TOKEN"] = "sesame"
    gateway.meddle = lambda path, _: path.endswith("runs/create") and 502
    assert "sesame" not in lab.roundel(*target, status=1).stderr

    reached, killed = threading.Event(), threading.Event()

    def stall(_, body):
        if b'"metrics"' in body:
            reached.set()
            killed.wait(60)

    gateway.meddle = stall
    export = lab.start(ROUNDEL, *target)
    assert reached.wait(60)
    assert "another export" in lab.roundel(*target, status=2).stderr
    export.kill()
    killed.set()
    gateway.meddle = lambda _, body: b'"NaN"' in body and 502
    assert "HTTP 502" in lab.roundel(*target, status=1).stderr

    gateway.login = "Basic " + base64.b64encode(b"user:pass word").decode()
    lab.env |= {"MLFLOW_TRACKING_USERNAME": "user", "MLFLOW_TRACKING_PASSWORD": "pass word"}
    gateway.meddle = lambda *_: None
    gateway.bodies.clear()
    lab.roundel(*target)
    assert not any(b'"timestamp"' in body for body in gateway.bodies)
    return target


# The file store would keep a duplicate, where the SQL store, which starts slowly, hides it.
@pytest.mark.parametrize("store", ["mlruns", "sqlite:///mlflow.db"][: 1 + FULL_SIZE])
def test_mlflow_gets_each_value_once(lab, store):
    """One test, so that one server starts however the tests are spread over processes."""
    mlflow = Mlflow(lab, store)
    track(lab, range(1010))
    series = federate(lab)
    with Gateway(mlflow) as gateway:
        mlflow.request("GET", "/health")
        target = export_with_failures(lab, gateway)
        shutil.copytree(lab.dir, lab.folder / "shorter")
        track(lab, range(1010, 1015), {"lr": 1, "later": "x" * 7000}, name="renamed")
        gateway.bodies.clear()
        refusals = [True]
        gateway.is_busy = lambda body: b'"timestamp"' in body and refusals and refusals.pop()
        said = lab.roundel(*target).stderr
        assert "changed setting (lr)" in said and "6,000" in said and "trying again" in said
        assert sum(body.count(b'"timestamp"') for body in gateway.bodies) == 2 * 5
        assert "exported 0 items" in lab.roundel(*target).stdout
        assert "cannot take values back" in lab.roundel("export", "shorter", *target[2:]).stderr
        lab.roundel(*target)

    run = mlflow.only_run("a project")
    assert (run["info"]["run_name"], run["info"]["status"]) == ("trial", "FINISHED")
    assert mlflow.history(run, "train/loss") == losses(1015)
    infinity = "Infinity" if store == "mlruns" else sys.float_info.max
    assert mlflow.history(run, "odd") == [(-1, 0), (0, "NaN"), (1, infinity)]
    data = {field: {x["key"]: x["value"] for x in run["data"][field]} for field in run["data"]}
    odd = {key: value for key, value in data["metrics"].items() if key not in ("odd", "train/loss")}
    assert sorted(odd.values()) == list(range(6)) and odd["точность"] == 3
    assert data["params"] == {
        "lr": "0.05",
        "fast": "true",
        "opt.name": "sgd",
        "opt.betas": "[0.9, 0.99]",
        "epochs": "3",
        "later": "x" * 6000,
    }
    assert data["tags"]["tag.x_y"] == "x,y" and data["tags"]["roundel.export"] == "complete"
    files = mlflow.files(run)
    assert files["artifacts/notes.txt"] == b"noted"
    assert files["texts/note/000000-step-2.txt"] == TEXT.encode()
    assert (pixels(files["images/picture/000000-step-2.png"]) == PIXELS).all()
    assert json.loads(files["record.json"])["packages"]["numpy"] == np.__version__

    lab.env |= {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow.port}"}
    lab.roundel("export", "fed", "--to", "mlflow:")
    run = mlflow.only_run("Default")
    assert {name: mlflow.history(run, name) for name in series} == series
    assert {"key": "job.rounds", "value": "3"} in run["data"]["params"]
    files = mlflow.files(run)
    model = (lab.folder / "fed/model.safetensors").read_bytes()
    assert files["artifacts/model.safetensors"] == model and files["console.log"]

    mlflow.call("POST", "experiments/create", name="apart", artifact_location=f"{lab.folder}/apart")
    lab.env["MLFLOW_EXPERIMENT_NAME"] = "apart"
    for _ in range(2):
        assert "--serve-artifacts" in lab.roundel("export", "fed", "--to", "mlflow:").stderr
    run = mlflow.only_run("apart")
    assert {name: mlflow.history(run, name) for name in series} == series


def test_an_mlflow_server_s_certificate_is_checked(lab):
    track(lab, [1])
    words = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    lab.start("openssl", *words.split(), "-keyout", "key.pem", "-out", "ca.pem").finish()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(lab.folder / "ca.pem", lab.folder / "key.pem")
    with Gateway(None, tls) as gateway:
        gateway.login = "Bearer sesame"
        target = ["export", "run", "--to", f"mlflow:{gateway.url}"]
        assert "MLFLOW_TRACKING_SERVER_CERT_PATH" in lab.roundel(*target, status=1).stderr
        assert gateway.bodies == []
        for name, value in ("SERVER_CERT_PATH", "ca.pem"), ("INSECURE_TLS", "true"):
            lab.env[f"MLFLOW_TRACKING_{name}"] = value
            assert "HTTP 401" in lab.roundel(*target, status=2).stderr
            del lab.env[f"MLFLOW_TRACKING_{name}"]


def test_a_zip_for_clearml_has_its_form_and_reads_back(lab):
    track(lab, range(600))
    assert "2 non-finite values" in lab.roundel("export", "run", "--to", "clearml:a/b.zip").stderr
    track(lab, range(600, 700))
    lab.roundel("export", "run", "--to", "clearml:a/b.zip")
    assert [path.name for path in (lab.folder / "a").iterdir()] == ["b.zip"]
    with zipfile.ZipFile(lab.folder / "a/b.zip") as archive:
        task = json.loads(archive.read("task.json"))
        batches = [json.loads(line) for line in archive.read("metrics.jsonl").splitlines()]
        (artifact,) = task["execution"]["artifacts"]
        assert archive.read(artifact["uri"].removeprefix(task["offline_folder"] + "/")) == b"noted"
    assert artifact["hash"] == hashlib.sha256(b"noted").hexdigest()
    setting = {"section": "General", "name": "opt/name", "value": "sgd", "type": "str"}
    assert task["hyperparams"]["General"]["opt/name"] == setting
    events = [event for batch in batches for event in batch]
    assert len(batches) == 2 and {event["task"] for event in events} == {task["id"]}
    charted = [e for e in events if (e["metric"], e["variant"]) == ("train", "loss")]
    assert [(event["iter"], event["value"]) for event in charted] == losses(700)

    lab.roundel("import", "a/b.zip", "--dir", "back")
    back = roundel.read(lab.folder / "back")
    assert (back.name, back.project, list(back.tags)) == ("trial", "a project", ["first", "x,y"])
    assert back.config == {"opt/name": "sgd", "opt/betas": [0.9, 0.99]} | {
        key: value for key, value in CONFIG.items() if key != "opt"
    }
    assert scalars(lab, "back") == scalars(lab, "run") | {"odd": [(-1, 0)]}
    for kind in IMAGE_KIND, TABLE_KIND:
        assert items(lab, "back", kind) == items(lab, "run", kind)
    histogram = items(lab, "back", HISTOGRAM_KIND)["weights"]
    assert histogram["edges"] == pytest.approx(np.histogram(SAMPLES, 64)[1])


def test_clearml_s_client_imports_an_export(lab):
    track(lab, range(600))
    lab.roundel("export", "run", "--to", "clearml:run.zip")
    script = SCRIPTS / "clearml_import.py"
    lab.start(sys.executable, script, "run.zip", env={"HOME": lab.folder}).finish(timeout=240)
    task, events = json.loads((lab.folder / "received.json").read_text()).values()
    assert (task["name"], sorted(task["tags"])) == ("trial", ["first", "x,y"])
    assert task["hyperparams"]["General"]["lr"]["value"] == "0.05"
    assert f"numpy == {np.__version__}" in task["script"]["requirements"]["pip"]
    charted = [event for event in events if event.get("metric") == "train"]
    assert [(event["iter"], event["value"]) for event in charted] == losses(600)
    assert sum(event["type"] == "plot" for event in events) == 2
    assert any(TEXT in event.get("msg", "") for event in events)
    (image,) = [event["url"] for event in events if event["type"] == "training_debug_image"]
    (artifact,) = task["execution"]["artifacts"]
    assert (pixels(Path(image.removeprefix("file://")).read_bytes()) == PIXELS).all()
    assert Path(artifact["uri"].removeprefix("file://")).read_text() == "noted"


def test_what_clearml_wrote_offline_is_imported(lab):
    env = {"CLEARML_OFFLINE_MODE": "1", "CLEARML_CACHE_DIR": lab.folder / "cache"}
    env |= {"HOME": lab.folder}
    script = shutil.copy(SCRIPTS / "clearml_offline.py", lab.folder)
    lab.start(sys.executable, script, env=env).finish(timeout=240)
    (archive,) = lab.folder.glob("cache/offline/*.zip")
    assert "add --dir" in lab.roundel("import", archive, status=2).stderr
    session = archive.with_suffix("")
    shutil.make_archive(lab.folder / "rezipped", "zip", session.parent, session.name)
    with (session / "metrics.jsonl").open("a") as file:
        file.write('\r\n[{"type": "training_stats_scalar", "ite')
    for dir, source in ("a", archive), ("b", "rezipped.zip"), ("c", session):
        said = lab.roundel("import", source, "--dir", dir).stderr
        assert "1 plot (confusion/test)" in said and ("cut off" in said) == (dir == "c")
        run = roundel.read(lab.folder / dir)
        assert (run.name, run.project, run.state) == ("from clearml", "demo", "finished")
        assert sorted(run.tags) == ["a", "b c"]
        config = {"lr": 0.05, "epochs": 3, "fast": True, "opt/name": "sgd", "sizes": [1, 2]}
        assert run.config == config
        found = {k: v for k, v in scalars(lab, dir).items() if not k.startswith("system/")}
        assert found == {
            "loss/train": losses(3),
            "accuracy": [(7, 0.5)],
            "best": [(0, 0.9)],
            "odd": [(1, 0)],
        }
        assert pixels(items(lab, dir, IMAGE_KIND)["sample/first"]).shape == (4, 5, 3)
        assert items(lab, dir, HISTOGRAM_KIND)["classes/train"]["counts"] == [4, 5, 6]
        table = {"columns": ["id", "why"], "rows": [[1, '" NaN'], [2, "NaN"], [3, "-Infinity"]]}
        assert items(lab, dir, TABLE_KIND) == {"errors/worst": table}
        assert (lab.folder / dir / "artifacts/notes.txt").read_text() == "noted"
        log = lab.roundel("logs", dir).stdout
        assert "two https://example.org/" in log and "secret" not in log


def write_session(folder, lines, **task):
    folder.mkdir()
    (folder / "task.json").write_text(json.dumps({"id": "t", "name": "n"} | task))
    (folder / "log.jsonl").write_text("".join(json.dumps([line]) + "\n" for line in lines))


def test_a_long_log_is_imported_whole_and_nothing_from_outside_the_session(lab):
    (lab.folder / "private").write_text("private")
    files = [{"key": key, "uri": f"/f/{key}"} for key in ("../private", "link")]
    text = "\n".join(map(str, range(30_000)))
    lines = [{"type": "log", "timestamp": 1_500_000_000_000, "msg": text}]
    write_session(lab.folder / "s", lines, offline_folder="/f", execution={"artifacts": files})
    (lab.folder / "s/link").symlink_to(lab.folder / "private")
    assert "left out 2 artifacts" in lab.roundel("import", "s", "--dir", "run").stderr
    assert not (lab.dir / "artifacts").exists()
    log = lab.roundel("logs", "run").stdout.splitlines()
    assert [line.split()[-1] for line in log] == text.split() and "2017" in log[0]


def test_a_hostile_zip_writes_nothing_outside_the_run_and_cannot_break_it(lab):
    members = ["../../escaped", f"{lab.folder}/absolute", "data/a/b", "data/a_b", "data/link"]
    files = [{"key": name.removeprefix("data/"), "uri": f"/f/{name}"} for name in members]
    deep = "[ " * 2047 + "]" * 2047
    settings = {"deep": {"value": deep, "type": "list"}, "number": {"value": 5}}
    task = {"id": "t", "name": "\x1b[2J", "offline_folder": "/f", "execution": {"artifacts": files}}
    with zipfile.ZipFile(lab.folder / "a.zip", "w") as archive:
        archive.writestr("task.json", json.dumps(task | {"hyperparams": {"Args": settings}}))
        for name in members:
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o120777 << 16  # A link.
            archive.writestr(member, "../../a.zip")
    assert "(a_b): another has that name" in lab.roundel("import", "a.zip", "--dir", "x/run").stderr
    assert sorted(path.name for path in lab.folder.iterdir()) == ["a.zip", "x"]
    (run,) = (lab.folder / "x").iterdir()
    kept = [(path.is_symlink(), path.read_text()) for path in (run / "artifacts").iterdir()]
    assert kept == [(False, "../../a.zip")] * 4
    assert roundel.read(run).config == {"deep": deep, "number": 5}
    assert "\x1b" not in lab.roundel("ls", "x").stdout

    with zipfile.ZipFile(lab.folder / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("task.json", json.dumps(task))
        with archive.open("log.jsonl", "w") as member:
            for _ in range(330):
                member.write(bytes(1 << 20))
    assert "200 times" in lab.roundel("import", "bomb.zip", "--dir", "x/new", status=2).stderr
    whole = bytearray((lab.folder / "a.zip").read_bytes())
    whole[whole.index(b"../../a.zip")] ^= 1
    (lab.folder / "flipped.zip").write_bytes(whole)
    assert "CRC" in lab.roundel("import", "flipped.zip", "--dir", "x/new", status=2).stderr
    assert list((lab.folder / "x").iterdir()) == [run]


def test_what_pytorch_wrote_is_imported(lab):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(lab.folder / "events") as writer:
        for step, value in losses(3):
            writer.add_scalar("loss", value, step, walltime=1e9 + step)
        writer.add_scalar("exact", 0.1, 4, new_style=True, double_precision=True)
        writer.add_scalar("zero", 0.0, 0, new_style=True)
        writer.add_scalars("both", {"a": 1, "b": 2}, 5)
        writer.add_text("note", TEXT, 1)
        writer.add_image("picture", PIXELS, 1, dataformats="HWC")
        writer.add_histogram("weights", SAMPLES, 1, bins=10)
        writer.add_hparams({"lr": 0.05, "n": 3, "opt": "sgd", "fast": True}, {"x": 1}, run_name="h")
        writer.add_pr_curve("curve", np.array([0, 1]), np.array([0.2, 0.9]))
        writer.add_scalar("n" * 300, 1)
    said = lab.roundel("import", "events", "--dir", "run").stderr
    assert "(curve): a run has nothing of that kind" in said and "too long" in said
    assert scalars(lab, "run") == {
        "loss": losses(3, np.float32),
        "exact": [(4, 0.1)],
        "zero": [(0, 0)],
        "both_a/both": [(5, 1)],
        "both_b/both": [(5, 2)],
        "h/x": [(0, 1)],
    }
    run = roundel.read(lab.dir)
    assert (run.name, run.config) == ("events", {"lr": 0.05, "n": 3, "opt": "sgd", "fast": True})
    assert run.metrics("loss")["time"].tolist() == [1e9, 1e9 + 1, 1e9 + 2]
    assert items(lab, "run", TEXT_KIND) == {"note": TEXT.encode()}
    assert (pixels(items(lab, "run", IMAGE_KIND)["picture"]) == PIXELS).all()
    histogram = items(lab, "run", HISTOGRAM_KIND)["weights"]
    counts, edges = np.histogram(SAMPLES, 10)
    assert histogram["counts"] == counts.tolist() and histogram["edges"] == pytest.approx(edges)


def test_what_keras_and_tensorflow_wrote_is_imported(lab):
    """The files are from Keras's TensorBoard callback and tf.summary, under TensorFlow 2.22."""
    for part in "train", "validation", "summary":
        folder = lab.folder / "logs" / part.replace("summary", "")
        folder.mkdir(parents=True, exist_ok=True)
        source = ROOT / f"tests/fuzz/corpus/tensorboard/good-keras-{part}"
        shutil.copy(source, folder / "events.out.tfevents.1.v2")
    lab.roundel("import", "logs", "--dir", "run")
    found = scalars(lab, "run")
    for part in "train", "validation":
        tensors = board(lab, f"logs/{part}").Tensors("epoch_loss")
        points = [(t.step, np.frombuffer(t.tensor_proto.tensor_content, "f")[0]) for t in tensors]
        assert found[f"{part}/epoch_loss"] == points and len(points) == 2
    assert roundel.read(lab.dir).config == {"lr": 0.01, "optimizer": "sgd", "shuffle": True}
    assert items(lab, "run", TEXT_KIND) == {"note": b"hello"}
    assert items(lab, "run", TABLE_KIND) == {"grid": {"columns": ["a", "b"], "rows": [["1", "2"]]}}
    assert sorted(items(lab, "run", IMAGE_KIND)) == ["pictures", "pictures/1"]
    assert sorted(sum(h["counts"]) for h in items(lab, "run", HISTOGRAM_KIND).values()) == [1, 2]


def test_a_cut_or_damaged_event_file_gives_what_is_whole(lab):
    from tensorboard.summary import Writer

    writer = Writer(str(lab.folder / "events"))
    for step, value in losses(5):
        writer.add_scalar("loss", value, step)
    writer.close()
    (file,) = (lab.folder / "events").iterdir()
    whole = file.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"loss")] ^= 1
    points = losses(5, np.float32)
    cases = [(whole, points), (whole[:-1], points[:4]), (whole[:-30], points[:4])]
    cases += [(whole + bytes(100), points), (flipped, points[1:])]
    for index, (content, expected) in enumerate(cases):
        file.write_bytes(content)
        said = lab.roundel("import", file, "--dir", f"run-{index}").stderr
        assert scalars(lab, f"run-{index}") == {"loss": expected}
        assert (file.name in said) == (index > 0)


def test_wrong_calls_are_refused_and_leave_nothing(lab):
    track(lab, [1])
    (lab.folder / "mine.zip").write_text("mine")
    (lab.folder / "cut.zip").write_bytes(b"PK\3\4" + bytes(40))
    write_session(lab.folder / "s", [])
    write_session(lab.folder / "nameless", [], id=None)
    write_session(lab.folder / "cut", [])
    (lab.folder / "cut/task.json").write_text('{"id": "t"')
    before = sorted(lab.folder.rglob("*"))
    for words, status, expected in [
        ("export run --to wandb:x", 2, "tensorboard:FOLDER"),
        ("export run --to tensorboard:", 2, "lacks a folder"),
        ("export run --to tensorboard:run", 2, "the run's own folder"),
        ("export run --to clearml:run/new/run.zip", 2, "the run's own folder"),
        ("export nowhere --to tensorboard:tb", 2, "nowhere"),
        ("export run --to clearml:mine.zip", 2, "no export of this run"),
        ("export run --to mlflow:", 2, "address"),
        (f"export run --to mlflow:http://ann:sesame@127.0.0.1:{free_port()}", 2, "holds a login"),
        (f"export run --to mlflow:http://127.0.0.1:{free_port()}", 1, "cannot reach"),
        ("import s --dir run", 2, "name a new folder"),
        ("import mine.zip --dir new", 2, "no TensorBoard events"),
        ("import cut.zip --dir new", 2, "cannot be unpacked"),
        ("import nameless --dir new", 2, 'has no "id"'),
        ("import cut --dir new", 2, "valid JSON"),
        ("import nowhere --dir new", 2, "nowhere"),
    ]:
        said = lab.roundel(*words.split(), status=status).stderr
        assert expected in said and "sesame" not in said
    after = sorted(lab.folder.rglob("*"))
    assert [path for path in after if path not in before and path.parent != lab.dir] == []

    shutil.copytree(lab.dir, lab.folder / ".new.importing")  # As a killed import leaves it.
    lab.roundel("import", "s", "--dir", "new/")
    assert scalars(lab, "new") == {} and not list(lab.folder.glob(".*"))
