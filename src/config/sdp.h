#pragma once

// Session descriptions (RFC 8866), which stand in for the config of an RTP or ST 2110 stream.

#include <string>
#include <string_view>

namespace gpuwire::detail {

bool is_sdp(std::string_view text);

/// A config that receives the first stream, and its second leg if it has one. Throws Error.
std::string yaml_of_sdp(std::string_view text, const std::string& name);

}  // namespace gpuwire::detail
