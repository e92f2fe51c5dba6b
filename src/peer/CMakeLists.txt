gpuwire_add_layer(OBJECT USES net SOURCES
  handshake.cpp
  launch.cpp
  link.cpp
  listener.cpp
  rendezvous.cpp
  wire.cpp)
