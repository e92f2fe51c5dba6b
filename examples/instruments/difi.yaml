# A DIFI radio with 8-bit I and Q. Batches have the shape (packets, samples), and a UTC time.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:4991"}
      rx:
        reorder_configs:
        - method: vita49
          data_types: {input_type: int8, output_type: fp32, complex: true}
