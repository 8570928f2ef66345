name: a
rounds: 1_000
seed: 0x10
mode: coordinator
address: https://[::1]:7443/fl
model: start.safetensors
sites: 5
per_round: 3
quorum: 2
deadline: 1h30m
give_up: 1d
linger: 500ms
keep: 3
strategy: {name: fedavg}
evaluate_every: 2
best: {metric: f1, goal: max, patience: 5}
sync: {every: 128}
optimizer_state: keep
selector: random
compression: none
swarm: {peers: {a: "host-a:7444"}}
