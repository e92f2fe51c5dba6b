#include "inspect/axis_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "config/numbers.h"
#include "inspect/frequencies.h"
#include "inspect/time_fit.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostSourceAxes = 3;
constexpr std::size_t kMostTimesTried = 12;
/// A counter that wraps sooner than this hides an outage too easily.
constexpr double kLongCycle = 4096;

template <class T>
std::vector<T> sorted_once_each(std::vector<T> values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

/// The axis with `base`, `step` and `count` that has the values. Empty if it would be mostly holes.
std::optional<AxisConfig> as_range(const std::vector<std::uint64_t>& values) {
  std::uint64_t step = 0;
  for (const std::uint64_t value : values) step = std::gcd(step, value - values.front());
  const std::uint64_t steps = (values.back() - values.front()) / step;
  if (steps >= values.size() + values.size() / 16) return std::nullopt;
  return AxisConfig{
      .step = {step}, .base = values.front(), .count = static_cast<std::uint32_t>(steps + 1)};
}

class SourceSearch {
 public:
  SourceSearch(const std::vector<Column>& columns, const std::vector<SourceFit>& choices,
               TimeFit time)
      : columns_(columns), choices_(choices), found_{std::move(time)} {
    const std::vector<std::int64_t>& indices = found_.time.indices;
    found_.cells.resize(indices.size());
    // A capture starts and ends in the middle of a step.
    const auto [first, last] = std::minmax_element(indices.begin(), indices.end());
    for (std::size_t row = 0; row < indices.size(); ++row) {
      if (found_.time.distinct < 4 || (indices[row] != *first && indices[row] != *last))
        rows_.push_back(row);
    }
  }

  std::optional<FoundAxes> run() {
    for (std::size_t slots = count_slots(nullptr); !is_nearly_all(slots, rows_.size());) {
      const SourceFit* const best =
          found_.sources.size() < kMostSourceAxes ? best_for(slots) : nullptr;
      if (best == nullptr) return std::nullopt;
      slots = count_slots(best);
      for (std::size_t row = 0; row < found_.cells.size(); ++row)
        found_.cells[row] = cell_of(row, best);
      found_.sources.push_back(*best);
    }
    return std::move(found_);
  }

 private:
  std::uint64_t cell_of(std::size_t row, const SourceFit* more) const {
    if (more == nullptr) return found_.cells[row];
    const std::vector<std::uint64_t>& values = more->values;
    const auto found =
        std::lower_bound(values.begin(), values.end(), columns_[more->column].values[row]);
    return found_.cells[row] * values.size() + (found - values.begin());
  }

  std::size_t count_slots(const SourceFit* more) const {
    std::vector<std::pair<std::int64_t, std::uint64_t>> slots;
    slots.reserve(rows_.size());
    for (const std::size_t row : rows_)
      slots.emplace_back(found_.time.indices[row], cell_of(row, more));
    return sorted_once_each(std::move(slots)).size();
  }

  /// Of the columns that take nearly all their values in each slot so far, the one with the most.
  const SourceFit* best_for(std::size_t slots) const {
    const SourceFit* best = nullptr;
    std::size_t most = slots;
    for (const SourceFit& choice : choices_) {
      const std::size_t least = slots * choice.values.size() * 7 / 10;
      const std::size_t count = least <= rows_.size() ? count_slots(&choice) : 0;
      if (count < least || count <= most) continue;
      best = &choice;
      most = count;
    }
    return best;
  }

  const std::vector<Column>& columns_;
  const std::vector<SourceFit>& choices_;
  FoundAxes found_;
  std::vector<std::size_t> rows_;
};

/// The columns with few values, the likeliest first.
std::vector<SourceFit> list_sources(const std::vector<Column>& columns) {
  std::vector<SourceFit> sources;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    SourceFit source{i, sorted_once_each(columns[i].values)};
    // Two bytes that each name a source are better off as two axes.
    const bool may_be_two = columns[i].bits > 8 && columns[i].bits <= 32;
    if (source.values.size() > 1 && 2 * source.values.size() <= columns[i].values.size() + 1 &&
        (!may_be_two || as_range(source.values)))
      sources.push_back(std::move(source));
  }
  const auto rank = [&](const SourceFit& source) {
    return std::pair(columns[source.column].oddness, columns[source.column].bits);
  };
  std::stable_sort(sources.begin(), sources.end(),
                   [&](auto& a, auto& b) { return rank(a) < rank(b); });
  return sources;
}

}  // namespace

std::vector<FoundAxes> find_axes(const std::vector<Column>& columns, std::size_t fewest_times) {
  std::vector<TimeFit> times;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    std::optional<TimeFit> fit = fit_time(columns, i);
    if (fit && fit->distinct >= fewest_times && fit->cycle >= 8) times.push_back(std::move(*fit));
  }
  const auto rank = [&](const TimeFit& fit) {
    const Column& column = columns[fit.column];
    return std::tuple(fit.cycle < kLongCycle, !fit.is_exact, fit.indices.size() / fit.distinct,
                      column.oddness, fit.wraps && !fit.carry, column.bits);
  };
  std::stable_sort(times.begin(), times.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  const std::vector<SourceFit> sources = list_sources(columns);
  std::vector<FoundAxes> found;
  for (std::size_t i = 0; i < std::min(times.size(), kMostTimesTried) && found.size() < 3; ++i) {
    auto axes = SourceSearch(columns, sources, std::move(times[i])).run();
    // The low bits of unrelated counters would pass for sources that are far apart.
    if (axes && (axes->sources.empty() ||
                 16 * static_cast<double>(axes->time.furthest_back) <= axes->time.cycle))
      found.push_back(std::move(*axes));
  }
  return found;
}

std::string FoundAxes::time_keys() const {
  std::uint64_t slots = 1;
  for (const SourceFit& source : sources) slots *= source.values.size();
  // Deep enough for the disorder that was seen, yet a window fits in half of the counter's range.
  const auto most =
      static_cast<std::uint64_t>(std::clamp(time.cycle / (slots > 1 ? 16 : 4), 1.0, 4096.0));
  const std::uint64_t rows = std::clamp<std::uint64_t>(
      std::bit_ceil(std::max<std::uint64_t>(2 * time.furthest_back, 32 / slots)), 1, most);
  std::string keys = fmt::format("per_batch: {}", rows);
  if (time.step.denominator != 1)
    return fmt::format("step: \"{}\", {}", format_ratio(time.step), keys);
  return time.step.numerator == 1 ? keys : fmt::format("step: {}, {}", time.step.numerator, keys);
}

std::string FoundAxes::keys_of(const SourceFit& source) {
  const std::optional<AxisConfig> range = as_range(source.values);
  if (!range) return fmt::format("values: [{}]", fmt::join(source.values, ", "));
  return (range->base != 0 ? fmt::format("base: {}, ", source.values.front()) : "") +
         (range->step.numerator != 1 ? fmt::format("step: {}, ", range->step.numerator) : "") +
         fmt::format("count: {}", range->count);
}

std::string FoundAxes::describe_time() const {
  return fmt::format("steps by {}{}; {}", time.is_exact ? "" : "about ", format_ratio(time.step),
                     time.modulus ? fmt::format("it wraps at {}", *time.modulus)
                     : time.wraps ? "it wraps at its full width"
                                  : "it never wraps in this capture");
}

std::string FoundAxes::describe(const SourceFit& source) {
  return fmt::format("{} values, from {} to {}", source.values.size(), source.values.front(),
                     source.values.back());
}

std::optional<std::string> FoundAxes::doubt() const {
  constexpr std::int64_t kUsualSkew = 64;
  if (!sources.empty() && time.furthest_back > kUsualSkew) {
    return fmt::format(
        "the sources are up to {} steps apart. If each counts from a start of its own, "
        "their samples are not aligned in time",
        time.furthest_back);
  }
  if (time.is_exact) return std::nullopt;
  return "the time axis's step is an estimate from timestamps that jitter. Over a long run, an "
         "error in it shows as false loss or duplicates; set the step that the sender's manual "
         "gives";
}

}  // namespace gpuwire::detail
