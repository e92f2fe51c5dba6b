#include "reorder/input_merger.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

/// Beyond the timeout, how long an input's stalled thread is waited for, or an input that is far
/// ahead of the others is kept waiting.
constexpr Duration kLongestStall = 1s;

}  // namespace

InputMerger::InputMerger(std::size_t inputs, Duration timeout, HeldPackets& held,
                         Sequencer& sequencer, Window& window)
    : timeout_(timeout),
      held_(held),
      sequencer_(sequencer),
      window_(window),
      inputs_(inputs > 1 ? inputs : 0) {}

void InputMerger::admit(std::span<const Arrival> arrivals) {
  if (current_ == nullptr) {
    if (!started_) flush();
    started_ = started_ || !arrivals.empty();
    return sequencer_.admit(arrivals);
  }
  Input& input = *current_;
  input.last_packet = now_;
  input.is_quiet = false;
  while (!arrivals.empty()) {
    const std::size_t inside = started_ ? sequencer_.admit_inside(arrivals) : 0;
    if (inside != 0) note_inside(input);
    if (inside == arrivals.size()) return;
    admit_outside(input, arrivals[inside]);
    arrivals = arrivals.subspan(inside + 1);
  }
}

std::uint32_t InputMerger::admit(const ArrivalRun& run) {
  const std::uint32_t taken = started_ ? sequencer_.admit(run) : 0;
  if (taken == 0 || current_ == nullptr) return taken;
  current_->last_packet = now_;
  current_->is_quiet = false;
  note_inside(*current_);
  return taken;
}

void InputMerger::admit_outside(Input& input, const Arrival& arrival) {
  if (started_ && sequencer_.side_of(arrival) == Sequencer::Side::behind) {
    // A backlog must not be taken for a sender that has started again.
    if (has_other_flowing(input)) return window_.count_late(arrival);
    if (!input.held.empty()) flush();
  } else if (is_astray(input, arrival)) {
    return window_.count_late(arrival);
  } else if (hold(input, arrival)) {
    return;
  } else {
    flush();
  }
  sequencer_.admit({&arrival, 1});
}

bool InputMerger::hold(Input& input, const Arrival& arrival) {
  if (!held_.add(input.held, arrival)) return false;
  const std::pair slot(arrival.time(), arrival.cell);
  if (input.slots_ahead == 0 || (slot != input.last_held && !arrival.continues))
    ++input.slots_ahead;
  input.last_held = slot;
  ++input.held_count;
  if (held_count_++ == 0) waiting_since_ = now_;
  return true;
}

/// The input has gone on inside the window, so what it had far ahead were strays.
void InputMerger::note_inside(Input& input) {
  input.last_inside = now_;
  input.is_astray = false;
  input.slots_ahead = 0;
  if (input.held.empty()) return;
  release_if(
      input,
      [&](const Arrival& each) { return sequencer_.side_of(each) == Sequencer::Side::far_ahead; },
      [&](const Arrival& each) { window_.count_late(each); });
}

bool InputMerger::has_other_flowing(const Input& input) const {
  return std::any_of(inputs_.begin(), inputs_.end(), [&](const Input& other) {
    return &other != &input && other.last_inside >= now_ - timeout_;
  });
}

/// Such as what was left of a stream from before its sender started again.
bool InputMerger::is_astray(const Input& input, const Arrival& arrival) {
  return started_ && input.is_astray && sequencer_.side_of(arrival) == Sequencer::Side::far_ahead &&
         has_other_flowing(input);
}

template <class Predicate, class Visit>
bool InputMerger::release_if(Input& input, Predicate predicate, Visit visit) {
  const std::uint32_t before = input.held_count;
  held_.release_if(input.held, predicate, [&](const Arrival& arrival) {
    --input.held_count;
    --held_count_;
    visit(arrival);
  });
  if (input.held_count == 0) input.slots_ahead = 0;
  if (held_count_ == 0) waiting_since_ = kNever;
  return input.held_count != before;
}

void InputMerger::note_empty(std::size_t input, TimePoint read_until, TimePoint now) {
  if (!is_waiting() || input >= inputs_.size()) return;
  const TimePoint deadline = std::max(waiting_since_, inputs_[input].last_packet) + timeout_;
  if (read_until >= deadline || now >= deadline + kLongestStall) inputs_[input].is_quiet = true;
}

bool InputMerger::release(TimePoint now) {
  if (!is_waiting()) return false;
  now_ = now;
  bool any = started_ && window_.base() != examined_base_ && release_inside();
  for (Input& input : inputs_) {
    if (!input.is_blocked() || now < input.last_packet + timeout_ + kLongestStall) continue;
    input.is_astray = true;
    any |= release_if(
        input, [&](const Arrival& each) { return is_astray(input, each); },
        [&](const Arrival& each) { window_.count_late(each); });
  }
  const auto cannot_go_on = [](const Input& input) { return input.is_blocked() || input.is_quiet; };
  for (; is_waiting() && std::all_of(inputs_.begin(), inputs_.end(), cannot_go_on); any = true)
    release_earliest();
  // After a pause of the whole stream, no input is more likely than another to stay quiet.
  if (std::all_of(inputs_.begin(), inputs_.end(), [](auto& input) { return input.is_quiet; })) {
    for (Input& input : inputs_) input.is_quiet = false;
  }
  held_.end_packets();
  return any;
}

void InputMerger::flush() {
  while (is_waiting()) release_earliest();
}

bool InputMerger::release_inside() {
  bool any = false;
  // Those of one input may complete a batch, and so make room for another's.
  for (bool again = true; again; again = window_.base() != examined_base_) {
    examined_base_ = window_.base();
    for (Input& input : inputs_) {
      std::size_t count = 0;
      const auto admit_released = [&] {
        sequencer_.admit(std::span(released_).first(std::exchange(count, 0)));
      };
      any |= release_if(
          input,
          [&](const Arrival& each) { return sequencer_.side_of(each) <= Sequencer::Side::inside; },
          [&](const Arrival& each) {
            input.last_inside = now_;
            released_[count++] = each;
            if (count == released_.size()) admit_released();
          });
      admit_released();
    }
  }
  if (any && is_waiting()) waiting_since_ = now_;
  return any;
}

/// The window moves on as it would for one input that had this packet next.
void InputMerger::release_earliest() {
  Input* owner = nullptr;
  const Arrival* earliest = nullptr;
  std::int64_t lowest = INT64_MAX;
  for (Input& input : inputs_) {
    held_.for_each(input.held, [&](const Arrival& each) {
      const std::int64_t position = sequencer_.position_of(each);
      if (position >= lowest) return;
      lowest = position;
      earliest = &each;
      owner = &input;
    });
  }
  if (!std::exchange(started_, true)) sequencer_.begin_segment(earliest->time());
  owner->last_inside = now_;
  release_if(
      *owner, [&](const Arrival& each) { return &each == earliest; },
      [&](const Arrival& each) { sequencer_.admit({&each, 1}); });
  release_inside();
}

}  // namespace gpuwire::detail
