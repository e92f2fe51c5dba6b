gpuwire_add_layer(OBJECT USES net SOURCES
  handshake.cpp
  launch.cpp
  link.cpp
  listener.cpp
  rendezvous.cpp
  secret.cpp
  socket.cpp
  wire.cpp)
find_package(OpenSSL 3 REQUIRED)
target_link_libraries(gpuwire_peer PRIVATE OpenSSL::SSL)
