gpuwire_add_layer(STATIC USES measure SOURCES
  axis.cpp
  cells.cpp
  chart.cpp
  compare.cpp
  figures.cpp
  page.cpp
  plots.cpp
  result_file.cpp
  row_kinds.cpp)
target_link_libraries(gpuwire_report PRIVATE nlohmann_json::nlohmann_json)
gpuwire_optimise_lightly(gpuwire_report)
