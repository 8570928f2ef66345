import os

import pytest
from federation import Federation


@pytest.fixture
def fed(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "ROUNDEL_INVITE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    fed = Federation(tmp_path)
    yield fed
    fed.close()


@pytest.fixture(params=["coordinator", "swarm"])
def both_modes(request, fed):
    fed.mode = request.param


@pytest.fixture
def swarm(fed):
    fed.mode = "swarm"
    return fed
