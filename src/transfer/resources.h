#pragma once

#include <sys/eventfd.h>

#include <mutex>

#include "base/event_loop.h"
#include "base/notifier.h"
#include "base/thread.h"
#include "gpuwire/transfer.h"
#include "memory/shared_memory.h"
#include "peer/socket.h"
#include "transfer/completion_flag.h"
#include "transfer/peer_accounts.h"
#include "transfer/supervisor.h"

namespace gpuwire::detail {

/// Threads that move data, and take work in turn.
class WorkerPool {
 public:
  WorkerPool(const std::string& name, unsigned count, Duration spin) {
    for (unsigned i = 0; i < count; ++i)
      loops_.push_back(std::make_unique<EventLoop>(name + std::to_string(i), spin));
  }

  /// The calling thread's own memory for short work. It is small enough to stay in a core's cache.
  static std::span<std::byte> scratch() {
    thread_local std::vector<std::byte> memory(std::size_t{128} << 10);
    return memory;
  }

  unsigned size() const { return static_cast<unsigned>(loops_.size()); }
  EventLoop& operator[](unsigned index) const { return *loops_[index]; }
  EventLoop& front() const { return *loops_.front(); }
  EventLoop& next() { return *loops_[turn_.fetch_add(1, std::memory_order_relaxed) % size()]; }

  void stop() {
    for (const auto& loop : loops_) loop->stop();
  }

 private:
  std::vector<std::unique_ptr<EventLoop>> loops_;
  std::atomic<unsigned> turn_{0};
};

inline unsigned count_workers(const TransferOptions& options) {
  const unsigned given = std::max(options.workers, options.block_workers);
  return given != 0 ? given : usual_workers();
}

class Resources;
class StagingPool;
std::shared_ptr<StagingPool> make_staging_pool(Resources& resources);

/// The threads and pools of one engine, which outlive all else in it.
class Resources {
 public:
  explicit Resources(TransferOptions given)
      : options(std::move(given)), workers("gw-xfer", count_workers(options), options.spin) {}

  /// Ends the threads, each before those that it hands work to.
  void stop() {
    control.stop();
    blocking_loop.call([] {});
    workers.stop();
    blocking_loop.stop();
    control.stop();
  }

  unsigned channels(unsigned usual) const {
    return options.channels != 0 ? options.channels : usual;
  }
  /// The application's stream for that GPU's copies, if it has given one.
  std::optional<CudaStream> stream_for(int gpu) const {
    const auto given = options.cuda_streams.find(gpu);
    return given != options.cuda_streams.end() ? std::optional(given->second) : std::nullopt;
  }

  /// As TransferEngine::event_fd().
  int open_event_file() {
    std::call_once(opening_event_file_, [this] {
      event_file_ = FileDescriptor::from([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
      if (!event_file_) {
        throw Error(Layer::system, "cannot make an eventfd: " + describe_errno(),
                    "Raise the limit on open files (ulimit -n).");
      }
      has_event_file_ = true;
    });
    return event_file_.get();
  }
  bool has_event_file() const { return has_event_file_; }
  void signal_event() const {
    if (has_event_file_) eventfd_write(event_file_.get(), 1);
  }

  void warn(const std::string& warning) const {
    if (options.on_warning) options.on_warning(warning);
  }

  const TransferOptions options;
  const std::uint64_t id = random_word();
  /// Lets a peer connect without naming a registration.
  const std::array<std::uint64_t, 2> key{random_word(), random_word()};
  const TlsKey tls_key{random_word(), random_word(), random_word(), random_word()};
  /// A peer that can see this is on the same host, and may open this process's memory.
  const SharedMemory host_token{1, std::nullopt};

  CompletionFlagPool completion_flags;
  const std::shared_ptr<StagingPool> staging = make_staging_pool(*this);
  PeerAccounts accounts;
  Supervisor supervisor;
  Notifier finished;  ///< Notified after any request ends.

  /// For what may block: mapping, unmapping, and CUDA calls that wait for the GPU.
  EventLoop blocking_loop{"gw-blocking"};
  WorkerPool workers;
  /// For links and deadlines. Nothing on it blocks, so heartbeats always go out.
  EventLoop control{"gw-control"};

 private:
  std::once_flag opening_event_file_;
  FileDescriptor event_file_;
  std::atomic<bool> has_event_file_{false};
};

}  // namespace gpuwire::detail
