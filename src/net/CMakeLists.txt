gpuwire_add_layer(OBJECT USES base SOURCES
  address.cpp
  net_device.cpp
  socket_address.cpp)
