#include <hwy/targets.h>
#include <sys/mman.h>

#include <cstring>

#include "config/names.h"
#include "memory/buffer.h"
#include "reorder/cpu_kernels.h"
#include "support/dice.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using enum SampleType;

/// The copy, the common pairs of types with each byte order and kind of scale, and every input with
/// every output and some of the other keys.
std::vector<std::optional<DataTypes>> all_conversions() {
  std::vector<std::optional<DataTypes>> all{std::nullopt};
  for (const SampleType from : {int4, int8, uint8, int12, int16, int32}) {
    for (const SampleType to : {fp16, bf16, fp32, fp64, int32}) {
      all.emplace_back(DataTypes{from, to, Endianness::host});
      all.emplace_back(DataTypes{from, to, Endianness::network, {}, 0x1p-26});
      all.emplace_back(DataTypes{from, to, Endianness::network, {}, -2.5});
      all.emplace_back(DataTypes{from, to, Endianness::host, {}, 1 / 32767.0});
    }
  }
  // These have a kernel of their own.
  for (const SampleType from : {int2, uint2, int4, uint4}) {
    for (const BitOrder order : {BitOrder::msb, BitOrder::lsb}) {
      for (const bool swaps : {false, true}) {
        all.emplace_back(DataTypes{.input_type = from,
                                   .output_type = int8,
                                   .bit_order = order,
                                   .scale = 3,
                                   .swap_iq = swaps});
      }
    }
  }
  Dice dice(1);
  for (std::size_t from = 0; from < detail::kSampleTypeNames.size(); ++from) {
    for (const SampleType to : kOutputTypes) {
      const auto input = static_cast<SampleType>(from);
      if (!detail::is_input_type(input)) continue;
      for (int i = 0; i < (input == fp16 || input == fp32 || input == uint32 ? 8 : 1); ++i)
        all.emplace_back(dice.any_types(input, to));
    }
  }
  return all;
}

std::string describe(const std::optional<DataTypes>& types) {
  if (!types) return "copy";
  return std::string(detail::name_of(types->input_type)) + ":" +
         std::string(detail::name_of(types->output_type)) + " x" + std::to_string(types->scale) +
         " -" + std::to_string(types->offset) + (types->swap_iq ? " swapped" : "");
}

/// Noise, and 32-bit values at and beside the ties of each output type.
Bytes hard_samples() {
  Bytes bytes = noise(720, 5);
  for (const std::int64_t tie : {0LL, 2049LL, 2051LL, 257LL, 259LL, 65520LL, 32767LL, 0x1010000LL,
                                 0x1030000LL, 0x1000001LL, 0x40400000LL, 0x7fffffffLL}) {
    for (const std::int64_t value : {tie - 1, tie, tie + 1, -tie - 1, -tie, -tie + 1}) {
      bytes = bytes + little_endian(value, 4) + big_endian(value, 4);
    }
  }
  // Floats: both zeros, subnormals, ties of bf16 among them, the largest, infinity and NaNs.
  for (const std::uint32_t bits : {0x80000000U, 1U, 0x8000U, 0x8001U, 0x18000U, 0x7f7fffffU,
                                   0x7f800000U, 0xff800001U, 0x7c00fc00U, 0x7e01fd00U})
    bytes = bytes + little_endian(bits, 4) + big_endian(bits, 4);
  return bytes;
}

TEST(Reference, GivesKnownEncodings) {
  const auto one = [](SampleType to, std::int32_t value) {
    return convert(DataTypes{int32, to}, little_endian(value, 4));
  };
  EXPECT_EQ(one(fp16, 1), little_endian(0x3c00, 2));
  EXPECT_EQ(one(fp16, 2049), little_endian(0x6800, 2));
  EXPECT_EQ(one(fp16, 2051), little_endian(0x6802, 2));
  EXPECT_EQ(one(fp16, 65519), little_endian(0x7bff, 2));
  EXPECT_EQ(one(fp16, -65520), little_endian(0xfc00, 2));
  EXPECT_EQ(one(fp32, -3), little_endian(0xc0400000, 4));
  // Going through fp32 would land on a tie, and round down.
  EXPECT_EQ(one(bf16, 0x1010001), little_endian(0x4b81, 2));
  EXPECT_EQ(convert(DataTypes{int4, int32}, {0x7f}), little_endian(7, 4) + little_endian(-1, 4));
  EXPECT_EQ(convert(DataTypes{int12, int32}, {0x80, 0x01, 0x23}),
            little_endian(-2048, 4) + little_endian(0x123, 4));
  EXPECT_EQ(convert(DataTypes{int16, int32, Endianness::network}, {1, 2}), little_endian(258, 4));
  const auto bytes_from = [](DataTypes types, const Bytes& input) {
    types.output_type = int8;
    return convert(types, input);
  };
  EXPECT_EQ(bytes_from({.input_type = uint2}, {0x1b}), (Bytes{0, 1, 2, 3}));
  EXPECT_EQ(
      bytes_from({.input_type = uint2, .bit_order = BitOrder::lsb, .levels = {9, 7, 5, 3}}, {0x1b}),
      (Bytes{3, 5, 7, 9}));
  EXPECT_EQ(bytes_from({.input_type = uint8, .offset = 100, .swap_iq = true}, {101, 255, 7}),
            (Bytes{127, 1}));
  EXPECT_EQ(bytes_from({.input_type = fp16}, little_endian(0xc500, 2)), Bytes{0xfb});
  EXPECT_EQ(bytes_from({.input_type = bfp8}, Bytes{0xf2, 0xff} + Bytes(23, 3)),
            Bytes{0xfc} + Bytes(23, 12));
}

TEST(CpuKernels, MatchTheReferenceOnEveryInstructionSetAndStayInBounds) {
  // The samples end at a page that cannot be read.
  constexpr std::size_t kPage = 65536;
  const detail::Buffer input(2 * kPage, {});
  ASSERT_EQ(mprotect(input.data() + kPage, kPage, PROT_NONE), 0);
  const detail::Buffer output(2 * kPage, {});
  const Bytes samples = hard_samples();

  for (const auto& types : all_conversions()) {
    const detail::Conversion conversion = detail::make_conversion(types);
    for (const std::size_t size :
         {samples.size(), samples.size() - 5, std::size_t{61}, std::size_t{4}}) {
      const Bytes expected =
          convert(types, {samples.begin(), samples.begin() + static_cast<std::ptrdiff_t>(size)});
      std::byte* from = input.data() + kPage - size;
      std::memcpy(from, samples.data(), size);
      for (const auto target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        detail::CpuConverter converter;
        converter.set(conversion);
        for (const auto& [offset, bypass] :
             {std::pair(0, true), std::pair(8, true), std::pair(8, false)}) {
          std::memset(output.data(), 0x55, offset + expected.size() + 64);
          converter.move(from, conversion.samples_in(size), output.data() + offset, bypass);
          detail::finish_cpu_stores();
          ASSERT_TRUE(bytes_of({output.data(), offset + expected.size() + 64}) ==
                      Bytes(offset, 0x55) + expected + Bytes(64, 0x55))
              << describe(types) << " of " << size << " bytes on " << detail::cpu_kernel_target();
        }
      }
      hwy::SetSupportedTargetsForTest(0);
    }
  }
}

/// Sends one packet for each alignment of the samples.
void expect_gpu_converts(const std::optional<DataTypes>& types, const Bytes& samples) {
  constexpr std::uint32_t kPackets = 17;
  const std::size_t stride = (samples.size() + 32) / 16 * 16 + 1;
  const detail::Buffer memory(kPackets * stride, {MemoryKind::host_pinned});
  std::vector<Packet> packets;
  for (std::uint32_t i = 0; i < kPackets; ++i) {
    const Bytes payload = big_endian(i, 1) + samples;
    std::memcpy(memory.data() + i * stride, payload.data(), payload.size());
    packets.push_back({memory.data() + i * stride, static_cast<std::uint32_t>(payload.size()),
                       Framing::udp_payload});
  }
  const Bytes slot = convert(types, samples);
  ManualReorder stage(
      {.payload_byte_offset = 1,
       .method = {{0, 8}, kPackets},
       .data_types = types,
       .offset_base = OffsetBase::udp_payload},
      {.kind = MemoryKind::device, .num_bufs = 1, .buf_size = slot.size() * kPackets},
      MemoryKind::host_pinned);
  stage.push(packets);
  const Bytes actual = collect(stage, 1).at(0).data;
  for (std::uint32_t i = 0; i < kPackets; ++i) {
    ASSERT_EQ(std::memcmp(&actual.at(i * slot.size()), slot.data(), slot.size()), 0)
        << describe(types) << " of " << samples.size() << " bytes, slot " << i;
  }
}

TEST(GpuKernels, MatchTheReferenceAtEveryAlignment) {
  SKIP_WITHOUT_GPU();
  for (const auto& types : all_conversions()) {
    for (const std::size_t extra : {0, 5})
      expect_gpu_converts(types, hard_samples() + noise(extra, 1));
  }
}

TEST(GpuKernels, TakeTheSmallestAndLargestPackets) {
  SKIP_WITHOUT_GPU();
  for (const std::size_t size : {1, 16, 65500}) {
    expect_gpu_converts(std::nullopt, noise(size, 2));
    expect_gpu_converts(DataTypes{int4, fp64}, noise(size, 3));
  }
}

}  // namespace
}  // namespace gpuwire::test
