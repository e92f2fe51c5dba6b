#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// One host, with GPU memory on either side or both: the initiator maps the target's memory, and
/// its GPU copies.
std::unique_ptr<Transport> make_cuda_ipc(Resources& resources);

}  // namespace gpuwire::detail
