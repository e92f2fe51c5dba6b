#pragma once

#include "bench/write/ping_pong.h"
#include "bench/write/write_side.h"
#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

struct PingPongResult {
  PingPongOutcome outcome{};
  TransferStatus status = TransferStatus::done;
  double host_seconds = 0;
  std::vector<std::uint64_t> samples_ns;
};

/// Runs one side of a ping-pong, in a kernel or on this thread.
class PingPongRunner {
 public:
  /// All GPU memory is taken here, since taking or freeing it can wait for the other side's kernel.
  PingPongRunner(const Side& side, Writer& writer);

  /// Both sides call this. `bare` exchanges only a flag, with nothing of gpuwire in the way.
  /// Throws if the data is wrong; other failures are in the result.
  PingPongResult run_turns(PingPong plan, bool bare);

 private:
  void run_on_host(const PingPong& plan, bool bare, PingPongResult& result);
  void run_in_kernel(const PingPong& plan, bool bare, PingPongResult& result);
  void copy(void* to, const void* from, std::size_t bytes);

  const Side& side_;
  Writer& writer_;
  const GpuScope scope_;
  Buffer shared_;   ///< The outcome, and a flag for the relay.
  Buffer numbers_;  ///< The count of wrong words, then the samples.
  std::vector<Request> requests_;
  std::optional<GpuStream> stream_;
};

}  // namespace gpuwire::detail
