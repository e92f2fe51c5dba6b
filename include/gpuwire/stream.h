#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpuwire/burst.h"
#include "gpuwire/config.h"
#include "gpuwire/error.h"
#include "gpuwire/export.h"
#include "gpuwire/packet_source.h"
#include "gpuwire/reorder.h"

namespace gpuwire {

/// Which of a config's queues to start: all, the receiving ones or the sending ones.
enum class Direction { both, rx, tx };

/// Memory of the caller's, such as a tensor, that a region uses instead of allocating. If only one
/// stage uses the region, its buffers lie one after another from the start. roce, dpdk and ibverbs
/// cut a receive queue's memory into buffers as large as the MTU, and direct placement needs room
/// for its extra buffers.
struct RegionMemory {
  /// Of the region's kind, at a multiple of 16 bytes. It holds `num_bufs` × `buf_size`, with
  /// `buf_size` rounded up to a multiple of 16 for packets and of 256 for batches. Host memory is
  /// pinned if a GPU needs it.
  std::span<std::byte> bytes;
  /// Kept until the stream and its last burst and batch have gone. Without one, the caller must
  /// keep the memory for that long.
  std::shared_ptr<const void> owner{};
};

/// How a Stream departs from its config.
struct StreamOptions {
  /// Substitutes host memory, CPU reorder and software loopback for hardware that is absent.
  bool portable = false;
  /// A capture that feeds the receiving interface instead of its engine; "-" is standard input.
  /// Nothing is then sent or dropped, no timeout fires, and the stream ends with the file.
  std::string pcap{};
  /// Which queues to start.
  Direction direction = Direction::both;
  /// The names of the interfaces to start; empty for all.
  std::vector<std::string> interfaces{};
  /// Copies what the queues receive to Stream::tap(), for recording.
  bool tap = false;
  /// By an interface's name, sources that take the place of its engine: one for each of its receive
  /// queues, in their order.
  std::map<std::string, std::vector<std::shared_ptr<PacketSource>>> sources{};
  /// Memory of the caller's, by the name of the region that is to use it.
  std::map<std::string, RegionMemory> memory{};
  /// Gets each warning within a second of its cause. While a cause lasts, the warning comes again
  /// with its new numbers at most every five seconds, and once more at the end.
  WarningHandler on_warning{};
  /// A CUDA stream for the kernels of the reorder stages, in place of their own. One of a green
  /// context gives them multiprocessors that the application's kernels do not use. It must be of
  /// the stages' GPU, and outlive the Stream.
  std::optional<CudaStream> cuda_stream{};
};

/// Memory that RoCE peers use without this side's help.
struct ExposedMemory {
  std::span<std::byte> memory;  ///< Of the region's kind. It lasts as long as the stream.
  RemoteMemory remote;          ///< The address and key that a peer needs to reach this memory.
};

/// One of a stream's counters, in the form that metrics exporters take.
struct CounterSample {
  std::string name;         ///< Such as "rx_packets". docs/recording.md lists them.
  std::string description;  ///< One line, for an exporter's help text.
  std::map<std::string, std::string> labels;  ///< Such as the interface and the queue.
  std::uint64_t value = 0;
};

/// The queues, workers and reorder stages of one config. It runs from construction until stop(),
/// and a process may have several. One thread at a time may change or stop it. Any thread may use
/// its queues and stages, and call warnings() and error().
class GPUWIRE_API Stream {
 public:
  /// Copies the config, validates it, allocates its regions and starts its threads. Throws Error.
  explicit Stream(const Config& config, const StreamOptions& options = {});
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  /// Calls stop(). Batches and bursts that the application holds stay valid.
  ~Stream();

  /// The stage of that name, which lasts as long as the stream. Throws Error for an unknown name.
  Reorder& reorder(std::string_view name);
  /// That receive queue, which lasts as long as the stream. Throws Error if there is none.
  RxQueue& rx(std::string_view interface, int queue = 0);
  /// That send queue, which lasts as long as the stream. Throws Error if there is none.
  TxQueue& tx(std::string_view interface, int queue = 0);

  /// With StreamOptions::tap, a copy of each packet that the interface's queues and stages get, in
  /// host memory and with any VLAN tag or tunnel still on. A slow reader loses only copies.
  RxQueue& tap(std::string_view interface);

  // Changes while traffic runs. Each has taken effect when it returns, and the other flows lose
  // nothing. One that would leave an invalid config throws Error and changes nothing. They alter
  // what config() and substitutions() refer to, so no other thread may be reading those.

  /// Adds a region for later queues to use.
  void add_region(const MemoryRegionConfig& region);
  /// Removes a region that no queue is using. Its memory goes once the last burst in it has.
  void remove_region(std::string_view name);
  /// Starts a receive queue, which lasts as long as the stream.
  RxQueue& add_rx_queue(std::string_view interface, const QueueConfig& queue);
  /// Ends a receive queue to which no flow leads, as stop() would. It starts again if its id is
  /// added again.
  void remove_rx_queue(std::string_view interface, int queue);
  /// Starts a send queue, which lasts as long as the stream.
  TxQueue& add_tx_queue(std::string_view interface, const QueueConfig& queue);
  /// Ends a send queue.
  void remove_tx_queue(std::string_view interface, int queue);
  /// Adds a flow, which is matched after those that are there already. Packets that arrive during a
  /// change may overtake one another.
  void add_rx_flow(std::string_view interface, const FlowConfig& flow);
  /// Removes a flow that feeds no reorder stage.
  void remove_rx_flow(std::string_view interface, std::uint32_t flow);
  /// Adds a flow that puts tags or tunnel headers on the packets that it matches.
  void add_tx_flow(std::string_view interface, const FlowConfig& flow);
  /// Removes a sending flow.
  void remove_tx_flow(std::string_view interface, std::uint32_t flow);

  /// Allocates all of a region's buffers in one piece, apart from any queue's, for the peers of a
  /// RoCE interface to read or write as its `access` allows. Throws Error.
  ExposedMemory expose(std::string_view interface, std::string_view region);

  /// As setsockopt(2), on each of the interface's sockets, present and future. Throws Error.
  void set_socket_option(std::string_view interface, int level, int option,
                         std::span<const std::byte> value);
  /// Sets a socket option whose value is an int. Throws Error.
  void set_socket_option(std::string_view interface, int level, int option, int value);
  /// As getsockopt(2) for an int, on its first socket. Throws Error.
  int socket_option(std::string_view interface, int level, int option) const;

  /// Sends what is queued, takes in what has arrived, delivers partial bursts and batches, and
  /// ends the workers. What was delivered can still be taken afterwards. The destructor calls it.
  ///
  /// Sending goes on for as long as packets keep leaving, or until `send_timeout` has passed. A TCP
  /// or RoCE peer may pause for 20 s. Whatever is left counts as unsent, and causes a warning.
  void stop(std::chrono::nanoseconds send_timeout = std::chrono::nanoseconds::max()) noexcept;

  /// The config as it runs: after substitutions, and with only the queues that were started.
  const Config& config() const noexcept;
  /// The engine behind an interface, as docs/engines.md names it, or "none" if it was not started.
  std::string_view engine(std::string_view interface) const;
  /// What stamps the packets that an interface receives. A single packet may have a lesser source.
  TimeSource time_source(std::string_view interface) const;
  /// Every counter of the running queues and stages. No value ever falls.
  std::vector<CounterSample> counters() const;
  /// What runs in place of what the config asked for.
  const std::vector<std::string>& substitutions() const noexcept;
  /// The warnings that hold at present, each with its latest numbers.
  std::vector<std::string> warnings() const;
  /// Why a worker ended early, if one did. Its queues and stages have then ended too.
  std::optional<Error> error() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpuwire
