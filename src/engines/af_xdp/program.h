#pragma once

#include <linux/bpf.h>

#include "engines/common/patterns.h"

namespace gpuwire::detail {

/// An XDP program that hands the packets of `filter` to the socket that the map `sockets` has for
/// their queue, and leaves all others to the kernel. Throws Error.
std::vector<bpf_insn> make_xdp_program(const Filter& filter, int sockets, bool is_multi_buffer);

}  // namespace gpuwire::detail
