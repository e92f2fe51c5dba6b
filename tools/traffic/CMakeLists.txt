gpuwire_add_layer(STATIC USES measure SOURCES
  generator.cpp
  traffic.cpp
  verifier.cpp)
