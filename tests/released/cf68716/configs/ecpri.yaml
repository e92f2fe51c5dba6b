# Sorts a radio's fronthaul: the IQ data of two antennas, and its control messages.
# Try it on a capture with --pcap FILE, or give the address of a NIC.
gpuwire:
  cfg:
    stream_type: raw
    memory_regions:
    - {name: packets, kind: host, num_bufs: 4096, buf_size: 9216}
    interfaces:
    - name: fronthaul
      address: loopback
      rx:
        flow_isolation: true
        queues:
        - {name: antenna0, id: 0, timeout_us: 500, memory_regions: [packets]}
        - {name: antenna1, id: 1, timeout_us: 500, memory_regions: [packets]}
        - {name: control, id: 2, timeout_us: 500, memory_regions: [packets]}
        flows:
        - {id: 1, match: {ecpri: {msg_type: 0, pc_id: 0}}, action: {type: queue, id: 0}}
        - {id: 2, match: {ecpri: {msg_type: 0, pc_id: 1}}, action: {type: queue, id: 1}}
        - {id: 3, match: {ecpri: {msg_type: 2}}, action: {type: queue, id: 2}}
