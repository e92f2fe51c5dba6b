gpuwire_add_layer(OBJECT USES record SOURCES
  array_shape.cpp
  burst_writer.cpp
  cpu_encoder.cpp
  encoding.cpp
  gpu_sink.cpp
  host_sinks.cpp
  outlet.cpp
  packetizer.cpp
  route.cpp
  schedule.cpp
  sender.cpp)
gpuwire_add_cuda(pack_kernel.cu pack_kernel_absent.cpp)
target_link_libraries(gpuwire_send PRIVATE hwy::hwy)
# Highway includes this file again for each instruction set.
set_source_files_properties(cpu_encoder.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
