// Loss is never hidden: what a stage counts and says when its stream or its config is wrong.

#include <csignal>

#include "support/captures.h"
#include "support/command.h"
#include "support/instruments.h"
#include "support/sockets.h"
#include "support/stage_paths.h"

namespace gpuwire::test {
namespace {

class Loss : public OnEachPath {
 protected:
  StageResult run(const std::vector<Bytes>& payloads) const {
    std::vector<std::vector<Sent>> pushes;
    for (std::size_t i = 0; i < payloads.size(); ++i) {
      if (i % 50 == 0) pushes.emplace_back();
      pushes.back().push_back({payloads[i], Framing::udp_payload});
    }
    return run_stage(GetParam(), config_, pushes, 80, 1 << 14);
  }
  static std::vector<Bytes> numbered(std::uint32_t count, std::uint32_t step = 1) {
    std::vector<Bytes> payloads;
    for (const std::uint32_t number : count_up(0, count))
      payloads.push_back(counted(number * step));
    return payloads;
  }
  static Bytes samples_of(const std::vector<Bytes>& payloads) {
    Bytes all;
    for (const Bytes& payload : payloads) all = std::move(all) + slice(payload, 4, 8);
    return all;
  }

  ReorderConfig config_{
      .payload_byte_offset = 4, .method = {{0, 32}, 16}, .offset_base = OffsetBase::udp_payload};
};

TEST_P(Loss, ATrailerIsNoSample) {
  config_.trailer_bytes = 4;
  std::vector<Bytes> payloads = numbered(64);
  for (Bytes& payload : payloads) payload = payload + Bytes(4, 0xee);
  const StageResult result = run(payloads);
  EXPECT_EQ(result.samples(), samples_of(payloads));
  EXPECT_EQ(result.warnings, "");
}

TEST_P(Loss, AFirstPacketOfOddSizeDoesNotSetTheSize) {
  for (const std::size_t size : {6, 20}) {
    std::vector<Bytes> payloads = numbered(160);
    payloads[0].resize(size);
    const StageResult result = run(payloads);
    EXPECT_EQ(slice(result.samples(), 8, 9999), slice(samples_of(numbered(160)), 8, 9999));
    EXPECT_EQ(result.counters.padded + result.counters.malformed, 1);
  }
}

TEST_P(Loss, PaddingIsCountedAndNamesTheKey) {
  config_.packet_size = 16;
  const StageResult result = run(numbered(640));
  EXPECT_EQ(result.counters.padded, 640);
  EXPECT_THAT(result.warnings, AllOf(HasSubstr("640 slots were short of their 16 sample bytes"),
                                     HasSubstr("Check packet_size")));
  EXPECT_EQ(result.counters.missing, 0);
  EXPECT_THAT(result.batches.at(0).present, testing::Each(0));
  EXPECT_EQ(result.facts.at(0).short_slots.at(1), (ShortSlot{1, 8}));
}

TEST_P(Loss, OneCorruptCounterCostsAtMostTwoSlotsAndShiftsNothing) {
  for (const std::uint32_t wrong : {560U, 531U, 500U ^ 2048, 500U ^ 256, 1U << 31}) {
    SCOPED_TRACE(wrong);
    std::vector<Bytes> payloads = numbered(1008);
    const Bytes expected = samples_of(payloads);
    payloads[500] = big_endian(wrong, 4) + Bytes(8, 0xee);
    const StageResult result = run(payloads);
    const Bytes samples = result.samples();
    ASSERT_EQ(samples.size(), expected.size());
    for (std::size_t slot = 0; slot < 1008; ++slot) {
      if (slot == 500 || slot == wrong) continue;
      ASSERT_EQ(slice(samples, slot * 8, 8), slice(expected, slot * 8, 8)) << slot;
    }
    EXPECT_EQ(result.counters.resyncs, 0);
  }
}

TEST_P(Loss, TwoSendersInOneSlotAreAWarningAndPlainCopiesAreNot) {
  for (const bool differs : {false, true}) {
    std::vector<Bytes> payloads;
    for (const Bytes& payload : numbered(15))
      payloads =
          payloads + std::vector{payload, differs ? slice(payload, 0, 4) + Bytes(8, 1) : payload};
    EXPECT_EQ(run(payloads).warnings.find("two senders") != std::string::npos, differs);
  }
}

TEST_P(Loss, MoreZerosThanDataIsAWarning) {
  EXPECT_THAT(run(numbered(64, 4)).warnings,
              AllOf(HasSubstr("more zeros than data"), HasSubstr("method.axes")));
}

INSTANTIATE_TEST_SUITE_P(Paths, Loss, testing::ValuesIn(kStagePaths),
                         testing::PrintToStringParamName());

std::string write_counter_config(const Scratch& scratch, std::uint16_t port,
                                 const std::string& more = "") {
  return scratch.write("c.yaml", R"(gpuwire:
  cfg:
    interfaces:
    - socket_config: {local_addr: "udp://127.0.0.1:)" +
                                     std::to_string(port) + R"("}
      rx:
        queues: [{id: 0, timeout_us: 200000}]
        reorder_configs:
        - offset_base: udp_payload
          payload_byte_offset: 4
          method: {seq_packets_per_batch: {sequence_number: {bit_offset: 0, bit_width: 32}, packets_per_batch: 128}}
          )" + more);
}

TEST(LossInTheCommand, DiscardsCountAsLoss) {
  const Scratch scratch;
  const Outcome outcome =
      run_gpuwire({"run", write_counter_config(scratch, 2000, "packet_size: 4"), "--pcap",
                   scratch.write("in.pcap", capture_of(counted_frames(count_up(0, 64))))});
  EXPECT_THAT(outcome.out, HasSubstr("0 missing, 64 discarded (100.0% loss)"));
  EXPECT_THAT(outcome.err, HasSubstr("set packet_size to the longest"));
}

TEST(LossInTheCommand, APauseOfTheReceiverMakesNoPacketLate) {
  const Scratch scratch;
  const std::uint16_t port = free_port();
  // The timeout is far longer than the sending takes, and shorter than the pause.
  Process receiver(gpuwire_with({"run", write_counter_config(scratch, port), "--seconds", "30",
                                 "--set", "interfaces.rx.queues.timeout_us=1000000"}));
  receiver.wait_for("running");
  const Peer sender;
  for (const std::uint32_t number : count_up(0, 200)) {
    if (number == 8) {
      std::this_thread::sleep_for(20ms);
      receiver.freeze();
    }
    sender.send(port, counted(number));
  }
  std::this_thread::sleep_for(1200ms);
  receiver.signal(SIGCONT);
  std::this_thread::sleep_for(100ms);
  receiver.signal(SIGTERM);
  EXPECT_THAT(receiver.finish().out, HasSubstr("placed=200 duplicate=0 late=0"));
}

}  // namespace
}  // namespace gpuwire::test
