# python3 examples/compare/compare.py runs this for three strategies and three seeds.
name: compare
rounds: 60
sites: 100
per_round: 10
evaluate_every: 5

data:
  path: /usr/share/datasets/fashion-mnist
  partition: {name: dirichlet, alpha: 0.1, sizes: 600}

model:
  layers: [flatten, dense: 64, relu, dense: 10]

train: {lr: 0.05, batch: 20, steps: 20}
