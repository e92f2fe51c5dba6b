#pragma once

#include <array>
#include <vector>

#include "reorder/sequencer.h"

namespace gpuwire::detail {

/// Keeps the inputs of one stage in step. Each input is nearly in order, but its thread may be many
/// batches behind another's, and the window has room for only a few. So packets that are ahead of
/// the window are held, and their input is not read, until the other inputs have caught up or gone
/// quiet. With one input, everything goes straight to the window.
class InputMerger {
 public:
  /// While there are several inputs, read at most this many packets from one at a time.
  static constexpr std::size_t kPacketsPerTurn = 64;

  /// An input is quiet once it has had no packet for `timeout` while another waited for it.
  InputMerger(std::size_t inputs, Duration timeout, HeldPackets& held, Sequencer& sequencer,
              Window& window);

  /// The packets that follow are from this input. Those of an input past the last are not merged.
  void select(std::size_t input, TimePoint now) {
    current_ = input < inputs_.size() ? &inputs_[input] : nullptr;
    now_ = now;
  }
  void admit(std::span<const Arrival> arrivals);
  /// As Sequencer::admit().
  std::uint32_t admit(const ArrivalRun& run);
  /// Whether the selected input must not be read for now.
  bool is_blocked() const { return current_ != nullptr && current_->is_blocked(); }

  /// The selected input; 0 unless it is being merged.
  std::size_t selected() const { return current_ != nullptr ? current_ - inputs_.data() : 0; }
  bool is_merging() const { return !inputs_.empty(); }
  bool is_waiting() const { return waiting_since_ != kNever; }
  bool is_blocked(std::size_t input) const {
    return input < inputs_.size() && inputs_[input].is_blocked();
  }
  /// The input has no packet that arrived before `read_until`.
  void note_empty(std::size_t input, TimePoint read_until, TimePoint now);
  /// Passes on the held packets that need wait no longer. Returns whether there were any.
  bool release(TimePoint now);
  /// Passes on all of them.
  void flush();

 private:
  struct Input {
    /// One packet alone may be a stray, so the input is read until it has a second.
    bool is_blocked() const { return held_count >= 2 && slots_ahead >= 2; }

    HeldPackets::List held;
    std::uint32_t held_count = 0;
    std::uint32_t slots_ahead = 0;  ///< Of its latest packets in a row that were held.
    std::pair<Int128, std::uint32_t> last_held;
    TimePoint last_packet = kAtOnce;
    TimePoint last_inside = kAtOnce;  ///< When it last had a packet for the window.
    bool is_quiet = false;
    bool is_astray = false;  ///< It has waited so long that it is not with the others at all.
  };

  void admit_outside(Input& input, const Arrival& arrival);
  bool hold(Input& input, const Arrival& arrival);
  void note_inside(Input& input);
  bool has_other_flowing(const Input& input) const;
  bool is_astray(const Input& input, const Arrival& arrival);
  template <class Predicate, class Visit>
  bool release_if(Input& input, Predicate predicate, Visit visit);
  bool release_inside();
  void release_earliest();

  const Duration timeout_;
  HeldPackets& held_;
  Sequencer& sequencer_;
  Window& window_;
  std::vector<Input> inputs_;
  std::array<Arrival, kPacketsPerTurn> released_;
  Input* current_ = nullptr;
  TimePoint now_;
  bool started_ = false;  ///< The inputs' first packets have been compared.
  std::uint32_t held_count_ = 0;
  TimePoint waiting_since_ = kNever;
  std::int64_t examined_base_ = 0;  ///< The window's base when the held packets were last examined.
};

}  // namespace gpuwire::detail
