#include "memory/gpu.h"

#include <fmt/core.h>

#include <thread>

#include "gpuwire/error.h"

namespace gpuwire {

int gpu_count() noexcept {
  return detail::cuda::device_count();
}

namespace detail {

void require_gpu(int device, std::string_view user) {
  const int count = gpu_count();
  if (device >= 0 && device < count) return;
  if (count > 0) {
    throw Error(Layer::device,
                fmt::format("{} needs GPU {}, and there are {}", user, device, count),
                fmt::format("Choose a GPU from 0 to {}; with a config, --portable substitutes one.",
                            count - 1));
  }
  throw Error(cuda::built() ? Layer::device : Layer::build,
              fmt::format("{} needs a GPU: {}", user, cuda::absence_reason()),
              "Use host memory and the CPU; with a config, --portable substitutes them.");
}

GpuScope::GpuScope(std::optional<int> device) {
  if (!device) return;
  const bool is_selected = cuda::current_device() == *device;
  void* const context = cuda::current_context();
  if (is_selected && context != nullptr) return;
  cuda::set_device(*device);
  previous_ = context;
}

GpuScope::~GpuScope() {
  if (previous_) cuda::restore_context(*previous_);
}

void copy_now(void* to, const void* from, std::size_t bytes, std::optional<int> gpu) {
  if (!gpu || bytes == 0) {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
    return;
  }
  const GpuScope scope(gpu);
  GpuStream stream;
  cuda::copy(to, from, bytes, stream.get());
  stream.synchronize();
}

bool GpuEvent::wait_until(TimePoint deadline) const {
  // cudaEventSynchronize has no deadline. Most waits are short, so spin before sleeping.
  const TimePoint start = Clock::now();
  while (!done()) {
    const TimePoint now = Clock::now();
    if (now >= deadline) return false;
    if (now - start > 2ms) std::this_thread::sleep_for(20us);
  }
  return true;
}

void GpuEvent::wait() const {
  if (wait_until(deadline_after(60s))) return;
  throw Error(Layer::system, "the GPU has not finished its work after 60 s",
              "Look for a kernel that never ends on a stream that uses batches or bursts.");
}

GpuStream::~GpuStream() {
  try {
    synchronize();
  } catch (const Error&) {
    // Whoever queued the work has reported its failure.
  }
}

void GpuStream::synchronize() {
  const GpuScope scope(handle_.get_deleter().gpu);
  idle_.record(get());
  idle_.wait();
}

}  // namespace detail
}  // namespace gpuwire
