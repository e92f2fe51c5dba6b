#pragma once

#include "engines/common/nic.h"
#include "engines/common/patterns.h"
#include "engines/common/verbs_memory.h"
#include "verbs/queue_pair.h"

namespace gpuwire::detail {

/// An Ethernet port of an RDMA device, and its network interface.
struct RawPort {
  RdmaPort port;
  Path interface;  ///< Its folder in sysfs.
};

/// `address` is an RDMA device's name, or any address of its network interface. Throws Error.
RawPort find_raw_port(const std::string& address);

/// What frames are steered to: a work queue if the NIC has RSS, and otherwise a queue pair.
struct RawTarget {
  VerbsPtr<ibv_wq> work_queue;
  VerbsPtr<ibv_qp> pair;
};

/// Ethernet frames through raw packet queue pairs. The kernel keeps what no rule takes.
class RawLink final : public NetworkLink {
 public:
  /// With `hears_itself`, what it sends to its own MAC address comes back. Throws Error.
  RawLink(const InterfaceConfig& interface, bool hears_itself, Diagnostics& diagnostics);

  std::unique_ptr<RxEngine> add_source(const Source& source) override;
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override;
  bool can_steer(const FlowTable& flows) const override {
    return is_exact(flows, {.rss = has_rss()});
  }
  void steer(const FlowTable& flows, const Steering& steering) override;
  void close(Diagnostics& /*notes*/) override { rules_.clear(); }

  /// Ready to receive, and to send if `wanted` has a send queue. Throws Error.
  VerbsPtr<ibv_qp> make_pair(ibv_qp_init_attr wanted) const;
  /// Ready for `depth` buffers of up to `parts` parts. Throws Error.
  RawTarget make_target(ibv_cq* completions, std::uint32_t depth, std::uint32_t parts) const;
  /// The frames that found no buffer, on any of the port's queue pairs.
  std::uint64_t read_drops() const;

  const std::string name;
  const RawPort where;
  const RdmaDevice device;
  const std::size_t mtu;
  const MacAddress mac;

 private:
  /// A queue pair that spreads frames over the work queues of its table.
  struct RssPair {
    VerbsPtr<ibv_rwq_ind_table> table;
    VerbsPtr<ibv_qp> pair;
  };

  bool has_rss() const;
  [[noreturn]] void refuse_queue(int code) const;
  ibv_qp* create_receiving_pair(ibv_qp_init_attr_ex& wanted) const;
  ibv_qp* pair_for(const std::vector<std::uint32_t>& sources);
  /// `mark` is 0 for none.
  VerbsPtr<ibv_flow> add_rule(const FlowPattern& pattern, ibv_qp* pair, std::uint32_t mark) const;

  const bool hears_itself_;
  const bool stamps_;
  Diagnostics& diagnostics_;
  /// Shared with their engines, since a queue pair cannot go before its rules.
  std::vector<std::shared_ptr<RawTarget>> sources_;
  std::map<std::vector<std::uint32_t>, RssPair> rss_pairs_;
  std::uint32_t last_mark_ = 0;
  std::map<FlowPattern, VerbsPtr<ibv_flow>> rules_;
};

/// Sets `target`, which keeps alive all that it uses. Only the first source counts the port's
/// drops.
std::unique_ptr<RxEngine> make_raw_receiver(const RawLink& link, const NetworkLink::Source& source,
                                            bool stamps, bool is_first, Diagnostics& diagnostics,
                                            std::shared_ptr<RawTarget>& target);
std::unique_ptr<TxEngine> make_raw_sender(const RawLink& link, const NetworkLink::Sink& sink);

}  // namespace gpuwire::detail
