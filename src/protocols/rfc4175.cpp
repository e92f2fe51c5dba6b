#include "protocols/rfc4175.h"

#include <numeric>

#include "protocols/frame_numbers.h"
#include "protocols/rtp_session.h"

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
constexpr RejectReason kRfc4175Interlaced{&ReorderCounters::outside,
                                          "were outside: they hold the second field of an "
                                          "interlaced picture, and only progressive video is read"};
constexpr RejectReason kRfc4175Timestamp{
    &ReorderCounters::malformed,
    "were malformed: their timestamps belong to no frame. Check width, height and line_bytes"};

constexpr std::int64_t kVideoClock = 90000;

class Rfc4175Protocol final : public RtpSession {
 public:
  explicit Rfc4175Protocol(const Context& context)
      : RtpSession(context),
        method_(*context.config.method.rfc4175),
        group_pixels_(method_.width / std::gcd(method_.width, method_.line_bytes)),
        group_bytes_(method_.line_bytes / std::gcd(method_.width, method_.line_bytes)),
        frames_(frame_bytes()) {
    if (!method_.frame_rate) {
      format_.time.base = 0;
      return;
    }
    format_.time.step_numerator = Int128{kVideoClock} * method_.frame_rate->denominator;
    format_.time.step_denominator = static_cast<std::int64_t>(method_.frame_rate->numerator);
    format_.time.modulus = Int128{1} << 32;
    format_.indices_per_second = to_double(*method_.frame_rate);
  }

  std::uint32_t header_bytes() const override { return Rfc4175Payload::kMostHeaderBytes; }
  std::uint32_t usual_header_bytes() const override { return 26; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_usual(datagram)) read_one(datagram);
    });
  }

 private:
  std::uint64_t frame_bytes() const { return std::uint64_t{method_.height} * method_.line_bytes; }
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
      if (segment.is_second_field) {
        reject(kRfc4175Interlaced);
      } else if (segment.line >= method_.height) {
        reject(kRfc4175PastFrame, segment.line, method_.height);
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

  /// A short way for a packet with one segment, of the same frame as the last packet. False, doing
  /// nothing, for any other.
  bool read_usual(const Datagram& datagram) {
    constexpr std::uint32_t kHeaderBytes = kRtpFixedBytes + 8;
    const std::byte* const at = datagram.header;
    if (datagram.size < kHeaderBytes || load_be16(at) != usual_start_) return false;
    // With the bit for a second field or a further segment, the line or the pixel is out of range.
    const std::uint32_t bytes = load_be16(at + 14);
    const std::uint32_t line = load_be16(at + 16);
    const std::uint32_t pixel = load_be16(at + 18);
    const std::uint32_t offset = pixel / group_pixels_ * group_bytes_;
    const RtpHeader header = read_rtp_fields(at);
    Position position;
    if (kHeaderBytes + bytes + trailer_bytes_ != datagram.size || line >= method_.height ||
        pixel >= method_.width || pixel % group_pixels_ != 0 ||
        offset + bytes > method_.line_bytes || header.timestamp != usual_timestamp_ ||
        !take_usual(header, position))
      return false;
    Arrival& arrival = add(datagram, kHeaderBytes, bytes);
    arrival.set_time(usual_time_);
    arrival.cell = line;
    arrival.slot_offset = offset;
    frames_.note_packet(bytes);
    return true;
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram) {
    const RtpHeader header = parse_rtp(datagram);
    if (!header.is_valid) return reject(kRtpInvalid);
    if (header.is_rtcp) return reject(kControlPacket);
    const Rfc4175Payload payload(datagram, header);
    if (!check(header, payload)) return;
    const auto add_segments = [&](auto next) {
      for (std::uint32_t i = 0, at = payload.pixels_offset(); i < payload.size(); ++i) {
        const Rfc4175Segment segment = payload[i];
        Arrival& arrival = add(datagram, at, segment.bytes);
        arrival.cell = segment.line;
        arrival.slot_offset = offset_of(segment);
        arrival.continues = i != 0;
        at += segment.bytes;
        next(arrival);
      }
    };
    take(header, add_segments, [&](const Position& position, Arrival& arrival) {
      if (!set_frame(position, payload.pixel_bytes(), arrival)) return drop_last();
      if (!method_.frame_rate && !frames_.is_confirmed(header.timestamp)) return;
      usual_start_ = header.marker ? usual_start_ : kPlainRtp << 8 | header.payload_type;
      usual_timestamp_ = header.timestamp;
      usual_time_ = static_cast<std::int64_t>(arrival.time());
    });
  }

  bool set_frame(const Position& position, std::uint32_t packet_bytes, Arrival& arrival) {
    if (method_.frame_rate) {
      arrival.time_low = position.timestamp;
      return true;
    }
    if (!arrival.continues) {
      frame_ = frames_.number_of(
          position.timestamp, position.sequence,
          std::uint64_t{arrival.cell} * method_.line_bytes + arrival.slot_offset, packet_bytes);
      if (!frame_) reject(kRfc4175Timestamp);
    }
    arrival.set_time(frame_.value_or(0));
    return frame_.has_value();
  }

  bool set_held_time(const Position& position, Arrival& arrival) override {
    return set_frame(position, arrival.bytes, arrival);
  }

  void forget_sender() override {
    frames_ = FrameNumbers(frame_bytes());
    usual_start_ = UINT32_MAX;
  }

  const Rfc4175Method method_;
  /// The fewest pixels that take whole bytes.
  const std::uint32_t group_pixels_;
  const std::uint32_t group_bytes_;
  FrameNumbers frames_;
  std::optional<std::int64_t> frame_;  ///< Of the packet in hand.

  // For read_usual().
  std::uint32_t usual_start_ = UINT32_MAX;  ///< The first two bytes.
  std::uint32_t usual_timestamp_ = 0;
  std::int64_t usual_time_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> make_rfc4175_protocol(const Protocol::Context& context) {
  return std::make_unique<Rfc4175Protocol>(context);
}

}  // namespace gpuwire::detail
