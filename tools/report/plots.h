#pragma once

#include "report/chart.h"
#include "report/result_file.h"

namespace gpuwire::detail {

using Runs = std::vector<const ResultFile*>;

/// What can be drawn of runs of one command, overlaid.
std::vector<Chart> charts_of(const Runs& runs);

}  // namespace gpuwire::detail
