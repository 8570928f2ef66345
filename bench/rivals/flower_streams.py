"""Flower's first server API, `start_server`, which keeps a gRPC stream open to each site.

flower_streams.py server MODEL SITES ROUNDS
flower_streams.py site NUMBER

Each imports only what it uses, as imports are most of the time to round 1.
"""

import sys
from pathlib import Path

import workload

ADDRESS = f"127.0.0.1:{workload.PORT}"
CERTIFICATE = Path("server.pem").read_bytes()


def server(model, sites, rounds):
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    sites, rounds = int(sites), int(rounds)

    class Announcing(FedAvg):
        def evaluate(self, server_round, parameters):
            """In place of `evaluate_fn`, for which Flower would unpack each round's model."""

            def tensors():
                return zip(workload.MODELS[model], parameters_to_ndarrays(parameters), strict=True)

            workload.announce(server_round, rounds, tensors)

    strategy = Announcing(
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
        accept_failures=False,
        initial_parameters=ndarrays_to_parameters([t for _, t in workload.first_tensors(model)]),
        inplace=True,
    )
    start_server(
        server_address=ADDRESS,
        config=ServerConfig(num_rounds=rounds),
        strategy=strategy,
        certificates=(CERTIFICATE, CERTIFICATE, Path("server.key").read_bytes()),
    )


def site(number):
    from flwr.client import NumPyClient, start_client

    class Site(NumPyClient):
        def fit(self, parameters, config):
            workload.change(parameters, int(number))
            return parameters, int(number), {}

    workload.await_server()
    start_client(server_address=ADDRESS, client=Site().to_client(), root_certificates=CERTIFICATE)


if __name__ == "__main__":
    {"server": server, "site": site}[sys.argv[1]](*sys.argv[2:])
