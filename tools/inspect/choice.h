#pragma once

// Picks the best way to read a flow, by trying each on the flow's first packets.

#include "inspect/config_text.h"
#include "inspect/trial.h"

namespace gpuwire::detail {

struct Choice {
  FlowGroup group;
  Proposal proposal;
  std::string config;
  Trial trial;

  /// Whether the trial has had every packet of the group.
  bool is_tried_on_all() const;
  /// The proposal's, and those that the trial raises.
  std::vector<std::string> doubts() const;
};

Heads heads_of(const FlowGroup& group);

/// `analysis` is that of the flow alone. With `may_join`, the choice may take in other flows to the
/// same destination, such as the other antennas of an array. Empty if nothing places the packets.
std::optional<Choice> choose_reading(const SurveyedFlow& flow,
                                     const std::optional<Analysis>& analysis,
                                     const std::vector<SurveyedFlow>& all, bool may_join);

}  // namespace gpuwire::detail
