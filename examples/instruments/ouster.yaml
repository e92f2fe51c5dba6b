# An Ouster lidar with 1024 columns, in any profile but LEGACY and FuSa. A batch is one turn. A slot is
# 16 columns, each with its own header of 12 bytes and then its pixels.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:7502"}
      rx:
        flows: [{id: 1, match: {udp_dst: 7502}}]
        reorder_configs:
        - offset_base: udp_payload
          payload_byte_offset: 32
          trailer_bytes: 32
          method:
            axes:
            - name: frame
              fields: [{bit_offset: 16, bit_width: 16, byte_order: little}]
              per_batch: 1
            - name: columns  # The measurement id of the packet's first.
              fields: [{bit_offset: 320, bit_width: 16, byte_order: little}]
              step: 16
              count: 64
