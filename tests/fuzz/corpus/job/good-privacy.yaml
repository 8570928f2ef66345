name: private
rounds: 500
sites: 1000
privacy:
  clip: 1.0
  noise: 1.1
  sampling: 0.1
  delta: 1e-5
  budget: 8
  adaptive: {quantile: 0.6, lr: 0.1, deviation: 5}
  local: {clip: 2, noise: 0.1}
