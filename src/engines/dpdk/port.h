#pragma once

// All that the engine asks of DPDK. module/ implements it in a library of its own, which is loaded
// on first use, since DPDK's inline functions need it linked. Failures throw Error.

#include <atomic>

#include "engines/common/patterns.h"
#include "packet/checksum.h"

namespace gpuwire::detail {

/// A packet in DPDK's buffers.
struct DpdkFrame {
  void* buffer = nullptr;
  std::byte* head = nullptr;
  std::byte* body = nullptr;  ///< Set if it goes on in a second buffer.
  std::byte* tail = nullptr;  ///< And in a third, on a queue that scatters.
  std::uint32_t head_size = 0;
  std::uint32_t size = 0;
  std::uint32_t mark = 0;              ///< Of the rule that took it.
  std::optional<std::uint64_t> ticks;  ///< When it arrived or is to leave, by the NIC's clock.
  bool is_queues_own = false;          ///< Some virtual devices pass on the sender's buffers.
  ChecksumReport checksums = ChecksumReport::unchecked;
};

/// Packets that are sent from the stream's own memory. It must outlast the port.
struct DpdkLoan {
  alignas(8) std::array<std::byte, 32> shared_info{};
  std::atomic<bool> is_returned{true};  ///< The driver has freed them all.
  std::size_t packets = 0;
};

/// Each queue is for one thread at a time.
class DpdkPort {
 public:
  static constexpr std::size_t kHeadroom = 128;  ///< What DPDK keeps before a first buffer's data.
  static constexpr std::size_t kMostAtOnce = 256;
  /// mlx5 registers only the pages in which a buffer starts, so no buffer may be longer than a
  /// page, and a pool must end where one does.
  static constexpr std::size_t kPageBytes = 65536;
  /// How many of a pool's buffers each thread keeps at hand, and what a pool needs on top for that.
  static constexpr std::size_t kCacheSize = 128;
  static constexpr std::size_t kCacheReserve = 4 * kCacheSize;

  struct Capabilities {
    MacAddress mac{};
    std::size_t mtu = 0;
    std::size_t rx_queues = 0;
    std::size_t tx_queues = 0;
    bool pairs_queues = false;    ///< It wants as many to send as to receive.
    bool splits = false;          ///< It receives into, and sends from, two buffers for one packet.
    bool offsets_bodies = false;  ///< It can leave room before the second of those.
    bool scatters = false;        ///< It receives into three.
    bool passes_buffers = false;  ///< What it receives is in the sender's buffers.
    bool stamps = false;
    bool schedules = false;
  };

  /// Buffers in memory that map() has taken.
  struct Slots {
    std::span<std::byte> memory;
    std::size_t stride = 0;
  };

  struct Queue {
    std::size_t buffers = 0;
    std::size_t ring = 0;     ///< Descriptors.
    Slots heads{};            ///< Empty for DPDK's own memory.
    Slots bodies{};           ///< Empty unless packets are split.
    std::uint32_t split = 0;  ///< The bytes of a received packet that go to its head.
    std::uint32_t room_before_body = 0;
    /// Its buffers go round in order and through no cache, so that packets form runs and copies of
    /// many are cheap.
    bool keeps_order = false;
    /// If not empty, a body is `body_bytes` long and lies where post_body() says, which may be
    /// here.
    std::span<std::byte> batches{};
    std::uint32_t body_bytes = 0;
    std::size_t own_bodies = 0;
  };

  struct Setup {
    std::vector<Queue> rx;
    std::vector<Queue> tx;
    std::size_t longest = 0;
    bool keeps_mtu = false;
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
  /// A `mark` of 0 is none.
  virtual std::shared_ptr<void> add_rule(const FlowPattern& pattern,
                                         std::span<const std::uint32_t> queues,
                                         std::uint32_t mark) = 0;

  /// Keeps a receive queue's buffers allocated, even after the port has gone.
  virtual std::shared_ptr<const void> memory_of(std::size_t queue) = 0;
  /// Returns how many it has filled in. Each must be freed.
  virtual std::size_t receive(std::size_t queue, std::span<DpdkFrame> frames) = 0;
  virtual void free(std::span<void* const> buffers) = 0;
  /// For a queue with `batches`, which starts with `ring` + kMostAtOnce bodies posted. Whether
  /// there is another to post.
  virtual bool has_spare_body(std::size_t queue) const = 0;
  /// Posts it, at `slot` or if that is null in its own memory.
  virtual void post_body(std::size_t queue, std::byte* slot) = 0;

  /// Finds buffers for all of the frames, given their `size` and `head_size`, or for none. With
  /// a `loan`, each frame's `body` is given, in mapped memory, and its `head_size` may be 0.
  virtual bool take_frames(std::size_t queue, std::span<DpdkFrame> frames, DpdkLoan* loan) = 0;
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
