name: images
rounds: 10
model:
  layers:
    - conv: {channels: 16, kernel: 3, padding: 1}
    - relu
    - max_pool: 2
    - flatten
    - dropout: 0.2
    - dense: 10
train:
  optimizer: {name: sgd, momentum: 0.9}
  lr: 3e-2
