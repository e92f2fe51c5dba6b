#pragma once

// The kernels of `write-lat` and `write-bw`. write_kernels.cu has them, or
// write_kernels_absent.cpp.

#include "bench/write/ping_pong.h"
#include "gpuwire/memory.h"

namespace gpuwire::detail {

/// Loading a kernel at its first launch would wait for the other side's, which waits for it.
void load_write_kernels();

/// `by_queue` fills and rings the queue, instead of calling put().
void launch_ping_pong(const PingPong& plan, const device::Channel& channel, bool by_queue,
                      CudaStream stream);
/// Only stores each turn's number at `flag`, and polls its own signal.
void launch_bare_ping_pong(const PingPong& plan, std::uint64_t* flag,
                           const device::Channel& channel, CudaStream stream);

/// `writes` writes of `bytes`, which go round `slots` slots. `per_ring` divides both counts.
struct WriteSeries {
  std::uint64_t bytes;
  std::uint64_t stride;
  std::uint64_t slots;
  std::uint64_t writes;
  std::uint32_t per_ring;
  std::uint64_t* result;  ///< A Result, in pinned memory, stored only on failure.
};

void launch_series(const WriteSeries& series, const device::Channel& channel, bool by_queue,
                   CudaStream stream);

/// Launches a kernel that does nothing, and waits for it.
void run_empty_kernel(CudaStream stream);

}  // namespace gpuwire::detail
