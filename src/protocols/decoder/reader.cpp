#include "protocols/decoder/decoder.h"

#include "gpuwire/decoder.h"
#include "protocols/cell_lookup.h"
#include "protocols/header_fields.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kDecoderSaysMalformed{&ReorderCounters::malformed,
                                             "were malformed, according to the decoder"};
constexpr RejectReason kDecoderSaysOutside{&ReorderCounters::outside,
                                           "were outside, according to the decoder", true};
constexpr RejectReason kNoFrameToDecode{
    &ReorderCounters::malformed,
    "were malformed: their source has no Ethernet frames. Set offset_base to udp_payload"};
constexpr RejectReason kDecodedOutOfBounds{
    &ReorderCounters::malformed,
    "were malformed: the decoder gave {0} sample bytes at offset {1}, which do not lie within the "
    "packet and its slot"};

class UserProtocol final : public Protocol {
 public:
  explicit UserProtocol(const Context& context)
      : Protocol(context),
        decoder_(context.config.method.decoder),
        header_bytes_(decoder_->header_bytes()),
        cells_(context.config.method.axes, format_),
        time_limit_(format_.time.value_limit()) {}

  std::uint32_t header_bytes() const override { return header_bytes_; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

 private:
  void read_one(const Datagram& datagram) {
    using Kind = PacketPlacement::Kind;
    if (datagram.first_offset != 0) return reject(kNoFrameToDecode);
    const std::uint32_t size = datagram.size - std::min(trailer_bytes_, datagram.size);
    const PacketPlacement found =
        decoder_->decode({datagram.header, std::min(header_bytes_, size)}, size);
    if (found.kind == Kind::control) return reject(kControlPacket);
    if (found.kind == Kind::outside) return reject(kDecoderSaysOutside);
    if (found.kind != Kind::samples) return reject(kDecoderSaysMalformed);
    const bool fits_slot = format_.fill == SlotFill::pieces
                               ? fits(found.slot_offset, found.samples_bytes, format_.slot_bytes)
                               : found.slot_offset == 0;
    if (!fits_slot || !fits(found.samples_offset, found.samples_bytes, size))
      return reject(kDecodedOutOfBounds, found.samples_bytes, found.samples_offset);
    if (found.values[0] >= time_limit_) return reject(kTimeTooLarge);
    const std::uint32_t cell =
        cells_.find([&](std::size_t axis) { return found.values[axis]; },
                    [&](std::size_t axis, std::uint64_t value) { reject(kOffAxis, axis, value); });
    if (cell == kNoIndex) return;
    Arrival& arrival = add(datagram, found.samples_offset, found.samples_bytes);
    arrival.set_time(static_cast<Int128>(found.values[0]));
    arrival.cell = cell;
    arrival.slot_offset = found.slot_offset;
  }

  std::shared_ptr<const Decoder> decoder_;
  std::uint32_t header_bytes_;
  CellLookup cells_;
  AxisValue time_limit_;
};

}  // namespace

std::unique_ptr<Protocol> make_decoder_protocol(const ProtocolContext& context) {
  return std::make_unique<UserProtocol>(context);
}

}  // namespace gpuwire::detail
