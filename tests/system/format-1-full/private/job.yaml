name: "private"
rounds: 4
sites: 6
privacy: {"clip": 1, "adaptive": {"deviation": 1}, "noise": 1, "sampling": 0.5}
