"""The PyTorch side of bench/simulator.py, which starts it: a plain loop, a script for Roundel, pfl.

All three get what makes PyTorch fastest here: images held as floats, no data loader, no metrics and
convolutions with channels last. The first two share `train`, whose step is faster than any form of
torch.optim.SGD.
"""

import gzip
import multiprocessing
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

CLIENTS, PER_ROUND, EXAMPLES, BATCH, RATE = 1000, 100, 200, 20, 0.05


def build(network):
    torch.manual_seed(1)
    if network == "mlp":
        hidden = (nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU())
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10))
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    ).to(memory_format=torch.channels_last)


def read(folder):
    def values(name, offset):
        content = gzip.decompress((Path(folder) / name).read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=offset).copy())

    images = values("train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    return images, values("train-labels-idx1-ubyte.gz", 8).long()


def examples_of(client, data):
    return (client * EXAMPLES + torch.arange(EXAMPLES)) % len(data[1])


def train(model, data, indices):
    parameters = list(model.parameters())
    order = indices[torch.randperm(len(indices))]
    images, labels = (part.index_select(0, order).split(BATCH) for part in data)
    for x, y in zip(images, labels, strict=True):
        nn.functional.cross_entropy(model(x), y).backward()
        with torch.no_grad():
            for parameter in parameters:
                parameter.add_(parameter.grad, alpha=-RATE)
                parameter.grad = None


def run_roundel(model, data):
    import roundel

    with roundel.join(model) as site:
        for rnd in site.rounds():
            torch.default_generator.manual_seed(rnd.seed)
            train(model, data, torch.from_numpy(rnd.indices.astype(np.int64)))
            rnd.submit(examples=len(rnd.indices))


def run_loop(model, data, rounds, processes, threads):
    """FedAvg in shared memory. Each process takes the next client, and keeps a sum of its own."""
    parameters = [parameter.detach() for parameter in model.parameters()]
    start = [parameter.clone().share_memory_() for parameter in parameters]
    sums = [[torch.zeros_like(p).share_memory_() for p in parameters] for _ in range(processes)]
    context = multiprocessing.get_context("fork")
    barrier, taken = context.Barrier(processes, timeout=600), context.Value("i")

    def take():
        with taken.get_lock():
            taken.value += 1
            return taken.value - 1

    def work(rank):
        torch.set_num_threads(threads)
        for number in range(1, rounds + 1):
            chosen = np.random.default_rng(number).choice(CLIENTS, PER_ROUND, replace=False)
            while (turn := take()) < PER_ROUND:
                for parameter, value in zip(parameters, start, strict=True):
                    parameter.copy_(value)
                train(model, data, examples_of(int(chosen[turn]), data))
                for total, parameter in zip(sums[rank], parameters, strict=True):
                    total.add_(parameter, alpha=1 / PER_ROUND)
            barrier.wait()
            if rank == 0:
                for value, *totals in zip(start, *sums, strict=True):
                    value.copy_(sum(totals))
                    for total in totals:
                        total.zero_()
                taken.value = 0
                print(f"round {number}/{rounds}", flush=True)
            barrier.wait()

    others = [context.Process(target=work, args=(n,), daemon=True) for n in range(1, processes)]
    for other in others:
        other.start()
    work(0)
    for other in others:
        other.join()


def run_pfl(model, data, rounds):
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    class Announce(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            print(f"round {central_iteration + 1}/{rounds}", flush=True)
            return False, Metrics()

    def dataset_of(client):
        order = examples_of(client, data)[torch.randperm(EXAMPLES)]
        return Dataset([part.index_select(0, order) for part in data])

    model.loss = lambda x, y: nn.functional.cross_entropy(model(x), y)
    # pfl evaluates in its first round, which is not timed.
    model.metrics = lambda x, y: {"examples": Weighted(len(y), 1)}
    clients = FederatedDataset(dataset_of, get_user_sampler("random", list(range(CLIENTS))))
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=PER_ROUND,
            val_cohort_size=None,
        ),
        backend=SimulatedBackend(training_data=clients, val_data=None),
        model=PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), lr=1)),
        model_train_params=NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=RATE, local_batch_size=BATCH
        ),
        callbacks=[Announce()],
        send_metrics_to_platform=False,
    )


def main(kind, network, folder, *numbers):
    torch.set_num_threads(1)
    run = {"roundel": run_roundel, "loop": run_loop, "pfl": run_pfl}[kind]
    run(build(network), read(folder), *map(int, numbers))


if __name__ == "__main__":
    main(*sys.argv[1:])
