#include <fmt/format.h>

#include <set>

#include "config/names.h"
#include "config/sample_types.h"
#include "inspect/axis_search.h"
#include "inspect/frequencies.h"
#include "inspect/proposal.h"
#include "protocols/spead/recogniser_survey.h"
#include "protocols/spead/spead.h"

namespace gpuwire::detail {
namespace {

/// The item that has most of the stream's bytes, and its length.
using SpeadData = std::pair<std::uint64_t, std::uint64_t>;

/// Only what needs no quoting in YAML, and cannot upset a terminal.
std::string plain_name(const SpeadSurvey& survey, std::uint64_t id) {
  const SpeadDescriptor* const found = survey.descriptors.find(id);
  std::string name = found != nullptr ? found->name : "";
  std::erase_if(name,
                [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0)
    return id == kSpeadHeapCount ? "heap" : fmt::format("item_{:x}", id);
  return name;
}

void describe_spead_samples(const SpeadSurvey& survey, const SpeadData& data, Proposal& proposal) {
  const SpeadDescriptor* const found = survey.descriptors.find(data.first);
  const std::optional<WireType> announced = found != nullptr ? found->wire_type() : std::nullopt;
  if (!announced) {
    proposal.facts.emplace_back(
        "Samples", "no descriptor gives a type that can be converted, so bytes are copied");
    return;
  }
  const SpeadDescriptor& descriptor = *found;
  const SampleType type = announced->type;
  // The narrowest output that holds every value.
  const SampleType output = is_output_type(type) ? type
                            : bits_of(type) < 16 ? SampleType::int16
                            : bits_of(type) < 32 ? SampleType::int32
                                                 : SampleType::fp64;
  const bool has_byte_order = bits_of(type) > 8 && bits_of(type) % 8 == 0;
  proposal.keys.push_back(
      data_types_key(name_of(type), name_of(output),
                     fmt::format("{}{}",
                                 !has_byte_order               ? ""
                                 : descriptor.is_little_endian ? ", endianness: host"
                                                               : ", endianness: network",
                                 descriptor.kind == 'c' ? ", complex: true" : "")));
  proposal.facts.emplace_back("Samples",
                              fmt::format("{}{} of shape ({}), as the descriptor says",
                                          descriptor.kind == 'c' ? "complex " : "", name_of(type),
                                          fmt::join(descriptor.shape, ", ")));
  proposal.view = {.kind = SampleView::Kind::spectrum};
  if (descriptor.shape.size() > 1 && descriptor.shape[0] > 1)
    proposal.view = {
        .kind = SampleView::Kind::picture, .rows = descriptor.shape[0], .of_one_slot = true};
}

Proposal spead_proposal(const SpeadSurvey& survey, const SpeadData& data,
                        const std::vector<std::uint64_t>& ids, const FoundAxes& axes) {
  Proposal proposal{
      .method = "spead",
      .keys = {"method:", "  spead:", fmt::format("    heap_bytes: {}", data.second), "    axes:"},
      .facts = {{"Protocol",
                 fmt::format("SPEAD-64-{}, with {} bytes of {} in each heap", survey.value_bits,
                             data.second, plain_name(survey, data.first))}}};
  if (survey.heaps[0].item_bytes.size() > 1)
    proposal.keys.insert(proposal.keys.end() - 1, fmt::format("    item: {:#x}", data.first));
  std::set<std::string> names;
  const auto add_axis = [&](const char* topic, std::size_t column, const std::string& keys,
                            const std::string& fact) {
    std::string name = plain_name(survey, ids[column]);
    while (!names.insert(name).second) name += '_';
    proposal.keys.push_back(
        fmt::format("    - {{name: {}, item: {:#x}, {}}}", name, ids[column], keys));
    proposal.facts.emplace_back(topic, fmt::format("{} ({:#x}); {}", name, ids[column], fact));
  };
  add_axis("Time", axes.time.column,
           (axes.time.modulus ? fmt::format("modulus: {}, ", *axes.time.modulus) : "") +
               axes.time_keys(),
           axes.describe_time());
  for (const SourceFit& source : axes.sources)
    add_axis("Source", source.column, FoundAxes::keys_of(source), FoundAxes::describe(source));
  if (const auto doubt = axes.doubt()) proposal.doubts.push_back(*doubt);
  describe_spead_samples(survey, data, proposal);
  return proposal;
}

}  // namespace

std::vector<Proposal> propose_spead(const KeptPackets& packets) {
  constexpr std::size_t kMostHeaps = 16384;
  SpeadSurvey survey = survey_spead(packets);
  std::map<SpeadData, std::uint64_t> bytes;
  for (const SurveyedHeap& heap : survey.heaps) {
    for (const auto& [id, length] : heap.item_bytes) bytes[{id, length}] += length;
  }
  if (!is_nearly_all(survey.fitting, packets.size()) || bytes.empty()) return {};
  const SpeadData data = most_frequent(bytes);
  std::erase_if(survey.heaps,
                [&](SurveyedHeap& heap) { return heap.item_bytes[data.first] != data.second; });
  survey.heaps.resize(std::min(survey.heaps.size(), kMostHeaps));

  // The items that every heap has. The heap count serves only if they do not.
  std::vector<std::uint64_t> ids;
  std::vector<Column> columns;
  const auto add_column = [&](std::uint64_t id) {
    Column column{.bits = survey.value_bits};
    for (const SurveyedHeap& heap : survey.heaps) {
      if (heap.immediates.contains(id)) column.values.push_back(heap.immediates.at(id));
    }
    if (column.values.size() != survey.heaps.size()) return;
    ids.push_back(id);
    columns.push_back(std::move(column));
  };
  for (const auto& [id, value] : survey.heaps[0].immediates) {
    if (id != kSpeadHeapCount) add_column(id);
  }
  std::vector<FoundAxes> found = find_axes(columns, 2);
  add_column(kSpeadHeapCount);
  if (found.empty()) found = find_axes(columns, 2);
  const bool is_guess = found.empty();
  if (is_guess) found.push_back({{.column = ids.size() - 1, .is_exact = true, .cycle = 1e18}});

  std::vector<Proposal> proposals;
  for (const FoundAxes& axes : found) {
    Proposal& proposal = proposals.emplace_back(spead_proposal(survey, data, ids, axes));
    if (is_guess)
      proposal.doubts.emplace_back("no item rises evenly, so the heap count stands for time");
    if (survey.heaps[0].item_bytes.size() > 1)
      proposal.doubts.emplace_back("the heaps hold several arrays, and only the largest is taken");
  }
  return proposals;
}

}  // namespace gpuwire::detail
