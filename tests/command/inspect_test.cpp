// `gpuwire inspect`, on captures whose layout the tests chose.

#include <algorithm>
#include <filesystem>
#include <random>

#include "support/captures.h"
#include "support/command.h"
#include "support/instruments.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

constexpr std::size_t kHeaderBytes = 20;
constexpr std::size_t kSampleBytes = 64;

/// Those of noise() rise evenly with its seed, as a counter does.
Bytes random_bytes(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  std::generate(bytes.begin(), bytes.end(), std::mt19937_64(seed));
  return bytes;
}

class Inspect : public testing::Test {
 protected:
  /// A header of fixed bytes with the counter in it, and then noise.
  static Bytes payload(const BitField& field, std::uint64_t count, std::uint8_t first_byte = 0x5a) {
    Bytes header(kHeaderBytes, 0x5a);
    header[0] = first_byte;
    set_field(header, 0, field, count % field.modulus.value_or(1ULL << field.bit_width));
    return header + random_bytes(kSampleBytes, count);
  }
  static std::vector<Bytes> frames(const BitField& field,
                                   const std::vector<std::uint32_t>& counts) {
    std::vector<Bytes> all;
    all.reserve(counts.size());
    for (const std::uint32_t count : counts) all.push_back(frame(payload(field, count)));
    return all;
  }
  Outcome inspect(const std::vector<Bytes>& packets, const std::string& flags = "") {
    capture_ = scratch_.write("in.pcap", capture_of(packets));
    return run_gpuwire(words("inspect " + capture_ + " --emit-config " + config_ + " " + flags));
  }
  /// What the emitted config makes of the capture.
  Outcome run() const { return run_gpuwire({"run", config_, "--pcap", capture_}); }

  Outcome inspect_payloads(const std::vector<Bytes>& payloads, const std::string& flags = "") {
    std::vector<Bytes> packets;
    packets.reserve(payloads.size());
    for (const Bytes& each : payloads) packets.push_back(frame(each));
    return inspect(packets, flags);
  }
  /// "placed missing" of what the emitted config makes of the capture.
  std::string placed_and_missing() const {
    const Json result = run().json;
    return result["/reorder/0/placed"] + " " + result["/reorder/0/missing"];
  }

  static constexpr BitField kPlain{32, 16};

  Scratch scratch_;
  std::string capture_;
  const std::string config_ = scratch_.path("made.yaml");
};

TEST_F(Inspect, FindsACounterThatWrapsAtAnyOffsetWidthAndByteOrder) {
  for (const ByteOrder order : {ByteOrder::big, ByteOrder::little}) {
    for (const auto& [offset, width] :
         {std::pair{0U, 4U}, {12, 4}, {37, 7}, {16, 16}, {3, 11}, {70, 24}, {128, 32}}) {
      SCOPED_TRACE(std::to_string(offset) + "+" + std::to_string(width));
      const BitField field{offset, width, order};
      std::vector<Bytes> packets;
      packets.reserve(300);
      for (std::uint64_t i = 0; i < 300; ++i)
        packets.push_back(frame(payload(field, (1ULL << 33) - 150 + i)));
      const Outcome outcome = inspect(packets);
      ASSERT_EQ(outcome.status, 0) << outcome.err;
      EXPECT_EQ(outcome.json.number("/results/0/counter/bit_width"), width);
      // A field inside one byte can be written in either order.
      if (offset / 8 != (offset + width - 1) / 8 || order == ByteOrder::big) {
        EXPECT_EQ(outcome.json.number("/results/0/counter/bit_offset"), offset);
        EXPECT_EQ(outcome.json["/results/0/counter/byte_order"],
                  order == ByteOrder::big ? "big" : "little");
      }
      EXPECT_EQ(outcome.json.number("/results/0/samples_offset"), kHeaderBytes);
      const Outcome ran = run();
      EXPECT_EQ(ran.json["/reorder/0/placed"], "300") << ran.err;
      EXPECT_EQ(ran.json["/reorder/0/missing"], "0");
    }
  }
}

TEST_F(Inspect, FindsAModulusThatIsNoPowerOfTwo) {
  const Outcome outcome = inspect(frames({32, 16, ByteOrder::big, 1000}, count_up(0, 3500)));
  EXPECT_EQ(outcome.json["/results/0/counter/modulus"], "1000");
  EXPECT_EQ(outcome.json["/results/0/missing"], "0");
  const Outcome ran = run();
  EXPECT_EQ(ran.json["/reorder/0/placed"], "3500") << ran.err;
}

TEST_F(Inspect, SaysWhichBitsAreCertainIfTheCounterNeverWraps) {
  const Outcome outcome = inspect(frames(kPlain, count_up(0, 600)));
  EXPECT_THAT(outcome.out, HasSubstr("only its low 10 bits are certain"));
  EXPECT_EQ(outcome.json["/results/0/counter/bit_width"], "16");
}

TEST_F(Inspect, ShowsEachGapAndDuplicate) {
  const Outcome outcome = inspect(frames(
      kPlain, count_up(0, 100) + count_up(103, 200) + count_up(199, 300) + count_up(340, 400)));
  EXPECT_THAT(outcome.out, HasSubstr("43 missing: 3 after count 99, 40 after count 299"));
  EXPECT_EQ(outcome.json["/results/0/duplicate"], "1");
  EXPECT_EQ(run().json["/reorder/0/missing"], "43");
}

TEST_F(Inspect, TheConfigIsDeepEnoughForTheShuffling) {
  std::vector<std::uint32_t> counts = count_up(65000, 67000);
  std::mt19937 random(1);
  for (auto group = counts.begin(); group != counts.end(); group += 100)
    std::shuffle(group, group + 100, random);
  const Outcome outcome = inspect(frames(kPlain, counts));
  EXPECT_EQ(outcome.json["/results/0/counter/bit_offset"], "32") << outcome.out;
  EXPECT_EQ(outcome.json["/results/0/missing"], "0");
  EXPECT_GT(outcome.json.number("/results/0/out_of_order"), 1000);
  EXPECT_EQ(run().json["/reorder/0/placed"], "2000");
}

TEST_F(Inspect, SeparatesStreamsThatTakeTurnsOnOnePort) {
  std::vector<Bytes> packets;
  for (std::uint32_t i = 0; i < 200; ++i) {
    for (const std::uint8_t channel : {1, 2, 3})
      packets.push_back(frame(payload(kPlain, i + 7919 * channel, channel)));
  }
  EXPECT_EQ(inspect(packets).json["/results/0/counter/packets"], "200");
  const Outcome ran = run();
  EXPECT_EQ(ran.json["/reorder/0/placed"], "200") << ran.err;
  EXPECT_EQ(ran.json["/reorder/0/received"], "200");
}

TEST_F(Inspect, ListsFlowsLargestFirstAndWritesTheChosenOnesConfig) {
  std::vector<Bytes> packets;
  for (std::uint32_t i = 0; i < 60; ++i) {
    if (i < 20) packets.push_back(frame(payload(kPlain, i), {.src_port = 7}));
    if (i < 40) packets.push_back(frame(payload(kPlain, i), {.dst_port = 9, .ipv6 = true}));
    packets.push_back(frame(payload(kPlain, i)));
  }
  const Json all = inspect(packets).json;
  EXPECT_EQ(all["/results/0/source"], "10.0.0.1:1000");
  EXPECT_EQ(all["/results/0/bytes"], std::to_string(60 * (kHeaderBytes + kSampleBytes)));
  EXPECT_THAT(all["/results/1/destination"], testing::EndsWith("]:9"));
  for (const auto& [flow, count] : {std::pair{"1", "60"}, {"2", "40"}, {"3", "20"}}) {
    EXPECT_EQ(inspect(packets, std::string("--flow ") + flow).json["/results/0/packets"], count);
    EXPECT_EQ(run().json["/reorder/0/received"], count);
  }
  EXPECT_THAT(inspect(packets, "--flow 4").err, HasSubstr("there is no flow 4, but 3 in all"));
}

TEST_F(Inspect, SaysSoWhenItCannotTellWhereTheSamplesBegin) {
  std::vector<Bytes> silence;
  silence.reserve(300);
  for (std::uint32_t i = 0; i < 300; ++i) silence.push_back(frame(big_endian(i, 4) + Bytes(200)));
  const Outcome outcome = inspect(silence);
  EXPECT_THAT(outcome.out, HasSubstr("cannot tell where they begin"));
  EXPECT_THAT(outcome.err, HasSubstr("check payload_byte_offset"));
  EXPECT_EQ(outcome.json["/results/0/samples_offset"], "null");
  EXPECT_THAT(read_text(config_), HasSubstr("payload_byte_offset: 4  # CHECK THIS"));
  EXPECT_EQ(run().json["/reorder/0/placed"], "300");
}

TEST_F(Inspect, InventsNoCounterInNoiseConstantsOrACountdown) {
  for (const int kind : {0, 1, 2}) {
    std::vector<Bytes> packets;
    packets.reserve(400);
    for (std::uint32_t i = 0; i < 400; ++i) {
      packets.push_back(frame(kind == 0 ? random_bytes(200, i)
                                        : big_endian(kind == 1 ? 7 : 9000 - i, 4) + Bytes(20)));
    }
    const Outcome outcome = inspect(packets);
    EXPECT_THAT(outcome.out, HasSubstr("no field in the first")) << kind;
    EXPECT_EQ(outcome.json["/error/layer"], "input");
    EXPECT_FALSE(std::filesystem::exists(config_));
  }
}

TEST_F(Inspect, FindsCountersThatStepByMoreThanOne) {
  for (const ByteOrder order : {ByteOrder::big, ByteOrder::little}) {
    for (const auto& [offset, width, step] :
         {std::tuple{16U, 16U, 6U}, {24, 32, 1001}, {64, 64, 40960}, {32, 32, 1U << 20}}) {
      SCOPED_TRACE(step);
      std::vector<Bytes> payloads;
      for (const std::uint64_t i : count_up(0, 100) + count_up(116, 300)) {
        Bytes header(kHeaderBytes, 0x5a);
        set_field(header, 0, {offset, width, order}, (i - 150) * step);
        payloads.push_back(header + random_bytes(kSampleBytes, i));
      }
      EXPECT_EQ(inspect_payloads(payloads).json.number("/results/0/samples_offset"), kHeaderBytes);
      EXPECT_EQ(placed_and_missing(), "284 16") << read_text(config_);
    }
  }
}

TEST_F(Inspect, PrefersAJitteringTimestampToAShortCounterAndSaysThatItsStepIsAnEstimate) {
  std::mt19937 random(1);
  std::vector<Bytes> payloads;
  for (const std::uint64_t i : count_up(0, 300) + count_up(332, 600)) {
    const std::uint64_t ns = 999'000'000 + i * 12'500 + random() % 300;
    payloads.push_back(big_endian(i % 16, 4) + big_endian(1'700'000'000 + ns / 1'000'000'000, 4) +
                       big_endian(ns % 1'000'000'000, 4) + random_bytes(kSampleBytes, i));
  }
  EXPECT_THAT(inspect_payloads(payloads).err, HasSubstr("step is an estimate"));
  EXPECT_THAT(read_text(config_), AllOf(HasSubstr("times: 1000000000"), HasSubstr("step: 12500,"),
                                        HasSubstr("# Unsure: ")));
  EXPECT_EQ(placed_and_missing(), "568 32");
}

TEST_F(Inspect, FindsSourcesThatShareACounterWhicheverSocketTheyComeFrom) {
  std::vector<Bytes> packets;
  for (const std::uint32_t i : count_up(0, 600)) {
    const auto board = static_cast<std::uint8_t>(std::array{3, 17, 200}.at(i % 3));
    const auto band = static_cast<std::uint8_t>(i / 3 % 2 * 8);
    if (i == 77) continue;
    packets.push_back(
        frame(Bytes{1, board, 1, band} + big_endian(i / 6, 4) + random_bytes(kSampleBytes, i),
              {.src_port = board}));
  }
  EXPECT_EQ(inspect(packets).json["/results/0/senders"], "3");
  EXPECT_THAT(read_text(config_),
              AllOf(HasSubstr("values: [3, 17, 200]"), HasSubstr("step: 8, count: 2")));
  EXPECT_EQ(placed_and_missing(), "599 1");
}

TEST_F(Inspect, PrefersATimeAtTheEndToAnAngleAtTheStart) {
  std::vector<Bytes> payloads;
  payloads.reserve(400);
  for (std::uint64_t i = 0; i < 400; ++i) {
    payloads.push_back(little_endian(i * 4767 / 10 % 36000, 2) + random_bytes(298, i) +
                       little_endian(5'000'000 + i * 55296 / 100, 4) + Bytes{0x37, 0x22});
  }
  inspect_payloads(payloads);
  EXPECT_THAT(read_text(config_),
              AllOf(HasSubstr("bit_offset: 2400"), HasSubstr("payload_byte_offset: 0")));
  EXPECT_EQ(placed_and_missing(), "400 0");
}

TEST_F(Inspect, BelievesALengthFieldOverSamplesThatHardlyVary) {
  std::vector<Bytes> payloads;
  payloads.reserve(100);
  for (std::uint64_t i = 0; i < 100; ++i)
    payloads.push_back(big_endian(i, 4) + big_endian(210, 2) + Bytes(10, 0xff) +
                       random_bytes(200, i));
  EXPECT_EQ(inspect_payloads(payloads).json["/results/0/samples_offset"], "6");
}

TEST_F(Inspect, CopesWithEachPacketTwice) {
  for (const bool is_vita : {false, true}) {
    std::vector<Bytes> payloads;
    for (const std::uint64_t i : count_up(0, 500)) {
      payloads.insert(payloads.end(), 2,
                      is_vita ? vita_packet({.count = i, .fraction = i * 1000}, random_bytes(64, i))
                              : payload(kPlain, i));
    }
    const Outcome outcome = inspect_payloads(payloads);
    EXPECT_THAT(outcome.out, AllOf(HasSubstr("500 packets repeat"), Not(HasSubstr("Unsure"))));
    EXPECT_EQ(outcome.json["/results/0/method"], is_vita ? "vita49" : "seq_packets_per_batch");
    EXPECT_EQ(placed_and_missing(), "500 0");
  }
}

TEST_F(Inspect, SaysSoWhenItsConfigLeavesPacketsOut) {
  std::vector<Bytes> payloads;
  for (const std::uint64_t i : count_up(0, 300)) {
    payloads.push_back(payload(kPlain, i));
    if (i % 10 == 0)
      payloads.push_back(slice(payload(kPlain, i), 0, kHeaderBytes) + Bytes(kSampleBytes));
  }
  EXPECT_THAT(inspect_payloads(payloads).err,
              AllOf(HasSubstr("placed 300 of 330 packets"), HasSubstr("two senders")));
}

TEST_F(Inspect, GuessesAVdifRateOnlyWithAWarning) {
  for (const std::uint64_t first : {0, 80}) {
    std::vector<Bytes> payloads;
    for (std::uint64_t i = first; i < first + 40; ++i)
      payloads.push_back(vdif_frame({i / 100, i % 100}, random_bytes(64, i)));
    EXPECT_EQ(
        inspect_payloads(payloads).err.find("frames_per_second is a guess") == std::string::npos,
        first == 80);
    EXPECT_EQ(placed_and_missing(), "40 0");
  }
  EXPECT_THAT(read_text(config_), HasSubstr("frames_per_second: 100}"));
}

TEST_F(Inspect, ItAndRunNameGsoAndGroForMergedDatagrams) {
  for (const bool is_vita : {false, true}) {
    std::vector<Bytes> merged(20);
    for (const std::uint64_t i : count_up(0, 160)) {
      const Bytes samples = random_bytes(500, i);
      merged[i / 8] = merged[i / 8] +
                      (is_vita ? vita_packet({.count = i}, samples) : big_endian(i, 4) + samples);
    }
    const std::string expected =
        std::string("several of ") + (is_vita ? "528" : "504") + " bytes, merged by GSO or GRO";
    // A lidar's columns look the same, but such a datagram has a checksum of its own, or none.
    EXPECT_THAT(inspect_payloads(merged).err, Not(HasSubstr("GSO")));
    for (Bytes& each : merged) each = with_checksums(frame(each));
    EXPECT_THAT(inspect(merged).err, Not(HasSubstr("GSO")));
    for (Bytes& each : merged) each[40] ^= 0x55;
    EXPECT_THAT(inspect(merged).err, HasSubstr(expected));
    EXPECT_THAT(run().err, HasSubstr(expected));
  }
}

TEST_F(Inspect, TakesNoLongDatagramOfSilenceARampOrNoiseForMerged) {
  for (const int kind : {0, 1, 2}) {
    std::vector<Bytes> payloads;
    for (const std::uint64_t i : count_up(0, 20)) {
      Bytes samples = kind == 2 ? random_bytes(4096, i) : Bytes(kind == 0 ? 4096 : 0);
      for (std::size_t word = samples.size() / 4; word < 1024; ++word)
        samples = std::move(samples) + big_endian(i * 1024 + word, 4);
      payloads.push_back(big_endian(i, 4) + samples);
    }
    EXPECT_THAT(inspect_payloads(payloads).err, Not(HasSubstr("GSO"))) << kind;
  }
}

TEST_F(Inspect, PlotsArrivalsGapsAndATonesSpectrum) {
  // 16-bit audio at a quarter of the sample rate.
  Bytes tone;
  for (int i = 0; i < 32; ++i) tone = tone + Bytes{0, 0, 0x40, 0, 0, 0, 0xc0, 0};
  std::vector<Bytes> payloads;
  for (const std::uint64_t i : count_up(0, 50) + count_up(60, 100))
    payloads.push_back(rtp_packet({.sequence = i, .timestamp = i * 128, .payload_type = 11}, tone));
  const std::string page = scratch_.path("page.html");
  ASSERT_EQ(inspect_payloads(payloads, "--plot " + page).status, 0);
  const std::string html = read_text(page);
  EXPECT_THAT(html, AllOf(HasSubstr(">Arrivals<"), HasSubstr("Missing slots: 10 at")));

  std::istringstream points(html.substr(html.find("points=\"", html.find(">Spectrum<")) + 8));
  std::vector<double> depths;
  double across = 0;
  char comma = 0;
  for (double down = 0; points >> across >> comma >> down;) depths.push_back(down);
  ASSERT_EQ(depths.size(), 256);
  EXPECT_EQ(std::min_element(depths.begin(), depths.end()) - depths.begin(), 128);
}

TEST_F(Inspect, ReportsWhatPrecedesTheCutInADamagedCapture) {
  Bytes bytes = capture_of(frames(kPlain, count_up(0, 100)));
  bytes.resize(bytes.size() - 10);
  const Outcome outcome = run_gpuwire({"inspect", scratch_.write("cut.pcap", bytes)});
  EXPECT_EQ(outcome.json["/results/0/packets"], "99");
  EXPECT_THAT(outcome.err, HasSubstr("cut.pcap"));
}

TEST_F(Inspect, NeverWritesOverItsCapture) {
  const Bytes bytes = capture_of(frames(kPlain, count_up(0, 100)));
  const std::string path = scratch_.write("in.pcap", bytes);
  EXPECT_NE(run_gpuwire({"inspect", path, "--emit-config", path}).status, 0);
  EXPECT_EQ(read_bytes(path), bytes);
}

}  // namespace
}  // namespace gpuwire::test
