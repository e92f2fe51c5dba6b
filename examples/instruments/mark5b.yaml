# Mark 5B at 512 Mb/s, one frame in each datagram: 6400 frames a second, of 2-bit samples whose eight
# channels alternate. The header's time is in decimal digits, so each digit is a field.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:46227"}
      rx:
        reorder_configs:
        - offset_base: udp_payload
          payload_byte_offset: 16
          packet_size: 10000
          data_types: {input_type: uint2, bit_order: lsb, levels: [-3.316505, 1, -1, 3.316505], output_type: fp32}
          method:
            axes:
            - name: time
              fields:
              - {bit_offset: 32, bit_width: 15, byte_order: little}  # The frame within the second.
              - {bit_offset: 64, bit_width: 4, byte_order: little, times: 6400}  # The second of the day.
              - {bit_offset: 68, bit_width: 4, byte_order: little, times: 64000}
              - {bit_offset: 72, bit_width: 4, byte_order: little, times: 640000}
              - {bit_offset: 76, bit_width: 4, byte_order: little, times: 6400000}
              - {bit_offset: 80, bit_width: 4, byte_order: little, times: 64000000}
              - {bit_offset: 84, bit_width: 4, byte_order: little, times: 552960000}  # The day.
              - {bit_offset: 88, bit_width: 4, byte_order: little, times: 5529600000}
              - {bit_offset: 92, bit_width: 4, byte_order: little, times: 55296000000}
              modulus: 552960000000  # The header has only the last three digits of the Modified Julian Date.
              rate: 6400
              epoch: 2025-11-21T00:00:00Z  # MJD 61000.
              per_batch: 4
