// The window's way for runs of packets, whose cost is mostly for each run.

#include "reorder/window.h"

namespace gpuwire::detail {

/// Also lists each lane's slot.
Window::RunPlaces Window::locate(const ArrivalRun& run) {
  const std::int64_t batch = batch_of(axis_.position_of(run.lanes[0].time(), highest_));
  const std::int64_t row_step = axis_.whole_steps_in(run.time_step);
  const std::uint32_t cell_stride = grid_.inner_cells == grid_.cells ? 1
                                    : grid_.inner_cells == 1         ? grid_.rows
                                                                     : 0;
  // A counter with few values could stand for two places in the window.
  const std::int64_t reach = (batch == batch_of(highest_) ? 1 : width_) * rows_;
  if (after_silence_ || buffer_of(batch) == kNoBuffer || reach > axis_.unambiguous() ||
      row_step < 0 || row_step >= rows_ ||
      (run.cell_step != 0 && (cell_stride == 0 || sources_.has_several())) ||
      (run.is_wide && (cell_stride != 1 || run.cell_step != 0 || sources_.has_several())))
    return {};

  // Each bound holds for the lane that is furthest on.
  std::uint32_t last_row = 0;
  std::uint32_t last_cell = 0;
  std::uint32_t last_end = 0;
  lane_slots_.clear();
  for (const Arrival& lane : run.lanes) {
    const std::int64_t position = axis_.position_of(lane.time(), highest_);
    const std::int64_t row = position - batch * rows_;
    if (row < 0 || row >= rows_ || axis_.offset_from_grid(lane.time(), position) != 0 ||
        lane.bytes == 0 || (lane.kept_header != nullptr && run.is_one_packet) ||
        (!has_pieces_ && lane.bytes != format_.slot_bytes))
      return {};
    lane_slots_.push_back(grid_.slot(row, lane.cell));
    last_row = std::max<std::uint32_t>(last_row, row);
    last_cell = std::max(last_cell, lane.cell);
    if (!run.is_wide) last_end = std::max(last_end, lane.slot_offset + lane.bytes);
  }
  if (last_end > format_.slot_bytes) return {};
  std::uint64_t rounds = run.count;
  const auto limit = [&](std::uint64_t room, std::uint64_t step) {
    if (step != 0) rounds = std::min(rounds, room / step + 1 - run.first_round);
  };
  limit(grid_.rows - 1 - last_row, row_step);
  limit(grid_.cells - 1 - last_cell, run.cell_step);
  // Where a source's slots are cuts through one run of bytes, its pieces go on into the next slot.
  const bool carries =
      format_.method->is_one_run && grid_.cells == 1 && run.period() == 1 && row_step == 0 &&
      run.offset_step != 0 && format_.slot_bytes % run.offset_step == 0 &&
      run.lanes[0].slot_offset % run.offset_step + run.lanes[0].bytes <= run.offset_step;
  limit(std::uint64_t{carries ? grid_.rows - last_row : 1} * format_.slot_bytes - last_end,
        run.offset_step);
  return {batch, static_cast<std::uint32_t>(row_step),
          static_cast<std::uint32_t>(row_step) * grid_.inner_cells + run.cell_step * cell_stride,
          static_cast<std::uint32_t>(std::min<std::uint64_t>(run.count, rounds * run.period()))};
}

/// For arrivals that each fill a slot. Returns how many come before the first whose slot is taken.
std::uint32_t Window::occupy_slots(const ArrivalRun& run, const RunPlaces& places) {
  SlotSet& filled = open(places.batch).filled;
  const std::uint32_t period = run.period();
  const std::uint32_t step = places.slot_step / period;
  bool is_even = step != 0 && places.slot_step % period == 0;
  for (std::uint32_t lane = 1; lane < period; ++lane)
    is_even &= lane_slots_[lane] == lane_slots_[0] + lane * step;
  if (is_even)
    return filled.insert_while_absent(lane_slots_[0] + run.first_round * places.slot_step,
                                      places.count, step);
  std::uint32_t lane = 0;
  for (std::uint32_t taken = 0, shift = run.first_round * places.slot_step; taken < places.count;
       ++taken) {
    if (filled.contains(lane_slots_[lane] + shift)) return taken;
    filled.insert(lane_slots_[lane] + shift);
    if (++lane != period) continue;
    lane = 0;
    shift += places.slot_step;
  }
  return places.count;
}

/// Calls `occupy` with each of lane_groups_ and its slot, round after round, until that returns
/// false. Returns how many arrivals it has taken, which may be fewer than it could.
template <class Occupy>
std::uint32_t Window::occupy_groups(const ArrivalRun& run, const RunPlaces& places, Occupy occupy) {
  for (std::uint32_t taken = 0, shift = run.first_round * places.slot_step;;
       shift += places.slot_step) {
    for (const LaneGroup& group : lane_groups_) {
      if (taken + group.lanes > places.count || !occupy(group, group.slot + shift)) return taken;
      taken += group.lanes;
    }
  }
}

/// As occupy_slots(), for wide arrivals. It adds their slots to `filled`.
std::uint32_t Window::occupy_ranges(const ArrivalRun& run, const RunPlaces& places,
                                    std::uint32_t& filled) {
  lane_groups_.clear();
  for (std::uint32_t lane = 0; lane < run.period(); ++lane) {
    if (lane == 0 || lane_groups_.back().slot + lane_groups_.back().slots != lane_slots_[lane])
      lane_groups_.push_back({lane_slots_[lane]});
    ++lane_groups_.back().lanes;
    lane_groups_.back().slots += run.lanes[lane].bytes / format_.slot_bytes;
  }
  SlotSet& whole = open(places.batch).filled;
  return occupy_groups(run, places, [&](const LaneGroup& group, std::uint32_t slot) {
    if (whole.contains_any(slot, group.slots)) return false;
    filled += whole.insert_while_absent(slot, group.slots);
    return true;
  });
}

/// A short way for the equal pieces that most senders cut a slot into.
std::uint32_t Window::occupy_equal_pieces(const ArrivalRun& run, const RunPlaces& places,
                                          std::uint32_t& filled) {
  if (run.offset_step != 0) return 0;
  lane_groups_.clear();
  for (std::uint32_t lane = 0; lane < run.period(); ++lane) {
    if (lane == 0 || lane_groups_.back().slot != lane_slots_[lane])
      lane_groups_.push_back({lane_slots_[lane]});
    LaneGroup& group = lane_groups_.back();
    const std::uint64_t piece =
        coverage_.bit_of(run.lanes[lane].slot_offset, run.lanes[lane].bytes);
    if ((piece & ~group.pieces) == 0) return 0;
    ++group.lanes;
    group.pieces |= piece;
  }
  SlotSet& whole = open(places.batch).filled;
  const std::size_t first_slot = in_coverage(places.batch, 0);
  return occupy_groups(run, places, [&](const LaneGroup& group, std::uint32_t slot) {
    using enum PieceCoverage::Outcome;
    const auto outcome =
        whole.contains(slot) ? overlaps : coverage_.add_bits(first_slot + slot, group.pieces);
    if (outcome == completes) {
      whole.insert(slot);
      ++filled;
    }
    return outcome != overlaps;
  });
}

/// The same for any pieces. It adds the slots that they complete to `filled`.
std::uint32_t Window::occupy_pieces(const ArrivalRun& run, const RunPlaces& places,
                                    std::uint32_t& filled) {
  const std::uint32_t equal = occupy_equal_pieces(run, places, filled);
  SlotSet& whole = open(places.batch).filled;
  const std::size_t first_slot = in_coverage(places.batch, 0);
  std::uint32_t lane = equal % run.period();
  for (std::uint32_t taken = equal, round = run.first_round + equal / run.period();
       taken < places.count; ++taken) {
    using enum PieceCoverage::Outcome;
    const Arrival& piece = run.lanes[lane];
    std::uint32_t slot = lane_slots_[lane] + round * places.slot_step;
    std::uint32_t offset = piece.slot_offset + round * run.offset_step;
    if (offset >= format_.slot_bytes) {
      slot += offset / format_.slot_bytes;
      offset %= format_.slot_bytes;
    }
    const auto outcome =
        whole.contains(slot) ? overlaps : coverage_.add(first_slot + slot, offset, piece.bytes);
    if (outcome != added && outcome != completes) return taken;
    if (outcome == completes) {
      whole.insert(slot);
      ++filled;
    }
    if (++lane != run.period()) continue;
    lane = 0;
    ++round;
  }
  return places.count;
}

std::uint32_t Window::fill(const ArrivalRun& run) {
  const RunPlaces places = locate(run);
  if (places.count == 0) return 0;
  OpenBatch& batch = open(places.batch);
  const auto is_whole = [&](const Arrival& lane) { return lane.bytes == format_.slot_bytes; };
  ArrivalRun taken = run;
  std::uint32_t filled = 0;
  if (run.is_wide) {
    taken.count = occupy_ranges(run, places, filled);
  } else if (!has_pieces_ || (!batch.has_parts && std::ranges::all_of(run.lanes, is_whole))) {
    filled = taken.count = occupy_slots(run, places);
  } else {
    batch.has_parts = true;
    taken.count = occupy_pieces(run, places, filled);
  }
  if (taken.count == 0) return 0;

  const std::int64_t start = places.batch * rows_;
  std::uint32_t low = UINT32_MAX;
  std::uint32_t high = 0;
  for (std::uint32_t lane = 0; lane < std::min(run.period(), taken.count); ++lane) {
    const std::uint32_t row = grid_.row_of(lane_slots_[lane]);
    const std::uint32_t counted = row * grid_.cells + run.lanes[lane].cell;
    const std::uint32_t step = places.row_step * grid_.cells + run.cell_step;
    const std::uint32_t last_round = run.first_round + taken.rounds_of(lane) - 1;
    low = std::min(low, counted + step * run.first_round);
    const Arrival& own = run.lanes[lane];
    const std::uint32_t further =
        run.offset_step == 0 && !run.is_wide
            ? 0
            : (own.slot_offset + last_round * run.offset_step + own.bytes - 1) / format_.slot_bytes;
    high = std::max(high, counted + step * last_round + further);
    if (sources_.has_several())
      sources_.positions()[run.lanes[lane].cell] =
          start + row + std::int64_t{places.row_step} * last_round;
  }
  highest_ = std::max(highest_, start + high / grid_.cells);
  batch.count += filled;
  accounts_.count_filled(filled);
  counters_.placed += !run.is_one_packet ? taken.count : run.lanes[0].continues ? 0 : 1;
  sink_.place(taken, batch.buffer, lane_slots_.data(), places.slot_step);
  const Int128 first = Int128{places.batch} * slots_;
  count_placed(batch, run.is_wide ? filled : taken.count, {first + low, first + high},
               run.last_arrival_ns);
  return taken.count;
}

}  // namespace gpuwire::detail
