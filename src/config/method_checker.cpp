#include "config/method_checker.h"

#include <fmt/core.h>

#include <cmath>

#include "config/validate.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint64_t kMaxSlotsInPieces = 1 << 17;
constexpr std::uint64_t kMaxGap = std::uint64_t{1} << 32;

}  // namespace

bool MethodChecker::check(const ReorderConfig& stage, const std::string& stage_path,
                          Problems& problems) {
  const Method& method = method_of(stage);
  MethodChecker checker(stage_path, method.name, problems);
  const auto is_chosen = [&](const Method* each) { return each->is_chosen(stage.method); };
  if (std::ranges::count_if(all_methods(), is_chosen) > 1)
    checker.refuse("method", "has more than one method", "Keep one.");
  if (problems.is_unsound(checker.path_of("method"))) return false;
  method.check(stage, checker);
  if (!checker.is_sound()) return false;
  const std::uint64_t most =
      shape_of(stage).fill == SlotFill::pieces ? kMaxSlotsInPieces : kMaxSlots;
  if (slots_per_batch(stage) > most) {
    checker.refuse(fmt::format("method.{}", method.name),
                   fmt::format("gives a batch more than {} slots", most),
                   "Put fewer time indices in a batch, or shorten another axis.");
  }
  return checker.is_sound();
}

std::string MethodChecker::path_of(const std::string& key) const {
  return child_path(stage_path_, key.empty() || key.starts_with('.') || key.starts_with('[')
                                     ? fmt::format("method.{}{}", method_, key)
                                     : key);
}

void MethodChecker::refuse(const std::string& key, std::string_view problem, std::string_view fix) {
  problems_.error(path_of(key), problem, fix);
  is_sound_ = false;
}

void MethodChecker::forbid(bool is_present, const std::string& key, std::string_view reason) {
  if (is_present) refuse(key, reason, "Remove it.");
}

bool MethodChecker::range(std::uint64_t value, std::uint64_t least, std::uint64_t most,
                          const std::string& key) {
  const bool holds = check_range(value, least, most, path_of(key), problems_);
  is_sound_ &= holds;
  return holds;
}

void MethodChecker::check_axes(const std::vector<AxisConfig>& axes, const std::string& key,
                               CheckAxisValue check_value) {
  if (axes.empty() || axes.size() > kMaxAxes)
    return refuse(key, fmt::format("has {} axes", axes.size()),
                  fmt::format("Give 1 to {}, time first.", kMaxAxes));
  check_unique(axes, &AxisConfig::name, path_of(key), "name", problems_);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::string at = item_path("", key, i);
    const std::optional<long double> highest = check_value(*this, axes[i], at);
    check_ratio(axes[i].step, 64, at + ".step");
    if (axes[i].base >= AxisValue{1} << 90)
      refuse(at + ".base", "is out of range", "Give a number below 2^90.");
    if (i == 0) check_time_axis(axes[i], at);
    if (i != 0) check_other_axis(axes[i], highest.value_or(HUGE_VALL), at);
  }
}

bool MethodChecker::check_field(const BitField& field, const std::string& key) {
  range(field.bit_offset, 0, kMaxPacketSize * 8 - 64, key + ".bit_offset");
  if (!range(field.bit_width, 1, 64, key + ".bit_width")) return false;
  const std::uint64_t most =
      field.bit_width == 64 ? UINT64_MAX : std::uint64_t{1} << field.bit_width;
  return range(field.modulus.value_or(2), 2, most, key + ".modulus");
}

void MethodChecker::check_ratio(const Ratio& ratio, int numerator_bits, const std::string& key) {
  if (ratio.numerator != 0 && ratio.denominator != 0 && ratio.denominator >> 32 == 0 &&
      (numerator_bits == 64 || ratio.numerator >> numerator_bits == 0))
    return;
  refuse(key, "is out of range",
         fmt::format(
             "Give a fraction above 0, with a numerator below 2^{} and a denominator below 2^32.",
             numerator_bits));
}

void MethodChecker::check_ids(const std::vector<std::uint64_t>& ids, std::uint64_t most,
                              const std::string& key) {
  std::set<std::uint64_t> seen;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::string at = item_path("", key, i);
    if (range(ids[i], 0, most, at) && !seen.insert(ids[i]).second)
      refuse(at, fmt::format("lists {} twice", ids[i]), "Keep one.");
  }
}

std::optional<long double> MethodChecker::check_fields(const std::vector<AxisField>& fields,
                                                       const std::string& key) {
  if (fields.empty() || fields.size() > kMaxAxisFields) {
    refuse(key + ".fields", fields.empty() ? "is missing" : "has too many",
           fmt::format("Give 1 to {}, like [{{bit_offset: 32, bit_width: 16}}].", kMaxAxisFields));
    return std::nullopt;
  }
  long double highest = 0;
  for (std::size_t i = 0; const AxisField& part : fields) {
    const std::string at = item_path("", key + ".fields", i++);
    if (!check_field(part.field, at) ||
        !range(part.times, 1, std::uint64_t{1} << 59, at + ".times"))
      return std::nullopt;
    highest +=
        static_cast<long double>(highest_value(part.field)) * static_cast<long double>(part.times);
  }
  return highest;
}

void MethodChecker::check_time_axis(const AxisConfig& axis, const std::string& key) {
  if (axis.per_batch == 0)
    refuse(key + ".per_batch", "is missing, or 0", "Give the time indices in a batch.");
  range(axis.per_batch, 1, kMaxSlots, key + ".per_batch");
  range(axis.max_gap, 1, kMaxGap, key + ".max_gap");
  forbid(axis.count != 0, key + ".count",
         "is not for the first axis, which is time and has no end");
  forbid(!axis.values.empty(), key + ".values",
         "is not for the first axis, which is time and has no end");
  if (axis.rate) check_ratio(*axis.rate, 64, key + ".rate");
  if (axis.epoch_ns && !axis.rate)
    refuse(key + ".rate", "is missing, and epoch needs it", "Give the units in a second.");
  if (axis.step.numerator < axis.step.denominator)
    refuse(key + ".step", "is less than 1", "Multiply the fields by their times instead.");
  if (!is_sound_ || (!axis.modulus && axis.fields.size() != 1)) return;
  const AxisValue modulus = modulus_of(axis);
  if (modulus > AxisValue{1} << 90 ||
      modulus * axis.step.denominator < 2 * AxisValue{axis.step.numerator}) {
    refuse(key + (axis.modulus ? ".modulus" : ".step"),
           "the value must wrap after two steps or more, and at 2^90 or less",
           "Check step, modulus and the fields' widths.");
  }
}

void MethodChecker::check_other_axis(const AxisConfig& axis, long double highest,
                                     const std::string& key) {
  const char* const reason = "is for the first axis, which is time";
  forbid(axis.per_batch != 0, key + ".per_batch", reason);
  forbid(axis.modulus.has_value(), key + ".modulus", reason);
  forbid(axis.rate.has_value(), key + ".rate", reason);
  forbid(axis.epoch_ns.has_value(), key + ".epoch", reason);
  forbid(axis.max_gap != AxisConfig{}.max_gap, key + ".max_gap", reason);
  if (!axis.values.empty()) {
    forbid(axis.count != 0, key + ".count", "cannot stand beside values");
    forbid(axis.base.has_value(), key + ".base", "cannot stand beside values");
    forbid(axis.step.numerator != axis.step.denominator, key + ".step",
           "cannot stand beside values");
    return check_ids(axis.values,
                     static_cast<std::uint64_t>(std::min<long double>(highest, UINT64_MAX)),
                     key + ".values");
  }
  if (axis.count == 0)
    return refuse(key + ".count", "is missing, or 0",
                  "Give the axis's length, or list its values.");
  if (is_sound_ &&
      static_cast<long double>(axis.base.value_or(0)) + (axis.count - 1) * to_double(axis.step) >
          highest)
    refuse(key + ".count", "goes past the highest value that the fields can hold",
           "Check count, base, step and the fields' widths.");
}

}  // namespace gpuwire::detail
