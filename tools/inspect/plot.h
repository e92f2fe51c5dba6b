#pragma once

#include "inspect/choice.h"

namespace gpuwire::detail {

/// A page of HTML with a flow's arrivals. With a choice, it also has the gaps and the samples.
std::string plot_flow(const SurveyedFlow& flow, const Choice* choice);

}  // namespace gpuwire::detail
