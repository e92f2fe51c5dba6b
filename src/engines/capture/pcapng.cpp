// The blocks of draft-ietf-opsawg-pcapng that hold or describe packets.

#include <algorithm>

#include "engines/capture/records.h"
#include "packet/frame.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kSection = 0x0a0d0d0a;
constexpr std::uint32_t kInterface = 1;
constexpr std::uint32_t kOldPacket = 2;
constexpr std::uint32_t kSimplePacket = 3;
constexpr std::uint32_t kPacket = 6;
constexpr std::uint32_t kByteOrderMark = 0x1a2b3c4d;
constexpr std::uint32_t kResolutionOption = 9;
constexpr std::uint32_t kOffsetOption = 14;

constexpr std::size_t kFramingBytes = 12;  // A type, and a length before and after.
constexpr std::size_t kLongestBlock = std::size_t{128} << 20;
constexpr std::size_t kMostInterfaces = 65536;

struct Damaged {
  const char* why;
};

struct CapturedInterface {
  int link_type = 0;
  std::uint64_t snap_length = 0;
  std::uint64_t ticks_per_second = 1'000'000;
  std::uint64_t offset_seconds = 0;

  std::int64_t time_ns(std::uint64_t ticks) const {
    __extension__ using Wide = unsigned __int128;
    constexpr Wide kSecond = 1'000'000'000;
    return static_cast<std::int64_t>(ticks * kSecond / ticks_per_second + offset_seconds * kSecond);
  }
};

class PcapngReader final : public RecordReader {
 public:
  explicit PcapngReader(CaptureInput& input) : input_(input) {}

  std::optional<CaptureRecord> next() override {
    try {
      while (read_block()) {
        const std::uint64_t type = field(0, 4);
        if (type == kPacket || type == kOldPacket) return packet(type == kPacket ? 4 : 2);
        if (type == kSimplePacket) return simple_packet();
        if (type == kSection) begin_section();
        if (type == kInterface) add_interface();
      }
    } catch (const Damaged& damaged) {
      end = End::damaged;
      damage = damaged.why;
    }
    return std::nullopt;
  }

  bool has_buffered_packet() const override {
    const std::span<const std::byte> next = input_.buffered();
    const auto word = [&](std::size_t at) {
      return is_big_ ? load_be32(&next[at]) : load_le32(&next[at]);
    };
    return next.size() >= kFramingBytes && word(0) == kPacket && word(4) <= next.size();
  }

 private:
  std::span<const std::byte> part(std::size_t at, std::size_t size) const {
    if (at + size > block_.size()) throw Damaged{"a block is too short for what it holds"};
    return block_.subspan(at, size);
  }

  std::uint64_t field(std::size_t at, std::size_t size) const {
    const auto bytes = part(at, size);
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < size; ++i)
      value = value << 8 | static_cast<std::uint64_t>(bytes[is_big_ ? i : size - 1 - i]);
    return value;
  }

  /// Leaves block_ without its closing length.
  bool read_block() {
    block_ = input_.peek(kFramingBytes);
    std::size_t length = kFramingBytes;
    if (block_.size() == length) {
      if (field(0, 4) == kSection) {
        is_big_ = block_[8] == std::byte{kByteOrderMark >> 24};
        if (field(8, 4) != kByteOrderMark) throw Damaged{"a section has no byte order"};
      }
      length = field(4, 4);
      if (length < kFramingBytes || length % 4 != 0 || length > kLongestBlock)
        throw Damaged{"a block has an impossible length"};
      block_ = input_.peek(length);
    }
    if (block_.size() < length) {
      end = block_.empty() ? End::clean : End::mid_packet;
      return false;
    }
    if (field(length - 4, 4) != length) throw Damaged{"a block's two lengths differ"};
    block_ = block_.first(length - 4);
    input_.skip(length);
    return true;
  }

  void begin_section() {
    if (field(12, 2) != 1) throw Damaged{"a section is not of pcapng version 1"};
    interfaces_.clear();
  }

  void add_interface() {
    if (interfaces_.size() == kMostInterfaces) throw Damaged{"it has too many interfaces"};
    CapturedInterface added{static_cast<int>(field(8, 2)), field(12, 4)};
    for (std::size_t at = 16; at < block_.size() && field(at, 2) != 0;
         at += 4 + (field(at + 2, 2) + 3) / 4 * 4) {
      if (field(at, 2) == kOffsetOption) added.offset_seconds = field(at + 4, 8);
      if (field(at, 2) != kResolutionOption) continue;
      const bool is_binary = field(at + 4, 1) >= 128;
      const std::uint64_t digits = field(at + 4, 1) % 128;
      if (digits > (is_binary ? 63 : 19)) throw Damaged{"an interface's clock is too fine"};
      added.ticks_per_second = 1;
      for (std::uint64_t i = 0; i < digits; ++i) added.ticks_per_second *= is_binary ? 2 : 10;
    }
    interfaces_.push_back(added);
  }

  const CapturedInterface& interface(std::uint64_t index) const {
    if (index >= interfaces_.size()) throw Damaged{"a packet is of an unknown interface"};
    return interfaces_[index];
  }

  CaptureRecord packet(std::size_t index_bytes) const {
    const CapturedInterface& from = interface(field(8, index_bytes));
    return {part(28, field(20, 4)), from.link_type, from.time_ns(field(12, 4) << 32 | field(16, 4)),
            field(20, 4) < field(24, 4)};
  }

  CaptureRecord simple_packet() const {
    const CapturedInterface& from = interface(0);
    const std::uint64_t length = field(8, 4);
    const std::uint64_t kept = from.snap_length == 0 ? length : std::min(length, from.snap_length);
    return {part(12, kept), from.link_type, 0, kept < length};
  }

  CaptureInput& input_;
  std::span<const std::byte> block_;
  bool is_big_ = false;
  std::vector<CapturedInterface> interfaces_;
};

}  // namespace

std::unique_ptr<RecordReader> read_pcapng(CaptureInput& input) {
  return std::make_unique<PcapngReader>(input);
}

}  // namespace gpuwire::detail
