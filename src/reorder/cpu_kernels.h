#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "reorder/conversion.h"

namespace gpuwire::detail {

/// Converts or copies `count` samples, reading and writing nothing beyond them. With `bypass_cache`
/// the stores may be non-temporal, and need finish_cpu_stores() before another thread reads them.
using CpuKernel = void (*)(const Conversion& conversion, const std::byte* from, std::uint32_t count,
                           std::byte* to, bool bypass_cache);

/// The kernel for the best vector instructions of this processor.
CpuKernel cpu_kernel();
/// The name of those instructions.
std::string_view cpu_kernel_target();
void finish_cpu_stores();

}  // namespace gpuwire::detail
