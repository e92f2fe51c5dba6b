#pragma once

#include "transfer/transports/rdma/protocol.h"

namespace gpuwire::detail {

/// Two stretches of memory, as a NIC names them.
struct RdmaAddresses {
  std::uint64_t local = 0;
  std::uint32_t lkey = 0;
  bool is_local_on_host = false;  ///< Only then can the CPU put it inline.
  std::uint64_t remote = 0;
  std::uint32_t rkey = 0;
  std::uint32_t signal_rkey = 0;
};

/// What is still to be posted of a list of pieces.
struct UnpostedPieces {
  bool empty() const { return pieces.empty() && !signal; }
  /// Up to `most` bytes of the next piece.
  Piece take(std::uint64_t most) {
    const Piece& next = pieces.front();
    const Piece part{next.local_offset + taken, next.remote_offset + taken,
                     std::min(most, next.bytes - taken)};
    taken += part.bytes;
    if (taken == next.bytes) *this = {sides, is_write, pieces.subspan(1), signal};
    return part;
  }

  RdmaAddresses sides;
  bool is_write = false;
  std::span<const Piece> pieces;
  std::optional<Signal> signal;
  std::uint64_t taken = 0;  ///< Of the first piece.
};

/// The sending half of a queue pair. It posts work requests in chains, of which only the last asks
/// for a completion, and never more than the queues have room for.
class SendQueue {
 public:
  static constexpr std::uint64_t kReceiveId = 0;

  /// Throws Error.
  explicit SendQueue(const RdmaEndpoint& endpoint);

  ReliablePair& pair() { return pair_; }
  /// Posts what there is room for. Throws Error.
  void post(UnpostedPieces& load);
  /// Posts a message unless there is no room. Throws Error.
  bool send(std::span<const std::byte> message, std::uint32_t lkey, std::uint32_t immediate);
  /// Posts a buffer for one message. Throws Error.
  void expect(std::span<std::byte> room, std::uint32_t lkey);

  /// Work requests are counted from the start, and complete in order.
  std::uint64_t posted() const { return posted_; }
  std::uint64_t completed() const { return completed_; }
  /// Takes a successful completion of anything but expect().
  void on_completion(const ibv_wc& completion) {
    completed_ = completion.wr_id;
    --chains_;
  }

 private:
  std::size_t room() const;
  void describe_data(UnpostedPieces& load, ibv_send_wr& request);
  void describe_signal(UnpostedPieces& load, ibv_send_wr& request, std::uint64_t number);
  void post_chain(std::size_t count);

  const std::size_t most_chains_;
  ReliablePair pair_;
  const std::uint64_t most_bytes_;
  std::vector<ibv_send_wr> chain_;
  std::vector<ibv_sge> parts_;
  std::vector<std::uint64_t> signals_;  ///< A source for each work request in flight.
  MemoryKey signals_key_;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::size_t chains_ = 0;  ///< In flight.
};

}  // namespace gpuwire::detail
