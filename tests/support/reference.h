#pragma once

// Reorder and conversion written plainly from docs/reorder.md, sharing no code with the library.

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

  bool operator==(const Delivered&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Delivered& batch);
Delivered copy_of(const Batch& batch);

class ReferenceReorder {
 public:
  ReferenceReorder(ReorderConfig config, std::int64_t slots, Wide modulus);

  void receive(Wide raw, const Bytes& samples);
  void receive_malformed();
  void finish();

  std::vector<Delivered> batches;
  ReorderCounters counters;

 private:
  using Held = std::pair<Wide, Bytes>;

  Wide batch_of(Wide position) const;
  Wide nearest(Wide raw, Wide to) const;
  void hold(const Held& packet);
  void dismiss();
  void restart(Wide raw);
  void place(const Held& packet);
  void deliver_oldest();
  void deliver_full();
  void end_epoch();

  ReorderConfig config_;
  std::int64_t slots_;
  Wide modulus_;
  Wide reach_;
  std::optional<Wide> highest_;
  Wide oldest_ = 0;
  bool delivered_ = false;
  bool resynced_ = false;
  Wide id_shift_ = 0;
  std::optional<Wide> last_id_;
  std::map<Wide, std::map<std::int64_t, Bytes>> open_;
  std::vector<Wide> placed_;
  std::vector<Held> held_;
  std::vector<Wide> stale_;
};

}  // namespace gpuwire::test
