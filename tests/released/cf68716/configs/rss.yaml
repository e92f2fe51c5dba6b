# One flow is spread over four queues by the hash of its addresses and ports. Give each queue a
# cpu_core to pin its worker.
gpuwire:
  cfg:
    stream_type: raw
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 1024, buf_size: 1088}
    - {name: packets, kind: host, num_bufs: 8192, buf_size: 1088}  # The queues share it.
    interfaces:
    - name: port
      address: loopback
      tx:
        queues:
        - {id: 0, memory_regions: [outgoing]}
      rx:
        flow_isolation: true
        queues:
        - {id: 0, timeout_us: 1000, memory_regions: [packets]}
        - {id: 1, timeout_us: 1000, memory_regions: [packets]}
        - {id: 2, timeout_us: 1000, memory_regions: [packets]}
        - {id: 3, timeout_us: 1000, memory_regions: [packets]}
        flows:
        - {id: 1, match: {udp_dst: 4096}, action: {type: queue, ids: [0, 1, 2, 3]}}

bench_tx: {interface_name: port, payload_size: 1000, udp_src_port: 5000-5063, udp_dst_port: 4096}
