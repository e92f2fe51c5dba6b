#pragma once

// Reads the cells of records.

#include <span>

#include "measure/report.h"

namespace gpuwire::detail {

/// Of a record that is read from a file, and of a table of them.
constexpr std::size_t kMostKeys = 512;

// A key that is absent, or of another type, gives null, nothing, or an empty list.
const Cell& cell_in(const Record& record, std::string_view key);
std::optional<double> number_in(const Record& record, std::string_view key);
std::span<const double> numbers_in(const Record& record, std::string_view key);

/// For people: four significant digits, and "-" for null.
std::string show_cell(const Cell& cell);

/// The keys of them all, in order of first appearance.
std::vector<std::string> keys_of(const std::vector<const Record*>& records);
/// Whether the key has more than one value among them.
bool differs(const std::vector<const Record*>& records, std::string_view key);

}  // namespace gpuwire::detail
