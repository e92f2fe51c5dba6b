#pragma once

#include <cmath>

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Cuts a request into runs of equal bytes, and counts them back in.
class Chunks {
 public:
  /// `ways` is the number of channels or workers.
  Chunks(RequestData& work, std::size_t max_pieces, unsigned ways, const TransferOptions& options)
      : work_(work),
        most_(std::min(ways, options.max_chunks)),
        least_bytes_(options.chunk_bytes),
        chunks_(most_) {
    if (most_ > 1) pieces_.reserve(max_pieces + most_);
  }

  const RequestData& work() const { return work_; }
  unsigned most() const { return most_; }

  /// Returns how many there are. A request with a signal stays whole, to keep that last.
  unsigned cut() {
    const auto ways = static_cast<unsigned>(std::ceil(most_ * work_.share));
    const auto count = static_cast<unsigned>(
        work_.signal ? 1
                     : std::clamp<std::uint64_t>(work_.bytes / least_bytes_, 1,
                                                 std::clamp(ways, 1U, most_)));
    status_.store(TransferStatus::done, std::memory_order_relaxed);
    left_.store(count, std::memory_order_relaxed);
    chunks_[0] = work_.pieces;
    if (count == 1) return count;

    pieces_.clear();
    auto next = work_.pieces.begin();
    Piece rest;
    for (unsigned i = 0; i < count; ++i) {
      const std::size_t first = pieces_.size();
      std::uint64_t room = work_.bytes / count + (i + 1 == count ? work_.bytes % count : 0);
      while (room > 0) {
        if (rest.bytes == 0) rest = *next++;
        const std::uint64_t taken = std::min(room, rest.bytes);
        pieces_.push_back({rest.local_offset, rest.remote_offset, taken});
        rest = {rest.local_offset + taken, rest.remote_offset + taken, rest.bytes - taken};
        room -= taken;
      }
      chunks_[i] = std::span(pieces_).subspan(first);
    }
    return count;
  }

  std::span<const Piece> operator[](unsigned index) const { return chunks_[index]; }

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
  const unsigned most_;
  const std::uint64_t least_bytes_;
  std::vector<Piece> pieces_;
  std::vector<std::span<const Piece>> chunks_;
  std::atomic<unsigned> left_{0};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
