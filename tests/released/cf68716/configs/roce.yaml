# Messages over RoCE. Give each side the IP address of its RDMA NIC, and run one end with --mode
# server or client.
gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 64, buf_size: 65536}
    - {name: packets, kind: host, num_bufs: 256, buf_size: 65536}
    interfaces:
    - name: server
      socket_config: {mode: server, local_addr: "roce://192.0.2.1:18995"}
      roce_config: {transport_mode: RC}
      rx: {queues: [{id: 0, batch_size: 1, memory_regions: [packets]}]}
      tx: {queues: [{id: 0, batch_size: 1, memory_regions: [outgoing]}]}
    - name: client
      socket_config: {mode: client, local_addr: "roce://192.0.2.2", remote_addr: "roce://192.0.2.1:18995"}
      roce_config: {transport_mode: RC}
      rx: {queues: [{id: 0, batch_size: 1, memory_regions: [packets]}]}
      tx: {queues: [{id: 0, batch_size: 1, memory_regions: [outgoing]}]}

rdma_bench_server: {receive: true, message_size: 65536, iterations: 100}
rdma_bench_client: {send: true, message_size: 65536, iterations: 100, tx_depth: 16}
