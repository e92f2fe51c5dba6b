#pragma once

#include "inspect/proposal.h"

namespace gpuwire::detail {

/// Some flows of a capture, all UDP to one destination.
using FlowGroup = std::vector<const SurveyedFlow*>;

/// A whole config. Its flow matches `group`, and none of the others in `all`.
std::string config_for(const FlowGroup& group, const Proposal& proposal,
                       const std::vector<SurveyedFlow>& all);

}  // namespace gpuwire::detail
