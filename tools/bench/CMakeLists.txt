gpuwire_add_layer(STATIC USES run SOURCES
  batches/batches.cpp
  common/baselines.cpp
  common/checked_memory.cpp
  common/conversions.cpp
  common/example_sender.cpp
  common/loopback_source.cpp
  common/options.cpp
  common/pair.cpp
  common/path.cpp
  ingest/ingest.cpp
  ingest/ingest_plain.cpp
  ingest/ingest_stream.cpp
  kv/kv.cpp
  pipeline/gpu_load.cpp
  pipeline/pipeline.cpp
  pipeline/receive_ring.cpp
  raw_lat/packet_timing.cpp
  raw_lat/raw_lat.cpp
  readers/readers.cpp
  record/record.cpp
  reorder/packet_set.cpp
  reorder/reorder.cpp
  reorder/reorder_harness.cpp
  send/send_bench.cpp
  write/ping_pong_runner.cpp
  write/write_bw.cpp
  write/write_lat.cpp
  write/write_side.cpp
  xfer/xfer.cpp
  xfer/xfer_loop.cpp
  xfer/xfer_plan.cpp)

if(GPUWIRE_HAS_CUDA)
  target_sources(gpuwire_bench PRIVATE pipeline/load_kernels.cu write/write_kernels.cu)
else()
  target_sources(gpuwire_bench PRIVATE pipeline/load_kernels_absent.cpp write/write_kernels_absent.cpp)
endif()
gpuwire_unite_folders(streams ingest kv pipeline raw_lat readers record reorder send)
