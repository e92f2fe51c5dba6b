#pragma once

// Placement and conversion written plainly from the docs. It shares only the types' names with the
// library.

#include <map>
#include <optional>
#include <ostream>
#include <vector>

#include "gpuwire/gpuwire.h"
#include "support/frames.h"

namespace gpuwire {
std::ostream& operator<<(std::ostream& out, const ReorderCounters& counters);
}

namespace gpuwire::test {

__extension__ using Wide = __int128;

/// Converts the whole samples in `input`.
Bytes convert(const std::optional<DataTypes>& types, const Bytes& input);

/// A batch, copied to the host.
struct Delivered {
  std::int64_t id = 0;
  bool follows_resync = false;
  Bytes present;
  Bytes data;
  std::int64_t index = 0;

  bool operator==(const Delivered&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Delivered& batch);
Delivered copy_of(const Batch& batch);

/// How a stream's time values and cells map to the slots of a batch.
struct ReferenceAxes {
  std::int64_t rows = 1;  ///< The time indices in a batch.
  Wide modulus = 0;       ///< 0 never wraps.
  Wide step_numerator = 1;
  Wide step_denominator = 1;
  std::optional<Wide> base;
  /// For each cell of a time index, its slot in the batch's first row; and the slots to the next
  /// row.
  std::vector<std::int64_t> first_slots{0};
  std::int64_t row_stride = 1;
};

/// What was sent, as the truth that batches are held to. It knows nothing of windows or restarts.
class SentSamples {
 public:
  SentSamples(std::optional<DataTypes> types, ReferenceAxes axes)
      : types_(std::move(types)), axes_(std::move(axes)) {}

  void add(Wide value, const Bytes& samples, std::int64_t cell = 0) {
    by_cell_[cell].push_back({value, convert(types_, samples)});
  }
  /// Whether each present slot has what was sent for its time and place, and each absent one has
  /// zeros, after the samples of a short packet if there was one.
  bool explains(const Delivered& batch) const;

 private:
  struct Sample {
    Wide value;
    Bytes converted;
  };

  /// How far the value is from the index, in units of the step's denominator.
  Wide distance(Wide value, Wide index) const;

  std::optional<DataTypes> types_;
  ReferenceAxes axes_;
  std::map<std::int64_t, std::vector<Sample>> by_cell_;
};

}  // namespace gpuwire::test
