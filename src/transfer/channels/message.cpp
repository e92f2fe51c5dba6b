#include "transfer/channels/message.h"

#include <algorithm>

#include "transfer/group_list.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kRecordWords = sizeof(GroupRecord) / sizeof(std::uint64_t);
constexpr std::size_t kMostFixedWords = kRecordWords + 2 * Group::kMostAxes;
using RecordWords = std::array<std::uint64_t, kRecordWords>;

/// The group as the target will see it.
Group remote_view(Group group) {
  group.local = group.remote;
  group.pack_remote(0);
  return group;
}

std::size_t count_indices(const Group& group) {
  return group.local.indices ? group.lengths[group.local.indexed_axis] : 0;
}

std::span<const std::uint64_t> sizes_in(const Group& group) {
  return {group.sizes, group.sizes != nullptr ? group.count : 0};
}

void write_group(const Group& group, MessageList& list) {
  const auto add = [&](std::span<const std::uint64_t> words) {
    list.insert(list.end(), words.begin(), words.end());
  };
  const Group::Side& side = group.local;
  add(std::bit_cast<RecordWords>(
      GroupRecord{group.pair->remote, side.offset, group.piece_bytes, group.rank,
                  side.indices ? side.indexed_axis : GroupRecord::kNoAxis}));
  for (unsigned axis = 0; axis < group.rank; ++axis)
    add(std::array<std::uint64_t, 2>{group.lengths[axis], side.strides[axis]});
  for (std::size_t i = 0, count = count_indices(group); i < count; ++i)
    list.push_back(side.indices[i]);
  add(sizes_in(group));
}

void require_form(bool holds) {
  if (!holds) throw Refusal(TransferStatus::invalid, "a malformed list");
}

std::span<const std::uint64_t> take_words(std::span<const std::uint64_t>& list, std::size_t count) {
  require_form(count <= list.size());
  return std::exchange(list, list.subspan(count)).first(count);
}

Group read_group(const GroupRecord& record, const Region& region,
                 std::span<const std::uint64_t>& list) {
  const bool has_sizes = record.piece_bytes == 0;
  const bool has_indices = record.indexed_axis != GroupRecord::kNoAxis;
  require_form(record.rank >= 1 && record.rank <= (has_sizes ? 1 : Group::kMostAxes) &&
               (!has_indices || record.indexed_axis < record.rank));
  Group group{.local_data = region.data,
              .piece_bytes = record.piece_bytes,
              .rank = record.rank,
              .local = {record.offset}};
  for (unsigned axis = 0; axis < group.rank; ++axis) {
    const auto words = take_words(list, 2);
    require_form(words[0] >= 1 && words[0] <= Group::kMostPieces);
    group.lengths[axis] = static_cast<std::uint32_t>(words[0]);
    group.local.strides[axis] = words[1];
  }
  std::ranges::minmax_result<std::uint64_t> range{};
  if (has_indices) {
    const auto indices = take_words(list, group.lengths[record.indexed_axis]);
    group.local.indices = indices.data();
    group.local.indexed_axis = record.indexed_axis;
    range = std::ranges::minmax(indices);
  }
  if (has_sizes) {
    const auto sizes = take_words(list, group.lengths[0]);
    require_form(std::ranges::count(sizes, 0) == 0);
    group.sizes = sizes.data();
  }
  if (!group.try_to_count() || !group.lies_within(group.local, region.size, range.min, range.max))
    throw Refusal(TransferStatus::out_of_range, "a group lies outside its registration");
  return group;
}

}  // namespace

std::uint64_t write_list(Cursor& cursor, MessageList& list) {
  list.clear();
  std::uint64_t bytes = 0;
  while (!cursor.empty() && bytes < MessageHeader::kMostBytes &&
         list.size() + kMostFixedWords + 2 <= MessageHeader::kMostListWords) {
    const std::size_t room = MessageHeader::kMostListWords - list.size() - kMostFixedWords;
    // A grid takes little room however many pieces it has, so that is tried first.
    for (const std::uint64_t most_pieces : {Group::kMostPieces, room, room / 2}) {
      Cursor rest = cursor;
      const Group group = remote_view(rest.take(MessageHeader::kMostBytes - bytes, most_pieces));
      if (count_indices(group) + sizes_in(group).size() > room) continue;
      write_group(group, list);
      bytes += group.bytes;
      cursor = rest;
      break;
    }
  }
  return bytes;
}

std::uint64_t read_list(std::span<const std::uint64_t> list,
                        const std::function<const Region&(const RegionIdentity&)>& find_region,
                        std::vector<Group>& groups) {
  groups.clear();
  std::uint64_t bytes = 0;
  while (!list.empty()) {
    RecordWords words;
    std::ranges::copy(take_words(list, kRecordWords), words.begin());
    const auto record = std::bit_cast<GroupRecord>(words);
    groups.push_back(read_group(record, find_region(record.region), list));
    require_form(groups.back().bytes <= MessageHeader::kMostBytes - bytes);
    bytes += groups.back().bytes;
  }
  return bytes;
}

}  // namespace gpuwire::detail
