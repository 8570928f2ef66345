ps_ip: a
aggregator_entry: aggregator.py
job_conf:
  - epochs: 5
  - gradient_policy: yogi
  - sample_mode: oort
  - input_shape: 3 4
  - data_dir: ~/${A}
  - device_conf_file: $B/c
