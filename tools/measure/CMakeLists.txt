gpuwire_add_layer(STATIC USES system SOURCES
  interrupt.cpp
  output_file.cpp
  preflight.cpp
  report.cpp
  soundness.cpp
  spread.cpp
  table.cpp)
target_link_libraries(gpuwire_measure PRIVATE nlohmann_json::nlohmann_json)
