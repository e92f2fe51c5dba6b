// `report`: result files as one page.

#include "report/page.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "measure/overwriting.h"
#include "record/output_file.h"
#include "report/commands.h"
#include "report/page_style.h"
#include "report/plots.h"

namespace gpuwire::detail {
namespace {

/// Whether a reader should stop at it.
bool is_alarming(const std::string& key, const Cell& cell) {
  if (key == "sound") return cell == Cell(false);
  if (key == "grade") return cell == Cell(std::string("warning"));
  const auto* count = std::get_if<std::uint64_t>(&cell);
  return count != nullptr && *count != 0 &&
         (key.starts_with("dropped/") || key == "unsent" || key == "late" || key == "malformed" ||
          key == "overrun" || key == "missing" || key == "short" || key == "timeouts");
}

bool is_number(const Cell& cell) {
  return std::holds_alternative<double>(cell) || std::holds_alternative<std::uint64_t>(cell) ||
         std::holds_alternative<std::int64_t>(cell);
}

Html table_cell(const Cell& cell, bool is_right, bool alarming) {
  const std::string text = show_cell(cell);
  return Html::of(R"(<td class="{}{}">{}</td>)",
                  is_right           ? "number"
                  : text.size() > 48 ? "text"
                                     : "",
                  alarming ? " bad" : "", text);
}

Html table(const Html& headings, const Html& rows) {
  return Html::of("<div class=\"scroll\"><table><tr>{}</tr>\n{}</table></div>\n", headings, rows);
}

/// A line for each record of each run. Nothing if there is none.
Html record_table(const Runs& runs, std::vector<Record> ResultFile::* part) {
  std::vector<const Record*> records;
  for (const ResultFile* run : runs) {
    for (const Record& record : run->*part) records.push_back(&record);
  }
  if (records.empty()) return {};
  std::vector<std::pair<std::string, bool>> columns;
  Html headings = runs.size() > 1 ? Html::of("<th>run</th>") : Html();
  for (const std::string& key : keys_of(records)) {
    if (key.starts_with("latency_curve/") || key.starts_with("noise/")) continue;
    const bool is_right = std::any_of(records.begin(), records.end(), [&](const Record* record) {
      return is_number(cell_in(*record, key));
    });
    columns.emplace_back(key, is_right);
    headings += Html::of(R"(<th class="{}">{}</th>)", is_right ? "number" : "", key);
  }
  Html rows;
  for (const ResultFile* run : runs) {
    for (const Record& record : run->*part) {
      Html cells = runs.size() > 1 ? Html::of("<th>{}</th>", run->name) : Html();
      for (const auto& [key, is_right] : columns) {
        const Cell& cell = cell_in(record, key);
        cells += table_cell(cell, is_right, is_alarming(key, cell));
      }
      rows += Html::of("<tr>{}</tr>\n", cells);
    }
  }
  return table(headings, rows);
}

/// A column for each run, with the lines that differ marked. Nothing if no key has a value.
Html side_by_side(const Runs& runs, Record ResultFile::* part) {
  std::vector<const Record*> records;
  Html headings = Html::of("<th></th>");
  for (const ResultFile* run : runs) {
    records.push_back(&(run->*part));
    headings += Html::of("<th>{}</th>", run->name);
  }
  Html rows;
  for (const std::string& key : keys_of(records)) {
    const bool differing = differs(records, key);
    if (key.starts_with("timeline/") || (!differing && cell_in(*records.front(), key) == Cell()))
      continue;
    Html cells;
    for (const Record* record : records) cells += table_cell(cell_in(*record, key), false, false);
    rows +=
        Html::of("<tr class=\"{}\"><th>{}</th>{}</tr>\n", differing ? "differs" : "", key, cells);
  }
  return rows.empty() ? rows : table(headings, rows);
}

/// Warnings that differ only in their numbers.
struct NoteGroup {
  std::vector<std::string> runs;
  std::vector<std::string> texts;
};

std::string without_numbers(std::string text) {
  std::erase_if(text,
                [](char letter) { return (letter >= '0' && letter <= '9') || letter == '.'; });
  return text;
}

std::vector<NoteGroup> group_notes(const std::vector<ResultFile>& files) {
  std::vector<NoteGroup> groups;
  std::map<std::string, std::size_t> group_of;
  std::set<std::string> seen;
  for (const ResultFile& file : files) {
    std::vector<std::string> texts = file.warnings;
    for (const std::string& text : file.substitutions) texts.push_back("substitution: " + text);
    for (const std::string& text : texts) {
      const auto [entry, is_new] = group_of.try_emplace(without_numbers(text), groups.size());
      NoteGroup& group = is_new ? groups.emplace_back() : groups[entry->second];
      if (group.runs.empty() || group.runs.back() != file.name) group.runs.push_back(file.name);
      if (seen.insert(text).second) group.texts.push_back(text);
    }
  }
  return groups;
}

Html notes_of(const std::vector<ResultFile>& files) {
  Html items;
  for (const ResultFile& file : files) {
    if (file.error)
      items += Html::of("<li class=\"bad\">{} failed: {}</li>\n", file.name, *file.error);
  }
  for (const NoteGroup& group : group_notes(files)) {
    const std::string runs = group.runs.size() == files.size() && files.size() > 1
                                 ? "all " + std::to_string(files.size()) + " runs"
                                 : join(group.runs);
    Html similar;
    for (const std::string& text : std::span(group.texts).subspan(1))
      similar += Html::of("<li>{}</li>", text);
    if (!similar.empty()) {
      similar = Html::of("<details><summary>{} more like it</summary><ul>{}</ul></details>",
                         std::to_string(group.texts.size() - 1), similar);
    }
    items += Html::of("<li><b>{}:</b> {}{}</li>\n", runs, group.texts.front(), similar);
  }
  return items.empty() ? Html::of("<p>None.</p>") : Html::of("<ul class=\"notes\">{}</ul>", items);
}

Html section_of(const Runs& runs) {
  Html charts;
  for (Chart& chart : charts_of(runs)) charts += draw_chart(std::move(chart));
  Html html =
      Html::of("<h2>{}</h2>\n<div class=\"charts\">{}</div>\n", runs.front()->command, charts);
  const auto add = [&](const char* title, const Html& content, bool open) {
    if (content.empty()) return;
    html += Html::of("<details {}><summary>{}</summary>{}</details>\n", open ? "open" : "", title,
                     content);
  };
  add("Packets sent", record_table(runs, &ResultFile::tx), true);
  add("Packets received", record_table(runs, &ResultFile::rx), true);
  add("Packets reordered", record_table(runs, &ResultFile::reorder), true);
  add("Rows", record_table(runs, &ResultFile::results), true);
  add("Other results", side_by_side(runs, &ResultFile::extras), true);
  add("Environment", side_by_side(runs, &ResultFile::environment), true);
  add("Settings", side_by_side(runs, &ResultFile::settings), false);
  return html;
}

}  // namespace

std::string make_page(const std::vector<ResultFile>& files) {
  std::map<std::string, std::size_t> places;
  std::vector<Runs> by_command;
  std::vector<Record> overview;
  for (const ResultFile& file : files) {
    const auto [place, is_new] = places.try_emplace(file.command, by_command.size());
    if (is_new) by_command.emplace_back();
    by_command[place->second].push_back(&file);
    Record& line = overview.emplace_back(
        Record{{"run", file.name}, {"command", file.command}, {"ok", !file.error}});
    for (const char* key : {"transport", "gpu", "nic", "cpu", "gpuwire"})
      line.emplace_back(key, cell_in(file.environment, key));
  }
  ResultFile all;
  all.results = std::move(overview);
  Html sections;
  for (const Runs& runs : by_command) sections += section_of(runs);
  return draw_page("gpuwire report",
                   Html::of("{}<h2>Warnings</h2>\n{}\n{}",
                            record_table({&all}, &ResultFile::results), notes_of(files), sections));
}

void report_command(const PageOptions& options, Report& report) {
  report.settings = {{"results", options.results}, {"output", options.output}};
  if (options.output.ends_with(".json")) {
    throw Error(Layer::config,
                options.output + " looks like a result file, which the page would replace",
                "Give --output a name that ends in .html.");
  }
  const std::string page = make_page(load_results(options.results));
  require_replaceable(options.output);
  OutputFile file(options.output);
  file.write(page);
  file.commit();
  report.info("wrote " + options.output);
}

}  // namespace gpuwire::detail
