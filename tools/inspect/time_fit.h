#pragma once

#include "inspect/axis_search.h"

namespace gpuwire::detail {

/// Empty unless the column rises in even steps. It bears jitter, loss and some disorder.
std::optional<TimeFit> fit_time(const std::vector<Column>& columns, std::size_t column);

}  // namespace gpuwire::detail
