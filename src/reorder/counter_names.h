#pragma once

#include <array>
#include <string>
#include <vector>

#include "gpuwire/reorder.h"

namespace gpuwire::detail {

struct CounterName {
  const char* name;
  std::uint64_t ReorderCounters::* member;
};

/// In the order of the closing line.
constexpr std::array<CounterName, 15> kReorderCounters{
    {{"received", &ReorderCounters::received},
     {"placed", &ReorderCounters::placed},
     {"duplicate", &ReorderCounters::duplicate},
     {"late", &ReorderCounters::late},
     {"malformed", &ReorderCounters::malformed},
     {"overrun", &ReorderCounters::overrun},
     {"missing", &ReorderCounters::missing},
     {"batches", &ReorderCounters::batches},
     {"resyncs", &ReorderCounters::resyncs},
     {"withheld", &ReorderCounters::withheld},
     {"outside", &ReorderCounters::outside},
     {"control", &ReorderCounters::control},
     {"short", &ReorderCounters::padded},
     {"idle", &ReorderCounters::idle},
     {"empty_batches", &ReorderCounters::empty_batches}}};

inline std::vector<std::pair<std::string, std::uint64_t>> name_counters(
    const ReorderCounters& seen) {
  std::vector<std::pair<std::string, std::uint64_t>> named;
  named.reserve(kReorderCounters.size());
  for (const CounterName& counter : kReorderCounters)
    named.emplace_back(counter.name, seen.*counter.member);
  return named;
}

/// The packets whose samples were thrown away.
inline std::uint64_t discarded(const ReorderCounters& seen) {
  return seen.late + seen.malformed + seen.overrun;
}

}  // namespace gpuwire::detail
