find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)

add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Og>) # Building the tests takes longer than running them.

add_library(gpuwire_test_support OBJECT
  support/captures.cpp
  support/command.cpp
  support/frames.cpp
  support/main.cpp
  support/reference.cpp
  support/streams.cpp
  support/targets.cpp)
target_include_directories(gpuwire_test_support PUBLIC .)
target_link_libraries(gpuwire_test_support
  PUBLIC gpuwire_core GTest::gmock PRIVATE nlohmann_json::nlohmann_json)

# Tests of the library. Those with "Gpu" in their name run on a real GPU, and on the model.
add_library(gpuwire_library_tests OBJECT
  base_test.cpp
  bench_test.cpp
  burst_test.cpp
  capture_test.cpp
  config_test.cpp
  conversion_test.cpp
  device_test.cpp
  framing_test.cpp
  packet_test.cpp
  peer_test.cpp
  ping_pong_test.cpp
  plan_test.cpp
  recorder_test.cpp
  reorder_property_test.cpp
  steering_test.cpp
  stream_reorder_test.cpp
  tcp_test.cpp
  timing_test.cpp
  transfer_test.cpp
  transport_test.cpp
  udp_test.cpp
  window_test.cpp)
target_link_libraries(gpuwire_library_tests PRIVATE gpuwire_test_support rapidcheck hwy::hwy)
set(gpuwire_tested gpuwire_library_tests gpuwire_test_support gpuwire_tools gpuwire_core)

# The device API's scenarios, on host threads and on a GPU.
add_library(gpuwire_model_scenarios OBJECT support/scenarios_model.cpp)
target_include_directories(gpuwire_model_scenarios BEFORE PRIVATE model)
target_link_libraries(gpuwire_model_scenarios PRIVATE gpuwire_test_support)
target_compile_options(gpuwire_model_scenarios PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
set(gpuwire_scenarios gpuwire_model_scenarios)
if(GPUWIRE_HAS_CUDA)
  add_library(gpuwire_gpu_scenarios OBJECT support/scenarios.cu)
  target_link_libraries(gpuwire_gpu_scenarios PRIVATE gpuwire_test_support)
  set(gpuwire_scenarios gpuwire_gpu_scenarios)
endif()

add_executable(gpuwire_tests
  allocation_test.cpp
  command_test.cpp
  doctor_test.cpp
  examples_test.cpp
  metrics_test.cpp
  network_test.cpp
  plugin_test.cpp
  record_command_test.cpp
  run_test.cpp
  shared_files_test.cpp
  write_command_test.cpp
  xfer_command_test.cpp)
target_link_libraries(gpuwire_tests PRIVATE ${gpuwire_tested} ${gpuwire_gpu} ${gpuwire_scenarios} gpuwire_tool_kernels)
add_dependencies(gpuwire_tests gpuwire_command)
add_subdirectory(plugins)

add_executable(gpuwire_model_tests support/gpu_model.cpp ../src/bench/write_kernels_absent.cpp)
target_link_libraries(gpuwire_model_tests PRIVATE ${gpuwire_tested} gpuwire_model_scenarios)

include(GoogleTest)
gtest_discover_tests(gpuwire_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
gtest_discover_tests(gpuwire_model_tests TEST_PREFIX "model:" TEST_FILTER "*Gpu*"
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)

# Shows that a build without CUDA links and runs, without compiling everything twice.
add_executable(read_capture_no_cuda ../examples/read_capture.cpp)
target_link_libraries(read_capture_no_cuda PRIVATE gpuwire_core gpuwire_no_cuda)
add_dependencies(gpuwire_tests read_capture_no_cuda)

add_test(NAME Package.InstallsAndBuildsOutsideTheTree
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_BINARY_DIR}
                 ${CMAKE_CXX_COMPILER} "${CMAKE_CXX_FLAGS}"
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
