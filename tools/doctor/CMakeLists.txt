gpuwire_add_layer(STATIC USES measure SOURCES
  doctor.cpp
  nixl_wheels.cpp)
target_include_directories(gpuwire_doctor PRIVATE ${PROJECT_SOURCE_DIR}/integrations)
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(gpuwire_doctor PRIVATE GPUWIRE_LIB_FROM_BIN="${lib_from_bin}")
gpuwire_optimise_lightly(gpuwire_doctor)
