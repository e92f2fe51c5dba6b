#pragma once

#include <deque>
#include <functional>

#include "config/load.h"
#include "plugin/command.h"
#include "plugin/ring.h"
#include "traffic/generator.h"

namespace gpuwire::detail {

/// The stream of a plug-in's workload. The plug-in gets the queues that it needs. The other
/// direction is driven from here: by bench_tx's generators, or by threads that discard.
class WorkloadStream {
 public:
  /// Nothing flows yet. Throws Error.
  WorkloadStream(const PluginOptions& options, std::uint64_t queues, std::optional<int> gpu,
                 Report& report);
  ~WorkloadStream();

  void describe(gpuwire_settings& settings) const;
  void start();
  /// Stops the senders, then the stream, and lets the plug-in take all that
  /// was received. So its counts can equal the engine's exactly.
  void drain(const std::function<bool()>& gives_up);
  /// Adds the accounts, and returns their lines.
  std::vector<std::string> finish(double seconds, Report& report);

 private:
  Document document_;
  Stream stream_;
  Diagnostics diagnostics_;
  std::deque<Traffic> traffic_;
  std::deque<Generator> generators_;
  std::vector<RxQueue*> discarded_;
  std::deque<Ring> rx_;
  std::deque<Ring> tx_;
  std::vector<TxQueue*> filled_;
  Buffer views_;
  std::vector<std::jthread> generating_;
  std::vector<std::jthread> discarding_;
};

}  // namespace gpuwire::detail
