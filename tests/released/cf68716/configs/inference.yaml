# Pictures of 3 × 224 × 224 int8 values cross loopback UDP as 147 packets each, and come out as
# fp16 batches of eight, in NCHW order. A packet is a 32-bit counter and 1,024 values.
gpuwire:
  cfg:
    version: 1
    stream_type: socket
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 1024, buf_size: 1028}
    - {name: packets, kind: host_pinned, num_bufs: 8192, buf_size: 1028}
    - {name: batches, kind: device, num_bufs: 16, buf_size: 2408448}  # 8 × 147 × 1024 × 2 bytes
    interfaces:
    - name: receiver
      socket_config: {mode: server, local_addr: "udp://127.0.0.1:18997"}
      rx:
        flow_isolation: true
        queues:
        - {id: 0, batch_size: 64, timeout_us: 5000000, memory_regions: [packets]}
        flows:
        - {id: 1, action: {type: queue, id: 0}}
        reorder_configs:
        - name: pictures
          flow_ids: [1]
          memory_region: batches
          offset_base: udp_payload
          payload_byte_offset: 4
          missing_action: drop  # A picture with holes would give other features.
          data_types: {input_type: int8, output_type: fp16, scale: 0.0078125}
          method:
            seq_packets_per_batch:
              sequence_number: {bit_offset: 0, bit_width: 32}
              packets_per_batch: 1176
    - name: sender
      socket_config: {mode: client, local_addr: "udp://127.0.0.1", remote_addr: "udp://127.0.0.1:18997"}
      tx:
        queues:
        - {id: 0, batch_size: 32, pacing_mbps: 30, memory_regions: [outgoing]}  # 24 pictures a second
