// Configs, result files, captures and descriptors.

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/posix.h"
#include "config/load.h"
#include "fuzz/target.h"
#include "inspect/plot.h"
#include "packet/flow_table.h"
#include "report/figures.h"
#include "report/page.h"
#include "support/captures.h"
#include "support/files.h"
#include "support/results.h"
#include "transfer/descriptor.h"

namespace gpuwire::test {
namespace {

/// A byte of 1 ends the YAML, and an override follows.
bool read_config(const Bytes& input) {
  const auto mark = std::find(input.begin(), input.end(), 1);
  std::vector<std::string> overrides;
  if (mark != input.end()) overrides.emplace_back(mark + 1, input.end());
  detail::Document document;
  try {
    document = detail::parse_document(std::string(input.begin(), mark), overrides);
  } catch (const Error& error) {
    require(error.layer() == Layer::config, "a bad config is a config error");
    return false;
  }
  if (!validate(document.config).empty()) return true;  // It may have placeholders.
  for (const InterfaceConfig& interface : document.config.interfaces) {
    require(detail::FlowTable(interface.rx).rules().size() == interface.rx.flows.size(),
            "each flow has a rule");
  }
  return true;
}

std::vector<Bytes> config_seeds() {
  std::vector<Bytes> seeds{read_bytes("examples/demo.yaml") +
                           bytes_in("\1memory_regions.batches={<<: &a {name: batches}, kind: host,"
                                    " num_bufs: 0x10, buf_size: 4M}")};
  for (const auto& entry : std::filesystem::directory_iterator("examples")) {
    if (entry.path().extension() == ".yaml") seeds.push_back(read_bytes(entry.path()));
  }
  return seeds;
}

bool read_result(const Bytes& input) {
  std::vector<detail::ResultFile> files;
  try {
    files.assign(2, detail::parse_result(std::string(input.begin(), input.end()), "a.json"));
  } catch (const Error&) {
    return false;
  }
  detail::figures_of(files);
  const std::string page = detail::make_page(files);
  require(page.find("<script") == std::string::npos, "text stays text");
  return true;
}

std::vector<Bytes> result_seeds() {
  return {
      bytes_in(result_text("bench reorder", rate_row(64, 1.5, R"(, "limit_gb_per_s": 2)") + "," +
                                                rate_row(128, 2, R"(, "convert": "<script>")"))),
      bytes_in(result_text("bench xfer",
                           R"({"msg_bytes": 8, "p50_us": 2, "noise": {"p99_us": 1}, "sound": true,)"
                           R"( "latency_curve": {"percent": [0, 99.9], "us": [1, 50]}})")),
      bytes_in(
          result_text("bench plugin",
                      R"({"row": "interval", "end_s": 1, "mjobs_per_s": 3}, {"row": "total"})")),
      bytes_in(result_text(
          "run", "", R"("peer": {"cpu": null})",
          R"(, "warnings": ["a"], "rx": [{"packets": 9, "dropped": {"kernel": 1}}], "tx": [{}],)"
          R"( "reorder": [{"missing": 1}], "timeline": {"seconds": [1, 2], "rx_bytes": [5, 9]})"))};
}

bool read_capture(const Bytes& input) {
  const detail::FileDescriptor file(memfd_create("capture", MFD_CLOEXEC));
  require(write(file.get(), input.data(), input.size()) == std::ssize(input), "a memfd takes it");
  detail::Diagnostics diagnostics;
  std::vector<detail::SurveyedFlow> flows;
  try {
    flows = detail::survey_capture("/proc/self/fd/" + std::to_string(file.get()), diagnostics);
  } catch (const Error&) {
    return false;
  }
  if (const auto error = diagnostics.error())
    require(error->layer() == Layer::input, error->what());
  if (flows.empty() || !flows[0].key.has_ports) return false;
  // The config that inspect writes must be valid.
  const auto analysis = detail::analyse_flow(detail::heads_of({flows.data()}));
  if (analysis)
    parse_config(detail::config_for({flows.data()}, detail::propose_counter(*analysis), flows));
  if (const auto choice = detail::choose_reading(flows[0], analysis, flows, true))
    detail::plot_flow(flows[0], &*choice);
  return true;
}

std::vector<Bytes> capture_seeds() {
  const std::vector<Bytes> frames = counted_frames(count_up(0, 10));
  return {capture_of(frames), capture_of(frames, {.big_endian = true, .pcapng = true}),
          capture_of({ip_packet(counted(1))}, {.link_type = 101, .pcapng = true}),
          capture_of(fragments_of(counted(1, 40), 16), {.pcapng = true}),
          capture_of(fragments_of(counted(1, 40), 16, {.ipv6 = true, .options = 1}))};
}

bool read_descriptor(const Bytes& input) {
  try {
    const Bytes again =
        bytes_of(detail::Descriptor::parse(std::as_bytes(std::span(input))).to_bytes());
    require(again.size() <= input.size() && std::equal(again.begin(), again.end(), input.begin()),
            "a descriptor is written as it was read");
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<Bytes> descriptor_seeds() {
  detail::Message listed;
  detail::Descriptor::pack_region(listed, {{3, {4, 5}, 6}, true, "k", {{}, 2, 0, {2, 3}, {3, 1}}});
  return {
      bytes_of(detail::Descriptor{1, "127.0.0.1", 2, 0, "a", {}, {}, listed}.to_bytes()),
      bytes_of(
          detail::Descriptor{1, "::1", 2, 9, "name", {1, 2, 3, 4}, {{7, 8}}, listed}.to_bytes())};
}

}  // namespace

const FuzzTarget kConfigFuzz{"config", read_config, config_seeds};
const FuzzTarget kResultFuzz{"result", read_result, result_seeds};
const FuzzTarget kCaptureFuzz{"capture", read_capture, capture_seeds};
const FuzzTarget kDescriptorFuzz{"descriptor", read_descriptor, descriptor_seeds};

}  // namespace gpuwire::test
