gpuwire_add_layer(STATIC USES traffic SOURCES
  accounts.cpp
  check.cpp
  stream_driver.cpp
  gap_list.cpp
  metrics.cpp
  replay.cpp
  run.cpp
  run_outputs.cpp
  run_record.cpp
  sample_file.cpp
  sample_metadata.cpp
  socket_bench.cpp)

pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-pull)
target_link_libraries(gpuwire_run PRIVATE nlohmann_json::nlohmann_json PkgConfig::prometheus)
