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

bool narrow_indices(std::span<const std::uint64_t> indices, std::uint64_t end,
                    std::uint32_t* narrow) {
  // With no branch, the compiler uses vectors. The top bit shows an index that is out of range.
  std::uint64_t odd = 0;
  for (const std::uint64_t index : indices) {
    odd |= index | (end - 1 - index);
    *narrow++ = static_cast<std::uint32_t>(index);
  }
  return odd >> 63 == 0;
}

}  // namespace gpuwire::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuwire::detail {

HWY_EXPORT(scan_indices);
HWY_EXPORT(narrow_indices);

bool try_to_narrow(std::span<const std::uint64_t> indices, std::uint64_t end,
                   std::uint32_t* narrow) {
  return HWY_DYNAMIC_DISPATCH(narrow_indices)(indices, end, narrow);
}

std::size_t count_in_ranges(const IndicesInRange& one, const IndicesInRange& other,
                            std::size_t most) {
  return HWY_DYNAMIC_DISPATCH(scan_indices)(one, other, most);
}

}  // namespace gpuwire::detail
#endif
