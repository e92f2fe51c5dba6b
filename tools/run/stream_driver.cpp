#include "run/stream_driver.h"

#include "base/thread.h"
#include "config/derived.h"
#include "reorder/stage.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kLeastVerified = 3;
/// What is queued at the end is generated or replayed, so it is not worth keeping the user waiting.
constexpr Duration kTimeToSendTheRest = 1s;

}  // namespace

StreamDriver::StreamDriver(Stream& stream, const Config& config, const Workload& workload,
                           const Options& options)
    : stream_(stream), options_(options) {
  for (const BenchTx& section : workload.tx) {
    const auto& running = stream.config().interfaces;
    if (find_by(running, &InterfaceConfig::name, section.interface_name)->tx.queues.empty())
      continue;
    generators_.emplace_back(traffic_.emplace_back(section, config), stream, config);
  }
  plan_verifiers(workload, options.verify_share);
  try {
    start_consumers(workload);
    for (StreamTask* task : options.tasks) {
      generator_threads_.push_back(start_thread("gw-task", task->core(), [this, task] {
        guard([&] { task->run(); });
        ++tasks_ended_;
        changed_.notify();
      }));
    }
    for (Generator& generator : generators_) {
      generator_threads_.push_back(start_thread("gw-generate",
                                                generator.traffic().section().cpu_core,
                                                [&] { guard([&] { generator.run(); }); }));
    }
  } catch (const Error&) {
    finish();
    throw;
  }
}

void StreamDriver::plan_verifiers(const Workload& workload, double share) {
  std::map<std::string, std::vector<const Traffic*>> sources;
  for (const Traffic& traffic : traffic_) {
    if (traffic.stage()) sources[traffic.stage()->name].push_back(&traffic);
  }
  const std::uint32_t at_least =
      std::max(kLeastVerified, workload.quantize.value_or(BenchQuantize{}).verify_batches);
  for (const auto& [stage, feeding] : sources) {
    if (feeding.size() != 1 || !feeding.front()->is_predictable()) continue;
    verifiers_.try_emplace(stage, *feeding.front(), at_least, share);
  }
}

void StreamDriver::start_consumers(const Workload& workload) {
  for (const InterfaceConfig& interface : stream_.config().interfaces) {
    const auto core_for = [&](int queue) -> std::optional<int> {
      for (const BenchRx& section : workload.rx) {
        if (section.interface_name == interface.name && section.queue_id == queue)
          return section.cpu_core;
      }
      const auto* section =
          find_by(workload.messages, &BenchMessages::interface_name, interface.name);
      return section != nullptr ? section->cpu_core : std::nullopt;
    };
    for (const QueueConfig& queue : interface.rx.queues) {
      start_consumer(core_for(queue.id), [this, &bursts = stream_.rx(interface.name, queue.id)] {
        consume_bursts(bursts, Recorded::bursts);
      });
    }
    if (options_.recorder != nullptr && options_.recorded == Recorded::tap &&
        !interface.rx.queues.empty()) {
      start_consumer(
          {}, [this, &tap = stream_.tap(interface.name)] { consume_bursts(tap, Recorded::tap); });
    }
    for (const ReorderConfig& config : interface.rx.reorder_configs) {
      const auto output = options_.outputs.find(config.name);
      const auto verifier = verifiers_.find(config.name);
      const bool is_recorded =
          options_.recorder != nullptr && options_.recorded == Recorded::batches;
      if (!config.publish.empty() && !is_recorded && output == options_.outputs.end() &&
          verifier == verifiers_.end()) {
        start_consumer({},
                       [this, &stage = stream_.reorder(config.name)] { leave_to_readers(stage); });
        continue;
      }
      start_consumer(core_for(queue_of(interface.rx, config)->id),
                     [this, &stage = stream_.reorder(config.name),
                      file = output == options_.outputs.end() ? nullptr : output->second,
                      checker = verifier == verifiers_.end() ? nullptr : &verifier->second] {
                       consume_batches(stage, file, checker);
                     });
    }
  }
}

void StreamDriver::consume_bursts(RxQueue& queue, Recorded kind) {
  while (!queue.ended()) {
    std::optional<Burst> burst = queue.next(1s);
    if (burst && options_.recorder != nullptr && options_.recorded == kind)
      options_.recorder->write(std::move(*burst), Duration::max());
  }
}

void StreamDriver::consume_batches(Reorder& stage, SampleFiles* output, Verifier* verifier) {
  while (!stage.ended()) {
    std::optional<Batch> batch = stage.next(100ms);
    if (failed_) {
      if (batch && output != nullptr) output->count_unwritten(*batch);
      continue;
    }
    guard([&] {
      if (batch && output != nullptr) output->write(*batch);
      if (output != nullptr) output->update_if_due();
      if (batch && !batch->is_empty() && verifier != nullptr) verifier->offer(*batch);
    });
    if (batch && options_.recorder != nullptr && options_.recorded == Recorded::batches)
      options_.recorder->write(std::move(*batch), Duration::max());
  }
}

/// Taking batches here would start a capture before the first real reader has come.
void StreamDriver::leave_to_readers(Reorder& stage) const {
  while (!is_finishing_ && !ReorderAccess::stage(stage).output().is_drained())
    std::this_thread::sleep_for(10ms);
}

void StreamDriver::start_consumer(std::optional<int> core, std::function<void()> body) {
  consumer_threads_.push_back(start_thread("gw-consume", core, [this, body = std::move(body)] {
    body();
    ++consumers_ended_;
    changed_.notify();
  }));
}

void StreamDriver::guard(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& exception) {
    diagnostics_.fail(as_error(exception));
    failed_ = true;
    changed_.notify();
  }
}

bool StreamDriver::wait_until(TimePoint deadline) {
  return changed_.wait_until(deadline, [&] {
    return failed_ || stream_.error() ||
           (options_.recorder != nullptr && options_.recorder->error()) ||
           (!options_.tasks.empty() && tasks_ended_ == options_.tasks.size()) ||
           (!consumer_threads_.empty() && consumers_ended_ == consumer_threads_.size());
  });
}

void StreamDriver::finish() {
  for (Generator& generator : generators_) generator.stop();
  for (StreamTask* task : options_.tasks) task->stop();
  generator_threads_.clear();
  stream_.stop(kTimeToSendTheRest);
  is_finishing_ = true;
  consumer_threads_.clear();
}

std::optional<Error> StreamDriver::error() const {
  return failed_ ? diagnostics_.error() : stream_.error();
}

const Verifier* StreamDriver::verifier(const std::string& stage) const {
  const auto found = verifiers_.find(stage);
  return found == verifiers_.end() ? nullptr : &found->second;
}

}  // namespace gpuwire::detail
