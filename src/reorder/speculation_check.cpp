#include "reorder/speculation_check.h"

#include <algorithm>
#include <array>

#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {
namespace {

/// Whether the packets that the speculation has placed would each have been placed on arrival.
bool would_be_placed(const Window& window, const SpeculatedBurst& burst) {
  const std::int64_t first = burst.first;
  const std::span<const Run> runs = burst.runs;
  const std::int64_t rows = window.rows();
  const std::int64_t width = window.width();
  const auto count_of = [&](std::int64_t number) {
    const std::uint32_t brought = number >= first ? runs[number - first].count : 0;
    return brought + window.filled_count(number);
  };
  std::int64_t reached = window.batch_of(window.highest());
  std::int64_t low = window.highest();
  std::int64_t high = window.highest();
  std::int64_t last_pushed_out = -1;  // The last packet of the batches that `number` pushes out.
  for (std::int64_t i = 0; i < std::ssize(runs); ++i) {
    if (i >= width && runs[i - width].count != 0) {
      last_pushed_out = std::max<std::int64_t>(last_pushed_out, runs[i - width].last_packet);
    }
    const Run& run = runs[i];
    if (run.count == 0) continue;
    const std::int64_t number = first + i;
    // No packet is late, and with no batch skipped none is a jump.
    if (number < window.base() || run.first_packet < last_pushed_out || number > reached + 1)
      return false;
    // Nor is one left waiting beyond the window.
    if (run.count == 1 && number >= window.base() + width && count_of(number - width) != rows)
      return false;
    reached = std::max(reached, number);
    low = std::min(low, number * rows + run.lowest_slot);
    high = std::max(high, number * rows + run.highest_slot);
  }
  // Each packet was nearer than this to the highest before it, so it unwraps as the kernel took it.
  const std::int64_t furthest = std::min(high - low, (width + 1) * rows);
  return !window.is_after_silence() && furthest <= (burst.modulus - 1) / 2;
}

/// Accounts for the packets that a speculation has left out. Whenever their fate depends on more
/// than the runs tell, it gives up, and the burst is replayed.
class UnplacedCounter {
 public:
  UnplacedCounter(const Sequencer& sequencer, const Window& window, const SpeculatedBurst& burst)
      : sequencer_(sequencer), window_(window), burst_(burst) {}

  std::optional<Discards> run() {
    for (std::size_t i = 0; i < burst_.runs.size(); ++i) {
      const Run& run = burst_.runs[i];
      least_last_[i] = run.last_packet;
      if (run.count != 0)
        highest_ = std::max(highest_,
                            (burst_.first + std::int64_t(i)) * window_.rows() + run.highest_slot);
    }
    keep_first_copies();
    if (!would_be_placed(window_, burst_)) return std::nullopt;
    find_deliveries();
    std::sort(burst_.unplaced.begin(), burst_.unplaced.end(),
              [](const Unplaced& a, const Unplaced& b) { return a.packet < b.packet; });
    for (std::span<const Unplaced> rest = burst_.unplaced; !rest.empty();) {
      std::size_t length = 1;
      while (length < rest.size() && rest[length].packet == rest[0].packet + length) ++length;
      if (!count_neighbours(rest.first(length))) return std::nullopt;
      rest = rest.subspan(length);
    }
    return discards_;
  }

 private:
  using Reason = Unplaced::Reason;
  static constexpr std::int64_t kNot = INT64_MAX;
  /// Fewer unplaced packets in a row than this cannot pass for a restart.
  static constexpr std::int64_t kLongestHarmlessRun = 7;

  /// Bounds on the index of the packet at which a batch is delivered.
  struct Moment {
    std::int64_t earliest = -1;
    std::int64_t latest = -1;
  };

  std::size_t run_of(const Unplaced& packet) const { return packet.offset / window_.rows(); }

  /// Of copies that are alike, any may have taken the slot. This makes the first the placed one.
  void keep_first_copies() {
    const auto order = [](const Unplaced& each) {
      return std::tuple(each.reason, each.offset, each.packet);
    };
    std::sort(burst_.unplaced.begin(), burst_.unplaced.end(),
              [&](const Unplaced& a, const Unplaced& b) { return order(a) < order(b); });
    std::optional<std::uint64_t> previous;
    for (Unplaced& packet : burst_.unplaced) {
      if (packet.reason != Reason::taken ||
          std::exchange(previous, packet.offset) == packet.offset ||
          packet.occupant == Unplaced::kEarlierSpeculation || packet.occupant < packet.packet)
        continue;
      Run& run = burst_.runs[run_of(packet)];
      run.first_packet = std::min(run.first_packet, packet.packet);
      if (run.last_packet == packet.occupant) {
        --run.last_packet;
        least_last_[run_of(packet)] = packet.packet;
      }
      std::swap(packet.packet, packet.occupant);
    }
  }

  /// A batch goes once it is full and the one before it has gone, or when two packets are beyond
  /// it.
  void find_deliveries() {
    const std::span<const Run> runs = burst_.runs;
    const auto width = static_cast<std::size_t>(window_.width());
    std::array<std::int64_t, kMaxSpan + 1> first_from{};
    first_from[runs.size()] = kNot;
    for (std::size_t i = runs.size(); i-- > 0;)
      first_from[i] = std::min<std::int64_t>(first_from[i + 1],
                                             runs[i].count != 0 ? runs[i].first_packet : kNot);
    Moment before;
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const std::int64_t number = burst_.first + static_cast<std::int64_t>(i);
      if (number < window_.base()) continue;
      const Run& run = runs[i];
      const std::uint32_t earlier = window_.filled_count(number);
      Moment moment{kNot, kNot};
      if (run.count + earlier == window_.rows()) moment = before;
      if (run.count != 0) {
        moment = {std::max<std::int64_t>(moment.earliest, least_last_[i]),
                  std::max<std::int64_t>(moment.latest, run.last_packet)};
      }
      if (i + width < runs.size()) {
        moment.earliest = std::min(moment.earliest, first_from[i + width]);
        if (runs[i + width].count >= 2)
          moment.latest = std::min<std::int64_t>(moment.latest, runs[i + width].last_packet);
      }
      before = deliveries_[i] = moment;
    }
  }

  /// For unplaced packets that follow one another in the burst.
  bool count_neighbours(std::span<const Unplaced> packets) {
    const auto stale = std::count_if(packets.begin(), packets.end(),
                                     [](auto& each) { return each.reason != Reason::malformed; });
    if (stale == 0) return true;
    // At the burst's end, the window would still be waiting to see what they lead to.
    if (stale > kLongestHarmlessRun || packets.back().packet + 1 == burst_.packets) return false;
    return std::all_of(packets.begin(), packets.end(), [&](const Unplaced& each) {
      return each.reason == Reason::malformed ||
             (each.reason == Reason::outside ? count_outside(each, stale == 1)
                                             : count_inside(each));
    });
  }

  /// Its counter stands for a position beyond the speculation's batches, or for one before them.
  bool count_outside(const Unplaced& packet, bool is_alone) {
    const Int128 modulus = burst_.modulus;
    const Int128 ahead = Int128{burst_.first} * window_.rows() + packet.offset;
    const bool may_be_ahead = ahead - highest_ <= modulus / 2 + 1;
    // A second stray could confirm a jump.
    if (may_be_ahead && (ahead - highest_ <= sequencer_.reach_ahead() || !is_alone)) return false;
    ++discards_.late;
    return window_.has_delivered() || ahead - modulus < window_.highest() - sequencer_.reach();
  }

  bool count_inside(const Unplaced& packet) {
    const Int128 behind = highest_ - (Int128{burst_.first} * window_.rows() + packet.offset);
    const Moment& delivery = deliveries_[run_of(packet)];
    if (packet.reason == Reason::contested || behind > (burst_.modulus - 1) / 2 ||
        (delivery.latest < 0 && !window_.has_delivered()))
      return false;
    const bool is_late = packet.reason == Reason::overtaken || packet.packet > delivery.latest;
    // A late packet's samples do not matter, unless it might have taken the slot.
    if (packet.differs != 0 && (!is_late || packet.occupant != Unplaced::kEarlierSpeculation))
      return false;
    ++(is_late ? discards_.late : discards_.duplicate);
    return is_late || packet.packet < delivery.earliest;
  }

  const Sequencer& sequencer_;
  const Window& window_;
  const SpeculatedBurst& burst_;
  std::int64_t highest_ = window_.highest();          ///< After the burst.
  std::array<std::uint32_t, kMaxSpan> least_last_{};  ///< Run::last_packet is only an upper bound.
  std::array<Moment, kMaxSpan> deliveries_;
  Discards discards_;
};

}  // namespace

std::optional<Discards> check_speculation(const Sequencer& sequencer, const Window& window,
                                          const SpeculatedBurst& burst) {
  if (!burst.unplaced.empty()) return UnplacedCounter(sequencer, window, burst).run();
  return would_be_placed(window, burst) ? std::optional(Discards{}) : std::nullopt;
}

}  // namespace gpuwire::detail
