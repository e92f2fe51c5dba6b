#pragma once

#include "base/event_loop.h"
#include "base/notifier.h"
#include "gpuwire/transfer.h"
#include "memory/shared_memory.h"
#include "transfer/completion_flag.h"

namespace gpuwire::detail {

/// The threads and pools of one engine, which outlive all else in it.
struct Resources {
  explicit Resources(TransferOptions given) : options(std::move(given)) {
    for (unsigned i = 0; i < options.workers; ++i)
      workers.push_back(std::make_unique<EventLoop>("gw-xfer" + std::to_string(i), options.spin));
  }

  /// Ends the threads, each before those that it hands work to.
  void stop() {
    control.stop();
    blocking_loop.call([] {});
    for (const auto& worker : workers) worker->stop();
    blocking_loop.stop();
    control.stop();
  }

  unsigned next_worker() { return turn++ % options.workers; }

  const TransferOptions options;
  const std::uint64_t id = random_word();
  /// A peer that can see this is on the same host, and may open this process's memory.
  const SharedMemory host_token{1, std::nullopt};
  CompletionFlagPool completion_flags;
  Notifier finished;  ///< Notified after any request ends.
  std::atomic<unsigned> turn{0};
  /// For what may block: mapping, unmapping, and CUDA calls that wait for the GPU.
  EventLoop blocking_loop{"gw-blocking"};
  std::vector<std::unique_ptr<EventLoop>> workers;
  /// For links and deadlines. Nothing on it blocks, so heartbeats always go out.
  EventLoop control{"gw-control"};
};

}  // namespace gpuwire::detail
