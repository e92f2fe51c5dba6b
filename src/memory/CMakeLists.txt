gpuwire_add_layer(OBJECT USES base SOURCES
  available.cpp
  buffer.cpp
  exported_buffer.cpp
  gpu.cpp
  gpu_resource.cpp
  gpu_transfer.cpp
  shared_memory.cpp
  supplied_memory.cpp)
gpuwire_add_cuda(cuda_runtime.cpp cuda_absent.cpp)
