#include "protocols/rtp.h"

#include "protocols/rtp_session.h"

namespace gpuwire::detail {
namespace {

class RtpProtocol final : public RtpSession {
 public:
  explicit RtpProtocol(const Context& context) : RtpSession(context) { format_.time.base = 0; }

  std::uint32_t header_bytes() const override { return RtpHeader::kMostBytes; }
  std::uint32_t usual_header_bytes() const override { return kRtpFixedBytes; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_usual(datagram)) read_one(datagram);
    });
  }

 private:
  static constexpr std::uint32_t kComfortNoise = 13;
  static constexpr std::uint32_t kLongestEvent = 16;
  static constexpr std::uint32_t kUnknownType = UINT32_MAX;

  /// A short way for the usual packet. False, doing nothing, for any other.
  bool read_usual(const Datagram& datagram) {
    const std::uint32_t overhead = kRtpFixedBytes + trailer_bytes_;
    Position position;
    if (datagram.size <= overhead + kLongestEvent ||
        load_be16(datagram.header) != (kPlainRtp << 8 | media_type_) ||
        !take_usual(read_rtp_fields(datagram.header), position))
      return false;
    return set_held_time(position, add(datagram, kRtpFixedBytes, datagram.size - overhead));
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram) {
    const RtpHeader header = parse_rtp(datagram);
    if (!header.is_valid || (!header.is_rtcp && header.payload_bytes < trailer_bytes_))
      return reject(kRtpInvalid);
    if (header.is_rtcp || is_event(header)) return reject(kControlPacket);
    take(
        header,
        [&](auto next) {
          next(add(datagram, header.payload_offset, header.payload_bytes - trailer_bytes_));
        },
        [&](const Position& position, Arrival& arrival) { set_held_time(position, arrival); });
  }

  /// Comfort noise and telephone events take sequence numbers, but hold no samples.
  bool is_event(const RtpHeader& header) {
    if (header.payload_bytes > kLongestEvent) {
      media_type_ = header.payload_type;
      return false;
    }
    return header.payload_type == kComfortNoise ||
           (media_type_ != kUnknownType && header.payload_type != media_type_);
  }

  bool set_held_time(const Position& position, Arrival& arrival) override {
    arrival.set_time(position.sequence);
    arrival.is_unwrapped = position.is_certain;
    return true;
  }

  std::uint32_t media_type_ = kUnknownType;
};

}  // namespace

std::unique_ptr<Protocol> make_rtp_protocol(const Protocol::Context& context) {
  return std::make_unique<RtpProtocol>(context);
}

}  // namespace gpuwire::detail
