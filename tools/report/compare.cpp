// `compare`: each figure's change, judged against its noise.

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "measure/table.h"
#include "report/commands.h"
#include "report/figures.h"

namespace gpuwire::detail {
namespace {

constexpr double kStandardErrors = 3;

struct Change {
  std::optional<double> percent;  ///< Empty from zero.
  std::optional<double> noise_percent;
  std::string verdict;
  bool fails = false;
};

Change classify_change(const Figure& before, const Figure& after, double threshold) {
  if (!before.value) return {{}, {}, "new"};
  if (!after.value) return {{}, {}, "MISSING", true};
  const double step = *after.value - *before.value;
  const double base = std::abs(*before.value) / 100;
  const double noise =
      kStandardErrors * std::hypot(before.noise.value_or(0), after.noise.value_or(0));
  Change change;
  if (base > 0 || step == 0) change.percent = step == 0 ? 0 : step / base;
  if (base > 0 && (before.noise || after.noise)) change.noise_percent = noise / base;
  const bool is_better = (step > 0) == after.more_is_better;
  change.fails = !is_better && std::abs(step) > std::max(noise, threshold * base);
  change.verdict = change.fails              ? "REGRESSION"
                   : step == 0               ? "same"
                   : std::abs(step) <= noise ? "within noise"
                   : is_better               ? "better"
                                             : "worse";
  return change;
}

std::vector<std::string> differences(const Record& before, const Record& after) {
  const std::vector both{&before, &after};
  std::vector<std::string> lines;
  for (const std::string& key : keys_of(both)) {
    // Repeats cannot share these.
    if (key == "output" || key == "record" || !differs(both, key)) continue;
    const auto show = [&](const Record& record) {
      const std::string text = format_cell(cell_in(record, key));
      return text.empty() ? "-" : text;
    };
    lines.push_back(fmt::format("{}: {} -> {}", key, show(before), show(after)));
  }
  return lines;
}

std::vector<ResultFile> load_repeats(const std::string& path) {
  std::vector<ResultFile> files = load_results({path});
  for (const ResultFile& file : files) {
    const ResultFile& first = files.front();
    const auto unlike = file.error || first.error ? std::vector<std::string>{}
                                                  : differences(first.settings, file.settings);
    if (file.command == first.command && unlike.empty()) continue;
    throw Error(Layer::input,
                fmt::format("{} and {} in {} are not repeats of one run: {}", first.name, file.name,
                            path, unlike.empty() ? "their commands differ" : unlike.front()),
                "Keep each command line's results in a folder of their own.");
  }
  return files;
}

void list_differences(const ResultFile& before, const ResultFile& after, Report& report) {
  const auto with_substitutions = [](const ResultFile& file) {
    Record record = file.environment;
    record.emplace_back("substitutions", file.substitutions);
    return record;
  };
  const auto list = [&](const std::string& what, const std::vector<std::string>& lines) {
    report.print(lines.empty() ? "Same " + what + "." : "Different " + what + ":");
    for (const std::string& line : lines) report.print("  " + line);
    report.extras.emplace_back("differences/" + what, lines);
  };
  list("environment", differences(with_substitutions(before), with_substitutions(after)));
  list("settings", differences(before.settings, after.settings));
  report.print("");
}

using Pairs = std::vector<std::pair<Figure, Figure>>;

/// The side that lacks a figure has one without a value.
Pairs pair_up(const std::vector<Figure>& before, const std::vector<Figure>& after) {
  const auto blank = [](const Figure& like) {
    return Figure{like.row, like.key, like.more_is_better, {}, {}};
  };
  Pairs pairs;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (const Figure& figure : before) {
    places[{figure.row, figure.key}] = pairs.size();
    pairs.emplace_back(figure, blank(figure));
  }
  for (const Figure& figure : after) {
    const auto [place, is_new] = places.try_emplace({figure.row, figure.key}, pairs.size());
    if (is_new) pairs.emplace_back(blank(figure), figure);
    pairs[place->second].second = figure;
  }
  // A tail that one side lacks says only that it took fewer samples.
  std::erase_if(pairs, [](const auto& pair) {
    return !pair.second.value && (!pair.first.value || pair.first.key == "p99_us");
  });
  return pairs;
}

/// Returns how many fail.
std::size_t print_changes(const Pairs& pairs, const CompareOptions& options, Report& report) {
  std::size_t row_width = 0;
  std::size_t key_width = 0;
  for (const auto& [before, after] : pairs) {
    row_width = std::min<std::size_t>(std::max(row_width, before.row.size()), 100);
    key_width = std::max(key_width, before.key.size());
  }
  Table table(report,
              {{"row", "Row", 0, row_width},
               {"figure", "Figure", 0, key_width},
               {"old", "Old", 3, 10},
               {"new", "New", 3, 10},
               {"change_percent", "Change(%)", 1},
               {"noise_percent", "Noise(%)", 1},
               {"verdict", "Verdict", 0, 12}},
              options.csv);
  std::size_t failures = 0;
  std::size_t hidden = 0;
  std::size_t unknown = 0;
  for (const auto& [before, after] : pairs) {
    const Change change = classify_change(before, after, options.threshold);
    table.add({{"row", before.row},
               {"figure", before.key},
               {"old", or_null(before.value)},
               {"new", or_null(after.value)},
               {"change_percent", or_null(change.percent)},
               {"noise_percent", or_null(change.noise_percent)},
               {"verdict", change.verdict}});
    failures += change.fails ? 1 : 0;
    hidden += change.verdict == "within noise" && change.noise_percent > options.threshold ? 1 : 0;
    unknown += before.value && after.value && !before.noise && !after.noise ? 1 : 0;
  }
  table.finish();
  if (hidden != 0) {
    report.warn(
        fmt::format("the noise of {} of {} figures could hide a regression of {}%; run "
                    "longer, or compare folders of repeats",
                    hidden, pairs.size(), options.threshold));
  }
  if (unknown != 0) {
    report.warn(
        fmt::format("{} of {} figures have no measure of noise, so the threshold alone "
                    "judges them; compare folders of repeats",
                    unknown, pairs.size()));
  }
  return failures;
}

}  // namespace

void compare_command(const CompareOptions& options, Report& report) {
  report.settings = {
      {"old", options.before}, {"new", options.after}, {"threshold", options.threshold}};
  const std::vector<ResultFile> before = load_repeats(options.before);
  const std::vector<ResultFile> after = load_repeats(options.after);
  if (before.front().command != after.front().command) {
    throw Error(Layer::input,
                fmt::format("{} is of '{}', but {} of '{}'", options.before, before.front().command,
                            options.after, after.front().command),
                "Compare two results of one command.");
  }
  list_differences(before.front(), after.front(), report);
  const Pairs pairs = pair_up(figures_of(before), figures_of(after));
  const std::size_t failures = print_changes(pairs, options, report);
  for (const ResultFile& file : before) {
    if (file.error)
      report.warn(fmt::format("the old run {} had failed: {}", file.name, *file.error));
  }
  for (const ResultFile& file : after) {
    if (!file.error) continue;
    throw Error(Layer::measurement,
                fmt::format("the new run {} failed: {}", file.name, *file.error),
                "Make it pass first.");
  }
  const auto is_shared = [](const auto& pair) { return pair.first.value && pair.second.value; };
  if (std::none_of(pairs.begin(), pairs.end(), is_shared)) {
    throw Error(Layer::input, "the two have no sound figure in common",
                "Compare results of `run` or `bench`, made with the same flags.");
  }
  if (failures == 0) return;
  throw Error(
      Layer::measurement,
      fmt::format("{} of {} figures are missing, or worse by more than {}% and their noise",
                  failures, pairs.size(), options.threshold),
      "Look at the differences listed first. If the change is intended, renew the old file.");
}

}  // namespace gpuwire::detail
