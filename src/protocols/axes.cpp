#include "protocols/axes.h"

#include "protocols/cell_lookup.h"
#include "protocols/counter.h"

namespace gpuwire::detail {
namespace {

/// A field, read with one load of the eight bytes that end with it where the packet has them.
struct Term {
  Term(const AxisField& part, std::uint32_t first_byte, std::uint32_t end_byte)
      : bits(to_bits(part.field)),
        highest(highest_value(part.field)),
        times(part.times),
        word_at(std::min(bits.first_byte(), std::max(end_byte, first_byte + 8) - 8)),
        in_word(end_byte >= first_byte + 8 && bits.end_byte() <= word_at + 8),
        shift(bits.little ? bits.offset - 8 * word_at
                          : 8 * word_at + 64 - bits.offset - bits.width) {}

  std::uint64_t read(const Datagram& datagram) const {
    if (!in_word) return bits.read(datagram.header + (bits.first_byte() - datagram.first_offset));
    const std::byte* at = datagram.header + (word_at - datagram.first_offset);
    return (bits.little ? load_le64(at) : load_be64(at)) >> shift & bits.mask();
  }

  Bits bits;
  std::uint64_t highest;
  std::uint64_t times;
  std::uint32_t word_at;
  bool in_word;
  std::uint32_t shift;
};

class AxesProtocol final : public Protocol {
 public:
  explicit AxesProtocol(const Context& context)
      : Protocol(context),
        cells_(context.config.method.axes, format_),
        samples_offset_(context.config.payload_byte_offset),
        first_byte_(lowest_offset(context.config)),
        end_byte_(samples_offset_ + trailer_bytes_),
        time_limit_(format_.time.value_limit()) {
    const std::vector<AxisConfig>& axes = context.config.method.axes;
    for (const AxisConfig& axis : axes) {
      for (const AxisField& part : axis.fields)
        end_byte_ = std::max(end_byte_, to_bits(part.field).end_byte());
    }
    for (const AxisConfig& axis : axes) {
      std::vector<Term>& terms = terms_.emplace_back();
      for (const AxisField& part : axis.fields) terms.emplace_back(part, first_byte_, end_byte_);
    }
  }

  std::uint32_t header_bytes() const override { return end_byte_; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

 private:
  void read_one(const Datagram& datagram) {
    const std::uint32_t shift = datagram.first_offset;
    if (first_byte_ < shift || end_byte_ - shift > datagram.size)
      return reject(kWithoutFields, first_byte_, end_byte_);
    bool in_range = true;
    const auto value_of = [&](std::size_t axis) {
      AxisValue sum = 0;
      for (const Term& term : terms_[axis]) {
        const std::uint64_t value = term.read(datagram);
        in_range &= value <= term.highest;
        sum += AxisValue{value} * term.times;
      }
      return sum;
    };
    const AxisValue time = value_of(0);
    const std::uint32_t cell = cells_.find(
        value_of, [&](std::size_t axis, std::uint64_t value) { reject(kOffAxis, axis, value); });
    if (cell == kNoIndex) return;
    if (!in_range) return reject(kWithoutFields, first_byte_, end_byte_);
    if (time >= time_limit_) return reject(kTimeTooLarge);
    const std::uint32_t start = samples_offset_ - shift;
    Arrival& arrival = add(datagram, start, datagram.size - start - trailer_bytes_);
    arrival.set_time(static_cast<Int128>(time));
    arrival.cell = cell;
  }

  CellLookup cells_;
  std::vector<std::vector<Term>> terms_;  ///< For each axis.
  std::uint32_t samples_offset_;
  std::uint32_t first_byte_;
  std::uint32_t end_byte_;
  AxisValue time_limit_;
};

}  // namespace

std::unique_ptr<Protocol> make_axes_protocol(const Protocol::Context& context) {
  return std::make_unique<AxesProtocol>(context);
}

}  // namespace gpuwire::detail
