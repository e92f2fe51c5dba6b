#include "measure/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/diagnostics.h"
#include "base/text.h"
#include "measure/overwriting.h"

namespace gpuwire::detail {

std::string format_cell(const Cell& cell, std::optional<int> decimals) {
  return std::visit(
      [&]<class T>(const T& value) -> std::string {
        if constexpr (std::is_same_v<T, std::nullptr_t>) {
          return decimals ? "-" : "";
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          return join(value, "; ");
        } else if constexpr (std::is_same_v<T, std::vector<double>>) {
          return fmt::format("{}", fmt::join(value, "; "));
        } else if constexpr (std::is_same_v<T, double>) {
          return decimals ? fmt::format("{:.{}f}", value, *decimals) : fmt::format("{}", value);
        } else {
          return fmt::format("{}", value);
        }
      },
      cell);
}

std::string csv_cell(const Cell& cell) {
  std::string text = format_cell(cell, std::nullopt);
  const bool is_text = std::holds_alternative<std::string>(cell) ||
                       std::holds_alternative<std::vector<std::string>>(cell);
  if (is_text && text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

CsvFile::CsvFile(const std::string& path) : path_(path) {
  if (path.empty()) return;
  // An earlier table is known by its header, which the first row gives. Anything else is refused
  // now.
  const std::string start = start_of(path, 4096);
  if (start.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_/,") != start.find('\n'))
    require_replaceable(path);
  file_.emplace(path);
}

void CsvFile::add(const Record& record) {
  if (!file_) return;
  std::vector<std::string> keys;
  std::vector<std::string> cells;
  for (const auto& [key, cell] : record) {
    keys.push_back(key);
    cells.push_back(csv_cell(cell));
  }
  if (!has_header_) {
    const std::string header = join(keys, ",") + "\n";
    if (start_of(path_, header.size()) != header) require_replaceable(path_);
    file_->write(header);
  }
  has_header_ = true;
  file_->write(join(cells, ",") + "\n");
}

void CsvFile::commit() {
  if (file_ && (has_header_ || can_be_made_again(path_))) file_->commit();
}

Table::Table(Report& report, std::vector<Column> columns, const std::string& csv_path)
    : report_(report), columns_(std::move(columns)), csv_(csv_path) {}

void Table::print_line(const std::vector<std::string>& texts) {
  std::vector<std::string> padded;
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    padded.push_back(
        fmt::format("{:>{}}", texts[i], std::max(column.width, column.heading.size())));
  }
  report_.print(join(padded, "  "));
}

void Table::add(const Record& row, const Record& details) {
  std::vector<std::string> headings;
  std::vector<std::string> texts;
  for (const Column& column : columns_) {
    const auto entry =
        std::find_if(row.begin(), row.end(), [&](auto& item) { return item.first == column.key; });
    headings.push_back(column.heading);
    texts.push_back(format_cell(entry == row.end() ? Cell{} : entry->second, column.decimals));
  }
  Record& stored = report_.results.emplace_back(row);
  stored.insert(stored.end(), details.begin(), details.end());
  if (report_.print_row) {
    report_.print_row(stored);
  } else {
    if (!has_heading_) print_line(headings);
    print_line(texts);
  }
  has_heading_ = true;
  csv_.add(row);
}

}  // namespace gpuwire::detail
