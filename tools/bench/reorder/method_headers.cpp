#include "bench/reorder/method_headers.h"

#include <algorithm>

#include "packet/bit_field.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kSources = 4;
constexpr std::uint32_t kTimeStep = 40960;
constexpr std::uint32_t kFramesPerSecond = 25600;
constexpr std::uint32_t kPacketsPerHeap = 8;
constexpr std::uint32_t kPacketsPerLine = 4;
constexpr std::uint32_t kBytesPerPixel = 4;
constexpr std::uint64_t kTimestampItem = 0x1600;
constexpr std::uint64_t kAntennaItem = 0x4101;

/// Writes whole bytes, one field after another.
struct FieldWriter {
  FieldWriter& put(std::uint32_t bytes, std::uint64_t value, bool little = false) {
    Bits{0, 8 * bytes, little}.write(at, value);
    at += bytes;
    return *this;
  }
  FieldWriter& immediate(std::uint64_t id, std::uint64_t value) {
    return put(2, 0x8000 | id).put(6, value);
  }

  std::byte* at;
};

}  // namespace

std::uint32_t MethodHeaders::bytes_of(MethodKind kind) {
  switch (kind) {
    case MethodKind::vita49:
      return 28;
    case MethodKind::spead:
      return 64;
    case MethodKind::rtp:
      return 12;
    case MethodKind::rfc4175:
      return 20;
    case MethodKind::gvsp:
      return 8;
    default:
      return 32;
  }
}

std::uint32_t MethodHeaders::packets_per_slot() const {
  return kind_ == MethodKind::spead     ? kPacketsPerHeap
         : kind_ == MethodKind::rfc4175 ? kPacketsPerLine
                                        : 1;
}

ReorderConfig MethodHeaders::stage() const {
  ReorderConfig stage{.offset_base = OffsetBase::udp_payload};
  ReorderMethod& method = stage.method;
  const std::uint32_t slots = packets_per_batch_ / packets_per_slot();
  const std::uint32_t slot_bytes = sample_bytes_ * packets_per_slot();
  if (kind_ == MethodKind::axes) {
    stage.payload_byte_offset = bytes_of(kind_);
    method.axes = {{.fields = {{{128, 64}}}, .step = {kTimeStep}, .per_batch = slots / kSources},
                   {.fields = {{{32, 8}}}, .values = {12, 20, 28, 36}}};
  } else if (kind_ == MethodKind::vita49) {
    method.vita49 = {slots};
  } else if (kind_ == MethodKind::vdif) {
    method.vdif = {slots / kSources, kFramesPerSecond, {0, 1, 2, 3}};
  } else if (kind_ == MethodKind::spead) {
    method.spead = {slot_bytes,
                    {{.item = kTimestampItem, .step = {kTimeStep}, .per_batch = slots / kSources},
                     {.item = kAntennaItem, .count = kSources}}};
  } else if (kind_ == MethodKind::rtp) {
    method.rtp = {slots};
  } else if (kind_ == MethodKind::rfc4175) {
    method.rfc4175 = {slot_bytes / kBytesPerPixel, slots, slot_bytes};
  } else {
    method.gvsp = {slots * slot_bytes};
  }
  return stage;
}

void MethodHeaders::write(std::uint64_t number, std::byte* to) const {
  std::fill_n(to, bytes_of(kind_), std::byte{0});
  FieldWriter out{to};
  const std::uint64_t slot = number / packets_per_slot();
  const std::uint64_t offset = number % packets_per_slot() * sample_bytes_;
  const std::uint64_t frame = number / packets_per_batch_;
  const std::uint64_t in_frame = number % packets_per_batch_;
  const std::uint64_t time = slot / kSources;
  const std::uint32_t size = bytes_of(kind_) + sample_bytes_;
  if (kind_ == MethodKind::axes) {  // As LWA's DRX.
    out.put(4, 0xdec0de5c)
        .put(1, 12 + slot % kSources * 8)
        .put(3, 0)
        .put(8, 0)
        .put(8, time * kTimeStep);
  } else if (kind_ == MethodKind::vita49) {  // As DIFI, at a million packets a second.
    out.put(1, 0x18)
        .put(1, 0xe0 | number % 16)
        .put(2, size / 4)
        .put(4, 0)
        .put(4, 0x6a621e)
        .put(4, 0);
    out.put(4, number / 1'000'000).put(8, number % 1'000'000 * 1'000'000);
  } else if (kind_ == MethodKind::vdif) {
    out.put(4, time / kFramesPerSecond, true)
        .put(4, time % kFramesPerSecond, true)
        .put(4, size / 8, true);
    out.put(4, slot % kSources << 16, true);
  } else if (kind_ == MethodKind::spead) {  // With the item pointers in every packet, as MeerKAT.
    out.put(8, 0x5304020600000007)
        .immediate(1, slot)
        .immediate(2, std::uint64_t{sample_bytes_} * kPacketsPerHeap);
    out.immediate(3, offset)
        .immediate(4, sample_bytes_)
        .immediate(kTimestampItem, time * kTimeStep);
    out.immediate(kAntennaItem, slot % kSources).put(2, 0x4300).put(6, 0);
  } else if (kind_ == MethodKind::rtp) {
    out.put(2, 0x8060).put(2, number).put(4, number * 48).put(4, 1);
  } else if (kind_ == MethodKind::rfc4175) {
    out.put(2, 0x8060).put(2, number).put(4, frame * 1500).put(4, 1).put(2, number >> 16);
    out.put(2, sample_bytes_).put(2, in_frame / kPacketsPerLine).put(2, offset / kBytesPerPixel);
  } else {
    out.put(2, 0).put(2, frame % 65535 + 1).put(1, 3).put(3, in_frame + 1);
  }
}

}  // namespace gpuwire::detail
