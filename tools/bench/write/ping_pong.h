#pragma once

// The protocol of `write-lat`, written once for kernels and host threads.

#include <cstddef>
#include <cstdint>

#include "base/host_device.h"
#include "gpuwire/device/channel.h"

namespace gpuwire::detail {

/// What a side has to report. For a kernel it is in pinned memory.
struct PingPongOutcome {
  enum Phase : std::uint64_t { warming, timing, timed, ended };

  std::uint64_t phase;  ///< Stored last.
  device::Result result;
  std::uint64_t iterations;  ///< Timed ones that ended.
  std::uint64_t timeouts;
  std::uint64_t elapsed_ns;
  std::uint64_t timer_step_ns;
};

/// Each side's memory is an inbox of `writes` slots, its signal, and an outbox of as many.
struct PingPong {
  static constexpr std::uint64_t kWord = sizeof(std::uint64_t);
  static constexpr std::uint64_t kStartNs = 20'000'000'000;  ///< For the other side to begin.

  /// With a gap, so that no transport can merge two writes.
  GPUWIRE_HD std::uint64_t stride() const { return round_up<std::uint64_t>(bytes, 16) + 16; }
  /// Right behind the last slot.
  GPUWIRE_HD std::uint64_t signal() const {
    return (writes - 1) * stride() + round_up(bytes, kWord);
  }
  GPUWIRE_HD std::uint64_t outbox() const {
    return round_up<std::uint64_t>(writes * stride(), 256);
  }
  GPUWIRE_HD std::uint64_t extent() const { return 2 * outbox(); }

  /// The word at `offset` of what a side sends in a turn.
  GPUWIRE_HD std::uint64_t word(bool of_client, std::uint64_t turn, std::uint64_t offset) const {
    const std::uint64_t seed = key + (check_each ? turn : 0) * 2 + (of_client ? 1 : 0);
    const std::uint64_t mixed = (seed + offset * 0x2545f4914f6cdd1d) * 0x9e3779b97f4a7c15;
    return mixed ^ mixed >> 32;
  }

  /// Writes words `first`, `first + step` and so on, of each slot of an outbox.
  GPUWIRE_HD void fill(std::byte* box, std::uint64_t turn, unsigned first, unsigned step) const {
    for (std::uint64_t slot = 0; slot < writes * stride(); slot += stride()) {
      for (std::uint64_t at = first * kWord; at < bytes; at += step * kWord)
        *reinterpret_cast<std::uint64_t*>(box + slot + at) = word(is_client, turn, slot + at);
    }
  }

  /// Counts the wrong ones among the same words of an inbox.
  GPUWIRE_HD std::uint64_t count_wrong(const std::byte* box, std::uint64_t turn, unsigned first,
                                       unsigned step) const {
    std::uint64_t wrong = 0;
    for (std::uint64_t slot = 0; slot < writes * stride(); slot += stride()) {
      for (std::uint64_t at = first * kWord; at < bytes; at += step * kWord) {
        const std::uint64_t sent =
            ~std::uint64_t{0} >> (bytes - at < kWord ? kWord - (bytes - at) : 0) * 8;
        wrong += *reinterpret_cast<const std::uint64_t*>(box + slot + at) !=
                         (word(!is_client, turn, slot + at) & sent)
                     ? 1
                     : 0;
      }
    }
    return wrong;
  }

  /// The first only shows that both sides are running. The last is not timed either: a sample runs
  /// from the end of one post to the end of the next.
  GPUWIRE_HD std::uint64_t turns() const { return 2 + warmup + iters; }

  std::byte* memory;
  std::uint64_t bytes;
  std::uint32_t writes;
  std::uint64_t warmup;
  std::uint64_t iters;
  std::uint64_t timeout_ns;
  std::uint64_t key;
  bool is_client;
  bool check_each;  ///< Every turn has new data, which is checked the moment its signal is seen.
  std::uint64_t* samples_ns;
  std::uint64_t* wrong_words;
  PingPongOutcome* outcome;
};

/// A Port has: rank() and size() among the threads that run this together; now() in nanoseconds;
/// post(turn), wait(turn, timeout_ns), flush() and status(), which return a Result; sync();
/// prepare(turn), whenever the data changes; add_wrong(count); and announce(phase).
template <class Port>
GPUWIRE_HD void ping_pong(const PingPong& plan, Port& port) {
  using device::Result;
  constexpr std::uint64_t kLeastWaitNs = 2'000'000'000;
  // Waits look at the status only when they are long. This is rare enough not to show in a p99.9.
  constexpr std::uint64_t kTurnsPerStatus = 16384;
  const std::uint64_t max_wait_ns = plan.timeout_ns < kLeastWaitNs ? kLeastWaitNs : plan.timeout_ns;
  const std::uint64_t first_timed = plan.turns() - plan.iters;
  const auto is_timed = [&](std::uint64_t turn) { return turn - first_timed < plan.iters; };
  std::uint64_t timeouts = 0;
  std::uint64_t iterations = 0;

  // A late answer is counted, and still awaited so that its true time is among the samples.
  const auto await = [&](std::uint64_t turn) {
    const bool has_timeout = plan.is_client && is_timed(turn);
    const Result result = port.wait(turn, has_timeout ? plan.timeout_ns
                                          : turn == 1 ? PingPong::kStartNs
                                                      : plan.timeout_ns + max_wait_ns);
    if (result != Result::timeout) return result;
    ++timeouts;
    return has_timeout ? port.wait(turn, max_wait_ns) : result;
  };
  const auto check_and_refill = [&](std::uint64_t heard, std::uint64_t next) {
    port.add_wrong(plan.count_wrong(plan.memory, heard, port.rank(), port.size()));
    plan.fill(plan.memory + plan.outbox(), next, port.rank(), port.size());
    port.prepare(next);
    port.sync();
  };

  std::uint64_t start = 0;
  std::uint64_t last = 0;
  std::uint64_t elapsed_ns = 0;
  const auto take_sample = [&](std::uint64_t turn) {
    const std::uint64_t now = port.now();
    if (is_timed(turn) && port.rank() == 0) plan.samples_ns[iterations++] = now - last;
    last = now;
  };

  // Both sides answer first and keep their books afterwards, while the write is on its way.
  port.prepare(1);
  Result result = plan.is_client ? port.post(1) : Result::ok;
  const std::uint64_t lead = plan.is_client ? 1 : 0;
  const bool is_timed_here = plan.is_client && !plan.check_each;
  for (std::uint64_t turn = 1; turn <= plan.turns() && result == Result::ok; ++turn) {
    if ((result = await(turn)) != Result::ok) break;
    if (plan.check_each) {
      if (plan.is_client) take_sample(turn);
      check_and_refill(turn, turn + lead);
      last = port.now();
    }
    if (turn + lead <= plan.turns()) result = port.post(turn + lead);
    if (is_timed_here) take_sample(turn);
    if (turn + 1 == first_timed) {
      port.announce(PingPongOutcome::timing);
      start = last;
    }
    if (turn + 1 == plan.turns()) {
      port.announce(PingPongOutcome::timed);
      elapsed_ns = last - start;
    }
    if (turn % kTurnsPerStatus == 0 && result == Result::ok) result = port.status();
  }
  // The client has had every answer, so only the server can have a write in flight.
  if (result == Result::ok && !plan.is_client) result = port.flush();
  if (port.rank() == 0) {
    plan.outcome->result = result;
    plan.outcome->iterations = iterations;
    plan.outcome->timeouts = timeouts;
    plan.outcome->elapsed_ns = elapsed_ns;
  }
  port.announce(PingPongOutcome::ended);
}

}  // namespace gpuwire::detail
