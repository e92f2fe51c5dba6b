#pragma once

#include <deque>
#include <mutex>

#include "engines/common/nic.h"
#include "engines/dpdk/port.h"

namespace gpuwire::detail {

/// A DPDK port. Its queues are fixed at the start; later ones of the stream share them.
class DpdkLink final : public NetworkLink {
 public:
  /// What a send queue may give the NIC besides DPDK's own buffers.
  struct SendMemory {
    std::optional<int> gpu;     ///< Set if the queue's bodies are on that GPU.
    std::span<DpdkLoan> loans;  ///< Empty unless the NIC can reach the sink's memory.
  };

  /// Throws Error.
  DpdkLink(const PortSpec& given, Diagnostics& diagnostics);

  std::unique_ptr<RxEngine> add_source(const Source& source) override;
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override;
  bool can_steer(const FlowTable& flows) const override;
  void steer(const FlowTable& flows, const Steering& steering) override;
  void close(Diagnostics& /*notes*/) override { rules_.clear(); }

  DpdkPort& port() const { return *port_; }
  const DpdkPort::Setup& setup() const { return setup_; }
  /// Receive queues from this one on have no source of their own, so the first serves them.
  std::size_t sources() const { return sources_; }
  /// Of the NIC's clock.
  double ticks_per_ns() const { return ticks_per_ns_; }

  const PortSpec spec;

 private:
  /// Memory for `count` buffers that the NIC can reach, or none.
  DpdkPort::Slots map_slots(std::size_t count, std::size_t stride, const Placement& placement);
  bool map(std::span<std::byte> memory, std::optional<int> gpu);
  void plan_rx_queue(const Source& source);
  bool plan_split(const Source& source, DpdkPort::Queue& queue, RxEngine::Traits& traits);
  void plan_whole(const Source& source, DpdkPort::Queue& queue, RxEngine::Traits& traits);
  bool plan_scatter(const ScatterRequest& request, DpdkPort::Queue& queue,
                    RxEngine::Traits& traits);
  void plan_tx_queue();
  std::span<DpdkLoan> map_sink(const Sink& sink);
  void find_clock_rate();

  Diagnostics& diagnostics_;
  // These come before the port, which must go first.
  std::vector<std::shared_ptr<const void>> mapped_;
  std::deque<std::vector<DpdkLoan>> loans_;
  std::unique_ptr<DpdkPort> port_;
  DpdkPort::Setup setup_;
  std::vector<RxEngine::Traits> rx_traits_;
  std::vector<std::mutex> tx_turns_;
  bool is_isolated_ = false;
  double ticks_per_ns_ = 0;  ///< 0 if it is unknown.
  std::size_t sources_ = 0;
  std::size_t sinks_ = 0;
  bool has_started_ = false;
  std::map<FlowPattern, std::shared_ptr<void>> rules_;
  std::uint32_t last_mark_ = 0;
};

std::unique_ptr<RxEngine> make_dpdk_receiver(const DpdkLink& link, std::size_t queue,
                                             const RxEngine::Traits& traits);
/// `turn` is held while it sends, for send queues that outnumber the port's.
std::unique_ptr<TxEngine> make_dpdk_sender(const DpdkLink& link, std::size_t queue,
                                           const DpdkLink::SendMemory& memory, std::mutex& turn);

}  // namespace gpuwire::detail
