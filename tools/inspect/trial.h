#pragma once

// Runs a config's reorder stage over packets, to see what it makes of them.

#include "gpuwire/reorder.h"
#include "inspect/proposal.h"

namespace gpuwire::detail {

struct Trial {
  struct Loss {
    std::int64_t time_ns;  ///< When the batch that shows it began to arrive.
    std::uint64_t slots;
  };

  std::optional<std::string> failure;  ///< Why the config could not run.
  ReorderCounters counters;
  std::uint64_t filled = 0;
  std::uint64_t matched_bytes = 0;
  std::uint64_t gap_count = 0;
  std::vector<Loss> gaps;  ///< The first of those.
  std::vector<std::string> warnings;

  /// What the SampleView asks for, with a complex sample as two values.
  std::vector<float> samples;
  bool is_complex = false;
};

/// `config` is YAML with one interface and one stage.
Trial try_config(const std::string& config, const SampleView& view, const KeptPackets& packets);
/// Likewise over a whole capture.
Trial try_config(const std::string& config, const SampleView& view, const std::string& capture);

}  // namespace gpuwire::detail
