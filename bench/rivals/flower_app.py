"""Flower's second server API: the app that `flwr run` gives to a SuperLink and its SuperNodes."""

import workload
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
site = ClientApp()


def record(tensors):
    return ArrayRecord({name: Array(tensor) for name, tensor in tensors})


def unpack(arrays):
    return {name: array.numpy() for name, array in arrays.items()}


@server.main()
def main(grid, context):
    model, sites, rounds = (context.run_config[key] for key in ("model", "sites", "rounds"))

    def announce(number, arrays):
        workload.announce(number, rounds, lambda: unpack(arrays))

    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=sites, min_available_nodes=sites)
    strategy.start(grid, record(workload.first_tensors(model)), rounds, evaluate_fn=announce)


@site.train()
def train(message, context):
    number, tensors = context.node_config["number"], unpack(message.content["arrays"])
    workload.change(tensors.values(), number)
    content = {"arrays": record(tensors.items()), "metrics": MetricRecord({"num-examples": number})}
    return Message(RecordDict(content), reply_to=message)
