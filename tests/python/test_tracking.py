"""roundel.track, roundel.read, and the commands on tracked runs."""

import argparse
import csv
import dataclasses
import io
import json
import math
import os
import pty
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import roundel
from federation import SCRIPTS, refused
from harness import BUILD, FULL_SIZE, ROOT, until
from test_full_disk import Disk
from tracked import items, library, records, stalling


def start(fed, text, *argv, env=None, prefix=()):
    return fed.start(*prefix, sys.executable, fed.script(text), *argv, env=env)


def quiet(name="test", **options):
    return roundel.track(name, **{"dir": "run", "record": False} | options)


def test_json_csv_and_the_reader_hold_the_same_exact_records(fed):
    odd = 'a,"b"'
    logged = [(odd, 5, math.nan), (odd, -2, math.inf), (odd, 2**53 + 1, -math.inf)]
    logged += [("loss", 0, 1e-300), ("loss", 7, -0.0), ("loss", 7, 0.1 + 0.2), ("=1+1", 3, -1.0)]
    with quiet() as run:
        for name, step, value in logged:
            run.log({name: value}, step=step)
    expected = [(name, step, repr(value)) for name, step, value in logged]

    found = records(fed, "run")
    assert [(r["name"], r["step"], repr(float(r["value"]))) for r in found] == expected
    assert [r["value"] for r in found[:3]] == ["NaN", "Infinity", "-Infinity"]
    rows = list(csv.DictReader(io.StringIO(fed.roundel("metrics", "run", "--csv").stdout)))
    cells = [(r["name"], int(r["step"]), repr(float(r["value"]))) for r in rows]
    assert cells == [*expected[:-1], ("'=1+1", 3, "-1.0")]
    assert [float(r["time"]) for r in rows] == [r["time"] for r in found]

    import pandas

    frame = pandas.DataFrame(roundel.read("run").metrics())
    assert list(frame) == ["name", "step", "value", "site", "time"]
    assert [(r.name, r.step, repr(r.value)) for r in frame.itertuples()] == expected
    assert list(roundel.read("run").metrics("loss")["step"]) == [0, 7, 7]
    assert pandas.DataFrame(roundel.read("run").metrics("none")).empty
    assert "loss" in fed.roundel("metrics", "run", "--name", "los", status=2).stderr


def test_every_kind_of_value_is_kept(fed):
    import matplotlib.figure
    import pandas
    import PIL.Image

    pixels = np.random.default_rng(1).integers(0, 256, (9, 7, 4), np.uint8)
    samples = np.random.default_rng(2).normal(size=(100, 50))
    figure = matplotlib.figure.Figure(figsize=(2, 1), dpi=50, facecolor="red")
    Path("notes.txt").write_text("first")
    with quiet() as run:
        run.log({f"rgba{n}": roundel.Image(pixels[:, :, :n]) for n in (1, 2, 3, 4)})
        run.log({"floats": roundel.Image(pixels[:, :, :3].transpose(2, 0, 1) / 255)})
        run.log({"pillow": PIL.Image.fromarray(pixels), "figure": figure, "text": "<b>é\0</b>"})
        run.log({"histogram": roundel.Histogram([*samples.flat, math.nan])})
        run.log({"large": roundel.Histogram(np.tile(np.int8([0, 1]), (2_500_000, 1)))})
        run.log({"table": roundel.Table(["a", 2], [[np.int64(1), math.nan], ["x", None]])})
        run.log({"frame": pandas.DataFrame({"class": ["cat"], "recall": [0.5]})})
        run.log({"f32": np.float32(0.5), "array": np.array([3]), "flag": True}, np.int64(4))
        run.save("notes.txt")
        for size in [*range(300), 3_000_000]:
            Path("notes.txt").write_text("x" * size)
            run.save("notes.txt", f"{size}.txt")
        Path("notes.txt").unlink()

    kept = items(run.dir)

    def picture(name):
        return np.atleast_3d(PIL.Image.open(io.BytesIO(kept[name])))

    for n in 1, 2, 3, 4:
        np.testing.assert_array_equal(picture(f"rgba{n}"), pixels[:, :, :n])
    np.testing.assert_array_equal(picture("floats"), pixels[:, :, :3])
    np.testing.assert_array_equal(picture("pillow"), pixels)
    np.testing.assert_array_equal(picture("figure"), np.full((50, 100, 4), [255, 0, 0, 255]))
    assert kept["text"].decode() == "<b>é\0</b>"
    counts, edges = np.histogram(samples, 64)
    assert json.loads(kept["histogram"]) == {
        "edges": pytest.approx(edges, abs=1e-12),
        "counts": counts.tolist(),
        "non_finite": 1,
    }
    large = json.loads(kept["large"])["counts"]
    assert abs(large[0] - large[-1]) <= 1 and large[0] > 500_000
    assert json.loads(kept["table"]) == {"columns": ["a", "2"], "rows": [[1, "NaN"], ["x", None]]}
    assert json.loads(kept["frame"]) == {"columns": ["class", "recall"], "rows": [["cat", 0.5]]}
    assert roundel.read("run").last == {"f32": 0.5, "array": 3, "flag": 1}
    assert (run.dir / "artifacts/notes.txt").read_text() == "first"
    for size in [*range(300), 3_000_000]:
        assert (run.dir / f"artifacts/{size}.txt").read_text() == "x" * size


def test_an_unloggable_value_warns_once_and_spares_its_neighbours(fed, caplog):
    class Hostile:
        def __float__(self):
            raise RuntimeError("not today")

    bad = {"none": None, "list": [1], "vector": np.ones(3), "hostile": Hostile(), 7: 1.0}
    bad |= {"complex": 1j, "huge": 10**400, "x" * 201: 1.0, "nul\0": 1.0, "\udc80": 1.0, "": 1.0}
    bad |= {"flat": roundel.Image([1]), "ragged": roundel.Table(["a"], [[1, 2]])}
    with quiet() as run:
        for _ in range(3):
            run.log({"before": 1, **bad, "after": 2})
            run.log({"stepped": 3}, step="one")
            run.log(0.5)
            run.save("missing.png")
            run.save(".")
            run.save(__file__, name="../escaped")
    run.log({"late": 1})
    run.save(__file__)
    assert len(caplog.records) == len(bad) + 6 == len(set(caplog.messages))
    assert {record.levelname for record in caplog.records} == {"WARNING"}
    steps = [(record["name"], record["step"]) for record in records(fed, "run")]
    assert steps == [(name, step) for name in ("before", "after", "stepped") for step in range(3)]
    assert not list(fed.folder.rglob("escaped"))


def test_runs_are_new_unless_a_folder_continues_one(fed):
    @dataclasses.dataclass
    class Settings:
        data: Path = Path("/data")
        sizes: tuple = (1, np.float32(2), math.inf, 2**70)

    loop = []
    loop.append(loop)
    config = argparse.Namespace(more=Settings(), loop=loop, env=os.environ, url="pg://me:pw@db/x")
    with (
        roundel.track("../<b>", config, project="demo", tags=["a"], record=False) as first,
        roundel.track("../<b>", record=False) as second,
    ):
        first.log({"loss": 1})
        assert (
            first.dir != second.dir and first.dir.parent == second.dir.parent == Path.cwd() / "runs"
        )
        assert "live" in fed.roundel("rm", first.dir, status=2).stderr
        fed.roundel("wait", first.dir, "--timeout", "0", status=3)
        assert fed.status(first.dir)["state"] == "running"
        with refused("is a live run"):
            quiet(dir=first.dir)
    with quiet("../<b>", config={"lr": 0.05}, dir=first.dir) as again:
        again.log({"loss": 2})

    results = roundel.read(first.dir)
    assert (results.name, results.project, results.tags) == ("../<b>", "demo", ["a"])
    assert results.config == {
        "more": {"data": "/data", "sizes": [1, 2.0, "Infinity", str(2**70)]},
        "loop": ["..."],
        "env": "(the environment is not recorded)",
        "url": "pg://db/x",
        "lr": 0.05,
    }
    assert list(results.metrics()["step"]) == [0, 1]
    assert "finished, at step 1" in fed.roundel("status", first.dir).stdout
    fed.job(rounds=1)
    for words in ("serve", "job.yaml", "--dir"), ("stop",), ("repair",):
        assert "tracked" in fed.roundel(*words, first.dir, status=2).stderr
    fed.roundel("rm", first.dir)
    assert [run["dir"] for run in json.loads(fed.roundel("ls", "--json").stdout)] == [
        f"runs/{second.dir.name}"
    ]

    fed.invite("a")
    with refused("a federation's run"):
        quiet()
    with refused("holds other files"):
        quiet(dir=".")
    with refused('"gti" is nothing to record'):
        quiet(record=["gti"])
    with refused("there is no run at"):
        roundel.read("nowhere")


def test_a_million_scalars_from_several_threads_are_all_kept(fed):
    def count(name):
        for step in range(250_000):
            run.log({name: step}, step)

    with quiet() as run:
        threads = [threading.Thread(target=count, args=[name]) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for name in "abcd":
        np.testing.assert_array_equal(
            roundel.read("run").metrics(name)["value"], np.arange(250_000)
        )


@pytest.mark.parametrize(
    ("ending", "status", "state", "reason"),
    [
        ("pass", 0, "finished", ""),
        ("1 / 0", 1, "failed", "ZeroDivisionError: division by zero"),
        ("with run: 1 / 0", 1, "failed", "ZeroDivisionError: division by zero"),
        ("with run: sys.exit(3)", 3, "failed", "SystemExit: 3"),
        ("with run: signal.raise_signal(2)", -2, "stopped", "KeyboardInterrupt"),
        (
            "signal.signal(15, signal.default_int_handler); signal.raise_signal(15)",
            -2,
            "stopped",
            "KeyboardInterrupt",
        ),
        ("import code; code.InteractiveConsole().push('1 / 0'); sys.ps1 = ''", 0, "finished", ""),
        ("os.fork() or (run.log({'loss': 9}), sys.exit()); os.wait()", 0, "finished", ""),
    ],
)
def test_any_ending_flushes(fed, ending, status, state, reason):
    script = f"""
        import os, signal, sys, roundel
        run = roundel.track("test", dir="run", record=["console"])
        run.log({{"loss": 0.5}})
        print("last words", end="", flush=True)
        {ending}
    """
    output = start(fed, script).finish(status)
    found = fed.status()
    assert (found["state"], found["reason"], found["metrics"]) == (state, reason, {"loss": 0.5})
    assert "last words" in output and "last words" in fed.logs()
    assert fed.logs().count("Traceback") == output.count("Traceback")
    assert ("forked process" in output) == ("fork" in ending)


def test_a_worker_of_multiprocessing_flushes_its_own_run(fed):
    script = """
        import multiprocessing, roundel
        def work():
            roundel.track("test", dir="run", record=False).log({"loss": 0.5})
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    start(fed, script).finish()
    assert (fed.status()["state"], fed.status()["metrics"]) == ("finished", {"loss": 0.5})


def test_a_killed_run_is_readable_and_a_damaged_one_hides_no_other(fed):
    script = """
        import itertools, roundel
        with roundel.track("killed", dir="runs/killed") as run:
            for step in itertools.count():
                run.log({"loss": step}, step)
    """
    loop = start(fed, script)
    until(Path("runs/killed/roundel-run").exists, "the run")
    seen = until(lambda: fed.status("runs/killed")["metrics"].get("loss"), "a value")
    loop.kill()
    values = roundel.read("runs/killed").metrics("loss")["value"]
    np.testing.assert_array_equal(values, np.arange(max(len(values), seen + 1)))

    for name in "metrics.db", "run.json", "roundel-run", "whole":
        with quiet(dir=f"runs/deep/{name}") as run:
            run.log({"\x1b[2J": 1, "loss": 0.25})
        if (record := run.dir / name).exists():
            os.truncate(record, record.stat().st_size // 2)
    listed = {run["dir"]: run for run in json.loads(fed.roundel("ls", "--json").stdout)}
    assert listed.pop("runs/killed")["state"] == "interrupted"
    assert listed.pop("runs/deep/whole")["metrics"]["loss"] == 0.25
    assert len(listed) == 3
    for dir, run in listed.items():
        assert run["state"] == "damaged" and f"{Path(dir).name} is damaged" in run["reason"]
    table = fed.roundel("ls").stdout
    assert table.count(" damaged  ") == 3 and "loss=0.25" in table and "\x1b" not in table
    for command in "status", "metrics":
        assert "is damaged" in fed.roundel(command, "runs/deep/metrics.db", status=1).stderr
    with refused("metrics.db is damaged", kind=roundel.RunError):
        roundel.read("runs/deep/metrics.db")
    fed.roundel("rm", "runs/deep/metrics.db")


def test_the_log_holds_a_bars_last_state_and_the_console_everything(fed):
    script = r"""
        import os, subprocess, sys, roundel
        with roundel.track("test", dir="run"):
            for i in range(200_000):
                sys.stdout.write(f"\r\x1b[32m{i + 1}/200000\x1b[0m")
            print("\ndone", flush=True)
            subprocess.run("echo from a child >&2", shell=True)
        print("afterwards")
    """
    output = start(fed, script).finish()
    assert output.count("/200000") == 200_000 and output.endswith(
        "done\nfrom a child\nafterwards\n"
    )
    lines = [line.split(maxsplit=4)[4] for line in fed.logs().splitlines()]
    assert lines == ["200000/200000", "done", "from a child"]
    assert sum(path.stat().st_size for path in Path("run").glob("track.db*")) < 100_000


def test_a_terminal_stays_one_and_hears_a_crash(fed):
    script = """
        import os, sys, roundel
        roundel.track("test", dir="run")
        print(sys.stdout.isatty(), os.isatty(1), os.isatty(2), flush=True)
        os.write(2, b"crashing")
        os.kill(os.getpid(), 9)
    """
    master, slave = pty.openpty()
    done = subprocess.run(
        [sys.executable, fed.script(script)], stdout=slave, stderr=subprocess.PIPE
    )
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"crashing")
    shown = b""
    while b"\n" not in shown:
        shown += os.read(master, 100)
    assert shown == b"True True False\r\n"
    os.close(master)
    os.close(slave)


def test_what_repeats_a_script_is_recorded_without_secrets(fed):
    def git(*words):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *who, *words], text=True).strip()

    script = """
        import os, sys, time, roundel
        config = {"hub": {"api_key": sys.argv[4]}, "eos_token": "</s>"}
        with roundel.track("test", config, sys.argv[1], record=sys.argv[1] == "run") as run:
            print("fetching", sys.argv[2], config, os.environ)
            while sys.argv[1] == "run":
                if "system/gpu1_memory_bytes" in roundel.read("run").metrics()["name"]:
                    break
                time.sleep(0.1)
    """
    fed.script(script)
    Path("settings").write_text("a\n")
    Path(".env").write_text("KEY=\n")
    git("init", "-qb", "trunk")
    git("remote", "add", "origin", "https://me:hunter2@example.org/repo.git")
    git("add", "train.py", "settings", ".env")
    git("commit", "-qm", "first")
    Path("settings").write_text("https://example.org/?token=hunter2\nsecret = 'hunter2'\n")
    Path(".env").write_text("KEY=hunter2\n")
    library("nvml.c", fed.folder / "libnvidia-ml.so.1")
    env = {"PASSWORD": "hunter2", "LD_LIBRARY_PATH": fed.folder}
    for dir in "run", "bare":
        words = "s3://me:hunter2@bucket/x", "--api-key", "hunter2", "db.password=a hunter2"
        start(fed, script, dir, *words, env=env).finish()

    record = json.loads(Path("run/record.json").read_text())
    words = "s3://bucket/x", "--api-key", "(not recorded)", "db.password="
    assert record["command"] == [sys.executable, "train.py", "run", *words]
    assert roundel.read("run").config == {"hub": {"api_key": "(not recorded)"}, "eos_token": "</s>"}
    assert record["git"] == {
        "commit": git("rev-parse", "HEAD"),
        "branch": "trunk",
        "remote": "https://example.org/repo.git",
    }
    assert record["packages"]["numpy"] == np.__version__
    assert record["python"] == sys.version.split()[0]
    git("checkout", "-q", ".")
    git("apply", "run/uncommitted.diff")
    assert Path("settings").read_text() == "https://example.org/?token=\nsecret = ''\n"
    assert "fetching s3://bucket/x" in fed.logs()
    assert not [p for p in Path("run").iterdir() if p.is_file() and b"hunter2" in p.read_bytes()]
    found = json.loads(fed.roundel("metrics", "run", "--json").stdout)
    usage = {r["name"].removeprefix("system/"): r["value"] for r in found if r["step"] == 0}
    assert 0 < usage.pop("cpu_percent") and 0 <= usage.pop("machine_cpu_percent") <= 100
    assert 5e6 < usage.pop("memory_bytes") < 1e9
    assert usage == {"gpu0_percent": 70, "gpu0_memory_bytes": 6e9, "gpu1_memory_bytes": 1}
    assert sorted(os.listdir("bare")) == ["lock", "roundel-run", "run.json"]


@pytest.mark.parametrize("freed", [True, False])
def test_a_full_disk_warns_once_and_the_loop_finishes(fed, freed):
    script = """
        import os, time, roundel
        with roundel.track("test", dir="disk/run", record=False) as run:
            print("open", flush=True)
            step = 0
            while not os.path.exists("enough"):
                run.log({"loss": step}, step := step + 1)
                time.sleep(0.005)
        print("steps", step)
    """
    disk = Disk(fed.folder / "disk")
    try:
        loop = start(fed, script, prefix=[*disk.prefix, f"--wdns={fed.folder}"])
        loop.await_output("open")
        disk.fill()
        loop.await_output("the disk is full")
        if freed:
            disk.free()
        Path("enough").touch()
        output = loop.finish()
        assert output.count("the disk is full") == 1
        assert ("could not be saved in" in output) != freed
        if freed:
            command = [*disk.prefix, BUILD / "roundel", "metrics", disk.path / "run", "--json"]
            steps = [record["step"] for record in json.loads(subprocess.check_output(command))]
            assert steps == list(range(1, int(output.split()[-1]) + 1))
    finally:
        disk.holder.communicate()


@pytest.mark.skipif(not FULL_SIZE, reason="waits for seconds; set ROUNDEL_FULL_SIZE=1")
def test_a_disk_that_never_answers_cannot_keep_the_script(fed):
    script = """
        import roundel
        with roundel.track("test", dir="run") as run:
            open("stall", "w").close()
            print("a line")
            run.log({"loss": 1})
            run.save(__file__)
    """
    output = start(fed, script, env=stalling(fed)).finish(timeout=30)
    assert "1 artifact could not be copied" in output and "could not be saved" in output
    assert fed.status()["state"] == "interrupted"


def test_a_c_program_tracks(fed):
    link = [f"-L{BUILD}", "-lroundel", f"-Wl,-rpath,{BUILD}"]
    if b"libasan" in subprocess.check_output(["ldd", BUILD / "libroundel.so"]):
        link.append("-fsanitize=address,undefined")
    source = SCRIPTS / "tracked.c"
    subprocess.run(["cc", source, f"-I{ROOT}/include", *link, "-o", "program"], check=True)
    for words, state in ([], "finished"), (["leave it open"], "stopped"):
        assert fed.start("./program", *words).finish() == f"in {fed.dir}\n"
        assert (fed.status()["state"], fed.status()["config"]) == (state, {"lr": 0.5})
    assert [(r["step"], r["value"]) for r in records(fed, "run")] == [(0, 1), (1, 2)]
    assert sorted(items(fed.dir)) == ["histogram", "image", "table", "text"]
    assert Path("run/artifacts/program").read_bytes() == Path("program").read_bytes()
    assert fed.logs().count(f"in {fed.dir}") == 2
