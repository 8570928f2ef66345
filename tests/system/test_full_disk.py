"""A disk that fills is named, and the run goes on once it is freed. The disk is a small tmpfs."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import PUPPET, ROUNDEL, finals, until
from namespaces import ROOTLESS, tool

FULL = "the disk is full"


class Disk:
    """Mounted at `path` only for commands that start with `prefix`, and gone with this process."""

    def __init__(self, path):
        path.mkdir()
        self.path = path
        script = 'mount -t tmpfs -o size=32m none "$0" && echo && exec cat'
        user = ["--map-root-user"] if ROOTLESS else []
        self.holder = subprocess.Popen(
            [tool("unshare"), *user, "--mount", "sh", "-c", script, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        if not self.holder.stdout.readline():
            pytest.skip(f"may not mount a tmpfs: {self.holder.communicate()[1].decode()}")
        user = ["--user", "--preserve-credentials"] if ROOTLESS else []
        self.prefix = [tool("nsenter"), f"--target={self.holder.pid}", *user, "--mount"]
        self.filler = Path(f"/proc/{self.holder.pid}/root{path}/filler")

    def fill(self):
        with self.filler.open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(1 << 16))
        assert os.statvfs(self.filler).f_bavail == 0

    def free(self):
        self.filler.unlink()


@pytest.fixture
def disk(lab):
    disk = Disk(lab.folder / "disk")
    yield disk
    disk.holder.communicate()


class RunOnDisk:
    """Four rounds, of which two are committed when the disk fills."""

    def __init__(self, lab, disk, elements, **job):
        self.lab = lab
        self.disk = disk
        self.job = lab.job(rounds=4, sites=2, quorum=2, **job)
        self.dir = disk.path / "run"
        self.sites = []
        for name in "ab":
            invite = self.start("invite", self.job, name, "--dir", self.dir).finish()
            (lab.folder / f"{name}.invite").write_text(invite)
            self.sites.append(lab.puppet(name, elements=elements, add=1, gate="go", gated=3))
        self.server = self.serve()
        until(lambda: "round 2 committed" in self.start("logs", self.dir).finish(), "round 2")
        for site in self.sites:
            site.await_output("train 3")

    def start(self, *words):
        return self.lab.start(*self.disk.prefix, ROUNDEL, *words)

    def serve(self):
        return self.start("serve", self.job, "--dir", self.dir)

    def status(self):
        return json.loads(self.start("status", self.dir, "--json").finish())

    def fill(self):
        self.disk.fill()
        (self.lab.folder / "go").touch()

    def check_end(self):
        assert [finals(site.finish())[0][0] for site in self.sites] == [4, 4]
        assert [site.output.count("train 3") for site in self.sites] == [1, 1]
        assert [row["included"] for row in self.status()["rounds"]] == [["a", "b"]] * 4


@pytest.mark.parametrize("elements", [4, 750_000], ids=["in-memory", "spooled"])
def test_the_run_waits_for_space_and_goes_on(lab, disk, elements):
    run = RunOnDisk(lab, disk, elements)
    run.fill()
    run.server.await_output(f"{FULL}, so free some space; trying again")
    assert str(run.dir) in run.server.output.partition(FULL)[0].splitlines()[-1]
    until(lambda: FULL in run.status()["reason"], "`status` to name the full disk", timeout=10)
    assert run.status()["round"] == 2
    disk.free()
    run.server.finish()
    run.check_end()
    assert FULL in run.start("logs", run.dir).finish()


def test_a_run_that_was_stopped_on_a_full_disk_resumes(lab, disk):
    run = RunOnDisk(lab, disk, 750_000)
    run.fill()
    run.server.await_output(FULL)
    run.start("stop", run.dir).popen.wait()
    assert FULL in run.server.finish(status=1)
    disk.fill()
    assert FULL in run.serve().finish(status=1)
    assert run.status()["round"] == 2
    disk.free()
    run.serve().finish()
    run.check_end()


def test_a_site_names_its_full_disk_and_loses_no_state(lab, disk):
    lab.job(rounds=4)
    server = lab.serve()
    invite = lab.invite("a")
    inside = [*disk.prefix, "env", f"--chdir={disk.path}", f"ROUNDEL_INVITE={invite}"]
    first = lab.start(*inside, PUPPET, "state=1", "gated=3", f"gate={lab.folder}/go")
    first.await_output("train 3")
    disk.fill()
    (lab.folder / "go").touch()
    last_line = first.finish(status=1).splitlines()[-1]
    assert FULL in last_line
    assert str(disk.path) in last_line
    assert lab.status()["round"] == 2
    disk.free()
    assert "state 3 2\ntrain 4 3 {}\nstate 4 3" in lab.start(*inside, PUPPET, "state=1").finish()
    server.finish()
