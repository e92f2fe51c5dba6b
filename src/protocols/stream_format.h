#pragma once

#include <optional>
#include <vector>

#include "base/export.h"
#include "config/method.h"
#include "gpuwire/segment.h"
#include "protocols/arrival.h"

namespace gpuwire::detail {

/// How values on the time axis become indices, and times.
struct TimeScale {
  Int128 step_numerator = 1;
  std::int64_t step_denominator = 1;
  std::optional<Int128> base;  ///< Empty for the first value modulo the step.
  Int128 modulus = 0;          ///< 0 if it never wraps.
  std::int64_t max_gap = 1 << 20;
  /// A value between two steps may be of a source that is out of step, and not only jitter.
  bool checks_grid = false;
  double counter_cycle = 0;  ///< As in MethodShape.
  std::optional<Ratio> rate;
  std::optional<std::int64_t> epoch_ns;

  /// Values must be below this, so that no arithmetic on them overflows.
  Int128 value_limit() const {
    return modulus != 0 ? modulus : std::min(kTimeLimit, (Int128{1} << 123) / step_denominator);
  }
  /// The UTC time of an index, given the base in force. Empty without a rate and an epoch.
  std::optional<std::int64_t> utc_ns(Int128 index, Int128 base_value) const;
};

/// The slots of a batch: a row for each time index, and in it a cell for each source or part.
struct Grid {
  std::uint32_t rows = 0;
  std::uint32_t cells = 1;
  std::uint32_t inner_cells = 1;  ///< Those of the axes that are laid out after time.

  std::uint32_t slots() const { return rows * cells; }
  std::uint32_t slot(std::uint32_t row, std::uint32_t cell) const {
    if (inner_cells == cells) return row * cells + cell;
    return (cell / inner_cells * rows + row) * inner_cells + cell % inner_cells;
  }
  std::uint32_t row_of(std::uint32_t slot) const { return slot / inner_cells % rows; }
  std::uint32_t cell_of(std::uint32_t slot) const {
    return slot / inner_cells / rows * inner_cells + slot % inner_cells;
  }
};

/// What a stream says of the type of its samples.
struct WireType {
  SampleType type = SampleType::uint8;
  bool is_complex = false;
  Endianness endianness = Endianness::host;
  bool has_padded_words = false;

  bool operator==(const WireType& other) const = default;
};

/// All that shapes a stage's batches. What the config leaves open is filled in from a segment's
/// first packets, before any is placed. It changes only between segments.
struct StreamFormat {
  std::string name;  ///< The stage's.
  const Method* method = nullptr;
  TimeScale time;
  std::vector<BatchAxis> axes;  ///< In the order of the layout.
  std::size_t time_axis = 0;    ///< Which of those is time.
  Grid grid;
  SlotFill fill = SlotFill::packet;
  std::optional<DataTypes> types;
  std::optional<WireType> announced_type;  ///< Also where the config gives another, or none.
  std::uint32_t slot_bytes = 0;            ///< On the wire. 0 until it is known.
  std::uint32_t frame_bytes = 0;           ///< With SlotFill::frame.
  std::uint32_t frame_rows = 0;            ///< Likewise, if the config gives a height.
  std::uint32_t kept_header_bytes = 0;
  std::uint32_t channels = 1;  ///< Those whose samples alternate within a slot, if the header says.
  /// Time indices in a second, or 0 if that is not known.
  double indices_per_second = 0;
  /// Without its number. A protocol may add to it what it learns later.
  Segment description;

  bool learns_type() const { return types && types->input_from_header; }
  /// The bytes on the wire of the last cell of a row.
  std::uint32_t last_cell_bytes() const {
    return fill == SlotFill::frame ? frame_bytes - (grid.cells - 1) * slot_bytes : slot_bytes;
  }
  std::uint32_t bytes_of_cell(std::uint32_t cell) const {
    return cell + 1 == grid.cells ? last_cell_bytes() : slot_bytes;
  }
  /// The whole samples in so many bytes on the wire, counting a complex one as one.
  std::uint32_t samples_in(std::uint32_t bytes) const;
  /// Those of a batch before conversion. 0 until the size of a slot is known.
  std::uint64_t wire_bytes() const {
    return fill == SlotFill::frame ? frame_bytes : std::uint64_t{slot_bytes} * grid.slots();
  }
  /// After conversion, for slots of `bytes`.
  std::uint64_t batch_bytes(std::uint32_t bytes) const;
};

/// The config's types with the input that the stream has announced.
DataTypes with_input(DataTypes configured, const WireType& announced);

/// `config` must be valid.
GPUWIRE_TOOLS_API StreamFormat make_format(const ReorderConfig& config);

}  // namespace gpuwire::detail
