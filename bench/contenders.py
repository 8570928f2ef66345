"""Runs one contender on the work of workload.py, times it from outside, and checks its model.

Each runs in a network namespace that has only a loopback device. Its server prints a line that
starts with "round N/" as soon as it has the next model.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import asdict, astuple, dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import rivals
import workload
from measure import PROGRAMS, ROUNDEL, family, memory_bytes, scratch_lab
from namespaces import Namespace
from safetensors import safe_open
from safetensors.numpy import save_file

BENCH = Path(__file__).resolve().parent
SITE = [sys.executable, BENCH / "roundel_site.py"]
PATIENCE_S = 400
# Runs the command after it once a rival's server listens; see workload.await_server.
AFTER_SERVER = [
    *("bash", "-c"),
    f'until (: <>/dev/tcp/127.0.0.1/{workload.PORT}) 2>/dev/null; do sleep 0.05; done; exec "$@"',
    "-",
]
FLOWER_APP = """
[project]
name = "bench"
version = "1.0.0"
[tool.flwr.app]
publisher = "bench"
components = {{serverapp = "flower_app:server", clientapp = "flower_app:site"}}
config = {{model = "{model}", sites = {sites}, rounds = {rounds}}}
"""


@dataclass
class Work:
    model: str
    sites: int
    rounds: int

    @property
    def numbers(self):
        return range(1, self.sites + 1)


@dataclass
class Timing:
    first_s: float  # From the command to the end of round 1.
    seconds: list  # Each later round's.
    peak_bytes: int  # The server's resident memory.


@contextlib.contextmanager
def island():
    with contextlib.closing(Namespace()) as namespace, scratch_lab() as lab:
        namespace.ip("link set lo up")
        lab.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process might compile its imports.
        os.sync()  # Nobody pays for what the one before left unwritten.
        yield lab, namespace.prefix


def kill_family(pid):
    for member in family(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


def watch(lab, work, server, others=(), is_rival=False):
    """Starts all commands at once, and follows the server until it has saved the final model.

    A rival's server can be several processes, whose peaks are summed.
    """
    pipe = lab.folder / "said"  # It has a name, for servers that silence their children.
    os.mkfifo(pipe)
    said = open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), errors="replace")
    os.set_blocking(said.fileno(), True)
    began, marks, lines, peak = time.monotonic(), [], [], 0
    with pipe.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in server],
            cwd=lab.folder,
            env=lab.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    alarm = threading.Timer(PATIENCE_S, kill_family, [process.pid])
    with said, process, contextlib.ExitStack() as at_end:
        at_end.callback(kill_family, process.pid)
        at_end.callback(alarm.cancel)
        alarm.start()
        for command in others:
            at_end.callback(kill_family, lab.start(*command).pid)
        for line in said:
            lines.append(line)
            if re.match(r"round +\d+/\d+\s", line):
                marks.append(time.monotonic())
                if len(marks) >= work.rounds - 1:  # After the last, it may be gone already.
                    pids = family(process.pid) if is_rival else [process.pid]
                    peak = max(peak, sum(memory_bytes(pid, "VmHWM") for pid in pids))
            elif line.startswith("saved the final model"):
                break
    logs = [*(one.output[-2000:] for one in lab.processes), "The server said:", "".join(lines)]
    assert len(marks) == work.rounds, "\n".join(logs)
    return Timing(marks[0] - began, [after - before for before, after in pairwise(marks)], peak)


def check_run(lab, work):
    with safe_open(lab.dir / "model.safetensors", "numpy") as model:
        workload.check(model.get_tensor, work.model, work.sites, work.rounds)


def roundel(work):
    with island() as (lab, inside):
        lab.job(rounds=work.rounds, sites=work.sites)
        run = [*inside, ROUNDEL, "run", "job.yaml", "--dir", "run", "--", *SITE, work.model]
        timing = watch(lab, work, run)
        check_run(lab, work)
        return timing


def roundel_between(work, server_host, site_host):
    """One site. It starts from the job's model, which spares the link an upload before round 1."""
    with scratch_lab() as lab:
        save_file(dict(workload.first_tensors(work.model)), lab.folder / "start.safetensors")
        address = f"https://{server_host.address}:7443"
        lab.job(rounds=work.rounds, sites=1, address=address, model="start.safetensors")
        lab.env["ROUNDEL_INVITE"] = str(lab.invite("site-1"))
        serve = [*server_host.prefix, ROUNDEL, "serve", "job.yaml", "--dir", "run"]
        timing = watch(lab, work, serve, [[*site_host.prefix, *SITE, work.model]])
        check_run(lab, work)
        return timing


def bare_tls(work):
    with island() as (lab, inside):
        sizes = work.sites, workload.size_bytes(work.model), work.rounds
        return watch(lab, work, [*inside, PROGRAMS / "bare_tls", *sizes])


@contextlib.contextmanager
def rival(name, work, integers=True):
    """An island with the rival's programs on the path. Leaving it checks the final model."""
    programs = rivals.python(name).parent
    with island() as (lab, inside):
        lab.env |= {"PATH": f"{programs}:{lab.env['PATH']}", "PYTHONPATH": str(BENCH)}
        lab.env |= {"HOME": str(lab.folder), "BENCH_FOLDER": str(lab.folder)}
        # `roundel run` spares its sites NumPy's idle threads, which spin as they start.
        lab.env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        yield lab, inside
        with np.load(lab.folder / "final.npz") as model:
            workload.check(model.get, work.model, work.sites, work.rounds, integers)


def prepare_flower(lab):
    lab.env |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.pem"
    lab.start(*words.split(), *files.split()).finish()


def flower_streams(work):
    """Averaging in place is its fastest way, but turns integer tensors to 0."""
    with rival("flower", work, integers=False) as (lab, inside):
        prepare_flower(lab)
        script = [*inside, "python", rivals.FOLDER / "flower_streams.py"]
        sites = [[*script, "site", number] for number in work.numbers]
        return watch(lab, work, [*script, "server", *astuple(work)], sites, is_rival=True)


def flower_superlink(work):
    with rival("flower", work) as (lab, inside):
        prepare_flower(lab)
        lab.env |= {"FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1", "FLWR_HOME": "."}
        lab.env |= {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.1"}
        address, root = f"127.0.0.1:{workload.PORT}", lab.folder / "server.pem"
        (lab.folder / "config.toml").write_text(
            f'[superlink]\ndefault = "bench"\n[superlink.bench]\naddress = "{address}"\n'
            f'root-certificates = "{root}"\n'
        )
        (lab.folder / "app").mkdir()
        shutil.copy(rivals.FOLDER / "flower_app.py", lab.folder / "app")
        (lab.folder / "app/pyproject.toml").write_text(FLOWER_APP.format(**asdict(work)))
        link = ["flower-superlink", "--port", workload.PORT, "--ssl-keyfile", "server.key"]
        link += ["--ssl-certfile", root, "--ssl-ca-certfile", root]
        node = ["flower-supernode", "--superlink", address, "--root-certificates", root]
        others = [
            [*inside, *AFTER_SERVER, *node, "--port", 9100 + n, "--node-config", f"number={n}"]
            for n in work.numbers
        ]
        others.append([*inside, *AFTER_SERVER, "flwr", "run", "app"])
        return watch(lab, work, [*inside, *link], others, is_rival=True)


def flare(work):
    """Each party runs what its kit's start.sh would, without that script's pauses."""

    def party(kind, name, *settings):
        module = f"nvflare.private.fed.app.{kind}.{kind}_train"
        settings = ["secure_train=true", "org=bench", "config_folder=config", *settings]
        folder = lab.folder / "kits" / name
        return ["python", "-m", module, "-m", folder, "-s", f"fed_{kind}.json", "--set", *settings]

    with rival("flare", work) as (lab, inside):
        lab.env["FL_LOG_LEVEL"] = "WARNING"
        script = [*inside, "python", rivals.FOLDER / "flare.py"]
        lab.start(*script, "prepare", *astuple(work)).finish()
        others = [
            [*inside, *AFTER_SERVER, *party("client", f"site-{n}", f"uid=site-{n}")]
            for n in work.numbers
        ]
        others.append([*script, "submit", work.sites])
        return watch(lab, work, [*inside, *party("server", "localhost")], others, is_rival=True)
