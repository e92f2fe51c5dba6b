find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(hwy REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)

add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Og>) # Building the tests takes longer than running them.

add_library(gpuwire_test_support OBJECT
  support/captures.cpp
  support/command.cpp
  support/dice.cpp
  support/files.cpp
  support/frames.cpp
  support/instruments.cpp
  support/main.cpp
  support/reference.cpp
  support/sockets.cpp
  support/stage_paths.cpp
  support/streams.cpp
  support/targets.cpp)
target_include_directories(gpuwire_test_support PUBLIC .)
target_link_libraries(gpuwire_test_support
  PUBLIC gpuwire_core GTest::gmock PRIVATE nlohmann_json::nlohmann_json)

# Suites that run both on what the machine has and on the model of a NIC.
add_library(gpuwire_suites OBJECT gpu_writes_test.cpp wired_test.cpp)
target_link_libraries(gpuwire_suites PRIVATE gpuwire_test_support)

# Tests of the library. Those with "Gpu" in their name run on a real GPU, and on the model. Those
# with "Vm" run only in the VM of `make test-vm`.
add_library(gpuwire_library_tests OBJECT
  base_test.cpp
  batch_test.cpp
  bench_test.cpp
  burst_test.cpp
  bypass_test.cpp
  capture_test.cpp
  config_test.cpp
  conversion_test.cpp
  device_test.cpp
  framing_test.cpp
  loss_test.cpp
  packet_test.cpp
  patterns_test.cpp
  peer_test.cpp
  ping_pong_test.cpp
  plan_test.cpp
  protocol_property_test.cpp
  protocol_test.cpp
  recorder_test.cpp
  reorder_property_test.cpp
  roce_test.cpp
  spread_test.cpp
  steering_test.cpp
  stream_reorder_test.cpp
  tcp_test.cpp
  timing_test.cpp
  transfer_test.cpp
  transport_test.cpp
  udp_test.cpp
  window_test.cpp)
target_link_libraries(gpuwire_library_tests PRIVATE gpuwire_test_support rapidcheck hwy::hwy)
set(gpuwire_common gpuwire_suites gpuwire_test_support gpuwire_core)
set(gpuwire_tested gpuwire_library_tests gpuwire_tools gpuwire_harness ${gpuwire_common})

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
  compare_test.cpp
  doctor_test.cpp
  examples_test.cpp
  fuzz_test.cpp
  inspect_test.cpp
  layers_test.cpp
  limits_test.cpp
  metrics_test.cpp
  network_test.cpp
  ordinary_files_test.cpp
  overwrite_test.cpp
  plugin_test.cpp
  rdma_command_test.cpp
  record_command_test.cpp
  report_test.cpp
  run_test.cpp
  shared_files_test.cpp
  stage_config_test.cpp
  write_command_test.cpp
  xfer_command_test.cpp)
target_link_libraries(gpuwire_tests PRIVATE ${gpuwire_tested} ${gpuwire_gpu} ${gpuwire_scenarios} gpuwire_tool_kernels)
add_dependencies(gpuwire_tests gpuwire_command)
add_subdirectory(plugins)
add_subdirectory(fuzz)
add_subdirectory(released)
target_link_libraries(gpuwire_tests PRIVATE gpuwire_fuzz_targets)

add_library(gpuwire_gpu_model OBJECT support/gpu_model.cpp)
target_link_libraries(gpuwire_gpu_model PRIVATE gpuwire_core)
add_executable(gpuwire_model_tests dpdk_offloads_test.cpp ../src/bench/write_kernels_absent.cpp)
target_link_libraries(gpuwire_model_tests PRIVATE ${gpuwire_tested} gpuwire_gpu_model gpuwire_model_scenarios)

# The same two, with the doubles of libibverbs and libmlx5.
add_subdirectory(nic)
add_library(gpuwire_on_nic OBJECT ibverbs_test.cpp mlx5_test.cpp rdma_model_test.cpp)
target_link_libraries(gpuwire_on_nic PRIVATE gpuwire_test_support)
add_executable(gpuwire_nic_tests $<TARGET_OBJECTS:gpuwire_on_nic>)
target_link_libraries(gpuwire_nic_tests
  PRIVATE ${gpuwire_common} gpuwire_mlx5_double ${gpuwire_gpu} ${gpuwire_scenarios})
add_library(gpuwire_plain_doorbell OBJECT support/plain_doorbell.cpp)
if(GPUWIRE_HAS_CUDA)
  target_link_libraries(gpuwire_nic_tests PRIVATE gpuwire_plain_doorbell)
  target_link_options(gpuwire_nic_tests PRIVATE LINKER:--wrap=cudaHostRegister)
endif()
add_executable(gpuwire_nic_model_tests $<TARGET_OBJECTS:gpuwire_on_nic>)
target_link_libraries(gpuwire_nic_model_tests
  PRIVATE ${gpuwire_common} gpuwire_mlx5_double gpuwire_gpu_model gpuwire_model_scenarios)

gpuwire_unite(gpuwire_test_support gpuwire_suites gpuwire_library_tests gpuwire_tests gpuwire_on_nic)

include(GoogleTest)
set(gpuwire_discovery WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
                      DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
foreach(tests gpuwire gpuwire_nic)
  gtest_discover_tests(${tests}_tests TEST_FILTER "-*Vm*" ${gpuwire_discovery} LABELS ${tests}_tests)
  gtest_discover_tests(${tests}_model_tests TEST_PREFIX "model:" TEST_FILTER "*Gpu*-*Vm*"
                       ${gpuwire_discovery})
endforeach()

# What TSan runs: the library's threads, without the time that it takes to build the command.
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  add_executable(gpuwire_thread_tests base_test.cpp burst_test.cpp capture_test.cpp peer_test.cpp
    recorder_test.cpp steering_test.cpp stream_reorder_test.cpp tcp_test.cpp timing_test.cpp
    transfer_test.cpp transport_test.cpp udp_test.cpp)
  target_link_libraries(gpuwire_thread_tests PRIVATE gpuwire_test_support gpuwire_core gpuwire_no_cuda)
  gpuwire_unite(gpuwire_thread_tests)
  gtest_discover_tests(gpuwire_thread_tests TEST_FILTER "-*Vm*:*4GiB*" ${gpuwire_discovery}
                       LABELS gpuwire_thread_tests)
endif()

# Shows that a build without CUDA links and runs, without compiling everything twice.
add_executable(read_capture_no_cuda ../examples/read_capture.cpp)
target_link_libraries(read_capture_no_cuda PRIVATE gpuwire_core gpuwire_no_cuda)
add_dependencies(gpuwire_tests read_capture_no_cuda)

if(GPUWIRE_PYTHON)
  add_subdirectory(python)
endif()

add_test(NAME Package.InstallsAndBuildsOutsideTheTree
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_BINARY_DIR}
                 ${CMAKE_CXX_COMPILER} "${CMAKE_CXX_FLAGS}"
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
