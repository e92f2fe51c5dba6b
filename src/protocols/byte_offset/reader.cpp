#include "protocols/byte_offset/byte_offset.h"

#include "config/derived.h"
#include "protocols/header_fields.h"

namespace gpuwire::detail {
namespace {

class ByteOffsetProtocol final : public Protocol {
 public:
  explicit ByteOffsetProtocol(const Context& context)
      : Protocol(context),
        slot_bytes_(format_.slot_bytes),
        samples_offset_(context.config.payload_byte_offset),
        first_byte_(lowest_offset(context.config)),
        end_byte_(samples_offset_ + trailer_bytes_),
        modulus_(static_cast<Int128>(
            modulus_of({.fields = context.config.method.byte_offset->fields}))) {
    for (const AxisField& part : context.config.method.byte_offset->fields) {
      parts_.emplace_back(to_bits(part.field), part.times);
      end_byte_ = std::max(end_byte_, parts_.back().first.end_byte());
    }
    format_.time.base = 0;
    RunFields fields(first_byte_, end_byte_, 1);
    for (const auto& [bits, times] : parts_) fields.rising(bits);
    set_run_fields(fields);
  }

  std::uint32_t header_bytes() const override { return end_byte_; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

 private:
  /// A field may wrap within a step this long. A longer one is a stray or a restart.
  static constexpr Int128 kLongestWrappingStep = 1 << 28;

  void read_one(const Datagram& datagram) {
    const std::uint32_t shift = datagram.first_offset;
    if (first_byte_ < shift || end_byte_ - shift > datagram.size)
      return reject(kWithoutFields, first_byte_, end_byte_);
    const std::uint32_t start = samples_offset_ - shift;
    const std::uint32_t bytes = datagram.size - start - trailer_bytes_;
    if (bytes == 0) return reject(kControlPacket);
    Int128 value = 0;
    for (const auto& [bits, times] : parts_)
      value += Int128{bits.read(datagram.header + (bits.first_byte() - shift))} * times;
    if (value != next_value_) [[unlikely]]
      seek(value);

    Arrival& arrival = add(datagram, start, bytes);
    arrival.set_time(slot_);
    arrival.slot_offset = offset_;
    next_value_ += bytes;
    offset_ += bytes;
    if (offset_ < slot_bytes_) return;
    cut_into_slots(arrival, arrival.slot_offset, slot_bytes_);
    slot_ += offset_ / slot_bytes_;
    offset_ %= slot_bytes_;
  }

  void skip(const ArrivalRun& run, const Rounds& /*rounds*/) override {
    const Int128 bytes = (Int128{run.time_step} * slot_bytes_ + run.offset_step) * run.count;
    next_value_ += bytes;
    slot_ += (offset_ + bytes) / slot_bytes_;
    offset_ = static_cast<std::uint32_t>((offset_ + bytes) % slot_bytes_);
  }

  /// For a packet that does not start where the last one ended.
  [[gnu::noinline]] void seek(Int128 value) {
    const Int128 end = slot_ * slot_bytes_ + offset_;
    const Int128 reach = std::min(kLongestWrappingStep, modulus_ / 4);
    const auto nearest_to = [&](Int128 near) {
      return modulus_ == 0 ? value
                           : value + floor_div(near - value + modulus_ / 2, modulus_) * modulus_;
    };
    const auto is_near = [&](Int128 near) {
      return nearest_to(near) - near >= -reach && nearest_to(near) - near <= reach;
    };
    // The packet before may have been a stray. A count that jumps to 0 has restarted.
    const bool restarts = value == 0 && nearest_to(end) - end > kMaxPacketSize;
    Int128 byte = value;
    if (!restarts && is_near(end)) {
      byte = nearest_to(end);
    } else if (!restarts && is_near(end_before_jump_)) {
      byte = nearest_to(end_before_jump_);
    } else {
      end_before_jump_ = end;
    }
    if (byte < 0) byte = value;
    next_value_ = value;
    slot_ = byte / slot_bytes_;
    offset_ = static_cast<std::uint32_t>(byte % slot_bytes_);
  }

  std::vector<std::pair<Bits, std::uint64_t>> parts_;  ///< Each field, and its `times`.
  const std::uint32_t slot_bytes_;
  const std::uint32_t samples_offset_;
  const std::uint32_t first_byte_;
  std::uint32_t end_byte_;
  const Int128 modulus_;

  // Where the last packet ended.
  Int128 next_value_ = 0;
  Int128 slot_ = 0;
  std::uint32_t offset_ = 0;
  Int128 end_before_jump_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> make_byte_offset_protocol(const ProtocolContext& context) {
  return std::make_unique<ByteOffsetProtocol>(context);
}

}  // namespace gpuwire::detail
