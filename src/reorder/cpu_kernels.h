#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/export.h"
#include "reorder/conversion.h"

namespace gpuwire::detail {

/// Converts or copies samples with the best vector instructions of this processor.
class GPUWIRE_TOOLS_API CpuConverter {
 public:
  /// What the kernels work out once for a conversion.
  struct Tables {
    std::array<std::uint8_t, 32> bytes_of_word{};
    std::array<std::int32_t, 8> shift_of_word{};
    std::size_t bytes_per_entry = 0;  ///< Of output_of_byte; 0 if that is not used.
    alignas(64) std::array<std::byte, std::size_t{256} * 64> output_of_byte{};
  };
  using Kernel = void (*)(const Tables&, const Conversion&, const std::byte* from,
                          std::uint32_t count, std::byte* to, bool bypass_cache);

  /// It copies until set() is called.
  CpuConverter();
  void set(const Conversion& conversion);

  /// Moves `count` samples, reading and writing nothing beyond them. With `bypass_cache` the stores
  /// may be non-temporal, and need finish_cpu_stores() before another thread reads them.
  void move(const std::byte* from, std::uint32_t count, std::byte* to, bool bypass_cache) const {
    kernel_(tables_, conversion_, from, count, to, bypass_cache);
  }

 private:
  Kernel kernel_;
  Conversion conversion_;
  Tables tables_;
};

/// The name of those instructions.
GPUWIRE_TOOLS_API std::string_view cpu_kernel_target();
void finish_cpu_stores();
/// For benchmarks. It does nothing on processors other than x86.
GPUWIRE_TOOLS_API void evict_from_cache(std::span<const std::byte> bytes);

}  // namespace gpuwire::detail
