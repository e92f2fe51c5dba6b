#include "reorder/source_table.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint64_t kLatePacketsToLeaveOut = 8;
constexpr std::size_t kMostNamedSources = 4;

std::uint32_t count_sources(const StreamFormat& format) {
  const bool has_sources =
      format.method->cells_are_sources && format.grid.cells <= SourceTable::kMostSources;
  return has_sources ? format.grid.cells : 1;
}

std::string list_names(std::vector<std::string> names) {
  const std::size_t unnamed = names.size() - std::min(names.size(), kMostNamedSources);
  names.resize(names.size() - unnamed);
  return join(names, "; ") + (unnamed != 0 ? fmt::format("; and {} more", unnamed) : "");
}

}  // namespace

SourceTable::SourceTable(const StreamFormat& format, EventQueue& events)
    : events_(events),
      axes_(format.axes),
      positions_(count_sources(format), kNowhere),
      sources_(positions_.size()) {
  axes_.erase(axes_.begin() + static_cast<std::ptrdiff_t>(format.time_axis));
  left_out_.reserve(size());
}

void SourceTable::move_live(std::int64_t live_from, std::int64_t position) {
  for (std::int64_t& each : positions_) each = each >= live_from ? position : kNowhere;
  for (const std::uint32_t source : left_out_)
    sources_[source].position_at_late = positions_[source];
}

void SourceTable::count_late(std::uint32_t source, const StreamEvent& now) {
  Source& own = sources_[source];
  add(own.late, 1);
  if (!has_several()) return;
  if (std::exchange(own.position_at_late, positions_[source]) != positions_[source])
    own.late_in_a_row = 0;
  if (++own.late_in_a_row < kLatePacketsToLeaveOut || own.is_left_out) return;
  own.is_left_out = own.was_left_out = true;
  left_out_.push_back(source);
  StreamEvent event = now;
  event.kind = StreamEvent::Kind::source_left_out;
  event.source = source;
  events_.push(event);
}

void SourceTable::review(const StreamEvent& now) {
  std::erase_if(left_out_, [&](std::uint32_t source) {
    Source& own = sources_[source];
    if (own.position_at_late == positions_[source]) return false;
    own.is_left_out = false;
    StreamEvent event = now;
    event.kind = StreamEvent::Kind::source_back;
    event.source = source;
    events_.push(event);
    return true;
  });
}

void SourceTable::count_absent(std::uint32_t source, std::uint64_t slots, std::uint64_t missing) {
  add(sources_[source].absent, slots);
  add(sources_[source].missing, missing);
}

bool SourceTable::is_silent(std::uint32_t source) const {
  return slots_ - sources_[source].absent == sources_[source].filled_before_segment;
}

void SourceTable::begin_segment() {
  for (Source& source : sources_) source.filled_before_segment = slots_ - source.absent;
}

std::string SourceTable::name_of(std::uint32_t source) const {
  std::string name;
  for (auto axis = axes_.rbegin(); has_several() && axis != axes_.rend(); ++axis) {
    name = fmt::format("{} {}{}{}", axis->name, axis->value_at(source % axis->length),
                       name.empty() ? "" : ", ", name);
    source /= axis->length;
  }
  return name;
}

std::vector<SourceCounters> SourceTable::counters() const {
  std::vector<SourceCounters> all;
  all.reserve(size());
  for (std::uint32_t index = 0; const Source& source : sources_) {
    const std::uint64_t absent = source.absent;  // Before slots_, which is never less.
    all.push_back({name_of(index++), std::max<std::uint64_t>(slots_, absent) - absent,
                   source.missing, source.late, source.is_left_out});
  }
  return all;
}

std::vector<std::string> SourceTable::warnings() const {
  std::uint64_t least_missing = UINT64_MAX;
  for (const Source& source : sources_)
    least_missing = std::min<std::uint64_t>(least_missing, source.missing);
  std::vector<std::string> left_out;
  std::vector<std::string> lacking;
  for (std::uint32_t index = 0; has_several() && index < size(); ++index) {
    const Source& source = sources_[index];
    const bool is_lacking =
        source.missing > 4 * least_missing + std::max<std::uint64_t>(slots_ / 50, 8) ||
        (source.missing != 0 && source.absent == slots_);
    if (!source.was_left_out && !is_lacking) continue;
    std::vector<std::string>& names = source.was_left_out ? left_out : lacking;
    names.push_back(names.size() < kMostNamedSources ? name_of(index) : "");
  }
  std::vector<std::string> found;
  if (!left_out.empty()) {
    found.push_back(fmt::format(
        "these sources were left out while their time disagreed with the others': {}. Check their "
        "clocks, or for a source that only lags raise open_batches",
        list_names(left_out)));
  }
  if (!lacking.empty()) {
    found.push_back(fmt::format(
        "these sources lack far more slots than the others: {}. Check them and their links",
        list_names(lacking)));
  }
  return found;
}

}  // namespace gpuwire::detail
