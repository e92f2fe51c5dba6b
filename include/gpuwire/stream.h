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

enum class Direction { both, rx, tx };

/// Memory of the caller's, such as a tensor, that a region uses instead of allocating.
struct RegionMemory {
  std::span<std::byte> bytes;
  /// Kept until the stream and its last burst and batch have gone. Without one, the caller must
  /// keep the memory for that long.
  std::shared_ptr<const void> owner{};
};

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
  /// By a region's name. docs/library.md says how large it must be.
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
  RemoteMemory remote;          ///< What to tell them.
};

/// One of a stream's counters, in the form that metrics exporters take.
struct CounterSample {
  std::string name;  ///< Such as "rx_packets". docs/recording.md lists them.
  std::string description;
  std::map<std::string, std::string> labels;
  std::uint64_t value = 0;
};

/// The queues, workers and reorder stages of one config. It runs from construction until stop().
class GPUWIRE_API Stream {
 public:
  explicit Stream(const Config& config, const StreamOptions& options = {});
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// These throw Error for an unknown name. The references last as long as the stream.
  Reorder& reorder(std::string_view name);
  RxQueue& rx(std::string_view interface, int queue = 0);
  TxQueue& tx(std::string_view interface, int queue = 0);

  /// With StreamOptions::tap, a copy of each packet that the interface's queues and stages get, in
  /// host memory and with any VLAN tag or tunnel still on. A slow reader loses only copies.
  RxQueue& tap(std::string_view interface);

  // Changes while traffic runs. Each has taken effect when it returns, and the other flows lose
  // nothing. One that would leave an invalid config throws Error and changes nothing. They alter
  // what config() and substitutions() refer to, so no other thread may be reading those.

  void add_region(const MemoryRegionConfig& region);
  /// No queue may be using it. Its memory goes once the last burst in it has.
  void remove_region(std::string_view name);
  RxQueue& add_rx_queue(std::string_view interface, const QueueConfig& queue);
  /// No flow may lead to it. It ends as at stop(), and starts again if its id is added again.
  void remove_rx_queue(std::string_view interface, int queue);
  TxQueue& add_tx_queue(std::string_view interface, const QueueConfig& queue);
  void remove_tx_queue(std::string_view interface, int queue);
  /// It is matched after the flows that are there already.
  void add_rx_flow(std::string_view interface, const FlowConfig& flow);
  /// It must not feed a reorder stage.
  void remove_rx_flow(std::string_view interface, std::uint32_t flow);
  void add_tx_flow(std::string_view interface, const FlowConfig& flow);
  void remove_tx_flow(std::string_view interface, std::uint32_t flow);

  /// Allocates all of a region's buffers in one piece, apart from any queue's, for the peers of a
  /// RoCE interface to read or write as its `access` allows. Throws Error.
  ExposedMemory expose(std::string_view interface, std::string_view region);

  /// As setsockopt(2), on each of the interface's sockets, present and future. Throws Error.
  void set_socket_option(std::string_view interface, int level, int option,
                         std::span<const std::byte> value);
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
