// What each protocol does with odd senders and lying headers. protocol_property_test.cpp has the
// well-behaved ones.

#include "gpuwire/decoder.h"
#include "support/instruments.h"
#include "support/stage_paths.h"

namespace gpuwire::test {
namespace {

class Protocols : public OnEachPath {
 protected:
  void send(const Bytes& payload, std::int64_t arrival_ns = 0) {
    sent_.push_back({payload, Framing::udp_payload, arrival_ns});
  }
  void send_all(const std::vector<Bytes>& payloads) {
    for (const Bytes& payload : payloads) send(payload);
  }
  StageResult run() const { return run_stage(GetParam(), config_, {sent_}, 80, 1 << 16); }

  /// `good` with some of its bytes replaced.
  static Bytes with(Bytes good, std::ptrdiff_t at, const Bytes& bytes) {
    std::copy(bytes.begin(), bytes.end(), good.begin() + at);
    return good;
  }
  static Bytes noise_of(std::size_t first, std::size_t end, std::size_t bytes = 64) {
    Bytes all;
    for (std::size_t i = first; i < end; ++i) all = std::move(all) + noise(bytes, i);
    return all;
  }
  /// One each millisecond.
  static Bytes vita(std::uint64_t number, VitaFields fields = {}) {
    fields.count = number;
    fields.seconds = 1'700'000'000 + number / 1000;
    fields.fraction = number % 1000 * 1'000'000'000;
    return vita_packet(fields, noise(64, number));
  }
  static std::vector<Bytes> heap(std::uint64_t count, std::uint64_t time, std::size_t bytes = 64) {
    return spead_packets({count, {{0x1600, time}, {0x4300, 0, false}}, 24}, noise(bytes, time));
  }
  void use_spead() { config_.method.spead = {64, {{.item = 0x1600, .per_batch = 4}}}; }

  ReorderConfig config_;
  std::vector<Sent> sent_;
};

TEST_P(Protocols, Vita49RefusesAWrongLengthAndTakesOnlyTheFirstStream) {
  config_.method.vita49 = {4};
  for (int i = 0; i < 8; ++i) {
    send(with(vita(i), 2, {0, 99}));
    send(vita(i));
    send(vita(i, {.stream_id = 5}));
  }
  send({0x18});
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 8));
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{.received = 25, .placed = 8, .malformed = 9, .outside = 8, .batches = 2}));
  EXPECT_THAT(result.warnings, AllOf(HasSubstr("its header says 396"), HasSubstr("stream_ids")));
}

TEST_P(Protocols, Vita49TellsTheTimeAndSettlesASilenceByIt) {
  config_.method.vita49 = {4};
  for (const int first : {0, 1600}) {
    for (int i = first; i < first + 64; ++i) send(vita(i, {.tsi = 2}), i * 1'000'000LL);
  }
  const StageResult result = run();
  EXPECT_EQ(result.counters.missing, 1536);
  // GPS time starts in 1980, and is 18 s ahead.
  constexpr std::int64_t kStart = (1'700'000'000LL + 315'964'800 - 18) * 1'000'000'000;
  EXPECT_EQ(result.facts.at(1).time_ns, kStart + 4'000'000);
  EXPECT_EQ(result.facts.at(16).time_ns, kStart + 1'600'000'000);
  EXPECT_EQ(result.facts.at(16).arrival_ns, 1'600'000'000);
  EXPECT_THAT(result.warnings, Not(HasSubstr("silent")));
}

TEST_P(Protocols, Vita49WithoutTimestampsCallsASilenceUncertain) {
  config_.method.vita49 = {4};
  for (const int first : {0, 81}) {
    for (int i = first; i < first + 65; ++i) send(vita(i, {.tsi = 0, .tsf = 0}), i * 1'000'000LL);
  }
  const StageResult result = run();
  EXPECT_EQ(result.facts.at(16).uncertain_slot, 1);
  EXPECT_EQ(result.facts.at(16).time_ns, std::nullopt);
  EXPECT_THAT(result.warnings, HasSubstr("silent 1 times"));
}

TEST_P(Protocols, Vita49FallsBackOnTheCountIfTheSampleRateIsWrong) {
  config_.method.vita49 = {4, {}, Ratio{50'000}};
  config_.data_types = {.output_type = SampleType::int8, .complex = true};
  for (int i = 0; i < 40; ++i) send(vita(i));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 40));
  EXPECT_THAT(result.warnings, HasSubstr("a sample_rate of 32000"));
  EXPECT_THAT(result.facts.at(0).shape, ElementsAre(4, 32));
}

TEST_P(Protocols, VdifLeavesInvalidAndLyingFramesOut) {
  config_.method.vdif = {4, 4};
  const auto frame = [](std::uint64_t i, bool invalid = false) {
    return vdif_frame({.seconds = 10, .frame = i, .is_invalid = invalid}, noise(64, i));
  };
  send_all({frame(0), frame(1, true), with(frame(2), 8, {200}), frame(4), frame(3), Bytes(15)});
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise(64, 0) + Bytes(128) + noise(64, 3));
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{
          .received = 6, .placed = 2, .malformed = 3, .control = 1, .missing = 2, .batches = 1}));
  EXPECT_EQ(result.facts.at(0).time_ns, (1'577'836'800LL + 10) * 1'000'000'000);
  EXPECT_THAT(result.warnings, HasSubstr("frames_per_second is 4"));
}

TEST_P(Protocols, SpeadPacketsThatLieTouchNoSlot) {
  use_spead();
  constexpr int kOffsetAt = 31;
  constexpr int kLengthAt = 39;
  for (int time = 0; time < 4; ++time) {
    const std::vector<Bytes> packets = heap(time + 1, time);
    send_all({packets[0], with(packets[1], kOffsetAt, {41}), with(packets[1], kLengthAt, {200}),
              with(packets[1], 7, {200}), packets[1], packets[2]});
  }
  send_all(heap(9, 4, 72));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 4));
  EXPECT_EQ(result.counters,
            (ReorderCounters{.received = 27, .placed = 12, .malformed = 15, .batches = 1}));
  EXPECT_THAT(result.warnings, HasSubstr("72 bytes of data, and heap_bytes is 64"));
}

TEST_P(Protocols, SpeadWaitsForAHeapsFirstPacketAndCountsOneThatNeverComes) {
  use_spead();
  send_all(heap(1, 0) + std::vector{heap(2, 1)[2], heap(2, 1)[1], heap(3, 2)[1]} + heap(4, 3));
  send(heap(2, 1)[0]);
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 2) + Bytes(64) + noise(64, 3));
  EXPECT_EQ(result.counters.late, 1);
  EXPECT_THAT(result.warnings, HasSubstr("item pointers was lost"));
}

TEST_P(Protocols, SpeadNeverMixesTwoHeapsThatShareACount) {
  use_spead();
  send_all(heap(1, 0));
  for (std::size_t i = 0; i < 3; ++i) send_all({heap(2, 1)[i], heap(2, 2)[i]});
  send_all(heap(3, 3));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise(64, 0) + Bytes(128) + noise(64, 3));
  EXPECT_THAT(result.warnings, HasSubstr("two heaps had the count 2 at once"));
}

TEST_P(Protocols, RtpMergesTwoLegsThatEachLosePackets) {
  config_.method.rtp = {16};
  config_.open_batches = 0;
  const auto send_number = [&](std::uint64_t i) { send(rtp_packet({i, i * 48}, noise(64, i))); };
  for (std::uint64_t i = 0; i < 360; ++i) {
    if (i < 320 && i % 7 != 3) send_number(i);
    if (i >= 40 && (i - 40) % 7 != 5) send_number(i - 40);
  }
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 320));
  EXPECT_EQ(result.counters.late + result.counters.missing + result.counters.resyncs, 0);
  EXPECT_EQ(result.warnings, "");
}

TEST_P(Protocols, RtpRefusesOverlongHeadersAndFollowsARestart) {
  config_.method.rtp = {4};
  const auto packet = [](std::uint64_t i, std::uint32_t ssrc) {
    return rtp_packet({i, i * 48, ssrc}, noise(64, i));
  };
  for (int i = 0; i < 8; ++i) send(packet(i, 1));
  send(with(with(packet(8, 1), 0, {0x90}), 14, {0, 99}));
  send(with(with(packet(8, 1), 0, {0xa0}), 75, {200}));
  send(with(packet(8, 1), 0, {0x40}));
  for (int i = 9000; i < 9100; ++i) send(packet(i, 2));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 8) + noise_of(9000, 9100));
  EXPECT_EQ(result.counters,
            (ReorderCounters{
                .received = 111, .placed = 108, .malformed = 3, .batches = 27, .resyncs = 1}));
}

TEST_P(Protocols, RtpCountsAnOutageLongerThanItsSequenceNumbers) {
  config_.method.rtp = {4};
  for (const std::uint64_t first : {0, 70000}) {
    for (std::uint64_t i = first; i < first + 8; ++i) send(rtp_packet({i, i * 48}, noise(64, i)));
  }
  EXPECT_EQ(run().counters.missing, 70000 - 8);
}

TEST_P(Protocols, Rfc4175PlacesNothingOfAPacketWithABadSegment) {
  config_.method.rfc4175 = {8, 4, 20};
  RtpFields rtp;
  for (std::uint64_t frame = 0; frame < 3; ++frame, rtp.timestamp += 1500) {
    for (const Bytes& packet : video_packets({8, 30}, rtp, noise(80, frame))) {
      const Bytes other = with(packet, std::ssize(packet) - 5, Bytes(5, 0xee));
      send_all({with(other, 15, {200}), with(other, 17, {4}), with(other, 19, {8}), packet});
    }
  }
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 3, 80));
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{.received = 36, .placed = 9, .malformed = 18, .outside = 9, .batches = 3}));
  EXPECT_THAT(result.facts.at(0).shape, ElementsAre(1, 4, 20));
}

TEST_P(Protocols, GvspKeepsAPacketPastTheFrameOut) {
  config_.method.gvsp = {250, 5};
  for (std::uint64_t id = 1; id <= 2; ++id) {
    const std::vector<Bytes> packets = gvsp_packets({id, 100, false, 50}, noise(250, id));
    send_all(packets + std::vector{with(packets[1], 7, {4}), packets[1] + Bytes(1), Bytes(7)});
  }
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(1, 3, 250));
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{.received = 16, .placed = 6, .malformed = 6, .control = 4, .batches = 2}));
  EXPECT_THAT(result.facts.at(0).shape, ElementsAre(1, 5, 50));
}

/// Takes each field from a byte of the header, unchecked.
class GullibleDecoder final : public Decoder {
 public:
  std::uint32_t header_bytes() const noexcept override { return 4; }
  std::uint32_t slot_bytes() const noexcept override { return 16; }
  PacketPlacement decode(std::span<const std::byte> header,
                         std::uint32_t /*packet_bytes*/) const noexcept override {
    const auto byte = [&](std::size_t at) { return static_cast<std::uint32_t>(header[at]); };
    return {.values = {byte(0), byte(1)},
            .samples_offset = 4,
            .samples_bytes = byte(2),
            .slot_offset = byte(3)};
  }
};

TEST_P(Protocols, AUsersDecoderFillsSlotsInPiecesAndIsChecked) {
  config_.method.decoder = std::make_shared<GullibleDecoder>();
  config_.method.axes = {{.per_batch = 1}, {.values = {9, 7}}};
  config_.offset_base = OffsetBase::udp_payload;
  config_.keep_header_bytes = 2;
  send_all({Bytes{3, 7, 8, 8} + noise(8, 3), Bytes{3, 9, 16, 0} + noise_of(0, 2, 8),
            Bytes{3, 7, 9, 0} + Bytes(8), Bytes{3, 7, 8, 9} + Bytes(8),
            Bytes{3, 8, 8, 0} + Bytes(8), Bytes{3, 7, 8, 0} + noise(8, 2)});
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 4, 8));
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{.received = 6, .placed = 3, .malformed = 2, .outside = 1, .batches = 1}));
  EXPECT_THAT(result.facts.at(0).headers, ElementsAre(3, 9, 3, 7));
}

INSTANTIATE_TEST_SUITE_P(Paths, Protocols, testing::ValuesIn(kStagePaths),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gpuwire::test
