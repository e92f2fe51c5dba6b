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
constexpr std::uint32_t kBlock = 1024;  ///< Values.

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

/// As Encoding::code_of(). Returns how many clipped.
template <class T>
std::uint32_t round_to_codes(const Encoding& encoding, const std::byte* from, std::uint32_t count,
                             std::int32_t* codes) {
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
    const auto exact = Mul(Add(IfThenZeroElse(is_nan, given), shift), factor);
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

/// `count` is a multiple of kMostLanes.
void pack(std::int32_t* codes, std::uint32_t count, const Conversion& wire, std::byte* to) {
  const Ints ints;
  const hn::Rebind<std::uint8_t, Ints> octets;
  const hn::Rebind<std::uint16_t, Ints> shorts;
  std::uint32_t bits = wire.input_bits;
  for (std::uint32_t i = 0; wire.swaps_pairs && i < count; i += 2)
    std::swap(codes[i], codes[i + 1]);
  for (; bits % 8 != 0 && bits < 16; bits *= 2)
    join_pairs(codes, count /= 2, static_cast<int>(bits), wire.msb_first);
  std::uint32_t i = 0;
  for (; bits == 8 && i + Lanes(ints) <= count; i += Lanes(ints))
    StoreU(DemoteTo(octets, Load(ints, codes + i)), octets,
           reinterpret_cast<std::uint8_t*>(to + i));
  for (; bits == 16 && i + Lanes(ints) <= count; i += Lanes(ints)) {
    const auto words = DemoteTo(shorts, Load(ints, codes + i));
    StoreU(wire.msb_first ? Or(hn::ShiftLeft<8>(words), hn::ShiftRight<8>(words)) : words, shorts,
           reinterpret_cast<std::uint16_t*>(to + std::size_t{2} * i));
  }
  for (BitWriter out(to + i * bits / 8, wire.msb_first); i < count; ++i) out.put(codes[i], bits);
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
  for (std::uint32_t left = wire.samples_in(bytes) / kMostLanes * kMostLanes; left != 0;) {
    const std::uint32_t count = std::min(left, kBlock);
    clipped += rounder_for(encoding.element)(encoding, from, count, codes);
    std::fill_n(codes + count, 2 * kMostLanes, 0);  // join_pairs() reads whole vectors.
    pack(codes, count, wire, to);
    from += std::size_t{count} * encoding.element_bytes;
    to += count * wire.input_bits / 8;
    bytes -= count * wire.input_bits / 8;
    left -= count;
  }
  return clipped + (bytes != 0 ? encoding.encode(from, bytes, to) : 0);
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
  if (encoding.wide || wire.has_exponents || wire.has_padded_words || wire.low_pixel_bits != 0)
    return encoding.encode(from, bytes, to);
  return HWY_DYNAMIC_DISPATCH(encode_by_vectors)(encoding, from, bytes, to);
}

}  // namespace gpuwire::detail
#endif
