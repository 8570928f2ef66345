name: "coordinator"
rounds: 4
address: "https://127.82.68.2:17443"
sites: 2
strategy: {"name": "fedadam", "lr": 0.5}
compression: {"name": "topk", "fraction": 0.5}
best: {"metric": "distance", "goal": "min"}
config: {"lr": 0.05}
