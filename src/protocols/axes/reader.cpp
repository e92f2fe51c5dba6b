#include "protocols/axes/axes.h"

#include "protocols/cell_lookup.h"
#include "protocols/header_fields.h"

namespace gpuwire::detail {
namespace {

/// A field, read with one load of the eight bytes that end with it where the packet has them.
struct Term {
  Term(const AxisField& part, std::uint32_t first_byte, std::uint32_t end_byte)
      : bits(to_bits(part.field)),
        mask(bits.mask()),
        highest(highest_value(part.field)),
        times(part.times),
        word_at(std::min(bits.first_byte(), std::max(end_byte, first_byte + 8) - 8)),
        in_word(end_byte >= first_byte + 8 && bits.end_byte() <= word_at + 8),
        shift(bits.little ? bits.offset - 8 * word_at
                          : 8 * word_at + 64 - bits.offset - bits.width) {}

  /// `origin` is where offset 0 would be.
  std::uint64_t read_word(const std::byte* origin) const {
    const std::uint64_t word = load_le64(origin + word_at);
    return (bits.little ? word : __builtin_bswap64(word)) >> shift & mask;
  }
  std::uint64_t read(const std::byte* origin) const {
    return in_word ? read_word(origin) : bits.read(origin + bits.first_byte());
  }

  Bits bits;
  std::uint64_t mask;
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
      for (const AxisField& part : axis.fields) {
        const Term& term = terms_.emplace_back(part, first_byte_, end_byte_);
        is_plain_ = is_plain_ && axis.fields.size() == 1 && term.in_word && term.times == 1 &&
                    term.highest == term.mask;
      }
      first_terms_.push_back(terms_.size());
    }
    RunFields fields(first_byte_, end_byte_, format_.grid.cells);
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (i < first_terms_[1]) fields.rising(terms_[i].bits, terms_[i].highest);
      if (i >= first_terms_[1]) fields.constant(terms_[i].bits);
    }
    set_run_fields(fields);
  }

  std::uint32_t header_bytes() const override { return end_byte_; }
  std::uint32_t usual_header_bytes() const override {
    std::uint32_t end = 0;
    for (const Term& term : terms_) end = std::max(end, term.bits.end_byte());
    return end;
  }

  void read(std::span<const Datagram> datagrams) override {
    if (is_plain_) {
      read_each(datagrams, [&](const Datagram& datagram) { read_one<true>(datagram); });
    } else {
      read_each(datagrams, [&](const Datagram& datagram) { read_one<false>(datagram); });
    }
  }

 private:
  template <bool kIsPlain>
  void read_one(const Datagram& datagram) {
    const std::uint32_t shift = datagram.first_offset;
    if (first_byte_ < shift || end_byte_ - shift > datagram.size)
      return reject(kWithoutFields, first_byte_, end_byte_);
    const std::byte* const origin = datagram.header - shift;
    bool in_range = true;
    const auto value_of = [&](std::size_t axis) -> AxisValue {
      if (kIsPlain) return terms_[axis].read_word(origin);
      AxisValue sum = 0;
      for (std::size_t i = first_terms_[axis]; i < first_terms_[axis + 1]; ++i) {
        const std::uint64_t value = terms_[i].read(origin);
        in_range &= value <= terms_[i].highest;
        sum += AxisValue{value} * terms_[i].times;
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
  std::vector<Term> terms_;
  std::vector<std::size_t> first_terms_{0};  ///< For each axis, and then their end.
  bool is_plain_ = true;                     ///< Each axis is one field, taken as it is.
  std::uint32_t samples_offset_;
  std::uint32_t first_byte_;
  std::uint32_t end_byte_;
  AxisValue time_limit_;
};

}  // namespace

std::unique_ptr<Protocol> make_axes_protocol(const ProtocolContext& context) {
  return std::make_unique<AxesProtocol>(context);
}

}  // namespace gpuwire::detail
