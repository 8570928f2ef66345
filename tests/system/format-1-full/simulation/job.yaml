name: "simulation"
rounds: 4
sites: 6
per_round: 3
strategy: "fedyogi"
selector: "oort"
