#include "inspect/proposal.h"

#include <fmt/core.h>

namespace gpuwire::detail {

std::string data_types_key(std::string_view input, std::string_view output, std::string_view more) {
  return fmt::format("data_types: {{input_type: {}, output_type: {}{}}}", input, output, more);
}

void add_sample_keys(Proposal& proposal, std::optional<std::uint32_t> offset,
                     std::uint32_t fields_end, std::uint32_t longest) {
  const std::uint32_t start = offset.value_or(fields_end < longest ? fields_end : 0);
  proposal.samples_offset = offset;
  proposal.keys.insert(proposal.keys.begin(),
                       {"offset_base: udp_payload",
                        fmt::format("payload_byte_offset: {}  # {}", start,
                                    offset ? "Where the bytes stop looking like a header."
                                           : "CHECK THIS: it is a guess."),
                        fmt::format("packet_size: {}", longest - start),
                        "# Bytes are copied as they are. To convert them, add something like this:",
                        "# " + data_types_key("int16", "fp32", ", endianness: network")});
  proposal.facts.emplace_back(
      "Samples",
      offset ? fmt::format("probably from byte {}, where the bytes stop looking like a header",
                           *offset)
             : "cannot tell where they begin: the bytes after the counter are too few, or as "
               "regular as a header");
  if (!offset)
    proposal.doubts.emplace_back("cannot tell where the samples begin; check payload_byte_offset");
}

}  // namespace gpuwire::detail
