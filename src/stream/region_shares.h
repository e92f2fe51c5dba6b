#pragma once

#include <map>
#include <string>

#include "base/notes.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// Divides each region's buffers among the lanes, queues and stages that use it.
class RegionShares {
 public:
  /// Everything that uses a region has to be declared before the first share().
  void declare(const std::string& region) { ++users_[region]; }

  /// How many units of `unit` buffers one user gets. Below `least`, the user could stall for good,
  /// so it gets `comfortable` with a warning.
  std::size_t share(const MemoryRegionConfig& region, std::size_t unit, std::size_t least,
                    std::size_t comfortable, Notes& notes) const {
    const std::size_t users = users_.at(region.name);
    const std::size_t units = region.num_bufs / users / unit;
    if (units >= least) return units;
    notes.warn("region '" + region.name + "' is too small to keep moving; enlarged from " +
               std::to_string(region.num_bufs) + " to " +
               std::to_string(comfortable * unit * users) + " buffers");
    return comfortable;
  }

 private:
  std::map<std::string, std::size_t> users_;
};

}  // namespace gpuwire::detail
