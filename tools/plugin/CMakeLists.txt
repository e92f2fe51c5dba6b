gpuwire_add_layer(STATIC USES run SOURCES
  shared_status.cpp
  command.cpp
  loader.cpp
  workload_stream.cpp
  ring.cpp
  runner.cpp
  supervisor.cpp)
set_source_files_properties(loader.cpp PROPERTIES
  COMPILE_DEFINITIONS GPUWIRE_PLUGINS_FROM_BIN="${gpuwire_plugins_from_bin}")
