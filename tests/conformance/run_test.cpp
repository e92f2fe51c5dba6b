// Each method's writer and reader agree, and neither taking packets as runs nor spreading them over
// queues changes a result.

#include "protocols/example_writer.h"
#include "support/dice.h"
#include "support/sockets.h"
#include "support/stage_paths.h"
#include "support/streams.h"

namespace gpuwire::test {
namespace {

/// A method's example stream, as its own writer sends it.
struct WrittenStream {
  WrittenStream(const detail::Method& method, detail::ExampleStream example, std::size_t batches)
      : stage(method.example(example)) {
    stage.data_types = example.types;
    const detail::ExampleWriter writer(stage, example.sample_bytes);
    header_bytes = writer.header_bytes();
    for (std::size_t number = 0; number < batches * example.packets_per_batch; ++number) {
      Bytes header(header_bytes);
      writer.write(number, reinterpret_cast<std::byte*>(header.data()));
      const Bytes own = noise(example.sample_bytes, number);
      payloads.push_back(header + own);
      samples = std::move(samples) + convert(example.types, own);
    }
    batch_bytes = samples.size() / batches;
  }

  StageResult run(const StagePath& path, std::size_t per_push = 700) const {
    std::vector<std::vector<Sent>> pushes;
    for (std::size_t i = 0; i < payloads.size(); ++i) {
      if (i % per_push == 0) pushes.emplace_back();
      pushes.back().push_back(
          {frame(payloads[i]), Framing::ethernet, static_cast<std::int64_t>(i) * 1000});
    }
    return run_stage(path, stage, pushes, 40, batch_bytes);
  }

  ReorderConfig stage;
  std::size_t header_bytes = 0;
  std::size_t batch_bytes = 0;
  std::vector<Bytes> payloads;
  Bytes samples;
};

class Runs : public OnEachPath {};

TEST_P(Runs, EachMethodReadsWhatItWritesAndMuchOfThatAsRuns) {
  for (const detail::Method* method : detail::all_methods()) {
    for (const std::uint32_t sources : {1, 5}) {
      if (method->example == nullptr) continue;
      SCOPED_TRACE(std::string(method->name) + " from " + std::to_string(sources));
      const WrittenStream stream(
          *method,
          // A round of O-RAN is a whole symbol, which must be far less than a push.
          {method->name == "oran" ? 4320U : 288U, 1280, sources,
           DataTypes{SampleType::int16, SampleType::fp32, Endianness::host}},
          3);
      const StageResult result = stream.run(GetParam());
      EXPECT_EQ(result.counters.placed, stream.payloads.size());
      EXPECT_EQ(result.counters.missing + result.counters.resyncs, 0);
      EXPECT_EQ(result.warnings, "");
      EXPECT_TRUE(result.samples() == stream.samples);
      EXPECT_GT(result.packets_in_runs, stream.payloads.size() / 3);
    }
  }
}

void impair(WrittenStream& stream, Dice& dice) {
  std::vector<Bytes>& all = stream.payloads;
  for (std::size_t faults = dice.pick({1, 3, 12}); faults != 0; --faults) {
    const auto at = all.begin() + static_cast<std::ptrdiff_t>(dice.below(all.size() - 200));
    const auto length = static_cast<std::ptrdiff_t>(1 + dice.below(dice.pick({1, 8, 190})));
    const std::vector<Bytes> some(at, at + length);
    const std::size_t byte = dice.below(stream.header_bytes);
    const auto flip = static_cast<std::uint8_t>(1 << dice.below(8));
    switch (dice.below(6)) {
      case 0:
        all.erase(at, at + std::min<std::ptrdiff_t>(length, 50));
        break;
      case 1:
        all.insert(at + length + dice.pick({0, 5}), some.begin(), some.end());
        break;
      case 2:
        std::rotate(at, at + length, at + 200);
        break;
      case 3:
        std::for_each(at, at + length, [&](Bytes& each) { each[byte] ^= flip; });
        break;
      case 4:
        std::for_each(at, at + length, [&](Bytes& each) { each.resize(each.size() - 8); });
        break;
      default:
        all.insert(all.end(), some.begin(), some.end());
    }
  }
  // As one of several queues gets them: first its share of a stretch, and then the others'.
  if (!dice.one_in(3)) return;
  const std::vector<Bytes> in_order = all;
  for (std::size_t i = 256; i < all.size() / 128 * 128; ++i)
    all[i] = in_order[i / 128 * 128 + i % 64 * 2 + i / 64 % 2];
}

TEST_P(Runs, GiveWhatSinglePacketsGiveWhateverIsWrongWithTheStream) {
  const int rounds = GetParam().type == ReorderType::cpu ? 12 : 3;
  std::uint64_t packets_in_runs = 0;
  for (const detail::Method* method : detail::all_methods()) {
    for (int seed = 0; seed < rounds && method->example != nullptr; ++seed) {
      SCOPED_TRACE(std::string(method->name) + " with seed " + std::to_string(seed));
      Dice dice(seed * 31 + method->name.size());
      const std::optional<DataTypes> types =
          dice.one_in(2) ? std::optional(DataTypes{SampleType::int16, SampleType::fp16})
                         : std::nullopt;
      WrittenStream stream(*method,
                           {method->name == "oran" ? 1440U : 288U, dice.pick({256U, 640U}),
                            dice.pick({1U, 2U, 7U}), types},
                           4);
      for (const detail::BatchAxis& axis : detail::shape_of(stream.stage).axes) {
        if (seed % 3 == 0 && !axis.name.empty() && method->name != "gvsp")
          stream.stage.order.insert(stream.stage.order.begin(), axis.name);
      }
      impair(stream, dice);
      const StageResult singly = stream.run(kStagePaths[0]);
      const StageResult result = stream.run(GetParam());
      ASSERT_EQ(result.counters, singly.counters);
      ASSERT_TRUE(result.batches == singly.batches);
      ASSERT_TRUE(result.facts == singly.facts);
      ASSERT_EQ(result.warnings, singly.warnings);
      packets_in_runs += result.packets_in_runs;
    }
  }
  EXPECT_GT(packets_in_runs, 2000 * rounds);
}

// So long that the poller gives up looking for runs, and that a GPU's packets are uploaded.
TEST_P(Runs, AreNotNeededToPlaceALongShuffledStream) {
  for (const detail::Method* method : detail::all_methods()) {
    if (method->example == nullptr || method->name == "oran") continue;
    SCOPED_TRACE(method->name);
    WrittenStream stream(*method, {1152, 1280, 2}, 4);
    Dice dice(1);
    for (std::size_t i = 256; i < stream.payloads.size(); ++i)
      std::swap(stream.payloads[i], stream.payloads[i - dice.below(i % 8 + 1)]);
    const StageResult result = stream.run(GetParam(), 2500);
    EXPECT_EQ(result.counters.placed, stream.payloads.size());
    EXPECT_TRUE(result.samples() == stream.samples);
  }
}

TEST_P(Runs, OfOranGoOnThroughSlotsAndFramesButNotThroughAnIdThatIsOutOfRange) {
  const auto methods = detail::all_methods();
  // One packet for each symbol.
  WrittenStream stream(**std::ranges::find(methods, "oran", &detail::Method::name), {6720, 900, 1},
                       3);
  // Runs that ended with each slot would take at most 12 of its 14 symbols.
  EXPECT_GT(stream.run(GetParam()).packets_in_runs, stream.payloads.size() * 12 / 14);
  // Symbol 14 of slot 0, slot 2 and subframe 10 would each add up to the true time.
  for (const auto& [packet, frame, ids] :
       {std::tuple(28 * 13 + 14, 1, 0x300e), {28 * 15, 1, 0x4080}, {28 * 20, 1, 0xa000}}) {
    Bytes& header = stream.payloads[packet];
    header[9] = static_cast<std::uint8_t>(stream.payloads[0][9] + frame);
    header[10] = static_cast<std::uint8_t>(ids >> 8);
    header[11] = static_cast<std::uint8_t>(ids);
  }
  const StageResult result = stream.run(GetParam());
  EXPECT_EQ(result.counters.malformed, 3);
  EXPECT_TRUE(result.batches == stream.run(kStagePaths[0]).batches);
}

INSTANTIATE_TEST_SUITE_P(Paths, Runs, testing::Values(kStagePaths[4], kStagePaths[5]),
                         testing::PrintToStringParamName());

constexpr int kQueues = 3;

/// Sends the payloads as one flow, which each queue must get a share of, and stops the stream.
Stream receive_on_several_queues(const ReorderConfig& own, std::size_t batch_bytes,
                                 const std::vector<Bytes>& payloads, std::size_t train) {
  const std::uint16_t port = free_port();
  Config config =
      loopback_config(as_udp_server("127.0.0.1", port) + with_queues(kQueues, ", timeout_us: 0"));
  config.memory_regions[1].num_bufs = 32768;
  config.memory_regions[2].buf_size = batch_bytes;
  ReorderConfig& stage = config.interfaces[0].rx.reorder_configs[0];
  const ReorderConfig wiring = std::exchange(stage, own);
  std::tie(stage.name, stage.flow_ids, stage.memory_region) =
      std::tie(wiring.name, wiring.flow_ids, wiring.memory_region);
  Stream stream(config);
  const auto received = [&](int queue) { return stream.rx("port", queue).counters().packets; };
  const Peer peer;
  for (std::size_t first = 0; first < payloads.size(); first += train) {
    Bytes joined;
    for (std::size_t i = first; i < std::min(first + train, payloads.size()); ++i)
      joined = std::move(joined) + payloads[i];
    peer.send(port, joined, train == 1 ? 0 : static_cast<int>(payloads[0].size()));
    // A socket's buffer may be small.
    if (first % 120 != 0) continue;
    EXPECT_TRUE(eventually([&] { return received(0) + received(1) + received(2) > first; }));
  }
  stream.stop();
  for (int queue = 0; queue < kQueues; ++queue) EXPECT_GT(received(queue), payloads.size() / 8);
  return stream;
}

TEST(OneUdpFlow, OfEachMethodIsSpreadOverTheQueuesAndGivesTheSameBatches) {
  for (const detail::Method* method : detail::all_methods()) {
    // One source may be spread at random, which takes many trains to come out even.
    for (const auto& [sources, train] : {std::pair(3U, 1U), {3, 40}, {1, 1}, {1, 15}}) {
      if (method->example == nullptr || HasFailure()) continue;
      SCOPED_TRACE(std::string(method->name) + " from " + std::to_string(sources) +
                   " in trains of " + std::to_string(train));
      const WrittenStream sent(
          *method,
          {288, 240, sources, DataTypes{SampleType::int16, SampleType::fp32, Endianness::host}},
          12);
      Stream stream = receive_on_several_queues(sent.stage, sent.batch_bytes, sent.payloads, train);
      Bytes samples;
      for (const Delivered& batch : collect(stream.reorder("samples")))
        samples = std::move(samples) + batch.data;
      EXPECT_TRUE(samples == sent.samples);
      EXPECT_EQ(stream.reorder("samples").counters().placed, sent.payloads.size());
    }
  }
}

TEST(OneUdpFlow, OfOneRadioKeepsEachRetuningAtItsSample) {
  constexpr std::size_t kTunings = 12;
  constexpr std::size_t kPacketsEach = 128;
  const ReorderConfig stage{
      .name = "samples",
      .method = {.vita49 = {{.packets_per_batch = 64, .sample_rate = Ratio{1000000}}}},
      .data_types = DataTypes{SampleType::int8, SampleType::int8}};
  const Peer air;
  std::vector<Bytes> payloads;
  Sender radio({.stream_type = StreamType::socket,
                .interfaces = {{.socket_config = {{.local_addr = "udp://127.0.0.1:" +
                                                                 std::to_string(air.port())}},
                                .rx = {.reorder_configs = {stage}}}}},
               {.rate_gbps = 0});
  for (std::size_t tuning = 1; tuning <= kTunings; ++tuning) {
    Bytes values(kPacketsEach * 100, tuning);
    radio.send({values.data(), {}, {kPacketsEach, 100}},
               {.segment = Segment{.frequency = 1e6 * static_cast<double>(tuning)}});
    radio.flush();
    while (payloads.size() < radio.counters().packets) payloads.push_back(air.receive());
  }
  Stream stream = receive_on_several_queues(stage, 6400, payloads, 1);
  std::vector<std::size_t> slots(kTunings + 1);
  for (const Batch batch : stream.reorder("samples").batches()) {
    const auto tuning = static_cast<std::int8_t>(batch.segment().frequency.value() / 1e6);
    slots.at(tuning) +=
        std::ranges::count(std::span(batch.view<std::int8_t>(), batch.size_bytes()), tuning) / 100;
  }
  EXPECT_THAT(std::span(slots).subspan(1), testing::Each(kPacketsEach));
}

}  // namespace
}  // namespace gpuwire::test
