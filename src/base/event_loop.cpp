#include "base/event_loop.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <future>
#include <span>

#include "base/thread.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

class OwnedJob final : public EventLoop::Job {
 public:
  explicit OwnedJob(std::function<void()> work) : work_(std::move(work)) {}

  void run() override {
    const std::unique_ptr<OwnedJob> self(this);
    try {
      work_();
    } catch (const std::exception&) {
      // Nobody waits for it. Whoever depends on it has a deadline.
    }
  }

 private:
  std::function<void()> work_;
};

[[noreturn]] void refuse() {
  throw Error(Layer::system, "cannot watch a file descriptor: " + describe_errno(),
              "Raise the limit on open files (ulimit -n).");
}

}  // namespace

EventLoop::EventLoop(const std::string& name, Duration spin)
    : spin_(spin),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      notifier_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  // Each write is an edge, so the count is never read.
  epoll_event event{EPOLLIN | EPOLLET, {nullptr}};
  if (!epoll_ || !notifier_ || epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, notifier_.get(), &event) != 0)
    refuse();
  thread_ = start_thread(name, std::nullopt, [this] { serve(); });
}

void EventLoop::post(Job& job) {
  job.next_ = inbox_.load(std::memory_order_relaxed);
  // Pairs with serve(): either this sees the sleeper, or the sleeper sees the job.
  while (!inbox_.compare_exchange_weak(job.next_, &job, std::memory_order_seq_cst)) {
  }
  if (sleeping_.load(std::memory_order_seq_cst)) eventfd_write(notifier_.get(), 1);
}

void EventLoop::defer(std::function<void()> work) {
  post(*new OwnedJob(std::move(work)));
}

void EventLoop::call(const std::function<void()>& work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::cref(work));
  std::future<void> result = task->get_future();
  defer([task] { (*task)(); });
  result.get();
}

void EventLoop::stop() {
  if (thread_.joinable()) {
    defer([this] { stopping_ = true; });
    thread_.join();
  }
  while (run_jobs() || !sources_.empty()) std::exchange(sources_, {}).clear();
}

void EventLoop::add(std::shared_ptr<Source> source, int fd, Trigger trigger) {
  epoll_event event{trigger == Trigger::edge ? EPOLLIN | EPOLLOUT | EPOLLET : EPOLLIN,
                    {source.get()}};
  sources_.reserve(sources_.size() + 1);
  if (fd >= 0 && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) refuse();
  source->fd_ = fd;
  wake(*source);
  sources_.push_back(std::move(source));
}

void EventLoop::remove(Source& source) {
  if (source.fd_ >= 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, source.fd_, nullptr);
  source.fd_ = -1;
  source.removed_ = true;
  earliest_ = kAtOnce;
}

bool EventLoop::run_jobs() {
  if (inbox_.load(std::memory_order_relaxed) == nullptr) return false;
  Job* oldest = nullptr;
  for (Job* job = inbox_.exchange(nullptr, std::memory_order_acquire); job != nullptr;) {
    Job* const older = std::exchange(job->next_, oldest);
    oldest = std::exchange(job, older);
  }
  // A job may be posted again, or destroyed, as soon as it runs.
  while (oldest != nullptr) std::exchange(oldest, oldest->next_)->run();
  return true;
}

bool EventLoop::run_sources(TimePoint now) {
  if (earliest_ > now) return false;
  // By index, since a source may add others.
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    Source& source = *sources_[i];
    if (source.removed_ || source.due_ > now) continue;
    source.due_ = kNever;
    try {
      const TimePoint next = source.service();
      source.due_ = std::min(source.due_, next);
    } catch (const std::exception&) {
      source.due_ = now + 10ms;  // Out of memory or descriptors, which may pass.
    }
  }
  std::erase_if(sources_, [](const auto& source) { return source->removed_; });
  earliest_ = kNever;
  for (const auto& source : sources_) earliest_ = std::min(earliest_, source->due_);
  return true;
}

bool EventLoop::collect_events(TimePoint until) {
  if (until != kAtOnce && until != kNever) {
    // epoll_wait counts in milliseconds.
    await(epoll_.get(), POLLIN, until);
  }
  std::array<epoll_event, 64> events;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), until == kNever ? -1 : 0);
  for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
    if (event.data.ptr != nullptr) wake(*static_cast<Source*>(event.data.ptr));
  }
  return count > 0;
}

void EventLoop::serve() {
  TimePoint poll_until = kAtOnce;
  for (;;) {
    const bool had_jobs = run_jobs();
    if (stopping_) return;
    const TimePoint now = Clock::now();
    if (run_sources(now) || had_jobs) poll_until = Clock::now() + spin_;

    if (earliest_ <= now || (spin_ > 0ns && now < poll_until)) {
      // The thread that this one waits for may need its core.
      if (!collect_events(kAtOnce) && !had_jobs) sched_yield();
      continue;
    }
    sleeping_.store(true, std::memory_order_seq_cst);
    collect_events(inbox_.load(std::memory_order_seq_cst) == nullptr ? earliest_ : kAtOnce);
    sleeping_.store(false, std::memory_order_relaxed);
  }
}

}  // namespace gpuwire::detail
