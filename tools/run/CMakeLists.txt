gpuwire_add_layer(STATIC USES traffic SOURCES
  accounts.cpp
  check.cpp
  stream_driver.cpp
  metrics.cpp
  read.cpp
  replay.cpp
  run.cpp
  run_outputs.cpp
  run_record.cpp
  socket_bench.cpp
  stage_output.cpp)

pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-pull)
target_link_libraries(gpuwire_run PRIVATE PkgConfig::prometheus)
