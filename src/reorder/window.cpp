#include "reorder/window.h"

#include <algorithm>
#include <bit>

#include "protocols/protocol.h"

namespace gpuwire::detail {
namespace {

/// A packet counts once, however many pieces it has.
void count(const Arrival& arrival, std::uint64_t& counter) {
  counter += arrival.continues ? 0 : 1;
}

}  // namespace

Window::Window(const ReorderConfig& config, const StreamFormat& format, SourceTable& sources,
               EventQueue& events, WindowSink& sink)
    : format_(format),
      sources_(sources),
      events_(events),
      sink_(sink),
      width_(config.open_batches),
      rows_(format.grid.rows),
      withhold_(config.missing_action == MissingAction::drop),
      open_(std::bit_ceil(config.open_batches)),
      coverage_(format.fill == SlotFill::pieces ? open_.size() * format.grid.slots() : 0) {
  for (OpenBatch& batch : open_) batch.filled = SlotSet(format.grid.slots());
  lane_slots_.reserve(RunFields::kLongestPeriod);
  lane_groups_.reserve(RunFields::kLongestPeriod);
}

void Window::begin_segment(Int128 value) {
  const std::int64_t live_from = (base_ - width_) * rows_;
  end_segment();
  grid_ = format_.grid;
  slots_ = grid_.slots();
  has_pieces_ = format_.fill == SlotFill::pieces;
  coverage_.set_slot_bytes(format_.slot_bytes);
  accounts_.begin_segment(grid_);

  delivered_ = false;
  base_ = 0;
  highest_ = axis_.start(format_.time, grid_.rows, value);
  sources_.move_live(live_from, highest_ - 1);
  id_offset_ = static_cast<std::uint64_t>(floor_div(axis_.index_of(0), rows_));
  const bool is_later = std::exchange(has_ended_segment_, false);
  counters_.resyncs += is_later ? 1 : 0;
  resynced_ |= is_later;
  if (!is_later) return;
  StreamEvent event = event_at(highest_);
  event.kind = StreamEvent::Kind::segment;
  events_.push(event);
}

void Window::end_segment() {
  if (accounts_.packets() == 0) return;
  if (has_pieces_ && format_.method->is_one_run) keep_last_pieces();
  advance_to(base_ + width_);
  accounts_.end_segment();
  has_ended_segment_ = true;
}

void Window::end_segment_in_outage(std::int64_t position, std::uint32_t cell) {
  StreamEvent event = event_at(highest_ + 1);
  event.slots = static_cast<std::uint64_t>(Int128{position} * grid_.cells + cell -
                                           accounts_.range().high - 1);
  end_segment();
  accounts_.count_outage(event.slots);
  events_.push(event);
}

/// A run of samples may end inside a slot. That slot is short, and nothing of it is lost.
void Window::keep_last_pieces() {
  for (std::uint32_t source = 0; source < sources_.size(); ++source) {
    const std::int64_t position = sources_.has_several() ? sources_.position(source) : highest_;
    if (position < base_ * rows_ || buffer_of(batch_of(position)) == kNoBuffer) continue;
    const std::int64_t number = batch_of(position);
    const std::uint32_t slot = slot_at(position, source);
    const std::uint32_t bytes = coverage_.leading_bytes(in_coverage(number, slot));
    OpenBatch& batch = open(number);
    if (bytes == 0 || batch.filled.contains(slot)) continue;
    sink_.pad(batch.buffer, slot, bytes);
    batch.filled.insert(slot);
    ++batch.count;
    mark_short(batch, slot, bytes);
  }
}

std::int64_t Window::batch_of(std::int64_t position) const {
  const std::int64_t offset = position - base_ * rows_;
  if (offset >= 0 && offset < rows_) return base_;
  return base_ + (offset >= 0 ? offset : offset - rows_ + 1) / rows_;
}

int Window::side_of(std::int64_t position) const {
  if (position >= end()) return 1;
  if (position >= base_ * rows_) return 0;
  return !delivered_ && batch_of(highest_) - batch_of(position) < width_ ? 0 : -1;
}

std::uint32_t Window::slot_at(std::int64_t position, std::uint32_t cell) const {
  return grid_.slot(static_cast<std::uint32_t>(position - batch_of(position) * rows_), cell);
}

std::uint64_t Window::raw_at(std::int64_t position) const {
  const Int128 index = axis_.index_of(position);
  const Int128 modulus = format_.time.modulus;
  return static_cast<std::uint64_t>(index - floor_div(index, modulus) * modulus);
}

std::uint32_t Window::buffer_of(std::int64_t batch) const {
  return batch >= base_ && batch < base_ + width_ ? open(batch).buffer : kNoBuffer;
}

StreamEvent Window::event_at(std::int64_t position) const {
  return {.segment = counters_.resyncs,
          .index = static_cast<std::int64_t>(axis_.index_of(position))};
}

std::size_t Window::fill(std::span<const Arrival> arrivals) {
  if (after_silence_) return 0;
  const std::int64_t newest = batch_of(highest_);
  std::int64_t number = newest;
  if (newest != base_ && width_ * rows_ <= axis_.unambiguous())
    number = std::min(newest, batch_of(axis_.position_of(arrivals.front().time(), highest_)));
  if (buffer_of(number) == kNoBuffer) return 0;
  return has_pieces_ ? fill<true>(number, arrivals) : fill<false>(number, arrivals);
}

template <bool kPieces>
std::size_t Window::fill(std::int64_t number, std::span<const Arrival> arrivals) {
  OpenBatch& batch = open(number);
  const std::int64_t start = number * rows_;
  // Copies can stay in registers.
  const Grid grid = grid_;
  const std::uint32_t slot_bytes = format_.slot_bytes;
  const std::span<std::uint64_t> taken_slots = batch.filled.words();
  const std::size_t first_slot = in_coverage(number, 0);
  std::int64_t* const source_positions = sources_.has_several() ? sources_.positions() : nullptr;
  // A counter with few values can stand for two rows of one batch. Only the exact way tells which.
  TimeAxis::Near near = rows_ <= axis_.unambiguous() ? axis_.near() : TimeAxis::Near{};
  near.lowest_position -= start;

  std::array<std::uint32_t, WindowSink::kMostAtOnce> slots;
  std::uint32_t* next_slot = slots.data();
  std::uint32_t low = UINT32_MAX;
  std::uint32_t high = 0;
  std::uint32_t filled = 0;
  std::uint32_t uncounted = 0;
  bool has_parts = batch.has_parts;
  for (const Arrival& arrival : arrivals.first(std::min(arrivals.size(), slots.size()))) {
    std::int64_t row = 0;
    if (!near.find(arrival.time(), row) || static_cast<std::uint64_t>(row) >= grid.rows)
        [[unlikely]] {
      const std::int64_t reached = std::max(highest_, start + high / grid.cells);
      row = axis_.position_of(arrival.time(), reached) - start;
      if (static_cast<std::uint64_t>(row) >= grid.rows ||
          axis_.offset_from_grid(arrival.time(), reached) != 0)
        break;
    }
    const std::uint32_t counted = static_cast<std::uint32_t>(row) * grid.cells + arrival.cell;
    const std::uint32_t slot = grid.slot(row, arrival.cell);
    std::uint64_t& word = taken_slots[slot / SlotSet::kBits];
    const std::uint64_t bit = std::uint64_t{1} << slot % SlotSet::kBits;
    if (((word & bit) | arrival.idle_before) != 0) break;
    if constexpr (kPieces) {
      using enum PieceCoverage::Outcome;
      const auto outcome = coverage_.add(first_slot + slot, arrival.slot_offset, arrival.bytes);
      if (outcome != added && outcome != completes) break;
      has_parts |= outcome == added;
      word |= outcome == completes ? bit : 0;
      filled += outcome == completes ? 1 : 0;
      uncounted += arrival.continues ? 1 : 0;
    } else {
      if (arrival.bytes != slot_bytes && arrival.bytes < format_.bytes_of_cell(arrival.cell))
          [[unlikely]]
        break;
      word |= bit;
    }
    if (source_positions != nullptr) source_positions[arrival.cell] = start + row;
    *next_slot++ = slot;
    low = std::min(low, counted);
    high = std::max(high, counted);
  }
  const auto taken = static_cast<std::uint32_t>(next_slot - slots.data());
  if (taken == 0) return 0;
  if constexpr (!kPieces) filled = taken;
  batch.has_parts = has_parts;
  highest_ = std::max(highest_, start + high / grid.cells);
  batch.count += filled;
  accounts_.count_filled(filled);
  counters_.placed += taken - uncounted;
  sink_.place(arrivals.first(taken), batch.buffer, slots.data());
  const Int128 first = Int128{number} * slots_;
  count_placed(batch, taken, {first + low, first + high}, arrivals.front().arrival_ns);
  return taken;
}

Window::Spot Window::spot_of(const Arrival& arrival, std::int64_t position) const {
  if (const int side = side_of(position); side != 0) return side > 0 ? Spot::beyond : Spot::behind;
  const std::int64_t number = batch_of(position);
  if (buffer_of(number) == kNoBuffer) return Spot::vacant;
  const std::uint32_t slot = slot_at(position, arrival.cell);
  const bool is_taken = open(number).filled.contains(slot) ||
                        (has_pieces_ && coverage_.overlaps(in_coverage(number, slot),
                                                           arrival.slot_offset, arrival.bytes));
  return is_taken ? Spot::taken : Spot::vacant;
}

void Window::place(const Arrival& arrival, std::int64_t position) {
  if (arrival.only_tells_of_idle())
    return mark_idle(arrival.cell, position - arrival.idle_before, position);
  highest_ = std::max(highest_, position);
  if (side_of(position) < 0) return count_late(arrival);
  const std::int64_t number = batch_of(position);
  base_ = std::min(base_, number);

  OpenBatch& batch = open(number);
  const std::uint32_t slot = slot_at(position, arrival.cell);
  if (batch.buffer == kNoBuffer) {
    batch.buffer = sink_.acquire(number);
    if (batch.buffer != kNoBuffer) batch.filled.clear();
  }
  std::int64_t& of_source = sources_.positions()[sources_.source_of(arrival.cell)];
  of_source = std::max(of_source, position);
  using enum PieceCoverage::Outcome;
  const auto outcome = batch.buffer == kNoBuffer ? no_room : occupy(arrival, number, slot);
  if (outcome == overlaps) return count_duplicate(arrival, number, slot);
  if (outcome == no_room) return count(arrival, counters_.overrun);
  count(arrival, counters_.placed);
  if (!has_pieces_ && arrival.bytes < format_.bytes_of_cell(arrival.cell)) {
    mark_short(batch, slot, arrival.bytes);
  } else if (outcome == completes) {
    accounts_.count_filled(1);
  }
  if (std::exchange(after_silence_, false) && !batch.uncertain_slot) batch.uncertain_slot = slot;
  if (arrival.idle_before != 0) mark_idle(arrival.cell, position - arrival.idle_before, position);
  sink_.place({&arrival, 1}, batch.buffer, &slot);
  const Int128 counted = Int128{position} * grid_.cells + arrival.cell;
  count_placed(batch, 1, {counted, counted}, arrival.arrival_ns);
}

/// Marks the arrival's place as taken, and its slot as filled if that is then whole.
PieceCoverage::Outcome Window::occupy(const Arrival& arrival, std::int64_t number,
                                      std::uint32_t slot) {
  OpenBatch& batch = open(number);
  if (batch.filled.contains(slot)) return PieceCoverage::Outcome::overlaps;
  if (has_pieces_) {
    const auto outcome =
        coverage_.add(in_coverage(number, slot), arrival.slot_offset, arrival.bytes);
    batch.has_parts |= outcome == PieceCoverage::Outcome::added;
    if (outcome != PieceCoverage::Outcome::completes) return outcome;
  }
  batch.filled.insert(slot);
  ++batch.count;
  return PieceCoverage::Outcome::completes;
}

void Window::mark_short(OpenBatch& batch, std::uint32_t slot, std::uint32_t bytes) {
  batch.notes.short_slots.push_back({slot, format_.samples_in(bytes)});
  batch.notes.short_bytes.push_back(bytes);
  accounts_.count_short();
  ++counters_.padded;
}

/// The source chose to send nothing for the positions from `from` up to `to`.
void Window::mark_idle(std::uint32_t cell, std::int64_t from, std::int64_t to) {
  if (accounts_.packets() == 0) return;
  from = std::max(from, static_cast<std::int64_t>(floor_div(accounts_.range().low, grid_.cells)));
  if (from >= to) return;
  accounts_.count_idle(to - from);
  for (std::int64_t position = std::max(from, base_ * rows_); position < to; ++position)
    open(batch_of(position)).notes.idle_slots.push_back(slot_at(position, cell));
  // The batches that the window has passed over since its last delivery.
  if (delivered_ && from <= next_undelivered_ * rows_) idle_batches_ = base_ - next_undelivered_;
}

void Window::count_late(const Arrival& arrival) {
  if (arrival.continues) return;
  ++counters_.late;
  sources_.count_late(sources_.source_of(arrival.cell), event_at(highest_));
}

void Window::count_duplicate(const Arrival& arrival, std::int64_t number, std::uint32_t slot) {
  if (arrival.continues) return;
  // Comparing the first few, and then a few more, is enough to notice a second sender.
  if (++counters_.duplicate > 64 && counters_.duplicate % 1024 != 0) return;
  if (open(number).filled.contains(slot) ||
      coverage_.covers(in_coverage(number, slot), arrival.slot_offset, arrival.bytes))
    sink_.compare(arrival, open(number).buffer, slot);
}

void Window::count_placed(OpenBatch& batch, std::uint32_t packets, const SlotAccounts::Range& range,
                          std::int64_t arrival_ns) {
  if (batch.packets == 0) batch.arrival_ns = arrival_ns;
  // A first packet that stayed alone while other batches filled may have had a corrupt counter.
  if (batch.packets == 0 ||
      (batch.packets == 1 && batch.placed_before + 1 != accounts_.packets())) {
    batch.timer = now_;
    batch.placed_before = accounts_.packets();
  }
  batch.last_arrival = now_;
  batch.packets += packets;
  accounts_.count_packets(packets, range);
  deliver_settled();
}

void Window::count_speculated(std::int64_t batch, std::uint32_t packets, std::uint32_t lowest_slot,
                              std::uint32_t highest_slot, std::int64_t arrival_ns) {
  const std::int64_t start = batch * rows_;
  highest_ = std::max(highest_, start + highest_slot);
  advance_to_include(start);
  OpenBatch& speculated = open(batch);
  if (speculated.buffer == kNoBuffer) speculated.buffer = sink_.acquire(batch);
  speculated.count += packets;
  accounts_.count_filled(packets);
  counters_.placed += packets;
  count_placed(speculated, packets, {start + lowest_slot, start + highest_slot}, arrival_ns);
}

void Window::count_discarded(std::uint64_t duplicate, std::uint64_t late) {
  counters_.duplicate += duplicate;
  for (; late != 0; --late) count_late({});
}

void Window::note_silence(double half_cycles) {
  if (accounts_.packets() == 0) return;
  const auto rows = (accounts_.range().high - accounts_.range().low) / grid_.cells + 1;
  if (half_cycles < static_cast<double>(accounts_.packets()) / static_cast<double>(rows)) return;
  after_silence_ = true;
  ++silences_;
}

void Window::advance_to_include(std::int64_t position) {
  if (position < end()) return;
  // The packet at that position is on its way in, so what it leaves behind lies within the stream.
  const Int128 first_slot = Int128{position} * grid_.cells;
  if (accounts_.packets() != 0) accounts_.count_packets(0, {first_slot, first_slot});
  advance_to(batch_of(position) - width_ + 1);
  deliver_settled();
}

void Window::jump_to(std::int64_t position) {
  sources_.move_live((base_ - width_) * rows_, position - 1);
  advance_to_include(position);
  highest_ = position;
}

void Window::advance_to(std::int64_t base) {
  const std::int64_t end = std::min(base, base_ + width_);
  while (base_ < end) deliver_oldest();
  base_ = base;
}

void Window::deliver_settled() {
  while (is_settled(open(base_))) deliver_oldest();
}

BatchHeader Window::describe_oldest() {
  if (!delivered_ && counters_.resyncs != 0 && format_.method->is_counter)
    id_offset_ = next_id_ - base_;
  const std::uint64_t id = id_offset_ + base_;
  next_id_ = id + 1;
  const Int128 index = axis_.index_of(base_ * rows_);
  OpenBatch& batch = open(base_);
  Segment segment = format_.description;
  segment.number = counters_.resyncs;
  return {.id = static_cast<std::int64_t>(id),
          .index = static_cast<std::int64_t>(index),
          .utc_ns = protocol_->utc_ns(index, axis_.base()),
          .arrival_ns = batch.arrival_ns,
          .device_timestamp = protocol_->device_timestamp(index),
          .uncertain_slot = std::exchange(batch.uncertain_slot, std::nullopt),
          .follows_resync = resynced_,
          .indices_per_second = format_.indices_per_second,
          .segment = segment};
}

/// Accounts for the batches that the window has passed over since its last delivery.
void Window::count_empties(Delivery& delivery) {
  const std::int64_t count = delivered_ ? base_ - next_undelivered_ : 0;
  const bool are_idle = std::exchange(idle_batches_, 0) >= count;
  if (count == 0) return;
  StreamEvent gap = event_at(next_undelivered_ * rows_);
  gap.slots = accounts_.count_empty_batches(count, are_idle);
  if (gap.slots != 0) events_.push(gap);
  (withhold_ ? counters_.withheld : counters_.empty_batches) += count;
  if (withhold_) return;
  const Int128 first_index = axis_.index_of(next_undelivered_ * rows_);
  delivery.empties = {static_cast<std::uint64_t>(count),
                      protocol_->utc_ns(first_index, axis_.base()), are_idle};
}

void Window::deliver_oldest() {
  OpenBatch& batch = open(base_);
  std::vector<std::uint32_t>& idle = batch.notes.idle_slots;
  if (batch.packets == 0) {
    idle_batches_ += is_settled(batch) ? 1 : 0;
    idle.clear();
    ++base_;
    return;
  }
  std::erase_if(idle, [&](std::uint32_t slot) { return batch.filled.contains(slot); });
  std::ranges::sort(idle);
  const bool is_complete = is_settled(batch) && batch.notes.short_slots.empty();
  Delivery delivery{batch.buffer, batch.count, withhold_ && !is_complete, describe_oldest()};
  count_empties(delivery);
  StreamEvent event = event_at(base_ * rows_);
  event.slots = accounts_.count_batch(base_, batch.count, batch.filled, batch.notes);
  if (event.slots != 0) events_.push(event);
  sources_.review(event_at(highest_));

  delivered_ = true;
  sink_.deliver(delivery, batch.filled, batch.notes);
  ++(delivery.withheld ? counters_.withheld : counters_.batches);
  resynced_ = resynced_ && delivery.withheld;
  last_delivered_arrival_ = batch.last_arrival;
  if (std::exchange(batch.has_parts, false)) coverage_.clear(in_coverage(base_, 0), slots_);
  batch.buffer = kNoBuffer;
  batch.count = batch.packets = 0;
  next_undelivered_ = ++base_;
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

void Window::expire_oldest() {
  while (open(base_).packets == 0) deliver_oldest();
  deliver_oldest();
  deliver_settled();
}

ReorderCounters Window::counters() const {
  ReorderCounters all = counters_;
  all.missing = accounts_.missing();
  all.idle = accounts_.idle();
  return all;
}

SlotCounters Window::slot_counters() const {
  std::uint64_t in_window = 0;
  for (const OpenBatch& batch : open_) in_window += batch.count + batch.notes.idle_slots.size();
  return {.filled = accounts_.filled(),
          .lost = accounts_.missing_before(Int128{base_} * slots_, in_window)};
}

}  // namespace gpuwire::detail
