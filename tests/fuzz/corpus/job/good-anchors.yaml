%YAML 1.1
---
name: !!str 7
rounds: &n 3
config:
  base: &b {x: [*n, ~, true, -.inf, .nan, -0.0, !!float 2]}
  more:
    <<: [*b]
    text: |
      two
      "lines"
...
