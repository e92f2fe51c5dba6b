#pragma once

// The part of the CUDA runtime that gpuwire uses, without its headers. cuda_runtime.cpp implements
// it, or cuda_absent.cpp in a build without CUDA. Failures throw Error.

#include <cstddef>
#include <optional>
#include <string>

#include "gpuwire/memory.h"

namespace gpuwire::detail::cuda {

using EventHandle = void*;

struct DeviceInfo {
  std::string name;
  std::string pci_address;
  std::size_t memory_bytes = 0;
  int driver_api_version = 0;  ///< 1000 × major + 10 × minor.
  int runtime_version = 0;
};

bool built();
int device_count() noexcept;
/// Why device_count() is 0.
std::string absence_reason();
DeviceInfo device_info(int device);
int current_device();
void set_device(int device);

/// Returns null when the device is out of memory.
void* allocate(std::size_t bytes);
void free(void* memory) noexcept;
/// Pins host memory and maps it at the same address for every GPU.
void pin(void* memory, std::size_t bytes);
void unpin(void* memory) noexcept;

/// Packets cannot wait, so every stream goes ahead of an application's default ones.
enum class Priority { highest, high };
CudaStream create_stream(Priority priority);
void destroy_stream(CudaStream stream) noexcept;
EventHandle create_event();
void destroy_event(EventHandle event) noexcept;
void record(EventHandle event, CudaStream stream);
bool is_done(EventHandle event);
void make_wait(CudaStream stream, EventHandle event);

void copy(void* to, const void* from, std::size_t bytes, CudaStream stream);
void copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
               std::size_t width, std::size_t rows, CudaStream stream);
void clear(void* memory, std::size_t bytes, CudaStream stream);
/// Throws if the last kernel launch of this thread failed.
void check_launch();

}  // namespace gpuwire::detail::cuda
