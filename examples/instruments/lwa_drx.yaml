# One beam of the Long Wavelength Array, as DRX frames: two tunings in two polarisations, with 4-bit I
# and Q. Times are those of the frames' time tags, without the time offset in the header.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:10001"}
      rx:
        reorder_configs:
        - offset_base: udp_payload
          payload_byte_offset: 32
          data_types: {input_type: int4, output_type: fp32, complex: true}
          method:
            axes:
            - name: time
              fields: [{bit_offset: 128, bit_width: 64}]
              step: 40960  # 4096 samples, at a decimation of 10.
              rate: 196e6
              epoch: 1970-01-01T00:00:00Z
              per_batch: 4
            - name: tuning
              fields: [{bit_offset: 34, bit_width: 3}]
              values: [1, 2]
            - name: polarisation
              fields: [{bit_offset: 32, bit_width: 1}]
              count: 2
