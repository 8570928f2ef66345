"""Two ranks of one site over gloo. Plays each scene that is named, in the folder of that name.

The ranks are forked, so that torch is imported once.
"""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import roundel
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

GROUP_TIMEOUT_S = 2


def wrapped():
    model = nn.Linear(1, 1)
    nn.init.zeros_(model.weight)
    nn.init.constant_(model.bias, -1.0)
    model.bias.requires_grad_(False)
    group = dist.new_group(timeout=timedelta(seconds=GROUP_TIMEOUT_S))
    return DistributedDataParallel(model, process_group=group)


def descend(model, gradient):
    model.zero_grad()
    model(torch.tensor([gradient])).backward()
    with torch.no_grad():
        model.module.weight -= model.module.weight.grad


def rounds(rank, join):
    """The other site, with weight 10 and the frozen bias 5, joins late and adds 1 a round."""
    model, seen = wrapped(), []

    def evaluate(rnd):
        if rnd.number == 2 and rank == 1:
            raise ArithmeticError
        return 1 + 2 * rank, {"rank": rank}

    with join(model, evaluate=evaluate) as site:
        if rank == 0:
            Path("rounds/joined").touch()
        for rnd in site.rounds():
            assert (site.name, rnd.config, model.module.bias.item()) == ("ddp", {"lr": 1}, 5)
            seen.append((model.module.weight.item(), int(rnd.state.get("count", 0))))
            rnd.state["count"] = np.array(rnd.number + 100 * rank)
            descend(model, -2.0 - 2 * rank)
            if rnd.number == 2:
                with pytest.raises(roundel.UsageError, match="200"):
                    rnd.submit(examples=1, metrics={"x" * 500 * rank or "y": 1})
            if rnd.number == 3 and rank == 0:
                rnd.skip("rank 1 has all the data")
            else:
                rnd.submit(examples=1 + 2 * rank, metrics={"rank": rank})
    assert seen == [(10, 0), (12, 1), (14, 2)]
    assert model.module.weight.item() == pytest.approx((3 * 17 + 4 * 15) / 7)


def steps(rank, join):
    model = wrapped()
    with join(model) as site:
        for _ in range(3):
            descend(model, -1.0)
            site.step(examples=rank)
    assert model.module.weight.item() == 3


def seconds(rank, join):
    """The ranks have clocks and paces of their own, and still sync at the same steps."""
    model, syncs = wrapped(), []
    with join(model) as site:
        while rnd := site.round:
            time.sleep(0.003 * rank)
            descend(model, -1.0)
            site.step(examples=1)
            syncs.append(site.round is not rnd)
    all_syncs = [None, None]
    dist.all_gather_object(all_syncs, syncs)
    assert all_syncs == [syncs, syncs] and sum(syncs) == 3
    assert model.module.weight.item() == len(syncs)


def gradients(rank, join):
    model = wrapped()
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    with join(model, optimizer=optimizer) as site:
        while site.round:
            optimizer.zero_grad()
            model(torch.tensor([-2.0 - 2 * rank])).backward()
            optimizer.step()
            site.step(examples=1)
    assert model.module.weight.item() == 3 + 4.5


def slots(rank, join):
    model = wrapped()
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    with join(model, optimizer=optimizer) as site:
        for rnd in site.rounds():
            optimizer.zero_grad()
            model(torch.tensor([-2.0 - 2 * rank])).backward()
            optimizer.step()
            optimizer.state[model.module.weight]["momentum_buffer"] += 100 * rank
            rnd.submit(examples=1)
    assert optimizer.state[model.module.weight]["momentum_buffer"].item() == -4.5


def failure(rank, join):
    kind = KeyError if rank == 1 else roundel.RunError
    with pytest.raises(kind, match="row 17"), join(wrapped()) as site:
        for rnd in site.rounds():
            if rank == 1:
                raise KeyError("row 17")
            rnd.submit(examples=1)


def disagreement(rank, join):
    with pytest.raises(roundel.UsageError, match="same Roundel calls"), join(wrapped()) as site:
        for rnd in site.rounds():
            if rank == 1:
                break
            rnd.submit(examples=1)


def refusals(rank, join):
    from torch.distributed.fsdp import fully_shard

    with pytest.raises(roundel.UsageError, match="absent.invite"):
        roundel.join(wrapped(), invite="absent.invite")
    model = nn.Sequential(nn.Linear(2, 2))
    fully_shard(model[0])
    with pytest.raises(roundel.UsageError, match='module "0" is sharded by FSDP'):
        join(model)
    with pytest.raises(roundel.UsageError, match='"0.bias" is sharded .a DTensor'):
        join(model.state_dict())


def death(rank, join):
    with pytest.raises(roundel.RunError, match="another rank"), join(wrapped()) as site:
        for rnd in site.rounds():
            if rank == 1:
                os._exit(0)
            rnd.submit(examples=1)


def play(rank):
    dist.init_process_group("gloo", f"file://{Path.cwd()}/store", rank=rank, world_size=2)
    for scene in sys.argv[1:]:

        def join(model, scene=scene, **options):
            return roundel.join(model, invite=f"{scene}/ddp.invite", dir=f"{scene}/ddp", **options)

        globals()[scene](rank, join)
        print(f"rank {rank} played {scene}", flush=True)


if __name__ == "__main__":
    import torch._dynamo  # DistributedDataParallel would import it in each rank.

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(play, nprocs=2, start_method="fork")
