#pragma once

// All that the engine asks of DPDK. module/ implements it in a library of its own, which is loaded
// on first use, since DPDK's inline functions need it linked. Failures throw Error.

#include "engines/common/patterns.h"

namespace gpuwire::detail {

/// A packet in DPDK's buffers.
struct DpdkFrame {
  void* buffer = nullptr;
  std::byte* head = nullptr;
  std::byte* body = nullptr;  ///< Set if it goes on in a second buffer.
  std::uint32_t head_size = 0;
  std::uint32_t size = 0;
  std::optional<std::uint64_t> ticks;  ///< When it arrived or is to leave, by the NIC's clock.
  bool is_queues_own = false;          ///< Some virtual devices pass on the sender's buffers.
};

/// Each queue is for one thread at a time.
class DpdkPort {
 public:
  static constexpr std::size_t kHeadroom = 128;  ///< What DPDK keeps before a first buffer's data.
  static constexpr std::size_t kMostAtOnce = 256;

  struct Capabilities {
    MacAddress mac{};
    std::size_t mtu = 0;
    std::size_t rx_queues = 0;
    std::size_t tx_queues = 0;
    bool pairs_queues = false;  ///< It wants as many to send as to receive.
    bool splits = false;        ///< It receives into, and sends from, two buffers for one packet.
    bool stamps = false;
    bool schedules = false;
  };

  /// Buffers in memory that map() has taken. They go round in order, so copies of many are cheap.
  struct Slots {
    std::span<std::byte> memory;
    std::size_t stride = 0;
  };

  struct Queue {
    std::size_t buffers = 0;
    Slots heads{};   ///< Empty for DPDK's own memory.
    Slots bodies{};  ///< Empty unless packets are split.
  };

  struct Setup {
    std::vector<Queue> rx;
    std::vector<Queue> tx;
    std::size_t longest = 0;
    bool isolates = false;
    bool stamps = false;
    bool schedules = false;
  };

  virtual ~DpdkPort() = default;
  virtual const Capabilities& capabilities() const = 0;
  /// Lets the NIC reach memory, until the port is destroyed. False if it cannot.
  virtual bool map(std::span<std::byte> memory) = 0;
  /// Returns whether only the packets of rules arrive. It may change Capabilities::mtu.
  virtual bool start(const Setup& setup) = 0;
  virtual bool has_link() = 0;
  virtual std::optional<std::uint64_t> read_clock() = 0;
  /// Frames that the NIC had no buffer for, or found damaged.
  virtual std::uint64_t read_drops() = 0;

  virtual bool takes_rule(const FlowPattern& pattern, std::span<const std::uint32_t> queues) = 0;
  /// The rule lasts as long as what this returns, which is null if the port refuses it.
  virtual std::shared_ptr<void> add_rule(const FlowPattern& pattern,
                                         std::span<const std::uint32_t> queues) = 0;

  /// Keeps a receive queue's buffers allocated, even after the port has gone.
  virtual std::shared_ptr<const void> memory_of(std::size_t queue) = 0;
  /// Returns how many it has filled in. Each must be freed.
  virtual std::size_t receive(std::size_t queue, std::span<DpdkFrame> frames) = 0;
  virtual void free(std::span<void* const> buffers) = 0;

  /// Finds buffers for all of the frames, given their `size` and `head_size`, or for none.
  virtual bool claim(std::size_t queue, std::span<DpdkFrame> frames) = 0;
  /// Returns how many, from the first, the port has taken and will free.
  virtual std::size_t send(std::size_t queue, std::span<const DpdkFrame> frames) = 0;
};

struct DpdkModule {
  const char* version;  ///< Of gpuwire. The other members may differ in another.
  /// Starts DPDK, once in a process. `arguments` are the EAL's.
  void (*start)(const std::vector<std::string>& arguments);
  /// Tries each of the device's argument strings in turn.
  std::unique_ptr<DpdkPort> (*open)(const std::vector<std::string>& devargs);
};

}  // namespace gpuwire::detail
