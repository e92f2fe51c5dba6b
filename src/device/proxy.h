#pragma once

#include <vector>

#include "gpuwire/device/channel.h"
#include "gpuwire/transfer.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// Takes the writes that kernels queue, and makes requests of them. It keeps one in flight, which
/// is what orders signals; whatever queues meanwhile goes in the next as a batch.
class Proxy {
 public:
  /// `scratch` is the local side of `inline_session`, with 8 bytes for each entry.
  Proxy(const Session& session, const Session& inline_session, std::byte* scratch, int gpu,
        std::size_t size);

  /// Fills in the queue's host side.
  void describe(device::Channel& channel) const;
  /// Carries what is ready. Empty if nothing was.
  std::optional<TransferStatus> drain();

 private:
  struct Entry {
    std::uint64_t source;
    Piece piece;
    std::optional<Signal> signal;
  };

  std::uint64_t load(unsigned word) const;
  std::optional<Entry> peek();

  const std::size_t size_;
  const unsigned size_bits_;
  Buffer memory_;  ///< The entries, then the count of those done.
  std::byte* scratch_;
  Request request_;
  Request inline_request_;
  std::vector<Piece> pieces_;
  std::uint64_t head_ = 0;
  std::uint64_t rung_ = 0;
};

}  // namespace gpuwire::detail
