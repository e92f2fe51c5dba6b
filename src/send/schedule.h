#pragma once

#include <vector>

#include "base/export.h"
#include "base/random.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// The order in which an impaired stream sends packet numbers. One seed gives one order.
class GPUWIRE_TOOLS_API Schedule {
 public:
  explicit Schedule(const Impairment& impair);

  /// The next group of packets that are shuffled together, which may have lost them all.
  /// It ends before packet number `end`.
  std::span<const std::uint64_t> next_group(std::uint64_t end = UINT64_MAX);

  bool is_impaired() const {
    return impair_.shuffle != 1 || impair_.loss != 0 || impair_.duplicate != 0;
  }
  /// The first packet of the next group.
  std::uint64_t next() const { return next_; }
  std::uint64_t left_out() const { return left_out_; }
  std::uint64_t doubled() const { return doubled_; }

 private:
  Impairment impair_;
  Random random_;
  std::vector<std::uint64_t> group_;
  std::uint64_t next_ = 0;
  std::uint64_t left_out_ = 0;
  std::uint64_t doubled_ = 0;
};

}  // namespace gpuwire::detail
