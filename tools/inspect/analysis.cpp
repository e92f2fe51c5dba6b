#include "inspect/analysis.h"

#include <algorithm>
#include <bitset>
#include <map>

#include "inspect/frequencies.h"

namespace gpuwire::detail {
namespace {

/// Packets with their positions, in order.
using Placed = std::vector<std::pair<std::int64_t, const Head*>>;

/// Adds the gaps and duplicates of a stretch with no restart, and sorts it.
void close_stretch(Placed& stretch, std::uint64_t modulus, Continuity& seen) {
  std::sort(stretch.begin(), stretch.end());
  const auto cycle = static_cast<std::int64_t>(modulus);
  for (std::size_t i = 1; i < stretch.size(); ++i) {
    const std::int64_t before = stretch[i - 1].first;
    const auto step = static_cast<std::uint64_t>(stretch[i].first - before);
    seen.duplicates += step == 0 ? 1 : 0;
    if (step < 2) continue;
    seen.missing += step - 1;
    seen.gaps.push_back({static_cast<std::uint64_t>((before % cycle + cycle) % cycle), step - 1});
  }
}

/// Returns the last stretch that is the longest.
Placed follow(const Heads& heads, const BitField& field, Continuity& seen) {
  constexpr std::int64_t kFar = 4096;
  const std::vector<std::uint64_t> counts = read_counts(heads, field);
  const std::uint64_t modulus = modulus_of(field);
  const auto is_far = [&](std::uint64_t from, std::uint64_t to) {
    return std::abs(step_between(from, to, modulus)) > kFar;
  };
  Placed longest;
  Placed stretch;
  const auto close = [&] {
    close_stretch(stretch, modulus, seen);
    if (stretch.size() >= longest.size()) longest.swap(stretch);
    stretch.clear();
  };
  std::uint64_t top_count = counts.front();
  auto top = static_cast<std::int64_t>(top_count);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (is_far(top_count, counts[i]) &&
        (i + 1 == counts.size() || is_far(counts[i], counts[i + 1]))) {
      ++seen.strays;
      continue;
    }
    std::int64_t step = step_between(top_count, counts[i], modulus);
    if (step < -kFar) {
      close();
      ++seen.restarts;
      top = static_cast<std::int64_t>(top_count = counts[i]);
      step = 0;
    }
    stretch.emplace_back(top + step, heads[i]);
    seen.out_of_order += step < 0 ? 1 : 0;
    if (step < 0) seen.furthest_back = std::max<std::uint64_t>(seen.furthest_back, -step);
    if (step <= 0) continue;
    top += step;
    top_count = counts[i];
  }
  close();
  return longest;
}

/// Header bytes stay the same or belong to a field that rises evenly, so from one packet to the
/// next they change by one amount, give or take a carry. Samples do not.
std::bitset<Head::kBytes> find_steady_bytes(const Neighbours& neighbours) {
  std::vector<std::array<std::size_t, 256>> changes(Head::kBytes);
  const std::size_t pairs = neighbours.size();
  for (const auto& [earlier, later] : neighbours) {
    for (std::size_t at = 0; at < Head::kBytes; ++at)
      ++changes[at][static_cast<std::uint8_t>(later->bytes[at] - earlier->bytes[at])];
  }
  std::bitset<Head::kBytes> steady;
  for (std::size_t at = 0; at < Head::kBytes; ++at) {
    for (std::size_t change = 0; change < 256; ++change) {
      if (10 * (changes[at][change] + changes[at][(change + 1) % 256]) >= 9 * pairs) steady.set(at);
    }
  }
  return steady;
}

/// Where a field from `first` on says that the samples begin, by giving their length. It must have
/// ended by then, and that place must be no later than `latest`.
std::optional<std::uint32_t> find_by_length(const Neighbours& neighbours, std::uint32_t first,
                                            std::uint32_t latest) {
  for (std::uint32_t at = 0; !neighbours.empty() && at + 2 <= latest; ++at) {
    for (const std::uint32_t low : {0, 1}) {
      const auto start_in = [&](const Head* head) {
        return head->size - (head->bytes[at + low] | head->bytes[at + 1 - low] << 8);
      };
      const std::uint32_t start = start_in(neighbours[0].first);
      const auto agrees = [&](const auto& pair) { return start_in(pair.second) == start; };
      if (start >= std::max(first, at + 2) && start <= latest &&
          std::ranges::all_of(neighbours, agrees))
        return start;
    }
  }
  return std::nullopt;
}

std::optional<Analysis> analyse(const Heads& all, std::optional<Selector> selector) {
  Heads heads;
  Analysis analysis{.selector = selector};
  for (const Head* head : all) {
    if (selector && !selector->selects(*head)) continue;
    heads.push_back(head);
    analysis.longest = std::max(analysis.longest, head->size);
  }
  const auto counter = find_counter(heads);
  if (!counter) return std::nullopt;
  analysis.packets = heads.size();
  analysis.counter = *counter;
  const Placed placed = follow(heads, counter->field, analysis.continuity);
  Neighbours neighbours;
  for (std::size_t i = 1; i < placed.size(); ++i) {
    if (placed[i].first == placed[i - 1].first + 1)
      neighbours.emplace_back(placed[i - 1].second, placed[i].second);
  }
  analysis.samples_offset = find_samples(neighbours, analysis.counter_end(), analysis.longest);
  return analysis;
}

Selector select_bits(std::uint32_t at, std::uint8_t mask, std::uint8_t value) {
  const std::uint32_t shift = 24 - 8 * (at % 4);
  return {at - at % 4, static_cast<std::uint32_t>(value & mask) << shift,
          std::uint32_t{mask} << shift};
}

/// Bytes that could name one of a few streams which take turns, each set to the first packet's.
std::vector<Selector> select_by_turns(const Heads& heads) {
  constexpr std::size_t kMostStreams = 64;
  constexpr std::size_t kMostTries = 8;
  const std::size_t count = std::min<std::size_t>(heads.size(), 4096);
  std::vector<Selector> selectors;
  for (std::uint32_t at = 0; at < 64 && selectors.size() < kMostTries; ++at) {
    std::bitset<256> values;
    for (std::size_t i = 0; i < count; ++i) values.set(heads[i]->bytes[at]);
    if (values.count() > 1 && values.count() <= std::min(kMostStreams, count / 8))
      selectors.push_back(select_bits(at, 0xff, heads.front()->bytes[at]));
  }
  return selectors;
}

double share_of_faults(const Analysis& analysis) {
  const Continuity& seen = analysis.continuity;
  return static_cast<double>(seen.gaps.size() + seen.duplicates + seen.strays + seen.restarts) /
         static_cast<double>(analysis.packets);
}

}  // namespace

std::optional<std::uint32_t> find_samples(const Neighbours& neighbours, std::uint32_t first,
                                          std::uint32_t longest) {
  constexpr std::uint32_t kConvincingRun = 16;
  const std::bitset<Head::kBytes> steady = find_steady_bytes(neighbours);
  std::uint32_t start = first;
  for (std::uint32_t at = start; at < std::min<std::uint32_t>(longest, Head::kBytes); ++at) {
    if (steady[at]) start = at + 1;
    // A packet's first samples may hardly vary, and then look like a header.
    if (at + 1 - start == kConvincingRun)
      return find_by_length(neighbours, first, start).value_or(start);
  }
  return std::nullopt;
}

std::optional<Selector> select_by_size(const Heads& heads) {
  std::map<std::uint32_t, std::uint64_t> bytes_by_size;
  for (const Head* head : heads) bytes_by_size[head->size] += head->size;
  if (bytes_by_size.size() < 2) return std::nullopt;
  const std::uint32_t size = most_frequent(bytes_by_size);
  const Head& model = **std::find_if(heads.begin(), heads.end(),
                                     [&](const Head* head) { return head->size == size; });
  for (std::uint32_t at = 0; at < std::min(size / 4 * 4, 32U); ++at) {
    for (const std::uint8_t mask : {0xf0, 0x0f}) {
      const auto agrees = [&](const Head* head) {
        return (((head->bytes[at] ^ model.bytes[at]) & mask) == 0) == (head->size == size);
      };
      if (std::all_of(heads.begin(), heads.end(), agrees))
        return select_bits(at, mask, model.bytes[at]);
    }
  }
  return std::nullopt;
}

std::optional<Analysis> analyse_flow(const Heads& heads) {
  std::optional<Analysis> whole = analyse(heads, {});
  if (const auto selector = select_by_size(heads)) {
    std::optional<Analysis> part = analyse(heads, selector);
    if (part && (!whole || share_of_faults(*part) < share_of_faults(*whole))) return part;
  }
  if (whole) return whole;
  for (const Selector& selector : select_by_turns(heads)) {
    if (auto part = analyse(heads, selector)) return part;
  }
  return std::nullopt;
}

}  // namespace gpuwire::detail
