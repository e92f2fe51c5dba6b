#pragma once

// The includer defines launch(groups, threads, scenario), which calls scenario(group) in each.

#include "gpuwire/device/put.cuh"
#include "support/scenarios.h"

namespace gpuwire::test {

using device::Result;
using device::Scope;

GPUWIRE_DEVICE void count(ScenarioCounts* counts, Result result) {
  device::detail::fetch_add(&counts->results[static_cast<unsigned>(result)], 1);
}

template <Scope kScope>
struct ExchangeScenario : Exchange {
  using Members = device::detail::Group<kScope>;
  static constexpr std::uint64_t kMaxWaitNs = 20'000'000'000;
  /// Signals use all 64 bits.
  static constexpr std::uint64_t kHigh = 0xa5ULL << 56;

  GPUWIRE_DEVICE void operator()(unsigned index) const {
    if (index >= 2 * groups) return;
    const unsigned group = index / 2;
    Result result = Result::ok;
    for (std::uint64_t turn = 1; turn <= turns && result == Result::ok; ++turn)
      result = index % 2 == 0 ? send(group, turn) : check(group, turn);
    if (result == Result::ok) result = device::flush<kScope>(sides[index % 2]);
    if (Members::rank() == 0) count(counts, result);
    if (Members::rank() == 0 && index % 2 == 1 && result == Result::ok)
      device::detail::fetch_add(&counts->checked, turns);
  }

  GPUWIRE_DEVICE static std::byte byte_of(unsigned group, std::uint64_t turn, std::uint64_t at) {
    return static_cast<std::byte>(group * 7 + turn + at * 13 + at / 256);
  }
  /// With 8 bytes and no skew, the data lies right before the signal.
  GPUWIRE_DEVICE std::uint64_t inbox(unsigned group) const { return group * kPerGroup + skew; }
  GPUWIRE_DEVICE std::uint64_t signal(unsigned group) const {
    return (inbox(group) + bytes + 7) / 8 * 8;
  }

  GPUWIRE_DEVICE Result send(unsigned group, std::uint64_t turn) const {
    const device::Channel& channel = sides[0];
    std::byte* const source = channel.local + group * kPerGroup + kBox;
    for (std::uint64_t at = Members::rank(); at < bytes; at += Members::size())
      source[at] = byte_of(group, turn, at);
    const std::uint64_t to = inbox(group);
    const std::uint64_t first = style == Style::one_write ? 0 : bytes / 2;
    const device::Write last{to + first, source + first, bytes - first,
                             true,       signal(group),  kHigh + turn};
    Result result = Result::ok;
    if (style == Style::by_queue) {
      device::Run run;
      if ((result = device::reserve(channel, 2, run)) != Result::ok) return result;
      device::fill(channel, run, 1, last);
      device::fill(channel, run, 0, {to, source, first});
      device::ring(channel, run);
      result = device::poll(channel, run, kMaxWaitNs);
    } else {
      if (style != Style::one_write) result = device::put<kScope>(channel, to, source, first);
      if (style == Style::fenced) device::fence<kScope>(channel);
      if (style == Style::flushed && result == Result::ok) result = device::flush<kScope>(channel);
      if (result == Result::ok) {
        result = device::put_signal<kScope>(channel, last.remote_offset, last.source, last.bytes,
                                            last.signal_offset, last.signal_value);
      }
    }
    if (result != Result::ok) return result;
    return device::wait_signal<kScope>(channel, group * kPerGroup, turn, kMaxWaitNs);
  }

  GPUWIRE_DEVICE Result check(unsigned group, std::uint64_t turn) const {
    const device::Channel& channel = sides[1];
    const Result result =
        device::wait_signal<kScope>(channel, signal(group), kHigh + turn, kMaxWaitNs);
    if (result != Result::ok) return result;
    // From the end, which a late write would reach last, and up to the untouched bytes around it.
    const std::uint64_t span = signal(group) - group * kPerGroup;
    for (std::uint64_t back = 1 + Members::rank(); back <= span; back += Members::size()) {
      const std::uint64_t at = span - back - skew;
      const std::byte expected = at < bytes ? byte_of(group, turn, at) : std::byte{0};
      if (channel.local[signal(group) - back] != expected)
        device::detail::fetch_add(&counts->wrong, 1);
    }
    return device::put_signal<kScope>(channel, 0, nullptr, 0, group * kPerGroup, turn);
  }
};

struct BadCalls {
  GPUWIRE_DEVICE void operator()(unsigned) const {
    const std::uint64_t word = ~std::uint64_t{0};
    const std::uint64_t end = channel.remote_bytes;
    device::Run run;
    count(counts, device::put(channel, end - 7, &word, 8));
    count(counts, device::put(channel, word - 3, &word, 8));
    count(counts, device::put(channel, 0, channel.local + channel.local_bytes - 15, 16));
    count(counts, device::put(channel, 0, counts, 16));
    count(counts, device::put_signal(channel, 0, &word, 8, end, 1));
    count(counts, device::put_signal(channel, 0, &word, 8, 12, 1));
    count(counts, device::wait_signal(channel, channel.local_bytes, 0, 1));
    count(counts, device::wait_signal(channel, 4, 0, 1));
    count(counts, device::reserve(channel, 1 << 20, run));
    count(counts, device::flush(channel));
  }

  device::Channel channel;
  ScenarioCounts* counts;
};

struct VainWait {
  GPUWIRE_DEVICE void operator()(unsigned) const {
    Result result = device::put<Scope::block>(channel, 0, channel.local, 64);
    if (result == Result::ok) result = device::flush<Scope::block>(channel);
    if (result == Result::ok)
      result = device::wait_signal<Scope::block>(channel, 64, 1, timeout_ns);
    // The last member, which has the result only if it was shared.
    using Members = device::detail::Group<Scope::block>;
    if (Members::rank() + 1 == Members::size()) count(counts, result);
  }

  device::Channel channel;
  std::uint64_t timeout_ns;
  ScenarioCounts* counts;
};

template <class Scenario>
void launch(unsigned groups, unsigned threads, const Scenario& scenario);

// NOLINTBEGIN(misc-definitions-in-headers): a program has just one of the two includers.
void run_exchange(const Exchange& exchange) {
  const unsigned groups = 2 * exchange.groups;
  if (exchange.scope == Scope::thread) launch(groups, 1, ExchangeScenario<Scope::thread>{exchange});
  if (exchange.scope == Scope::warp) launch(groups, 32, ExchangeScenario<Scope::warp>{exchange});
  if (exchange.scope == Scope::block) launch(groups, 96, ExchangeScenario<Scope::block>{exchange});
}

void run_bad_calls(const device::Channel& channel, ScenarioCounts* counts) {
  launch(1, 1, BadCalls{channel, counts});
}

void run_vain_wait(const device::Channel& channel, std::uint64_t timeout_ns,
                   ScenarioCounts* counts) {
  launch(1, 96, VainWait{channel, timeout_ns, counts});
}
// NOLINTEND(misc-definitions-in-headers)

}  // namespace gpuwire::test
