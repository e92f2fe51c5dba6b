#include "protocols/rtp.h"

#include "protocols/rtp_session.h"

namespace gpuwire::detail {
namespace {

class RtpProtocol final : public RtpSession {
 public:
  explicit RtpProtocol(const Context& context) : RtpSession(context) { format_.time.base = 0; }

  std::uint32_t header_bytes() const override { return RtpHeader::kMostBytes; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

 private:
  static constexpr std::uint32_t kComfortNoise = 13;
  static constexpr std::uint32_t kLongestEvent = 16;

  void read_one(const Datagram& datagram) {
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
           header.payload_type != media_type_.value_or(header.payload_type);
  }

  bool set_held_time(const Position& position, Arrival& arrival) override {
    arrival.set_time(position.sequence);
    arrival.is_unwrapped = position.is_certain;
    return true;
  }

  std::optional<std::uint32_t> media_type_;
};

}  // namespace

std::unique_ptr<Protocol> make_rtp_protocol(const Protocol::Context& context) {
  return std::make_unique<RtpProtocol>(context);
}

}  // namespace gpuwire::detail
