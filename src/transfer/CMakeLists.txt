gpuwire_add_layer(OBJECT USES peer topology verbs SOURCES
  block_operation.cpp
  block_pairs.cpp
  connection.cpp
  core.cpp
  descriptor.cpp
  gpu_batch.cpp
  gpu_copy.cpp
  index_scan.cpp
  lease.cpp
  completion_flag.cpp
  notification_sender.cpp
  operation.cpp
  region.cpp
  remote_engine.cpp
  remote_state.cpp
  server.cpp
  transfer.cpp
  transports.cpp
  transports/cuda_ipc/cuda_ipc.cpp
  transports/cuda_ipc/file_mailbox.cpp
  transports/cuda_ipc/pool_allocation.cpp
  transports/cuda_ipc/segments.cpp
  transports/cuda_ipc/shared_buffer.cpp
  transports/rdma/channel.cpp
  transports/rdma/initiator.cpp
  transports/rdma/nics.cpp
  transports/rdma/rdma.cpp
  transports/rdma/send_queue.cpp
  transports/rdma/staging.cpp
  transports/shm/shm.cpp
  transports/tcp/initiator.cpp
  transports/tcp/payload.cpp
  transports/tcp/tcp.cpp)
gpuwire_add_cuda(copy_kernels.cu copy_kernels_absent.cpp)
target_link_libraries(gpuwire_transfer PRIVATE hwy::hwy)
# Highway includes this file again for each instruction set.
set_source_files_properties(index_scan.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Only UCX's headers are used here. The library is loaded when a session first asks for it.
find_path(GPUWIRE_UCX_HEADERS ucp/api/ucp.h)
if(GPUWIRE_UCX_HEADERS)
  target_sources(gpuwire_transfer PRIVATE
    transports/ucx/context.cpp
    transports/ucx/initiator.cpp
    transports/ucx/ucx.cpp)
  target_include_directories(gpuwire_transfer SYSTEM PRIVATE ${GPUWIRE_UCX_HEADERS})
else()
  message(STATUS "Building without the ucx transport, which needs libucx-dev")
  target_sources(gpuwire_transfer PRIVATE transports/ucx/ucx_absent.cpp)
endif()
gpuwire_unite_folders(all . transports/cuda_ipc transports/rdma transports/shm transports/tcp)
