// What each protocol does with odd senders and lying headers. protocol_property_test.cpp has the
// well-behaved ones.

#include <cstring>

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

TEST_P(Protocols, Vita49LeavesOutWhatTheTrailerMarks) {
  config_.method.vita49 = {4};
  for (std::uint32_t i = 0; i < 12; ++i)
    send(vita(i, {.has_trailer = true,
                  .trailer = i == 5   ? 0x40000000U
                             : i == 9 ? 0x01001000U
                                      : 0x1000U}));
  const StageResult result = run();
  EXPECT_EQ(result.samples(),
            noise_of(0, 5) + Bytes(64) + noise_of(6, 9) + Bytes(64) + noise_of(10, 12));
  EXPECT_THAT(result.warnings, HasSubstr("2 packets of stream 0x0 were marked by their trailer"));
}

TEST_P(Protocols, Vita49TakesItsTypeFromTheContextAndFollowsAChange) {
  config_.method.vita49 = {4};
  config_.data_types = {.output_type = SampleType::int16, .input_from_header = true};
  for (int i = 0; i < 16; ++i) {
    if (i % 4 == 0) send(i < 8 ? vita_context(0, 16000, 16) : vita_context(0, 32000, 8));
    send(vita(i));
  }
  const StageResult result = run();
  const auto as = [](SampleType type) {
    return DataTypes{type, SampleType::int16, Endianness::network};
  };
  EXPECT_EQ(result.samples(), convert(as(SampleType::int16), noise_of(0, 8)) +
                                  convert(as(SampleType::int8), noise_of(8, 16)));
  EXPECT_THAT(result.facts.at(1).shape, ElementsAre(4, 16));
  EXPECT_THAT(result.facts.at(2).shape, ElementsAre(4, 32));
  EXPECT_EQ(result.facts.at(2).segment,
            (Segment{.number = 1, .sample_rate = 32000, .frequency = 1e8, .gain = 3.5}));
}

TEST_P(Protocols, Vita49RefusesAWidthThatTheContextContradicts) {
  config_.method.vita49 = {4};
  config_.data_types = {.input_type = SampleType::int8};
  send_all({vita_context(0, 16000, 16), vita(0), vita(1)});
  const StageResult result = run();
  EXPECT_EQ(result.counters.malformed, 2);
  EXPECT_THAT(result.warnings, HasSubstr("16 bits, and input_type has 8"));
}

TEST_P(Protocols, Vita49TakesLeapSecondsOffOnlyIfTheArrivalsOrTheKeySaySo) {
  constexpr std::int64_t kSecond = 1'000'000'000;
  for (const auto& [arrival, key, time] : std::vector<std::tuple<int, std::optional<bool>, int>>{
           {0, std::nullopt, 0}, {-27, std::nullopt, -27}, {-27, false, 0}, {900, true, -27}}) {
    config_.method.vita49 = {.packets_per_batch = 4, .leap_seconds = key};
    sent_.clear();
    for (int i = 0; i < 4; ++i) send(vita(i), (1'700'000'000 + arrival) * kSecond);
    EXPECT_EQ(run().facts.at(0).time_ns, (1'700'000'000 + time) * kSecond);
  }
}

TEST_P(Protocols, Vita49TakesExtensionDataOnlyByItsId) {
  for (int i = 0; i < 8; ++i) send(vita(i, {.type = 3, .stream_id = 7}));
  config_.method.vita49 = {4};
  EXPECT_EQ(run().counters.control, 8);
  config_.method.vita49 = {4, {7}};
  EXPECT_EQ(run().samples(), noise_of(0, 8));
}

TEST_P(Protocols, VdifFollowsOneStationUntilItFallsSilent) {
  config_.method.vdif = {4, 8};
  for (std::uint64_t i = 0; i < 32; ++i) {
    if (i < 16 && i != 5) send(vdif_frame({.seconds = i / 8, .frame = i % 8}, noise(64, i)));
    send(vdif_frame({.seconds = i / 8, .frame = i % 8, .station = 7}, noise(64, 100 + i)));
  }
  const StageResult result = run();
  EXPECT_EQ(result.samples(),
            noise_of(0, 5) + Bytes(64) + noise_of(6, 16) + Bytes(192) + noise_of(123, 132));
  EXPECT_EQ(result.counters.resyncs, 1);
  EXPECT_THAT(result.warnings, HasSubstr("from station 0x7"));
}

TEST_P(Protocols, VdifKnowsItsSerialNumbersInTheSecondThatEqualsItsLength) {
  config_.method.vdif = {1, 1};
  for (std::uint64_t i = 0; i < 20; ++i)
    send(little_endian(i, 8) + vdif_frame({.seconds = i}, noise(64, i)));
  EXPECT_EQ(run().samples(), noise_of(0, 20));
}

TEST_P(Protocols, VdifRefusesAnotherWidthAndFramesWithAnInvalidChannel) {
  config_.method.vdif = {4, 4};
  config_.data_types = {.input_type = SampleType::uint8};
  const Bytes frame = vdif_frame({.bits = 8}, noise(64, 0));
  send_all({vdif_frame({}, noise(64, 0)), with(frame, 18, {2, 4, 0, 0, 0, 0, 1}),
            with(frame, 18, {2, 4, 0, 0, 0, 0, 3})});
  const StageResult result = run();
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{.received = 3, .placed = 1, .malformed = 1, .control = 1, .batches = 1}));
  EXPECT_THAT(result.warnings, HasSubstr("2 bits, and input_type has 8"));
}

TEST_P(Protocols, VdifSkipsThePaddingAtTheEndOfEachWord) {
  for (const auto& [bits, is_complex, in_word] :
       {std::tuple(10U, false, 3), {10U, true, 2}, {3U, false, 10}, {6U, true, 4}}) {
    config_.method.vdif = {2, 4};
    config_.data_types = {.output_type = SampleType::int16, .offset = 1, .input_from_header = true};
    sent_.clear();
    Bytes expected;
    for (std::uint64_t i = 0; i < 4; ++i) {
      const Bytes words = noise(104, i);
      send(vdif_frame({.frame = i, .bits = bits, .is_complex = is_complex}, words));
      for (std::size_t at = 0; at < words.size(); at += 4) {
        std::uint32_t word = 0;
        std::memcpy(&word, &words[at], 4);
        for (int value = 0; value < in_word; ++value, word >>= bits)
          expected = std::move(expected) + little_endian(word % (1U << bits) - 1, 2);
      }
    }
    const StageResult result = run();
    EXPECT_EQ(result.samples(), expected) << bits;
    EXPECT_EQ(result.facts.at(0).segment.sample_rate, 4 * 26 * in_word / (is_complex ? 2 : 1));
  }
}

TEST_P(Protocols, VdifBeginsASegmentWhenItsWidthChangesForGood) {
  config_.method.vdif = {4, 16};
  config_.data_types = {.output_type = SampleType::int8, .input_from_header = true};
  for (std::uint64_t i = 0; i < 16; ++i)
    send(vdif_frame({.frame = i, .bits = i == 2 || i >= 8 ? 8U : 2U}, noise(64, i)));
  const StageResult result = run();
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{
          .received = 16, .placed = 15, .malformed = 1, .missing = 1, .batches = 4, .resyncs = 1}));
  EXPECT_THAT(result.facts.at(1).shape, ElementsAre(4, 256));
  EXPECT_THAT(result.facts.at(2).shape, ElementsAre(4, 64));
  EXPECT_EQ(result.batches.at(2).data, convert(DataTypes{.input_type = SampleType::uint8,
                                                         .output_type = SampleType::int8,
                                                         .offset = 128},
                                               noise_of(8, 12)));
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

TEST_P(Protocols, SpeadTakesThousandsOfInterleavedHeaps) {
  constexpr std::uint32_t kSources = 3000;
  config_.method.spead = {16,
                          {{.item = 0x1600, .per_batch = 1}, {.item = 0x4101, .count = kSources}}};
  for (std::uint64_t n = 0; n < std::uint64_t{4} * kSources; ++n) {
    const std::uint64_t time = n / kSources / 2;
    send(spead_packets({time * kSources + n % kSources + 1,
                        {{0x1600, time}, {0x4101, n % kSources}, {0x4300, 0, false}},
                        8},
                       Bytes(16))[n / kSources % 2]);
  }
  EXPECT_EQ(run().counters.placed, 4 * kSources);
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

TEST_P(Protocols, RtpKeepsTimeThroughASuppressedSilence) {
  config_.method.rtp = {4};
  for (std::uint64_t i = 0; i < 10; ++i)
    send(rtp_packet({i, i == 7 ? 99999 : i * 160}, noise(64, i)));
  send(rtp_packet({.sequence = 10, .timestamp = 1600, .payload_type = 13}, {60}));
  for (std::uint64_t i = 61; i < 68; ++i) send(rtp_packet({i - 50, i * 160}, noise(64, i)));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise_of(0, 10) + Bytes(std::size_t{51} * 64) + noise_of(61, 68));
  EXPECT_EQ(result.counters, (ReorderCounters{.received = 18,
                                              .placed = 17,
                                              .control = 1,
                                              .idle = 51,
                                              .batches = 5,
                                              .empty_batches = 12}));
  EXPECT_THAT(result.facts.at(3).idle_slots, ElementsAre(0));
}

TEST_P(Protocols, Rfc4175WeavesFieldsHoweverTheyAreNumberedAndStamped) {
  for (std::uint64_t variant = 0; variant < 8; ++variant) {
    SCOPED_TRACE(variant);
    config_.method.rfc4175 = {8, 6, 20,
                              (variant & 1) != 0 ? std::optional(Ratio{25}) : std::nullopt};
    sent_.clear();
    for (std::uint64_t n = 0; n < 30; ++n) {
      const std::uint64_t field = n / 3 % 2;
      const std::uint64_t row = n % 3 * 2 + field;
      send(rtp_packet({n, n / 6 * 3600 + ((variant & 2) != 0 ? field * 1800 : 0)},
                      Bytes{0, 0, 0, 20} +
                          big_endian(field << 15 | ((variant & 4) != 0 ? row : row / 2), 2) +
                          Bytes(2) + noise(20, n / 6 * 6 + row)));
    }
    EXPECT_EQ(run().samples(), noise_of(0, 30, 20));
  }
}

TEST_P(Protocols, Rfc4175TakesPairsOfLinesAndAnOutageLongerThanHalfOfItsShortNumbers) {
  config_.method.rfc4175 = {8, 8, 24, Ratio{60}, true};
  for (const std::uint64_t frame : {0, 1, 12, 13}) {
    for (std::uint64_t row = 0; row < 4; ++row) {
      const std::uint64_t sequence = frame * 4000 + row;
      send(rtp_packet({sequence, frame * 1500}, big_endian(sequence >> 16, 2) + Bytes{0, 24} +
                                                    big_endian(2 * row, 2) + Bytes(2) +
                                                    noise(24, row)));
    }
  }
  EXPECT_EQ(run().counters,
            (ReorderCounters{
                .received = 16, .placed = 16, .missing = 40, .batches = 4, .empty_batches = 10}));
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

TEST_P(Protocols, GvspTellsEachFramesTimeAndLeavesItsChunksOut) {
  config_.method.gvsp = {300, 5};
  config_.data_types = {SampleType::mono12packed, SampleType::uint16};
  // Three acquisitions of one frame each.
  for (std::uint64_t shot = 0; shot < 3; ++shot)
    send_all(gvsp_packets({1, 70, false, 40, 0x010c0006, 1000 + shot, 150},
                          noise(300, shot) + Bytes(150)));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), convert(config_.data_types, noise_of(0, 3, 300)));
  EXPECT_EQ(
      result.counters,
      (ReorderCounters{.received = 27, .placed = 15, .control = 12, .batches = 3, .resyncs = 2}));
  EXPECT_EQ(result.facts.at(1).device_timestamp, 1001);
  EXPECT_EQ(result.facts.at(1).segment,
            (Segment{.number = 1, .width = 40, .height = 5, .pixel_format = 0x010c0006}));
}

TEST_P(Protocols, GvspTakesItsTypeFromTheLeader) {
  config_.method.gvsp = {300, 5};
  config_.data_types = {.output_type = SampleType::fp32, .input_from_header = true};
  send(gvsp_packets({1, 70, false, 40, 0x010c0006}, noise(300, 9))[4]);
  send_all(gvsp_packets({2, 70, false, 40, 0x010c0006}, noise(300, 0)));
  send_all(gvsp_packets({3, 70, false, 30, 0x01100007}, noise(300, 1)));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), convert(DataTypes{SampleType::mono12packed}, noise(300, 0)) +
                                  convert(DataTypes{SampleType::uint16}, noise(300, 1)));
  EXPECT_THAT(result.warnings, HasSubstr("no leader had yet given"));
}

TEST_P(Protocols, SpeadAsksWhichOfTwoItemsOfOneLengthIsWanted) {
  use_spead();
  for (std::uint64_t time = 0; time < 4; ++time) {
    send_all(
        spead_packets({time + 1, {{0x1600, time}, {0x4300, 0, false}, {0x4301, 64, false}}, 48},
                      Bytes(64) + noise(64, time)));
  }
  const StageResult refused = run();
  EXPECT_EQ(refused.counters.placed, 0);
  EXPECT_THAT(refused.warnings, HasSubstr("items 0x4300 and 0x4301"));
  config_.method.spead->item = 0x4301;
  EXPECT_EQ(run().samples(), noise_of(0, 4));
}

TEST_P(Protocols, GvspRefusesAShapeThatTheLeaderContradicts) {
  config_.method.gvsp = {250, 5};
  for (std::uint64_t id = 1; id <= 3; ++id)
    send_all(gvsp_packets({id, 100, false, id == 2 ? 25U : 50U}, noise(250, id)));
  const StageResult result = run();
  EXPECT_EQ(result.samples(), noise(250, 1) + noise(250, 3));
  EXPECT_THAT(result.warnings, HasSubstr("10 rows, and height is 5"));
}

TEST_P(Protocols, OranTellsIdleBlocksAndSymbolsFromLostOnes) {
  config_.method.oran = {.eaxc_ids = {3, 9}, .resource_blocks = 5};
  config_.data_types = {
      .input_type = SampleType::bfp9, .bit_order = BitOrder::msb, .complex = true};
  Bytes expected;
  for (std::uint64_t symbol = 0, sequence = 0; symbol < 70; ++symbol) {
    const bool rests = symbol >= 20 && symbol < 45;
    for (const std::uint32_t id : {3, 9}) {
      const Bytes low = noise(56, symbol + id);
      const Bytes high = symbol == 50 ? Bytes() : noise(84, symbol);
      const bool is_lost = symbol == 60 && id == 9;
      expected = expected + (rests || is_lost ? Bytes(140) : low + high + Bytes(84 - high.size()));
      std::vector<std::pair<std::uint32_t, Bytes>> sections{{2, high}, {0, low}};
      if (high.empty()) sections.erase(sections.begin());
      if (!rests && !is_lost)
        sent_.push_back({oran_frame({id, sequence, symbol, id == 3, symbol > 9}, sections)});
    }
    sequence += rests ? 0 : 1;
  }
  const StageResult result = run();
  EXPECT_TRUE(result.samples() == convert(config_.data_types, expected));
  EXPECT_EQ(result.counters, (ReorderCounters{.received = 89,
                                              .placed = 89,
                                              .missing = 5,
                                              .idle = 256,
                                              .batches = 4,
                                              .empty_batches = 1}));
  EXPECT_THAT(result.facts.at(0).shape, ElementsAre(14, 2, 5, 12));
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
