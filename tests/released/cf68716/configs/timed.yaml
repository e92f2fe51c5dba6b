# Paced sending, and timestamps on arrival. With --replay FILE, each packet of a capture leaves at
# its own time instead; --record FILE keeps the stamps.
gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 512, buf_size: 9000}
    - {name: packets, kind: host, num_bufs: 4096, buf_size: 9000}
    interfaces:
    - name: receiver
      socket_config: {mode: server, local_addr: "udp://127.0.0.1:18993"}
      rx:
        hardware_timestamps: true
        queues:
        - {id: 0, timeout_us: 1000, memory_regions: [packets]}
    - name: sender
      socket_config: {mode: client, local_addr: "udp://127.0.0.1", remote_addr: "udp://127.0.0.1:18993"}
      tx:
        accurate_send: true
        queues:
        - {id: 0, pacing_mbps: 100, memory_regions: [outgoing]}

bench_tx: {interface_name: sender, payload_size: 1000}
