"""DistributedDataParallel as one site. scripts/ranks.py holds the ranks' side of each scene."""

import sys
import time
from contextlib import ExitStack, closing

import torch
from federation import SCRIPTS, Federation
from harness import until


def test_two_ranks_are_one_site(fed):
    jobs = {
        "rounds": {"names": ["a", "ddp"], "rounds": 3, "quorum": 2, "config": {"lr": 1}},
        "steps": {"names": ["ddp"], "rounds": 9, "sync": {"every": 2}},
        "seconds": {"names": ["ddp"], "rounds": 3, "sync": {"interval": "100ms"}},
        "gradients": {"names": ["ddp"], "rounds": 2, "sync": {"every": 2, "average": "gradients"}},
        "slots": {"names": ["ddp"], "rounds": 2, "optimizer_state": "average"},
        "failure": {"names": ["ddp"]},
        "disagreement": {"names": ["ddp"]},
        "death": {"names": ["ddp"]},
    }
    with ExitStack() as stack:
        runs = {}
        for scene, job in jobs.items():
            (fed.folder / scene).mkdir()
            runs[scene] = stack.enter_context(closing(Federation(fed.folder / scene)))
            runs[scene].open(**job | {"give_up": "5m"})
        ranks = fed.start(sys.executable, SCRIPTS / "ranks.py", "refusals", *jobs)

        until(lambda: (fed.folder / "rounds/joined").exists() or not ranks.running, "the ranks")
        assert ranks.running, ranks.output
        time.sleep(2.5)  # Longer than the timeout of the ranks' own process group.
        model = torch.nn.Linear(1, 1)
        model.load_state_dict({"weight": torch.tensor([[10.0]]), "bias": torch.tensor([5.0])})
        model.bias.requires_grad_(False)
        with runs["rounds"].join("a", model) as site:
            for rnd in site.rounds():
                model.weight.data += 1
                rnd.submit(examples=4, metrics={"rank": 0})

        assert "rank 0 played death" in ranks.finish()
        record = runs["rounds"].rounds()
        assert [r["metrics"]["rank"] for r in record] == [3 / 8, 3 / 8, 3 / 7]
        assert [r["evaluation"].get("rank") for r in record] == [3 / 4, None, 3 / 4]
        assert [r["included"] for r in runs["steps"].rounds()] == [["ddp"]] * 2
        assert "ArithmeticError" in runs["rounds"].logs()
        assert "KeyError" in runs["failure"].logs() and "row 17" not in runs["failure"].logs()
        assert "RunError" in runs["death"].logs()
