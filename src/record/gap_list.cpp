#include "record/gap_list.h"

#include <fmt/core.h>

#include <algorithm>

#include "reorder/batch_store.h"

namespace gpuwire::detail {
namespace {

/// Joins it to the last row, if it continues that.
void add_gap(std::vector<GapList::Row>& rows, const GapList::Row& row) {
  GapList::Row* const last = rows.empty() ? nullptr : &rows.back();
  if (last == nullptr || last->kind != row.kind || last->first_slot + last->slots != row.first_slot)
    return rows.push_back(row);
  last->slots += row.slots;
  last->bytes = row.first_byte + row.bytes - last->first_byte;
}

}  // namespace

std::string GapList::Row::to_csv() const {
  return fmt::format("{},{},{},{},{}\n", kind, first_slot, slots, first_byte, bytes);
}

GapList::Row GapList::row_of(std::string_view kind, std::uint32_t slot) const {
  const auto [first, bytes] = extents_.of(slot);
  return {kind, last_->place.slot + slot, 1, last_->place.byte + first, bytes};
}

/// Its number if time were the first axis, which is the order that `missing` counts in.
std::uint32_t GapList::place_in_time(std::uint32_t slot) const {
  return grid_.row_of(slot) * grid_.cells + grid_.cell_of(slot);
}

void GapList::list_last_batch(bool ends, std::vector<Row>& rows) const {
  const LastBatch& last = *last_;
  const auto mark_uncertain = [&](std::uint32_t slot) {
    Row row = row_of("uncertain", slot);
    row.slots = row.bytes = 0;
    rows.push_back(row);
  };
  if (last.present.empty() && last.uncertain_slot) mark_uncertain(*last.uncertain_slot);
  std::uint32_t first = UINT32_MAX;
  std::uint32_t end = 0;
  for (std::uint32_t slot = 0; (last.is_first || ends) && slot < last.present.size(); ++slot) {
    if (last.present[slot] != 1) continue;
    first = std::min(first, place_in_time(slot));
    end = std::max(end, place_in_time(slot) + 1);
  }
  for (const ShortSlot& each : last.short_slots) {
    first = std::min(first, place_in_time(each.slot));
    end = std::max(end, place_in_time(each.slot) + 1);
  }
  auto next_short = last.short_slots.begin();
  for (std::uint32_t slot = 0; slot < last.present.size(); ++slot) {
    if (slot == last.uncertain_slot) mark_uncertain(slot);
    if (last.present[slot] == 1) continue;
    if (next_short != last.short_slots.end() && next_short->slot == slot) {
      Row& row = rows.emplace_back(row_of("short", slot));
      const std::uint64_t kept = std::min(row.bytes, next_short++->samples * sample_bytes_);
      row.first_byte += kept;
      row.bytes -= kept;
      continue;
    }
    const char* const kind = last.present[slot] == kIdle                    ? "idle"
                             : last.is_first && place_in_time(slot) < first ? "before_first"
                             : ends && place_in_time(slot) >= end           ? "after_last"
                                                                            : "missing";
    add_gap(rows, row_of(kind, slot));
  }
}

void GapList::close_last_batch(const FilePlace& place, bool restarts) {
  list_last_batch(restarts, open_);
  const FilePlace next{last_->place.slot + grid_.slots(), last_->place.byte + extents_.batch_bytes};
  const Row between{restarts ? "resync" : "missing", next.slot, place.slot - next.slot, next.byte,
                    place.byte - next.byte};
  if (restarts || between.slots != 0) add_gap(open_, between);
  const auto still_open = open_.end() - (open_.empty() ? 0 : 1);
  settled.insert(settled.end(), open_.begin(), still_open);
  open_.erase(open_.begin(), still_open);
}

void GapList::end_within_segment(const FilePlace& end) {
  if (last_) close_last_batch(end, false);
  last_.reset();
}

void GapList::add(const Batch& batch, const FilePlace& place) {
  const bool is_first = last_ ? batch.follows_resync() : !starts_within_segment_;
  if (last_) {
    close_last_batch(place, is_first);
  } else {
    last_.emplace();
  }
  const BatchLayout& layout = BatchAccess::layout(batch);
  grid_ = layout.format.grid;
  extents_ = layout.extents;
  sample_bytes_ = layout.sample_bytes;
  last_->place = place;
  last_->is_first = is_first;
  last_->uncertain_slot = batch.uncertain_slot();
  last_->short_slots.assign(batch.short_slots().begin(), batch.short_slots().end());
  std::ranges::sort(last_->short_slots, {}, &ShortSlot::slot);
  std::vector<std::uint8_t>& present = last_->present;
  present.assign(batch.present_count() < batch.slots() ? batch.slots() : 0, 0);
  if (!batch.is_empty()) batch.copy_present(present);
  for (std::size_t slot = 0; slot < present.size(); ++slot) {
    if (present[slot] == 0 && batch.is_idle(slot)) present[slot] = kIdle;
  }
}

std::vector<GapList::Row> GapList::ending() const {
  std::vector<Row> rows = open_;
  if (last_) list_last_batch(true, rows);
  return rows;
}

}  // namespace gpuwire::detail
