#pragma once

// Reorder and conversion written plainly from the docs. It shares only the types' names with the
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

/// What docs/instruments.md adds to a plain counter.
struct ReferenceAxes {
  Wide step_numerator = 1;
  Wide step_denominator = 1;
  std::optional<Wide> base;
  Wide max_gap = 1 << 20;
  /// For each cell of a time index, its slot in the batch's first row; and the slots to the next
  /// row.
  std::vector<std::int64_t> first_slots{0};
  std::int64_t row_stride = 1;
};

class ReferenceReorder {
 public:
  /// `rows` is the time indices in a batch. A modulus of 0 never wraps.
  ReferenceReorder(ReorderConfig config, std::int64_t rows, Wide modulus,
                   const std::optional<ReferenceAxes>& axes = std::nullopt);

  void receive(Wide value, const Bytes& samples, std::int64_t cell = 0);
  void receive_malformed();
  void receive_outside();
  /// Only matters where one packet is a whole batch.
  void end_push();
  void finish();

  std::vector<Delivered> batches;
  ReorderCounters counters;

 private:
  struct Sample {
    Wide value;
    std::int64_t cell;
    Bytes bytes;
  };

  std::int64_t cells() const { return std::ssize(axes_.first_slots); }
  Wide batch_of(Wide index) const;
  Wide steps_in(Wide units) const;
  Wide shorter_way(Wide units) const;
  Wide index_near(Wide value, Wide near) const;
  Wide first_index(Wide value);
  std::vector<Sample> early_packets() const;
  std::optional<Wide> confirmed_start();
  void start();
  void admit(const Sample& packet);
  void hold(const Sample& packet);
  void dismiss();
  void restart(Wide value);
  void place(const Sample& packet, Wide index);
  void place_early();
  void move_window_to(Wide batch);
  void deliver_oldest();
  void deliver_full();
  void end_epoch();

  ReorderConfig config_;
  bool is_counter_;
  ReferenceAxes axes_;
  std::int64_t rows_;
  Wide modulus_;
  Wide reach_;
  Wide base_ = 0;
  std::vector<Sample> first_;
  std::optional<Wide> highest_;
  Wide oldest_ = 0;
  bool delivered_ = false;
  bool resynced_ = false;
  Wide id_shift_ = 0;
  std::optional<Wide> last_id_;
  std::map<Wide, std::map<std::int64_t, Bytes>> open_;
  std::vector<Wide> placed_;
  std::vector<Sample> held_;
  std::optional<std::pair<Sample, Wide>> early_;
  std::vector<std::pair<Wide, std::int64_t>> stale_;
};

}  // namespace gpuwire::test
