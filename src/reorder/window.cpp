#include "reorder/window.h"

#include <algorithm>
#include <bit>

#include "protocols/protocol.h"

namespace gpuwire::detail {
namespace {

constexpr std::int64_t kLeastReach = 64;
constexpr std::int64_t kLeastStaleRun = 16;
/// A jump forward that is longer than this and lands near zero is a restart rather than loss.
constexpr std::int64_t kLongestGapToZero = 1024;
/// Packets that agree with each other before a jump forward is believed, or a restart.
constexpr std::uint32_t kPacketsToConfirmGap = 2;
constexpr std::uint32_t kPacketsToConfirmRestart = 8;

/// A packet counts once, however many pieces it has.
void count(const Arrival& arrival, std::uint64_t& counter) {
  counter += arrival.continues ? 0 : 1;
}

}  // namespace

Window::Window(const ReorderConfig& config, const StreamFormat& format, HeldPackets& held,
               WindowSink& sink)
    : format_(format),
      held_(held),
      sink_(sink),
      width_(config.open_batches),
      withhold_(config.missing_action == MissingAction::drop),
      has_pieces_(format.fill == SlotFill::pieces),
      ids_continue_(format.method == MethodKind::counter),
      open_(std::bit_ceil(config.open_batches)),
      coverage_(has_pieces_ ? open_.size() * format.grid.slots() : 0, format.slot_bytes),
      rows_(format.grid.rows),
      reach_(std::max(kLeastReach, 2 * width_ * rows_)) {
  for (OpenBatch& batch : open_) batch.present = SlotSet(format.grid.slots());
}

void Window::start(Int128 value) {
  grid_ = format_.grid;
  slots_ = grid_.slots();
  slot_bytes_ = format_.slot_bytes;
  last_cell_bytes_ = format_.last_cell_bytes();
  longest_gap_ = std::max(format_.time.max_gap, ids_continue_ ? 4 * reach_ : 0);
  reach_ahead_ = std::min(reach_, longest_gap_);

  started_ = true;
  delivered_ = false;
  base_ = 0;
  highest_ = axis_.start(format_.time, grid_.rows, value);
  id_offset_ = static_cast<std::uint64_t>(floor_div(axis_.index_of(0), rows_));
  stale_run_ = 0;
}

bool Window::would_accept(Int128 first, Int128 next) const {
  TimeAxis axis;
  const std::int64_t from = axis.start(format_.time, format_.grid.rows, first);
  const std::int64_t to = axis.position_of(next, from);
  return to >= (1 - width_) * rows_ && to - from <= reach_;
}

std::int64_t Window::batch_of(std::int64_t position) const {
  const std::int64_t offset = position - base_ * rows_;
  if (offset >= 0 && offset < rows_) return base_;
  return base_ + (offset >= 0 ? offset : offset - rows_ + 1) / rows_;
}

std::optional<Window::InOrder> Window::next_in_order() const {
  const std::int64_t position = highest_ + 1;
  if (!is_steady() || must_restart_ || packets_since_resync_ < 2 || position < base_ * rows_)
    return std::nullopt;
  // A batch with a gap holds the window back, until packets beyond the window push it out.
  const bool has_no_gap =
      batch_of(position) == base_ && open(base_).count == position - base_ * rows_;
  return InOrder{position, raw_at(position), has_no_gap ? INT64_MAX : (base_ + width_) * rows_};
}

std::uint64_t Window::raw_at(std::int64_t position) const {
  const Int128 index = axis_.index_of(position);
  const Int128 modulus = format_.time.modulus;
  return static_cast<std::uint64_t>(index - floor_div(index, modulus) * modulus);
}

std::uint32_t Window::buffer_of(std::int64_t batch) const {
  return batch >= base_ && batch < base_ + width_ ? open(batch).buffer : kNoBuffer;
}

void Window::admit(std::span<const Arrival> arrivals) {
  while (!arrivals.empty()) {
    const std::size_t taken = fill_open(arrivals);
    if (taken == 0) admit(arrivals.front());
    arrivals = arrivals.subspan(std::max<std::size_t>(taken, 1));
  }
}

std::size_t Window::admit_inside(std::span<const Arrival> arrivals) {
  std::size_t done = 0;
  while (done < arrivals.size()) {
    const std::size_t taken = fill_open(arrivals.subspan(done));
    if (taken == 0 && side_of(arrivals[done]) != Side::inside) break;
    if (taken == 0) admit(arrivals[done]);
    done += std::max<std::size_t>(taken, 1);
  }
  return done;
}

Window::Side Window::side_of(const Arrival& arrival) {
  if (must_restart_) return Side::inside;
  const std::int64_t position = position_of(arrival);
  const std::int64_t number = batch_of(position);
  if (number >= base_ + width_) return position - highest_ > reach_ ? Side::far_ahead : Side::ahead;
  // Until the first delivery, the window can still move back.
  return number >= base_ || (!delivered_ && batch_of(highest_) - number < width_) ? Side::inside
                                                                                  : Side::behind;
}

void Window::count_late(const Arrival& arrival) {
  count(arrival, counters_.late);
}

/// The usual case, with one update of the accounts: admits packets for as long as they take empty
/// places in one batch that already has some. Returns how many.
std::size_t Window::fill_open(std::span<const Arrival> arrivals) {
  if (!is_steady() || must_restart_ || after_silence_ || reach_ahead_ < rows_) return 0;
  const std::int64_t newest = batch_of(highest_);
  std::int64_t number = newest;
  if (newest != base_ && width_ * rows_ <= axis_.unambiguous())
    number = std::min(newest, batch_of(position_of(arrivals.front())));
  if (buffer_of(number) == kNoBuffer) return 0;
  return has_pieces_ ? fill<true>(number, arrivals) : fill<false>(number, arrivals);
}

template <bool kPieces>
std::size_t Window::fill(std::int64_t number, std::span<const Arrival> arrivals) {
  const std::uint32_t buffer = buffer_of(number);
  OpenBatch& batch = open(number);
  const std::int64_t start = number * rows_;
  // Copies can stay in registers.
  const Grid grid = grid_;
  const std::uint32_t slot_bytes = slot_bytes_;
  const std::span<std::uint64_t> present = batch.present.words();
  const std::size_t first_slot = index_of(number) * slots_;
  // A counter with few values can stand for two rows of one batch. Only the exact way tells which.
  TimeAxis::Near near = rows_ <= axis_.unambiguous() ? axis_.near() : TimeAxis::Near{};
  near.lowest_position -= start;

  std::array<std::uint32_t, WindowSink::kMostAtOnce> slots;
  std::uint32_t* next_slot = slots.data();
  std::uint32_t low = UINT32_MAX;
  std::uint32_t high =
      highest_ - start < rows_ ? static_cast<std::uint32_t>(highest_ - start) * grid.cells : 0;
  std::uint32_t filled = 0;
  std::uint32_t uncounted = 0;
  for (const Arrival& arrival : arrivals.first(std::min(arrivals.size(), slots.size()))) {
    std::int64_t row = 0;
    if (!near.find(arrival.time(), row) || static_cast<std::uint64_t>(row) >= grid.rows)
        [[unlikely]] {
      row =
          axis_.position_of(arrival.time(), std::max(highest_, start + high / grid.cells)) - start;
      if (static_cast<std::uint64_t>(row) >= grid.rows) break;
    }
    const std::uint32_t counted = static_cast<std::uint32_t>(row) * grid.cells + arrival.cell;
    const std::uint32_t slot = grid.slot(row, arrival.cell);
    std::uint64_t& word = present[slot / SlotSet::kBits];
    const std::uint64_t bit = std::uint64_t{1} << slot % SlotSet::kBits;
    if ((word & bit) != 0) break;
    if constexpr (kPieces) {
      using enum PieceCoverage::Outcome;
      const auto outcome = coverage_.add(first_slot + slot, arrival.slot_offset, arrival.bytes);
      if (outcome != added && outcome != completes) break;
      word |= outcome == completes ? bit : 0;
      filled += outcome == completes ? 1 : 0;
      uncounted += arrival.continues ? 1 : 0;
    } else {
      word |= bit;
      if (arrival.bytes != slot_bytes && is_short(arrival)) [[unlikely]]
        ++counters_.padded;
    }
    *next_slot++ = slot;
    low = std::min(low, counted);
    high = std::max(high, counted);
  }
  const auto taken = static_cast<std::uint32_t>(next_slot - slots.data());
  if (taken == 0) return 0;
  if constexpr (!kPieces) filled = taken;
  highest_ = std::max(highest_, start + high / grid.cells);
  batch.count += filled;
  filled_ += filled;
  counters_.placed += taken - uncounted;
  sink_.place(arrivals.first(taken), buffer, slots.data());
  const Int128 first = Int128{number} * slots_;
  count_placed(batch, taken, {first + low, first + high}, arrivals.front().arrival_ns);
  return taken;
}

void Window::admit(const Arrival& arrival) {
  if (std::exchange(must_restart_, false)) {
    dismiss_suspects();
    resync(arrival.time());
  }
  std::int64_t position = axis_.position_of(arrival.time(), highest_);
  const auto is_in_reach = [&](std::int64_t from) {
    return position - from >= -reach_ && position - from <= reach_ahead_;
  };
  if (!early_.empty()) {
    // The stream may go on from the early packet, by when a short counter has wrapped.
    const std::int64_t after_early = axis_.position_of(arrival.time(), early_position_);
    if (std::abs(after_early - early_position_) < std::abs(position - highest_))
      position = after_early;
  }
  if (!is_in_reach(highest_) && (early_.empty() || !is_in_reach(early_position_)))
    return suspect(arrival);
  if (!suspects_.empty()) dismiss_suspects();
  place(arrival, position);
  place_early();
}

void Window::resync(Int128 value) {
  deliver_all();
  counters_.missing += missing_since_resync();
  packets_since_resync_ = 0;
  filled_before_resync_ = filled_;
  ++counters_.resyncs;
  resynced_ = true;
  start(value);
}

void Window::suspect(const Arrival& arrival) {
  bool confirms = true;
  if (!suspects_.empty()) {
    const Arrival& last = held_.back(suspects_);
    const std::int64_t apart = axis_.steps_between(last.time(), arrival.time());
    // A copy of a stray packet, or a further piece of its slot, does not count as a second stray.
    confirms = !arrival.continues && (apart != 0 || arrival.cell != last.cell);
    if (!confirms && !has_pieces_) return count(arrival, counters_.late);
    if (std::abs(apart) > std::max(reach_, kLongestGapToZero)) dismiss_suspects();
  }
  const bool is_held = held_.add(suspects_, arrival);
  if (!is_held) count(arrival, counters_.late);
  if (suspects_.empty()) return;
  confirmations_ += confirms ? 1 : 0;

  const Int128 first = held_.front(suspects_).time();
  const std::int64_t jump = axis_.position_of(first, highest_) - highest_;
  const bool to_zero =
      axis_.is_near_zero(first, reach_) && jump > std::max(kLongestGapToZero, 2 * reach_);
  // With one packet placed so far, that one is more likely the stray.
  const bool is_gap = jump > 0 && jump <= longest_gap_ && !to_zero && packets_since_resync_ != 1;
  // Slots too large to hold eight of are believed when there is no more room.
  if (is_held && confirmations_ < (is_gap ? kPacketsToConfirmGap : kPacketsToConfirmRestart))
    return;
  confirmations_ = 0;
  if (!is_gap) resync(first);
  std::int64_t near = is_gap ? highest_ + jump : highest_;
  held_.release(suspects_, [&](const Arrival& each) {
    const std::uint64_t resyncs = counters_.resyncs;
    const std::int64_t position = axis_.position_of(each.time(), near);
    place(each, position);
    place_early();
    near = counters_.resyncs == resyncs ? std::max(near, position) : highest_;
  });
}

void Window::dismiss_suspects() {
  held_.release(suspects_, [&](const Arrival& each) { count(each, counters_.late); });
  confirmations_ = 0;
}

void Window::place(const Arrival& arrival, std::int64_t position) {
  const std::int64_t number = batch_of(position);
  if (number >= base_ + width_ && !make_room(arrival, position)) return;
  if (position > highest_) {
    highest_ = position;
    stale_run_ = -1;  // This packet does not count towards a run either.
  }
  if (number < base_) {
    if (delivered_ || batch_of(highest_) - number >= width_) {
      count_stale(arrival, position, counters_.late);
      return;
    }
    base_ = number;
  }

  OpenBatch& batch = open(number);
  const auto row = static_cast<std::uint32_t>(position - number * rows_);
  const std::uint32_t slot = grid_.slot(row, arrival.cell);
  if (batch.buffer == kNoBuffer) {
    batch.buffer = sink_.acquire(number);
    if (batch.buffer != kNoBuffer) batch.present.clear();
  }
  using enum PieceCoverage::Outcome;
  const auto outcome = batch.buffer == kNoBuffer ? no_room : occupy(arrival, number, slot);
  if (outcome == overlaps) return count_duplicate(arrival, position, slot);
  if (outcome == no_room) {
    stale_run_ = 0;
    return count(arrival, counters_.overrun);
  }
  count(arrival, counters_.placed);
  if (!has_pieces_ && is_short(arrival)) ++counters_.padded;
  if (std::exchange(after_silence_, false) && !batch.uncertain_slot) batch.uncertain_slot = slot;
  sink_.place({&arrival, 1}, batch.buffer, &slot);
  const Int128 counted = Int128{position} * grid_.cells + arrival.cell;
  count_placed(batch, 1, {counted, counted}, arrival.arrival_ns);
}

/// For a packet beyond the window. One alone may be corrupt, so the window moves only for two, and
/// only as far as the nearer needs. Returns whether this one is then inside.
bool Window::make_room(const Arrival& arrival, std::int64_t position) {
  if (!early_.empty()) {
    const bool is_same = arrival.continues ||
                         (position == early_position_ && arrival.cell == held_.front(early_).cell);
    if (is_same && !has_pieces_) {
      ++counters_.duplicate;
      return false;
    }
    if (is_same && held_.add(early_, arrival)) return false;
    advance_to(batch_of(std::min(position, early_position_)) - width_ + 1);
    deliver_full();
    place_early();
    if (batch_of(position) < base_ + width_) return true;
  }
  early_position_ = position;
  if (held_.add(early_, arrival)) return false;
  advance_to(batch_of(position) - width_ + 1);
  deliver_full();
  return true;
}

void Window::place_early() {
  if (early_.empty() || batch_of(early_position_) >= base_ + width_) return;
  const std::int64_t position = early_position_;
  const std::uint64_t resyncs = counters_.resyncs;
  held_.release(early_, [&](const Arrival& each) {
    place(each, counters_.resyncs == resyncs ? position : axis_.position_of(each.time(), highest_));
  });
}

/// Marks the arrival's place as taken, and its slot as filled if that is then whole.
PieceCoverage::Outcome Window::occupy(const Arrival& arrival, std::int64_t number,
                                      std::uint32_t slot) {
  OpenBatch& batch = open(number);
  if (batch.present.contains(slot)) return PieceCoverage::Outcome::overlaps;
  if (has_pieces_) {
    const auto outcome =
        coverage_.add(index_of(number) * slots_ + slot, arrival.slot_offset, arrival.bytes);
    if (outcome != PieceCoverage::Outcome::completes) return outcome;
  }
  batch.present.insert(slot);
  ++batch.count;
  ++filled_;
  return PieceCoverage::Outcome::completes;
}

void Window::count_duplicate(const Arrival& arrival, std::int64_t position, std::uint32_t slot) {
  const std::int64_t number = batch_of(position);
  if (!count_stale(arrival, position, counters_.duplicate) || arrival.continues) return;
  // Comparing the first few, and then a few more, is enough to notice a second sender.
  if (counters_.duplicate > 64 && counters_.duplicate % 1024 != 0) return;
  if (!has_pieces_ ||
      coverage_.covers(index_of(number) * slots_ + slot, arrival.slot_offset, arrival.bytes))
    sink_.compare(arrival, open(number).buffer, slot);
}

/// A restart soon after the start stays within reach, and shows only as an unbroken run of packets
/// that bring nothing new. One batch that is delayed or repeated is too short to count as one.
/// Returns false if it has followed such a restart, and placed the packet after all.
bool Window::count_stale(const Arrival& arrival, std::int64_t position, std::uint64_t& counter) {
  const std::pair place_of_it(position, arrival.cell);
  if (!arrival.continues && (stale_run_ <= 0 || place_of_it != last_stale_)) ++stale_run_;
  if (!arrival.continues) last_stale_ = place_of_it;
  if (stale_run_ <= std::max<std::int64_t>(kLeastStaleRun, slots_ + slots_ / 2)) {
    count(arrival, counter);
    return true;
  }
  resync(arrival.time());
  place(arrival, highest_);
  return false;
}

void Window::count_placed(OpenBatch& batch, std::uint32_t packets, const SlotRange& range,
                          std::int64_t arrival_ns) {
  if (batch.packets == 0) batch.arrival_ns = arrival_ns;
  // A first packet that stayed alone while other batches filled may have had a corrupt counter.
  if (batch.packets == 0 ||
      (batch.packets == 1 && batch.placed_before + 1 != packets_since_resync_)) {
    batch.timer = now_;
    batch.placed_before = packets_since_resync_;
  }
  batch.last_arrival = now_;
  batch.packets += packets;
  const bool first = packets_since_resync_ == 0;
  placed_range_ = {first ? range.low : std::min(placed_range_.low, range.low),
                   first ? range.high : std::max(placed_range_.high, range.high)};
  packets_since_resync_ += packets;
  stale_run_ = 0;
  if (batch.count == slots_) deliver_full();
}

void Window::note_silence(double half_cycles) {
  if (packets_since_resync_ == 0) return;
  const auto rows = (placed_range_.high - placed_range_.low) / grid_.cells + 1;
  if (half_cycles < static_cast<double>(packets_since_resync_) / static_cast<double>(rows)) return;
  after_silence_ = true;
  ++silences_;
}

void Window::advance_to(std::int64_t base) {
  const std::int64_t end = std::min(base, base_ + width_);
  while (base_ < end) deliver_oldest();
  base_ = base;
}

void Window::deliver_full() {
  while (open(base_).count == slots_) deliver_oldest();
}

void Window::deliver_all() {
  advance_to(base_ + width_);
  if (early_.empty()) return;
  base_ = batch_of(early_position_);
  place_early();
  advance_to(base_ + width_);
}

void Window::identify(Delivery& delivery) {
  if (!delivered_ && counters_.resyncs != 0 && ids_continue_) id_offset_ = next_id_ - base_;
  const std::uint64_t id = id_offset_ + base_;
  next_id_ = id + 1;
  const Int128 index = axis_.index_of(base_ * rows_);
  delivery.id = static_cast<std::int64_t>(id);
  delivery.index = static_cast<std::int64_t>(index);
  delivery.utc_ns = protocol_->utc_ns(index, axis_.base());
}

void Window::deliver_oldest() {
  OpenBatch& batch = open(base_);
  if (batch.packets != 0) {
    Delivery delivery{.buffer = batch.buffer,
                      .count = batch.count,
                      .follows_resync = resynced_,
                      .withheld = withhold_ && batch.count < slots_,
                      .arrival_ns = batch.arrival_ns,
                      .uncertain_slot = std::exchange(batch.uncertain_slot, std::nullopt)};
    identify(delivery);
    delivered_ = true;
    sink_.deliver(delivery, batch.present);
    ++(delivery.withheld ? counters_.withheld : counters_.batches);
    resynced_ = resynced_ && delivery.withheld;
    last_delivered_arrival_ = batch.last_arrival;
    if (has_pieces_) coverage_.clear(index_of(base_) * slots_, slots_);
    batch.buffer = kNoBuffer;
    batch.count = batch.packets = 0;
  }
  ++base_;
}

std::optional<TimePoint> Window::oldest_arrival() const {
  for (std::int64_t number = base_; number < base_ + width_; ++number) {
    const OpenBatch& batch = open(number);
    // A batch of one packet waits for as long as the batches before it were still being filled.
    if (batch.packets == 1) return std::max(batch.timer, last_delivered_arrival_);
    if (batch.packets != 0) return batch.timer;
  }
  return std::nullopt;
}

void Window::expire(TimePoint cutoff) {
  for (auto oldest = oldest_arrival(); oldest && *oldest <= cutoff; oldest = oldest_arrival()) {
    while (open(base_).packets == 0) ++base_;
    deliver_oldest();
    deliver_full();
    place_early();
  }
}

void Window::finish() {
  dismiss_suspects();
  if (started_) deliver_all();
}

std::uint64_t Window::missing_since_resync() const {
  if (packets_since_resync_ == 0) return 0;
  return static_cast<std::uint64_t>(placed_range_.high - placed_range_.low + 1) -
         (filled_ - filled_before_resync_);
}

ReorderCounters Window::counters() const {
  ReorderCounters all = counters_;
  all.missing += missing_since_resync();
  return all;
}

SlotCounters Window::slot_counters() const {
  SlotCounters slots{.filled = filled_, .lost = counters_.missing};
  if (packets_since_resync_ == 0) return slots;
  // Of the slots before the window, those that were not filled never will be.
  const Int128 end = std::min(placed_range_.high + 1, Int128{base_} * slots_);
  std::uint64_t filled_before = filled_ - filled_before_resync_;
  for (const OpenBatch& batch : open_) filled_before -= batch.count;
  if (end > placed_range_.low)
    slots.lost += static_cast<std::uint64_t>(end - placed_range_.low) - filled_before;
  return slots;
}

}  // namespace gpuwire::detail
