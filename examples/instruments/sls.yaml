# One module of a Jungfrau, with the header of PSI's SLS detectors. A batch is a frame of 512 by 1024
# pixels, four rows in each packet. The top two bits of a pixel are its gain.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:50001"}
      rx:
        reorder_configs:
        - offset_base: udp_payload
          payload_byte_offset: 48
          packet_size: 8192
          data_types: {input_type: uint16, output_type: uint16}
          keep_header_bytes: 48
          method:
            axes:
            - name: frame
              fields: [{bit_offset: 0, bit_width: 64, byte_order: little}]
              per_batch: 1
            - name: packet
              fields: [{bit_offset: 96, bit_width: 32, byte_order: little}]
              count: 128
