# VDIF with four threads. The header gives the samples' type.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:46227"}
      rx:
        reorder_configs:
        - method:
            vdif: {frames_per_second: 1600, threads: [0, 1, 2, 3]}
          data_types: {output_type: fp32}
