#pragma once

#include <deque>

#include "memory/gpu.h"
#include "transfer/gpu_copy.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The streams on which an engine's requests copy mapped memory. Any thread may use it.
class IpcStreams {
 public:
  explicit IpcStreams(const Resources& resources) : resources_(resources) {}

  /// Hands out a GPU's streams in turn. It may block, and throws Error.
  CudaStream next(int gpu);

 private:
  struct OfGpu {
    std::deque<GpuStream> all;
    std::size_t turn = 0;
  };

  const Resources& resources_;
  std::mutex mutex_;
  std::map<int, OfGpu> by_gpu_;
};

/// For routes that have `mapped`, and whose copies that GPU makes. Throws Error.
std::unique_ptr<TransportRequest> make_ipc_request(Resources& resources, RequestData& work, int gpu,
                                                   OtherMemory other_memory, CudaStream stream);

}  // namespace gpuwire::detail
