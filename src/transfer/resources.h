#pragma once

#include <mutex>

#include "base/event_loop.h"
#include "base/notifier.h"
#include "base/thread.h"
#include "gpuwire/transfer.h"
#include "memory/shared_memory.h"
#include "transfer/completion_flag.h"

namespace gpuwire::detail {

/// Threads that move data, and take work in turn.
class WorkerPool {
 public:
  WorkerPool(const std::string& name, unsigned count, Duration spin) {
    for (unsigned i = 0; i < count; ++i)
      loops_.push_back(std::make_unique<EventLoop>(name + std::to_string(i), spin));
  }

  unsigned size() const { return static_cast<unsigned>(loops_.size()); }
  EventLoop& front() const { return *loops_.front(); }
  EventLoop& next() { return *loops_[turn_.fetch_add(1, std::memory_order_relaxed) % size()]; }

  void stop() {
    for (const auto& loop : loops_) loop->stop();
  }

 private:
  std::vector<std::unique_ptr<EventLoop>> loops_;
  std::atomic<unsigned> turn_{0};
};

/// The threads and pools of one engine, which outlive all else in it.
class Resources {
 public:
  explicit Resources(TransferOptions given)
      : options(std::move(given)), workers("gw-xfer", options.workers, options.spin) {}

  /// Ends the threads, each before those that it hands work to.
  void stop() {
    control.stop();
    blocking_loop.call([] {});
    workers.stop();
    if (block_workers_) block_workers_->stop();
    blocking_loop.stop();
    control.stop();
  }

  /// For the requests of a RemoteEngine, at either end. They start on first use. Throws Error.
  WorkerPool& block_workers() {
    const std::scoped_lock lock(starting_);
    if (!block_workers_) {
      block_workers_.emplace(
          "gw-block", options.block_workers != 0 ? options.block_workers : usual_block_workers(),
          options.spin);
    }
    return *block_workers_;
  }

  void warn(const std::string& warning) const {
    if (options.on_warning) options.on_warning(warning);
  }

  const TransferOptions options;
  const std::uint64_t id = random_word();
  /// Lets a peer connect without naming a registration.
  const std::array<std::uint64_t, 2> key{random_word(), random_word()};
  /// A peer that can see this is on the same host, and may open this process's memory.
  const SharedMemory host_token{1, std::nullopt};

  CompletionFlagPool completion_flags;
  Notifier finished;  ///< Notified after any request ends.

  /// For what may block: mapping, unmapping, and CUDA calls that wait for the GPU.
  EventLoop blocking_loop{"gw-blocking"};
  WorkerPool workers;
  /// For links and deadlines. Nothing on it blocks, so heartbeats always go out.
  EventLoop control{"gw-control"};

 private:
  std::mutex starting_;
  std::optional<WorkerPool> block_workers_;
};

}  // namespace gpuwire::detail
