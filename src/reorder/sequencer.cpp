#include "reorder/sequencer.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

constexpr std::int64_t kLeastReach = 64;
/// A restart shows as more repeats in a row than this, or after a pause as the second many.
constexpr std::uint64_t kLeastRepeatRun = 16;
constexpr std::uint64_t kRepeatsAfterPause = 8;

std::int64_t position_in(const Arrival& held) {
  return static_cast<std::int64_t>(held.time_low);
}

}  // namespace

Sequencer::Sequencer(const ReorderConfig& config, const StreamFormat& format, bool has_clock,
                     HeldPackets& held, SourceTable& sources, Window& window)
    : format_(format),
      // The second leg of a stream that comes in bursts repeats each burst after a pause.
      trusts_pauses_(has_clock && (sources.has_several() || (config.flow_ids.size() < 2 &&
                                                             config.other_interfaces.empty()))),
      reach_(std::max(kLeastReach, 2 * window.width() * window.rows())),
      held_(held),
      sources_(sources),
      window_(window),
      states_(sources.size()) {
  jumpers_.reserve(sources.size());
}

void Sequencer::begin_segment(Int128 value) {
  flush_leaders();
  longest_gap_ = std::max(format_.time.max_gap, format_.method->is_counter ? 4 * reach_ : 0);
  reach_ahead_ = std::min(reach_, longest_gap_);
  has_begun_ = true;
  clock_.begin_segment();
  window_.begin_segment(value);
}

void Sequencer::end_segment() {
  while (!repeats_.list.empty() || !jumpers_.empty()) {
    settle_repeats();
    if (!jumpers_.empty() && !try_to_follow(jumpers_.back(), true, true))
      dismiss_jump(jumpers_.back());
  }
  dismiss_repeats();
  flush_leaders();
  window_.end_segment();
  has_begun_ = false;
}

bool Sequencer::would_accept(Int128 first, Int128 next) const {
  TimeAxis axis;
  const std::int64_t from = axis.start(format_.time, format_.grid.rows, first);
  const std::int64_t to = axis.position_of(next, from);
  return to >= (1 - window_.width()) * window_.rows() && to - from <= reach_;
}

void Sequencer::admit(std::span<const Arrival> arrivals) {
  while (!arrivals.empty()) {
    const std::size_t taken = fill(arrivals);
    if (taken == 0) admit(arrivals.front());
    arrivals = arrivals.subspan(std::max<std::size_t>(taken, 1));
  }
}

std::uint32_t Sequencer::admit(const ArrivalRun& run) {
  if (!is_steady() || reach_ahead_ < window_.rows() ||
      clock_.since_last(run.last_arrival_ns) >= ArrivalClock::kLeastPauseNs)
    return 0;
  const std::uint32_t taken = window_.fill(run);
  if (taken != 0) clock_.note(run.last_arrival_ns);
  return taken;
}

std::size_t Sequencer::admit_inside(std::span<const Arrival> arrivals) {
  std::size_t done = 0;
  while (done < arrivals.size()) {
    const std::size_t taken = fill(arrivals.subspan(done));
    if (taken == 0 && side_of(arrivals[done]) != Side::inside) break;
    if (taken == 0) admit(arrivals[done]);
    done += std::max<std::size_t>(taken, 1);
  }
  return done;
}

Sequencer::Side Sequencer::side_of(const Arrival& arrival) {
  const std::int64_t position = position_of(arrival);
  const int side = window_.side_of(position);
  if (side > 0) return position - window_.highest() > reach_ ? Side::far_ahead : Side::ahead;
  return side == 0 ? Side::inside : Side::behind;
}

/// Gives the window the packets that need no thought, and returns how many it took.
std::size_t Sequencer::fill(std::span<const Arrival> arrivals) {
  // One source's leaders and jumps say nothing about another's packets.
  const bool may_fill =
      sources_.has_several() ? repeats_.run == 0 && repeats_.list.empty() : is_steady();
  if (!may_fill || reach_ahead_ < window_.rows()) return 0;
  arrivals = arrivals.first(std::min(arrivals.size(), WindowSink::kMostAtOnce));
  if (clock_.since_last(arrivals.back().arrival_ns) >= ArrivalClock::kLeastPauseNs) {
    std::size_t count = 0;
    for (ArrivalClock clock = clock_;
         count < arrivals.size() &&
         clock.since_last(arrivals[count].arrival_ns) < ArrivalClock::kLeastPauseNs;
         ++count)
      clock.note(arrivals[count].arrival_ns);
    if (count == 0) return 0;
    arrivals = arrivals.first(count);
  }
  const std::size_t taken = window_.fill(arrivals);
  if (taken == 0) return 0;
  clock_.note(arrivals[taken - 1].arrival_ns);
  place_leaders();
  if (!jumpers_.empty()) review_jumps();
  return taken;
}

void Sequencer::admit(const Arrival& arrival) {
  const auto is_after_pause = [&] {
    const std::int64_t silence = clock_.since_last(arrival.arrival_ns);
    return trusts_pauses_ && silence >= ArrivalClock::kLeastPauseNs &&
           silence >= clock_.pause_ns(window_.accounts().packets());
  };
  if (!repeats_.list.empty() && is_after_pause()) settle_repeats();
  if (!jumpers_.empty() && trusts_pauses_ &&
      ArrivalClock::between(last_jump_ns_, arrival.arrival_ns) >= pause().count() &&
      is_after_pause())
    try_to_follow(jumpers_.back(), true, true);
  const std::int64_t position = locate(arrival);
  const std::int64_t offset = window_.axis().offset_from_grid(arrival.time(), position);
  if (offset != 0 || is_out_of_reach(arrival, position)) return hold_jump(arrival, offset);
  if (const std::uint32_t source = sources_.source_of(arrival.cell); states_[source].jump.held != 0)
    dismiss_jump(source);

  const bool follows_pause = is_after_pause();
  clock_.note(arrival.arrival_ns);
  const SlotAccounts& accounts = window_.accounts();
  if (arrival.only_tells_of_idle()) return pass(arrival, position);
  if (position <= window_.highest() && accounts.packets() != 0) {
    const Window::Spot spot = window_.spot_of(arrival, position);
    const bool is_repeat = spot == Window::Spot::taken || spot == Window::Spot::behind;
    // After a pause, a packet that fills a gap may be of the next acquisition.
    const bool goes_back =
        Int128{position} * format_.grid.cells + arrival.cell < accounts.range().high;
    repeats_.follow_pause |= follows_pause && (is_repeat || goes_back);
    if (is_repeat || repeats_.follow_pause) return hold_repeat(arrival, position, is_repeat);
  }
  dismiss_repeats();
  pass(arrival, position);
}

std::int64_t Sequencer::locate(const Arrival& arrival) {
  const std::int64_t position = position_of(arrival);
  if (leaders_.list.empty()) return position;
  // The stream may go on from a leader, by when a short counter has wrapped.
  const std::int64_t after_leader = window_.axis().position_of(arrival.time(), leaders_.furthest);
  return std::abs(after_leader - leaders_.furthest) < std::abs(position - window_.highest())
             ? after_leader
             : position;
}

bool Sequencer::is_out_of_reach(const Arrival& arrival, std::int64_t position) const {
  if (!sources_.has_several()) {
    const auto is_near = [&](std::int64_t from) {
      return position - from >= -reach_ && position - from <= reach_ahead_;
    };
    return !is_near(window_.highest()) && (leaders_.list.empty() || !is_near(leaders_.furthest));
  }
  if (position < window_.highest() - reach_ || position - window_.end() > 2 * reach_) return true;
  // Beyond the window, a source has to go on from where it was itself.
  const std::int64_t step = position - std::max(window_.highest(), sources_.position(arrival.cell));
  return step > reach_ahead_ ||
         (position >= window_.end() && step > window_.width() * window_.rows());
}

std::uint32_t Sequencer::count_live(bool with_jumpers) const {
  if (!sources_.has_several()) return 1;
  std::uint32_t live = 0;
  for (std::uint32_t source = 0; source < sources_.size(); ++source) {
    const bool is_jumper = states_[source].jump.held != 0;
    live += (is_jumper ? with_jumpers : sources_.position(source) >= live_from()) ? 1 : 0;
  }
  return live;
}

void Sequencer::readmit(HeldPackets::List& list) {
  held_.release(list, [&](const Arrival& each) { admit(each); });
}

/// For a packet that belongs to this segment.
void Sequencer::pass(const Arrival& arrival, std::int64_t position) {
  while (position >= window_.end()) {
    Arrival leader = arrival;
    leader.time_low = static_cast<std::uint64_t>(position);
    if (held_.add(leaders_.list, leader)) {
      std::int64_t& of_source = sources_.positions()[sources_.source_of(arrival.cell)];
      of_source = std::max(of_source, position);
      for (count_leader(leader); are_leaders_followed(); place_leaders())
        window_.advance_to_include(leaders_.nearest);
      return;
    }
    // There is no room to wait in. A few sources must not push the others out.
    if (2 * leaders_.sources < leaders_.live_sources && is_window_flowing())
      return window_.count_late(arrival);
    window_.advance_to_include(leaders_.list.empty() ? position
                                                     : std::min(position, leaders_.nearest));
    place_leaders();
  }
  window_.place(arrival, position);
  place_leaders();
}

void Sequencer::count_leader(const Arrival& held) {
  const std::int64_t position = position_in(held);
  const std::pair place(position, held.cell);
  if (leaders_.packets == 0) {
    leaders_ = {
        leaders_.list, position, position, 1, 0, count_live(false), window_.accounts().packets(),
        place};
    ++leaders_round_;
  }
  leaders_.nearest = std::min(leaders_.nearest, position);
  leaders_.furthest = std::max(leaders_.furthest, position);
  if (!held.continues && std::exchange(leaders_.last, place) != place) ++leaders_.packets;
  Source& source = states_[sources_.source_of(held.cell)];
  if (std::exchange(source.leaders_round, leaders_round_) != leaders_round_) ++leaders_.sources;
}

/// Whether it has placed a packet since the leaders were counted.
bool Sequencer::is_window_flowing() const {
  return window_.accounts().packets() != leaders_.placed_before;
}

/// One packet alone may be corrupt, and a few sources may only be ahead of the others.
bool Sequencer::are_leaders_followed() const {
  if (leaders_.packets < 2) return false;
  if (2 * leaders_.sources > leaders_.live_sources) return true;
  return leaders_.furthest - window_.end() > reach_ &&
         (2 * leaders_.sources == leaders_.live_sources || !is_window_flowing());
}

/// Places those that the window has reached, and counts the others again.
void Sequencer::place_leaders() {
  while (!leaders_.list.empty() && leaders_.nearest < window_.end()) {
    held_.release_if(
        leaders_.list, [&](const Arrival& each) { return position_in(each) < window_.end(); },
        [&](const Arrival& each) { window_.place(each, position_in(each)); });
    leaders_ = {.list = leaders_.list};
    held_.for_each(leaders_.list, [&](const Arrival& each) { count_leader(each); });
  }
}

void Sequencer::flush_leaders() {
  for (; !leaders_.list.empty(); place_leaders()) window_.advance_to_include(leaders_.nearest);
}

void Sequencer::hold_repeat(const Arrival& arrival, std::int64_t position, bool is_repeat) {
  const std::pair place(position, arrival.cell);
  if (is_repeat && !arrival.continues) {
    if (repeats_.run == 0 || place != repeats_.last) ++repeats_.run;
    repeats_.last = place;
  }
  Source& source = states_[sources_.source_of(arrival.cell)];
  if (std::exchange(source.repeats_round, repeats_round_) != repeats_round_) ++repeats_.sources;
  // One batch that is delayed or sent twice is too short a run to be a restart.
  const std::uint64_t slots = format_.grid.slots();
  const bool is_long_enough =
      repeats_.follow_pause
          ? repeats_.run >= std::clamp(window_.accounts().packets() / 2 + 1,
                                       std::min<std::uint64_t>(slots, 2), kRepeatsAfterPause)
          : repeats_.run > std::max(kLeastRepeatRun, slots + slots / 2);
  const bool is_restart = is_long_enough && are_most_repeating();
  if (held_.add(repeats_.list, arrival)) return is_restart ? follow_repeats() : void();

  if (is_restart || (repeats_.follow_pause && repeats_.run >= 2 && are_most_repeating())) {
    repeats_.list.empty() ? begin_segment(arrival.time()) : follow_repeats();
    dismiss_repeats();
    return admit(arrival);
  }
  // The run goes on, though its packets are lost if it turns out to be a restart.
  const Repeats so_far = repeats_;
  dismiss_repeats();
  --repeats_round_;
  repeats_ = {.run = so_far.run, .sources = so_far.sources, .last = so_far.last};
  pass(arrival, position);
}

bool Sequencer::are_most_repeating() const {
  std::uint32_t sending = count_live(false);
  for (std::uint32_t source = 0; sources_.has_several() && source < sources_.size(); ++source)
    sending +=
        states_[source].repeats_round == repeats_round_ && sources_.position(source) < live_from()
            ? 1
            : 0;
  return 2 * repeats_.sources > sending;
}

void Sequencer::follow_repeats() {
  HeldPackets::List list = std::exchange(repeats_, {}).list;
  ++repeats_round_;
  begin_segment(held_.front(list).time());
  readmit(list);
}

void Sequencer::dismiss_repeats() {
  if (repeats_.run == 0 && repeats_.list.empty()) return;
  Repeats dismissed = std::exchange(repeats_, {});
  ++repeats_round_;
  // Those that would fill gaps may be of another acquisition, too little of which has come.
  const bool is_uncertain = dismissed.follow_pause && dismissed.run >= 2;
  held_.release(dismissed.list, [&](const Arrival& each) {
    const std::int64_t position = position_of(each);
    if (is_uncertain && window_.spot_of(each, position) == Window::Spot::vacant)
      return window_.count_late(each);
    pass(each, position);
  });
}

void Sequencer::settle_repeats() {
  if (repeats_.list.empty()) return;
  if (repeats_.follow_pause && repeats_.run >= 2 && are_most_repeating()) return follow_repeats();
  dismiss_repeats();
}

void Sequencer::expire(TimePoint cutoff) {
  for (auto oldest = window_.oldest_arrival(); oldest && *oldest <= cutoff;
       oldest = window_.oldest_arrival()) {
    window_.expire_oldest();
    place_leaders();
  }
}

}  // namespace gpuwire::detail
