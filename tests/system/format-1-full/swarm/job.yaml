name: "swarm"
rounds: 4
mode: "swarm"
swarm: {"peers": {"a": "127.82.68.2:17445", "b": "127.82.68.2:17446"}}
strategy: "fedavgm"
compression: "int8"
