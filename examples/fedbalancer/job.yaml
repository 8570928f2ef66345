# roundel run examples/fedbalancer/job.yaml -- python examples/fedbalancer/train.py
name: fedbalancer
rounds: 30
seed: 1
sites: 4
strategy:
  python: algo.py:FedBalancer
  settings: {window: 2, threshold_step: 0.1, deadline_step: 0.1}
config:
  lr: 0.5
  epochs: 3
  share_above: 0.8                        # of the chosen samples, those at or above the threshold
  sample_ms: [1.0, 1.2, 1.5, 6.0]         # how long each site is taken to need for one sample
