# SMPTE ST 2110-20 video: 1080p as 4:2:2 with 10 bits. Each line comes out as Cb Y Cr Y and so on.
gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:5004"}
      rx:
        reorder_configs:
        - method:
            rfc4175: {width: 1920, height: 1080, line_bytes: 4800}
          data_types: {input_type: uint10, output_type: uint16}
