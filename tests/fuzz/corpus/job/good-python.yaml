name: own
rounds: 2
sites: 3
per_round: 2
strategy: {python: "code/algo.py:Mine", settings: {lr: 0.1, layers: [a, b]}}
selector:
  python: algo.py:Turns
