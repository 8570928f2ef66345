# roundel run examples/fedgft/job.yaml -- python examples/fedgft/train.py
name: fedgft
rounds: 20
seed: 1
sites: 3
strategy: {python: "algo.py:FedGFT"}
config:
  lr: 0.1
  gamma: 5        # the penalty's strength, or auto; 0 is FedAvg
  reg: l2         # or id, which goes by the bias's sign alone
  fairness: SP    # equal rates of class 1; or EOP, among the samples that are labelled 1
