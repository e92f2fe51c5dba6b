# Four software wires of small packets, for `gpuwire bench plugin --config`.
gpuwire:
  cfg:
    version: 1
    stream_type: raw
    loopback: sw
    memory_regions:
    - {name: out0, kind: host_pinned, num_bufs: 16384, buf_size: 64}
    - {name: in0, kind: host_pinned, num_bufs: 65536, buf_size: 64}
    - {name: out1, kind: host_pinned, num_bufs: 16384, buf_size: 64}
    - {name: in1, kind: host_pinned, num_bufs: 65536, buf_size: 64}
    - {name: out2, kind: host_pinned, num_bufs: 16384, buf_size: 64}
    - {name: in2, kind: host_pinned, num_bufs: 65536, buf_size: 64}
    - {name: out3, kind: host_pinned, num_bufs: 16384, buf_size: 64}
    - {name: in3, kind: host_pinned, num_bufs: 65536, buf_size: 64}
    interfaces:
    - name: wire0
      address: loopback
      rx:
        queues:
        - {name: rx, id: 0, batch_size: 2048, timeout_us: 1000, memory_regions: [in0]}
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 2048, memory_regions: [out0]}
    - name: wire1
      address: loopback
      rx:
        queues:
        - {name: rx, id: 0, batch_size: 2048, timeout_us: 1000, memory_regions: [in1]}
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 2048, memory_regions: [out1]}
    - name: wire2
      address: loopback
      rx:
        queues:
        - {name: rx, id: 0, batch_size: 2048, timeout_us: 1000, memory_regions: [in2]}
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 2048, memory_regions: [out2]}
    - name: wire3
      address: loopback
      rx:
        queues:
        - {name: rx, id: 0, batch_size: 2048, timeout_us: 1000, memory_regions: [in3]}
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 2048, memory_regions: [out3]}

bench_tx:
- {interface_name: wire0, payload_size: 22}
- {interface_name: wire1, payload_size: 22}
- {interface_name: wire2, payload_size: 22}
- {interface_name: wire3, payload_size: 22}
