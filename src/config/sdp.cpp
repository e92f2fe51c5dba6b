#include "config/sdp.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <vector>

#include "base/text.h"
#include "config/numbers.h"
#include "gpuwire/error.h"
#include "net/address.h"

namespace gpuwire::detail {
namespace {

using SdpWords = std::vector<std::string>;

/// The session's own lines, or those of one of its streams, by names such as "c" and "a=mid".
using SdpSection = std::multimap<std::string, SdpWords>;

SdpWords sdp_words(std::string line) {
  std::ranges::replace(line, ';', ' ');
  std::istringstream in(line);
  SdpWords words;
  for (std::string word; in >> word;) words.push_back(word);
  return words;
}

class SdpReader {
 public:
  SdpReader(std::string_view text, std::string name) : name_(std::move(name)) {
    for (const std::string_view padded : split(text, '\n')) {
      const std::string_view line = trim(padded);
      if (line.starts_with("m=")) sections_.emplace_back();
      const std::size_t end = line.find(line.starts_with("a=") ? ':' : '=');
      if (end != std::string_view::npos)
        sections_.back().emplace(line.substr(0, end), sdp_words(std::string(line.substr(end + 1))));
    }
    if (sections_.size() == 1) throw fault("has no stream", "It needs an m= line.");
  }

  std::string to_yaml() const {
    const SdpSection& first = sections_[1];
    const SdpSection* const second = second_leg();
    return fmt::format(
        "gpuwire:\n  cfg:\n    interfaces:\n    - name: primary\n      socket_config: {}\n"
        "      rx:\n        reorder_configs:\n        - {{{}{}}}\n{}",
        socket_of(first), stage_of(first),
        second != nullptr ? ", other_interfaces: [secondary]" : "",
        second != nullptr
            ? "    - name: secondary\n      socket_config: " + socket_of(*second) + "\n"
            : "");
  }

 private:
  Error fault(const std::string& problem, const std::string& advice) const {
    return {Layer::config, fmt::format("{}: this SDP file {}", name_, problem), advice};
  }

  /// The stream's own line, or else the session's. It has at least `count` words.
  SdpWords line_of(const SdpSection& stream, const std::string& key, std::size_t count) const {
    for (const SdpSection* section : {&stream, sections_.data()}) {
      const auto found = section->lower_bound(key);
      if (found != section->end() && found->first == key && found->second.size() >= count)
        return found->second;
    }
    return {};
  }

  /// A line about the stream's first payload type, without that number.
  SdpWords format_line_of(const SdpSection& stream, const std::string& key) const {
    const std::string type = line_of(stream, "m", 4).at(3);
    for (const auto& [name, words] : stream) {
      if (name == key && words.size() > 1 && words[0] == type)
        return {words.begin() + 1, words.end()};
    }
    return {};
  }

  std::uint32_t number_in(std::string_view text, const std::string& what) const {
    const std::uint64_t number = parse_unsigned(text.substr(0, text.find('/'))).value_or(0);
    if (number != 0 && number <= UINT16_MAX) return static_cast<std::uint32_t>(number);
    throw fault(fmt::format("gives no {} from 1 to 65535", what),
                "Ask the sender for a complete one.");
  }

  std::string host_in(const std::string& text) const {
    const std::string host = text.substr(0, text.find('/'));
    if (!is_host(host))
      throw fault(fmt::format("has '{}' for an address", host),
                  "Correct its c= or a=source-filter line.");
    return host.find(':') != std::string::npos ? "[" + host + "]" : host;
  }

  const SdpSection* second_leg() const {
    const SdpWords group = line_of(sections_[0], "a=group", 3);
    const auto is_listed = [&](const SdpSection& stream) {
      const SdpWords id = line_of(stream, "a=mid", 1);
      return !id.empty() && std::count(group.begin() + 1, group.end(), id[0]) != 0;
    };
    if (group.empty() || group[0] != "DUP" || !is_listed(sections_[1])) return nullptr;
    const auto found = std::find_if(sections_.begin() + 2, sections_.end(), is_listed);
    return found != sections_.end() ? &*found : nullptr;
  }

  std::string socket_of(const SdpSection& stream) const {
    const SdpWords media = line_of(stream, "m", 4);
    const SdpWords connection = line_of(stream, "c", 3);
    if (media.empty() || (media[2] != "RTP/AVP" && media[2] != "RTP/AVPF"))
      throw fault("describes no plain RTP stream",
                  "Its m= line must be like `m=audio 5004 RTP/AVP 97`.");
    if (connection.empty()) throw fault("gives no address", "It needs a c= line.");
    const SdpWords filter = line_of(stream, "a=source-filter", 5);
    if (!filter.empty() && (filter[0] != "incl" || filter.size() > 5))
      throw fault("has a source filter that does not name one sender",
                  "Keep one `incl` source, or remove the line.");
    return fmt::format(
        R"({{mode: server, local_addr: "udp://{}:{}"{}}})", host_in(connection[2]),
        number_in(media[1], "port"),
        filter.empty() ? "" : fmt::format(R"(, remote_addr: "udp://{}")", host_in(filter[4])));
  }

  std::string stage_of(const SdpSection& stream) const {
    socket_of(stream);  // It checks the m= line.
    const std::string type = line_of(stream, "m", 4).at(3);
    const SdpWords map = format_line_of(stream, "a=rtpmap");
    const std::string encoding = !map.empty() ? lower_case(map[0].substr(0, map[0].find('/')))
                                 : type == "10" || type == "11" ? "l16"
                                                                : "";
    std::string send = fmt::format("send: {{payload_type: {}", parse_unsigned(type).value_or(96));
    if (encoding == "raw") return video_stage_of(stream, send);
    // The name, the clock's rate, and perhaps the channels.
    const std::string format = !map.empty() ? map[0] : encoding == "l16" ? "L16/44100" : "";
    const std::vector<std::string_view> parts = split(format, '/');
    const std::uint64_t rate = parts.size() > 1 ? parse_unsigned(parts[1]).value_or(0) : 0;
    const std::uint64_t channels =
        parts.size() > 2 ? parse_unsigned(parts[2]).value_or(1) : 1 + (type == "10" ? 1 : 0);
    if (encoding != "l16" && encoding != "l24") return "method: rtp, " + send + "}";
    if (rate != 0) send += fmt::format(", sample_rate: {}, channels: {}", rate, channels);
    return fmt::format("method: rtp, data_types: {{input_type: {}, output_type: {}}}, {}}}",
                       encoding == "l16" ? "int16" : "int24", encoding == "l16" ? "int16" : "int32",
                       send);
  }

  std::string video_stage_of(const SdpSection& stream, const std::string& send) const {
    std::map<std::string, std::string> keys;
    for (const std::string& word : format_line_of(stream, "a=fmtp")) {
      if (const std::size_t at = word.find('='); at != std::string::npos)
        keys[lower_case(word.substr(0, at))] = word.substr(at + 1);
    }
    const std::string& sampling = keys["sampling"];
    const bool has_line_pairs = sampling.ends_with("4:2:0");
    // For two pixels of a line, or with 4:2:0 of each of two lines.
    const std::map<std::string, std::uint32_t> values_by_sampling{
        {"4:4:4", 6}, {"4:2:2", 4}, {"4:2:0", 6}, {"4:1:1", 3}, {"RGB", 6},
        {"BGR", 6},   {"XYZ", 6},   {"RGBA", 8},  {"BGRA", 8},  {"KEY", 2}};
    const auto values = values_by_sampling.find(sampling.substr(sampling.rfind('-') + 1));
    if (values == values_by_sampling.end())
      throw fault(fmt::format("has video with sampling '{}'", sampling),
                  "Write a config with method rfc4175, and give its line_bytes.");
    const bool is_float = keys["depth"] == "16f";
    const std::uint32_t depth = is_float ? 16 : number_in(keys["depth"], "depth");
    const std::uint32_t width = number_in(keys["width"], "width");
    const std::uint64_t twice_the_bits = std::uint64_t{width} * values->second * depth;
    if (twice_the_bits % 16 != 0 || depth < 8 || depth > 16)
      throw fault("has video whose lines are not whole bytes of 8 to 16 bits a value",
                  "Write a config with method rfc4175, and give its line_bytes.");
    const std::optional<Ratio> rate = parse_ratio(keys["exactframerate"]);
    return fmt::format(
        "method: {{rfc4175: {{width: {}, height: {}, line_bytes: {}, line_pairs: {}{}}}}}, "
        "data_types: {{input_type: {}, output_type: {}}}, {}, sampling: {:?}}}",
        width, number_in(keys["height"], "height"), twice_the_bits / 16, has_line_pairs,
        rate ? ", frame_rate: " + format_ratio(*rate) : "",
        is_float ? "fp16" : fmt::format("uint{}", depth),
        is_float     ? "fp16"
        : depth == 8 ? "uint8"
                     : "uint16",
        send, sampling);
  }

  std::string name_;
  std::vector<SdpSection> sections_{1};  ///< The session's comes first.
};

}  // namespace

bool is_sdp(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start != std::string_view::npos && text.substr(start).starts_with("v=0");
}

std::string yaml_of_sdp(std::string_view text, const std::string& name) {
  return SdpReader(text, name).to_yaml();
}

}  // namespace gpuwire::detail
