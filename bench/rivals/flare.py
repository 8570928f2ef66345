"""NVIDIA FLARE in its production mode, with mutual TLS, FedAvg and the Client API.

flare.py prepare MODEL SITES ROUNDS     provisions the folders of all parties, and the job
flare.py submit SITES                   waits for the sites, and submits the job
flare.py train                          the job's script
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nvflare.client as flare
import workload
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.workflows.fedavg import FedAvg

ADMIN = "admin@example.org"
# By default sites ask for a task every 2 s, and the server looks for results every 0.5 s.
POLL_S = 0.05
CHUNK_BYTES = 32 << 20  # By default 2 MiB, each of which is asked for in turn.


class Announcing(FedAvg):
    """Saves only the last round's model, where FedAvg would save each."""

    def __init__(self, work="", **options):
        super().__init__(**options)
        self.work = work

    def load_model(self):
        return FLModel(params=dict(workload.first_tensors(self.work)))

    def save_model(self, model):
        workload.announce(self.current_round + 1, self.num_rounds, lambda: model.params)


@contextlib.contextmanager
def editing(path):
    content = json.loads(Path(path).read_text())
    yield content
    Path(path).write_text(json.dumps(content))


def provision(sites):
    parties = [
        {"name": "localhost", "type": "server", "fed_learn_port": workload.PORT},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": f"site-{number}", "type": "client"} for number in range(1, sites + 1)),
    ]
    builders = {
        "workspace.WorkspaceBuilder": {},
        "static_file.StaticFileBuilder": {
            "config_folder": "config",
            "scheme": "tcp",
        },
        "cert.CertBuilder": {},
        "signature.SignatureBuilder": {},
    }
    project = {
        "api_version": 3,
        "name": "bench",
        "participants": [party | {"org": "bench"} for party in parties],
        "builders": [{"path": f"nvflare.lighter.impl.{k}", "args": v} for k, v in builders.items()],
    }
    Path("project.yml").write_text(json.dumps(project))
    subprocess.run(["nvflare", "provision", "-p", "project.yml", "-w", "."], check=True)
    Path("bench/prod_00").rename("kits")
    resources = Path("kits/localhost/local/resources.json.default")
    resources.write_text(resources.read_text().replace("/tmp/nvflare", os.getcwd()))


def prepare(model, sites, rounds):
    from nvflare.fuel.utils.constants import FrameworkType
    from nvflare.job_config.api import FedJob
    from nvflare.job_config.script_runner import ScriptRunner

    provision(int(sites))
    job = FedJob("job", min_clients=int(sites))
    job.to_server(FedAvg(num_clients=int(sites), num_rounds=int(rounds), persistor_id=""))
    # A script in a process of its own costs a copy, but is spared a fixed poll of 0.5 s.
    apart = workload.size_bytes(model) < 1e6
    job.to_clients(
        ScriptRunner(
            __file__, "train", framework=FrameworkType.NUMPY, launch_external_process=apart
        )
    )
    job.to_server(__file__)
    job.export_job(".")
    with editing("job/app/config/config_fed_server.json") as config:
        config["server"] = {"task_request_interval": POLL_S}
        config["np_download_chunk_size"] = CHUNK_BYTES
        config["workflows"][0]["path"] = "flare.Announcing"
        config["workflows"][0]["args"] |= {"work": model, "task_check_period": POLL_S}
    with editing("job/app/config/config_fed_client.json") as config:
        config["np_download_chunk_size"] = CHUNK_BYTES
        config["default_task_fetch_interval"] = POLL_S


def submit(sites):
    from nvflare.fuel.flare_api.flare_api import new_secure_session

    workload.await_server()
    session = new_secure_session(ADMIN, f"kits/{ADMIN}", timeout=120)
    while len(session.get_system_info().client_info) < int(sites):
        time.sleep(0.1)
    session.submit_job(os.path.abspath("job"))
    session.close()


def train():
    flare.init()
    number = int(flare.get_site_name().removeprefix("site-"))
    while flare.is_running():
        tensors = flare.receive().params
        workload.change(tensors.values(), number)
        flare.send(FLModel(params=tensors, meta={"NUM_STEPS_CURRENT_ROUND": number}))


if __name__ == "__main__":
    {"prepare": prepare, "submit": submit, "train": train}[sys.argv[1]](*sys.argv[2:])
