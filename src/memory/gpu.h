#pragma once

// Owners of CUDA streams and events. Every wait has a deadline.

#include <optional>
#include <string_view>

#include "base/clock.h"
#include "base/export.h"
#include "memory/cuda.h"
#include "memory/gpu_resource.h"

namespace gpuwire::detail {

/// Throws unless GPU `device` exists. `user` names what needs it.
GPUWIRE_TOOLS_API void require_gpu(int device, std::string_view user);

/// Makes a GPU's context current for a scope, and then restores the thread's own, or its lack of
/// one. Does nothing without a GPU.
class GPUWIRE_TOOLS_API GpuScope {
 public:
  explicit GpuScope(std::optional<int> device);
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope();

 private:
  std::optional<void*> previous_;
};

/// For set-up and checks: returns when the bytes are there. With no `gpu` the CPU copies.
GPUWIRE_TOOLS_API void copy_now(void* to, const void* from, std::size_t bytes,
                                std::optional<int> gpu);

class GPUWIRE_TOOLS_API GpuEvent {
 public:
  /// Belongs to the current GPU, and counts as done until it is recorded.
  GpuEvent() : handle_(own_on_current_gpu(cuda::create_event(), cuda::destroy_event)) {}

  void record(CudaStream stream) { cuda::record(handle_.get(), stream); }
  /// Holds back later work of `stream` until this is done.
  void block(CudaStream stream) const { cuda::make_wait(stream, handle_.get()); }
  bool done() const { return cuda::is_done(handle_.get()); }
  bool wait_until(TimePoint deadline) const;
  /// Throws if the GPU takes so long that it must be stuck.
  void wait() const;

 private:
  GpuResource handle_;
};

class GPUWIRE_TOOLS_API GpuStream {
 public:
  /// Belongs to the current GPU.
  GpuStream() : GpuStream(cuda::Priority::highest) {}
  explicit GpuStream(cuda::Priority priority)
      : handle_(own_on_current_gpu(cuda::create_stream(priority), cuda::destroy_stream)) {}
  /// Uses that stream of the current GPU, and leaves it to its owner. Without one, it makes its
  /// own.
  explicit GpuStream(std::optional<CudaStream> borrowed)
      : handle_(borrowed ? own_on_current_gpu(*borrowed, [](void* /*stream*/) {})
                         : own_on_current_gpu(cuda::create_stream(cuda::Priority::highest),
                                              cuda::destroy_stream)) {}
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  /// Waits for its work, so declare it after the memory which that work uses.
  ~GpuStream();

  CudaStream get() const { return handle_.get(); }
  void synchronize();

 private:
  GpuResource handle_;
  GpuEvent idle_;
};

}  // namespace gpuwire::detail
