#pragma once

#include <array>
#include <string>

#include "packet/view.h"

namespace gpuwire::detail {

/// A fixed-size summary of some traffic, to tell users what arrived when nothing matched.
class TrafficSummary {
 public:
  void count(const PacketView& view);
  /// The largest groups, one to a line.
  std::string describe() const;

 private:
  struct Group {
    FlowKey key;
    std::uint64_t packets = 0;
    std::uint64_t weight = 0;  ///< Includes that of the groups it displaced.
    std::uint32_t shortest = 0;
    std::uint32_t longest = 0;
    std::uint32_t first_word = 0;
  };

  std::array<Group, 16> groups_{};
  std::uint64_t total_ = 0;
};

}  // namespace gpuwire::detail
