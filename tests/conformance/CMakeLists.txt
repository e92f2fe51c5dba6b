# Suites that every engine, transport or path must pass. Other folders run them on other devices.
gpuwire_add_test_objects(suites suites/block_requests.cpp suites/direct_placement.cpp
  suites/gpu_writes.cpp suites/selections.cpp suites/transports.cpp suites/wires.cpp)

gpuwire_add_test_objects(conformance
  speculation_property_test.cpp
  device_test.cpp
  local_transports_test.cpp
  loss_test.cpp
  protocol_property_test.cpp
  faulty_source_test.cpp
  protocol_test.cpp
  reorder_property_test.cpp
  run_test.cpp
  send_test.cpp
  direct_fallback_test.cpp)
target_link_libraries(gpuwire_test_conformance PRIVATE rapidcheck)
set(parts LABELS conformance LINK gpuwire_test_conformance gpuwire_test_suites)
gpuwire_add_test_program(conformance_tests ${parts})
gpuwire_add_test_program(conformance_tests_on_gpu_model ON_GPU_MODEL ${parts})
add_dependencies(conformance_tests gpuwire_command)
