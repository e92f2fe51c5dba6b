#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/posix.h"

namespace gpuwire::detail {

/// A thread that serves file descriptors, timers and work from other threads.
class EventLoop {
 public:
  /// Work that is handed over without allocating. It is in one queue at a time.
  class Job {
   public:
    virtual void run() = 0;

   protected:
    ~Job() = default;

   private:
    friend EventLoop;
    Job* next_ = nullptr;
  };

  class Source {
   public:
    virtual ~Source() = default;
    /// Called when its descriptor is ready or its time has come. Returns its next time.
    virtual TimePoint service() = 0;

   private:
    friend EventLoop;
    TimePoint due_ = kAtOnce;
    int fd_ = -1;
    bool removed_ = false;
  };

  /// After any work it polls for `spin` before it sleeps.
  explicit EventLoop(const std::string& name, Duration spin = {});
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop() { stop(); }

  // From any thread. One thread's work runs in the order given.
  void post(Job& job);
  /// Allocates, so it is for set-up and failures. What `work` throws is dropped.
  void defer(std::function<void()> work);
  /// Waits for `work`, and throws what it throws. Not from this loop's thread.
  void call(const std::function<void()>& work);
  /// Ends the thread, then runs the remaining work and drops the sources.
  void stop();

  // From this loop's thread only.
  enum class Trigger { edge, readable };
  /// With Trigger::edge, service() must go on until EAGAIN, or ask to be called at once.
  void add(std::shared_ptr<Source> source, int fd = -1, Trigger trigger = Trigger::edge);
  /// Call before closing the descriptor. The source lives until the present call has returned.
  void remove(Source& source);
  void wake(Source& source) { source.due_ = earliest_ = kAtOnce; }

 private:
  void serve();
  bool run_jobs();
  bool run_sources(TimePoint now);
  bool collect_events(TimePoint until);

  const Duration spin_;
  FileDescriptor epoll_;
  FileDescriptor notifier_;
  std::vector<std::shared_ptr<Source>> sources_;
  TimePoint earliest_ = kNever;
  bool stopping_ = false;
  alignas(64) std::atomic<Job*> inbox_{nullptr};
  std::atomic<bool> sleeping_{false};
  std::jthread thread_;
};

}  // namespace gpuwire::detail
