"""Damage is named and never loaded, and `roundel repair` leads back to the last good model."""

import os
import shutil
import signal

import pytest
from harness import FULL_SIZE, ROUNDEL, Lab, finals, until
from sabotage import STRUCK, counted, in_turn, sabotage, sha256

SETTINGS = ("elements=1000", "noise=1", "state=1", "evaluate=1")
JOB = {"sites": 2, "quorum": 2, "best": {"metric": "distance", "goal": "min"}}


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_bit(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def remove(path):
    path.unlink()


def blob_of(model):
    (blob,) = (path for path in (model.parent / "blobs").iterdir() if path.samefile(model))
    return blob


def rounds(lab):
    return [(row["number"], row["sha256"], row["evaluation"]) for row in lab.status()["rounds"]]


def lines_of(output, word):
    """The first number of each line of site-1 that starts with `word`, and the next."""
    lines = [line.partition("| ")[2].split() for line in output.splitlines() if "site-1 |" in line]
    return [(int(words[1]), words[2]) for words in lines if words[0] == word]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """`run` has three rounds, and `unbroken` five."""
    lab = Lab(tmp_path_factory.mktemp("damage"))
    lab.job(rounds=5, **JOB)
    lab.run(*SETTINGS)
    expected = rounds(lab)
    lab.dir.rename(lab.folder / "unbroken")
    lab.job(rounds=3, **JOB)
    lab.run(*SETTINGS)
    return lab, expected


def copy_run(original, lab):
    lab.start("cp", "-a", original[0].dir, lab.dir).finish()
    lab.job(rounds=5, **JOB)


@pytest.fixture
def expected(original, lab):
    copy_run(original, lab)
    return original[1]


def check_refused(lab, path):
    before = sorted(lab.dir.rglob("*.safetensors")), sorted((lab.dir / "blobs").iterdir())
    done = lab.run(*SETTINGS, status=1)
    assert f"{path.relative_to(lab.folder)} is damaged" in done.stderr
    assert "run `roundel repair run`" in done.stderr
    assert not done.stdout
    assert before == (sorted(lab.dir.rglob("*.safetensors")), sorted((lab.dir / "blobs").iterdir()))


def check_repaired(lab, expected, number):
    assert f"stands at round {number}" in lab.roundel("repair", "run").stdout
    assert "no damage" in lab.roundel("repair", "run").stdout
    assert sha256(lab.dir / "model.safetensors") == expected[number - 1][1]
    assert lab.status()["round"] == number
    output = lab.run(*SETTINGS).stdout
    assert lines_of(output, "state") == [(n + 1, str(n)) for n in range(number, 5)]
    assert sha256(lab.dir / "model.safetensors") == expected[-1][1]


@pytest.mark.parametrize("harm", [cut_in_half, flip_bit, remove])
def test_a_damaged_last_model_costs_one_round(lab, expected, harm):
    model = lab.dir / "model.safetensors"
    blob = blob_of(model)
    harm(model)
    if harm is remove:
        blob.unlink()
    check_refused(lab, blob)
    check_repaired(lab, expected, 2)
    assert rounds(lab) == expected


def test_a_missing_blob_comes_back_from_the_model_file(lab, expected):
    blob = blob_of(lab.dir / "model.safetensors")
    blob.unlink()
    check_refused(lab, blob)
    check_repaired(lab, expected, 3)


def test_a_sites_copy_mends_the_last_model(lab, expected):
    model = lab.dir / "model.safetensors"
    flip_bit(model)
    (lab.dir / "sites/site-1/model.safetensors").rename(model)
    check_repaired(lab, expected, 3)


@pytest.mark.parametrize("harm", [cut_in_half, flip_bit, remove])
def test_a_model_file_that_is_a_copy_is_written_again(lab, expected, harm):
    model = lab.dir / "model.safetensors"
    shutil.copy(model, lab.folder / "copy")
    (lab.folder / "copy").rename(model)
    harm(model)
    lab.job(rounds=3, **JOB)
    lab.run(*SETTINGS)
    assert sha256(model) == expected[2][1]


def test_a_damaged_best_model_is_named_and_forgotten(lab, expected):
    best = lab.dir / "best.safetensors"
    flip_bit(best)
    check_refused(lab, blob_of(best))
    check_repaired(lab, expected, 3)
    assert lab.status()["best"]["round"] == 4
    assert sha256(best) == expected[3][1]


def test_without_its_layout_a_run_lives_on_as_a_new_one(lab, expected):
    layout = min((lab.dir / "blobs").iterdir(), key=lambda path: path.stat().st_size)
    flip_bit(layout)
    check_refused(lab, layout)
    assert '"model: run/model.safetensors"' in lab.roundel("repair", "run", status=1).stderr
    lab.job(rounds=1, model="run/model.safetensors")
    (line,) = (
        line
        for line in lab.run("elements=1000", dir="new").stdout.splitlines()
        if "| train" in line
    )
    assert float(line.split()[4]) == pytest.approx(expected[2][2]["distance"])


def alter_a_digest(path):
    """SQLite's own check cannot see this."""
    digest = sha256(path.parent / "model.safetensors").encode()
    flip_bit(path, path.read_bytes().index(digest))


@pytest.mark.parametrize(
    ("harm", "kept"), [(cut_in_half, []), (alter_a_digest, [1, 2]), (remove, [])]
)
def test_a_damaged_record_costs_no_training(lab, expected, harm, kept):
    record = lab.dir / "run.db"
    harm(record)
    for command in ("status", "metrics"):
        assert "run/run.db is damaged" in lab.roundel(command, "run", status=1).stderr
    check_refused(lab, record)
    check_repaired(lab, expected, 3)
    assert rounds(lab) == [expected[number - 1] for number in (*kept, 4, 5)]
    assert (lab.dir / "run.db.damaged").exists() == (harm is not remove)
    assert sha256(lab.dir / "best.safetensors") == expected[0][1]


def test_a_long_record_cut_in_half_keeps_its_first_rounds(lab):
    lab.env |= sabotage()
    lab.job(rounds=150)
    lab.run("metrics=15", "quiet=1")
    before = lab.status()["rounds"]
    cut_in_half(lab.dir / "run.db")
    assert "stands at round 150" in lab.roundel("repair", "run").stdout
    after = lab.status()["rounds"]
    assert len(after) >= 10
    assert all(row in before for row in after)


def test_a_damaged_log_stops_no_run(lab, expected):
    cut_in_half(lab.dir / "track.db")
    assert "run/track.db is damaged" in lab.roundel("logs", "run", status=1).stderr
    assert "run/track.db is damaged" in lab.run(*SETTINGS).stderr
    assert rounds(lab) == expected
    assert "starts a new log" in lab.roundel("repair", "run").stdout
    lab.roundel("logs", "run")


def test_a_sites_damaged_state_is_named_and_never_loaded(lab, expected):
    (state,) = lab.dir.glob("sites/site-1/state-*/3-*")
    flip_bit(state)
    done = lab.run(*SETTINGS, status=1)
    assert f"{state} is damaged" in done.stdout + done.stderr
    assert lines_of(done.stdout, "state") == []
    assert lab.status()["round"] == 3


@pytest.mark.parametrize("deed", [5, -signal.SIGKILL], ids=["EIO", "SIGKILL"])
def test_a_repair_that_is_cut_short_can_be_run_again(tmp_path, original, deed):
    def attempt(number):
        lab = Lab(tmp_path / str(number))
        lab.folder.mkdir()
        lab.env |= sabotage()
        copy_run(original, lab)
        flip_bit(lab.dir / "model.safetensors")
        first = lab.start(ROUNDEL, "repair", "run", env=sabotage("disk", number, deed))
        assert first.popen.wait() in (0, deed if deed < 0 else 1), first.output
        lab.roundel("repair", "run")
        assert rounds(lab) == original[1][:2]
        assert sha256(lab.dir / "model.safetensors") == original[1][1][1]
        return counted(first.output) if number == 0 else STRUCK in first.output

    in_turn(attempt, attempt(0), 1 if FULL_SIZE else 3)


def test_repair_refuses_a_live_run(lab):
    lab.job(rounds=1)
    server = lab.serve()
    server.await_output("listening")
    assert f"process {server.pid}" in lab.roundel("repair", "run", status=2).stderr


def test_no_site_loads_a_model_that_is_damaged_under_a_live_run(lab):
    lab.job(rounds=3)
    server = lab.serve()
    lab.puppet("a", gate="never", gated=3).await_output("train 3")
    flip_bit(lab.dir / "model.safetensors")
    site = lab.puppet("a")
    site.await_output("the sender's copy is damaged")
    assert "train" not in site.output
    server.kill()
    assert "stands at round 1" in lab.roundel("repair", "run").stdout
    lab.serve().finish()
    assert finals(site.finish())[0][0] == 3


def test_live_sites_follow_a_run_that_is_taken_back(lab):
    """Site a has done round 4 on the lost model, and b is in the middle of it."""
    lab.job(rounds=5, **JOB)
    settings = {"noise": 1, "state": 1, "evaluate": 1}
    server = lab.serve()
    sites = [lab.puppet("a", **settings), lab.puppet("b", gate="go", gated=4, **settings)]
    until(lambda: [lab.status()[key] for key in ("round", "waiting_for")] == [3, ["b"]], "round 4")
    server.kill()
    before = rounds(lab)
    flip_bit(lab.dir / "model.safetensors")
    assert "stands at round 2" in lab.roundel("repair", "run").stdout
    server = lab.serve()
    sites[0].await_output("the work on round 4 is dropped")
    (lab.folder / "go").touch()
    server.finish()
    assert [row[:2] for row in rounds(lab)[:3]] == [row[:2] for row in before]
    for site in sites:
        states = [line for line in site.finish().splitlines() if line.startswith("state")]
        assert states == [f"state {number} {number - 1}" for number in (1, 2, 3, 4, 3, 4, 5)]
    assert finals(sites[0].output) == finals(sites[1].output)


def test_work_on_a_lost_model_never_counts_for_its_successor(lab):
    """Site a sleeps through the repair, and wakes when another model has the same number."""
    lab.job(
        rounds=3,
        sites=2,
        quorum=1,
        deadline="1h",
    )
    server = lab.serve()
    sleeper = lab.puppet("a", add=100, evaluate=1)
    other = lab.puppet("b", add=100, gate="never", gated=3)
    until(lambda: [lab.status()[key] for key in ("round", "waiting_for")] == [2, ["b"]], "round 3")
    sleeper.signal(signal.SIGSTOP)
    other.kill()
    server.kill()
    flip_bit(lab.dir / "model.safetensors")
    assert "stands at round 1" in lab.roundel("repair", "run").stdout

    lab.job(
        rounds=3,
        sites=2,
        quorum=1,
        deadline="2s",
    )
    server = lab.serve()
    other = lab.puppet("b", add=1, gate="never", gated=3)
    other.await_output("train 3 101")
    sleeper.signal(signal.SIGCONT)
    assert finals(sleeper.finish())[0][0] == 201
    assert lab.status()["rounds"][1]["evaluation"] == {"distance": 101}
