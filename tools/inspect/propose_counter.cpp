#include <fmt/core.h>

#include <bit>

#include "base/text.h"
#include "config/names.h"
#include "inspect/proposal.h"

namespace gpuwire::detail {
namespace {

std::string describe_counter(const FoundCounter& counter) {
  const BitField& field = counter.field;
  return fmt::format("bit_offset {}, bit_width {}, {}-endian; {}", field.bit_offset,
                     field.bit_width, name_of(field.byte_order),
                     counter.wraps
                         ? fmt::format("it wraps at {}", modulus_of(field))
                         : fmt::format("only its low {} bits are certain, since it never wraps",
                                       counter.bits_seen));
}

std::string describe_gaps(const Continuity& seen) {
  constexpr std::size_t kMostShown = 8;
  if (seen.gaps.empty()) return "none";
  std::vector<std::string> parts;
  for (const Gap& gap : std::span(seen.gaps).first(std::min(seen.gaps.size(), kMostShown)))
    parts.push_back(fmt::format("{} after count {}", gap.packets, gap.after));
  if (seen.gaps.size() > parts.size())
    parts.push_back(fmt::format("{} more gaps", seen.gaps.size() - parts.size()));
  return fmt::format("{} missing: {}", seen.missing, join(parts));
}

}  // namespace

Proposal propose_counter(const Analysis& analysis) {
  const BitField& field = analysis.counter.field;
  const Continuity& seen = analysis.continuity;
  // Deep enough for the shuffling that was seen, yet two batches fit in half of the counter's
  // range.
  const std::uint64_t slots =
      std::clamp(std::bit_ceil(std::max<std::uint64_t>(2 * seen.furthest_back, 32)),
                 std::uint64_t{1}, std::max<std::uint64_t>(modulus_of(field) / 4, 1));
  Proposal proposal{
      .method = "seq_packets_per_batch",
      .keys = {"method:", "  seq_packets_per_batch:",
               fmt::format("    sequence_number: {{{}}}", keys_of(field)),
               fmt::format("    packets_per_batch: {}", slots)},
      .facts = {{"Counter", describe_counter(analysis.counter)},
                {"Gaps", describe_gaps(seen)},
                {"Order",
                 fmt::format("{} out of order by up to {}, {} duplicates, {} strays, {} restarts",
                             seen.out_of_order, seen.furthest_back, seen.duplicates, seen.strays,
                             seen.restarts)}},
      .selector = analysis.selector,
      .cycle = static_cast<double>(modulus_of(field))};
  add_sample_keys(proposal, analysis.samples_offset, analysis.counter_end(), analysis.longest);
  return proposal;
}

}  // namespace gpuwire::detail
