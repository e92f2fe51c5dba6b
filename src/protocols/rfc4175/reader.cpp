#include "protocols/rfc4175/rfc4175.h"

#include <numeric>

#include "protocols/rfc4175/frame_numbers.h"
#include "protocols/rtp/session.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kRfc4175Lengths{
    &ReorderCounters::malformed,
    "were malformed: the lengths in their RFC 4175 headers do not add up to their own"};
constexpr RejectReason kRfc4175PastLine{
    &ReorderCounters::malformed,
    "were malformed: {0} bytes from pixel {1} on do not fit in a line. Check width and line_bytes"};
constexpr RejectReason kRfc4175PastFrame{
    &ReorderCounters::outside, "were outside: they hold lines such as {0}, and height is {1}"};
constexpr RejectReason kRfc4175OddLine{
    &ReorderCounters::malformed,
    "were malformed: they hold line {0}, and with line_pairs only even lines are sent"};
constexpr RejectReason kRfc4175OtherField{
    &ReorderCounters::outside,
    "were outside: they hold a second field, and the frames before them were progressive"};
constexpr RejectReason kRfc4175Timestamp{
    &ReorderCounters::malformed,
    "were malformed: their timestamps belong to no frame. Check width, height and line_bytes"};

class Rfc4175Protocol final : public RtpSession {
 public:
  explicit Rfc4175Protocol(const Context& context)
      : RtpSession(context),
        method_(*context.config.method.rfc4175),
        group_pixels_(method_.width / std::gcd(method_.width, method_.line_bytes)),
        group_bytes_(method_.line_bytes / std::gcd(method_.width, method_.line_bytes)),
        line_shift_(method_.line_pairs ? 1 : 0),
        rows_(format_.grid.cells),
        frames_(frame_bytes()) {
    format_.description = {.width = method_.width, .height = method_.height};
    // Each part of a line is a lane. The high half of the sequence number is not read.
    set_run_fields(RunFields(0, kUsualHeaderBytes, kMostPartsOfLine)
                       .constant_bytes(0, 2)
                       .rising({16, 16})
                       .constant_bytes(4, kRtpFixedBytes)
                       .constant({112, 17})
                       .rising({129, 15}, method_.height - 1)
                       .constant_bytes(18, kUsualHeaderBytes));
    if (!method_.frame_rate) {
      format_.time.base = 0;
      return;
    }
    format_.time.step_numerator = Int128{kVideoClock} * method_.frame_rate->denominator;
    format_.time.step_denominator = static_cast<std::int64_t>(method_.frame_rate->numerator);
    format_.time.modulus = Int128{1} << 32;
  }

  std::uint32_t header_bytes() const override { return Rfc4175Payload::kMostHeaderBytes; }
  std::uint32_t usual_header_bytes() const override { return 26; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_usual(datagram)) read_one(datagram);
    });
  }

  bool is_starting() const override { return !first_.empty(); }
  void start_now() override {
    if (is_starting()) start();
    flush();
  }
  void finish() override {
    RtpSession::finish();
    start_now();
  }

 private:
  /// In an arrival's cell, until it has its row.
  static constexpr std::uint32_t kSecondField = 1 << 15;
  static constexpr std::uint32_t kFieldPacketsToChange = 8;
  static constexpr std::uint32_t kUsualHeaderBytes = kRtpFixedBytes + 8;
  static constexpr std::uint32_t kMostPartsOfLine = 64;

  struct UsualPacket {
    std::uint32_t field = 0;
    std::uint32_t start = UINT32_MAX;  ///< The first two bytes.
    std::uint32_t timestamp = 0;
    std::int64_t time = 0;
  };

  UsualPacket& usual_of_input() { return usual_[input_ % usual_.size()]; }
  std::uint64_t frame_bytes() const { return std::uint64_t{rows_} * method_.line_bytes; }
  std::uint32_t offset_of(const Rfc4175Segment& segment) const {
    return segment.pixel / group_pixels_ * group_bytes_;
  }

  /// Every segment is checked before any is placed.
  bool check(const RtpHeader& header, const Rfc4175Payload& payload) {
    if (payload.size() == 0 || (payload.spare_bytes() > trailer_bytes_ && !header.marker)) {
      reject(kRfc4175Lengths);
      return false;
    }
    for (std::uint32_t i = 0; i < payload.size(); ++i) {
      const Rfc4175Segment segment = payload[i];
      if (segment.line >= method_.height) {
        reject(kRfc4175PastFrame, segment.line, method_.height);
      } else if ((segment.line & line_shift_) != 0) {
        reject(kRfc4175OddLine, segment.line);
      } else if (segment.pixel >= method_.width || segment.pixel % group_pixels_ != 0 ||
                 offset_of(segment) + segment.bytes > method_.line_bytes) {
        reject(kRfc4175PastLine, segment.bytes, segment.pixel);
      } else {
        continue;
      }
      return false;
    }
    return true;
  }

  /// A short way for a packet with one segment, of the same frame as its input's last. False, doing
  /// nothing, for any other.
  bool read_usual(const Datagram& datagram) {
    const std::byte* const at = datagram.header;
    const UsualPacket& usual = usual_of_input();
    if (datagram.size < kUsualHeaderBytes || load_be16(at) != usual.start) return false;
    // With the bit for the other field or a further segment, the line or the pixel is out of range.
    const std::uint32_t bytes = load_be16(at + 14);
    const std::uint32_t line = load_be16(at + 16) ^ usual.field;
    const std::uint32_t row = row_of(line, usual.field != 0);
    const std::uint32_t pixel = load_be16(at + 18);
    const std::uint32_t offset = pixel / group_pixels_ * group_bytes_;
    const RtpHeader header = read_rtp_fields(at);
    Position position;
    if (kUsualHeaderBytes + bytes + trailer_bytes_ != datagram.size || line >= method_.height ||
        row >= rows_ || (line & line_shift_) != 0 || pixel >= method_.width ||
        pixel % group_pixels_ != 0 || offset + bytes > method_.line_bytes ||
        header.timestamp != usual.timestamp || !take_usual(header, position))
      return false;
    Arrival& arrival = add(datagram, kUsualHeaderBytes, bytes);
    arrival.set_time(usual.time);
    arrival.cell = row;
    arrival.slot_offset = offset;
    frames_.note_packet(bytes);
    return true;
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram) {
    note_odd_packet();
    RtpHeader header = parse_rtp(datagram);
    if (!header.is_valid) return reject(kRtpInvalid);
    if (header.is_rtcp) return reject(kControlPacket);
    const Rfc4175Payload payload(datagram, header);
    if (!check(header, payload)) return;
    header.sequence_high = payload.sequence_high();
    frames_.note_packet(payload.pixel_bytes());
    const auto add_segments = [&](auto next) {
      for (std::uint32_t i = 0, at = payload.pixels_offset(); i < payload.size(); ++i) {
        const Rfc4175Segment segment = payload[i];
        Arrival& arrival = add(datagram, at, segment.bytes);
        arrival.cell = segment.line | (segment.is_second_field ? kSecondField : 0);
        arrival.slot_offset = offset_of(segment);
        arrival.continues = i != 0;
        at += segment.bytes;
        next(arrival);
      }
    };
    take(header, add_segments, [&](const Position& position, Arrival& arrival) {
      const std::uint32_t field = arrival.cell & kSecondField;
      if (!started_) return hold_first(position, arrival);
      if (!set_frame(position, arrival)) return drop_last();
      if (!method_.frame_rate && field == 0 && !frames_.is_confirmed(header.timestamp)) return;
      UsualPacket& usual = usual_of_input();
      usual.start = header.marker ? usual.start : kPlainRtp << 8 | header.payload_type;
      usual.timestamp = header.timestamp;
      usual.field = field;
      usual.time = static_cast<std::int64_t>(last_arrival().time());
    });
  }

  std::uint32_t row_of(std::uint32_t line, bool is_second_field) const {
    return counts_in_fields_ ? (line >> line_shift_) * 2 + (is_second_field ? 1 : 0)
                             : line >> line_shift_;
  }

  /// ST 2110-20 numbers the lines of each field from 0, and other senders number those of the
  /// frame. The last arrival waits until a line shows which, and that is within the first frame.
  void hold_first(const Position& position, Arrival& arrival) {
    const std::uint32_t row = arrival.cell % kSecondField >> line_shift_;
    const std::uint32_t field = arrival.cell / kSecondField;
    has_second_field_ |= field != 0;
    has_other_parity_ |= row % 2 != field;
    arrival.time_low = static_cast<std::uint64_t>(position.sequence);
    arrival.time_high = static_cast<std::int32_t>(position.timestamp);
    first_bytes_ += arrival.bytes;
    const bool is_clear = row >= (rows_ + 1) / 2 || (has_second_field_ && has_other_parity_);
    if (!is_clear && first_bytes_ <= frame_bytes() && hold_last(first_)) return;
    Arrival own = arrival;
    drop_last();
    has_other_parity_ = has_other_parity_ && row < (rows_ + 1) / 2;
    start();
    if (!set_frame(position, add(own))) drop_last();
  }

  void start() {
    started_ = true;
    counts_in_fields_ = has_second_field_ && has_other_parity_;
    held_.release(first_, [&](const Arrival& held) {
      const Position position{static_cast<std::int64_t>(held.time_low),
                              static_cast<std::uint32_t>(held.time_high)};
      if (!set_frame(position, add(held))) drop_last();
    });
  }

  /// Gives the arrival its time and its row. False if it has none.
  bool set_frame(const Position& position, Arrival& arrival) {
    const bool is_second_field = arrival.cell >= kSecondField;
    const std::uint32_t line = arrival.cell % kSecondField;
    if (is_second_field && !counts_in_fields_ && (line >> line_shift_) % 2 == 0) {
      // Many of these mean that the video has become interlaced.
      if (++unexpected_fields_ < kFieldPacketsToChange) {
        if (!arrival.continues) reject(kRfc4175OtherField);
        return false;
      }
      const Arrival own = arrival;
      drop_last();
      restart();
      counts_in_fields_ = true;
      usual_ = {};
      return set_frame(position, add(own));
    }
    has_second_field_ |= is_second_field;
    const std::uint32_t row = arrival.cell = row_of(line, is_second_field);
    if (row >= rows_) {
      if (!arrival.continues) reject(kRfc4175PastFrame, row, method_.height);
      return false;
    }
    if (method_.frame_rate) {
      // A second field's timestamp is its frame's, or half a frame later.
      const auto quarter =
          static_cast<std::uint32_t>(kVideoClock / to_double(*method_.frame_rate) / 4);
      arrival.set_time(position.timestamp - (is_second_field ? quarter : 0));
      return true;
    }
    if (!arrival.continues) {
      const std::uint64_t lines_before =
          !has_second_field_ ? row : row / 2 + (is_second_field ? (rows_ + 1) / 2 : 0);
      const std::uint64_t offset = lines_before * method_.line_bytes + arrival.slot_offset;
      frame_ = is_second_field
                   ? frames_.number_of_second_field(position.timestamp, position.sequence, offset)
                   : frames_.number_of(position.timestamp, position.sequence, offset);
      if (!frame_) reject(kRfc4175Timestamp);
    }
    arrival.set_time(frame_.value_or(0));
    return frame_.has_value();
  }

  bool set_held_time(const Position& position, Arrival& arrival) override {
    if (started_) return set_frame(position, arrival);
    hold_first(position, arrival);
    return true;
  }

  void end_sender() override { start_now(); }
  void forget_sender() override {
    frames_ = FrameNumbers(frame_bytes());
    usual_ = {};
    started_ = has_second_field_ = has_other_parity_ = false;
    first_bytes_ = unexpected_fields_ = 0;
  }

  const Rfc4175Method method_;
  /// The fewest pixels that take whole bytes.
  const std::uint32_t group_pixels_;
  const std::uint32_t group_bytes_;
  const std::uint32_t line_shift_;  ///< From a line's number to its row's.
  const std::uint32_t rows_;
  FrameNumbers frames_;
  std::optional<std::int64_t> frame_;  ///< Of the packet in hand.

  bool started_ = false;
  bool counts_in_fields_ = false;
  bool has_second_field_ = false;
  bool has_other_parity_ = false;  ///< A first field has had an odd row, or a second an even one.
  std::uint32_t unexpected_fields_ = 0;
  HeldPackets::List first_;
  std::uint64_t first_bytes_ = 0;

  /// For read_usual(). Inputs may be in different frames, so each has its own, as far as they go.
  std::array<UsualPacket, 16> usual_{};
};

}  // namespace

std::unique_ptr<Protocol> make_rfc4175_protocol(const ProtocolContext& context) {
  return std::make_unique<Rfc4175Protocol>(context);
}

}  // namespace gpuwire::detail
