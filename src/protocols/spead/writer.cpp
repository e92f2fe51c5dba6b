#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "gpuwire/error.h"
#include "protocols/field_writer.h"
#include "protocols/spead/spead.h"

namespace gpuwire::detail {
namespace {

/// SPEAD-64-48, with all of a heap's item pointers in each of its packets.
class SpeadWriter final : public HeaderWriter {
 public:
  explicit SpeadWriter(const SentStream& stream)
      : HeaderWriter(stream),
        keys_(*stream.stage.method.spead),
        values_(stream, keys_.axes),
        samples_item_(keys_.item.value_or(0x4300)) {
    const std::span<const std::uint64_t> first = values_.of_cell(0);
    const std::uint64_t sum = std::accumulate(first.begin(), first.end(), std::uint64_t{0});
    sender_ = send_.id.value_or(sum % kMostSenders) % kMostSenders;
    for (const AxisConfig& axis : keys_.axes) {
      items_ += axis.item != kSpeadHeapCount ? 1 : 0;
      if (std::max(*axis.item, samples_item_) < kImmediate) continue;
      throw Error(Layer::config, "gpuwire sends SPEAD-64-48, whose items have ids below 0x8000",
                  "Choose such ids.");
    }
  }

  Limits limits() const override {
    return {.header_bytes = 8 + 8 * items_, .control_bytes = kControlBytes};
  }
  std::optional<std::int64_t> index_at(std::int64_t utc_ns) const override {
    return values_.index_at(utc_ns);
  }
  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    values_.start(index, utc_ns);
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    // Senders to one receiver need heap counts that differ from each other's.
    const std::uint64_t heap =
        static_cast<std::uint64_t>(place.index) * stream_.grid.cells + place.cell;
    std::uint64_t heap_count = (heap + 1) * kMostSenders + sender_;
    FieldWriter out(to + 16);  // The heap count goes first, once it is known.
    const auto put = [&](const AxisConfig& axis, std::uint64_t value) {
      if (axis.item == kSpeadHeapCount) {
        heap_count = value;
      } else {
        out.big(8, immediate(*axis.item, value));
      }
    };
    put(keys_.axes[0], static_cast<std::uint64_t>(values_.on_time(place.index)));
    for (std::size_t axis = 1; const std::uint64_t value : values_.of_cell(place.cell))
      put(keys_.axes[axis++], value);
    out.big(8, immediate(kSpeadHeapLength, keys_.heap_bytes))
        .big(8, immediate(kSpeadPayloadOffset, place.offset))
        .big(8, immediate(kSpeadPayloadLength, place.bytes))
        .big(8, samples_item_ << 48);
    FieldWriter(to).big(8, kFlavour | items_).big(8, immediate(kSpeadHeapCount, heap_count));
  }

  /// A heap's packets differ only in their offset, which is the third item from the end.
  void write_parts(PacketPlace first, std::uint32_t count, std::byte* to,
                   std::size_t stride) const override {
    write(first, to);
    for (std::uint32_t part = 1; part < count; ++part) {
      std::byte* const header = to + part * stride;
      for (std::size_t word = 0; word <= items_; ++word)
        std::memcpy(header + 8 * word, to + 8 * word, 8);
      FieldWriter(header + std::size_t{8} * (items_ - 2))
          .big(8, immediate(kSpeadPayloadOffset, first.offset + part * first.bytes));
    }
  }

  void announce(std::int64_t /*index*/, const ControlSink& sink) override {
    if (control_heaps_ == 0) send_stream_control(0, sink);
    for (const AxisConfig& axis : keys_.axes) {
      if (axis.item != kSpeadHeapCount)
        send_descriptor(*axis.item, axis.name, {.format = format_of('u', 48)}, sink);
    }
    send_descriptor(samples_item_, "samples", describe_samples(), sink);
  }
  void end_stream(const ControlSink& sink) override { send_stream_control(2, sink); }

 private:
  static constexpr std::uint64_t kFlavour = 0x5304020600000000;
  static constexpr std::uint64_t kImmediate = 0x8000;
  static constexpr std::uint64_t kMostSenders = 4096;
  static constexpr std::uint32_t kControlBytes = 320;

  /// An item's type: a format with a shape, or else NumPy's header.
  struct ItemType {
    std::string format{};
    std::string shape{};
    std::string numpy{};
  };

  static std::uint64_t immediate(std::uint64_t id, std::uint64_t value) {
    return (kImmediate | id) << 48 | (value & ((std::uint64_t{1} << 48) - 1));
  }
  static std::string format_of(char kind, std::uint32_t bits) {
    return {kind, '\0', static_cast<char>(bits)};
  }

  /// Samples that SPEAD has no words for are described as bytes.
  ItemType describe_samples() const {
    WireType wire = stream_.wire_type.value_or(WireType{});
    const DataTypes types = stream_.types.value_or(DataTypes{wire.type});
    const bool is_packed = bits_of(wire.type) % 8 != 0 || wire.type == SampleType::int24;
    const bool is_msb_first = wire.type == SampleType::int24
                                  ? wire.endianness == Endianness::network
                                  : types.bit_order == BitOrder::msb;
    if (kind_of(wire.type) == SampleKind::block_floating || is_packed_pixel(wire.type) ||
        (is_packed && (!is_msb_first || types.padded_words) && !types.input_from_header))
      wire = {};
    const std::uint32_t bits = bits_of(wire.type);
    const SampleKind kind = kind_of(wire.type);
    const char letter = kind == SampleKind::floating         ? 'f'
                        : kind == SampleKind::signed_integer ? 'i'
                                                             : 'u';
    const std::uint64_t samples =
        std::uint64_t{keys_.heap_bytes} * 8 / bits / (wire.is_complex ? 2 : 1);
    if (bits % 8 != 0 || bits == 24) {
      std::array<std::byte, 14> shape{};
      FieldWriter(shape.data()).big(7, samples).big(7, 2);
      return {format_of(letter, bits),
              {reinterpret_cast<const char*>(shape.data()), wire.is_complex ? 14U : 7U}};
    }
    const bool is_one_number = wire.is_complex && wire.type == SampleType::fp32;
    return {.numpy = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({},{})}}",
                                 wire.endianness == Endianness::network ? '>' : '<',
                                 is_one_number ? 'c' : letter, is_one_number ? 8 : bits / 8,
                                 samples, wire.is_complex && !is_one_number ? "2" : "")};
  }

  /// Begins a packet that is a whole heap. `items` more pointers and then `bytes` must follow.
  static FieldWriter begin_heap(std::byte* to, std::uint64_t count, std::uint32_t items,
                                std::size_t bytes) {
    return FieldWriter(to)
        .big(8, kFlavour | (4 + items))
        .big(8, immediate(kSpeadHeapCount, count))
        .big(8, immediate(kSpeadHeapLength, bytes))
        .big(8, immediate(kSpeadPayloadOffset, 0))
        .big(8, immediate(kSpeadPayloadLength, bytes));
  }
  /// These count down from the highest, which the heaps of samples are far from.
  std::uint64_t next_control_heap() { return -(++control_heaps_ * kMostSenders) + sender_; }

  void send_stream_control(std::uint64_t value, const ControlSink& sink) {
    std::array<std::byte, kControlBytes> packet{};
    sink({}, begin_heap(packet.data(), next_control_heap(), 2, 1)
                 .big(8, immediate(kSpeadStreamControl, value))
                 .big(8, kSpeadPadding)
                 .big(1, 0)
                 .written());
  }

  /// A descriptor is itself a SPEAD packet.
  void send_descriptor(std::uint64_t id, const std::string& name, const ItemType& type,
                       const ControlSink& sink) {
    const std::string short_name = name.substr(0, 64);
    std::vector<std::pair<std::uint64_t, std::string_view>> parts{
        {0x10, short_name}, {0x11, ""}, {0x13, type.format}, {0x12, type.shape}};
    if (!type.numpy.empty()) parts.emplace_back(0x15, type.numpy);
    std::string payload;
    for (const auto& part : parts) payload += part.second;
    std::array<std::byte, kControlBytes> inner{};
    FieldWriter out = begin_heap(inner.data(), 1, 1 + parts.size(), payload.size());
    out.big(8, immediate(0x14, id));
    for (std::uint64_t offset = 0; const auto& [part, text] : parts)
      out.big(8, part << 48 | std::exchange(offset, offset + text.size()));
    const std::size_t bytes = out.text(payload).written().size();
    std::array<std::byte, kControlBytes> packet{};
    sink({}, begin_heap(packet.data(), next_control_heap(), 1, bytes)
                 .big(8, std::uint64_t{kSpeadDescriptor} << 48)
                 .text({reinterpret_cast<const char*>(inner.data()), bytes})
                 .written());
  }

  const SpeadMethod& keys_;
  AxisValues values_;
  std::uint64_t samples_item_;
  std::uint64_t sender_ = 0;
  std::uint32_t items_ = 5;
  std::uint64_t control_heaps_ = 0;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_spead_writer(const SentStream& stream) {
  return std::make_unique<SpeadWriter>(stream);
}

}  // namespace gpuwire::detail
