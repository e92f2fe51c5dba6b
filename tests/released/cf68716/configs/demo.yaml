# A shuffled, lossy stream of int8 samples goes over loopback UDP and comes out as ordered fp32.
# Run it with --portable, which uses host memory and the CPU where there is no GPU.
gpuwire:
  cfg:
    version: 1
    stream_type: socket
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 1024, buf_size: 8192}
    - {name: packets, kind: host_pinned, num_bufs: 4096, buf_size: 8192}
    - {name: batches, kind: device, num_bufs: 16, buf_size: 4096000}  # 128 × 8000 × 4 bytes
    interfaces:
    - name: receiver
      socket_config: {mode: server, local_addr: "udp://127.0.0.1:18991"}
      rx:
        flow_isolation: true
        queues:
        - {name: rx, id: 0, batch_size: 64, timeout_us: 500000, memory_regions: [packets]}
        flows:
        - {name: everything, id: 1, action: {type: queue, id: 0}}
        reorder_configs:
        - name: samples
          flow_ids: [1]
          memory_region: batches
          offset_base: udp_payload
          payload_byte_offset: 8
          data_types: {input_type: int8, output_type: fp32, scale: 0.0078125}
          method:
            seq_packets_per_batch:
              sequence_number: {bit_offset: 0, bit_width: 32}
              packets_per_batch: 128
    - name: sender
      socket_config: {mode: client, local_addr: "udp://127.0.0.1", remote_addr: "udp://127.0.0.1:18991"}
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 64, pacing_mbps: 1000, memory_regions: [outgoing]}

bench_tx:
  interface_name: sender
  header_size: 50  # Ethernet, IPv4 and UDP take 42 bytes; the counter is in the other 8.
  payload_size: 8000
  impair: {loss: 0.01, duplicate: 0.005, shuffle: 32, seed: 1}
