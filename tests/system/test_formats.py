"""What a release has written, every later one opens; what a later one wrote is refused by name."""

import fcntl
import json
import shutil
from pathlib import Path

import pytest
import stored
from dashboards import Dashboard, png, scribe, tracked
from harness import finals

FORMAT_1 = Path(__file__).with_name("format-1")
SETTINGS = {"noise": 1, "state": 1, "evaluate": 1}
FIRST_ROUNDS = [
    "0e3397bd1898c79324ece203ffc36c6e323d73eacbc147195937ebbb211685fe",
    "96cdedb99301c8b223190c9478810bb144dc8d50deff9e328983684d41f9cdeb",
]


@pytest.fixture
def old(lab):
    shutil.copy(FORMAT_1 / "job.yaml", lab.folder)
    shutil.copy(FORMAT_1 / "invite.json", lab.folder / "a.invite")
    shutil.copytree(FORMAT_1 / "run", lab.dir)
    shutil.copytree(FORMAT_1 / "site", lab.folder / "runs/format-1-a")
    # The address is fixed, so tests that run side by side take turns.
    with (FORMAT_1 / "job.yaml").open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield lab
        lab.close()


def continue_to_the_end(lab):
    server = lab.serve()
    output = lab.puppet("a", **SETTINGS).finish()
    server.finish()
    return output


def test_format_1_is_read_and_continued(old):
    before = old.status()
    assert (before["state"], before["best"]["round"]) == ("stopped", 1)
    assert [entry["sha256"] for entry in before["rounds"]] == FIRST_ROUNDS
    assert before["rounds"][1]["evaluation"] == {"distance": 3.0634641647338867}
    assert "round 2 committed" in old.roundel("logs", "run").stdout
    assert "no damage" in old.roundel("repair", "run").stdout

    output = continue_to_the_end(old)
    assert "train 3 3.06346416 {}\nstate 3 2\n" in output
    after = old.status()
    assert (after["state"], after["round"]) == ("finished", 4)
    assert after["rounds"][:2] == before["rounds"]
    assert finals(output)[0][0] == pytest.approx(after["rounds"][3]["evaluation"]["distance"])
    assert "round 2 committed" in old.roundel("logs", "run").stdout


def test_a_peer_of_format_1_is_read_and_continued(lab):
    swarm = FORMAT_1.with_name("format-1-swarm")
    shutil.copy(swarm / "invite.json", lab.folder / "a.invite")
    shutil.copytree(swarm / "peer", lab.folder / "a")
    assert [entry["sha256"] for entry in lab.status("a")["rounds"]] == FIRST_ROUNDS
    assert "no damage" in lab.roundel("repair", "a").stdout
    output = lab.peer("a", advertise=f"127.0.0.1:{lab.port}", **SETTINGS).finish()
    assert "train 3 3.06346416 {}\nstate 3 2\n" in output
    after = lab.status("a")
    assert (after["state"], after["round"], after["best"]["round"]) == ("finished", 4, 1)


def test_a_snapshot_of_format_1_is_a_way_back(old):
    (old.dir / "model.safetensors").unlink()
    (old.dir / "blobs/fe23e17abc91868c3fbce82b79dfd15a").unlink()
    assert "stands at round 1" in old.roundel("repair", "run").stdout
    assert "train 2 1.43516803 {}\nstate 2 1\n" in continue_to_the_end(old)


def test_a_newer_run_folder_is_refused_by_name(old):
    (old.dir / "roundel-run").write_text("roundel run folder, format 2\n")
    message = "run has format 2, and this Roundel reads up to format 1"
    assert message in old.serve().finish(status=2)
    for command in ("status", "repair", "rm"):
        assert message in old.roundel(command, "run", status=2).stderr


@pytest.mark.parametrize(
    ("name", "key"), [("a.invite", "format"), ("runs/format-1-a/site.json", "roundel_site")]
)
def test_a_newer_invite_or_site_folder_is_refused_by_name(old, name, key):
    path = old.folder / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: 2}))
    output = old.puppet("a").finish(status=2)
    assert name in output
    assert "format 2" in output


def holds(now, then):
    """Whether `now` says all that `then` did. An object may have gained members."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def open_whole(lab, name):
    stored.unpack(name, lab.folder)
    expected = json.loads((lab.folder / "expected.json").read_text())
    now = stored.readings(lab, stored.CASES[name].dir)
    for reading in now:
        assert holds(now[reading], expected[reading]), now[reading]
    return expected


@pytest.mark.parametrize("name", stored.FEDERATIONS)
def test_a_stored_run_resumes_to_the_models_of_an_unbroken_one(lab, name):
    case = stored.CASES[name]
    expected = open_whole(lab, name)
    assert expected["status"]["round"] == 2
    assert "no damage" in lab.roundel("repair", case.dir).stdout
    assert "round 2 committed" in lab.roundel("logs", case.dir).stdout
    with (stored.STORED / name / "job.yaml").open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        sites = case.start(lab)
        stored.finish(lab)
    assert all("state 3 2\n" in site.output for site in sites)
    after = stored.readings(lab, case.dir)
    assert after["status"]["state"] == "finished"
    assert [entry["sha256"] for entry in after["status"]["rounds"]] == expected["unbroken"]
    for record in expected["metrics"]:
        assert any(holds(each, record) for each in after["metrics"]), record
    assert 4 in {record["step"] for record in after["metrics"] if record["name"] == "seen"}


def test_a_stored_tracked_run_is_read_and_continued(lab):
    before = open_whole(lab, "tracked")
    scribe(lab.folder, tracked("run", {"name": "loss", "step": 520, "value": 7}))
    after = stored.readings(lab, "run")
    assert (after["status"]["state"], after["status"]["config"]) == ("finished", {"lr": 0.05})
    losses = [record for record in after["metrics"] if record["name"] == "loss"]
    assert holds(losses[:-1], [each for each in before["metrics"] if each["name"] == "loss"])
    assert (len(losses), losses[-1]["value"]) == (521, 7)
    assert "epoch 1 done" in lab.roundel("logs", "run").stdout

    ui = Dashboard(lab, ".")

    def item(name, kind):
        return ui.ask("/api/item", run="run", name=name, kind=kind).body

    assert item("sample", "text").decode() == "naïve"
    assert item("picture", "image") == ui.ask("/api/artifact", run="run", name="kept.png").body
    assert item("picture", "image").startswith(png(3)[:24])
    assert json.loads(item("recall", "table"))["rows"] == [["cat"]]
    assert sum(json.loads(item("weights", "histogram"))["counts"]) == 4
    assert sum(row[0] for row in ui.get("chart", run="run", name="loss")["buckets"]) == 521
