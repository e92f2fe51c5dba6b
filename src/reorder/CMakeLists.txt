gpuwire_add_layer(OBJECT USES protocols SOURCES
  arrival_filter.cpp
  batch.cpp
  batch_conversion.cpp
  batch_pool.cpp
  speculation_check.cpp
  conversion.cpp
  copy_mover.cpp
  cpu_kernels.cpp
  cpu_mover.cpp
  device_reader.cpp
  direct_slots.cpp
  gpu_mover.cpp
  header_gather.cpp
  input_merger.cpp
  kernel_mover.cpp
  mover.cpp
  overlap.cpp
  packet_reader.cpp
  packet_uploader.cpp
  piece_coverage.cpp
  reorder.cpp
  sequencer.cpp
  sequencer_jumps.cpp
  slot_accounts.cpp
  source_table.cpp
  split_groups.cpp
  stage.cpp
  stage_warnings.cpp
  time_axis.cpp
  window.cpp
  window_runs.cpp)
gpuwire_add_cuda("gpu_kernels.cu;gpu_small_kernels.cu" gpu_kernels_absent.cpp)
target_link_libraries(gpuwire_reorder PRIVATE hwy::hwy)
# Highway includes this file again for each instruction set.
set_source_files_properties(cpu_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
