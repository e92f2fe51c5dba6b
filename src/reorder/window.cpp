#include "reorder/window.h"

#include <algorithm>
#include <bit>

namespace gpuwire::detail {
namespace {

constexpr std::int64_t kLeastReach = 64;
constexpr std::int64_t kLeastStaleRun = 16;
/// A longer jump forward is a restart rather than loss.
constexpr std::int64_t kLongestGap = std::int64_t{1} << 20;
/// So is one longer than this that lands near zero.
constexpr std::int64_t kLongestGapToZero = 1024;
/// Packets that agree with each other before a jump forward is believed.
constexpr std::uint32_t kWitnessesOfGap = 2;

bool within(std::int64_t step, std::int64_t reach) {
  return step >= -reach && step <= reach;
}

}  // namespace

Window::Window(const Layout& layout, std::uint32_t open_batches, MissingAction missing_action,
               WindowSink& sink)
    : layout_(layout),
      slots_(layout.slots),
      width_(open_batches),
      reach_(std::max(kLeastReach, 2 * width_ * slots_)),
      withhold_(missing_action == MissingAction::drop),
      sink_(sink),
      open_(std::bit_ceil(open_batches)) {
  for (OpenBatch& batch : open_) batch.present = SlotSet(layout.slots);
}

std::int64_t Window::batch_of(std::int64_t position) const {
  const std::int64_t offset = position - base_ * slots_;
  if (offset >= 0 && offset < slots_) return base_;
  return base_ + (offset >= 0 ? offset : offset - slots_ + 1) / slots_;
}

std::int64_t Window::distance(std::uint64_t from, std::uint64_t to) const {
  const std::uint64_t forward = layout_.ahead(from, to);
  const std::uint64_t backward = layout_.ahead(to, from);
  if (forward > backward) return -static_cast<std::int64_t>(backward);
  return static_cast<std::int64_t>(std::min<std::uint64_t>(forward, INT64_MAX));
}

std::uint64_t Window::raw_at(std::int64_t position) const {
  auto steps = static_cast<std::uint64_t>(std::abs(position - highest_));
  if (steps > layout_.max_raw) steps %= layout_.max_raw + 1;
  // Going forward is going back by the rest of the circle.
  return layout_.ahead(position >= highest_ ? layout_.ahead(steps, 0) : steps, highest_raw_);
}

std::uint64_t Window::base_raw() const {
  return raw_at(base_ * slots_);
}

std::uint32_t Window::buffer_of(std::int64_t batch) const {
  return batch >= base_ && batch < base_ + width_ ? open(batch).buffer : kNoBuffer;
}

void Window::admit(std::span<const Arrival> arrivals) {
  while (!arrivals.empty()) {
    admit(arrivals.front());
    arrivals = arrivals.subspan(1 + fill_newest(arrivals.subspan(1)));
  }
}

/// The usual case, with one update of the accounts: admits packets for as long as they take empty
/// slots of the batch that has the highest position. Returns how many.
std::size_t Window::fill_newest(std::span<const Arrival> arrivals) {
  const std::int64_t number = batch_of(highest_);
  const std::uint32_t buffer = buffer_of(number);
  // A shorter counter might unwrap into another batch.
  if (buffer == kNoBuffer || suspect_count_ != 0 || layout_.max_raw / 2 < layout_.slots) return 0;
  OpenBatch& batch = open(number);
  const std::int64_t start = number * slots_;
  const std::uint64_t first_raw = raw_at(start);
  std::uint32_t low = UINT32_MAX;
  std::uint32_t high = 0;
  std::uint32_t count = 0;
  for (const Arrival& arrival : arrivals) {
    const std::uint64_t ahead = layout_.ahead(first_raw, arrival.raw);
    if (ahead >= layout_.slots || batch.present.contains(ahead)) break;
    const auto slot = static_cast<std::uint32_t>(ahead);
    batch.present.insert(slot);
    sink_.place(arrival, buffer, slot);
    low = std::min(low, slot);
    high = std::max(high, slot);
    ++count;
  }
  if (count == 0) return 0;
  raise_highest(start + high);
  count_placed(batch, count, start + low, start + high);
  return count;
}

void Window::raise_highest(std::int64_t position) {
  if (position <= highest_) return;
  highest_raw_ = raw_at(position);
  highest_ = position;
}

void Window::admit(const Arrival& arrival) {
  if (!started_) start(arrival);
  const std::int64_t step = distance(highest_raw_, arrival.raw);
  if (!within(step, reach_)) {
    suspect(arrival);
    return;
  }
  if (suspect_count_ != 0) dismiss_suspects();
  place(arrival, step);
}

void Window::start(const Arrival& arrival) {
  started_ = true;
  delivered_ = false;
  base_ = 0;
  highest_ = static_cast<std::int64_t>(arrival.raw % layout_.slots);
  highest_raw_ = arrival.raw;
  id_offset_ = arrival.raw / layout_.slots;
  stale_run_ = 0;
}

void Window::resync(const Arrival& arrival) {
  advance_to(base_ + width_);
  counters_.missing += missing_since_resync();
  placed_since_resync_ = 0;
  ++counters_.resyncs;
  resynced_ = true;
  start(arrival);
}

void Window::suspect(const Arrival& arrival) {
  if (suspect_count_ != 0) {
    const std::int64_t apart = distance(suspects_[suspect_count_ - 1].raw, arrival.raw);
    if (apart == 0) {  // A copy of a stray is no second witness.
      ++counters_.late;
      return;
    }
    if (!within(apart, std::max(reach_, kLongestGapToZero))) dismiss_suspects();
  }
  suspects_[suspect_count_++] = arrival;

  const std::int64_t jump = distance(highest_raw_, suspects_[0].raw);
  const bool to_zero = suspects_[0].raw < static_cast<std::uint64_t>(reach_) &&
                       jump > std::max(kLongestGapToZero, 2 * reach_);
  // With one packet placed so far, that one is more likely the stray.
  const bool is_gap = jump > 0 && jump <= std::max(kLongestGap, 4 * reach_) && !to_zero &&
                      placed_since_resync_ != 1;
  if (suspect_count_ == (is_gap ? kWitnessesOfGap : kMaxSuspects)) follow_suspects(!is_gap);
}

void Window::follow_suspects(bool restarted) {
  if (restarted) resync(suspects_[0]);
  for (const Arrival& arrival : std::span(suspects_).first(suspect_count_)) {
    place(arrival, distance(highest_raw_, arrival.raw));
  }
  suspect_count_ = shelved_count_ = 0;
}

void Window::dismiss_suspects() {
  counters_.late += suspect_count_;
  suspect_count_ = shelved_count_ = 0;
}

void Window::shelve_suspects() {
  for (; shelved_count_ < suspect_count_; ++shelved_count_) {
    Arrival& arrival = suspects_[shelved_count_];
    arrival.samples = sink_.shelve(arrival, shelved_count_);
  }
}

void Window::place(const Arrival& arrival, std::int64_t step) {
  const std::int64_t position = highest_ + step;
  const std::int64_t number = batch_of(position);
  if (step > 0) {
    highest_ = position;
    highest_raw_ = arrival.raw;
  }
  if (number < base_) {
    if (delivered_ || batch_of(highest_) - number >= width_) {
      count_stale(arrival, step, counters_.late);
      return;
    }
    base_ = number;
  } else if (number >= base_ + width_) {
    advance_to(number - width_ + 1);
    deliver_full();
  }

  OpenBatch& batch = open(number);
  const auto slot = static_cast<std::uint32_t>(position - number * slots_);
  if (batch.buffer == kNoBuffer) {
    batch.buffer = sink_.acquire(number);
    if (batch.buffer == kNoBuffer) {
      ++counters_.overrun;
      stale_run_ = 0;
      return;
    }
    batch.present.clear();
  } else if (batch.present.contains(slot)) {
    count_stale(arrival, step, counters_.duplicate);
    return;
  }
  batch.present.insert(slot);
  sink_.place(arrival, batch.buffer, slot);
  count_placed(batch, 1, position, position);
}

/// A restart soon after the start stays within reach, and shows only as an unbroken run of packets
/// that bring nothing new. One batch that is delayed or repeated is too short to count as one.
void Window::count_stale(const Arrival& arrival, std::int64_t step, std::uint64_t& counter) {
  if (step > 0) {
    stale_run_ = 0;
  } else if (stale_run_ == 0 || arrival.raw != last_stale_raw_) {
    ++stale_run_;
  }
  last_stale_raw_ = arrival.raw;
  if (stale_run_ <= std::max(kLeastStaleRun, slots_ + slots_ / 2)) {
    ++counter;
    return;
  }
  resync(arrival);
  place(arrival, 0);
}

void Window::count_placed(OpenBatch& batch, std::uint32_t count, std::int64_t low,
                          std::int64_t high) {
  if (batch.count == 0) batch.first_arrival = now_;
  const bool first = placed_since_resync_ == 0;
  lowest_placed_ = first ? low : std::min(lowest_placed_, low);
  highest_placed_ = first ? high : std::max(highest_placed_, high);
  batch.count += count;
  placed_since_resync_ += count;
  counters_.placed += count;
  stale_run_ = 0;
  if (batch.count == slots_) deliver_full();
}

void Window::advance_to(std::int64_t base) {
  const std::int64_t end = std::min(base, base_ + width_);
  while (base_ < end) deliver_oldest();
  base_ = base;
}

void Window::deliver_full() {
  while (open(base_).count == slots_) deliver_oldest();
}

void Window::deliver_oldest() {
  OpenBatch& batch = open(base_);
  if (batch.count != 0) {
    if (!delivered_ && counters_.resyncs != 0) id_offset_ = next_id_ - base_;
    delivered_ = true;
    const std::uint64_t id = id_offset_ + base_;
    next_id_ = id + 1;
    const bool withheld = withhold_ && batch.count < slots_;
    sink_.deliver({batch.buffer, static_cast<std::int64_t>(id), batch.count, resynced_, withheld},
                  batch.present);
    ++(withheld ? counters_.withheld : counters_.batches);
    resynced_ = resynced_ && withheld;
    batch.buffer = kNoBuffer;
    batch.count = 0;
  }
  ++base_;
}

std::optional<TimePoint> Window::oldest_arrival() const {
  for (std::int64_t number = base_; number < base_ + width_; ++number) {
    if (open(number).count != 0) return open(number).first_arrival;
  }
  return std::nullopt;
}

void Window::expire(TimePoint cutoff) {
  for (auto oldest = oldest_arrival(); oldest && *oldest <= cutoff; oldest = oldest_arrival()) {
    while (open(base_).count == 0) ++base_;
    deliver_oldest();
    deliver_full();
  }
}

void Window::finish() {
  dismiss_suspects();
  advance_to(base_ + width_);
}

std::uint64_t Window::missing_since_resync() const {
  if (placed_since_resync_ == 0) return 0;
  return static_cast<std::uint64_t>(highest_placed_ - lowest_placed_ + 1) - placed_since_resync_;
}

ReorderCounters Window::counters() const {
  ReorderCounters all = counters_;
  all.received = all.placed + all.duplicate + all.late + all.malformed + all.overrun;
  all.missing += missing_since_resync();
  return all;
}

bool Window::accepts(std::int64_t first, std::span<const Run> runs) const {
  std::int64_t reached = batch_of(highest_);
  std::int64_t low = highest_;
  std::int64_t high = highest_;
  std::int64_t last_pushed_out = -1;  // The last packet of the batches that `number` pushes out.
  for (std::int64_t i = 0; i < std::ssize(runs); ++i) {
    if (i >= width_ && runs[i - width_].count != 0) {
      last_pushed_out = std::max<std::int64_t>(last_pushed_out, runs[i - width_].last_packet);
    }
    const Run& run = runs[i];
    if (run.count == 0) continue;
    const std::int64_t number = first + i;
    // No packet is late, and with no batch skipped none is suspect.
    if (number < base_ || run.first_packet < last_pushed_out || number > reached + 1) return false;
    reached = std::max(reached, number);
    low = std::min(low, number * slots_ + run.lowest_slot);
    high = std::max(high, number * slots_ + run.highest_slot);
  }
  // Each packet was nearer than this to the highest before it, so it unwraps as the kernel took it.
  const std::int64_t furthest = std::min(high - low, (width_ + 1) * slots_);
  return static_cast<std::uint64_t>(furthest) <= layout_.max_raw / 2;
}

void Window::admit(std::int64_t first, std::span<const Run> runs) {
  for (std::int64_t number = first; const Run& run : runs) {
    if (run.count != 0) {
      const std::int64_t high = number * slots_ + run.highest_slot;
      raise_highest(high);
      if (number >= base_ + width_) {
        advance_to(number - width_ + 1);
        deliver_full();
      }
      OpenBatch& batch = open(number);
      if (batch.buffer == kNoBuffer) batch.buffer = sink_.acquire(number);
      count_placed(batch, run.count, number * slots_ + run.lowest_slot, high);
    }
    ++number;
  }
}

}  // namespace gpuwire::detail
