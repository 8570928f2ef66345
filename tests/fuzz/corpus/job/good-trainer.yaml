name: a
rounds: 2
sites: 2
model: {layers: [conv: {channels: 2, stride: 2}, max_pool: {kernel: 2, stride: 1}, flatten, dense: {outputs: 1}]}
train: {task: regression, optimizer: {name: adam, beta1: .8, beta2: 0.99, eps: 1e-7}, lr: 1., lr_decay: 0.9, weight_decay: 0, batch: 8, steps: 4}
data: {path: all.csv, test: [a.csv, b.csv], features: [a, 1.0], ignore: [id], decimal: comma, missing: drop_row, partition: {name: quantity, alpha: 2}}
