#include "inspect/counter.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <span>

#include "packet/bit_field.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kFewestPackets = 8;
constexpr std::size_t kSearchedPackets = 512;
constexpr std::uint32_t kNarrowest = 3;
constexpr std::uint32_t kWidest = 32;
constexpr double kLeastScore = 0.7;

using Counts = std::vector<std::uint64_t>;

/// The lowest bit of a possible counter, from which its others follow by the byte order.
struct LowBit {
  std::uint32_t index;  ///< As BitField counts bits in that order.
  ByteOrder order;

  bool is_big() const { return order == ByteOrder::big; }
  std::uint32_t room(std::uint32_t bits) const {
    return std::min(kWidest, is_big() ? index + 1 : bits - index);
  }
  BitField field(std::uint32_t width) const {
    return {is_big() ? index + 1 - width : index, width, order};
  }
};

std::int64_t step_at(const Counts& counts, std::size_t i, std::uint32_t width) {
  const std::uint64_t modulus = std::uint64_t{1} << width;
  return step_between(counts[i - 1] & (modulus - 1), counts[i] & (modulus - 1), modulus);
}

/// How much the low `width` bits look like a counter, from 0 to 1: the share of packets that follow
/// their predecessor, in the capture or once sorted.
double score(const Counts& counts, std::uint32_t width) {
  std::vector<std::int64_t> positions{0};
  std::size_t in_order = 0;
  std::size_t near = 0;
  for (std::size_t i = 1; i < counts.size(); ++i) {
    const std::int64_t step = step_at(counts, i, width);
    in_order += step == 1 ? 1 : 0;
    near += std::abs(step) <= std::min(std::int64_t{1} << (width - 3), std::int64_t{4096}) ? 1 : 0;
    positions.push_back(positions.back() + step);
  }
  const auto steps = static_cast<double>(counts.size() - 1);
  // Steps that are not small beside the modulus could be anything, and sorting would flatter them.
  if (static_cast<double>(near) < 0.95 * steps || width < 6)
    return static_cast<double>(in_order) / steps;
  std::sort(positions.begin(), positions.end());
  std::size_t neighbours = 0;
  for (std::size_t i = 1; i < positions.size(); ++i)
    neighbours += positions[i] - positions[i - 1] == 1 ? 1 : 0;
  // What counts down has neighbours too.
  const bool rises = -positions.front() < positions.back() || in_order * 4 > counts.size() / 4;
  return static_cast<double>(std::max(in_order, rises ? neighbours : 0)) / steps;
}

enum class Carry { joins, stays_apart, unseen };

/// Whether the bit above `width` flips just when those below wrap.
Carry test_carry(const Counts& counts, std::uint32_t width, std::int64_t reach) {
  const std::int64_t modulus = std::int64_t{1} << width;
  std::size_t wraps = 0;
  std::size_t carries = 0;
  std::size_t strays = 0;
  for (std::size_t i = 1; i < counts.size(); ++i) {
    const std::int64_t step = step_at(counts, i, width);
    if (std::abs(step) > reach) continue;
    const std::int64_t reached = static_cast<std::int64_t>(counts[i - 1]) % modulus + step;
    const bool wrapped = reached < 0 || reached >= modulus;
    const bool flipped = ((counts[i - 1] ^ counts[i]) >> width & 1) != 0;
    wraps += wrapped ? 1 : 0;
    (wrapped ? carries : strays) += flipped ? 1 : 0;
  }
  if (wraps == 0) return Carry::unseen;
  return 5 * carries >= 3 * wraps && strays <= carries + 1 ? Carry::joins : Carry::stays_apart;
}

/// The longest step that is not a jump.
std::int64_t reach_of(const Counts& counts, std::uint32_t width) {
  std::vector<std::int64_t> steps;
  for (std::size_t i = 1; i < counts.size(); ++i)
    steps.push_back(std::abs(step_at(counts, i, width)));
  const auto most = steps.begin() + static_cast<std::ptrdiff_t>(steps.size() * 9 / 10);
  std::nth_element(steps.begin(), most, steps.end());
  return 2 * *most + 2;
}

/// The width that a designer would have chosen for a counter that was not seen to wrap.
std::uint32_t usual_width(const Counts& counts, LowBit low, std::uint32_t seen,
                          std::uint32_t room) {
  std::uint32_t width = seen;
  const auto is_steady = [&](std::uint32_t wider, bool and_zero) {
    const auto top = [&](std::uint64_t count) {
      return (count & ((std::uint64_t{1} << wider) - 1)) >> width;
    };
    std::size_t changes = 0;
    for (std::size_t i = 1; i < counts.size(); ++i)
      changes += top(counts[i]) != top(counts[i - 1]) ? 1 : 0;
    return changes * 50 <= counts.size() && (!and_zero || top(counts.front()) == 0);
  };
  for (const std::uint32_t wider : {8, 16, 24, 32}) {
    if (wider <= width || wider > room || low.field(wider).bit_offset % 8 != 0) continue;
    const bool is_aligned = low.field(wider).bit_offset % 16 == 0 && wider != 24;
    const bool is_needed = wider < width + 8 || (wider == 32 && width == 24);
    if ((is_needed || is_aligned) && is_steady(wider, wider == 32 && width <= 16)) width = wider;
  }
  return width;
}

/// A counter that falls from near its highest value to near zero again and again wraps there.
std::optional<std::uint64_t> find_modulus(const Counts& counts, std::uint32_t width) {
  const std::uint64_t modulus = *std::max_element(counts.begin(), counts.end()) + 1;
  std::size_t falls = 0;
  for (std::size_t i = 1; i < counts.size(); ++i)
    falls += counts[i] + modulus / 2 < counts[i - 1] ? 1 : 0;
  const bool nears_zero = *std::min_element(counts.begin(), counts.end()) <= modulus / 16;
  if (falls < 2 || !nears_zero || modulus == std::uint64_t{1} << width) return std::nullopt;
  // In one shuffled group, the same falls come with no value twice.
  Counts sorted = counts;
  std::sort(sorted.begin(), sorted.end());
  const auto distinct =
      static_cast<std::size_t>(std::unique(sorted.begin(), sorted.end()) - sorted.begin());
  return 3 * distinct <= 2 * counts.size() ? std::optional(modulus) : std::nullopt;
}

struct Candidate {
  LowBit low;
  std::uint32_t width;  ///< The least at which it scores well.
  double score;
};

std::optional<Candidate> try_low_bit(const Heads& heads, LowBit low, std::uint32_t bits) {
  const Counts counts = read_counts(heads, low.field(low.room(bits)));
  const auto odd = static_cast<std::size_t>(std::count_if(
      counts.begin(), counts.end(), [](std::uint64_t count) { return count % 2 != 0; }));
  if (4 * std::min(odd, counts.size() - odd) < counts.size()) return std::nullopt;
  for (std::uint32_t width = kNarrowest; width <= std::min(low.room(bits), 16U); ++width) {
    if (const double found = score(counts, width); found >= kLeastScore)
      return Candidate{low, width, found};
  }
  return std::nullopt;
}

FoundCounter measure(const Heads& heads, const Candidate& candidate, std::uint32_t bits) {
  const std::uint32_t room = candidate.low.room(bits);
  const Counts counts = read_counts(heads, candidate.low.field(room));
  const std::int64_t reach = reach_of(counts, candidate.width);
  std::uint32_t width = candidate.width;
  Carry carry = Carry::joins;
  while (width < kWidest && (carry = test_carry(counts, width, reach)) == Carry::joins) ++width;
  const bool wraps = carry == Carry::stays_apart;
  FoundCounter found{
      candidate.low.field(wraps ? width : usual_width(counts, candidate.low, width, room)), width,
      wraps};
  found.field.modulus = find_modulus(read_counts(heads, found.field), found.field.bit_width);
  if (!found.field.modulus) return found;
  const auto needed = static_cast<std::uint32_t>(std::bit_width(*found.field.modulus - 1));
  const bool is_power = std::has_single_bit(*found.field.modulus);
  BitField field = candidate.low.field(needed);
  if (!is_power) field.modulus = found.field.modulus;
  return {field, needed, true};
}

}  // namespace

std::int64_t step_between(std::uint64_t from, std::uint64_t to, std::uint64_t modulus) {
  const std::uint64_t ahead = to >= from ? to - from : to + modulus - from;
  return static_cast<std::int64_t>(ahead <= modulus / 2 ? ahead : ahead - modulus);
}

std::uint64_t modulus_of(const BitField& field) {
  return field.modulus.value_or(std::uint64_t{1} << field.bit_width);
}

std::string keys_of(const BitField& field) {
  std::string text =
      fmt::format("bit_offset: {}, bit_width: {}", field.bit_offset, field.bit_width);
  if (field.byte_order == ByteOrder::little) text += ", byte_order: little";
  if (field.modulus) text += fmt::format(", modulus: {}", *field.modulus);
  return text;
}

Counts read_counts(const Heads& heads, const BitField& field) {
  const Bits bits{field.bit_offset, field.bit_width, field.byte_order == ByteOrder::little};
  Counts counts;
  counts.reserve(heads.size());
  for (const Head* head : heads)
    counts.push_back(
        bits.read(reinterpret_cast<const std::byte*>(&head->bytes[bits.first_byte()])));
  return counts;
}

std::optional<FoundCounter> find_counter(const Heads& heads) {
  if (heads.size() < kFewestPackets) return std::nullopt;
  const Heads first(heads.begin(), heads.begin() + static_cast<std::ptrdiff_t>(
                                                       std::min(heads.size(), kSearchedPackets)));
  std::uint32_t bits = 0;
  for (const Head* head : first)
    bits = std::max(bits, 8 * std::min<std::uint32_t>(head->size, Head::kBytes));

  std::vector<Candidate> candidates;
  for (std::uint32_t index = 0; index < bits; ++index) {
    for (const ByteOrder order : {ByteOrder::big, ByteOrder::little}) {
      if (const auto found = try_low_bit(first, {index, order}, bits)) candidates.push_back(*found);
    }
  }
  // The same low bit is a candidate in both orders; the one that explains more bits wins.
  const auto rank = [](const FoundCounter& counter) {
    const BitField& field = counter.field;
    return std::tuple(counter.bits_seen, field.bit_width, field.byte_order == ByteOrder::big);
  };
  std::optional<FoundCounter> best;
  for (const Candidate& candidate : candidates) {
    if (best && candidate.low.index / 8 != candidates.front().low.index / 8) break;
    const FoundCounter found = measure(heads, candidate, bits);
    if (!best || rank(found) > rank(*best)) best = found;
  }
  return best;
}

}  // namespace gpuwire::detail
