// Highway compiles this file once for each instruction set.

#include "transfer/index_scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transfer/index_scan.cpp"
#include <hwy/foreach_target.h>
// highway.h has to follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuwire::detail::HWY_NAMESPACE {

std::size_t scan_indices(const IndicesInRange& one, const IndicesInRange& other, std::size_t most) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<std::uint64_t> tag;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t place = 0;
  for (; place + lanes <= most; place += lanes) {
    const auto first = hn::Sub(hn::LoadU(tag, one.indices + place), hn::Set(tag, one.start));
    const auto second = hn::Sub(hn::LoadU(tag, other.indices + place), hn::Set(tag, other.start));
    if (!hn::AllTrue(tag, hn::And(hn::Lt(first, hn::Set(tag, one.count)),
                                  hn::Lt(second, hn::Set(tag, other.count))))) {
      break;
    }
  }
  while (place < most && one.has(place) && other.has(place)) ++place;
  return place;
}

}  // namespace gpuwire::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuwire::detail {

HWY_EXPORT(scan_indices);

std::size_t count_in_ranges(const IndicesInRange& one, const IndicesInRange& other,
                            std::size_t most) {
  return HWY_DYNAMIC_DISPATCH(scan_indices)(one, other, most);
}

}  // namespace gpuwire::detail
#endif
