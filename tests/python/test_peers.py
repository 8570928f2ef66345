"""What a Python process must get right as a peer: its port, its children and Ctrl-C."""

import os
import signal
import socket
from functools import partial

import numpy as np
import torch
from federation import in_thread, refused
from harness import free_port, until
from torch.utils.data import DataLoader

PEER = """
    import os, sys, time, numpy as np, roundel
    model = {"w": np.zeros(2)}
    with roundel.join(model) as site:
        for rnd in site.rounds():
            if "fork" in sys.argv and rnd.number == 2:
                if (child := os.fork()) == 0:
                    time.sleep(300)
                print("my child is", child, flush=True)
                time.sleep(300)
            while "hold" in sys.argv and rnd.number == 2 and not os.path.exists("go"):
                time.sleep(0.02)
            model["w"] += 1
            rnd.submit(examples=1)
            print("submitted", rnd.number, flush=True)
    print("final", model["w"][0])
"""


def add_one(join, before=lambda rnd: None):
    model = {"w": np.zeros(2)}
    with join(model) as site:
        for rnd in site.rounds():
            before(rnd)
            model["w"] += 1
            rnd.submit(examples=1)
    return model["w"][0]


def test_a_later_peer_listens_where_it_is_told(swarm):
    swarm.open("a", rounds=3)
    swarm.invite("b")
    join, port = partial(swarm.join, "b"), free_port()
    with refused("listen", "HOST:PORT"):
        add_one(partial(join, listen="7444:"))
    with refused("also give advertise"):
        add_one(partial(join, listen=f"0.0.0.0:{port}"))
    joined = []

    def listening_join(model):
        site = join(model, listen=f"127.0.0.1:{port}", advertise=f"localhost:{port}")
        socket.create_connection(("127.0.0.1", port)).close()
        joined.append(site)
        return site

    def await_b(rnd):
        until(lambda: joined or b.done(), "b")

    b = in_thread(add_one, listening_join)
    assert add_one(partial(swarm.join, "a"), await_b) == b.result(60) == 3
    assert swarm.rounds()[-1]["included"] == ["a", "b"]


def test_a_coordinators_site_ignores_addresses(fed):
    fed.open("a")
    assert add_one(partial(fed.join, "a", listen=f"127.0.0.1:{fed.port}")) == 1


def test_ctrl_c_ends_a_waiting_peer_and_the_others_go_on(swarm):
    swarm.open("abc", rounds=4)
    script = swarm.script(PEER)
    a, b, c = (
        swarm.python("a", script),
        swarm.python("b", script, "hold"),
        swarm.python("c", script),
    )
    a.await_output("submitted 2")
    a.signal(signal.SIGINT)
    assert a.finish(-signal.SIGINT).endswith("KeyboardInterrupt\n")
    (swarm.folder / "go").touch()
    assert "final 4.0" in b.finish() and "final 4.0" in c.finish()
    assert swarm.status("runs/test-b")["rounds"][-1]["included"] == ["b", "c"]


def test_a_forked_child_keeps_neither_port_nor_folder_of_a_dead_peer(swarm):
    swarm.open("ab", rounds=3, quorum=2)
    script = swarm.script(PEER)
    a, b = swarm.python("a", script, "fork"), swarm.python("b", script)
    a.await_output("my child is")
    child = int(a.output.split("my child is")[1].split()[0])
    try:
        a.signal(signal.SIGKILL)
        a.finish(-signal.SIGKILL)
        assert "final 3.0" in swarm.python("a", script).finish()
        assert "final 3.0" in b.finish()
    finally:
        os.kill(child, signal.SIGKILL)


def test_data_loader_workers_are_harmless(swarm):
    def site(start, join):
        model = {"total": torch.zeros(1)}
        with join(model) as site:
            for rnd in site.rounds():
                model["total"] += sum(DataLoader(range(start, 4), num_workers=int(start == 0)))
                rnd.submit(examples=1)
        return model["total"].item()

    sites = {"a": partial(site, 0), "b": partial(site, 2)}
    assert swarm.play(sites, rounds=3, quorum=2) == {"a": 16.5, "b": 16.5}
    assert [r["excluded"] for r in swarm.rounds()] == [{}] * 3
