name: cluster
rounds: 200
sites: 100000
per_round: 1000
data:
  path: /usr/share/datasets/fashion-mnist
  partition: {name: dirichlet, sizes: 200}
model:
  layers: [flatten, dense: 200, relu, dense: 200, relu, dense: 10]
train: {lr: 0.05, batch: 20, epochs: 5}
evaluate_every: 10
simulation: {speeds: synthetic, overcommit: 1.3}
