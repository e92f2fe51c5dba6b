# O-RAN fronthaul, user plane: four antennas at 30 kHz subcarrier spacing, one section of 273 resource
# blocks in each packet, with 9-bit block floating point set statically. A batch is a slot of 14 symbols.
# Offsets count from the frame, so with a VLAN tag add 32 to each bit_offset and 4 to the byte offset.
# Try it on a capture with --pcap FILE, or give the address of a NIC.
gpuwire:
  cfg:
    interfaces:
    - address: loopback
      rx:
        flows: [{id: 1, match: {ecpri: {msg_type: 0}}}]
        reorder_configs:
        - payload_byte_offset: 30
          packet_size: 7644
          data_types: {input_type: bfp9, output_type: fp32, complex: true}
          method:
            axes:
            - name: symbol
              fields:
              - {bit_offset: 184, bit_width: 8, times: 280}  # frameId
              - {bit_offset: 192, bit_width: 4, times: 28}  # subframeId
              - {bit_offset: 196, bit_width: 6, times: 14}  # slotId
              - {bit_offset: 202, bit_width: 6}  # symbolId
              modulus: 71680
              per_batch: 14
            - name: antenna  # The eAxC id.
              fields: [{bit_offset: 144, bit_width: 16}]
              count: 4
