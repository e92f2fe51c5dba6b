gpuwire_add_layer(STATIC USES bench doctor inspect plugin sending SOURCES
  completion.cpp
  execute.cpp
  file_flags.cpp
  flags.cpp
  parse_flags.cpp
  plugin_flags.cpp
  run_flags.cpp
  send_flags.cpp
  stream_flags.cpp
  write_flags.cpp
  xfer_flags.cpp
  compat/compat.cpp
  compat/gpunetio.cpp
  compat/mori.cpp
  compat/nixlbench.cpp
  compat/perftest.cpp)
target_link_libraries(gpuwire_cli PRIVATE CLI11::CLI11)
gpuwire_optimise_lightly(gpuwire_cli)

# The Python module links only these of the archive, so they are compiled apart from the rest.
set_source_files_properties(execute.cpp parse_flags.cpp xfer_flags.cpp PROPERTIES UNITY_GROUP shared)
if(GPUWIRE_PYTHON)
  target_sources(gpuwire_cli PRIVATE foreign_flags.cpp)
  set_source_files_properties(foreign_flags.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
