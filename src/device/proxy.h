#pragma once

#include <vector>

#include "base/clock.h"
#include "gpuwire/device/channel.h"
#include "gpuwire/transfer.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// Takes the writes that kernels queue, and makes a request of all that are waiting, up to the next
/// signal. A request with a signal starts only when every earlier one is done.
class Proxy {
 public:
  static constexpr std::size_t kFlights = 2;

  /// `scratch` is the local side of `inline_session`, with 8 bytes for each entry of each flight.
  Proxy(const Session& session, const Session& inline_session, std::byte* scratch, int gpu,
        std::size_t size);

  /// Fills in the queue's host side.
  void describe(device::Channel& channel) const;
  /// Carries what is ready. Empty if nothing is ready or in flight.
  std::optional<TransferStatus> drain();

 private:
  struct Entry {
    std::uint64_t source;
    Piece piece;
    std::optional<Signal> signal;
  };

  struct Batch {
    bool is_inline = false;
    std::uint64_t bytes = 0;
    std::optional<Signal> signal;
  };
  struct PendingRequest {
    Request request;
    Request inline_request;
    Request* used = nullptr;
    std::uint64_t end = 0;  ///< The ticket after its last.
  };

  /// Tells the kernels of the flights that are done.
  TransferStatus retire(Duration timeout);
  /// Moves entries to `pieces_`.
  Batch gather();
  std::uint64_t& word_of(std::uint64_t ticket, unsigned word) const;
  std::uint64_t load(unsigned word) const;
  std::optional<Entry> peek();

  const std::size_t size_;
  const unsigned size_bits_;
  Buffer memory_;  ///< The entries, then the count of those done.
  std::byte* scratch_;
  std::vector<PendingRequest> pending_requests_;
  std::uint64_t started_ = 0;
  std::uint64_t retired_ = 0;
  std::vector<Piece> pieces_;
  std::uint64_t head_ = 0;
  std::uint64_t rung_ = 0;
};

}  // namespace gpuwire::detail
