"""Starts real Roundel processes for tests, and reads what they leave."""

import contextlib
import functools
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ROUNDEL_BUILD", ROOT / "build")).resolve()
ROUNDEL = BUILD / "roundel"
PROGRAMS = BUILD / "programs"
PUPPET = PROGRAMS / "puppet"
FULL_SIZE = os.environ.get("ROUNDEL_FULL_SIZE") == "1"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

# A shell's background job ignores SIGINT, and nohup SIGHUP. Our children would inherit that.
for number, usual in [(signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)]:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, usual)

# Below the ports that Linux hands out, so that nothing takes one before its server binds it.
PORTS = range(20000, 32000)
PORTS_EACH = 200
port_claim = socket.socket(socket.AF_UNIX)
port_turns = itertools.count()


@functools.cache
def own_ports():
    for first in PORTS[::PORTS_EACH]:
        with contextlib.suppress(OSError):
            port_claim.bind(f"\0roundel-test-ports-{first}")
            return range(first, first + PORTS_EACH)
    raise AssertionError("too many test processes are running")


def free_port():
    """A port that no other test process picks while this one runs."""
    for _ in range(PORTS_EACH):
        port = own_ports()[next(port_turns) % PORTS_EACH]
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError(f"every port of {own_ports()} is in use")


def until(condition, what, timeout=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def finals(output):
    """The first value and the digest of the model that each puppet in `output` ended with."""
    return [(float(value), digest) for value, digest in re.findall(r"final (\S+) (\w{32})", output)]


class Process:
    """A child in a process group of its own, with both its outputs in one file."""

    def __init__(self, argv, log, cwd, env):
        self.log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in argv],
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def await_output(self, text, timeout=60):
        until(lambda: text in self.output or not self.running, repr(text), timeout)
        assert text in self.output, self.output

    def finish(self, status=0, timeout=90):
        """Waits for the exit, checks its status, and returns the output."""
        try:
            actual = self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running:\n{self.output}") from None
        assert actual == status, f"exit status {actual}:\n{self.output}"
        return self.output

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class Lab:
    """A folder to work in. The job is job.yaml and the run folder is `run`, unless told."""

    def __init__(self, folder):
        self.folder = folder
        self.dir = folder / "run"
        self.port = free_port()
        self.ports = {}
        self.processes = []
        self.env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}

    def close(self):
        for process in self.processes:
            process.kill()

    def start(self, *argv, env=None):
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(argv, log, self.folder, self.env | (env or {})))
        return self.processes[-1]

    def roundel(self, *words, status=0, timeout=120):
        """Runs the command to its end and checks the exit status."""
        done = subprocess.run(
            [str(word) for word in (ROUNDEL, *words)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == status, f"exit {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def job(self, **keys):
        """Writes job.yaml, one key a line, listening on a free port."""
        keys = {"name": "test", "address": f"https://127.0.0.1:{self.port}"} | keys
        path = self.folder / "job.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))
        return path

    def swarm(self, *founders, **keys):
        """Writes job.yaml for a swarm. `ports` keeps each founder's, also for the next job."""
        peers = {name: f"127.0.0.1:{self.ports.setdefault(name, free_port())}" for name in founders}
        return self.job(mode="swarm", swarm={"peers": peers}, **keys)

    def invite(self, name, *options):
        path = self.folder / f"{name}.invite"
        path.write_text(self.roundel("invite", "job.yaml", name, "--dir", "run", *options).stdout)
        return path

    def serve(self, *options):
        return self.start(ROUNDEL, "serve", "job.yaml", "--dir", "run", *options)

    def puppet(self, name, prefix=(), env=None, **settings):
        """Starts tests/programs/puppet.c as a site, inviting it unless it has been."""
        invite = self.folder / f"{name}.invite"
        if not invite.exists():
            self.invite(name)
        words = [f"{key}={value}" for key, value in settings.items()]
        return self.start(*prefix, PUPPET, *words, env={"ROUNDEL_INVITE": invite} | (env or {}))

    def peer(self, name, **settings):
        """A puppet whose folder has its name."""
        return self.puppet(name, **{"dir": name} | settings)

    def run(self, *settings, dir="run", status=0):
        """Runs job.yaml to its end with puppets as its sites."""
        return self.roundel("run", "job.yaml", "--dir", dir, "--", PUPPET, *settings, status=status)

    def status(self, dir="run"):
        return json.loads(self.roundel("status", dir, "--json", "--rounds", "all").stdout)

    def await_round(self, number, timeout=60, dir="run"):
        until((self.folder / dir / "roundel-run").exists, dir, timeout)
        until(lambda: self.status(dir)["round"] >= number, f"round {number}", timeout)
