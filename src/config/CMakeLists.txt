gpuwire_add_layer(OBJECT USES memory net SOURCES
  clipping.cpp
  defaults.cpp
  fields.cpp
  load.cpp
  method.cpp
  method_checker.cpp
  numbers.cpp
  problems.cpp
  schema.cpp
  sdp.cpp
  stage_schema.cpp
  tree.cpp
  validate.cpp
  validate_flows.cpp
  validate_reorder.cpp
  validate_send.cpp
  validate_types.cpp
  workload.cpp
  workload_schema.cpp
  yaml.cpp)
target_link_libraries(gpuwire_config PRIVATE yaml-cpp::yaml-cpp)
gpuwire_optimise_lightly(gpuwire_config)
