// The sequencer's jumps: telling strays, outages, restarts and wrong clocks apart.

#include <algorithm>

#include "reorder/sequencer.h"

namespace gpuwire::detail {
namespace {

/// Jumps that are this close, or within reach, agree. A longer jump to near zero is a restart.
constexpr std::int64_t kLongestAgreeingStep = 1024;

// The packets that must agree before a jump is believed.
constexpr std::uint32_t kPacketsForGap = 2;
constexpr std::uint32_t kPacketsForRestart = 8;
constexpr std::uint32_t kPacketsForGapWithoutPause = 32;

// An outage of more than so many batches begins a segment, if it passes either of the other two.
constexpr std::int64_t kLongOutageBatches = 64;
constexpr double kLongOutageNs = 10e9;
constexpr double kLongOutageBytes = 1 << 30;

// A source's jumps wait for the other sources until one of these is passed.
constexpr std::int64_t kLongestWaitNs = 1'000'000'000;
constexpr std::uint32_t kMostHeldJumps = 1024;
constexpr std::size_t kMostJumpBytes = std::size_t{16} << 20;

}  // namespace

void Sequencer::hold_jump(const Arrival& arrival, std::int64_t offset_from_grid) {
  const std::uint32_t source = sources_.source_of(arrival.cell);
  Jump& jump = states_[source].jump;
  bool is_new_slot = !arrival.continues;
  if (jump.held != 0) {
    const std::int64_t apart = window_.axis().steps_between(jump.last_time, arrival.time());
    is_new_slot = is_new_slot && (apart != 0 || arrival.cell != jump.last_cell);
    if (std::abs(apart) > std::max(reach_, kLongestAgreeingStep) ||
        (sources_.has_several() && jump.position_before != sources_.position(source))) {
      dismiss_jump(source);
      return admit(arrival);
    }
    if (offset_from_grid != jump.offset_from_grid && !states_[source].was_off_grid) {
      take_for_jitter();  // An offset that does not stay is that.
      return admit(arrival);
    }
  }
  if (!held_.add(jumps_, arrival)) {
    if (offset_from_grid != 0 && !states_[source].was_off_grid &&
        jump.first_time == jump.last_time) {
      take_for_jitter();
      return admit(arrival);
    }
    // Slots too large to hold enough of are believed when there is no more room.
    if (jump.held == 0) return window_.count_late(arrival);
    if (!try_to_follow(source, true, jump.placed_before != window_.accounts().packets()))
      dismiss_jump(source);
    return admit(arrival);
  }
  if (jump.held++ == 0) {
    jumpers_.push_back(source);
    jump.first_time = arrival.time();
    jump.offset_from_grid = offset_from_grid;
    jump.since_ns = arrival.arrival_ns;
    jump.position_before = sources_.position(source);
    jump.placed_before = window_.accounts().packets();
  }
  jump.packets += is_new_slot ? 1 : 0;
  jump.last_time = arrival.time();
  jump.last_cell = arrival.cell;
  jump_bytes_ += arrival.bytes;
  last_jump_ns_ = arrival.arrival_ns;
  if (try_to_follow(source, false, true) || !sources_.has_several()) return;

  if (jump.held < kMostHeldJumps && jump_bytes_ < kMostJumpBytes &&
      ArrivalClock::between(jump.since_ns, arrival.arrival_ns) < kLongestWaitNs)
    return;
  // If the other sources have fallen silent, this one is all that there is to follow, unless it
  // only lags and has yet to reach where they stopped.
  const SlotAccounts& accounts = window_.accounts();
  const Int128 slot = Int128{position_of(arrival)} * format_.grid.cells;
  const bool lags =
      sources_.is_left_out(source) && slot >= accounts.range().low && slot <= accounts.range().high;
  if (jump.placed_before != accounts.packets() || lags) return dismiss_jump(source);
  try_to_follow(source, false, false);
}

void Sequencer::take_for_jitter() {
  window_.axis().tolerate_jitter();
  HeldPackets::List list = jumps_;
  forget_jumps();
  readmit(list);
}

bool Sequencer::agree(const Jump& a, const Jump& b) const {
  return a.offset_from_grid == b.offset_from_grid &&
         std::abs(window_.axis().steps_between(a.last_time, b.last_time)) <=
             std::max(reach_, kLongestAgreeingStep);
}

bool Sequencer::try_to_follow(std::uint32_t source, bool is_final, bool needs_majority) {
  const Jump own = states_[source].jump;
  const auto is_agreeing = [&](std::uint32_t other) { return agree(own, states_[other].jump); };
  std::uint32_t sources = 0;
  std::uint32_t packets = 0;
  for (const std::uint32_t other : jumpers_) {
    sources += is_agreeing(other) ? 1 : 0;
    packets += is_agreeing(other) ? states_[other].jump.packets : 0;
  }
  if (needs_majority && 2 * sources <= count_live(true)) return false;

  const Arrival first = *held_.find_if(
      jumps_, [&](const Arrival& each) { return is_agreeing(sources_.source_of(each.cell)); });
  const SlotAccounts& accounts = window_.accounts();
  const std::int64_t position = position_of(first);
  const std::int64_t steps = position - window_.highest();
  const auto rows_so_far = static_cast<std::uint64_t>(
      (accounts.range().high - accounts.range().low) / format_.grid.cells + 1);
  const double length_ns = static_cast<double>(steps) * clock_.period_ns(rows_so_far);
  const auto silence_ns = static_cast<double>(clock_.since_last(first.arrival_ns));
  const bool is_borne_out = length_ns > 0 && silence_ns >= length_ns / 2;
  const bool is_to_zero = window_.axis().is_near_zero(first.time(), reach_) &&
                          steps > std::max(kLongestAgreeingStep, 2 * reach_);
  // With one packet placed so far, that one is more likely the stray.
  const bool is_loss =
      steps > 0 && !is_to_zero && accounts.packets() > 1 && (steps <= longest_gap_ || is_borne_out);
  const bool is_long = steps > kLongOutageBatches * window_.rows();
  const bool is_only_off_grid = own.offset_from_grid != 0 && !is_out_of_reach(first, position);
  // The packets of one time share its jitter.
  if (own.offset_from_grid != 0 && own.first_time == own.last_time) return false;

  std::uint32_t needed = is_only_off_grid ? kPacketsForGap : kPacketsForRestart;
  // As a short acquisition is.
  const bool is_between_pauses =
      steps < 0 && is_final && trusts_pauses_ && silence_ns >= static_cast<double>(pause().count());
  if (is_between_pauses ||
      (is_loss && (is_borne_out || !is_long || steps <= kLongestAgreeingStep))) {
    needed = kPacketsForGap;
  } else if (is_loss && !is_final) {
    needed = kPacketsForGapWithoutPause;
  }
  const bool has_no_room = is_final && jump_bytes_ >= held_.capacity_bytes() / 4;
  if (packets < needed && !has_no_room) return false;

  HeldPackets::List list = jumps_;
  forget_jumps();
  dismiss_repeats();
  flush_leaders();
  const double lost_bytes = static_cast<double>(steps) / static_cast<double>(window_.rows()) *
                            static_cast<double>(format_.batch_bytes(format_.slot_bytes));
  const double rate = format_.indices_per_second;
  const double known_ns = rate > 0 ? static_cast<double>(steps) * 1e9 / rate : 0;
  const bool is_outage =
      steps > longest_gap_ || (is_long && (std::max(known_ns, silence_ns) > kLongOutageNs ||
                                           lost_bytes > kLongOutageBytes));
  if (is_only_off_grid && format_.time.base) {
    window_.axis().shift_grid(own.offset_from_grid);  // The config fixes the indices.
  } else if (is_loss && !is_outage && own.offset_from_grid == 0) {
    window_.jump_to(std::max(position, window_.highest()));
  } else {
    if (is_loss && position > window_.highest())
      window_.end_segment_in_outage(position, first.cell);
    begin_segment(first.time());
    window_.axis().shift_grid(window_.axis().offset_from_grid(first.time(), window_.highest()));
  }
  readmit(list);
  return true;
}

void Sequencer::forget_jumps() {
  for (const std::uint32_t source : jumpers_) states_[source].jump = {};
  jumpers_.clear();
  jumps_ = {};
  jump_bytes_ = 0;
}

void Sequencer::dismiss_jump(std::uint32_t source) {
  const Jump jump = std::exchange(states_[source].jump, {});
  std::erase(jumpers_, source);
  // One time a little off the grid, between others that are on it, is jitter.
  bool& was_off_grid = states_[source].was_off_grid;
  was_off_grid |= jump.offset_from_grid != 0 && jump.first_time != jump.last_time;
  const bool is_jitter = !was_off_grid && jump.offset_from_grid != 0 &&
                         window_.axis().is_small_offset(jump.offset_from_grid);
  held_.release_if(
      jumps_, [&](const Arrival& each) { return sources_.source_of(each.cell) == source; },
      [&](const Arrival& each) {
        jump_bytes_ -= each.bytes;
        const std::int64_t position = position_of(each);
        if (!is_jitter || is_out_of_reach(each, position)) return window_.count_late(each);
        window_.axis().tolerate_jitter();
        pass(each, position);
      });
}

/// Dismisses the jumps of the sources that have gone on inside the window.
void Sequencer::review_jumps() {
  if (std::exchange(reviewed_base_, window_.base()) == window_.base()) return;
  for (std::size_t i = jumpers_.size(); i-- > 0;) {
    const std::uint32_t source = jumpers_[i];
    if (states_[source].jump.position_before != sources_.position(source)) dismiss_jump(source);
  }
}

}  // namespace gpuwire::detail
