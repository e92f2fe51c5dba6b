// For a header of unknown format: tries each whole-byte number in it as time, and as a source.

#include <fmt/core.h>

#include "config/names.h"
#include "inspect/axis_search.h"
#include "inspect/frequencies.h"
#include "inspect/proposal.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kRowsSearched = 4096;

struct HeaderNumbers {
  std::vector<BitField> fields;
  std::vector<Column> columns;
};

/// Those in the first `end` bytes of the heads, which lie at `offset` in their packets.
void add_numbers(const Heads& heads, std::uint32_t end, std::uint32_t offset,
                 HeaderNumbers& numbers) {
  for (std::uint32_t at = 0; at < end; ++at) {
    for (std::uint32_t bytes = 1; bytes <= 8 && at + bytes <= end; bytes *= 2) {
      for (const ByteOrder order : {ByteOrder::big, ByteOrder::little}) {
        if (bytes == 1 && order == ByteOrder::little) continue;
        Column column{read_counts(heads, {8 * at, 8 * bytes, order}), 8 * bytes,
                      ((offset + at) % std::min(bytes, 4U) != 0 ? 1 : 0) + (offset != 0 ? 2 : 0)};
        if (std::count(column.values.begin(), column.values.end(), column.values[0]) ==
            std::ssize(heads))
          continue;
        numbers.fields.push_back({8 * (offset + at), 8 * bytes, order});
        numbers.columns.push_back(std::move(column));
      }
    }
  }
}

HeaderNumbers read_numbers(const Heads& heads) {
  const auto [shortest, longest] = std::ranges::minmax(heads, {}, &Head::size);
  HeaderNumbers numbers;
  add_numbers(heads, std::min<std::uint32_t>(shortest->size, Head::kBytes), 0, numbers);
  if (shortest->size != longest->size || shortest->size < Head::kBytes + Head::kTailBytes)
    return numbers;
  std::vector<Head> tails(heads.size());
  Heads of_tails;
  for (Head& tail : tails) {
    std::ranges::copy(heads[of_tails.size()]->tail, tail.bytes.data());
    tail.size = Head::kTailBytes;
    of_tails.push_back(&tail);
  }
  add_numbers(of_tails, Head::kTailBytes, shortest->size - Head::kTailBytes, numbers);
  return numbers;
}

std::string describe_field(const BitField& field) {
  return fmt::format("bit_offset {}, bit_width {}, {}-endian", field.bit_offset, field.bit_width,
                     name_of(field.byte_order));
}

Neighbours neighbours_of(const Heads& heads, const FoundAxes& axes) {
  std::map<std::pair<std::uint64_t, std::int64_t>, const Head*> slots;
  for (std::size_t row = 0; row < heads.size(); ++row)
    slots[{axes.cells[row], axes.time.indices[row]}] = heads[row];
  Neighbours neighbours;
  for (const auto& [slot, head] : slots) {
    if (const auto next = slots.find({slot.first, slot.second + 1}); next != slots.end())
      neighbours.emplace_back(head, next->second);
  }
  return neighbours;
}

Proposal proposal_for(const Heads& heads, const std::vector<BitField>& fields,
                      const FoundAxes& axes) {
  const TimeFit& time = axes.time;
  Proposal proposal{.method = "axes", .keys = {"method:", "  axes:"}, .cycle = time.cycle};
  std::uint32_t end = 0;
  const auto use = [&](std::size_t column) {
    end = std::max(end, (fields[column].bit_offset + fields[column].bit_width) / 8);
    return keys_of(fields[column]);
  };
  std::string parts = fmt::format("{{{}}}", use(time.column));
  std::string fact = describe_field(fields[time.column]) + "; " + axes.describe_time();
  AxisValue modulus = time.modulus.value_or(0);
  if (time.carry) {
    parts = fmt::format("{{{}, times: {}}}, {}", use(*time.carry), modulus, parts);
    fact += ", and carries into " + describe_field(fields[*time.carry]);
    modulus <<= fields[*time.carry].bit_width;
  }
  proposal.keys.push_back(fmt::format("  - {{name: time, fields: [{}], {}{}}}", parts,
                                      modulus != 0 ? fmt::format("modulus: {}, ", modulus) : "",
                                      axes.time_keys()));
  proposal.facts.emplace_back("Time", fact);
  for (std::size_t i = 0; const SourceFit& source : axes.sources) {
    proposal.keys.push_back(fmt::format("  - {{name: source{}, fields: [{{{}}}], {}}}",
                                        i++ == 0 ? "" : std::to_string(i), use(source.column),
                                        FoundAxes::keys_of(source)));
    proposal.facts.emplace_back(
        "Source", describe_field(fields[source.column]) + "; " + FoundAxes::describe(source));
  }
  if (const auto doubt = axes.doubt()) proposal.doubts.push_back(*doubt);
  std::uint32_t longest = 0;
  for (const Head* head : heads) longest = std::max(longest, head->size);
  // With a field at the end, nothing says that the packets have a header.
  const bool has_header = end <= Head::kBytes;
  add_sample_keys(
      proposal, has_header ? find_samples(neighbours_of(heads, axes), end, longest) : std::nullopt,
      has_header ? end : 0, longest);
  return proposal;
}

}  // namespace

std::vector<Proposal> propose_axes(const Heads& all) {
  constexpr std::size_t kFewestRows = 8;
  constexpr std::size_t kFewestTimes = 3;
  const std::optional<Selector> selector = select_by_size(all);
  Heads heads;
  for (const Head* head : all) {
    if (heads.size() < kRowsSearched && (!selector || selector->selects(*head)))
      heads.push_back(head);
  }
  if (heads.size() < kFewestRows) return {};
  const HeaderNumbers numbers = read_numbers(heads);
  std::vector<Proposal> proposals;
  for (const FoundAxes& axes : find_axes(numbers.columns, kFewestTimes))
    proposals.emplace_back(proposal_for(heads, numbers.fields, axes)).selector = selector;
  return proposals;
}

}  // namespace gpuwire::detail
