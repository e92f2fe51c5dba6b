#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/batch.h"
#include "protocols/stream_format.h"
#include "reorder/slot_extents.h"

namespace gpuwire::detail {

/// Where a batch starts in a file.
struct FilePlace {
  std::uint64_t slot = 0;
  std::uint64_t byte = 0;
};

/// Works out the rows of FILE.gaps.csv from the batches of a file, in order.
class GapList {
 public:
  static constexpr std::string_view kHeading = "kind,first_slot,slots,first_byte,bytes\n";

  struct Row {
    std::string_view kind;
    std::uint64_t first_slot = 0;
    std::uint64_t slots = 0;
    std::uint64_t first_byte = 0;
    std::uint64_t bytes = 0;

    std::string to_csv() const;
  };

  void add(const Batch& batch, const FilePlace& place);
  // Where files follow one another within a segment, absent slots at their border are `missing`.
  void start_within_segment() { starts_within_segment_ = true; }
  void end_within_segment(const FilePlace& end);

  /// Rows that no later batch can change. The caller takes them.
  std::vector<Row> settled;
  /// The rows that follow those, if the stream ends here.
  std::vector<Row> ending() const;

 private:
  static constexpr std::uint8_t kIdle = 2;

  /// The last batch. Its absent slots at the end are `missing` only if another batch follows.
  struct LastBatch {
    FilePlace place;
    std::vector<std::uint8_t> present;   ///< Empty if all are. kIdle marks an idle slot.
    std::vector<ShortSlot> short_slots;  ///< In order.
    std::optional<std::size_t> uncertain_slot;
    bool is_first = true;  ///< No slot has been filled before it, since the start or a resync.
  };

  void close_last_batch(const FilePlace& place, bool restarts);
  void list_last_batch(bool ends, std::vector<Row>& rows) const;
  Row row_of(std::string_view kind, std::uint32_t slot) const;
  std::uint32_t place_in_time(std::uint32_t slot) const;

  bool starts_within_segment_ = false;
  Grid grid_;
  SlotExtents extents_;
  std::size_t sample_bytes_ = 1;
  std::optional<LastBatch> last_;
  std::vector<Row> open_;  ///< The row that reaches the start of the last batch, if any.
};

}  // namespace gpuwire::detail
