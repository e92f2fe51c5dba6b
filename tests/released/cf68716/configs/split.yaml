# Header-data split in both directions: 64 bytes of each frame in host memory, and the rest on the
# GPU. Flow 1 arrives in bursts of two segments; flow 2 is reordered. Run it with --portable.
gpuwire:
  cfg:
    stream_type: raw
    memory_regions:
    - {name: headers_out, kind: host, num_bufs: 2048, buf_size: 64}
    - {name: data_out, kind: device, num_bufs: 2048, buf_size: 1000}
    - {name: headers_in, kind: host, num_bufs: 8192, buf_size: 64}
    - {name: data_in, kind: device, num_bufs: 8192, buf_size: 1000}
    - {name: batches, kind: device, num_bufs: 16, buf_size: 256000}
    interfaces:
    - name: port
      address: loopback
      tx:
        queues:
        - {id: 0, batch_size: 256, memory_regions: [headers_out, data_out]}
        - {id: 1, batch_size: 256, memory_regions: [headers_out, data_out]}
      rx:
        flow_isolation: true
        queues:
        - {id: 0, batch_size: 256, timeout_us: 500000, memory_regions: [headers_in, data_in]}
        flows:
        - {id: 1, match: {udp_dst: 4096}, action: {type: queue, id: 0}}
        - {id: 2, match: {udp_dst: 4097}, action: {type: queue, id: 0}}
        reorder_configs:
        - name: samples
          flow_ids: [2]
          memory_region: batches
          payload_byte_offset: 64
          method:
            seq_packets_per_batch:
              sequence_number: {bit_offset: 336, bit_width: 32}
              packets_per_batch: 256

bench_tx:
- {interface_name: port, header_size: 64, payload_size: 1000, udp_dst_port: 4096}
- {interface_name: port, header_size: 64, payload_size: 1000, udp_dst_port: 4097}
