// Highway compiles this file once for each instruction set.
//
// A conversion takes two passes over a block that stays in the L1 cache: decode to int32, then
// encode. That needs one loop for each type rather than one for each pair.

#include "reorder/cpu_kernels.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reorder/cpu_kernels.cpp"
#include <hwy/foreach_target.h>
// highway.h has to follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuwire::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kLine = 64;
/// Usually reaches into the packets that come next. The processor's own prefetching stops at pages.
constexpr std::size_t kReadAhead = 4096;
constexpr std::uint32_t kBlock = 256;  // Samples. Even, so that blocks start on whole bytes.

using Ints = hn::CappedTag<std::int32_t, 16>;
using Floats = hn::Rebind<float, Ints>;
using Words = hn::Rebind<std::uint32_t, Ints>;
using Shorts = hn::Rebind<std::uint16_t, Ints>;
using Doubles = hn::CappedTag<double, 8>;

template <class T>
const T* as(const void* address) {
  return static_cast<const T*>(address);
}

void copy_past_cache(const std::byte* from, std::size_t bytes, std::byte* to) {
  const hn::CappedTag<std::uint8_t, kLine> d;
  // A line that is only partly written past the cache is slow, so the ends go through it.
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  if (at != 0) std::memcpy(to, from, at);
  for (; at + kLine <= bytes; at += kLine) {
    __builtin_prefetch(from + at + kReadAhead, 0, 2);
    for (std::size_t i = at; i < at + kLine; i += Lanes(d)) {
      Stream(LoadU(d, as<std::uint8_t>(from + i)), d, reinterpret_cast<std::uint8_t*>(to + i));
    }
  }
  if (at != bytes) std::memcpy(to + at, from + at, bytes - at);
}

// Each decoder does whole vectors only, and returns how many samples that was.

template <class T>
std::uint32_t widen(const void* from, std::uint32_t count, std::int32_t* to) {
  const Ints d;
  std::uint32_t i = 0;
  for (; i + Lanes(d) <= count; i += Lanes(d)) {
    StoreU(PromoteTo(d, LoadU(hn::Rebind<T, Ints>(), as<T>(from) + i)), d, to + i);
  }
  return i;
}

#if HWY_TARGET != HWY_SCALAR
using Bytes = hn::FixedTag<std::uint8_t, 16>;
using ByteOrderTable = std::uint8_t[16];

/// Rearranges each `step` bytes into 16, and returns how many times it did.
std::uint32_t shuffle(const std::byte* from, std::uint32_t bytes, std::uint32_t step,
                      const ByteOrderTable& order, void* to) {
  const Bytes d;
  const auto indices = LoadU(d, order);
  std::size_t done = 0;
  for (; done * step + 16 <= bytes; ++done) {
    StoreU(TableLookupBytes(LoadU(d, as<std::uint8_t>(from + done * step)), indices), d,
           static_cast<std::uint8_t*>(to) + done * 16);
  }
  return static_cast<std::uint32_t>(done);
}

std::uint32_t decode_int4(const std::byte* from, std::uint32_t count, std::int32_t* to) {
  const hn::FixedTag<std::int8_t, 16> d;
  alignas(kLine) std::int8_t unpacked[kBlock];
  std::uint32_t i = 0;
  for (; i + 32 <= count; i += 32) {
    const auto packed = LoadU(d, as<std::int8_t>(from + i / 2));
    const auto high = hn::ShiftRight<4>(packed);
    const auto low = hn::ShiftRight<4>(hn::ShiftLeft<4>(packed));
    Store(InterleaveLower(d, high, low), d, unpacked + i);
    Store(InterleaveUpper(d, high, low), d, unpacked + i + 16);
  }
  return widen<std::int8_t>(unpacked, i, to);
}

std::uint32_t decode_int12(const std::byte* from, std::uint32_t count, std::uint32_t readable,
                           std::int32_t* to) {
  static constexpr ByteOrderTable kPairs = {1, 0, 2, 1, 4, 3, 5, 4, 7, 6, 8, 7, 10, 9, 11, 10};
  alignas(kLine) std::int16_t unpacked[kBlock];
  const std::uint32_t done =
      8 * shuffle(from, std::min(readable, count / 8 * 12 + 4), 12, kPairs, unpacked);
  const hn::FixedTag<std::int16_t, 8> d;
  for (std::uint32_t i = 0; i < done; i += 8) {
    const auto pairs = Load(d, unpacked + i);
    Store(hn::ShiftRight<4>(OddEven(hn::ShiftLeft<4>(pairs), pairs)), d, unpacked + i);
  }
  return widen<std::int16_t>(unpacked, done, to);
}

std::uint32_t decode_shuffled(const Conversion& conversion, const std::byte* from,
                              std::uint32_t count, std::uint32_t readable, std::int32_t* to) {
  static constexpr ByteOrderTable kSwap16 = {1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14};
  static constexpr ByteOrderTable kSwap32 = {3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12};
  if (conversion.input == SampleType::int4) return decode_int4(from, count, to);
  if (conversion.input == SampleType::int12) return decode_int12(from, count, readable, to);
  if (conversion.input == SampleType::int32) return 4 * shuffle(from, count * 4, 16, kSwap32, to);
  alignas(kLine) std::int16_t swapped[kBlock];
  return widen<std::int16_t>(swapped, 8 * shuffle(from, count * 2, 16, kSwap16, swapped), to);
}
#else
std::uint32_t decode_shuffled(const Conversion&, const std::byte*, std::uint32_t, std::uint32_t,
                              std::int32_t*) {
  return 0;  // This target has no shuffles, so the caller does every sample.
}
#endif

/// `readable` is how many bytes the packet has from `from` on.
void decode(const Conversion& conversion, const std::byte* from, std::uint32_t count,
            std::uint32_t readable, std::int32_t* to) {
  std::uint32_t i = count;
  if (conversion.input == SampleType::int8) {
    i = widen<std::int8_t>(from, count, to);
  } else if (conversion.input == SampleType::uint8) {
    i = widen<std::uint8_t>(from, count, to);
  } else if (conversion.input == SampleType::int16 && !conversion.big_endian) {
    i = widen<std::int16_t>(from, count, to);
  } else if (conversion.input == SampleType::int32 && !conversion.big_endian) {
    std::memcpy(to, from, count * sizeof(std::int32_t));
  } else {
    i = decode_shuffled(conversion, from, count, readable, to);
  }
  for (; i < count; ++i) to[i] = conversion.load(from, i);
}

// Highway's own demotions truncate on some targets, so these follow to_bf16 and to_fp16.

hn::Vec<Shorts> low_halves(hn::Vec<Words> words) {
  return DemoteTo(Shorts(), BitCast(Ints(), words));
}

hn::Vec<Shorts> round_to_bf16(hn::Vec<Floats> values) {
  const Words d;
  const auto bits = BitCast(d, values);
  const auto odd = And(hn::ShiftRight<16>(bits), Set(d, 1));
  return low_halves(hn::ShiftRight<16>(Add(Add(bits, Set(d, 0x7fff)), odd)));
}

hn::Vec<Shorts> round_to_fp16(hn::Vec<Floats> values) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  return BitCast(Shorts(), DemoteTo(hn::Rebind<hwy::float16_t, Ints>(), values));
#else
  const Words d;
  const auto magnitude = BitCast(d, Abs(values));
  const auto odd = And(hn::ShiftRight<13>(magnitude), Set(d, 1));
  const auto normal = hn::ShiftRight<13>(Add(Add(magnitude, Set(d, 0xfff - kHalfRebias)), odd));
  const auto tiny = Sub(BitCast(d, Add(Abs(values), Set(Floats(), 0.5F))), Set(d, kOneHalf));
  const auto half = IfThenElse(Lt(magnitude, Set(d, kSmallestNormalHalf)), tiny, normal);
  const auto sign = And(hn::ShiftRight<16>(BitCast(d, values)), Set(d, 0x8000));
  return low_halves(Or(Min(half, Set(d, kHalfInfinity)), sign));
#endif
}

/// Stores make(i) for each whole vector of `d`, and returns how many samples that was.
template <class D, class Make>
HWY_INLINE std::uint32_t emit(D d, std::uint32_t count, void* to, bool bypass_cache, Make make) {
  auto* out = static_cast<hn::TFromD<D>*>(to);
  std::uint32_t i = 0;
  if constexpr (MaxLanes(D()) * sizeof(*out) >= 16) {
    for (; bypass_cache && i + Lanes(d) <= count; i += Lanes(d)) Stream(make(i), d, out + i);
  }
  for (; i + Lanes(d) <= count; i += Lanes(d)) StoreU(make(i), d, out + i);
  return i;
}

template <class Source>
HWY_INLINE std::uint32_t encode_floats(SampleType type, std::uint32_t count, std::byte* to,
                                       bool bypass_cache, Source source) {
  if (type == SampleType::fp32) return emit(Floats(), count, to, bypass_cache, source);
  if (type == SampleType::fp16) {
    return emit(Shorts(), count, to, bypass_cache,
                [&](std::uint32_t i) HWY_ATTR { return round_to_fp16(source(i)); });
  }
  return emit(Shorts(), count, to, bypass_cache,
              [&](std::uint32_t i) HWY_ATTR { return round_to_bf16(source(i)); });
}

std::uint32_t encode_wide(const Conversion& conversion, const std::int32_t* from,
                          std::uint32_t count, std::byte* to, bool bypass_cache) {
#if HWY_HAVE_FLOAT64
  const Doubles d;
  const hn::Rebind<std::int32_t, Doubles> ints;
  const hn::Rebind<float, Doubles> floats;
  const hn::RebindToUnsigned<Doubles> words;
  const double scale = conversion.scale;
  const auto product = [&](std::uint32_t i) HWY_ATTR {
    return Mul(PromoteTo(d, LoadU(ints, from + i)), Set(d, scale));
  };
  if (conversion.output == SampleType::fp64) return emit(d, count, to, bypass_cache, product);
  if (conversion.output == SampleType::int32) {
    return emit(ints, count, to, bypass_cache, [&](std::uint32_t i) HWY_ATTR {
      return DemoteTo(ints, Round(Min(Max(product(i), Set(d, INT32_MIN)), Set(d, INT32_MAX))));
    });
  }
  // As narrow_to_odd; with no bits to fold away, fp32 is rounded to nearest.
  const std::uint64_t folded = conversion.output == SampleType::fp32 ? 0 : kBeyondFloat;
  alignas(kLine) float narrowed[kBlock];
  count = emit(floats, count, narrowed, false, [&](std::uint32_t i) HWY_ATTR {
    const auto beyond = Set(words, folded);
    const auto bits = BitCast(words, product(i));
    return DemoteTo(floats, BitCast(d, AndNot(beyond, Or(bits, Add(And(bits, beyond), beyond)))));
  });
  return encode_floats(conversion.output, count, to, bypass_cache,
                       [&](std::uint32_t i) HWY_ATTR { return LoadU(Floats(), narrowed + i); });
#else
  return 0;
#endif
}

void encode(const Conversion& conversion, const std::int32_t* from, std::uint32_t count,
            std::byte* to, bool bypass_cache) {
  const auto sample = [&](std::uint32_t i) HWY_ATTR { return LoadU(Ints(), from + i); };
  const float scale = conversion.narrow_scale;
  std::uint32_t i = 0;
  if (conversion.wide) {
    i = encode_wide(conversion, from, count, to, bypass_cache);
  } else if (conversion.output == SampleType::int32) {
    i = emit(Ints(), count, to, bypass_cache, sample);
  } else {
    i = encode_floats(conversion.output, count, to, bypass_cache, [&](std::uint32_t at) HWY_ATTR {
      return Mul(ConvertTo(Floats(), sample(at)), Set(Floats(), scale));
    });
  }
  for (; i < count; ++i) {
    const std::uint64_t bits = conversion.encode(from[i]);
    std::memcpy(to + std::size_t{i} * conversion.output_bytes, &bits, conversion.output_bytes);
  }
}

void move_samples(const Conversion& conversion, const std::byte* from, std::uint32_t count,
                  std::byte* to, bool bypass_cache) {
  if (!conversion.converts) {
    if (bypass_cache) {
      copy_past_cache(from, count, to);
    } else {
      std::memcpy(to, from, count);
    }
    return;
  }
  bypass_cache = bypass_cache && reinterpret_cast<std::uintptr_t>(to) % kLine == 0;
  const std::uint32_t bytes = ceil_div(count * conversion.input_bits, 8U);
  alignas(kLine) std::int32_t block[kBlock];
  for (std::uint32_t first = 0; first < count; first += kBlock) {
    const std::uint32_t samples = std::min(kBlock, count - first);
    const std::uint32_t offset = first * conversion.input_bits / 8;
    for (std::size_t at = 0; at < samples * conversion.input_bits / 8; at += kLine) {
      __builtin_prefetch(from + offset + at + kReadAhead, 0, 2);
    }
    decode(conversion, from + offset, samples, bytes - offset, block);
    encode(conversion, block, samples, to + std::size_t{first} * conversion.output_bytes,
           bypass_cache);
  }
}

}  // namespace

CpuKernel target_kernel() {
  return move_samples;
}

const char* target_name() {
  return hwy::TargetName(HWY_TARGET);
}

}  // namespace gpuwire::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuwire::detail {

HWY_EXPORT(target_kernel);
HWY_EXPORT(target_name);

CpuKernel cpu_kernel() {
  return HWY_DYNAMIC_DISPATCH(target_kernel)();
}

std::string_view cpu_kernel_target() {
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

void finish_cpu_stores() {
  hwy::FlushStream();
}

}  // namespace gpuwire::detail
#endif
