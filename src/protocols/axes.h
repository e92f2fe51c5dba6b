#pragma once

#include "protocols/protocol.h"

namespace gpuwire::detail {

inline constexpr RejectReason kTimeTooLarge{
    &ReorderCounters::malformed,
    "were malformed: their value on the time axis is at or above its modulus. Check that axis"};

/// `method.axes`, whose values are sums of bit fields.
std::unique_ptr<Protocol> make_axes_protocol(const Protocol::Context& context);

}  // namespace gpuwire::detail
