#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/method.h"
#include "config/problems.h"

namespace gpuwire::detail {

/// The rules that the methods' keys share. It remembers whether all was well.
///
/// A key that is empty, or starts with a dot or a bracket, lies under the method's own map, as
/// ".frames_per_batch" does. Any other is a key of the stage.
class MethodChecker {
 public:
  static constexpr std::uint64_t kMaxSlots = 1 << 24;
  static constexpr std::uint64_t kMaxSlotBytes = 1 << 26;
  static constexpr std::uint64_t kMaxFrameBytes = 1 << 30;

  /// Checks what gives an axis its value, and returns the highest that it can have, if that is
  /// known.
  using CheckAxisValue = std::optional<long double> (*)(MethodChecker& checker,
                                                        const AxisConfig& axis,
                                                        const std::string& key);

  /// Checks the stage's method. Returns whether a batch's shape can be relied on.
  static bool check(const ReorderConfig& stage, const std::string& stage_path, Problems& problems);

  bool is_sound() const { return is_sound_; }
  void refuse(const std::string& key, std::string_view problem, std::string_view fix);
  void forbid(bool is_present, const std::string& key, std::string_view reason);
  bool range(std::uint64_t value, std::uint64_t least, std::uint64_t most, const std::string& key);
  bool check_field(const BitField& field, const std::string& key);
  /// For the `fields` under `key`. Returns the highest value that they can add up to.
  std::optional<long double> check_fields(const std::vector<AxisField>& fields,
                                          const std::string& key);
  void check_ratio(const Ratio& ratio, int numerator_bits, const std::string& key);
  void check_ids(const std::vector<std::uint64_t>& ids, std::uint64_t most, const std::string& key);
  void check_axes(const std::vector<AxisConfig>& axes, const std::string& key,
                  CheckAxisValue check_value);

 private:
  MethodChecker(std::string stage_path, std::string_view method, Problems& problems)
      : stage_path_(std::move(stage_path)), method_(method), problems_(problems) {}

  std::string path_of(const std::string& key) const;
  void check_time_axis(const AxisConfig& axis, const std::string& key);
  void check_other_axis(const AxisConfig& axis, long double highest, const std::string& key);

  std::string stage_path_;
  std::string_view method_;
  Problems& problems_;
  bool is_sound_ = true;
};

}  // namespace gpuwire::detail
