#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpuwire/burst.h"
#include "gpuwire/config.h"
#include "gpuwire/error.h"
#include "gpuwire/export.h"
#include "gpuwire/reorder.h"

namespace gpuwire {

enum class Direction { both, rx, tx };

struct StreamOptions {
  /// Substitutes host memory, CPU reorder and software loopback for hardware that is absent.
  bool portable = false;
  /// A capture that feeds the receiving interface instead of its engine; "-" is standard input.
  /// Nothing is then sent or dropped, no timeout fires, and the stream ends with the file.
  std::string pcap{};
  /// Which queues to start.
  Direction direction = Direction::both;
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

  /// Sends what is queued, takes in what has arrived, delivers partial bursts and batches, and
  /// ends the workers. What was delivered can still be taken afterwards.
  void stop() noexcept;

  /// The config as it runs: after substitutions, and with only the queues that were started.
  const Config& config() const noexcept;
  /// The engine behind an interface: "udp", "loopback" or "capture".
  std::string_view engine(std::string_view interface) const;
  /// What runs in place of what the config asked for.
  const std::vector<std::string>& substitutions() const noexcept;
  /// Warnings so far. Those about the traffic appear when the input has ended.
  std::vector<std::string> warnings() const;
  /// Why a worker ended early, if one did. Its queues and stages have then ended too.
  std::optional<Error> error() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpuwire
