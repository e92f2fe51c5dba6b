#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Puts and gets through UCX, which is loaded on first use. ucx_absent.cpp declines instead.
std::unique_ptr<Transport> make_ucx(Resources& resources);

}  // namespace gpuwire::detail
