#pragma once

#include "inspect/analysis.h"
#include "protocols/registry.h"

namespace gpuwire::detail {

/// How to draw a stream's samples.
struct SampleView {
  enum class Kind { none, spectrum, picture };

  Kind kind = Kind::none;
  std::size_t stride = 1;  ///< Only every so many samples are drawn: one channel or component.
  std::size_t first = 0;
  double sample_rate = 0;    ///< For a spectrum; 0 if it is not known.
  std::size_t rows = 0;      ///< For a picture.
  bool of_one_slot = false;  ///< Likewise. Otherwise it is a whole batch.
};

/// One way to read a stream, as the keys of a reorder stage.
struct Proposal {
  std::string method;
  std::vector<std::string> keys;  ///< Lines of YAML.
  /// What the user is told of the stream, by topic.
  std::vector<std::pair<std::string, std::string>> facts{};
  /// What the capture leaves open, and could make the output wrong.
  std::vector<std::string> doubts{};
  std::optional<Selector> selector{};
  /// The packets of one source before its time axis wraps.
  double cycle = 1e18;
  SampleView view{};
  std::optional<std::uint32_t> samples_offset{};
};

/// `more` starts with a comma.
std::string data_types_key(std::string_view input, std::string_view output,
                           std::string_view more = "");

/// Adds the keys for a header of unknown format, which ends at `offset` or else after `fields_end`.
void add_sample_keys(Proposal& proposal, std::optional<std::uint32_t> offset,
                     std::uint32_t fields_end, std::uint32_t longest);

// Each of these gives the best first, and nothing unless the packets are of its kind.

#define GPUWIRE_DECLARE_RECOGNISER(name) \
  std::vector<Proposal> propose_##name(const KeptPackets& packets);
GPUWIRE_PROTOCOLS(GPUWIRE_DECLARE_RECOGNISER)
#undef GPUWIRE_DECLARE_RECOGNISER
std::vector<Proposal> propose_axes(const Heads& all);
Proposal propose_counter(const Analysis& analysis);

}  // namespace gpuwire::detail
