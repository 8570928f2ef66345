"""One peer of hivemind's averager or of gloo's all-reduce, for bench/swarm.py, which starts it.

It runs in an environment of its own, which has hivemind and PyTorch. The first peer writes the
seconds that each round took to KIND.json.
"""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

kind, folder = sys.argv[1], Path(sys.argv[2])
rank, peers, elements, tensors, rounds = map(int, sys.argv[3:])
torch.set_num_threads(1)


def meet():
    dist.init_process_group("gloo", f"file://{folder}/{kind}", rank=rank, world_size=peers)


def timed(average, prepare=lambda: None):
    seconds = []
    for _ in range(rounds):
        prepared = prepare()
        dist.barrier()
        start = time.monotonic()
        average(prepared)
        dist.barrier()
        seconds.append(time.monotonic() - start)
    return seconds


def check(values):
    assert all((part - (peers - 1) / 2).abs().max() < 1e-3 for part in values), "a wrong mean"


def gloo():
    meet()
    values = torch.full([elements], float(rank))

    def average(_):
        dist.all_reduce(values)
        values.div_(peers)

    seconds = {"all-reduce": timed(average)}
    check([values])
    return seconds


def hivemind():
    import hivemind

    address = folder / "first-peer"
    while rank > 0 and not address.exists():
        time.sleep(0.1)
    dht = hivemind.DHT(
        initial_peers=[address.read_text()] if rank > 0 else None,
        host_maddrs=["/ip4/127.0.0.1/tcp/0"],
        tls=True,
        auto_nat=False,
        nat_port_map=False,
        use_relay=False,
        startup_timeout=120,
        start=True,
    )
    if rank == 0:
        (folder / "draft").write_text(str(dht.get_visible_maddrs()[0]))
        (folder / "draft").rename(address)
    values = [part.clone() for part in torch.full([elements], float(rank)).tensor_split(tensors)]
    averager = hivemind.DecentralizedAverager(
        values,
        dht,
        prefix="bench",
        target_group_size=peers,
        min_group_size=peers,
        compression=hivemind.compression.NoCompression(),
        allow_state_sharing=False,
        start=True,
    )
    meet()

    def match():
        """As hivemind.Optimizer does it during training, so it is left out of the time."""
        control = averager.step(wait=False, require_trigger=True, timeout=300)
        while control.stage.name != "AWAITING_TRIGGER":
            assert not control.done(), control.exception()
            time.sleep(0.01)
        return control

    def average(control):
        control.allow_allreduce()
        assert len(control.result()) == peers

    seconds = {"averaging alone": timed(average, match)}
    seconds["with matchmaking"] = timed(lambda _: average(match()))
    with averager.get_tensors() as averaged:
        check(averaged)
    dist.barrier()
    averager.shutdown()
    dht.shutdown()
    return seconds


result = {"gloo": gloo, "hivemind": hivemind}[kind]()
dist.destroy_process_group()
if rank == 0:
    (folder / f"{kind}.json").write_text(json.dumps(result))
