// Highway compiles this file once for each instruction set.
//
// A block that stays in the L1 cache is first rounded to codes of 32 bits, and then packed.

#include <algorithm>

#include "send/encoding.h"

// Arm uses NEON, as for the reorder stage's kernels.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "send/cpu_encoder.cpp"
#include <hwy/foreach_target.h>
// highway.h has to follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuwire::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::uint32_t kMostLanes = 16;
// These count values.
/// With any width, so many fill whole vectors, and leave put_four() a multiple of four codes.
constexpr std::uint32_t kGranule = 32;
/// Whole resource blocks that are also whole vectors.
constexpr std::uint32_t kBfpGranule = 2 * kBfpBlockSamples;
constexpr std::uint32_t kBlock = 1536;

using Ints = hn::CappedTag<std::int32_t, kMostLanes>;
using Floats = hn::Rebind<float, Ints>;

template <class T>
hn::Vec<Floats> load_floats(const std::byte* from) {
  const auto raw = LoadU(hn::Rebind<T, Ints>(), reinterpret_cast<const T*>(from));
  if constexpr (std::is_same_v<T, float>) {
    return raw;
  } else if constexpr (std::is_integral_v<T>) {
    return ConvertTo(Floats(), PromoteTo(Ints(), raw));
  } else {
    return PromoteTo(Floats(), raw);
  }
}

/// As Encoding::exponent_of(), for each resource block. Also gives each value its block's step.
template <class T>
void find_exponents(const Encoding& encoding, const std::byte* from, std::uint32_t count,
                    std::uint8_t* exponents, float* steps) {
  const Floats floats;
  const auto shift = Set(floats, static_cast<float>(encoding.shift));
  const auto factor = Set(floats, static_cast<float>(encoding.factor));
  for (std::uint32_t i = 0; i < count; i += Lanes(floats)) {
    const auto scaled = Mul(Add(load_floats<T>(from + i * sizeof(T)), shift), factor);
    Store(IfThenZeroElse(IsNaN(scaled), scaled), floats, steps + i);
  }
  // A tie rounds to the even neighbour, which the lowest is and the highest is not.
  const auto low = static_cast<float>(encoding.lowest - 0.5);
  const auto high = static_cast<float>(encoding.highest + 0.5);
  const hn::CappedTag<float, 8> eight;
  for (float* block = steps; block != steps + count; block += kBfpBlockSamples) {
    auto least = Zero(eight);
    auto most = Zero(eight);
    for (std::uint32_t i = 0; i < kBfpBlockSamples; i += Lanes(eight)) {
      least = Min(least, Load(eight, block + i));
      most = Max(most, Load(eight, block + i));
    }
    const float lowest = GetLane(MinOfLanes(eight, least));
    const float highest = GetLane(MaxOfLanes(eight, most));
    float step = 1;
    std::uint8_t exponent = 0;
    for (; exponent < 15 && (lowest * step < low || highest * step >= high); ++exponent) step /= 2;
    *exponents++ = exponent;
    std::fill_n(block, kBfpBlockSamples, step);
  }
}

/// As Encoding::code_of(). Returns how many clipped.
template <class T>
std::uint32_t round_to_codes(const Encoding& encoding, const std::byte* from, std::uint32_t count,
                             std::int32_t* codes, std::uint8_t* exponents) {
  const bool has_exponents = encoding.wire.has_exponents;
  HWY_ALIGN float steps[kBlock];
  if (has_exponents) find_exponents<T>(encoding, from, count, exponents, steps);
  const Floats floats;
  const Ints ints;
  const auto shift = Set(floats, static_cast<float>(encoding.shift));
  const auto factor = Set(floats, static_cast<float>(encoding.factor));
  const auto low = Set(floats, static_cast<float>(encoding.lowest));
  const auto high = Set(floats, static_cast<float>(encoding.highest));
  const std::uint32_t levels = encoding.levels;
  const auto mask = Set(ints, (1 << encoding.wire.input_bits) - 1);
  auto clipped = Zero(ints);
  for (std::uint32_t i = 0; i < count; i += Lanes(ints)) {
    const auto given = load_floats<T>(from + i * sizeof(T));
    const auto is_nan = IsNaN(given);
    auto exact = Mul(Add(IfThenZeroElse(is_nan, given), shift), factor);
    if (has_exponents) exact = Mul(exact, Load(floats, steps + i));
    const auto value = levels != 0 ? exact : Round(exact);
    const auto held = Min(Max(value, low), high);
    clipped = Sub(clipped, BitCast(ints, VecFromMask(floats, Or(is_nan, Ne(held, value)))));
    auto code = levels != 0 ? Set(ints, static_cast<std::int32_t>(encoding.codes[0]))
                            : And(NearestInt(held), mask);
    for (std::uint32_t rank = 1; rank < levels; ++rank) {
      code = IfThenElse(RebindMask(ints, Gt(value, Set(floats, encoding.thresholds[rank - 1]))),
                        Set(ints, static_cast<std::int32_t>(encoding.codes[rank])), code);
    }
    Store(code, ints, codes + i);
  }
  return GetLane(SumOfLanes(ints, clipped));
}

/// Makes each two neighbours one code of twice the bits.
void join_pairs(std::int32_t* codes, std::uint32_t pairs, int bits, bool is_first_high) {
  const Ints ints;
  for (std::uint32_t i = 0; i < pairs; i += Lanes(ints)) {
    hn::Vec<Ints> first;
    hn::Vec<Ints> second;
    LoadInterleaved2(ints, codes + std::size_t{2} * i, first, second);
    Store(is_first_high ? Or(ShiftLeftSame(first, bits), second)
                        : Or(ShiftLeftSame(second, bits), first),
          ints, codes + i);
  }
}

/// Writes four codes of an even width, and up to 16 bytes in all. Returns their end.
std::byte* put_four(const std::int32_t* codes, std::uint32_t bits, bool is_msb_first,
                    std::byte* to) {
  __extension__ using Word = unsigned __int128;
  const auto join = [&](auto first, auto second, std::uint32_t width) {
    return is_msb_first ? first << width | second : second << width | first;
  };
  const auto code = [&](int i) { return std::uint64_t{static_cast<std::uint32_t>(codes[i])}; };
  Word word =
      join(Word{join(code(0), code(1), bits)}, Word{join(code(2), code(3), bits)}, 2 * bits);
  if (is_msb_first) {
    word <<= 128 - 4 * bits;
    word = Word{__builtin_bswap64(static_cast<std::uint64_t>(word))} << 64 |
           __builtin_bswap64(static_cast<std::uint64_t>(word >> 64));
  }
  std::memcpy(to, &word, sizeof word);
  return to + bits / 2;
}

/// `count` is a multiple of its granule. Returns the end of what it wrote.
std::byte* pack(std::int32_t* codes, std::uint32_t count, const std::uint8_t* exponents,
                const Conversion& wire, std::byte* to) {
  const Ints ints;
  const hn::Rebind<std::uint8_t, Ints> octets;
  const hn::Rebind<std::uint16_t, Ints> shorts;
  std::uint32_t bits = wire.input_bits;
  for (std::uint32_t i = 0; wire.swaps_pairs && i < count; i += 2)
    std::swap(codes[i], codes[i + 1]);
  for (; bits % 8 != 0 && bits < 16; bits *= 2)
    join_pairs(codes, count /= 2, static_cast<int>(bits), wire.msb_first);
  if (!wire.has_exponents && count % Lanes(ints) == 0 && bits <= 16) {
    for (std::uint32_t i = 0; bits == 8 && i < count; i += Lanes(ints))
      StoreU(DemoteTo(octets, Load(ints, codes + i)), octets,
             reinterpret_cast<std::uint8_t*>(to + i));
    for (std::uint32_t i = 0; bits == 16 && i < count; i += Lanes(ints)) {
      const auto words = DemoteTo(shorts, Load(ints, codes + i));
      StoreU(wire.msb_first ? Or(hn::ShiftLeft<8>(words), hn::ShiftRight<8>(words)) : words, shorts,
             reinterpret_cast<std::uint16_t*>(to + std::size_t{2} * i));
    }
    return to + count * bits / 8;
  }
  std::byte packed[4 * kBlock + 16];
  std::byte* end = packed;
  const std::uint32_t run = wire.has_exponents ? kBfpBlockSamples * wire.input_bits / bits : count;
  for (std::uint32_t first = 0; first < count; first += run) {
    if (wire.has_exponents) *end++ = std::byte{*exponents++};
    for (std::uint32_t i = first; i < first + run; i += 4)
      end = put_four(codes + i, bits, wire.msb_first, end);
  }
  return std::copy(packed, end, to);
}

decltype(&round_to_codes<float>) rounder_for(Element element) {
  switch (element) {
    case Element::int8:
      return round_to_codes<std::int8_t>;
    case Element::uint8:
      return round_to_codes<std::uint8_t>;
    case Element::int16:
      return round_to_codes<std::int16_t>;
    case Element::uint16:
      return round_to_codes<std::uint16_t>;
    case Element::fp16:
      return round_to_codes<hwy::float16_t>;
    case Element::bf16:
      return round_to_codes<hwy::bfloat16_t>;
    default:
      return round_to_codes<float>;
  }
}

}  // namespace

std::uint32_t encode_by_vectors(const Encoding& encoding, const std::byte* from,
                                std::uint32_t bytes, std::byte* to) {
  const Conversion& wire = encoding.wire;
  HWY_ALIGN std::int32_t codes[kBlock + 2 * kMostLanes];
  std::uint32_t clipped = 0;
  std::uint8_t exponents[kBlock / kBfpBlockSamples];
  const std::byte* const end = to + bytes;
  const std::uint32_t granule = wire.has_exponents ? kBfpGranule : kGranule;
  for (std::uint32_t left = wire.samples_in(bytes) / granule * granule; left != 0;) {
    const std::uint32_t count = std::min(left, kBlock);
    clipped += rounder_for(encoding.element)(encoding, from, count, codes, exponents);
    std::fill_n(codes + count, 2 * kMostLanes, 0);  // join_pairs() reads whole vectors.
    to = pack(codes, count, exponents, wire, to);
    from += std::size_t{count} * encoding.element_bytes;
    left -= count;
  }
  return clipped +
         (to != end ? encoding.encode(from, static_cast<std::uint32_t>(end - to), to) : 0);
}

}  // namespace gpuwire::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuwire::detail {

HWY_EXPORT(encode_by_vectors);

std::uint32_t encode_on_cpu(const Encoding& encoding, const std::byte* from, std::uint32_t bytes,
                            std::byte* to) {
  const Conversion& wire = encoding.wire;
  if (encoding.copies) {
    std::memcpy(to, from, bytes);
    return 0;
  }
  if (encoding.wide || wire.has_padded_words || wire.low_pixel_bits != 0)
    return encoding.encode(from, bytes, to);
  return HWY_DYNAMIC_DISPATCH(encode_by_vectors)(encoding, from, bytes, to);
}

}  // namespace gpuwire::detail
#endif
