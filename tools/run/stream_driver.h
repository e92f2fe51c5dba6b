#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <thread>

#include "base/notifier.h"
#include "config/workload.h"
#include "gpuwire/recorder.h"
#include "record/sample_files.h"
#include "run/stream_task.h"
#include "traffic/generator.h"
#include "traffic/verifier.h"

namespace gpuwire::detail {

/// Acts as the application of a stream: a thread for each generator, task, receive queue and stage.
class StreamDriver {
 public:
  enum class Recorded { tap, bursts, batches };
  struct Options {
    /// By stage name. They must outlive it.
    std::map<std::string, SampleFiles*> outputs;
    /// The part of a consumer's time that may go to checking generated data.
    double verify_share = 0.5;
    /// These must outlive it too.
    std::vector<StreamTask*> tasks{};
    Recorder* recorder = nullptr;
    Recorded recorded = Recorded::tap;
  };

  /// Starts at once. `config` is the one that `stream` was made from.
  StreamDriver(Stream& stream, const Config& config, const Workload& workload,
               const Options& options);
  StreamDriver(const StreamDriver&) = delete;
  StreamDriver& operator=(const StreamDriver&) = delete;
  ~StreamDriver() { finish(); }

  /// Returns true as soon as something has failed, the input has ended, or the tasks are done.
  bool wait_until(TimePoint deadline);
  /// Stops the generators, then the stream, and takes all that it still delivers.
  void finish();

  std::optional<Error> error() const;

  // To read after finish().
  const std::deque<Generator>& generators() const { return generators_; }
  /// Null unless the stage's data was generated here and can be predicted.
  const Verifier* verifier(const std::string& stage) const;

 private:
  void plan_verifiers(const Workload& workload, double share);
  void start_consumers(const Workload& workload);
  void consume_bursts(RxQueue& queue, Recorded kind);
  void consume_batches(Reorder& stage, SampleFiles* output, Verifier* verifier);
  void leave_to_readers(Reorder& stage) const;
  void start_consumer(std::optional<int> core, std::function<void()> body);
  void guard(const std::function<void()>& body);

  Stream& stream_;
  Options options_;
  Diagnostics diagnostics_;
  std::deque<Traffic> traffic_;
  std::deque<Generator> generators_;
  std::map<std::string, Verifier> verifiers_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> is_finishing_{false};
  std::atomic<std::size_t> consumers_ended_{0};
  std::atomic<std::size_t> tasks_ended_{0};
  Notifier changed_;
  std::vector<std::jthread> generator_threads_;
  std::vector<std::jthread> consumer_threads_;
};

}  // namespace gpuwire::detail
