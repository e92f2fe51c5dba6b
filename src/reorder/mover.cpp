#include "reorder/mover.h"

#include <cstring>
#include <utility>

namespace gpuwire::detail {
namespace {

/// After the stream has stopped, the application has this long to release each further buffer.
constexpr Duration kWaitAtEnd = 250ms;
constexpr Duration kBacklogInterval = 500us;
// With a full backlog, the stage waits at most this long at a time, and a tenth of the total time.
constexpr Duration kWaitBudget = 100ms;
constexpr int kWaitBudgetShare = 10;

/// Room for the packets that the method may have to hold at once.
std::size_t hold_bytes_for(const StreamFormat& format) {
  const bool has_sources = format.method->cells_are_sources && format.grid.cells > 1;
  return std::size_t{format.fill == SlotFill::pieces || has_sources ? 32U : 8U} << 20;
}

bool may_have_split_groups(const BatchPool& pool) {
  const StreamFormat& format = pool.format();
  return !pool.spec().converts_whole_batches && format.fill != SlotFill::packet && format.types &&
         (format.types->input_from_header || group_of(format.types).bytes > 1);
}

}  // namespace

Mover::Mover(std::shared_ptr<BatchPool> pool, WaitPolicy wait_policy, const Placement& working)
    : pool_(std::move(pool)),
      hold_bytes_(hold_bytes_for(pool_->format()) + pool_->spec().merge_bytes),
      working_(
          hold_bytes_ +
              (may_have_split_groups(*pool_) ? SplitGroups::kCells * SplitGroups::kCellBytes : 0),
          working),
      wait_policy_(wait_policy),
      wait_budget_(kWaitBudget),
      wait_budget_time_(Clock::now()) {
  if (may_have_split_groups(*pool_))
    split_groups_.emplace(working_.as<std::byte>().subspan(hold_bytes_));
}

void Mover::start() {
  conversion_ =
      make_conversion(pool_->spec().converts_whole_batches ? std::nullopt : pool_->format().types);
  target_ = pool_->target();
}

void Mover::place(std::span<const Arrival> arrivals, std::uint32_t buffer,
                  const std::uint32_t* slots) {
  for (std::size_t i = 0; i < arrivals.size() && arrivals[i].kept_header != nullptr; ++i)
    keep_header(arrivals[i], buffer, slots[i]);
  for (std::size_t i = 0; reserved_ && i < arrivals.size(); ++i) {
    const std::byte* const slot =
        target_.buffer(buffer) + std::size_t{slots[i]} * target_.slot_bytes;
    placed_directly_ += arrivals[i].samples == slot ? 1 : 0;
  }
  if (!moves_pieces()) return fill_slots(arrivals, buffer, slots);
  place_pieces(arrivals, buffer, slots);
}

void Mover::place_pieces(std::span<const Arrival> arrivals, std::uint32_t buffer,
                         const std::uint32_t* slots) {
  const SlotExtents extents = target_.extents;
  const std::uint32_t group_bytes = extents.group_input_bytes;
  const std::uint64_t batch = buffer * target_.stride;
  const std::uint64_t slot_output =
      std::uint64_t{extents.input_bytes} / group_bytes * extents.group_output_bytes;
  // Only a packet of a frame can be short.
  const std::uint32_t least_bytes = extents.input_bytes % group_bytes != 0    ? UINT32_MAX
                                    : pool_->format().fill == SlotFill::frame ? extents.input_bytes
                                                                              : 1;
  std::array<SamplePiece, kMostAtOnce> pieces;
  SamplePiece* next = pieces.data();
  for (const Arrival& arrival : arrivals) {
    const std::uint32_t slot = *slots++;
    std::uint32_t groups_before = arrival.slot_offset;
    bool is_plain = arrival.bytes >= least_bytes;
    if (group_bytes != 1) {
      is_plain = is_plain && groups_before % group_bytes == 0 && arrival.bytes % group_bytes == 0;
      groups_before /= group_bytes;
    }
    if (is_plain) [[likely]] {
      *next++ = {
          arrival.samples,
          batch + slot * slot_output + std::uint64_t{groups_before} * extents.group_output_bytes,
          arrival.bytes};
    } else {
      place_piece(arrival, buffer, slot);
    }
  }
  move_pieces({pieces.data(), next});
}

void Mover::place(const ArrivalRun& run, std::uint32_t buffer, const std::uint32_t* slots,
                  std::uint32_t slot_step) {
  const SlotExtents extents = target_.extents;
  const std::uint32_t group_bytes = moves_pieces() ? extents.group_input_bytes : 1;
  const auto output_of = [&](std::uint32_t slot, std::uint32_t offset) -> std::uint64_t {
    if (!moves_pieces()) return std::uint64_t{slot} * target_.slot_bytes;
    return (std::uint64_t{slot} * extents.input_bytes + offset) / group_bytes *
           extents.group_output_bytes;
  };
  const auto rows_of = [&](std::uint32_t lane) -> Rows {
    const Arrival& last = run.lanes[lane];
    const std::uint32_t slot = slots[lane] + run.first_round * slot_step;
    return {{last.samples + run.first_round * run.address_step,
             buffer * target_.stride +
                 output_of(slot, last.slot_offset + run.first_round * run.offset_step),
             last.bytes},
            run.rounds_of(lane),
            run.address_step,
            static_cast<std::int64_t>(output_of(slot_step, run.offset_step))};
  };
  const auto is_in_groups = [&](const Arrival& lane) {
    return lane.slot_offset % group_bytes == 0 && lane.bytes % group_bytes == 0;
  };
  const std::uint32_t period = run.period();
  if (group_bytes != 1 &&
      (extents.input_bytes % group_bytes != 0 || run.offset_step % group_bytes != 0 ||
       !std::ranges::all_of(run.lanes, is_in_groups))) {
    for (std::uint32_t i = 0; i < run.count; ++i) {
      const std::uint32_t round = i / period + run.first_round;
      Arrival piece = run.lanes[i % period];
      piece.samples += round * run.address_step;
      piece.slot_offset += round * run.offset_step;
      place_piece(piece, buffer, slots[i % period] + round * slot_step);
    }
    return;
  }

  if (run.is_one_packet && slot_step == 1 && run.address_step == extents.input_bytes) {
    const SamplePiece first = rows_of(0).first;
    return move_piece(first.samples, run.count * first.bytes, first.offset);
  }

  // Lanes that are evenly spaced are rows of one block.
  Rows all = rows_of(0);
  bool is_even = all.samples_step % period == 0 && all.offset_step % period == 0;
  all.count = run.count;
  all.samples_step /= period;
  all.offset_step /= period;
  for (std::uint32_t lane = 1; is_even && lane < period; ++lane) {
    const SamplePiece own = rows_of(lane).first;
    is_even = own.bytes == all.first.bytes &&
              own.samples == all.first.samples + lane * all.samples_step &&
              own.offset == all.first.offset + lane * all.offset_step;
  }
  const std::uint32_t first_cell = buffer * pool_->slots() + run.first_round * slot_step;
  if (is_even) return move_rows(all, first_cell + slots[0], slot_step / period);
  for (std::uint32_t lane = 0; lane < std::min(period, run.count); ++lane)
    move_rows(rows_of(lane), first_cell + slots[lane], slot_step);
}

void Mover::keep_header(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) const {
  const std::size_t bytes = pool_->format().kept_header_bytes;
  if (arrival.slot_offset == 0)
    std::memcpy(pool_->headers(buffer).data() + slot * bytes, arrival.kept_header, bytes);
}

/// For a piece that is short, or that starts or ends inside a group of samples.
void Mover::place_piece(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) {
  const SlotExtents& extents = target_.extents;
  const std::uint32_t group_bytes = extents.group_input_bytes;
  const std::uint64_t start = std::uint64_t{slot} * extents.input_bytes + arrival.slot_offset;
  const std::uint64_t batch = buffer * target_.stride;
  const std::byte* samples = arrival.samples;
  std::uint32_t bytes = arrival.bytes;
  std::uint64_t output =
      batch + (group_bytes == 1 ? start : start / group_bytes) * extents.group_output_bytes;
  std::uint32_t tail = 0;
  if (group_bytes != 1) {
    if (const auto skipped = static_cast<std::uint32_t>(start % group_bytes); skipped != 0) {
      const std::uint32_t head = std::min(bytes, group_bytes - skipped);
      add_to_split_group(output, skipped, samples, head);
      if (skipped + head == group_bytes) output += extents.group_output_bytes;
      samples += head;
      bytes -= head;
    }
    tail = bytes % group_bytes;
  }
  if (bytes != tail) move_piece(samples, bytes - tail, output);
  if (tail == 0 &&
      (pool_->format().fill != SlotFill::frame || arrival.bytes == extents.input_bytes))
    return;
  output += std::uint64_t{bytes / group_bytes} * extents.group_output_bytes;
  add_to_split_group(output, 0, samples + bytes - tail, tail);

  // A short packet of a frame is padded, from its last whole group on.
  const StreamFormat& format = pool_->format();
  const bool is_last = slot + 1 == format.grid.cells;
  if (format.fill != SlotFill::frame ||
      arrival.bytes == (is_last ? format.last_cell_bytes() : format.slot_bytes))
    return;
  const SlotExtents::Extent extent = extents.of(slot);
  add_job({nullptr, target_.data + output,
           static_cast<std::uint32_t>(batch + extent.first + extent.bytes - output),
           SideJob::Kind::zero});
}

/// `output` is where the split group's samples go, and `skipped` how many of its bytes come before
/// `part`.
void Mover::add_to_split_group(std::uint64_t output, std::uint32_t skipped, const std::byte* part,
                               std::uint32_t bytes) {
  if (bytes == 0) return;
  SplitGroups::SplitGroup* split_group = split_groups_->find_or_add(output);
  if (split_group == nullptr) {
    commit();
    split_groups_->recycle();
    split_group = split_groups_->find_or_add(output);
  }
  if (split_group == nullptr) {
    throw Error(Layer::lifecycle,
                "too many samples are split between packets that have not both come",
                "Lower open_batches, or have the sender fill its packets with whole samples.");
  }
  add_job({part, split_group->cell + skipped, bytes, SideJob::Kind::copy});
  split_group->bytes += bytes;
  if (split_group->bytes != conversion_.group.bytes) return;
  move_piece(split_group->cell, split_group->bytes, output);
  split_groups_->remove(output);
}

void Mover::compare(const Arrival& duplicate, std::uint32_t buffer, std::uint32_t slot) {
  if (!moves_pieces()) {
    return add_job({duplicate.samples,
                    target_.buffer(buffer) + std::size_t{slot} * target_.slot_bytes,
                    duplicate.bytes, SideJob::Kind::compare});
  }
  const SlotExtents& extents = target_.extents;
  const std::uint32_t group_bytes = extents.group_input_bytes;
  const std::uint64_t start = std::uint64_t{slot} * extents.input_bytes + duplicate.slot_offset;
  const auto head = static_cast<std::uint32_t>(round_up<std::uint64_t>(start, group_bytes) - start);
  if (duplicate.bytes < head + group_bytes) return;
  add_job({duplicate.samples + head,
           target_.buffer(buffer) + (start + head) / group_bytes * extents.group_output_bytes,
           (duplicate.bytes - head) / group_bytes * group_bytes, SideJob::Kind::compare});
}

void Mover::pad(std::uint32_t buffer, std::uint32_t slot, std::uint32_t bytes) {
  const SlotExtents& extents = target_.extents;
  const SlotExtents::Extent extent = extents.of(slot);
  const std::uint32_t kept = bytes / extents.group_input_bytes * extents.group_output_bytes;
  add_job({nullptr, target_.buffer(buffer) + extent.first + kept, extent.bytes - kept,
           SideJob::Kind::zero});
}

void Mover::deliver(const Delivery& delivery, const SlotSet& present, SlotNotes& notes) {
  std::swap(pool_->notes(delivery.buffer), notes);
  notes.short_slots.clear();
  notes.short_bytes.clear();
  notes.idle_slots.clear();
  const std::uint32_t slots = pool_->slots();
  const std::size_t kept = pool_->format().kept_header_bytes;
  for (std::uint32_t slot = 0; kept != 0 && delivery.count < slots && slot < slots; ++slot) {
    if (!present.contains(slot))
      std::memset(&pool_->headers(delivery.buffer)[slot * kept], 0, kept);
  }
  if (split_groups_)
    split_groups_->remove_between(delivery.buffer * target_.stride,
                                  (delivery.buffer + 1) * target_.stride);
  finalize(delivery, present);
}

std::uint32_t Mover::take(TimePoint deadline) {
  if (!candidate_) candidate_ = pool_->take_free(deadline);
  if (!candidate_) return kNoBuffer;
  if (const GpuEvent* last_use = pool_->pending_use(*candidate_)) {
    // On a live stream, queueing behind a slow consumer would hide from the backlog how far behind
    // it is.
    const bool consumer_is_behind =
        wait_policy_ == WaitPolicy::while_buffered && !pool_->in_production(*candidate_);
    if (consumer_is_behind || !order_after(*last_use)) {
      if (!last_use->wait_until(deadline)) return kNoBuffer;
    }
  }
  return *std::exchange(candidate_, std::nullopt);
}

std::uint32_t Mover::take_idle() {
  if (!candidate_) candidate_ = pool_->take_free(TimePoint{});
  const GpuScope scope(candidate_ ? pool_->spec().placement.gpu() : std::nullopt);
  if (!candidate_ || pool_->pending_use(*candidate_) != nullptr) return kNoBuffer;
  return *std::exchange(candidate_, std::nullopt);
}

void Mover::discard(std::uint32_t buffer) {
  pool_->notes(buffer).short_slots.clear();
  finalize({.buffer = buffer, .withheld = true}, SlotSet());
  commit();
}

std::uint32_t Mover::acquire(std::int64_t batch) {
  std::uint32_t buffer = reserved_ ? reserved_(batch) : kNoBuffer;
  if (buffer == kNoBuffer) buffer = take(TimePoint{});
  if (buffer != kNoBuffer) {
    has_waited_in_vain_ = false;
    return buffer;
  }
  commit();  // The application cannot return batches that it has not been given.
  if (wait_policy_ == WaitPolicy::none) return take(TimePoint{});
  while (!giving_up_ && buffer == kNoBuffer) {
    if (wait_policy_ == WaitPolicy::full) {
      buffer = take(deadline_after(10ms));
      continue;
    }
    const StageBacklog::State state = backlog_->hold_packets();
    if (state == StageBacklog::State::full) return wait_briefly();
    buffer = take(state == StageBacklog::State::idle ? deadline_after(kBacklogInterval) : kAtOnce);
  }
  return buffer != kNoBuffer ? buffer : wait_at_end();
}

std::uint32_t Mover::wait_at_end() {
  const std::uint32_t buffer = take(has_waited_in_vain_ ? kAtOnce : deadline_after(kWaitAtEnd));
  has_waited_in_vain_ = buffer == kNoBuffer;
  return buffer;
}

std::uint32_t Mover::wait_briefly() {
  const TimePoint start = Clock::now();
  wait_budget_ =
      std::min(kWaitBudget, wait_budget_ + (start - wait_budget_time_) / kWaitBudgetShare);
  wait_budget_time_ = start;
  if (wait_budget_ < 1ms) return kNoBuffer;
  const std::uint32_t buffer = take(start + wait_budget_);
  wait_budget_ -= Clock::now() - start;
  return buffer;
}

}  // namespace gpuwire::detail
