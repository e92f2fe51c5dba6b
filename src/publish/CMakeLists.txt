gpuwire_add_layer(OBJECT USES reorder SOURCES
  attachment.cpp
  channel.cpp
  publisher.cpp
  reader.cpp)
