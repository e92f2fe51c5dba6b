#include "protocols/rejections.h"

#include <fmt/core.h>

namespace gpuwire::detail {

void Rejections::add(const RejectReason& reason, std::uint64_t first, std::uint64_t second,
                     std::uint64_t packets) {
  counters_.*reason.counter += packets;
  if (reason.text == nullptr || packets == 0) return;
  for (Tally& tally : tallies_) {
    if (tally.reason == nullptr) tally = {&reason, 0, first, second};
    if (tally.reason != &reason) continue;
    tally.packets += packets;
    return;
  }
}

std::vector<std::string> Rejections::describe(bool with_intended) const {
  std::vector<std::string> sentences;
  for (const Tally& tally : tallies_) {
    if (tally.reason == nullptr || (tally.reason->may_be_intended && !with_intended)) continue;
    sentences.push_back(fmt::format("{} packets ", tally.packets) +
                        fmt::format(fmt::runtime(tally.reason->text), tally.first, tally.second));
  }
  return sentences;
}

}  // namespace gpuwire::detail
