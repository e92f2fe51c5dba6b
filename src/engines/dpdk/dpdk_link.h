#pragma once

#include <mutex>

#include "engines/common/nic.h"
#include "engines/dpdk/port.h"

namespace gpuwire::detail {

/// A DPDK port. Its queues are fixed at the start; later ones of the stream share them.
class DpdkLink final : public NetworkLink {
 public:
  /// The memory of a queue whose packets are split between the host and a GPU.
  struct Split {
    int gpu;
    std::uint32_t head_bytes;
    Buffer heads;
    Buffer bodies;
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
  /// Fills in the slots of a queue, and returns their memory, if the NIC can reach that GPU.
  const Split* try_split(int gpu, std::uint32_t head_bytes, bool maps_heads,
                         DpdkPort::Queue& queue);
  void measure_clock();

  Diagnostics& diagnostics_;
  std::vector<std::unique_ptr<Split>> splits_;  ///< Before the port, which must go first.
  std::unique_ptr<DpdkPort> port_;
  DpdkPort::Setup setup_;
  std::vector<const Split*> rx_splits_;
  std::vector<const Split*> tx_splits_;
  std::vector<std::mutex> tx_turns_;
  bool is_isolated_ = false;
  double ticks_per_ns_ = 0;  ///< 0 if the clock cannot be read.
  std::size_t sources_ = 0;
  std::size_t sinks_ = 0;
  bool has_started_ = false;
  std::map<FlowPattern, std::shared_ptr<void>> rules_;
};

/// `split` is null unless the queue's packets are.
std::unique_ptr<RxEngine> make_dpdk_receiver(const DpdkLink& link, std::size_t queue,
                                             const DpdkLink::Split* split);
/// `turn` is held while it sends, for send queues that outnumber the port's.
std::unique_ptr<TxEngine> make_dpdk_sender(const DpdkLink& link, std::size_t queue,
                                           const DpdkLink::Split* split, std::mutex& turn);

}  // namespace gpuwire::detail
