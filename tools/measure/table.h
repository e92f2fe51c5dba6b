#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "measure/report.h"
#include "record/output_file.h"

namespace gpuwire::detail {

/// A real number is written in full unless `decimals` is given.
std::string format_cell(const Cell& cell, std::optional<int> decimals = {});

/// A cell of a CSV file. Text that a spreadsheet would take for a formula stays text.
std::string csv_cell(const Cell& cell);

/// Records as CSV, with the first one's keys as the header. Does nothing for an empty path.
class CsvFile {
 public:
  explicit CsvFile(const std::string& path);
  void add(const Record& record);
  /// A line for each value, under `key`, after the cells of `name`.
  template <class T>
  void add_series(Record name, const std::string& key, std::span<const T> values) {
    if (!file_) return;
    name.emplace_back(key, nullptr);
    for (const T value : values) {
      name.back().second = value;
      add(name);
    }
  }
  void commit();

 private:
  std::string path_;
  std::optional<OutputFile> file_;
  bool has_header_ = false;
};

/// A benchmark's rows: printed as they come, and kept for the result file and --csv.
class Table {
 public:
  struct Column {
    std::string key;
    std::string heading;
    int decimals = 0;
    std::size_t width = 0;  ///< At least the heading's.
  };

  Table(Report& report, std::vector<Column> columns, const std::string& csv_path);
  /// Keys without a column are stored but not printed. `details` go only into the result file.
  void add(const Record& row, const Record& details = {});
  bool has_rows() const { return has_heading_; }
  void finish() { csv_.commit(); }

 private:
  void print_line(const std::vector<std::string>& texts);

  Report& report_;
  std::vector<Column> columns_;
  CsvFile csv_;
  bool has_heading_ = false;
};

}  // namespace gpuwire::detail
