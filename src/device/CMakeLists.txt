gpuwire_add_layer(OBJECT USES transfer SOURCES
  device_channel.cpp
  mlx5_queue.cpp
  proxy.cpp)
