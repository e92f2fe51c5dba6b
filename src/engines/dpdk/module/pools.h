#pragma once

#include <rte_ethdev.h>

#include "engines/dpdk/port.h"

namespace gpuwire::detail {

/// The mbuf pools of one queue. Failures throw Error.
class QueuePools {
 public:
  QueuePools(const DpdkPort::Queue& queue, std::size_t longest, int node);

  rte_mempool* heads() const { return heads_.get(); }
  /// Null unless packets are split.
  rte_mempool* bodies() const { return bodies_.get(); }
  std::shared_ptr<const void> share_heads() const { return heads_; }
  /// The segments of a received packet. Empty for one.
  std::vector<rte_eth_rxseg> segments() const;

  /// Gives a body to a split packet that is too short to have one, if bodies have room for their
  /// heads. False if there is none left.
  bool add_missing_body(rte_mbuf* head) const;

  // For a queue that scatters. The driver takes bodies from their pool in order, so the pool holds
  // just those that have been posted.
  bool scatters() const { return !queue_.batches.empty(); }
  bool has_spare_body() const { return !spare_bodies_.empty(); }
  void post_body(std::byte* slot);
  /// Takes a packet's body out of its chain, if it has one from here.
  void recover_body(rte_mbuf* head);

 private:
  using Pool = std::shared_ptr<rte_mempool>;

  void make_scattering_bodies(int node);

  const DpdkPort::Queue queue_;
  const std::size_t longest_;
  Pool heads_;
  Pool bodies_;
  std::vector<rte_mbuf*> spare_bodies_;
};

/// Gives the calling thread a core id, without which it gets no mempool cache.
void register_thread();

}  // namespace gpuwire::detail
