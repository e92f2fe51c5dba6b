// What a Sender sends, a stage of the same config receives.

#include <fmt/core.h>

#include "memory/buffer.h"
#include "support/files.h"
#include "support/reference.h"
#include "support/sent_scenario.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

Config socket_config(const std::string& stage, std::uint16_t port,
                     const std::string& more = "udp") {
  return parse_config(fmt::format(
      "gpuwire: {{cfg: {{interfaces: [{{socket_config: {{local_addr: '{}://127.0.0.1:{}'{}}}, "
      "rx: {{reorder_configs: [{{{}}}]}}}}]}}}}",
      more.substr(0, 3), port, more.substr(3), stage));
}

class Sending : public testing::TestWithParam<MemoryKind> {
 protected:
  void SetUp() override {
    if (GetParam() == MemoryKind::device) {
      SKIP_WITHOUT_GPU();
    }
  }

  /// In the memory that the test is for.
  Tensor array_of(const Bytes& values, DataType type, std::vector<std::int64_t> shape) {
    const detail::Buffer& buffer =
        arrays_.emplace_back(values.size(), detail::Placement{GetParam()});
    copy_memory(buffer.data(), values.data(), values.size(), GetParam());
    return {buffer.data(), type, std::move(shape)};
  }

 private:
  std::vector<detail::Buffer> arrays_;
};

/// With a send queue of random regions, on the software loopback.
Config with_send_queue(SentScenario& scenario, bool has_gpu) {
  using enum MemoryKind;
  const MemoryKind kind = has_gpu ? scenario.pick({host, host_pinned, device}) : host;
  Config config = scenario.config_for_frames(Engine::automatic, "loopback", "");
  config.memory_regions = {{"head", has_gpu ? host_pinned : host, 0, 1024, 50},
                           {"body", kind, 0, 1024, 4000}};
  QueueConfig& queue = config.interfaces[0].tx.queues.emplace_back(
      QueueConfig{.memory_regions = {"body"}, .batch_size = scenario.pick({1, 7, 64})});
  if (scenario.one_in(3)) queue.memory_regions = {"head", "body"};
  return config;
}

TEST_P(Sending, EachMethodReceivesWhatItSendsWithRandomConfigs) {
  for_each_sent_scenario(8, 1800, [](SentScenario& scenario) {
    const Config config = with_send_queue(scenario, GetParam() == MemoryKind::device);
    Stream stream(config);
    scenario.check_round_trip(
        stream, Sender(config, {.through = StreamQueue{&stream, "port"}, .rate_gbps = 0}),
        GetParam());
  });
}

TEST_P(Sending, EachMethodArrivesOverUdp) {
  for_each_sent_scenario(1, 1800, [](SentScenario& scenario) {
    scenario.check_round_trip(
        scenario.config_for_socket({.local_addr = fmt::format("udp://127.0.0.1:{}", free_port())}),
        GetParam());
  });
}

/// A byte each for the time, the source and the offset, as far as they fit.
class ByteDecoder : public Decoder {
 public:
  std::uint32_t header_bytes() const noexcept override { return 3; }
  std::uint32_t slot_bytes() const noexcept override { return 250; }
  PacketPlacement decode(std::span<const std::byte> header,
                         std::uint32_t packet_bytes) const noexcept override {
    const auto byte = [&](std::size_t at) { return static_cast<std::uint32_t>(header[at]); };
    return {.values = {byte(0), byte(1)},
            .samples_offset = 3,
            .samples_bytes = packet_bytes - 3,
            .slot_offset = byte(2)};
  }
};

class ByteEncoder final : public ByteDecoder {
 public:
  bool encode(const PacketPlacement& place, std::span<std::byte> header) const noexcept override {
    header[0] = static_cast<std::byte>(place.values[0]);
    header[1] = static_cast<std::byte>(place.values[1]);
    header[2] = static_cast<std::byte>(place.slot_offset);
    return true;
  }
};

Config decoder_config(std::shared_ptr<Decoder> decoder,
                      std::vector<std::uint64_t> sources = {9, 7}) {
  ReorderConfig stage{.name = "samples"};
  stage.offset_base = OffsetBase::udp_payload;
  stage.method.decoder = std::move(decoder);
  stage.method.axes = {{.per_batch = 2, .modulus = 256}, {.values = std::move(sources)}};
  stage.send.packet_size = 100;
  const SocketConfig socket{.local_addr = fmt::format("udp://127.0.0.1:{}", free_port())};
  return {.stream_type = StreamType::socket,
          .interfaces = {{.socket_config = socket, .rx = {.reorder_configs = {stage}}}}};
}

TEST_P(Sending, ADecoderThatEncodesIsSentInPiecesAndThroughItsCountersWrap) {
  const Config config = decoder_config(std::make_shared<ByteEncoder>());
  Stream stream(config);
  const Bytes values = noise(2000, 4);
  Sender(config).send(array_of(values, {}, {4, 2, 250}), {.index = 254});
  Bytes received;
  for (int i = 0; i < 2; ++i)
    received = std::move(received) + copy_of(stream.reorder("samples").next(kMaxWait).value()).data;
  EXPECT_EQ(received, values);
}

TEST(Sender, ADecoderThatCannotWriteItsHeadersIsRefused) {
  Bytes values(1500);
  const auto refusal = [&](const Config& config) {
    return error_of([&] { Sender(config).send({values.data(), {}, {2, 2, 250}}); });
  };
  EXPECT_THAT(refusal(decoder_config(std::make_shared<ByteDecoder>())),
              HasSubstr("its decoder writes no headers"));
  const Config middle_too_large = decoder_config(std::make_shared<ByteEncoder>(), {9, 300, 7});
  EXPECT_THAT(error_of([&] { Sender(middle_too_large).send({values.data(), {}, {2, 3, 250}}); }),
              HasSubstr("does not read what its encode() writes"));
}

constexpr const char* kBands =
    "method: {spead: {heap_bytes: 3000, axes: [{item: 0x1600, per_batch: 2}, {name: band, item: "
    "0x4103, %}]}}";

std::string with_bands(const std::string& keys) {
  std::string stage = kBands;
  return stage.replace(stage.find('%'), 1, keys);
}

TEST_P(Sending, AnAxisChoosesTheDestination) {
  const std::array ports{free_port(), free_port()};
  Stream low(socket_config(with_bands("values: [0]"), ports[0]));
  Stream high(socket_config(with_bands("values: [1]"), ports[1]));
  const Bytes values = noise(4 * 3000, 1);
  Sender sender(socket_config(with_bands("count: 2") + ", send: {split_by: band}", 1),
                {.to = {fmt::format("udp://127.0.0.1:{}", ports[0]),
                        fmt::format("udp://127.0.0.1:{}", ports[1])}});
  sender.send(array_of(values, {}, {2, 2, 3000}), {.index = 40});
  sender.close();
  for (std::ptrdiff_t band = 0; Stream * stream : {&low, &high}) {
    const std::optional<Batch> batch = stream->reorder("samples").next(kMaxWait);
    ASSERT_TRUE(batch);
    const auto heap = [&](std::ptrdiff_t number) {
      return Bytes(values.begin() + number * 3000, values.begin() + (number + 1) * 3000);
    };
    EXPECT_EQ(copy_of(*batch).data, heap(band) + heap(2 + band));
    EXPECT_EQ(batch->index(), 40);
    EXPECT_EQ(stream->reorder("samples").counters().outside, 0);
    ++band;
  }
}

TEST_P(Sending, ValuesThatClipAreCountedAndReported) {
  std::vector<std::string> warnings;
  Sender sender(
      socket_config(
          "method: rtp, data_types: {input_type: int8, output_type: fp32}, send: {gain: 2}",
          free_port()),
      {.on_warning = [&](const std::string& text) { warnings.push_back(text); }});
  Bytes values(640, 63);
  values[0] = values[639] = 64;
  sender.send(array_of(values, {}, {4, 160}));
  sender.close();  // Nobody listens, which does not stop it.
  EXPECT_EQ(sender.counters().packets, 4);
  EXPECT_EQ(sender.counters().clipped, 2);
  EXPECT_THAT(warnings, Contains(HasSubstr("clipped 2 values")));
}

TEST_P(Sending, AFullQueueHoldsTheCallerBackAndDropsNothing) {
  // A GPU gets the headers of a burst of thousands by a copy.
  for (const auto& [packets, bytes, repeats] : {std::tuple(64, 1000, 600), {3000, 64, 20}}) {
    const Config config =
        socket_config(fmt::format("method: {{rtp: {{packets_per_batch: {}}}}}", packets),
                      free_tcp_port(), fmt::format("tcp, message_size: {}", 12 + bytes));
    Stream stream(config);
    const Bytes values = noise(static_cast<std::size_t>(packets) * bytes, 2);
    const Tensor array = array_of(values, {}, {packets, bytes});
    const std::jthread sending([&, count = repeats] {
      Sender sender(config);
      for (int i = 0; i < count; ++i) sender.send(array);
    });
    for (int i = 0; i < repeats; ++i) {
      const std::optional<Batch> batch = stream.reorder("samples").next(kMaxWait);
      ASSERT_TRUE(batch && copy_of(*batch).data == values) << packets << " packets, batch " << i;
    }
  }
}

TEST_P(Sending, ACaptureHasTheTimeAndDescriptionThatWereGiven) {
  const Scratch scratch;
  const UtcTime start{1'800'000'000s + 250ms};
  const Bytes values = noise(128 * 512, 3);
  for (const char* method : {"vita49: {sample_rate: 1024000}", "vdif: {frames_per_second: 2048}",
                             "spead: {heap_bytes: 512, axes: [{item: 0x1600, per_batch: 64, step: "
                             "512, rate: 1048576, epoch: 1700000000}]}"}) {
    const Config config =
        socket_config(fmt::format("method: {{{}}}, data_types: {{output_type: uint8}}, send: "
                                  "{{type: uint8, frequency: 1e9}}",
                                  method),
                      5000);
    Sender sender(config, {.capture = scratch.path("sent.pcap"), .start = start + 6s});
    sender.send(array_of(values, {}, {128, 512}), {.index = 64, .time = start});
    sender.close();
    Stream stream(config, {.pcap = scratch.path("sent.pcap")});
    const std::optional<Batch> batch = stream.reorder("samples").next(kMaxWait);
    ASSERT_TRUE(batch) << method;
    const auto first = std::find(batch->present(), batch->present() + 64, 1) - batch->present();
    const bool is_radio = std::string_view(method).starts_with("vita49");
    EXPECT_EQ(*batch->time() + first * (is_radio ? 500us : 0us), start + 6s) << method;
    EXPECT_EQ(batch->segment().frequency, is_radio ? std::optional(1e9) : std::nullopt);
  }
}

INSTANTIATE_TEST_SUITE_P(, Sending, testing::Values(MemoryKind::host, MemoryKind::device),
                         [](const auto& each) { return each.index == 0 ? "Cpu" : "Gpu"; });

TEST(Sender, AnArrayThatDoesNotFitIsRefusedWithBothShapes) {
  Sender sender(socket_config(
      with_bands("count: 4") + ", data_types: {input_type: int8, output_type: fp32, complex: true}",
      free_port()));
  std::vector<float> values(24000);
  const auto refusal = [&](DataType type, std::vector<std::int64_t> shape,
                           std::vector<std::int64_t> strides = {}) {
    return error_of(
        [&] { sender.send({values.data(), type, std::move(shape), std::move(strides)}); });
  };
  constexpr DataType kPair{DataType::kComplex, 64};
  EXPECT_THAT(refusal(kPair, {4, 2, 1500}), AllOf(HasSubstr("(4, 2, 1500) of complex64"),
                                                  HasSubstr("(2, 4, 1500) of complex fp32")));
  EXPECT_THAT(refusal({DataType::kFloat, 32}, {2, 4, 3000}), HasSubstr("a last axis of 2"));
  EXPECT_THAT(refusal(kPair, {2, 4, 1500}, {1500, 3000, 1}), HasSubstr("contiguous"));
  EXPECT_THAT(refusal(kPair, {11999}), HasSubstr("(11999)"));
  const std::vector<std::uint8_t> mask(4, 1);
  EXPECT_THAT(
      error_of([&] { sender.send({values.data(), kPair, {2, 4, 1500}}, {.present = mask}); }),
      HasSubstr("the mask has 4 entries, and the array has 8 slots"));
  EXPECT_EQ(sender.counters().packets + sender.counters().control, 0);
  EXPECT_EQ(refusal(kPair, {2, 4, 1500}), "no error");
}

TEST(Sender, ClosingSaysHowMuchWasNotSent) {
  Sender sender(socket_config("method: rtp", free_tcp_port(), "tcp, message_size: 112"));
  Bytes values(500);
  sender.send({values.data(), {}, {5, 100}});
  EXPECT_THAT(error_of([&] { sender.close(); }), HasSubstr("5 of 5 packets were not sent"));
}

TEST(Sender, NoPacedPacketLeavesEarlyAndAbsentSlotsTakeTheirTime) {
  const Peer receiver;
  Sender sender(socket_config("method: {vdif: {frames_per_second: 200}}", receiver.port()));
  Bytes values(41 * 64);
  std::vector<std::uint8_t> present(41, 0);
  present.front() = present.back() = 1;
  const auto start = std::chrono::steady_clock::now();
  sender.send({values.data(), {}, {41, 64}}, {.present = present});
  receiver.receive();
  EXPECT_EQ(receiver.receive().size(), 96);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 199ms);
}

TEST(Sender, ImpairmentsAreThoseThatTheReceiverCounts) {
  const Scratch scratch;
  const Config config = socket_config("method: rtp", 5000);
  Sender sender(config, {.capture = scratch.path("sent.pcap"), .impair = {0.05, 0.05, 16, 7}});
  Bytes values(6400 * 8);
  sender.send({values.data(), {}, {6400, 8}}, {.index = 64});
  sender.close();
  Stream stream(config, {.pcap = scratch.path("sent.pcap")});
  collect(stream.reorder("samples"));
  const ReorderCounters seen = stream.reorder("samples").counters();
  EXPECT_GT(sender.counters().lost, 200);
  EXPECT_EQ(seen.placed, 6400 - sender.counters().lost);
  EXPECT_EQ(seen.duplicate + seen.late, sender.counters().duplicated);
}

TEST(Sender, ABatchIsSentOnWithItsIndexAndMask) {
  const Config first = socket_config("method: {rtp: {packets_per_batch: 4}}", free_port());
  const Config second =
      socket_config("method: {vdif: {frames_per_second: 1000, frames_per_batch: 4}}", free_port());
  Stream near(first);
  Stream far(second);
  Bytes values = noise(4 * 80, 5);
  const std::vector<std::uint8_t> present{1, 1, 0, 1};
  Sender(first).send({values.data(), {}, {4, 80}}, {.index = 400, .present = present});
  near.stop();
  Sender(second).send(*near.reorder("samples").next(kMaxWait));
  far.stop();
  const std::optional<Batch> batch = far.reorder("samples").next(kMaxWait);
  ASSERT_TRUE(batch);
  std::fill_n(&values[160], 80, 0);
  EXPECT_EQ(copy_of(*batch).data, values);
  EXPECT_EQ(batch->index(), 400);
  EXPECT_EQ(batch->present_count(), 3);
}

}  // namespace
}  // namespace gpuwire::test
