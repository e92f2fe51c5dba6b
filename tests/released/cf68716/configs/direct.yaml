# No workers: the application's own threads send and poll. Time it with
# `gpuwire bench raw-lat --config examples/direct.yaml`.
gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 4, buf_size: 9000}
    - {name: packets, kind: host, num_bufs: 1024, buf_size: 9000}
    interfaces:
    - name: receiver
      socket_config: {mode: server, local_addr: "udp://127.0.0.1:18994"}
      rx:
        hardware_timestamps: true
        queues:
        - {id: 0, poll_mode: direct, memory_regions: [packets]}
    - name: sender
      socket_config: {mode: client, local_addr: "udp://127.0.0.1", remote_addr: "udp://127.0.0.1:18994"}
      tx:
        queues:
        - {id: 0, poll_mode: direct, memory_regions: [outgoing]}

bench_tx: {interface_name: sender, payload_size: 1000}
