name: chest-xray
rounds: 50
address: https://fl.example.org:7443
sites: 4
config: {lr: 0.05}
