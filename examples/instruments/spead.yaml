# A correlator's input as SPEAD heaps: four antennas, each in two bands of 256 channels.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:7148"}
      rx:
        reorder_configs:
        - method:
            spead:
              heap_bytes: 16384
              axes:
              - {name: time, item: 0x1600, step: 4096, per_batch: 4}
              - {name: antenna, item: 0x4101, count: 4}
              - {name: band, item: 0x4103, step: 256, count: 2}
          data_types: {input_type: int8, output_type: fp32, complex: true}
