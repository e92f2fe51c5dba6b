# A GigE Vision camera with Mono8 images of 512 by 512. Its own software must start the stream, and
# send it here.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:50010"}
      rx:
        reorder_configs:
        - method:
            gvsp: {frame_bytes: 262144, height: 512}
