#include "stream/rx/arrival_order.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kPacketsPerFeed = 256;
/// For each input. The kernel steers a train of up to 128 packets as one, so a queue that is in use
/// misses so many with a chance of e^-32. The kernel steers only IPv4.
constexpr std::uint64_t kPacketsUntilUnused = 32 * 128;

}  // namespace

bool ArrivalOrder::is_unused(const Input& input) const {
  return fed_ - input.last_fed > kPacketsUntilUnused * inputs_.size();
}

ArrivalOrder::Turn ArrivalOrder::choose() {
  Input* earliest = nullptr;
  ChunkInput::Unread packets;
  std::int64_t earliest_ns = INT64_MAX;
  std::int64_t second_ns = INT64_MAX;
  TimePoint empty_until = kNever;
  for (Input& input : inputs_) {
    const TimePoint read_until = input.packets->read_until();
    const ChunkInput::Unread unread = input.packets->peek();
    if (unread.times_ns.empty()) {
      if (!is_unused(input)) empty_until = std::min(empty_until, read_until);
      continue;
    }
    // These came before the kernel had begun to stamp.
    if (unread.unstamped != 0) return {&input, unread.unstamped};
    const std::int64_t time_ns = unread.times_ns.front();
    second_ns = std::min(second_ns, std::max(earliest_ns, time_ns));
    if (time_ns >= earliest_ns) continue;
    earliest = &input;
    earliest_ns = time_ns;
    packets = unread;
  }
  // An earlier packet would have been in its socket by the time that these were polled.
  if (earliest == nullptr || empty_until < packets.polled_at) return {};
  const auto later =
      std::ranges::find_if(packets.times_ns, [&](std::int64_t each) { return each > second_ns; });
  return {earliest, static_cast<std::size_t>(later - packets.times_ns.begin())};
}

std::size_t ArrivalOrder::feed(Stage& stage) {
  const std::uint64_t before = fed_;
  while (fed_ - before < kPacketsPerFeed) {
    const auto [input, most] = choose();
    const std::size_t count = most != 0 ? input->packets->feed(stage, most) : 0;
    if (count == 0) break;
    input->last_fed = fed_ += count;
  }
  return fed_ - before;
}

TimePoint ArrivalOrder::unread_since() {
  TimePoint since = kNever;
  for (const Input& input : inputs_) {
    const ChunkInput::Unread unread = input.packets->peek();
    if (!unread.times_ns.empty()) since = std::min(since, unread.polled_at);
  }
  return since;
}

}  // namespace gpuwire::detail
