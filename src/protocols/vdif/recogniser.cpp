#include <fmt/format.h>

#include <cmath>

#include "inspect/frequencies.h"
#include "inspect/proposal.h"
#include "protocols/vdif/vdif.h"

namespace gpuwire::detail {
namespace {

/// From the sample rate that extended headers of versions 1 and 3 have; or 0.
double announced_frame_rate(const VdifHeader& header, double samples_per_frame) {
  const std::uint32_t version = header.extension >> 24;
  if (version != 1 && version != 3) return 0;
  const double complex_rate =
      (header.extension & 0x7fffff) * ((header.extension >> 23 & 1) != 0 ? 1e6 : 1e3);
  return complex_rate * (header.is_complex ? 1 : 2) / samples_per_frame;
}

struct VdifSurvey {
  std::size_t fitting = 0;
  std::map<std::uint64_t, std::uint64_t> threads;
  std::map<std::uint64_t, std::uint64_t> seconds;
  std::uint32_t highest_frame = 0;
  std::vector<std::pair<VdifHeader, std::int64_t>>
      ends;  ///< The first and the last, and when they came.
};

VdifSurvey survey_vdif(const KeptPackets& packets) {
  VdifSurvey seen;
  for (const KeptPacket* packet : packets) {
    const VdifHeader header = parse_vdif(packet->payload().data(), packet->payload().size());
    seen.fitting += header.fits ? 1 : 0;
    if (!header.fits || header.is_invalid || header.payload_offset == packet->payload().size())
      continue;
    ++seen.threads[header.thread];
    ++seen.seconds[header.seconds];
    seen.highest_frame = std::max(seen.highest_frame, header.frame);
    seen.ends.resize(2, {header, packet->view.time_ns});
    seen.ends[1] = {header, packet->view.time_ns};
  }
  return seen;
}

std::uint32_t find_frame_rate(const VdifSurvey& seen, double samples_per_frame,
                              Proposal& proposal) {
  constexpr double kMost = 1 << 24;
  const auto& [first, first_ns] = seen.ends[0];
  const auto& [last, last_ns] = seen.ends[1];
  const double announced = announced_frame_rate(first, samples_per_frame);
  const double least = seen.highest_frame + 1;
  // Senders differ on whether the rate counts real or complex samples.
  const bool second_passed = seen.seconds.size() > 1;
  if (announced >= least && announced <= kMost && announced == std::round(announced) &&
      (!second_passed || announced < 1.5 * least))
    return static_cast<std::uint32_t>(announced);
  if (second_passed) return static_cast<std::uint32_t>(least);
  const double by_arrival =
      (static_cast<double>(last.frame) - first.frame) * 1e9 /
      std::max(1.0, static_cast<double>(last_ns) - static_cast<double>(first_ns));
  proposal.doubts.emplace_back(
      "frames_per_second is a guess from the times of arrival, since the headers do not give it "
      "and "
      "no second ends in the capture. Set the station's value, or capture for longer");
  return static_cast<std::uint32_t>(std::clamp(std::round(by_arrival), least, kMost));
}

}  // namespace

std::vector<Proposal> propose_vdif(const KeptPackets& packets) {
  const VdifSurvey seen = survey_vdif(packets);
  if (!is_nearly_all(seen.fitting, packets.size()) || seen.ends.empty()) return {};
  const VdifHeader& header = seen.ends[0].first;
  const double samples = header.samples();
  const std::vector<std::uint64_t> threads = regular_keys(seen.threads);

  Proposal proposal{.method = "vdif", .samples_offset = header.payload_offset};
  const std::uint32_t rate = find_frame_rate(seen, samples, proposal);
  proposal.keys = {fmt::format(
      "method: {{vdif: {{frames_per_second: {}{}}}}}{}", rate,
      threads.size() > 1 ? fmt::format(", threads: [{}]", fmt::join(threads, ", ")) : "",
      proposal.doubts.empty() ? "" : "  # CHECK THIS: frames_per_second is a guess.")};
  proposal.facts = {
      {"Protocol", fmt::format("VDIF, with {} frames a second in thread{} {}", rate,
                               threads.size() > 1 ? "s" : "", fmt::join(threads, ", "))},
      {"Samples", fmt::format("{}, of {} bits, in {} channel{} for each thread",
                              header.is_complex ? "complex" : "real", header.bits, header.channels,
                              header.channels > 1 ? "s" : "")}};
  if (!integer_type(header.bits, SampleKind::unsigned_integer)) return {proposal};
  proposal.keys.emplace_back("data_types: {output_type: fp32}");
  proposal.view = {
      .kind = SampleView::Kind::spectrum, .stride = header.channels, .sample_rate = samples * rate};
  return {proposal};
}

}  // namespace gpuwire::detail
