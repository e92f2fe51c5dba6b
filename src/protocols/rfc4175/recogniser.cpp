#include "protocols/rtp/recogniser.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "inspect/frequencies.h"
#include "protocols/rfc4175/rfc4175.h"

namespace gpuwire::detail {
namespace {

struct VideoSurvey {
  std::size_t fitting = 0;
  std::uint32_t height = 0;
  std::uint32_t line_bytes = 0;
  std::set<std::int32_t> timestamps;  ///< From the first.
  bool has_marker = false;
  bool is_interlaced = false;
  bool has_other_parity = false;  ///< A first field has an odd line, or a second an even one.
  bool has_line_pairs = false;
  Ratio pixel_bytes{0};  ///< 0 unless some line is cut in two.
};

VideoSurvey survey_video(const std::vector<RtpPacket>& packets) {
  VideoSurvey seen;
  std::optional<std::uint32_t> first_timestamp;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::map<std::uint32_t, std::uint32_t>> lines;
  for (const auto& [datagram, header] : packets) {
    const Rfc4175Payload payload(datagram, header);
    if (payload.size() == 0 || payload.pixel_bytes() == 0 ||
        (payload.spare_bytes() != 0 && !header.marker))
      continue;
    ++seen.fitting;
    seen.has_marker |= header.marker;
    if (!payload[0].is_second_field) {
      first_timestamp = first_timestamp.value_or(header.timestamp);
      seen.timestamps.insert(static_cast<std::int32_t>(header.timestamp - *first_timestamp));
    }
    for (std::uint32_t i = 0; i < payload.size(); ++i) {
      const Rfc4175Segment segment = payload[i];
      seen.is_interlaced |= segment.is_second_field;
      seen.has_other_parity |= segment.is_second_field != (segment.line % 2 == 1);
      seen.height = std::max(seen.height, segment.line + 1);
      lines[{header.timestamp, segment.line}][segment.pixel] = segment.bytes;
    }
  }
  if (seen.is_interlaced && seen.has_other_parity) seen.height *= 2;
  seen.has_line_pairs = !seen.is_interlaced && !seen.has_other_parity && seen.height > 2;
  seen.height += seen.has_line_pairs ? 1 : 0;
  for (const auto& [line, segments] : lines) {
    std::uint32_t bytes = 0;
    for (const auto& [pixel, length] : segments) {
      // A lost segment makes the pixels seem smaller, and never larger.
      if (pixel != 0 && bytes * seen.pixel_bytes.denominator > seen.pixel_bytes.numerator * pixel)
        seen.pixel_bytes = {bytes, pixel};
      bytes += length;
    }
    seen.line_bytes = std::max(seen.line_bytes, bytes);
  }
  return seen;
}

/// A whole number of frames a second, or 1000/1001 of one. Empty if the timestamps fit neither.
std::optional<std::string> find_video_rate(const std::set<std::int32_t>& timestamps) {
  constexpr double kClock = 90000;
  if (timestamps.size() < 2) return std::nullopt;
  double shortest = 1e18;
  for (auto at = std::next(timestamps.begin()); at != timestamps.end(); ++at)
    shortest = std::min(shortest, static_cast<double>(*at) - *std::prev(at));
  const double whole = std::round(kClock / shortest);
  for (const double slowed : {1.0, 1.001}) {
    const double period = kClock / whole * slowed;
    const auto fits = [&](std::int32_t time) {
      return std::abs(std::remainder(time, period)) < 1.01;
    };
    if (whole >= 1 && std::all_of(timestamps.begin(), timestamps.end(), fits))
      return slowed == 1 ? fmt::format("{}", whole) : fmt::format("{}/1001", whole * 1000);
  }
  return std::nullopt;
}

Proposal video_proposal(const VideoSurvey& seen) {
  const bool knows_pixel = seen.pixel_bytes.numerator != 0;
  // Nearly all such video is 4:2:2, of 10 or 8 bits.
  const Ratio pixel = knows_pixel                ? seen.pixel_bytes
                      : seen.line_bytes % 5 == 0 ? Ratio{5, 2}
                                                 : Ratio{2};
  const std::uint64_t width = seen.line_bytes * pixel.denominator / pixel.numerator;
  const std::uint64_t bits = 8 * pixel.numerator / pixel.denominator;
  const std::optional<std::string> rate = find_video_rate(seen.timestamps);
  Proposal proposal{
      .method = "rfc4175",
      .keys = {fmt::format("method: {{rfc4175: {{width: {}, height: {}, line_bytes: {}{}{}}}}}",
                           width, seen.height, seen.line_bytes,
                           rate ? ", frame_rate: " + *rate : "",
                           seen.has_line_pairs ? ", line_pairs: true" : "")},
      .facts = {{"Protocol",
                 fmt::format("RFC 4175 video, {} by {}, in {} bytes a line{}", width, seen.height,
                             seen.line_bytes, rate ? ", at " + *rate + " frames a second" : "")}},
      .view = {.kind = SampleView::Kind::picture,
               .rows = seen.height / (seen.has_line_pairs ? 2 : 1)}};
  // In 4:2:2, each second value is luma.
  if (bits == 16 || bits == 20) proposal.view.stride = 2, proposal.view.first = 1;
  if (bits == 24 || bits == 30) proposal.view.stride = 3, proposal.view.first = 1;
  const bool has_ten_bits = knows_pixel && (bits == 20 || bits == 30);
  if (has_ten_bits) proposal.keys.push_back(data_types_key("uint10", "uint16"));
  if (!knows_pixel && bits == 20) proposal.view.stride = 5;
  proposal.facts.emplace_back("Samples",
                              fmt::format("{} bits a pixel; {}", bits,
                                          has_ten_bits ? "values of 10 bits" : "bytes are copied"));
  if (!knows_pixel)
    proposal.doubts.emplace_back(
        "width is a guess, since no line is cut in two. Take it from the SDP");
  if (!seen.has_marker || seen.timestamps.size() < 2)
    proposal.doubts.emplace_back("the capture may hold less than a frame, so check height");
  if (seen.is_interlaced) proposal.facts[0].second += ", interlaced";
  return proposal;
}

}  // namespace

std::vector<Proposal> propose_rfc4175(const KeptPackets& packets) {
  return propose_over_rtp(packets, [](const std::vector<RtpPacket>& rtp) {
    const VideoSurvey video = survey_video(rtp);
    return is_nearly_all(video.fitting, rtp.size()) ? std::optional(video_proposal(video))
                                                    : std::nullopt;
  });
}

}  // namespace gpuwire::detail
