gpuwire_add_layer(STATIC USES measure SOURCES
  doctor.cpp)
