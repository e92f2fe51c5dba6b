// What a Sender sends, a stage of the same config receives.

#include <fmt/core.h>

#include "config/defaults.h"
#include "memory/gpu.h"
#include "protocols/header_writer.h"
#include "send/encoding.h"
#include "support/dice.h"
#include "support/files.h"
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

Bytes bytes_of(const Batch& batch) {
  Bytes bytes(batch.size_bytes());
  batch.copy_data(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

/// A random config, and three batches of it with some slots absent.
class SentScenario : public Dice {
 public:
  static constexpr std::size_t kBatches = 3;

  SentScenario(std::uint64_t seed, const detail::Method& method) : Dice(seed) {
    choose_stage(method);
    const detail::SentStream stream(stage);
    const std::size_t messages = kBatches * stream.grid.slots();
    for (std::size_t i = 0; i < messages; ++i)
      values =
          std::move(values) + convert(stream.types, noise(stream.message_bytes, seed * 1000 + i));
    type = detail::array_type_of(stream.types ? stream.types->output_type : SampleType::uint8);
    shape = {kBatches};
    for (const detail::BatchAxis& axis : stream.axes)
      shape.push_back(static_cast<std::int64_t>(axis.length));
    const bool has_pairs = stream.types && stream.types->complex;
    shape.push_back(
        static_cast<std::int64_t>(values.size() / messages / type.bytes() / (has_pairs ? 2 : 1)));
    if (has_pairs) shape.push_back(2);
  }

  Config config(bool has_gpu) {
    using enum MemoryKind;
    const MemoryKind kind = has_gpu ? pick({host, host_pinned, device}) : host;
    Config made{.memory_regions = {{"head", has_gpu ? host_pinned : host, 0, 1024, 50},
                                   {"body", kind, 0, 1024, 4000}},
                .interfaces = {
                    {.name = "port", .address = "loopback", .rx = {.reorder_configs = {stage}}}}};
    made.interfaces[0].rx.flows = {{.id = 1, .match = {.udp_dst = PortRange{2000}}}};
    made.interfaces[0].tx.queues = {{.memory_regions = {"body"}, .batch_size = pick({1, 7, 64})}};
    if (one_in(3)) made.interfaces[0].tx.queues[0].memory_regions = {"head", "body"};
    return made;
  }

  ReorderConfig stage;
  Bytes values;
  DataType type;
  std::vector<std::int64_t> shape;

 private:
  void choose_stage(const detail::Method& method) {
    using enum SampleType;
    std::optional<DataTypes> types;
    if (method.packets_span_slots) {
      types = {.input_type = pick({bfp9, bfp14, int16}), .complex = true};
    } else if (!one_in(5)) {
      types = {.input_type = pick({int2, uint4, int8, uint10, int12, int16, uint16}),
               .scale = pick({1.0, 0.125, 0.3}),
               .complex = one_in(2)};
      // The reference knows no padded words.
      if (method.name == "vdif" && 32 % detail::bits_of(types->input_type) != 0)
        types->input_type = uint2;
      types->swap_iq = one_in(4);
      if (types->scale == 1) types->output_type = pick({fp32, int32, fp64});
    }
    detail::ExampleStream example{pick({360U, 600U, 1800U}), pick({64U, 96U}), pick({1U, 3U}),
                                  types};
    stage = method.example(example);
    stage.data_types = types;
    stage.open_batches = kBatches;
    const bool is_cut = detail::shape_of(stage).fill == detail::SlotFill::pieces;
    (is_cut ? stage.send.packet_size : stage.packet_size) = example.sample_bytes;
    detail::fill_stage_defaults(stage, std::nullopt);
    const std::vector<detail::BatchAxis> axes = detail::shape_of(stage).axes;
    if (axes.size() == 2 && method.cells_are_sources && one_in(2))
      stage.order = {axes[1].name, axes[0].name};
    if (!method.finds_samples) stage.trailer_bytes = pick({0, 5});
  }
};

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

  void check_round_trip(SentScenario& scenario) {
    const Config config = scenario.config(GetParam() == MemoryKind::device);
    Stream stream(config);
    const Tensor array = array_of(scenario.values, scenario.type, scenario.shape);
    Sender sender(config, {.through = StreamQueue{&stream, "port"}, .rate_gbps = 0});
    std::vector<std::uint8_t> present(sender.check(array).slots, 1);
    const std::size_t slots = present.size() / SentScenario::kBatches;
    for (std::size_t slot = slots; slot < 2 * slots; ++slot)
      present[slot] = scenario.one_in(5) ? 0 : 1;
    sender.send(array, {.present = present});
    sender.close();
    EXPECT_EQ(sender.counters().clipped, 0);
    stream.stop();

    std::size_t number = 0;
    for (const Batch batch : stream.reorder("samples").batches()) {
      ASSERT_LT(number, SentScenario::kBatches);
      ASSERT_EQ(batch.size_bytes() * SentScenario::kBatches, scenario.values.size());
      const auto first =
          scenario.values.begin() + static_cast<std::ptrdiff_t>(number * batch.size_bytes());
      Bytes expected(first, first + static_cast<std::ptrdiff_t>(batch.size_bytes()));
      for (std::size_t slot = 0; slot < slots; ++slot) {
        ASSERT_EQ(batch.present()[slot], present[number * slots + slot]) << slot;
        if (batch.present()[slot] == 0)
          std::fill_n(&expected[slot * batch.slot_bytes()], batch.slot_bytes(), 0);
      }
      ASSERT_TRUE(bytes_of(batch) == expected) << "batch " << number;
      ++number;
    }
    EXPECT_EQ(number, SentScenario::kBatches) << testing::PrintToString(stream.warnings());
  }

 private:
  std::vector<detail::Buffer> arrays_;
};

TEST_P(Sending, EachMethodReceivesWhatItSendsWithRandomConfigs) {
  for (const detail::Method* method : detail::all_methods()) {
    for (std::uint64_t seed = 0; method->example != nullptr && seed < 8 && !HasFailure(); ++seed) {
      SCOPED_TRACE(fmt::format("{} with seed {}", method->name, seed));
      SentScenario scenario(seed * 31 + method->name.size(), *method);
      check_round_trip(scenario);
    }
  }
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
    EXPECT_EQ(bytes_of(*batch), heap(band) + heap(2 + band));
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
  const Config config = socket_config("method: rtp", free_tcp_port(), "tcp, message_size: 1012");
  Stream stream(config);
  const Bytes values = noise(64000, 2);
  const Tensor array = array_of(values, {}, {64, 1000});
  constexpr int kRepeats = 600;
  std::jthread sending([&] {
    Sender sender(config);
    for (int i = 0; i < kRepeats; ++i) sender.send(array);
  });
  for (int i = 0; i < kRepeats; ++i) {
    const std::optional<Batch> batch = stream.reorder("samples").next(kMaxWait);
    ASSERT_TRUE(batch && bytes_of(*batch) == values) << i;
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
  EXPECT_EQ(bytes_of(*batch), values);
  EXPECT_EQ(batch->index(), 400);
  EXPECT_EQ(batch->present_count(), 3);
}

}  // namespace
}  // namespace gpuwire::test
