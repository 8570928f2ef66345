name: a
rounds: 2
sites: 2
data: {path: all.npz, classes: [no, 01, "x y"], partition: {name: labels, count: 1}}
