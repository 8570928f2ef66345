"""The guides, followed to the letter, but with every host on loopback and fewer rounds."""

import json
import os
import re
import runpy
import shutil
import signal
import sys
import sysconfig

import pytest
from brokers import Mosquitto
from harness import BUILD, FASHION_MNIST, ROOT, free_port
from manual import blocks, section
from safetensors.numpy import load_file

TUTORIAL = "docs/tutorial.md"
START = section(TUTORIAL, "1. Write a script and a job")
(TRAIN,) = blocks(START, "python")
(JOB,) = blocks(START, "yaml")
CONFIG = JOB[JOB.index("config:") :]
STAYS_UP = re.compile(r"roundel (serve|relay|site) |ROUNDEL_INVITE=")


class Reader:
    """Saves a guide's jobs and types its commands; each that stays up gets a terminal."""

    def __init__(self, fed):
        self.fed = fed
        self.hosts = {}
        self.terminals = []

    def local(self, text):
        def place(match):
            return self.hosts.setdefault(match[0], f"127.0.0.1:{free_port()}")

        return re.sub(r"[\w.-]+:744[34]", place, text)

    def save(self, job):
        """The tutorial's script reads `config`."""
        job = re.sub(r"rounds: \d+", "rounds: 3", self.local(job))
        self.fed.script(job + ("" if "config:" in job else CONFIG), "job.yaml")

    def type(self, *scripts):
        """Returns the output of the commands that end."""
        output = ""
        for line in filter(None, self.local("".join(scripts)).splitlines()):
            process = self.fed.start("sh", "-ec", line)
            if STAYS_UP.match(line):
                self.terminals.append(process)
            else:
                output += process.finish(timeout=240)
        return output

    def follow(self, text):
        for job in blocks(text, "yaml"):
            self.save(job)
        return self.type(*blocks(text, "sh"))

    def result(self, dir):
        """Who took part in every round of a finished run, once all terminals are done."""
        for process in self.terminals:
            process.finish()
        status = self.fed.status(dir)
        assert status["state"] == "finished"
        (included,) = {" ".join(record["included"]) for record in status["rounds"]}
        return included


@pytest.fixture
def reader(fed):
    fed.env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), fed.env["PATH"]])
    fed.script(TRAIN.replace("sleep(0.5)", "sleep(0)"))
    return Reader(fed)


def test_the_tutorial(fed, reader):
    fed.script(JOB, "job.yaml")
    reader.follow(section(TUTORIAL, "2. Run it on one machine"))
    assert "eval/accuracy,10," in reader.follow(section(TUTORIAL, "3. Look at the result"))
    assert fed.status("runs/trial")["rounds"][-1]["evaluation"]["accuracy"] > 0.95

    longer, remove = blocks(section(TUTORIAL, "4. Break it"), "sh")
    fed.script(TRAIN)
    broken = fed.start("sh", "-c", f"exec {longer}")
    fed.await_round(11, dir="runs/trial")
    broken.signal(signal.SIGKILL)
    broken.finish(-signal.SIGKILL)
    fed.script(TRAIN.replace("sleep(0.5)", "sleep(0)"))
    reader.type(longer)
    mended = fed.status("runs/trial")["rounds"][-1]["sha256"]
    reader.type(remove, longer)
    assert fed.status("runs/trial")["rounds"][29]["sha256"] == mended

    across = section(TUTORIAL, "5. Run it across machines")
    reader.save(JOB + blocks(across, "yaml")[0])
    reader.type(*blocks(across, "sh"))
    assert reader.result("runs/clinics") == "clinic-a clinic-b"
    assert load_file("runs/clinics/model.safetensors")["weight"].min() > 0


def test_the_readme(reader):
    text = section("README.md", "Your own model")
    reader.save(blocks(text, "yaml")[0])
    (commands,) = blocks(text, "sh")
    reader.type(re.sub(r".*clinic-a.*\n", lambda m: m[0] + m[0].replace("-a", "-b"), commands))
    assert reader.result("runs/trial") == "site-1 site-2"
    assert reader.result("runs/chest-xray") == "clinic-a clinic-b"


def test_pytorch(fed, reader):
    guide = section("docs/frameworks.md", "PyTorch")
    plain, loop, load = blocks(guide, "python")
    fed.script("import roundel\n" + plain[: plain.index("for _ in")] + loop)
    fed.script(*blocks(guide, "yaml"), "job.yaml")
    assert " roundel status runs/first\n" in reader.type(*blocks(guide, "sh"))
    losses = [record["metrics"]["loss"] for record in fed.status("runs/first")["rounds"]]
    assert len(losses) == 5 and losses[-1] < losses[0] / 2
    names = runpy.run_path(fed.script(plain + load, "plain.py"))
    inputs, labels = names["dataset"].tensors
    assert (names["model"](inputs).argmax(1) == labels).float().mean() > 0.9


def test_a_swarm_on_one_machine_and_then_on_several(reader):
    reader.follow(section("docs/swarm.md", "On one machine"))
    assert reader.result("runs/trial") == "site-1 site-2 site-3"
    reader.follow(section("docs/swarm.md", "On several machines"))
    assert reader.result("runs/demo-b") == "a b c"


def test_relays(reader):
    reader.save("name: region\nrounds: 3\naddress: https://fl.example.org:7443\n")
    guide = section("docs/relays.md")
    reader.follow(guide.replace("--sites 2", "--sites 2 --listen north.example.org:7444"))
    assert reader.result("runs/region") == "north"
    assert reader.result("runs/region-north") == "clinic-a clinic-b"


def test_mqtt(fed, reader):
    broker = Mosquitto(fed, login=("clinic-a", "..."))
    guide = section("docs/deployment.md", "Through an MQTT broker")
    guide = guide.replace("mqtts://broker.example.org:8883", broker.address)
    fed.env |= dict(re.findall(r"(ROUNDEL_MQTT_\w+)=(\S+)", guide))
    reader.follow(guide)
    assert reader.result("runs/chest-xray") == "clinic-a"


def test_set(fed, reader):
    """With the built-in trainer, as the example names no script."""
    (fed.folder / "a.csv").write_text("x,label\n-1,0\n1,1\n")
    reader.save("name: x\nrounds: 1\nmodel: {layers: [dense: 2]}\ndata: {path: a.csv}\n")
    reader.follow(section("docs/commands.md", "`--set`"))
    job = json.loads((fed.folder / "runs/prox-2/job.json").read_text())
    assert job["strategy"] == {"name": "fedprox", "mu": 0.1}


def test_the_built_in_trainer(fed, reader):
    example = shutil.copytree(ROOT / "examples/breast-cancer", fed.folder / "example")
    fed.start(sys.executable, example / "prepare.py").finish()
    shutil.copy(example / "clinic-a.csv", "patients.csv")
    shutil.copy(example / "clinic-b.csv", "new-patients.csv")
    job = f"example/job.yaml --set data.path= --set address=https://127.0.0.1:{fed.port}"
    reader.type(f"roundel invite {job} clinic-a > clinic-a.invite\nroundel serve {job}")
    join, predict = blocks(section("docs/trainer.md"), "sh")[0].splitlines()
    reader.type(join)
    assert reader.result("runs/breast-cancer") == "clinic-a"
    assert reader.type(predict).count("\n") == 1 + 190


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs dataset-fashion-mnist")
def test_a_simulation(fed, reader):
    reader.follow(section("docs/simulation.md").replace("per_round: 100", "per_round: 10"))
    rounds = fed.status("runs/phones")["rounds"]
    assert [len(record["included"]) for record in rounds] == [10, 10, 10]


def test_the_tutorials_script_in_a_simulation(fed, reader):
    reader.save(JOB)
    reader.follow(section("docs/simulating-scripts.md").replace("--workers 8", "--workers 2"))
    reader.follow(section(TUTORIAL, "2. Run it on one machine"))
    simulated, real = (fed.folder / f"runs/{run}/model.safetensors" for run in ("clinics", "trial"))
    assert simulated.read_bytes() == real.read_bytes()


def test_tracking_and_then_exchanging(fed, reader):
    (loop,) = blocks(section("docs/tracking.md"), "python")
    around = "import argparse\nargs, loader, train = argparse.Namespace(lr=1), [3, 2], float\n"
    (fed.folder / "confusion.png").touch()
    fed.script(around + loop)
    listing = reader.type("python train.py\nroundel ls")
    assert re.search(r"runs/baseline-\S+ +finished +1 .*loss=2", listing)

    exchange = re.sub(r".*mlflow:.*\n", "", section("docs/exchange.md"))
    reader.type("mv runs/baseline-* runs/baseline")
    reader.follow(exchange.replace("offline-3f2a", "baseline").replace("logs/fit", "logs/baseline"))
    assert len(re.findall(r"runs/from-\w+ +finished +1 .*=2", reader.type("roundel ls"))) == 2


def test_a_site_in_c(fed, reader):
    prefix = fed.folder / "prefix"
    fed.start("cmake", "--install", BUILD, "--prefix", prefix).finish()
    library = next(prefix.rglob("libroundel.so")).parent
    fed.env |= {"PKG_CONFIG_PATH": str(library / "pkgconfig"), "LD_LIBRARY_PATH": str(library)}
    (fed.folder / "examples").symlink_to(ROOT / "examples")
    reader.follow(section("docs/c.md"))
    assert reader.result("runs/c-site").startswith("site-1 site-2")
