#pragma once

#include <atomic>
#include <vector>

#include "base/counter.h"
#include "base/notifier.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {

/// What one send queue has sent. One thread at a time writes them.
struct TxAccounts {
  Counter packets;
  Counter bytes;
  Counter bursts;
  Counter unsent;
};

/// A send queue's bursts, from their first packet's submission until the engine has finished with
/// their last. It keeps their accounts, and frees their chunks. For the sending thread.
class BurstsInFlight {
 public:
  /// With `counts_on_reap`, packets count as sent only when the engine says so.
  BurstsInFlight(ChunkPool& chunks, TxAccounts& accounts, bool counts_on_reap);

  /// The engine has taken these packets of a chunk. `is_held` if it will reap them.
  void add(std::uint32_t chunk, std::size_t first, std::size_t count, bool is_held);
  /// No more of the chunk's packets will be added.
  void end_burst(std::uint32_t chunk);
  void settle(TxEngine::Reaped reaped);
  /// For an engine that has failed or is closing.
  void settle_all() { settle({SIZE_MAX, false}); }

  bool empty() const { return oldest_ == newest_; }
  /// The chunks that the engine holds, besides `chunk`.
  std::size_t held_besides(std::uint32_t chunk) const {
    return held_chunks_ - (bursts_[chunk].held != 0 ? 1 : 0);
  }
  /// From any thread: waits until that many bursts have been counted.
  bool wait_until_counted(std::uint64_t bursts, TimePoint deadline) {
    return progress_.wait_until(deadline, [&] { return counted_ >= bursts; });
  }

 private:
  /// More than any engine holds at once.
  static constexpr std::size_t kMostRanges = 2048;

  struct Range {
    std::uint32_t chunk = 0;
    std::uint32_t first = 0;
    std::uint32_t count = 0;
  };
  struct Progress {
    std::uint32_t held = 0;
    std::uint32_t sent = 0;
    bool has_ended = false;
  };

  void count_sent(const Range& range);
  void finish(std::uint32_t chunk, bool counts, bool frees);

  ChunkPool& chunks_;
  TxAccounts& accounts_;
  const bool counts_on_reap_;
  std::vector<Progress> bursts_;  ///< By chunk.
  std::vector<Range> ranges_;     ///< A ring of those that the engine holds.
  std::uint64_t oldest_ = 0;
  std::uint64_t newest_ = 0;
  std::size_t held_chunks_ = 0;
  std::atomic<std::uint64_t> counted_{0};
  Notifier progress_;
};

}  // namespace gpuwire::detail
