#pragma once

// Turns samples at any address into one aligned 16-byte vector of output.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "reorder/conversion.h"

namespace gpuwire::detail {

constexpr std::uint32_t kVectorBytes = 16;

/// `kBits` of input from any bit address, by aligned loads that each hold at least one wanted byte.
/// Loading and aligning are apart, so that a thread can have several loads in flight.
template <std::uint32_t kBits>
class InputBits {
 public:
  static constexpr std::uint32_t kWords = ceil_div(kBits, 32U);

  __device__ void load(const std::byte* base, std::uint32_t bit) {
    const std::byte* at = base + bit / 8;
    const std::uint32_t skipped = reinterpret_cast<std::uintptr_t>(at) % (kUnitWords * 4);
    at -= skipped;
    shift_ = skipped * 8 + bit % 8;
#pragma unroll
    for (std::uint32_t i = 0; i < kWords + kUnitWords; i += kUnitWords) {
      const bool wanted = i * 32 < kBits || i * 32 < shift_ + kBits;
      if constexpr (kUnitWords == 4) {
        const uint4 unit = wanted ? __ldg(reinterpret_cast<const uint4*>(at) + i / 4) : uint4{};
        words_[i] = unit.x;
        words_[i + 1] = unit.y;
        words_[i + 2] = unit.z;
        words_[i + 3] = unit.w;
      } else {
        words_[i] = wanted ? __ldg(reinterpret_cast<const std::uint32_t*>(at) + i) : 0;
      }
    }
  }

  /// Afterwards word 0 starts with the first sample: in its low byte, or for `kPacked` samples,
  /// which run from the most significant bit, in its high bits.
  template <bool kPacked>
  __device__ void align() {
    if constexpr (kUnitWords == 4) {
      // Selections rather than an index, which would put the words in local memory.
#pragma unroll
      for (std::uint32_t i = 0; i < kWords + 2; ++i) {
        words_[i] = (shift_ & 64) != 0 ? words_[i + 2] : words_[i];
      }
#pragma unroll
      for (std::uint32_t i = 0; i < kWords + 1; ++i) {
        words_[i] = (shift_ & 32) != 0 ? words_[i + 1] : words_[i];
      }
    }
#pragma unroll
    for (std::uint32_t i = 0; i < kWords; ++i) {
      words_[i] = kPacked ? __funnelshift_l(reverse(words_[i + 1]), reverse(words_[i]), shift_)
                          : __funnelshift_r(words_[i], words_[i + 1], shift_);
    }
  }

  __device__ std::uint32_t operator[](std::uint32_t i) const { return words_[i]; }

 private:
  static constexpr std::uint32_t kUnitWords = kBits >= 128 ? 4 : 1;
  __device__ static std::uint32_t reverse(std::uint32_t word) {
    return __byte_perm(word, 0, 0x0123);
  }

  std::uint32_t words_[kWords + kUnitWords];
  std::uint32_t shift_;
};

struct CopyCodec {
  static constexpr std::uint32_t kInputBits = 8;
  static constexpr std::uint32_t kSamples = kVectorBytes;
  using Input = InputBits<128>;

  __device__ static uint4 convert(Input& input, const Conversion& /*conversion*/) {
    input.align<false>();
    return {input[0], input[1], input[2], input[3]};
  }
};

template <SampleType kFrom, SampleType kTo>
struct ConvertCodec {
  static constexpr std::uint32_t kInputBits = bits_of(kFrom);
  static constexpr std::uint32_t kSamples = kVectorBytes * 8 / bits_of(kTo);
  using Input = InputBits<kSamples * kInputBits>;

  __device__ static uint4 convert(Input& input, const Conversion& conversion) {
    input.template align<kInputBits % 8 != 0>();
    std::int32_t samples[kSamples];
#pragma unroll
    for (std::uint32_t i = 0; i < kSamples; ++i) {
      samples[i] = extract(input, i * kInputBits, conversion.big_endian);
    }
    return encode(samples, conversion);
  }

 private:
  __device__ static std::int32_t extract(const Input& input, std::uint32_t bit, bool big_endian) {
    const std::uint32_t word = input[bit / 32];
    const std::uint32_t shift = bit % 32;
    if constexpr (kFrom == SampleType::uint8) {
      return static_cast<std::uint8_t>(word >> shift);
    } else if constexpr (kFrom == SampleType::int8) {
      return static_cast<std::int8_t>(word >> shift);
    } else if constexpr (kFrom == SampleType::int16) {
      return static_cast<std::int16_t>(__byte_perm(word, 0, big_endian ? 0x2301 : 0x3210) >> shift);
    } else if constexpr (kFrom == SampleType::int32) {
      return static_cast<std::int32_t>(__byte_perm(word, 0, big_endian ? 0x0123 : 0x3210));
    } else {
      const std::uint32_t top = shift + kInputBits <= 32
                                    ? word << shift
                                    : __funnelshift_l(input[bit / 32 + 1], word, shift);
      return static_cast<std::int32_t>(top) >> (32 - kInputBits);
    }
  }

  __device__ static std::uint32_t pack(float low, float high) {
    if constexpr (kTo == SampleType::fp16) {
      return bits_as<std::uint32_t>(__half2_raw(__floats2half2_rn(low, high)));
    } else {
      return bits_as<std::uint32_t>(__nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
    }
  }

  __device__ static uint4 encode(std::int32_t (&samples)[kSamples], const Conversion& conversion) {
    const double scale = conversion.scale;
    if constexpr (kTo == SampleType::fp64) {
      return bits_as<uint4>(double2{samples[0] * scale, samples[1] * scale});
    } else if constexpr (kTo == SampleType::int32) {
      if (conversion.wide) {
#pragma unroll
        for (std::int32_t& sample : samples) sample = __double2int_rn(sample * scale);
      }
      return bits_as<uint4>(int4{samples[0], samples[1], samples[2], samples[3]});
    } else {
      float values[kSamples];
      if (conversion.wide) {
#pragma unroll
        for (std::uint32_t i = 0; i < kSamples; ++i) {
          const double value = samples[i] * scale;
          values[i] = kTo == SampleType::fp32 ? static_cast<float>(value) : narrow_to_odd(value);
        }
      } else {
#pragma unroll
        for (std::uint32_t i = 0; i < kSamples; ++i) {
          values[i] = static_cast<float>(samples[i]) * conversion.narrow_scale;
        }
      }
      if constexpr (kTo == SampleType::fp32) {
        return bits_as<uint4>(float4{values[0], values[1], values[2], values[3]});
      } else {
        return {pack(values[0], values[1]), pack(values[2], values[3]), pack(values[4], values[5]),
                pack(values[6], values[7])};
      }
    }
  }
};

}  // namespace gpuwire::detail
