#pragma once

// Turns samples at any address into one aligned 16-byte vector of output.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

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

  /// Afterwards word 0 starts with the first sample: in its low byte, or with `kMsbFirst` in its
  /// high bits.
  template <bool kMsbFirst>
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
      words_[i] = kMsbFirst ? __funnelshift_l(reverse(words_[i + 1]), reverse(words_[i]), shift_)
                            : __funnelshift_r(words_[i], words_[i + 1], shift_);
    }
  }

  __device__ std::uint32_t operator[](std::uint32_t i) const { return words_[i]; }

 private:
  static constexpr std::uint32_t kUnitWords = kBits >= 128 ? 4 : 1;
  __device__ static std::uint32_t reverse(std::uint32_t word) {
    return __byte_perm(word, 0, 0x0123);
  }

  std::uint32_t words_[round_up(kWords, kUnitWords) + kUnitWords];
  std::uint32_t shift_;
};

/// Packs the low `kBytes` of each value into a vector.
template <std::uint32_t kBytes>
__device__ uint4 pack_low(const std::uint32_t (&values)[kVectorBytes / kBytes]) {
  std::uint32_t words[4];
#pragma unroll
  for (std::uint32_t i = 0; i < 4; ++i) {
    if constexpr (kBytes == 4) {
      words[i] = values[i];
    } else if constexpr (kBytes == 2) {
      words[i] = __byte_perm(values[2 * i], values[2 * i + 1], 0x5410);
    } else {
      words[i] = __byte_perm(__byte_perm(values[4 * i], values[4 * i + 1], 0x40),
                             __byte_perm(values[4 * i + 2], values[4 * i + 3], 0x40), 0x5410);
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

/// Turns the samples of one vector, as Conversion::load() gives them, into that vector. Every
/// branch goes the same way in all threads.
template <std::uint32_t kOutputBytes>
struct Encoder {
  static constexpr std::uint32_t kSamples = kVectorBytes / kOutputBytes;
  using Samples = std::int32_t[kSamples];
  using Entry = std::conditional_t<kOutputBytes == 8, std::uint64_t, std::uint32_t>;

  __device__ static void swap_pairs(Samples& samples, const Conversion& conversion) {
    if (!conversion.swaps_pairs) return;
#pragma unroll
    for (std::uint32_t i = 0; i < kSamples; i += 2) {
      const std::int32_t first = samples[i];
      samples[i] = samples[i + 1];
      samples[i + 1] = first;
    }
  }

  /// The vector of bits_of(sample) for each.
  template <class BitsOf>
  __device__ static uint4 each(const Samples& samples, BitsOf bits_of) {
    Entry values[kSamples];
#pragma unroll
    for (std::uint32_t i = 0; i < kSamples; ++i)
      values[i] = static_cast<Entry>(bits_of(samples[i]));
    if constexpr (kOutputBytes == 8) {
      return bits_as<uint4>(ulonglong2{values[0], values[1]});
    } else {
      return pack_low<kOutputBytes>(values);
    }
  }

  __device__ static uint4 look_up(const Samples& codes, const Entry* table) {
    return each(codes, [&](std::int32_t code) { return table[code]; });
  }

  __device__ static std::int32_t saturate(std::int32_t value, const Conversion& conversion) {
    return kOutputBytes == 4 ? value : max(conversion.lowest, min(value, conversion.highest));
  }

  /// value_of(sample) needs only the rounding to the output type.
  template <class ValueOf>
  __device__ static uint4 round_floats(const Samples& samples, const Conversion& conversion,
                                       ValueOf value_of) {
    if constexpr (kOutputBytes == 4) {
      return each(samples, [&](std::int32_t sample) { return __float_as_uint(value_of(sample)); });
    } else {
      float2 pairs[4];
#pragma unroll
      for (std::uint32_t i = 0; i < 4; ++i)
        pairs[i] = {value_of(samples[2 * i]), value_of(samples[2 * i + 1])};
      const auto pack = [&](auto round) {
        return uint4{round(pairs[0]), round(pairs[1]), round(pairs[2]), round(pairs[3])};
      };
      if (conversion.output == SampleType::fp16) {
        return pack([](float2 pair) {
          return bits_as<std::uint32_t>(__half2_raw(__floats2half2_rn(pair.x, pair.y)));
        });
      }
      return pack([](float2 pair) {
        return bits_as<std::uint32_t>(__nv_bfloat162_raw(__floats2bfloat162_rn(pair.x, pair.y)));
      });
    }
  }

  /// For a conversion that is not `wide`. as_float(sample) is exact, or the one rounding.
  template <class AsFloat>
  __device__ static uint4 encode_narrow(const Samples& samples, const Conversion& conversion,
                                        AsFloat as_float) {
    const auto value_of = [&](std::int32_t sample) {
      return (as_float(sample) - conversion.narrow_offset) * conversion.narrow_scale;
    };
    if constexpr (kOutputBytes == 2 || kOutputBytes == 4) {
      if (!conversion.to_integer) return round_floats(samples, conversion, value_of);
    }
    return each(samples, [&](std::int32_t sample) {
      return saturate(__float2int_rn(value_of(sample)), conversion);
    });
  }

  /// For a conversion that is `wide`. Only `kAnyValue` inputs can give a NaN or a tiny result.
  template <bool kAnyValue, class AsDouble>
  __device__ static uint4 encode_wide(const Samples& samples, const Conversion& conversion,
                                      AsDouble as_double) {
    const auto value_of = [&](std::int32_t sample) {
      return (as_double(sample) - conversion.offset) * conversion.scale;
    };
    if constexpr (kOutputBytes == 8) {
      return each(samples, [&](std::int32_t sample) {
        const double value = value_of(sample);
        return kAnyValue && value != value ? INT64_MAX : __double_as_longlong(value);
      });
    } else {
      if constexpr (kOutputBytes != 1) {
        if (!conversion.to_integer) {
          return round_floats(samples, conversion, [&](std::int32_t sample) {
            const double value = value_of(sample);
            if (kAnyValue && value != value) return __int_as_float(INT32_MAX);
            if (kOutputBytes == 4) return static_cast<float>(value);
            return narrow_to_odd(kAnyValue ? round_if_subnormal_bf16(value) : value);
          });
        }
      }
      return each(samples, [&](std::int32_t sample) {
        const double value = value_of(sample);
        return kAnyValue && value != value ? 0 : saturate(__double2int_rn(value), conversion);
      });
    }
  }

  /// For Coding::int32.
  __device__ static uint4 encode_integers(const Samples& samples, const Conversion& conversion) {
    if constexpr (kOutputBytes != 8) {
      if (conversion.to_integer && conversion.is_identity)
        return each(samples, [&](std::int32_t sample) { return saturate(sample, conversion); });
      if (!conversion.wide) {
        return encode_narrow(samples, conversion,
                             [](std::int32_t sample) { return static_cast<float>(sample); });
      }
    }
    return encode_wide<false>(samples, conversion,
                              [](std::int32_t sample) { return static_cast<double>(sample); });
  }

  /// For fp16, fp32 and uint32.
  template <std::uint32_t kInputBits>
  __device__ static uint4 encode_others(const Samples& samples, const Conversion& conversion) {
    const bool is_float = kInputBits == 16 || conversion.coding == Coding::fp32;
    const auto as_float = [&](std::int32_t sample) {
      if (kInputBits == 16) return __half2float(__ushort_as_half(sample));
      return is_float ? __int_as_float(sample)
                      : static_cast<float>(static_cast<std::uint32_t>(sample));
    };
    if constexpr (kOutputBytes != 8) {
      if (!conversion.wide) return encode_narrow(samples, conversion, as_float);
    }
    return encode_wide<true>(samples, conversion, [&](std::int32_t sample) {
      return is_float ? as_float(sample) : static_cast<double>(static_cast<std::uint32_t>(sample));
    });
  }
};

// A codec has:
//   kSamples     the samples in a vector of output
//   kInputBits   the bits of a sample, or about as many where that is known only at run time
//   Entry        the type of the copy of Conversion::table that it needs in shared memory
//   Input        the registers that load() fills and convert() reads

struct CopyCodec {
  static constexpr std::uint32_t kInputBits = 8;
  static constexpr std::uint32_t kSamples = kVectorBytes;
  static constexpr bool kHasTable = false;
  using Entry = std::uint32_t;
  using Input = InputBits<128>;

  __device__ static std::uint32_t samples_in(std::uint32_t bytes, const Conversion&) {
    return bytes;
  }
  __device__ static std::uint32_t bit_of(std::uint32_t sample, const Conversion&) {
    return sample * 8;
  }
  __device__ static void load(Input& input, const std::byte* from, std::uint32_t sample,
                              const Conversion&) {
    input.load(from, sample * 8);
  }
  __device__ static uint4 convert(Input& input, const Conversion&, const Entry*) {
    input.align<false>();
    return {input[0], input[1], input[2], input[3]};
  }
};

/// For the common widths, whose every shift is a constant.
template <std::uint32_t kBits, std::uint32_t kOutputBytes>
struct FixedCodec {
  using Output = Encoder<kOutputBytes>;
  static constexpr std::uint32_t kInputBits = kBits;
  static constexpr std::uint32_t kSamples = Output::kSamples;
  static constexpr bool kHasTable = kBits <= Conversion::kMostTableBits;
  using Entry = typename Output::Entry;
  using Input = InputBits<kSamples * kBits>;

  __device__ static std::uint32_t samples_in(std::uint32_t bytes, const Conversion& conversion) {
    return bytes * 8 / kBits & (conversion.has_pairs ? ~1U : ~0U);
  }
  __device__ static std::uint32_t bit_of(std::uint32_t sample, const Conversion&) {
    return sample * kBits;
  }
  __device__ static void load(Input& input, const std::byte* from, std::uint32_t sample,
                              const Conversion&) {
    input.load(from, sample * kBits);
  }

  __device__ static uint4 convert(Input& input, const Conversion& conversion, const Entry* table) {
    typename Output::Samples samples;
    unpack(input, conversion, samples);
    Output::swap_pairs(samples, conversion);
    if constexpr (kHasTable) {
      return Output::look_up(samples, table);
    } else {
      if constexpr (kBits == 16 || kBits == 32) {
        if (conversion.coding != Coding::int32)
          return Output::template encode_others<kBits>(samples, conversion);
      }
      return Output::encode_integers(samples, conversion);
    }
  }

 protected:
  __device__ static void unpack(Input& input, const Conversion& conversion,
                                typename Output::Samples& samples) {
    if (kBits != 8 && conversion.msb_first) {
      extract<true>(input, samples);
    } else {
      extract<false>(input, samples);
    }
    if (!kHasTable && kBits != 32 && !conversion.is_signed) {
#pragma unroll
      for (std::int32_t& sample : samples) sample &= static_cast<std::int32_t>(~0U >> (32 - kBits));
    }
  }

 private:
  template <bool kMsbFirst>
  __device__ static void extract(Input& input, typename Output::Samples& samples) {
    input.template align<kMsbFirst>();
#pragma unroll
    for (std::uint32_t i = 0; i < kSamples; ++i) {
      const std::uint32_t word = input[i * kBits / 32];
      const std::uint32_t shift = i * kBits % 32;
      const std::uint32_t next = shift + kBits > 32 ? input[i * kBits / 32 + 1] : 0;
      // The sample, in the highest bits.
      const std::uint32_t top = shift + kBits <= 32
                                    ? word << (kMsbFirst ? shift : (32 - shift - kBits) % 32)
                                : kMsbFirst ? __funnelshift_l(next, word, shift)
                                            : __funnelshift_r(word, next, shift) << (32 - kBits);
      samples[i] = kHasTable ? static_cast<std::int32_t>(top >> (32 - kBits))
                             : static_cast<std::int32_t>(top) >> (32 - kBits);
    }
  }
};

/// For the usual conversion, of integers to floats. Without the branches for all the others, its
/// loop is short enough to keep up with an H200's memory.
template <std::uint32_t kBits, std::uint32_t kOutputBytes>
struct ToFloatCodec : FixedCodec<kBits, kOutputBytes> {
  using Base = FixedCodec<kBits, kOutputBytes>;

  static bool suits(const Conversion& conversion) {
    return conversion.coding == Coding::int32 && !conversion.to_integer && !conversion.wide &&
           !conversion.swaps_pairs;
  }

  __device__ static uint4 convert(typename Base::Input& input, const Conversion& conversion,
                                  const typename Base::Entry*) {
    typename Base::Output::Samples samples;
    Base::unpack(input, conversion, samples);
    return Base::Output::round_floats(samples, conversion, [&](std::int32_t sample) {
      return (static_cast<float>(sample) - conversion.narrow_offset) * conversion.narrow_scale;
    });
  }
};

/// For 2 or 4 bits to one byte. The whole table fits in registers, and a byte permutation looks up
/// four samples at once.
template <std::uint32_t kBits>
struct ByteTableCodec : FixedCodec<kBits, 1> {
  using Entry = std::uint8_t;

  __device__ static uint4 convert(InputBits<kVectorBytes * kBits>& input,
                                  const Conversion& conversion, const Entry* table) {
    const uint4 entries = *reinterpret_cast<const uint4*>(table);
    // With msb_first, a word of input has its samples last to first. `flip` is what turns a place
    // among four bytes of output into the place of its sample.
    const bool is_reversed = conversion.msb_first;
    is_reversed ? input.template align<true>() : input.template align<false>();
    const std::uint32_t flip = (is_reversed ? 0x3333 : 0) ^ (conversion.swaps_pairs ? 0x1111 : 0);
    const std::uint32_t early = is_reversed ? 16 : 0;  // Where a word's first half is.
    std::uint32_t words[4];
#pragma unroll
    for (std::uint32_t half = 0; half < kBits; ++half) {
      const std::uint32_t codes = input[half / 2] >> (half % 2 == 0 ? early : 16 - early);
      if constexpr (kBits == 2) {
        const std::uint32_t even = __byte_perm(entries.x, 0, codes & 0x3333);
        const std::uint32_t odd = __byte_perm(entries.x, 0, codes >> 2 & 0x3333);
        // Sample i of the half is byte i / 2 of `even` or `odd`.
        const std::uint32_t order = 0x5140 ^ (flip & 0x1111) << 2 ^ (is_reversed ? 0x3333 : 0);
        words[2 * half] = __byte_perm(even, odd, order);
        words[2 * half + 1] = __byte_perm(even, odd, order ^ 0x2222);
      } else {
        const std::uint32_t low = __byte_perm(entries.x, entries.y, codes & 0x7777);
        const std::uint32_t high = __byte_perm(entries.z, entries.w, codes & 0x7777);
        words[half] =
            __byte_perm(__byte_perm(low, high, 0x3210 | (codes & 0x8888) >> 1), 0, 0x3210 ^ flip);
      }
    }
    return {words[0], words[1], words[2], words[3]};
  }
};

/// The general unpacker: any width up to 16 bits, and block floating point. It takes four samples
/// at a time, which lie within three aligned words and within one block.
template <std::uint32_t kOutputBytes>
struct PackedCodec {
  using Output = Encoder<kOutputBytes>;
  static constexpr std::uint32_t kInputBits = 16;
  static constexpr std::uint32_t kSamples = Output::kSamples;
  static constexpr std::uint32_t kGroup = kSamples < 4 ? kSamples : 4;
  static constexpr bool kHasTable = true;
  using Entry = typename Output::Entry;

  struct Input {
    static constexpr std::uint32_t kWords = kSamples < 4 ? 2 : 3 * kSamples / 4;
    struct {
      std::uint32_t words[3];
      std::uint32_t shift;
      std::uint32_t exponent;
    } groups[kSamples / kGroup];
  };

  __device__ static std::uint32_t samples_in(std::uint32_t bytes, const Conversion& conversion) {
    return conversion.samples_in(bytes);
  }
  __device__ static std::uint32_t bit_of(std::uint32_t sample, const Conversion& conversion) {
    return conversion.bit_of(sample);
  }

  __device__ static void load(Input& input, const std::byte* from, std::uint32_t sample,
                              const Conversion& conversion) {
    const std::uint32_t skipped = reinterpret_cast<std::uintptr_t>(from) % 4;
    const auto* words = reinterpret_cast<const std::uint32_t*>(from - skipped);
#pragma unroll
    for (auto& group : input.groups) {
      std::uint32_t bit = skipped * 8 + sample * conversion.input_bits;
      if (conversion.has_exponents) {
        const std::uint32_t block = sample / kBfpBlockSamples;
        bit += 8 * block + 8;
        group.exponent =
            __ldg(reinterpret_cast<const std::uint8_t*>(from) + block * conversion.group.bytes);
      }
      group.shift = bit % 32;
      const std::uint32_t end = group.shift + kGroup * conversion.input_bits;
#pragma unroll
      for (std::uint32_t i = 0; i < 3; ++i)
        group.words[i] = i == 0 || 32 * i < end ? __ldg(words + bit / 32 + i) : 0;
      sample += kGroup;
    }
  }

  __device__ static uint4 convert(Input& input, const Conversion& conversion, const Entry* table) {
    typename Output::Samples samples;
    if (conversion.msb_first) {
      extract<true>(input, conversion.input_bits, samples);
    } else {
      extract<false>(input, conversion.input_bits, samples);
    }
    if (!conversion.is_signed) {
#pragma unroll
      for (std::int32_t& sample : samples) sample &= (1 << conversion.input_bits) - 1;
      if (conversion.low_pixel_bits != 0) {
#pragma unroll
        for (std::uint32_t i = 0; i < kSamples; ++i)
          samples[i] = conversion.join_pixel(samples[i], i % 2 == 1);
      }
    } else if (conversion.has_exponents) {
#pragma unroll
      for (std::uint32_t i = 0; i < kSamples; ++i)
        samples[i] <<= input.groups[i / kGroup].exponent & 15;
    }
    Output::swap_pairs(samples, conversion);
    if (conversion.coding == Coding::table) return Output::look_up(samples, table);
    return Output::encode_integers(samples, conversion);
  }

 private:
  template <bool kMsbFirst>
  __device__ static void extract(const Input& input, std::uint32_t bits,
                                 typename Output::Samples& samples) {
    const auto advance = [](std::uint32_t word, std::uint32_t next, std::uint32_t by) {
      return kMsbFirst ? __funnelshift_lc(next, word, by) : __funnelshift_rc(word, next, by);
    };
#pragma unroll
    for (std::uint32_t i = 0; i < kSamples; i += kGroup) {
      const auto& group = input.groups[i / kGroup];
      const auto word = [&](int at) {
        return kMsbFirst ? __byte_perm(group.words[at], 0, 0x0123) : group.words[at];
      };
      std::uint32_t pair = advance(word(0), word(1), group.shift);
#pragma unroll
      for (std::uint32_t j = 0; j < kGroup; j += 2) {
        if (j != 0) pair = advance(pair, advance(word(1), word(2), group.shift), 2 * bits);
        const std::uint32_t first = kMsbFirst ? pair : pair << (32 - bits);
        const std::uint32_t second = pair << (kMsbFirst ? bits : 32 - 2 * bits);
        samples[i + j] = static_cast<std::int32_t>(first) >> (32 - bits);
        samples[i + j + 1] = static_cast<std::int32_t>(second) >> (32 - bits);
      }
    }
  }
};

/// For words that end in padding. It reads each sample by itself.
template <std::uint32_t kOutputBytes>
struct PaddedWordCodec : PackedCodec<kOutputBytes> {
  using Output = Encoder<kOutputBytes>;

  struct Input {
    static constexpr std::uint32_t kWords = 16;  // So that a thread takes one vector at a time.
    typename Output::Samples samples;
  };

  __device__ static void load(Input& input, const std::byte* from, std::uint32_t sample,
                              const Conversion& conversion) {
#pragma unroll
    for (std::int32_t& each : input.samples) each = conversion.load(from, sample++);
  }
  __device__ static uint4 convert(Input& input, const Conversion& conversion,
                                  const typename Output::Entry* table) {
    if (conversion.coding == Coding::table) return Output::look_up(input.samples, table);
    return Output::encode_integers(input.samples, conversion);
  }
};

}  // namespace gpuwire::detail
