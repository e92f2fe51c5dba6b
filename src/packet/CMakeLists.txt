gpuwire_add_layer(OBJECT USES config SOURCES
  traffic_summary.cpp
  checksum.cpp
  flow_index.cpp
  flow_table.cpp
  frame_builder.cpp
  rss.cpp
  tunnel.cpp
  udp_header.cpp
  view.cpp)
