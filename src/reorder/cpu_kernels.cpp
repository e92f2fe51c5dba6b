// Highway compiles this file once for each instruction set.
//
// A conversion takes two passes over a block that stays in the L1 cache: decode to int32, then
// encode. That needs one loop for each type rather than one for each pair. The most usual pairs,
// from 8 or 16 bits to a float, take one pass. Types of 1, 2 or 4 bits are looked up a byte at a
// time.

#include "reorder/cpu_kernels.h"

#include <algorithm>
#include <cstring>

// Arm uses NEON. These kernels need vectors whose type is a class, and SVE's are not.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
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
/// Samples. Blocks then start on whole bytes and exponents, and end on whole lines of output.
constexpr std::uint32_t kBlock = 384;

using Ints = hn::CappedTag<std::int32_t, 16>;
using Floats = hn::Rebind<float, Ints>;
using Words = hn::Rebind<std::uint32_t, Ints>;
using Shorts = hn::Rebind<std::uint16_t, Ints>;
using Doubles = hn::CappedTag<double, 8>;

template <class T>
const T* as(const void* address) {
  return static_cast<const T*>(address);
}

template <bool kReadsAhead>
void copy_past_cache(const std::byte* from, std::size_t bytes, std::byte* to) {
  const hn::CappedTag<std::uint8_t, kLine> d;
  // A line that is only partly written past the cache is slow, so the ends go through it.
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  if (at != 0) std::memcpy(to, from, at);
  for (; at + kLine <= bytes; at += kLine) {
    if (kReadsAhead) __builtin_prefetch(from + at + kReadAhead, 0, 2);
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

/// Values of 16, 24 or 32 bits, in either byte order.
std::uint32_t decode_bytes(const Conversion& conversion, const std::byte* from, std::uint32_t count,
                           std::uint32_t readable, std::int32_t* to) {
  static constexpr ByteOrderTable kSwap16 = {1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14};
  static constexpr ByteOrderTable kSwap32 = {3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12};
  static constexpr ByteOrderTable kBig24 = {0, 2, 1, 0, 0, 5, 4, 3, 0, 8, 7, 6, 0, 11, 10, 9};
  static constexpr ByteOrderTable kLittle24 = {0, 0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11};
  if (conversion.input_bits == 32) return 4 * shuffle(from, count * 4, 16, kSwap32, to);
  if (conversion.input_bits == 16) {
    alignas(kLine) std::int16_t swapped[kBlock];
    const std::uint32_t done = 8 * shuffle(from, count * 2, 16, kSwap16, swapped);
    return conversion.is_signed ? widen<std::int16_t>(swapped, done, to)
                                : widen<std::uint16_t>(swapped, done, to);
  }
  const std::uint32_t done = 4 * shuffle(from, std::min(readable, count / 4 * 12 + 4), 12,
                                         conversion.msb_first ? kBig24 : kLittle24, to);
  const hn::FixedTag<std::int32_t, 4> d;
  for (std::uint32_t i = 0; i < done; i += 4) Store(hn::ShiftRight<8>(Load(d, to + i)), d, to + i);
  return done;
}

/// The general unpacker, for any width up to 16 bits. Eight values take `input_bits` bytes. A
/// shuffle gives each its own word, and two shifts cut the value out.
std::uint32_t unpack(const CpuConverter::Tables& tables, const Conversion& conversion,
                     const std::byte* from, std::uint32_t count, std::uint32_t readable,
                     std::int32_t* to) {
  const hn::CappedTag<std::int32_t, 8> d;
  const hn::Repartition<std::uint8_t, decltype(d)> bytes;
  const auto bits = static_cast<int>(conversion.input_bits);
  const auto mask = Set(d, conversion.is_signed ? -1 : (1 << bits) - 1);
  const std::uint32_t run = conversion.has_exponents ? kBfpBlockSamples : count;
  std::uint32_t at = 0;
  std::uint32_t i = 0;
  while (i < count && at < readable) {
    const int exponent = conversion.has_exponents ? static_cast<int>(load8(from + at++) & 15) : 0;
    for (const std::uint32_t end = i + run; i < end; i += 8, at += bits) {
      if (i + 8 > count || at + 16 > readable) return i;
      const auto packed = LoadDup128(bytes, as<std::uint8_t>(from + at));
      for (std::size_t lane = 0; lane < 8; lane += Lanes(d)) {
        const auto words = TableLookupBytes(packed, LoadU(bytes, &tables.bytes_of_word[4 * lane]));
        const auto top = Shl(BitCast(d, words), LoadU(d, &tables.shift_of_word[lane]));
        StoreU(ShiftLeftSame(And(ShiftRightSame(top, 32 - bits), mask), exponent), d,
               to + i + lane);
      }
    }
  }
  return i;
}
#else
// This target has no shuffles, so the caller does every sample.
std::uint32_t decode_bytes(const Conversion&, const std::byte*, std::uint32_t, std::uint32_t,
                           std::int32_t*) {
  return 0;
}
std::uint32_t unpack(const CpuConverter::Tables&, const Conversion&, const std::byte*,
                     std::uint32_t, std::uint32_t, std::int32_t*) {
  return 0;
}
#endif

/// `readable` is how many bytes the packet has from `from` on.
void decode(const CpuConverter::Tables& tables, const Conversion& conversion, const std::byte* from,
            std::uint32_t count, std::uint32_t readable, std::int32_t* to) {
  const std::uint32_t bits = conversion.input_bits;
  std::uint32_t i = count;
  if (bits % 8 != 0 || conversion.has_exponents) {
    i = unpack(tables, conversion, from, count, readable, to);
  } else if (bits == 24 || conversion.msb_first) {
    i = decode_bytes(conversion, from, count, readable, to);
  } else if (bits == 8) {
    i = conversion.is_signed ? widen<std::int8_t>(from, count, to)
                             : widen<std::uint8_t>(from, count, to);
  } else if (bits == 16) {
    i = conversion.is_signed ? widen<std::int16_t>(from, count, to)
                             : widen<std::uint16_t>(from, count, to);
  } else {
    std::memcpy(to, from, count * sizeof(std::int32_t));
  }
  if (conversion.low_pixel_bits != 0) {
    const Conversion pixels{.low_pixel_bits =
                                conversion.low_pixel_bits};  // `to` cannot alias this.
    for (std::size_t pair = 0; pair < i; pair += 2) {
      to[pair] = pixels.join_pixel(to[pair], false);
      to[pair + 1] = pixels.join_pixel(to[pair + 1], true);
    }
  }
  for (std::uint32_t pair = 0; conversion.swaps_pairs && pair < i; pair += 2)
    std::swap(to[pair], to[pair + 1]);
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

/// Integers, already within the range of `type`.
template <class Source>
HWY_INLINE std::uint32_t encode_integers(SampleType type, std::uint32_t count, std::byte* to,
                                         bool bypass_cache, Source source) {
  const auto demoted = [&](auto d) HWY_ATTR {
    return emit(d, count, to, bypass_cache,
                [&](std::uint32_t i) HWY_ATTR { return DemoteTo(d, source(i)); });
  };
  if (type == SampleType::int8) return demoted(hn::Rebind<std::int8_t, Ints>());
  if (type == SampleType::uint8) return demoted(hn::Rebind<std::uint8_t, Ints>());
  if (type == SampleType::int16) return demoted(hn::Rebind<std::int16_t, Ints>());
  if (type == SampleType::uint16) return demoted(Shorts());
  return emit(Ints(), count, to, bypass_cache, source);
}

/// Saturates as it narrows them.
std::uint32_t store_integers(SampleType type, const std::int32_t* from, std::uint32_t count,
                             std::byte* to, bool bypass_cache) {
  // Highway 1.0 on x86 narrows 32768 and above to a uint8 of 0.
  const auto most = Set(Ints(), type == SampleType::uint8 ? UINT8_MAX : INT32_MAX);
  return encode_integers(type, count, to, bypass_cache, [&](std::uint32_t i) HWY_ATTR {
    return Min(LoadU(Ints(), from + i), most);
  });
}

std::uint32_t encode_wide(const Conversion& conversion, const std::int32_t* from,
                          std::uint32_t count, std::byte* to, bool bypass_cache) {
#if HWY_HAVE_FLOAT64
  const Doubles d;
  const hn::Rebind<std::int32_t, Doubles> ints;
  const hn::Rebind<float, Doubles> floats;
  const hn::RebindToUnsigned<Doubles> words;
  const double offset = conversion.offset;
  const double scale = conversion.scale;
  const auto product = [&](std::uint32_t i) HWY_ATTR {
    return Mul(Sub(PromoteTo(d, LoadU(ints, from + i)), Set(d, offset)), Set(d, scale));
  };
  if (conversion.output == SampleType::fp64) return emit(d, count, to, bypass_cache, product);
  if (conversion.to_integer) {
    const auto rounded = [&](std::uint32_t i) HWY_ATTR {
      return DemoteTo(ints, Round(Min(Max(product(i), Set(d, INT32_MIN)), Set(d, INT32_MAX))));
    };
    if (conversion.output_bytes == 4) return emit(ints, count, to, bypass_cache, rounded);
    alignas(kLine) std::int32_t whole[kBlock];
    count = emit(ints, count, whole, false, rounded);
    return store_integers(conversion.output, whole, count, to, bypass_cache);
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

/// Returns how many it did. What it leaves is rare enough to be done one by one.
std::uint32_t encode_vectors(const Conversion& conversion, const std::int32_t* from,
                             std::uint32_t count, std::byte* to, bool bypass_cache) {
  const auto sample = [&](std::uint32_t i) HWY_ATTR { return LoadU(Ints(), from + i); };
  if (conversion.coding == Coding::fp32 && conversion.output == SampleType::fp32 &&
      conversion.is_identity) {
    return emit(Ints(), count, to, bypass_cache, [&](std::uint32_t i) HWY_ATTR {
      const auto most = Set(Ints(), INT32_MAX);  // Also the one NaN.
      return IfThenElse(Gt(And(sample(i), most), Set(Ints(), 0x7f800000)), most, sample(i));
    });
  }
  if (conversion.coding != Coding::int32) return 0;
  if (conversion.to_integer && conversion.is_identity)
    return store_integers(conversion.output, from, count, to, bypass_cache);
  if (conversion.wide || conversion.to_integer)
    return encode_wide(conversion, from, count, to, bypass_cache);
  const float offset = conversion.narrow_offset;
  const float scale = conversion.narrow_scale;
  return encode_floats(conversion.output, count, to, bypass_cache, [&](std::uint32_t i) HWY_ATTR {
    return Mul(Sub(ConvertTo(Floats(), sample(i)), Set(Floats(), offset)), Set(Floats(), scale));
  });
}

/// Returns how many samples it did, in whole vectors.
template <class T>
std::uint32_t widen_to_floats(const Conversion& conversion, const std::byte* from,
                              std::uint32_t count, std::byte* to, bool bypass_cache) {
  const auto offset = Set(Floats(), conversion.narrow_offset);
  const auto scale = Set(Floats(), conversion.narrow_scale);
  const int swap = conversion.msb_first ? 8 : 0;
  return encode_floats(conversion.output, count, to, bypass_cache, [=](std::uint32_t i) HWY_ATTR {
    const hn::Rebind<T, Ints> d;
    __builtin_prefetch(from + i * sizeof(T) + kReadAhead, 0, 2);
    auto values = LoadU(d, as<T>(from) + i);
    if constexpr (sizeof(T) == 2) {
      const auto bits = BitCast(Shorts(), values);
      values = BitCast(d, Or(ShiftLeftSame(bits, swap), ShiftRightSame(bits, swap)));
    }
    return Mul(Sub(ConvertTo(Floats(), PromoteTo(Ints(), values)), offset), scale);
  });
}

/// The same, or 0 for a conversion that needs two passes.
std::uint32_t convert_in_one_pass(const Conversion& conversion, const std::byte* from,
                                  std::uint32_t count, std::byte* to, bool bypass_cache) {
  const std::uint32_t bits = conversion.input_bits;
  if ((bits != 8 && bits != 16) || conversion.coding != Coding::int32 || conversion.wide ||
      conversion.to_integer || conversion.has_exponents || conversion.swaps_pairs)
    return 0;
  const auto convert =
      bits == 8
          ? (conversion.is_signed ? widen_to_floats<std::int8_t> : widen_to_floats<std::uint8_t>)
          : (conversion.is_signed ? widen_to_floats<std::int16_t> : widen_to_floats<std::uint16_t>);
  return convert(conversion, from, count, to, bypass_cache);
}

/// Each byte of input becomes `kBytes` of output.
template <std::size_t kBytes>
void look_up(const std::byte* table, const std::byte* from, std::uint32_t bytes, std::byte* to,
             bool bypass_cache) {
  std::uint32_t i = 0;
  if constexpr (kBytes >= 16 && HWY_TARGET != HWY_SCALAR) {
    const hn::CappedTag<std::uint8_t, 16> d;
    for (; bypass_cache && i < bytes; ++i) {
      for (std::size_t part = 0; part < kBytes; part += 16) {
        Stream(LoadU(d, as<std::uint8_t>(table + load8(from + i) * kBytes + part)), d,
               reinterpret_cast<std::uint8_t*>(to + i * kBytes + part));
      }
    }
  }
  for (; i < bytes; ++i) std::memcpy(to + i * kBytes, table + load8(from + i) * kBytes, kBytes);
}

void expand_bytes(const CpuConverter::Tables& tables, const std::byte* from, std::uint32_t bytes,
                  std::byte* to, bool bypass_cache) {
  const std::size_t each = tables.bytes_per_entry;
  const auto expand = each == 2    ? look_up<2>
                      : each == 4  ? look_up<4>
                      : each == 8  ? look_up<8>
                      : each == 16 ? look_up<16>
                      : each == 32 ? look_up<32>
                                   : look_up<64>;
  alignas(kLine) std::byte block[kLine * 8];
  for (std::uint32_t first = 0; first < bytes; first += kLine, to += kLine * each) {
    const auto count = std::min<std::uint32_t>(kLine, bytes - first);
    __builtin_prefetch(from + first + kReadAhead, 0, 2);
    const bool via_block = bypass_cache && each < 16;
    expand(tables.output_of_byte.data(), from + first, count, via_block ? block : to, bypass_cache);
    if (via_block) copy_past_cache<false>(block, count * each, to);
  }
}

void move_samples(const CpuConverter::Tables& tables, const Conversion& conversion,
                  const std::byte* from, std::uint32_t count, std::byte* to, bool bypass_cache) {
  if (!conversion.converts) {
    if (bypass_cache) {
      copy_past_cache<true>(from, count, to);
    } else {
      std::memcpy(to, from, count);
    }
    return;
  }
  bypass_cache = bypass_cache && reinterpret_cast<std::uintptr_t>(to) % kLine == 0;
  const std::uint32_t bytes =
      count == 0 ? 0 : ceil_div(conversion.bit_of(count - 1) + conversion.input_bits, 8U);
  if (tables.bytes_per_entry != 0) return expand_bytes(tables, from, bytes, to, bypass_cache);
  if (std::size_t i = convert_in_one_pass(conversion, from, count, to, bypass_cache); i != 0) {
    for (; i < count; ++i)
      store_sample(to, i, conversion.encode(conversion.load(from, i)), conversion.output_bytes);
    return;
  }
  const std::uint32_t block_bytes = kBlock / conversion.group.samples * conversion.group.bytes;
  alignas(kLine) std::int32_t block[kBlock];
  for (std::uint32_t first = 0, offset = 0; first < count; first += kBlock, offset += block_bytes) {
    const std::uint32_t samples = std::min(kBlock, count - first);
    for (std::size_t at = offset; at < std::min(bytes, offset + block_bytes); at += kLine)
      __builtin_prefetch(from + at + kReadAhead, 0, 2);
    if (conversion.has_padded_words) {
      for (std::uint32_t i = 0; i < samples; ++i) block[i] = conversion.load(from, first + i);
    } else {
      decode(tables, conversion, from + offset, samples, bytes - offset, block);
    }
    std::byte* const out = to + std::size_t{first} * conversion.output_bytes;
    for (std::size_t i = encode_vectors(conversion, block, samples, out, bypass_cache); i < samples;
         ++i)
      store_sample(out, i, conversion.encode(block[i]), conversion.output_bytes);
  }
}

}  // namespace

CpuConverter::Kernel target_kernel() {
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

CpuConverter::CpuConverter() : kernel_(HWY_DYNAMIC_DISPATCH(target_kernel)()) {}

void CpuConverter::set(const Conversion& conversion) {
  conversion_ = conversion;
  const std::uint32_t bits = conversion.input_bits;
  for (std::uint32_t word = 0; word < 8; ++word) {
    const std::uint32_t bit = word * bits;
    tables_.shift_of_word[word] =
        static_cast<std::int32_t>(conversion.msb_first ? bit % 8 : 32 - bits - bit % 8);
    for (std::uint32_t byte = 0; byte < 4; ++byte) {
      // A byte past the 16 loaded holds no part of the value, so any will do.
      tables_.bytes_of_word[4 * word + byte] =
          static_cast<std::uint8_t>((bit / 8 + (conversion.msb_first ? 3 - byte : byte)) % 16);
    }
  }
  const bool by_byte = conversion.coding == Coding::table && 8 % bits == 0;
  tables_.bytes_per_entry = by_byte ? 8 / bits * conversion.output_bytes : 0;
  for (std::uint32_t value = 0; by_byte && value < 256; ++value) {
    const auto byte = static_cast<std::byte>(value);
    for (std::uint32_t i = 0; i < 8 / bits; ++i) {
      store_sample(&tables_.output_of_byte[value * tables_.bytes_per_entry], i,
                   conversion.encode(conversion.load(&byte, i)), conversion.output_bytes);
    }
  }
}

std::string_view cpu_kernel_target() {
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

void finish_cpu_stores() {
  hwy::FlushStream();
}

void evict_from_cache(std::span<const std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += 64) hwy::FlushCacheline(&bytes[at]);
  hwy::FlushCacheline(&bytes.back());
}

}  // namespace gpuwire::detail
#endif
