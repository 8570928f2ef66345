"""A site whose children fork, spawn, misuse the site, collect garbage and exit in every way."""

import gc
import os
import sys

import roundel
import torch
from torch.utils.data import DataLoader


def collect_garbage(_):
    gc.collect()


def main():
    model = {"total": torch.zeros(1)}
    with roundel.join(model) as site:
        for rnd in site.rounds():
            if (child := os.fork()) == 0:
                try:
                    rnd.submit(examples=1000)
                except roundel.UsageError:
                    # Through the `with` block, the exit handlers and the site's destructor.
                    sys.exit(rnd.number - 1)
                os._exit(99)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == rnd.number - 1
            # Spawning comes last: after it, Python 3.13 itself complains as a fork exits.
            loader = DataLoader(
                range(8),
                num_workers=1,
                worker_init_fn=collect_garbage,
                multiprocessing_context="spawn" if rnd.number == 3 else "fork",
            )
            for batch in loader:
                model["total"] += batch
            rnd.submit(examples=8)


if __name__ == "__main__":
    main()
