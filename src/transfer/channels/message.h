#pragma once

// What an initiator asks of the target's workers. A message is a header, a list of groups, and for
// a write their data, end to end. The target answers each in turn, and a read's data follows its
// answer. After a refusal, the target disconnects.

#include <functional>
#include <vector>

#include "transfer/group.h"
#include "transfer/region.h"

namespace gpuwire::detail {

struct MessageHeader {
  static constexpr std::size_t kMostListWords = 16384;
  /// A message cannot be cancelled, so it is kept short.
  static constexpr std::uint64_t kMostBytes = std::uint64_t{16} << 20;

  bool has_buffer() const { return buffer.id != 0; }
  bool has_signal() const { return signal_region.id != 0; }

  std::uint32_t is_write = 0;
  std::uint32_t list_words = 0;
  /// If it has an id, the data is in this buffer of a Relay, and not in the socket.
  RegionIdentity buffer{};
  std::uint64_t buffer_offset = 0;
  /// If it has an id, a write ends by storing `signal_value` there.
  RegionIdentity signal_region{};
  std::uint64_t signal_offset = 0;
  std::uint64_t signal_value = 0;
};

struct MessageAnswer {
  TransferStatus status = TransferStatus::done;
  std::uint32_t bytes = 0;  ///< Of the message's groups.
};

/// In a list, a group is this, then a length and a stride for each axis, then the indices of one
/// axis, then the sizes of its pieces.
struct GroupRecord {
  static constexpr std::uint32_t kNoAxis = Group::kMostAxes;

  RegionIdentity region;
  std::uint64_t offset;
  std::uint64_t piece_bytes;  ///< 0 if it has sizes.
  std::uint32_t rank;
  std::uint32_t indexed_axis;
};

using MessageList = std::vector<std::uint64_t>;

/// Takes what one message holds from the cursor, lists its remote side, and returns its bytes.
std::uint64_t write_list(Cursor& cursor, MessageList& list);

/// The groups that a list names, with the target's memory as their local side. They refer to
/// `list`. Nothing in it is trusted. Returns their bytes, or throws Refusal, as `find_region` does.
std::uint64_t read_list(std::span<const std::uint64_t> list,
                        const std::function<const Region&(const RegionIdentity&)>& find_region,
                        std::vector<Group>& groups);

}  // namespace gpuwire::detail
