# The command, on top of the library.

find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-pull)

# What it shares with the Python benchmarks.
add_library(gpuwire_harness OBJECT
  record/output_file.cpp
  system/child.cpp
  system/environment.cpp
  system/host_checks.cpp
  system/nvml.cpp
  system/pci_checks.cpp
  system/topology.cpp
  measure/preflight.cpp
  measure/report.cpp
  measure/soundness.cpp
  measure/spread.cpp
  measure/table.cpp
  bench/baselines.cpp
  bench/batches.cpp
  bench/burst_writer.cpp
  bench/checked_memory.cpp
  bench/generator.cpp
  bench/interrupt.cpp
  bench/loopback_source.cpp
  bench/options.cpp
  bench/pair.cpp
  bench/path.cpp
  bench/traffic.cpp
  bench/xfer.cpp
  bench/xfer_loop.cpp
  bench/xfer_plan.cpp)
target_link_libraries(gpuwire_harness
  PRIVATE gpuwire_core nlohmann_json::nlohmann_json PkgConfig::hwloc)

add_library(gpuwire_tools OBJECT
  record/gap_list.cpp
  record/sample_file.cpp
  record/sample_metadata.cpp
  results/axis.cpp
  results/cells.cpp
  results/chart.cpp
  results/compare.cpp
  results/figures.cpp
  results/page.cpp
  results/plots.cpp
  results/result_file.cpp
  results/row_kinds.cpp
  inspect/analysis.cpp
  inspect/axis_search.cpp
  inspect/choice.cpp
  inspect/config_text.cpp
  inspect/counter.cpp
  inspect/inspect.cpp
  inspect/plot.cpp
  inspect/proposal.cpp
  inspect/propose_axes.cpp
  inspect/propose_counter.cpp
  inspect/propose_gvsp.cpp
  inspect/propose_rtp.cpp
  inspect/propose_spead.cpp
  inspect/propose_vdif.cpp
  inspect/propose_vita49.cpp
  inspect/spead_survey.cpp
  inspect/survey.cpp
  inspect/time_fit.cpp
  inspect/trial.cpp
  bench/accounts.cpp
  bench/check.cpp
  bench/doctor.cpp
  bench/exercise.cpp
  bench/ingest.cpp
  bench/ingest_plain.cpp
  bench/ingest_stream.cpp
  bench/method_headers.cpp
  bench/metrics.cpp
  bench/packet_set.cpp
  bench/packet_timing.cpp
  bench/ping_pong_player.cpp
  bench/raw_lat.cpp
  bench/record.cpp
  bench/reorder.cpp
  bench/reorder_rig.cpp
  bench/replay.cpp
  bench/run.cpp
  bench/run_outputs.cpp
  bench/run_record.cpp
  bench/socket_bench.cpp
  bench/verifier.cpp
  bench/write_bw.cpp
  bench/write_lat.cpp
  bench/write_side.cpp)
target_link_libraries(gpuwire_tools
  PRIVATE gpuwire_core nlohmann_json::nlohmann_json PkgConfig::prometheus)
if(GPUWIRE_HAS_CUDA)
  add_library(gpuwire_tool_kernels OBJECT bench/write_kernels.cu)
else()
  add_library(gpuwire_tool_kernels OBJECT bench/write_kernels_absent.cpp)
endif()
target_link_libraries(gpuwire_tool_kernels PRIVATE gpuwire_core)

# The part of the command line that the Python benchmarks share.
add_library(gpuwire_flags OBJECT
  cli/execute.cpp
  cli/parse_flags.cpp
  cli/xfer_flags.cpp)
target_link_libraries(gpuwire_flags PRIVATE gpuwire_core CLI11::CLI11)
if(GPUWIRE_PYTHON)
  add_library(gpuwire_foreign_flags OBJECT cli/foreign_flags.cpp)
  target_link_libraries(gpuwire_foreign_flags PRIVATE gpuwire_core CLI11::CLI11)
endif()

add_library(gpuwire_cli OBJECT
  cli/compat.cpp
  cli/compat_gpunetio.cpp
  cli/compat_mori.cpp
  cli/compat_nixlbench.cpp
  cli/compat_perftest.cpp
  cli/file_flags.cpp
  cli/flags.cpp
  cli/main.cpp
  cli/plugin_flags.cpp
  cli/run_flags.cpp
  cli/stream_flags.cpp
  cli/write_flags.cpp)
target_link_libraries(gpuwire_cli PRIVATE gpuwire_core CLI11::CLI11)

add_executable(gpuwire_command
  plugin/board.cpp
  plugin/command.cpp
  plugin/loader.cpp
  plugin/packet_rig.cpp
  plugin/ring.cpp
  plugin/runner.cpp
  plugin/supervisor.cpp)
set_source_files_properties(plugin/loader.cpp PROPERTIES
  COMPILE_DEFINITIONS GPUWIRE_PLUGINS_FROM_BIN="${gpuwire_plugins_from_bin}")
target_link_libraries(gpuwire_command PRIVATE gpuwire_cli gpuwire_flags gpuwire_tools
  gpuwire_tool_kernels gpuwire_harness gpuwire_core ${gpuwire_gpu})
gpuwire_unite(gpuwire_harness gpuwire_tools gpuwire_flags gpuwire_cli gpuwire_command)
# These run once, and build far sooner so.
foreach(target gpuwire_cli gpuwire_flags gpuwire_foreign_flags)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endforeach()
set_target_properties(gpuwire_command PROPERTIES OUTPUT_NAME gpuwire)
if(dpdk_FOUND)
  add_dependencies(gpuwire_command gpuwire_dpdk)
endif()
