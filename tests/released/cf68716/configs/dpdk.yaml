# Frames through DPDK, here on its ring device, which hears what it sends. For a NIC, give its PCIe
# address, and eth_dst_addr the receiver's MAC address.
gpuwire:
  cfg:
    stream_type: raw
    engine: dpdk
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 1024, buf_size: 1514}
    - {name: packets, kind: huge, num_bufs: 8192, buf_size: 1514}
    interfaces:
    - name: port
      address: net_ring0
      tx:
        queues:
        - {id: 0, pacing_mbps: 200, offloads: [tx_eth_src], memory_regions: [outgoing]}
      rx:
        flow_isolation: true
        queues:
        - {id: 0, timeout_us: 1000, memory_regions: [packets]}
        flows:
        - {id: 1, match: {udp_dst: 4096}, action: {type: queue, id: 0}}

bench_tx:
  interface_name: port
  payload_size: 1000
  eth_dst_addr: 02:00:00:00:00:02
  ip_src_addr: 192.0.2.1
  ip_dst_addr: 192.0.2.2
  udp_src_port: 4096
  udp_dst_port: 4096
