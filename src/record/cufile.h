#pragma once

// NVIDIA's cuFile, loaded on first use. cufile_absent.cpp stands in where its header is missing.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gpuwire::detail::cufile {

/// Opens the library and its driver, for the life of the process. Throws Error.
void require();

/// Registers a file that is open for direct I/O. Throws Error.
std::shared_ptr<void> open(int file);

/// Returns the bytes written, which are fewer only after a failure. That sets errno.
std::size_t write(void* handle, const std::byte* device_memory, std::size_t bytes,
                  std::uint64_t offset);

}  // namespace gpuwire::detail::cufile
