# O-RAN fronthaul, user plane: four antennas of 273 resource blocks at 30 kHz subcarrier spacing, with
# 9-bit block floating point. A batch is a slot of 14 symbols.
# Try it on a capture with --pcap FILE, or give the address of a NIC.
gpuwire:
  cfg:
    interfaces:
    - address: loopback
      rx:
        flows: [{id: 1, match: {ecpri: {msg_type: 0}}}]
        reorder_configs:
        - method:
            oran: {eaxc_ids: [0, 1, 2, 3], resource_blocks: 273, subcarrier_spacing: 30}
          data_types: {input_type: bfp9, output_type: fp32, complex: true}
