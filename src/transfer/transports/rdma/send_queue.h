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

/// A route as a SendQueue sees it.
class AddressedRoute : public Route {
 public:
  std::vector<RdmaAddresses> addresses;  ///< For each of its paths.
};

/// What is still to be posted of a chunk.
struct UnpostedPieces {
  bool empty() const { return pieces.empty() && !signal; }
  const RdmaAddresses& addresses_of(const RegistrationPair* pair) const {
    return route_of<AddressedRoute>(pair).addresses[path];
  }

  Cursor pieces;
  std::size_t path = 0;
  bool is_write = false;
  std::optional<Signal> signal;
  const RegistrationPair* signal_pair = nullptr;
};

/// The sending half of a queue pair. It posts work requests in chains, of which only the last asks
/// for a completion, and never more than the queues have room for.
class SendQueue {
 public:
  /// Throws Error.
  explicit SendQueue(const RdmaEndpoint& endpoint);

  ReliablePair& pair() { return pair_; }
  /// Posts what there is room for. Throws Error.
  void post(UnpostedPieces& load);

  /// Work requests are counted from the start, and complete in order.
  std::uint64_t posted() const { return posted_; }
  std::uint64_t completed() const { return completed_; }
  /// Takes a successful completion.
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
