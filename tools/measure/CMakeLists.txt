gpuwire_add_layer(STATIC USES system SOURCES
  interrupt.cpp
  overwriting.cpp
  preflight.cpp
  report.cpp
  soundness.cpp
  spread.cpp
  sweep.cpp
  table.cpp)
find_package(ZLIB REQUIRED)
target_link_libraries(gpuwire_measure PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
