# otelcol --config otel-collector.yaml, beside gpuwire run CONFIG --metrics 127.0.0.1:9464
receivers:
  prometheus:
    config:
      scrape_configs:
      - job_name: gpuwire
        scrape_interval: 5s
        static_configs:
        - targets: ["127.0.0.1:9464"]
exporters:
  debug:  # Prints them. Put your back end's exporter beside it, such as otlp.
    verbosity: detailed
service:
  pipelines:
    metrics:
      receivers: [prometheus]
      exporters: [debug]
