find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(hwy REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)
# Only their headers are used here. The libraries are loaded on first use.
pkg_check_modules(verbs REQUIRED libibverbs>=1.12 librdmacm libmlx5)
if(NOT TARGET yaml-cpp::yaml-cpp) # Before version 0.8.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# The library, less the part that calls CUDA.
add_library(gpuwire_core OBJECT
  base/doorbell.cpp
  base/error.cpp
  base/event_loop.cpp
  base/limits.cpp
  base/posix.cpp
  base/text.cpp
  base/thread.cpp
  memory/available.cpp
  memory/buffer.cpp
  memory/gpu.cpp
  memory/gpu_transfer.cpp
  memory/shared_memory.cpp
  verbs/completions.cpp
  verbs/device.cpp
  verbs/library.cpp
  verbs/ports.cpp
  verbs/queue_pair.cpp
  config/address.cpp
  config/defaults.cpp
  config/fields.cpp
  config/load.cpp
  config/method.cpp
  config/numbers.cpp
  config/problems.cpp
  config/schema.cpp
  config/stage_schema.cpp
  config/tree.cpp
  config/validate.cpp
  config/validate_flows.cpp
  config/validate_method.cpp
  config/validate_reorder.cpp
  config/validate_types.cpp
  config/workload.cpp
  config/workload_schema.cpp
  config/yaml.cpp
  packet/census.cpp
  packet/checksum.cpp
  packet/flow_table.cpp
  packet/frame_builder.cpp
  packet/rss.cpp
  packet/tunnel.cpp
  packet/view.cpp
  protocols/axes.cpp
  protocols/cell_lookup.cpp
  protocols/counter.cpp
  protocols/frame_numbers.cpp
  protocols/gvsp.cpp
  protocols/held_packets.cpp
  protocols/layout.cpp
  protocols/protocol.cpp
  protocols/rejections.cpp
  protocols/rfc4175.cpp
  protocols/rtp.cpp
  protocols/rtp_session.cpp
  protocols/spead.cpp
  protocols/stream_format.cpp
  protocols/user_decoder.cpp
  protocols/vdif.cpp
  protocols/vita49.cpp
  protocols/vita49_count.cpp
  reorder/batch.cpp
  reorder/batch_pool.cpp
  reorder/conversion.cpp
  reorder/cpu_kernels.cpp
  reorder/cpu_mover.cpp
  reorder/device_intake.cpp
  reorder/gate.cpp
  reorder/gpu_mover.cpp
  reorder/header_gather.cpp
  reorder/mover.cpp
  reorder/packet_reader.cpp
  reorder/piece_coverage.cpp
  reorder/reorder.cpp
  reorder/seams.cpp
  reorder/stage.cpp
  reorder/stage_warnings.cpp
  reorder/time_axis.cpp
  reorder/window.cpp
  engines/af_packet/packet_link.cpp
  engines/af_packet/packet_receiver.cpp
  engines/af_packet/packet_sender.cpp
  engines/capture/capture.cpp
  engines/capture/fragments.cpp
  engines/capture/input.cpp
  engines/capture/merged_datagrams.cpp
  engines/capture/pcap.cpp
  engines/capture/pcapng.cpp
  engines/dpdk/device.cpp
  engines/dpdk/dpdk_link.cpp
  engines/dpdk/dpdk_receiver.cpp
  engines/dpdk/dpdk_sender.cpp
  engines/ibverbs/raw_link.cpp
  engines/ibverbs/raw_receiver.cpp
  engines/ibverbs/raw_sender.cpp
  engines/loopback/loopback.cpp
  engines/net_device.cpp
  engines/patterns.cpp
  engines/roce/connection.cpp
  engines/roce/roce_link.cpp
  engines/roce/roce_receiver.cpp
  engines/roce/roce_sender.cpp
  engines/socket_address.cpp
  engines/socket_link.cpp
  engines/steering.cpp
  engines/tcp/tcp_link.cpp
  engines/tcp/tcp_receiver.cpp
  engines/tcp/tcp_sender.cpp
  engines/timestamps.cpp
  engines/udp/udp_link.cpp
  engines/udp/udp_receiver.cpp
  engines/udp/udp_sender.cpp
  engines/verbs_memory.cpp
  stream/assembly.cpp
  stream/budget.cpp
  stream/burst.cpp
  stream/chunk_pool.cpp
  stream/composer.cpp
  stream/filler.cpp
  stream/intake.cpp
  stream/lane.cpp
  stream/links.cpp
  stream/loans.cpp
  stream/plan.cpp
  stream/port.cpp
  stream/raw_engine.cpp
  stream/receiver.cpp
  stream/selection.cpp
  stream/sender.cpp
  stream/stage_feeder.cpp
  stream/stream.cpp
  stream/transmitter.cpp
  record/block_writer.cpp
  record/pcap_writer.cpp
  record/pipe.cpp
  record/record_file.cpp
  record/recorder.cpp
  peer/greeting.cpp
  peer/launch.cpp
  peer/link.cpp
  peer/listener.cpp
  peer/rendezvous.cpp
  peer/wire.cpp
  transfer/connection.cpp
  transfer/core.cpp
  transfer/gpu_copy.cpp
  transfer/lease.cpp
  transfer/mailbox.cpp
  transfer/operation.cpp
  transfer/region.cpp
  transfer/server.cpp
  transfer/transfer.cpp
  transfer/transports.cpp
  transfer/transports/cuda_ipc/cuda_ipc.cpp
  transfer/transports/rdma/channel.cpp
  transfer/transports/rdma/initiator.cpp
  transfer/transports/rdma/rdma.cpp
  transfer/transports/rdma/send_queue.cpp
  transfer/transports/rdma/staging.cpp
  transfer/transports/shm/shm.cpp
  transfer/transports/tcp/initiator.cpp
  transfer/transports/tcp/payload.cpp
  transfer/transports/tcp/tcp.cpp
  device/device_channel.cpp
  device/mlx5_queue.cpp
  device/proxy.cpp)
target_include_directories(gpuwire_core PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(gpuwire_core SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
target_link_libraries(gpuwire_core
  PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE yaml-cpp::yaml-cpp hwy::hwy PkgConfig::pcap ZLIB::ZLIB)
set_source_files_properties(base/error.cpp PROPERTIES
  COMPILE_DEFINITIONS GPUWIRE_VERSION_TEXT="${PROJECT_VERSION}")
set_source_files_properties(reorder/cpu_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Only UCX's headers are used here. The library is loaded when a session first asks for it.
find_path(GPUWIRE_UCX_HEADERS ucp/api/ucp.h)
if(GPUWIRE_UCX_HEADERS)
  target_sources(gpuwire_core PRIVATE
    transfer/transports/ucx/context.cpp
    transfer/transports/ucx/initiator.cpp
    transfer/transports/ucx/ucx.cpp)
  target_include_directories(gpuwire_core SYSTEM PRIVATE ${GPUWIRE_UCX_HEADERS})
else()
  message(STATUS "Building without the ucx transport, which needs libucx-dev")
  target_sources(gpuwire_core PRIVATE transfer/transports/ucx/ucx_absent.cpp)
endif()

# Likewise for libxdp and libbpf.
pkg_check_modules(xdp libxdp>=1.2 libbpf>=1)
if(xdp_FOUND)
  target_sources(gpuwire_core PRIVATE
    engines/af_xdp/af_xdp.cpp
    engines/af_xdp/program.cpp
    engines/af_xdp/socket.cpp
    engines/af_xdp/xdp_receiver.cpp
    engines/af_xdp/xdp_sender.cpp)
  target_include_directories(gpuwire_core SYSTEM PRIVATE ${xdp_INCLUDE_DIRS})
else()
  message(STATUS "Building without the af_xdp engine, which needs libxdp-dev and libbpf-dev")
  target_sources(gpuwire_core PRIVATE engines/af_xdp/af_xdp_absent.cpp)
endif()

# DPDK has to be linked, so the part that calls it is a module.
cmake_path(GET gpuwire_plugins_from_bin PARENT_PATH gpuwire_modules_from_bin)
set_source_files_properties(engines/dpdk/device.cpp PROPERTIES
  COMPILE_DEFINITIONS GPUWIRE_MODULES_FROM_BIN="${gpuwire_modules_from_bin}")
pkg_check_modules(dpdk IMPORTED_TARGET GLOBAL libdpdk>=22.11)
if(dpdk_FOUND)
  add_library(gpuwire_dpdk MODULE
    base/error.cpp
    base/limits.cpp
    base/posix.cpp
    engines/dpdk/module/eal.cpp
    engines/dpdk/module/ethdev.cpp
    engines/dpdk/module/rule.cpp)
  target_include_directories(gpuwire_dpdk PRIVATE ${PROJECT_SOURCE_DIR}/include .)
  target_compile_definitions(gpuwire_dpdk PRIVATE
    ALLOW_EXPERIMENTAL_API GPUWIRE_VERSION_TEXT="${PROJECT_VERSION}")
  target_link_libraries(gpuwire_dpdk PRIVATE PkgConfig::dpdk fmt::fmt)
  target_link_options(gpuwire_dpdk PRIVATE LINKER:--as-needed LINKER:--no-undefined)
  set_target_properties(gpuwire_dpdk PROPERTIES PREFIX "" OUTPUT_NAME dpdk
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${gpuwire_modules_from_bin})
  install(TARGETS gpuwire_dpdk DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpuwire COMPONENT runtime)
else()
  message(STATUS "Building without the dpdk engine, which needs libdpdk-dev 22.11 or later")
endif()

# As with UCX, only cuFile's headers are used here.
if(GPUWIRE_HAS_CUDA)
  find_path(GPUWIRE_CUFILE_HEADERS cufile.h
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/build/cufile/nvidia/cu13/include)
endif()
if(GPUWIRE_HAS_CUDA AND GPUWIRE_CUFILE_HEADERS)
  target_sources(gpuwire_core PRIVATE record/cufile.cpp)
  set(gpuwire_cufile_includes ${GPUWIRE_CUFILE_HEADERS} ${CUDAToolkit_INCLUDE_DIRS})
  list(TRANSFORM gpuwire_cufile_includes PREPEND -isystem)
  set_source_files_properties(record/cufile.cpp PROPERTIES
    COMPILE_OPTIONS "${gpuwire_cufile_includes}")
else()
  message(STATUS "Building without GPUDirect Storage, which needs CUDA and cufile.h")
  target_sources(gpuwire_core PRIVATE record/cufile_absent.cpp)
endif()

# The part that calls CUDA, or refuses to. The tests can link a model in its place.
add_library(gpuwire_no_cuda OBJECT
  memory/cuda_absent.cpp
  reorder/gpu_kernels_absent.cpp
  transfer/copy_kernels_absent.cpp)
target_link_libraries(gpuwire_no_cuda PRIVATE gpuwire_core)
if(GPUWIRE_HAS_CUDA)
  add_library(gpuwire_cuda OBJECT
    memory/cuda_runtime.cpp
    reorder/gpu_kernels.cu
    transfer/copy_kernels.cu)
  # The static runtime looks for the driver only when it is first used.
  target_link_libraries(gpuwire_cuda PRIVATE gpuwire_core CUDA::cudart_static)
  set(gpuwire_gpu gpuwire_cuda)
else()
  set(gpuwire_gpu gpuwire_no_cuda)
endif()
set(gpuwire_gpu ${gpuwire_gpu} PARENT_SCOPE)

add_library(gpuwire SHARED)
add_library(gpuwire::gpuwire ALIAS gpuwire)
target_link_libraries(gpuwire PRIVATE gpuwire_core ${gpuwire_gpu})
target_link_options(gpuwire PRIVATE LINKER:--exclude-libs,ALL)
target_include_directories(gpuwire PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(gpuwire PUBLIC cxx_std_20)
# Programs keep working from release to release when rebuilt; the binary interface may change.
set_target_properties(gpuwire PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

gpuwire_unite(gpuwire_core)
if(dpdk_FOUND)
  add_dependencies(gpuwire gpuwire_dpdk)
endif()

include(command.cmake)
