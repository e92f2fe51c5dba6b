gpuwire_add_test_objects(unit
  allocation_test.cpp
  base_test.cpp
  batch_test.cpp
  bench_test.cpp
  burst_test.cpp
  capture_test.cpp
  config_test.cpp
  conversion_test.cpp
  fork_test.cpp
  framing_test.cpp
  gpu_order_test.cpp
  nixl_backend_test.cpp
  notification_test.cpp
  packet_source_test.cpp
  packet_test.cpp
  patterns_test.cpp
  peer_test.cpp
  ping_pong_test.cpp
  plan_test.cpp
  reader_test.cpp
  recorder_test.cpp
  remote_engine_test.cpp
  roce_config_test.cpp
  shared_stage_test.cpp
  spread_test.cpp
  steering_test.cpp
  stream_defaults_test.cpp
  stream_reorder_test.cpp
  supplied_memory_test.cpp
  tcp_test.cpp
  timing_test.cpp
  transfer_test.cpp
  channel_server_test.cpp
  encoding_test.cpp
  encryption_test.cpp
  selection_test.cpp
  udp_test.cpp
  sdp_test.cpp
  window_test.cpp)
target_link_libraries(gpuwire_test_unit PRIVATE rapidcheck hwy::hwy gpuwire_nixl_backend)
set(parts LABELS unit LINK gpuwire_test_unit gpuwire_test_allocations gpuwire_bench gpuwire_report
  gpuwire_nixl_backend)
gpuwire_add_test_program(unit_tests ${parts})
gpuwire_add_test_program(unit_tests_on_gpu_model ON_GPU_MODEL ${parts})

# What TSan runs: the library's threads, without the time that it takes to build the tools.
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  gpuwire_add_test_objects(threads base_test.cpp burst_test.cpp capture_test.cpp
    notification_test.cpp packet_source_test.cpp peer_test.cpp shared_stage_test.cpp
    reader_test.cpp recorder_test.cpp steering_test.cpp stream_defaults_test.cpp stream_reorder_test.cpp
    tcp_test.cpp timing_test.cpp remote_engine_test.cpp transfer_test.cpp udp_test.cpp ../conformance/suites/transports.cpp
    channel_server_test.cpp encryption_test.cpp ../conformance/suites/block_requests.cpp
    ../conformance/suites/selections.cpp
    ../conformance/local_transports_test.cpp)
  gpuwire_add_test_program(thread_tests LABELS threads LINK gpuwire_test_threads)
endif()
