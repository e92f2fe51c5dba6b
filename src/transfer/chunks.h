#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Cuts a request into runs of equal bytes, and counts them back in.
class Chunks {
 public:
  /// `ways` is the number of channels or workers.
  Chunks(RequestData& work, unsigned ways, const TransferOptions& options)
      : work_(work),
        chunks_(std::min(ways, options.max_chunks)),
        least_bytes_(options.chunk_bytes) {}

  const RequestData& work() const { return work_; }
  unsigned most() const { return static_cast<unsigned>(chunks_.size()); }

  /// Returns how many there are. A request with a signal stays whole, to keep that last.
  unsigned cut() {
    const std::uint64_t wanted = work_.signal || work_.stays_whole ? 1 : work_.bytes / least_bytes_;
    const auto count = static_cast<unsigned>(std::clamp<std::uint64_t>(wanted, 1, most()));
    status_.store(TransferStatus::done, std::memory_order_relaxed);
    left_.store(count, std::memory_order_relaxed);
    Cursor rest = work_.cursor();
    for (unsigned i = 0; i + 1 < count; ++i) chunks_[i] = rest.split(work_.bytes / count);
    chunks_[count - 1] = rest;
    return count;
  }

  const Cursor& operator[](unsigned index) const { return chunks_[index]; }

  bool is_cancelled() const { return work_.is_cancelled(); }

  /// From any thread. The last call ends the request.
  void complete(TransferStatus status) {
    if (status != TransferStatus::done) status_.store(status, std::memory_order_relaxed);
    // acq_rel carries every chunk's data and status to the thread of the last.
    if (left_.fetch_sub(1, std::memory_order_acq_rel) == 1)
      work_.complete(status_.load(std::memory_order_relaxed));
  }

 private:
  RequestData& work_;
  std::vector<Cursor> chunks_;
  const std::uint64_t least_bytes_;
  std::atomic<unsigned> left_{0};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
