# Messages of 8 KiB go over TCP, and come out as ordered batches. The wire carries their bytes and
# nothing else, so either end can be another program. Run one end with --mode server or client.
gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 128, buf_size: 8192}
    - {name: packets, kind: host, num_bufs: 512, buf_size: 8192}
    - {name: batches, kind: device, num_bufs: 16, buf_size: 1047552}  # 128 × 8184 bytes
    interfaces:
    - name: server
      socket_config: {mode: server, local_addr: "tcp://127.0.0.1:18992", message_size: 8192}
      rx:
        queues:
        - {id: 0, batch_size: 32, timeout_us: 500000, memory_regions: [packets]}
        flows:
        - {id: 1, action: {type: queue, id: 0}}
        reorder_configs:
        - name: samples
          flow_ids: [1]
          memory_region: batches
          offset_base: udp_payload  # On TCP, the start of a message.
          payload_byte_offset: 8
          method:
            seq_packets_per_batch:
              sequence_number: {bit_offset: 0, bit_width: 32}
              packets_per_batch: 128
    - name: client
      socket_config: {mode: client, remote_addr: "tcp://127.0.0.1:18992"}
      tx:
        queues:
        - {id: 0, batch_size: 32, memory_regions: [outgoing]}

bench_tx: {interface_name: client, header_size: 50, payload_size: 8184}
