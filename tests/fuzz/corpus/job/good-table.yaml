name: clinics
rounds: 20
sites: 3
quorum: 2
model:
  layers: [standardize, dense: 16, relu, dense: 2]
train: {optimizer: adam, epochs: 2}
data:
  path: [a.csv, b.csv, c.csv]
  label: diagnosis
  classes: [benign, malignant]
  holdout: 0.2
best: loss
