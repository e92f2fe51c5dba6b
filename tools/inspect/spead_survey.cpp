#include "inspect/spead_survey.h"

#include "base/text.h"
#include "protocols/spead.h"

namespace gpuwire::detail {
namespace {

using ByteSpan = std::span<const std::byte>;

/// One packet's pointers, sorted out.
struct SpeadItems {
  struct Extent {
    std::uint64_t id;
    std::uint64_t first;
    std::uint64_t end;
  };

  explicit SpeadItems(ByteSpan packet) {
    const SpeadPointers pointers(packet.data(), packet.size());
    for (std::uint32_t i = 0; i < pointers.size(); ++i) {
      const SpeadItem item = pointers[i];
      if (item.is_immediate) immediates[item.id] = item.value;
      if (!item.is_immediate) extents.push_back({item.id, item.value, 0});
    }
    if (!immediates.contains(kSpeadHeapCount) || !immediates.contains(kSpeadPayloadOffset) ||
        !immediates.contains(kSpeadPayloadLength) ||
        pointers.payload_offset() + immediates[kSpeadPayloadLength] != packet.size())
      return;
    value_bits = pointers.value_bits();
    payload = packet.subspan(pointers.payload_offset());
    std::stable_sort(extents.begin(), extents.end(),
                     [](auto& a, auto& b) { return a.first < b.first; });
    const std::uint64_t length =
        immediates.try_emplace(kSpeadHeapLength, payload.size()).first->second;
    for (std::size_t i = 0; i < extents.size(); ++i)
      extents[i].end =
          std::max(extents[i].first, i + 1 < extents.size() ? extents[i + 1].first : length);
  }

  std::uint32_t value_bits = 0;  ///< 0 if it is no SPEAD packet.
  std::map<std::uint64_t, std::uint64_t> immediates;
  std::vector<Extent> extents;
  ByteSpan payload;
};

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

/// A descriptor is itself a SPEAD packet.
void read_spead_descriptor(ByteSpan bytes, SpeadSurvey& survey) {
  enum : std::uint8_t {
    kName = 0x10,
    kShape = 0x12,
    kFormat = 0x13,
    kId = 0x14,
    kNumpyHeader = 0x15
  };
  const SpeadItems items(bytes);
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
  survey.descriptors[items.immediates.at(kId)] = descriptor;
}

/// Descriptors may span packets, which are looked for among those near the heap's first.
void read_spead_descriptors(const KeptPackets& packets, std::size_t index, const SpeadItems& first,
                            SpeadSurvey& survey) {
  constexpr std::size_t kNearPackets = 256;
  constexpr std::uint64_t kMostBytes = 1 << 16;
  std::vector<std::byte> heap(std::min(first.immediates.at(kSpeadHeapLength), kMostBytes));
  for (std::size_t i = index - std::min(index, kNearPackets);
       i < std::min(index + kNearPackets, packets.size()); ++i) {
    const SpeadItems items(packets[i]->payload());
    if (items.value_bits == 0 ||
        packets[i]->view.key.src_port != packets[index]->view.key.src_port ||
        items.immediates.at(kSpeadHeapCount) != first.immediates.at(kSpeadHeapCount))
      continue;
    const std::uint64_t offset = std::min(items.immediates.at(kSpeadPayloadOffset), heap.size());
    std::copy_n(items.payload.data(), std::min(items.payload.size(), heap.size() - offset),
                heap.data() + offset);
  }
  for (const auto& [id, start, end] : first.extents) {
    if (id == kSpeadDescriptor && end <= heap.size())
      read_spead_descriptor(std::span(heap).subspan(start, end - start), survey);
  }
}

}  // namespace

SpeadSurvey survey_spead(const KeptPackets& packets) {
  constexpr std::size_t kMostDescriptorHeaps = 32;
  SpeadSurvey survey;
  for (std::size_t i = 0, descriptor_heaps = 0; i < packets.size(); ++i) {
    const SpeadItems items(packets[i]->payload());
    if (items.value_bits == 0) continue;
    ++survey.fitting;
    survey.value_bits = items.value_bits;
    if (items.immediates.at(kSpeadPayloadOffset) != 0) continue;
    SurveyedHeap& heap = survey.heaps.emplace_back(SurveyedHeap{items.immediates});
    std::erase_if(heap.immediates, [](const auto& item) {
      return item.first <= kSpeadStreamControl && item.first != kSpeadHeapCount;
    });
    bool has_descriptors = false;
    for (const auto& [id, first, end] : items.extents) {
      has_descriptors |= id == kSpeadDescriptor;
      if (id > kSpeadStreamControl && end > first) heap.item_bytes[id] = end - first;
    }
    if (has_descriptors && descriptor_heaps++ < kMostDescriptorHeaps)
      read_spead_descriptors(packets, i, items, survey);
  }
  return survey;
}

}  // namespace gpuwire::detail
