#include "protocols/held_packets.h"

#include <algorithm>

#include "base/host_device.h"

namespace gpuwire::detail {

HeldPackets::HeldPackets(std::span<std::byte> hold_area, std::uint32_t kept_header_bytes)
    : hold_area_(hold_area), kept_header_bytes_(kept_header_bytes) {
  // These grow within their capacity, so that memory which is never needed is never touched.
  const std::size_t most = hold_area.size() / kUnitBytes;
  entries_.reserve(most);
  headers_.reserve(most * kept_header_bytes);
  blocks_.reserve(most);
  for (auto* list : {&free_entries_, &retired_, &uncopied_, &read_blocks_}) list->reserve(most);
  free_blocks_.fill(kNone);
}

bool HeldPackets::add(List& list, const Arrival& arrival) {
  if (free_entries_.empty()) {
    if (entries_.size() == entries_.capacity()) return false;
    free_entries_.push_back(static_cast<std::uint32_t>(entries_.size()));
    entries_.emplace_back();
    headers_.resize(entries_.size() * kept_header_bytes_);
  }
  const std::uint32_t block = take_block(std::max(1U, ceil_div(arrival.bytes, kUnitBytes)));
  if (block == kNone) return false;
  const std::uint32_t at = free_entries_.back();
  free_entries_.pop_back();

  Entry& entry = entries_[at];
  if (!entry.is_listed) uncopied_.push_back(at);
  entry = {.arrival = arrival, .block = block, .is_listed = true};
  if (arrival.kept_header != nullptr) {
    std::byte* const header = &headers_[std::size_t{at} * kept_header_bytes_];
    std::copy_n(arrival.kept_header, kept_header_bytes_, header);
    entry.arrival.kept_header = header;
  }
  (list.empty() ? list.head : entries_[list.tail].next) = at;
  list.tail = at;
  return true;
}

const Arrival& HeldPackets::retire(std::uint32_t at) {
  Entry& entry = entries_[at];
  if (entry.is_listed) {
    free_block(entry.block);  // Nothing was ever copied to it.
  } else {
    read_blocks_.push_back(entry.block);
  }
  entry.block = kNone;
  retired_.push_back(at);
  return entry.arrival;
}

void HeldPackets::free_retired() {
  free_entries_.insert(free_entries_.end(), retired_.begin(), retired_.end());
  retired_.clear();
}

std::uint32_t HeldPackets::take_block(std::uint32_t units) {
  const bool can_grow = used_units_ + units <= hold_area_.size() / kUnitBytes;
  // A larger block will do once the hold area is all cut up.
  for (std::uint32_t size = units; size <= (can_grow ? units : kMostUnits); ++size) {
    const std::uint32_t block = free_blocks_[size];
    if (block == kNone) continue;
    free_blocks_[size] = blocks_[block].next_free;
    ++live_blocks_;
    return block;
  }
  if (!can_grow) return kNone;
  const std::uint32_t block = std::exchange(used_units_, used_units_ + units);
  blocks_.resize(used_units_);
  blocks_[block].units = units;
  ++live_blocks_;
  return block;
}

void HeldPackets::free_block(std::uint32_t block) {
  blocks_[block].next_free = std::exchange(free_blocks_[blocks_[block].units], block);
  if (--live_blocks_ != 0 || used_units_ < hold_area_.size() / kUnitBytes / 2) return;
  used_units_ = 0;
  free_blocks_.fill(kNone);
}

}  // namespace gpuwire::detail
