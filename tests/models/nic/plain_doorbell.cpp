// The doorbell of the model of a NIC is ordinary memory, which CUDA refuses to map as a device's
// registers. The linker sends the library's calls here.

#include <cstddef>

extern "C" {

int __real_cudaHostRegister(void* memory, std::size_t bytes, unsigned flags);

int __wrap_cudaHostRegister(void* memory, std::size_t bytes, unsigned flags) {
  constexpr unsigned kIoMemory = 4;
  return __real_cudaHostRegister(memory, bytes, flags & ~kIoMemory);
}

}  // extern "C"
