# Sends messages over TCP as fast as they go, as iperf3 does. Run one end with --mode server or client.
gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    # Few buffers, so that they stay in the cache.
    - {name: outgoing, kind: host, num_bufs: 16, buf_size: 32768}
    - {name: packets, kind: host, num_bufs: 32, buf_size: 32768}
    interfaces:
    - name: server
      socket_config: {mode: server, local_addr: "tcp://127.0.0.1:18992"}
      rx: {queues: [{id: 0, batch_size: 8, timeout_us: 1000, memory_regions: [packets]}]}
    - name: client
      socket_config: {mode: client, remote_addr: "tcp://127.0.0.1:18992"}
      tx: {queues: [{id: 0, batch_size: 4, memory_regions: [outgoing]}]}
socket_bench_server: {server: true, receive: true, iterations: 0, message_size: 32768}
socket_bench_client: {server: false, send: true, iterations: 0, message_size: 32768}
