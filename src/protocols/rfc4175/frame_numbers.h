#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace gpuwire::detail {

/// Numbers the frames of an RTP video stream whose rate is not known, from 0. The sequence numbers
/// show how far apart the first frames are. That gives the timestamp's step, which from then on
/// shows how many frames an outage took.
class FrameNumbers {
 public:
  explicit FrameNumbers(std::uint64_t frame_bytes)
      : frame_bytes_(static_cast<double>(frame_bytes)) {}

  /// `offset` is where in the frame the packet's pixels start. Empty if the timestamp must be
  /// wrong.
  std::optional<std::int64_t> number_of(std::uint32_t timestamp, std::int64_t sequence,
                                        std::uint64_t offset) {
    if (const Frame* const known = find_recent(timestamp)) return known->number;
    return number_new({timestamp, 0, sequence, offset});
  }

  /// The same for a packet of an interlaced frame's second field, which may have a timestamp of its
  /// own.
  std::int64_t number_of_second_field(std::uint32_t timestamp, std::int64_t sequence,
                                      std::uint64_t offset);

  /// Call this first for each packet, with the bytes of its pixels.
  void note_packet(std::uint32_t bytes) { longest_ = bytes > longest_ ? bytes : longest_; }
  /// Whether that is one of the frames whose numbers were confirmed last.
  bool is_confirmed(std::uint32_t timestamp) const { return find_recent(timestamp) != nullptr; }

  /// 0 until it is known.
  double ticks_per_frame() const { return frames_ > 0 ? ticks_ / frames_ : 0; }

 private:
  /// With one of its packets.
  struct Frame {
    std::uint32_t timestamp;
    std::int64_t number;
    std::int64_t sequence;
    std::uint64_t offset;
    bool is_second_field = false;
  };

  const Frame* find_recent(std::uint32_t timestamp) const {
    for (const std::optional<Frame>& frame : recent_) {
      if (frame && frame->timestamp == timestamp) return &*frame;
    }
    return nullptr;
  }
  double frames_by_sequence(const Frame& from, const Frame& to) const;
  std::optional<std::int64_t> number_new(Frame frame);
  void confirm(const Frame& frame);

  double frame_bytes_;
  std::uint32_t longest_ = 1;
  std::array<std::optional<Frame>, 8> recent_{};  ///< The last confirmed first.
  std::optional<Frame> unconfirmed_;
  double ticks_ = 0;  ///< Over `frames_`.
  double frames_ = 0;
};

}  // namespace gpuwire::detail
