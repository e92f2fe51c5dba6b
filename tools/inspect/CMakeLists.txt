gpuwire_add_layer(STATIC USES report SOURCES
  analysis.cpp
  axis_search.cpp
  choice.cpp
  config_text.cpp
  counter.cpp
  inspect.cpp
  plot.cpp
  proposal.cpp
  propose_axes.cpp
  propose_counter.cpp
  survey.cpp
  time_fit.cpp
  trial.cpp)

file(GLOB recognisers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/protocols/*/recogniser*.cpp)
target_sources(gpuwire_inspect PRIVATE ${recognisers})
set_source_files_properties(${recognisers} PROPERTIES UNITY_GROUP recognisers)
