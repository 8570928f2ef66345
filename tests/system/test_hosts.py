"""A federation set up by hand, each process on a host of its own."""

import shutil

import numpy as np
import pytest
from harness import FASHION_MNIST, FULL_SIZE, ROOT, ROUNDEL
from namespaces import Network


def assert_by_hand_equals_run(lab, sites, data, timeout):
    with Network() as network:
        center = network.host()
        names = [f"site-{number}" for number in range(1, sites + 1)]
        invites = [lab.invite(n, "--address", f"https://{center.address}:7443") for n in names]
        serve = ("serve", "job.yaml", "--dir", "run", "--listen", f"{center.address}:7443")
        processes = [lab.start(*center.prefix, ROUNDEL, *serve)]
        for invite in invites:
            site = ("site", invite, "--data", data, "--dir", invite.stem)
            processes.append(lab.start(*network.host().prefix, ROUNDEL, *site))
        for process in processes:
            process.finish(timeout=timeout)
    lab.roundel("run", "job.yaml", "--dir", "together", timeout=timeout)

    apart, together = lab.status()["rounds"], lab.status("together")["rounds"]
    assert all(r["included"] == names for r in apart)
    assert [(r["sha256"], r["evaluation"]) for r in apart] == [
        (r["sha256"], r["evaluation"]) for r in together
    ]
    expected = (lab.folder / "together/model.safetensors").read_bytes()
    for folder in ("run", *names):
        assert (lab.folder / folder / "model.safetensors").read_bytes() == expected
    return [r["evaluation"]["accuracy"] for r in apart]


def test_sites_on_their_own_hosts_make_the_bytes_of_run(lab):
    rng = np.random.default_rng(1)
    labels = rng.integers(3, size=600)
    rows = np.column_stack([rng.normal(size=(600, 3)) + 5 * np.eye(3)[labels], labels])
    np.savetxt(lab.folder / "rows.csv", rows, "%g", ",", header="x,y,z,label", comments="")
    lab.job(
        rounds=4,
        sites=3,
        data={"path": "rows.csv", "holdout": 0.2, "partition": "iid"},
        model={"layers": ["standardize", {"dense": 8}, "relu", {"dense": 3}]},
        train={"lr": 0.1, "batch": 10},
    )
    assert assert_by_hand_equals_run(lab, 3, "rows.csv", timeout=90)[-1] > 0.9


@pytest.mark.skipif(not FULL_SIZE, reason="trains twice; set ROUNDEL_FULL_SIZE=1")
@pytest.mark.timeout(3600)
def test_fashion_mnist_on_five_hosts(lab):
    shutil.copy(ROOT / "examples/fashion-mnist/job.yaml", lab.folder)
    accuracies = assert_by_hand_equals_run(lab, 4, FASHION_MNIST, timeout=1700)
    print("accuracy by round:", accuracies)
    assert max(accuracies) >= 0.87
