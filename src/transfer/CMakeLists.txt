gpuwire_add_layer(OBJECT USES peer topology verbs SOURCES
  channels/channel.cpp
  channels/channel_server.cpp
  channels/message.cpp
  channels/payload.cpp
  channels/staging.cpp
  completion_flag.cpp
  connection.cpp
  core.cpp
  descriptor.cpp
  gpu_copy.cpp
  group.cpp
  group_list.cpp
  index_scan.cpp
  lease.cpp
  notification_sender.cpp
  operation.cpp
  packer.cpp
  region.cpp
  relay.cpp
  remote_engine.cpp
  remote_state.cpp
  request_plan.cpp
  selection.cpp
  server.cpp
  transfer.cpp
  transports.cpp
  transports/cuda_ipc/cuda_ipc.cpp
  transports/cuda_ipc/file_mailbox.cpp
  transports/cuda_ipc/ipc_request.cpp
  transports/cuda_ipc/pool_allocation.cpp
  transports/cuda_ipc/segments.cpp
  transports/rdma/channel.cpp
  transports/rdma/initiator.cpp
  transports/rdma/nics.cpp
  transports/rdma/rdma.cpp
  transports/rdma/send_queue.cpp
  transports/shm/shm.cpp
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
gpuwire_unite_folders(all . channels transports/cuda_ipc transports/rdma transports/shm transports/tcp)
