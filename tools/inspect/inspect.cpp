// `inspect`: what is in a capture, and a config for it.

#include "inspect/inspect.h"

#include <fmt/core.h>

#include "base/text.h"
#include "config/names.h"
#include "inspect/plot.h"
#include "measure/interrupt.h"
#include "measure/overwriting.h"
#include "measure/table.h"
#include "reorder/counter_names.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostListed = 100;
constexpr std::size_t kMostAnalysed = 8;
constexpr std::size_t kMostGapsStored = 1000;

void list_flows(const std::vector<SurveyedFlow>& flows, std::size_t first, std::size_t end,
                Report& report) {
  std::size_t width = 0;
  for (std::size_t i = first; i < end; ++i)
    width = std::max({width, flows[i].source.size(), flows[i].destination.size()});
  Table table(report,
              {{"flow", "Flow"},
               {"protocol", "Protocol", 0, 10},
               {"source", "Source", 0, width},
               {"destination", "Destination", 0, width},
               {"packets", "Packets", 0, 9},
               {"shortest_bytes", "Min(B)"},
               {"longest_bytes", "Max(B)"},
               {"packets_per_s", "Packets/s", 1, 11},
               {"rate_mbit_per_s", "Mb/s", 3, 10}},
              "");
  for (std::size_t i = first; i < end; ++i) {
    const SurveyedFlow& flow = flows[i];
    // Unsigned, since the times of a damaged capture can be anything.
    const auto span_ns =
        static_cast<std::uint64_t>(flow.last_ns) - static_cast<std::uint64_t>(flow.first_ns);
    const double seconds = static_cast<double>(span_ns) * 1e-9;
    const auto packets = static_cast<double>(flow.packets);
    const auto rate = [&](double each) {
      return seconds > 0 ? Cell(each * (packets - 1) / seconds) : Cell();
    };
    table.add({{"flow", std::uint64_t{i + 1}},
               {"protocol", flow.protocol},
               {"source", flow.source},
               {"destination", flow.destination},
               {"packets", flow.packets},
               {"bytes", flow.bytes},
               {"shortest_bytes", std::uint64_t{flow.shortest}},
               {"longest_bytes", std::uint64_t{flow.longest}},
               {"seconds", seconds},
               {"packets_per_s", rate(1)},
               {"rate_mbit_per_s", rate(static_cast<double>(flow.bytes) * 8e-6 / packets)}});
  }
}

void print_facts(const Proposal& proposal, const FlowGroup& group, Report& report) {
  const auto say = [&](const std::string& topic, const std::string& text) {
    report.print(fmt::format("  {:9}{}", topic, text));
  };
  const SurveyedFlow& flow = *group.front();
  if (group.size() > 1)
    say("Senders", fmt::format("{} flows to {} make one stream", group.size(), flow.destination));
  if (flow.copies != 0)
    say("Copies",
        fmt::format("{} packets repeat the one before, as with `tcpdump -i any`", flow.copies));
  if (const auto& selector = proposal.selector) {
    const Heads heads = heads_of(group);
    say("Packets",
        fmt::format("{} of {}, whose word at byte {} is 0x{:08x} under the mask 0x{:08x}",
                    std::count_if(heads.begin(), heads.end(),
                                  [&](auto* head) { return selector->selects(*head); }),
                    heads.size(), selector->offset, selector->value, selector->mask));
  }
  for (const auto& [topic, text] : proposal.facts) say(topic, text);
}

void print_trial(const Choice& choice, bool on_all, Report& report) {
  const ReorderCounters& seen = choice.trial.counters;
  report.print(fmt::format(
      "  Trial    of {} {} packets, its config placed {}; {} slots are missing, in {} gap{}",
      on_all ? "all" : "the first", seen.received, seen.placed, seen.missing,
      choice.trial.gap_count, choice.trial.gap_count == 1 ? "" : "s"));
  for (const std::string& doubt : choice.doubts()) report.print("  Unsure   " + doubt);
}

void set_cell(Record& row, const std::string& key, const Cell& value) {
  std::erase_if(row, [&](const auto& cell) { return cell.first == key; });
  row.emplace_back(key, value);
}

void store_choice(const Choice& choice, Record& row) {
  const Proposal& proposal = choice.proposal;
  row.insert(row.end(), {{"method", proposal.method},
                         {"senders", std::uint64_t{choice.group.size()}},
                         {"unsure", choice.doubts()}});
  for (const CounterName& counter : kReorderCounters)
    row.emplace_back(std::string("trial/") + counter.name, choice.trial.counters.*counter.member);
  if (proposal.method == "seq_packets_per_batch") return;
  set_cell(row, "missing", choice.trial.counters.missing);
  set_cell(row, "samples_offset", or_null(std::optional<std::uint64_t>(proposal.samples_offset)));
}

void store_analysis(const Analysis& analysis, Record& row) {
  const BitField& field = analysis.counter.field;
  const Continuity& seen = analysis.continuity;
  std::vector<double> after;
  std::vector<double> packets;
  for (const Gap& gap : std::span(seen.gaps).first(std::min(seen.gaps.size(), kMostGapsStored))) {
    after.push_back(static_cast<double>(gap.after));
    packets.push_back(static_cast<double>(gap.packets));
  }
  row.insert(row.end(),
             {{"counter/bit_offset", std::uint64_t{field.bit_offset}},
              {"counter/bit_width", std::uint64_t{field.bit_width}},
              {"counter/byte_order", std::string(name_of(field.byte_order))},
              {"counter/modulus", modulus_of(field)},
              {"counter/wraps", analysis.counter.wraps},
              {"counter/packets", std::uint64_t{analysis.packets}},
              {"missing", seen.missing},
              {"duplicate", seen.duplicates},
              {"out_of_order", seen.out_of_order},
              {"strays", seen.strays},
              {"restarts", seen.restarts},
              {"gaps/after", after},
              {"gaps/packets", packets},
              {"samples_offset", or_null(std::optional<std::uint64_t>(analysis.samples_offset))}});
  if (const auto& selector = analysis.selector) {
    row.insert(row.end(), {{"match/offset", std::uint64_t{selector->offset}},
                           {"match/val", std::uint64_t{selector->value}},
                           {"match/mask", std::uint64_t{selector->mask}}});
  }
}

void write_text(const std::string& path, const std::string& text) {
  OutputFile file(path);
  file.write(text);
  file.commit();
}

void emit_config(const InspectOptions& options, const Choice& choice, std::size_t flow,
                 Report& report) {
  std::string doubts;
  for (const std::string& doubt : choice.doubts()) {
    report.warn(fmt::format("unsure of {}: {}", options.config, doubt));
    for (const std::string_view line : split(doubt, '\n'))
      doubts += fmt::format("# Unsure: {}\n", line);
  }
  write_text(options.config, with_checksum_comment(doubts + choice.config));
  report.info(
      fmt::format("wrote a config for flow {}. Try: gpuwire run {} --pcap {} --output samples.npy",
                  flow, options.config, options.capture));
}

/// Examines flows one by one, and keeps the first that it can read.
class FlowExaminer {
 public:
  FlowExaminer(const InspectOptions& options, const std::vector<SurveyedFlow>& flows,
               Report& report)
      : options_(options), flows_(flows), report_(report) {}

  void examine(std::size_t index, Record& row) {
    const SurveyedFlow& flow = flows_[index];
    const std::optional<Analysis> analysis = analyse_flow(heads_of({&flow}));
    if (analysis) store_analysis(*analysis, row);
    row.emplace_back("copies", flow.copies);
    if (std::count(joined_.begin(), joined_.end(), &flow) != 0) return;
    std::optional<Choice> choice = choose_reading(flow, analysis, flows_, !options_.flow);
    if (!choice && !analysis) {
      report_.print(fmt::format("\nFlow {}: no field in the first {} bytes counts its packets",
                                index + 1, Head::kBytes));
      return;
    }
    report_.print(
        fmt::format("\nFlow {}, with offsets from {}:", index + 1,
                    flow.key.has_ports ? "the UDP payload" : "the end of the Ethernet header"));
    if (!choice) return print_facts(propose_counter(*analysis), {&flow}, report_);
    print_facts(choice->proposal, choice->group, report_);
    const bool on_all = choice->is_tried_on_all() || (!chosen && try_on_file(*choice));
    print_trial(*choice, on_all, report_);
    store_choice(*choice, row);
    joined_.insert(joined_.end(), choice->group.begin(), choice->group.end());
    if (!chosen) chosen.emplace(index, std::move(*choice));
  }

  std::optional<std::pair<std::size_t, Choice>> chosen;

 private:
  /// False for a pipe, which cannot be read again.
  bool try_on_file(Choice& choice) const {
    if (is_pipe_or_device(path_of_input(options_.capture))) return false;
    choice.trial = try_config(choice.config, choice.proposal.view, options_.capture);
    return !interrupted();
  }

  const InspectOptions& options_;
  const std::vector<SurveyedFlow>& flows_;
  Report& report_;
  FlowGroup joined_;
};

}  // namespace

void inspect_command(const InspectOptions& options, Report& report) {
  report.settings = {{"capture", options.capture},
                     {"emit_config", options.config.empty() ? Cell() : Cell(options.config)},
                     {"plot", options.plot.empty() ? Cell() : Cell(options.plot)},
                     {"flow", or_null(std::optional<std::uint64_t>(options.flow))}};
  require_replaceable(options.config);
  require_replaceable(options.plot);
  Diagnostics diagnostics;
  const std::vector<SurveyedFlow> flows = survey_capture(options.capture, diagnostics);
  if (options.flow > flows.size()) {
    throw Error(Layer::config,
                fmt::format("there is no flow {}, but {} in all", *options.flow, flows.size()),
                "Leave out --flow to list them.");
  }
  const std::size_t first = options.flow.value_or(1) - 1;
  const std::size_t end = options.flow.value_or(std::min(flows.size(), kMostListed));
  list_flows(flows, first, end, report);
  if (!options.flow && end < flows.size())
    report.print(fmt::format("and {} smaller flows", flows.size() - end));

  FlowExaminer examiner(options, flows, report);
  for (std::size_t i = first, analysed = 0; i < end && analysed < kMostAnalysed && !interrupted();
       ++i) {
    if (flows[i].heads.empty() || (flows[i].heads.size() < 8 && i != first)) continue;
    ++analysed;
    examiner.examine(i, report.results[i - first]);
  }
  for (const std::string& warning : diagnostics.warnings()) report.warn(warning);
  const auto& chosen = examiner.chosen;
  if (!options.config.empty() && chosen)
    emit_config(options, chosen->second, chosen->first + 1, report);
  if (!options.plot.empty() && !flows.empty()) {
    write_text(options.plot, plot_flow(flows[chosen ? chosen->first : first],
                                       chosen ? &chosen->second : nullptr));
    report.info("wrote " + options.plot);
  }
  if (const auto error = diagnostics.error()) throw Error(*error);
  if (options.config.empty() || chosen) return;
  throw Error(
      Layer::input,
      "no flow has a protocol or a counter that could be found, so there is no config to write",
      "It takes 8 packets of a flow, and more if they are shuffled. Or start from "
      "examples/demo.yaml.");
}

}  // namespace gpuwire::detail
