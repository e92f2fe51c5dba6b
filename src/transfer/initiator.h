#pragma once

#include <atomic>
#include <mutex>

#include "base/posix.h"
#include "transfer/peer_accounts.h"

namespace gpuwire::detail {

/// A peer that has connected to this engine, as the target's workers see it.
class Initiator {
 public:
  /// The peer gives up after `timeout` of silence on the socket `control`.
  Initiator(int control, Duration timeout)
      : timeout_(timeout), gives_up_at_(deadline_after(timeout)), control_(control) {}

  // From the control thread.
  void note_heartbeat(TimePoint sent) { gives_up_at_ = sent + timeout_; }
  /// Call it before the socket is closed.
  void note_closed() {
    const std::scoped_lock lock(mutex_);
    control_ = -1;
    gives_up_at_ = kAtOnce;
  }

  bool has_given_up(TimePoint now) const { return now >= gives_up_at_.load(); }

  /// False once the peer may have reported its requests as failed. What it has queued must then be
  /// discarded. A worker asks before it writes, since after a freeze it may wake before the control
  /// thread does.
  bool still_waits() {
    const TimePoint now = Clock::now();
    if (has_given_up(now)) return false;
    if (now < checked_until_.load(std::memory_order_relaxed)) return true;
    const std::scoped_lock lock(mutex_);
    if (control_ < 0 || await(control_, POLLRDHUP, kAtOnce) != 0) return false;
    checked_until_.store(now + 1ms, std::memory_order_relaxed);
    return true;
  }

  const std::uint64_t id = random_word();
  std::shared_ptr<PeerAccount> account;  ///< Set once it has shown a key.

 private:
  const Duration timeout_;
  std::atomic<TimePoint> gives_up_at_;
  std::atomic<TimePoint> checked_until_{kAtOnce};
  std::mutex mutex_;
  int control_;
};

}  // namespace gpuwire::detail
