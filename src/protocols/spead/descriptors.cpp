#include "protocols/spead/descriptors.h"

#include <algorithm>

#include "base/text.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostOpenHeaps = 16;
constexpr std::uint64_t kMostDescriptorBytes = 1 << 16;  ///< In one heap.
constexpr std::size_t kMostEarlyPackets = 64;
constexpr std::size_t kMostDescriptors = 256;

std::uint64_t big_endian_number(std::string_view bytes) {
  std::uint64_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<std::uint8_t>(byte);
  return value;
}

/// The text between `opening` and the next `closing`.
std::string_view enclosed(std::string_view text, std::string_view opening, char closing) {
  const std::size_t at = text.find(opening);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + opening.size());
  return text.substr(0, text.find(closing));
}

void read_numpy_header(std::string_view text, SpeadDescriptor& descriptor) {
  const std::string_view type = enclosed(text, "'descr': '", '\'');
  const auto bytes = type.size() > 2 ? parse_unsigned(type.substr(2)) : std::nullopt;
  if (!bytes || *bytes > 16) return;
  descriptor = {descriptor.name, type[1], static_cast<std::uint32_t>(8 * *bytes), type[0] == '<'};
  for (const std::string_view length : split(enclosed(text, "'shape': (", ')'), ',')) {
    if (const auto number = parse_unsigned(trim(length))) descriptor.shape.push_back(*number);
  }
}

}  // namespace

SpeadItems::SpeadItems(std::span<const std::byte> start, std::size_t size) {
  const SpeadPointers pointers(start.data(), start.size());
  for (std::uint32_t i = 0; i < pointers.size(); ++i) {
    const SpeadItem item = pointers[i];
    if (item.is_immediate) immediates[item.id] = item.value;
    if (!item.is_immediate) extents.push_back({item.id, item.value, 0});
  }
  if (!immediates.contains(kSpeadHeapCount) || !immediates.contains(kSpeadPayloadOffset) ||
      !immediates.contains(kSpeadPayloadLength) ||
      pointers.payload_offset() + immediates[kSpeadPayloadLength] != size)
    return;
  value_bits = pointers.value_bits();
  payload = start.subspan(pointers.payload_offset());
  std::ranges::stable_sort(extents, {}, &Extent::first);
  const std::uint64_t length =
      immediates.try_emplace(kSpeadHeapLength, immediates[kSpeadPayloadLength]).first->second;
  for (std::size_t i = 0; i < extents.size(); ++i)
    extents[i].end =
        std::max(extents[i].first, i + 1 < extents.size() ? extents[i + 1].first : length);
}

std::optional<WireType> SpeadDescriptor::wire_type() const {
  std::optional<SampleType> type;
  if (kind == 'i') type = integer_type(bits, SampleKind::signed_integer);
  if (kind == 'u') type = integer_type(bits, SampleKind::unsigned_integer);
  if (kind == 'f' && bits == 16) type = SampleType::fp16;
  if ((kind == 'f' && bits == 32) || (kind == 'c' && bits == 64)) type = SampleType::fp32;
  if (!type) return std::nullopt;
  return WireType{*type, kind == 'c', is_little_endian ? Endianness::host : Endianness::network};
}

bool SpeadDescriptors::read(std::span<const std::byte> start, std::size_t size) {
  SpeadItems items(start, size);
  if (items.value_bits == 0) return false;
  const std::uint64_t count = items.immediates[kSpeadHeapCount];
  const std::uint64_t offset = items.immediates[kSpeadPayloadOffset];
  std::erase_if(items.extents, [](const SpeadItems::Extent& each) {
    return each.id != kSpeadDescriptor || each.end > kMostDescriptorBytes;
  });
  if (offset == 0 && !items.extents.empty()) {
    std::erase_if(heaps_, [&](const Heap& each) { return each.count == count; });
    if (heaps_.size() == kMostOpenHeaps) heaps_.erase(heaps_.begin());
    heaps_.push_back({count, std::move(items.extents)});
  }
  const auto heap = std::ranges::find(heaps_, count, &Heap::count);
  if (heap == heaps_.end() || offset > kMostDescriptorBytes ||
      heap->early.size() == kMostEarlyPackets)
    return false;
  heap->early[offset].assign(items.payload.begin(), items.payload.end());
  while (const auto next = heap->early.extract(heap->start.size()))
    heap->start.insert(heap->start.end(), next.mapped().begin(), next.mapped().end());
  const std::size_t completed = std::erase_if(heap->unread, [&](const SpeadItems::Extent& each) {
    if (each.end > heap->start.size()) return false;
    read_descriptor(std::span(heap->start).subspan(each.first, each.end - each.first));
    return true;
  });
  if (heap->unread.empty()) heaps_.erase(heap);
  return completed != 0;
}

/// A descriptor is itself a SPEAD packet.
void SpeadDescriptors::read_descriptor(std::span<const std::byte> bytes) {
  enum : std::uint8_t {
    kName = 0x10,
    kShape = 0x12,
    kFormat = 0x13,
    kId = 0x14,
    kNumpyHeader = 0x15
  };
  const SpeadItems items(bytes, bytes.size());
  if (items.value_bits == 0 || !items.immediates.contains(kId)) return;
  std::map<std::uint64_t, std::string_view> parts;
  for (const auto& [id, first, end] : items.extents) {
    if (end <= items.payload.size())
      parts[id] = {reinterpret_cast<const char*>(items.payload.data()) + first, end - first};
  }
  SpeadDescriptor descriptor{std::string(parts[kName])};
  const std::size_t value_bytes = items.value_bits / 8;
  // A format is a list of fields, each a letter and a number of bits.
  if (const std::string_view format = parts[kFormat]; format.size() == 9 - value_bytes) {
    descriptor.kind = format[0];
    descriptor.bits = static_cast<std::uint32_t>(big_endian_number(format.substr(1)));
  }
  for (std::string_view shape = parts[kShape]; shape.size() > value_bytes;
       shape.remove_prefix(1 + value_bytes))
    descriptor.shape.push_back(big_endian_number(shape.substr(1, value_bytes)));
  read_numpy_header(parts[kNumpyHeader], descriptor);
  const std::uint64_t id = items.immediates.at(kId);
  if (by_id_.size() < kMostDescriptors || by_id_.contains(id)) by_id_[id] = std::move(descriptor);
}

bool SpeadDescriptors::awaits(std::uint64_t heap_count) const {
  return std::ranges::find(heaps_, heap_count, &Heap::count) != heaps_.end();
}

const SpeadDescriptor* SpeadDescriptors::find(std::uint64_t id) const {
  const auto found = by_id_.find(id);
  return found != by_id_.end() ? &found->second : nullptr;
}

std::uint32_t SpeadDescriptors::bytes_to_swap(std::uint64_t id) const {
  const SpeadDescriptor* const descriptor = find(id);
  const bool is_swapped = descriptor != nullptr && descriptor->is_little_endian &&
                          descriptor->shape.empty() && descriptor->bits > 8 &&
                          descriptor->bits < 64;
  return is_swapped ? descriptor->bits / 8 : 0;
}

}  // namespace gpuwire::detail
