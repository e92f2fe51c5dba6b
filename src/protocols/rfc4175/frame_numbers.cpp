#include "protocols/rfc4175/frame_numbers.h"

#include <algorithm>
#include <cmath>

namespace gpuwire::detail {

double FrameNumbers::frames_by_sequence(const Frame& from, const Frame& to) const {
  const double packets =
      static_cast<double>(to.sequence - from.sequence) -
      (static_cast<double>(to.offset) - static_cast<double>(from.offset)) / longest_;
  return std::round(packets / std::ceil(frame_bytes_ / longest_));
}

std::int64_t FrameNumbers::number_of_second_field(std::uint32_t timestamp, std::int64_t sequence,
                                                  std::uint64_t offset) {
  const Frame field{timestamp, 0, sequence, offset, true};
  if (!recent_[0]) confirm(field);
  const Frame& known = *recent_[0];
  if (frames_ == 0)
    return known.number + static_cast<std::int64_t>(frames_by_sequence(known, field));
  const double ticks = static_cast<std::int32_t>(timestamp - known.timestamp);
  return known.number + static_cast<std::int64_t>(std::floor(ticks / ticks_per_frame() + 0.25));
}

std::optional<std::int64_t> FrameNumbers::number_new(Frame frame) {
  if (!recent_[0]) {
    confirm(frame);
    return 0;
  }
  const Frame& known = *recent_[0];
  const double ticks = static_cast<std::int32_t>(frame.timestamp - known.timestamp);
  const double by_sequence = frames_by_sequence(known, frame);
  const double exact = frames_ > 0 ? ticks / ticks_per_frame() : 0;
  const double by_time = std::round(exact);
  const bool is_on_time =
      by_time != 0 && std::abs(exact - by_time) < 0.02 + std::abs(exact) / ticks_;
  const double steps = is_on_time ? by_time : by_sequence;
  if (steps == 0) return std::nullopt;
  frame.number = known.number + static_cast<std::int64_t>(steps);

  // Either two packets say the same, or one packet's two numbers do.
  const bool is_confirmed = (unconfirmed_ && unconfirmed_->timestamp == frame.timestamp &&
                             unconfirmed_->number == frame.number) ||
                            (steps == by_sequence && (is_on_time || longest_ >= frame_bytes_));
  unconfirmed_ = frame;
  if (!is_confirmed) return frame.number;
  if (is_on_time || (steps * ticks > 0 && std::abs(steps) <= 2 && !known.is_second_field)) {
    ticks_ = (is_on_time ? ticks_ : 0) + std::abs(ticks);
    frames_ = (is_on_time ? frames_ : 0) + std::abs(steps);
  }
  confirm(frame);
  return frame.number;
}

void FrameNumbers::confirm(const Frame& frame) {
  std::shift_right(recent_.begin(), recent_.end(), 1);
  recent_[0] = frame;
}

}  // namespace gpuwire::detail
