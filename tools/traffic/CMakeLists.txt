gpuwire_add_layer(STATIC USES measure SOURCES
  burst_writer.cpp
  generator.cpp
  traffic.cpp
  verifier.cpp)
