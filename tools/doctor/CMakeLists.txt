gpuwire_add_layer(STATIC USES measure SOURCES
  doctor.cpp)
gpuwire_optimise_lightly(gpuwire_doctor)
