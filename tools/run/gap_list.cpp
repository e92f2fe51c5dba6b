#include "run/gap_list.h"

#include <fmt/core.h>

#include <algorithm>

#include "reorder/batch_pool.h"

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

GapList::Row GapList::row_of(std::string_view kind, std::uint64_t batch, std::uint32_t slot) const {
  const auto [first, bytes] = extents_.of(slot);
  return {kind, batch * grid_.slots() + slot, 1, batch * extents_.batch_bytes + first, bytes};
}

/// Its number if time were the first axis, which is the order that `missing` counts in.
std::uint32_t GapList::place_in_time(std::uint32_t slot) const {
  const std::uint32_t outer = slot / grid_.inner_cells;
  return outer % grid_.rows * grid_.cells + outer / grid_.rows * grid_.inner_cells +
         slot % grid_.inner_cells;
}

void GapList::list_last_batch(bool ends, std::vector<Row>& rows) const {
  const LastBatch& last = *last_;
  const auto mark_uncertain = [&](std::uint32_t slot) {
    Row row = row_of("uncertain", last.number, slot);
    row.slots = row.bytes = 0;
    rows.push_back(row);
  };
  if (last.present.empty() && last.uncertain_slot) mark_uncertain(*last.uncertain_slot);
  std::uint32_t first = UINT32_MAX;
  std::uint32_t end = 0;
  for (std::uint32_t slot = 0; (last.is_first || ends) && slot < last.present.size(); ++slot) {
    if (last.present[slot] == 0) continue;
    first = std::min(first, place_in_time(slot));
    end = std::max(end, place_in_time(slot) + 1);
  }
  for (std::uint32_t slot = 0; slot < last.present.size(); ++slot) {
    if (slot == last.uncertain_slot) mark_uncertain(slot);
    if (last.present[slot] != 0) continue;
    const char* const kind = last.is_first && place_in_time(slot) < first ? "before_first"
                             : ends && place_in_time(slot) >= end         ? "after_last"
                                                                          : "missing";
    add_gap(rows, row_of(kind, last.number, slot));
  }
}

void GapList::add(const Batch& batch, std::uint64_t number) {
  const bool restarts = last_ && batch.follows_resync();
  bool is_first = true;
  if (last_) {
    list_last_batch(restarts, open_);
    is_first = restarts || (last_->is_first && !last_->present.empty() &&
                            std::count(last_->present.begin(), last_->present.end(), 1) == 0);
    const std::uint64_t next = last_->number + 1;
    const std::uint64_t skipped = number - next;
    const Row between{restarts ? "resync" : "missing", next * grid_.slots(),
                      skipped * grid_.slots(), next * extents_.batch_bytes,
                      skipped * extents_.batch_bytes};
    if (restarts || skipped != 0) add_gap(open_, between);
    const auto still_open = open_.end() - (open_.empty() ? 0 : 1);
    settled.insert(settled.end(), open_.begin(), still_open);
    open_.erase(open_.begin(), still_open);
  } else {
    grid_ = BatchAccess::pool(batch).format().grid;
    extents_ = BatchAccess::pool(batch).extents();
    last_.emplace();
  }
  last_->number = number;
  last_->is_first = is_first;
  last_->uncertain_slot = batch.uncertain_slot();
  last_->present.resize(batch.present_count() < batch.slots() ? batch.slots() : 0);
  batch.copy_present(last_->present);
}

std::vector<GapList::Row> GapList::ending() const {
  std::vector<Row> rows = open_;
  if (last_) list_last_batch(true, rows);
  return rows;
}

}  // namespace gpuwire::detail
