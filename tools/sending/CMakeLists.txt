gpuwire_add_layer(STATIC USES run SOURCES
  sample_input.cpp
  send_command.cpp)
target_link_libraries(gpuwire_sending PRIVATE nlohmann_json::nlohmann_json)
