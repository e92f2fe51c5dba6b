# prometheus --config.file=prometheus.yaml, beside gpuwire run CONFIG --metrics 127.0.0.1:9464
scrape_configs:
- job_name: gpuwire
  scrape_interval: 1s
  static_configs:
  - targets: ["127.0.0.1:9464"]
