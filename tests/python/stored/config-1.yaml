gpuwire:
  cfg:
    version: 1
    stream_type: raw
    memory_regions:
    - {name: sent, kind: host, num_bufs: 256, buf_size: 256}
    - {name: packets, kind: host, num_bufs: 1024, buf_size: 256}
    - {name: batches, kind: host, num_bufs: 16, buf_size: 512}
    interfaces:
    - name: port
      address: loopback
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 16, memory_regions: [sent]}
      rx:
        flow_isolation: true
        queues:
        - {name: rx, id: 0, batch_size: 16, memory_regions: [packets]}
        flows:
        - {name: data, id: 1, match: {udp_dst: 2000}, action: {type: queue, id: 0}}
        reorder_configs:
        - name: samples
          flow_ids: [1]
          memory_region: batches
          payload_byte_offset: 46
          data_types: {input_type: int8, output_type: fp32, scale: 0.5}
          method:
            seq_packets_per_batch:
              sequence_number: {bit_offset: 336, bit_width: 32}
              packets_per_batch: 4
