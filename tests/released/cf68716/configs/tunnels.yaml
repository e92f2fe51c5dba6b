# Four flows leave with a VLAN tag, or in VXLAN, GRE or NVGRE, and arrive as the frames they were.
# Add --record FILE to see them as they are on the wire.
gpuwire:
  cfg:
    stream_type: raw
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 1024, buf_size: 1088}
    - {name: packets, kind: host, num_bufs: 8192, buf_size: 1088}
    interfaces:
    - name: sender
      address: loopback
      tx:
        queues:
        - {id: 0, pacing_mbps: 100, offloads: [tx_checksum], memory_regions: [outgoing]}
        flows:
        - {id: 1, match: {udp_dst: 4096}, action: {type: vlan_push, vlan_id: 100, pcp: 3}}
        - id: 2
          match: {udp_dst: 4097}
          action:
            type: tunnel_encap
            tunnel: &vxlan
              type: vxlan
              vni: 42
              <<: &outer
                outer_eth_src: 02:00:00:00:00:01
                outer_eth_dst: 02:00:00:00:00:02
                outer_ipv4_src: 192.0.2.1
                outer_ipv4_dst: 192.0.2.2
        - id: 3
          match: {udp_dst: 4098}
          action: {type: tunnel_encap, tunnel: &gre {type: gre, <<: *outer}}
        - id: 4
          match: {udp_dst: 4099}
          action: {type: tunnel_encap, tunnel: &nvgre {type: nvgre, tni: 77, <<: *outer}}
    - name: receiver
      address: loopback
      rx:
        flow_isolation: true
        queues:
        - {name: vlan, id: 0, timeout_us: 1000, memory_regions: [packets]}
        - {name: vxlan, id: 1, timeout_us: 1000, memory_regions: [packets]}
        - {name: gre, id: 2, timeout_us: 1000, memory_regions: [packets]}
        - {name: nvgre, id: 3, timeout_us: 1000, memory_regions: [packets]}
        flows:
        - {id: 1, actions: [{type: vlan_pop}, {type: queue, id: 0}]}
        - {id: 2, actions: [{type: tunnel_decap, tunnel: *vxlan}, {type: queue, id: 1}]}
        - {id: 3, actions: [{type: tunnel_decap, tunnel: *gre}, {type: queue, id: 2}]}
        - {id: 4, actions: [{type: tunnel_decap, tunnel: *nvgre}, {type: queue, id: 3}]}

bench_tx:
  interface_name: sender
  payload_size: 1000
  eth_src_addr: 02:00:00:00:01:01
  eth_dst_addr: 02:00:00:00:01:02
  ip_src_addr: 198.51.100.1
  ip_dst_addr: 198.51.100.2
  udp_src_port: 4096
  udp_dst_port: 4096-4099
