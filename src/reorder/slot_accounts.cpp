#include "reorder/slot_accounts.h"

namespace gpuwire::detail {

void SlotAccounts::begin_segment(const Grid& grid) {
  grid_ = grid;
  sources_.begin_segment();
}

void SlotAccounts::end_segment() {
  if (packets_ == 0) return;
  missing_before_segment_ = missing();
  // A source that has sent nothing is also missing before the first packet's cell in that row, and
  // after the last packet's.
  const auto cell_of = [&](Int128 slot) {
    return static_cast<std::uint32_t>(slot - floor_div(slot, grid_.cells) * grid_.cells);
  };
  const std::uint32_t first = cell_of(range_.low);
  const std::uint32_t last = cell_of(range_.high);
  for (std::uint32_t source = 0; sources_.has_several() && source < sources_.size(); ++source) {
    if (!sources_.is_silent(source)) continue;
    const std::uint64_t outside = (source < first ? 1 : 0) + (source > last ? 1 : 0);
    sources_.count_absent(source, 0, outside);
    missing_before_segment_ += outside;
  }
  packets_ = settled_ = 0;
}

void SlotAccounts::count_outage(std::uint64_t slots) {
  missing_before_segment_ += slots;
  for (std::uint32_t source = 0; source < sources_.size(); ++source)
    sources_.count_absent(source, 0, slots / sources_.size());
}

std::uint64_t SlotAccounts::count_batch(std::int64_t number, std::uint32_t count,
                                        const SlotSet& filled, const SlotNotes& notes) {
  sources_.count_slots(slots_of_each_source());
  for (const ShortSlot& each : notes.short_slots)
    sources_.count_absent(sources_.source_of(grid_.cell_of(each.slot)), 1, 0);
  if (count == grid_.slots()) return 0;
  const Int128 first = Int128{number} * grid_.slots();
  std::uint64_t missing = 0;
  filled.for_each_absent(grid_.slots(), [&](std::uint32_t slot) {
    const std::uint32_t cell = grid_.cell_of(slot);
    const Int128 in_time = first + (grid_.row_of(slot) * grid_.cells + cell);
    const bool is_missing = in_time >= range_.low && in_time <= range_.high &&
                            !std::ranges::binary_search(notes.idle_slots, slot);
    sources_.count_absent(sources_.source_of(cell), 1, is_missing ? 1 : 0);
    missing += is_missing ? 1 : 0;
  });
  return missing;
}

std::uint64_t SlotAccounts::count_empty_batches(std::uint64_t batches, bool are_idle) {
  const std::uint64_t each = batches * slots_of_each_source();
  sources_.count_slots(each);
  for (std::uint32_t source = 0; source < sources_.size(); ++source)
    sources_.count_absent(source, each, are_idle ? 0 : each);
  return are_idle ? 0 : batches * grid_.slots();
}

std::uint64_t SlotAccounts::missing_before(Int128 end, std::uint64_t settled_later) const {
  if (packets_ == 0) return missing_before_segment_;
  const Int128 spanned = std::min(end, range_.high + 1) - range_.low;
  return missing_before_segment_ +
         static_cast<std::uint64_t>(std::max<Int128>(spanned - settled_ + settled_later, 0));
}

}  // namespace gpuwire::detail
