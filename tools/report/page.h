#pragma once

#include "report/result_file.h"

namespace gpuwire::detail {

/// A whole HTML document, which has no script and refers to nothing else.
std::string make_page(const std::vector<ResultFile>& files);

}  // namespace gpuwire::detail
