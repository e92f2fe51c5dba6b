#include "protocols/rejections.h"

#include <fmt/core.h>

namespace gpuwire::detail {

void Rejections::add(const RejectReason& reason, std::uint64_t first, std::uint64_t second,
                     std::uint64_t packets) {
  counters_.*reason.counter += packets;
  if (reason.text == nullptr || packets == 0) return;
  for (ReasonCount& count : counts_) {
    if (count.reason == nullptr) count = {&reason, 0, first, second};
    if (count.reason != &reason) continue;
    count.packets += packets;
    return;
  }
}

std::vector<std::string> Rejections::describe(bool with_intended) const {
  std::vector<std::string> sentences;
  for (const ReasonCount& count : counts_) {
    if (count.reason == nullptr || (count.reason->may_be_intended && !with_intended)) continue;
    sentences.push_back(fmt::format("{} packets ", count.packets) +
                        fmt::format(fmt::runtime(count.reason->text), count.first, count.second));
  }
  return sentences;
}

}  // namespace gpuwire::detail
