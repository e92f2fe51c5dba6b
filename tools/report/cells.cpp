#include "report/cells.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "measure/table.h"

namespace gpuwire::detail {

const Cell& cell_in(const Record& record, std::string_view key) {
  static const Cell absent;
  const auto found = std::find_if(record.begin(), record.end(),
                                  [&](const auto& entry) { return entry.first == key; });
  return found != record.end() ? found->second : absent;
}

std::optional<double> number_in(const Record& record, std::string_view key) {
  const Cell& cell = cell_in(record, key);
  if (const auto* value = std::get_if<double>(&cell)) return *value;
  if (const auto* value = std::get_if<std::uint64_t>(&cell)) return static_cast<double>(*value);
  if (const auto* value = std::get_if<std::int64_t>(&cell)) return static_cast<double>(*value);
  return std::nullopt;
}

std::span<const double> numbers_in(const Record& record, std::string_view key) {
  const auto* list = std::get_if<std::vector<double>>(&cell_in(record, key));
  return list != nullptr ? *list : std::span<const double>();
}

std::string show_cell(const Cell& cell) {
  if (const auto* real = std::get_if<double>(&cell)) {
    const bool is_large = std::abs(*real) >= 1000 && std::abs(*real) < 1e15;
    return is_large ? fmt::format("{:.0f}", *real) : fmt::format("{:.4g}", *real);
  }
  const std::string text = format_cell(cell);
  return text.empty() ? "-" : text;
}

std::vector<std::string> keys_of(const std::vector<const Record*>& records) {
  std::vector<std::string> keys;
  std::set<std::string_view> seen;
  for (const Record* record : records) {
    for (const auto& [key, cell] : *record) {
      if (keys.size() < kMostKeys && seen.insert(key).second) keys.push_back(key);
    }
  }
  return keys;
}

bool differs(const std::vector<const Record*>& records, std::string_view key) {
  return std::any_of(records.begin(), records.end(), [&](const Record* record) {
    return cell_in(*record, key) != cell_in(*records.front(), key);
  });
}

}  // namespace gpuwire::detail
