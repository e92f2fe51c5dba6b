# Two channels of an Ettus USRP: CHDR as in UHD 4, 64 bits wide and little-endian, with sc16 samples.
# The flow takes only data packets that have a timestamp and no metadata.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:49153"}
      rx:
        flex_items: [{id: 0, offset: 4}]
        flows: [{id: 1, match: {flex_item_id: 0, val: 0x0000e000, mask: 0x0000ff00}}]
        reorder_configs:
        - offset_base: udp_payload
          payload_byte_offset: 16
          # Each 32-bit word has I in its upper half, so Q comes first on the wire.
          data_types: {input_type: int16, output_type: fp32, complex: true, swap_iq: true, scale: 3.0517578125e-5}
          order: [channel, time]
          method:
            axes:
            - name: time
              fields: [{bit_offset: 64, bit_width: 64, byte_order: little}]
              step: 3992  # 1996 samples in a packet, at half the rate of the timestamp's ticks.
              per_batch: 64
            - name: channel  # The destination's endpoint id.
              fields: [{bit_offset: 0, bit_width: 16, byte_order: little}]
              values: [2, 3]
