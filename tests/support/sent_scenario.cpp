#include "support/sent_scenario.h"

#include <fmt/core.h>

#include "config/defaults.h"
#include "memory/buffer.h"
#include "protocols/header_writer.h"
#include "send/encoding.h"
#include "support/reference.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

constexpr std::size_t kBatches = 3;

}  // namespace

SentScenario::SentScenario(std::uint64_t seed, const detail::Method& method,
                           std::uint32_t most_sample_bytes)
    : Dice(seed) {
  choose_stage(method, most_sample_bytes);
  const detail::SentStream stream(stage_);
  const std::size_t messages = kBatches * stream.grid.slots();
  for (std::size_t i = 0; i < messages; ++i)
    values_ =
        std::move(values_) + convert(stream.types, noise(stream.message_bytes, seed * 1000 + i));
  type_ = detail::array_type_of(stream.types ? stream.types->output_type : SampleType::uint8);
  shape_ = {kBatches};
  for (const detail::BatchAxis& axis : stream.axes)
    shape_.push_back(static_cast<std::int64_t>(axis.length));
  const bool has_pairs = stream.types && stream.types->complex;
  shape_.push_back(
      static_cast<std::int64_t>(values_.size() / messages / type_.bytes() / (has_pairs ? 2 : 1)));
  if (has_pairs) shape_.push_back(2);
}

void SentScenario::choose_stage(const detail::Method& method, std::uint32_t most_sample_bytes) {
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
  detail::ExampleStream example{std::min(pick({360U, 600U, 1800U}), most_sample_bytes),
                                pick({64U, 96U}), pick({1U, 3U}), types};
  stage_ = method.example(example);
  stage_.data_types = types;
  stage_.open_batches = kBatches;
  const bool is_cut = detail::shape_of(stage_).fill == detail::SlotFill::pieces;
  (is_cut ? stage_.send.packet_size : stage_.packet_size) = example.sample_bytes;
  detail::fill_stage_defaults(stage_, std::nullopt);
  const std::vector<detail::BatchAxis> axes = detail::shape_of(stage_).axes;
  if (axes.size() == 2 && method.cells_are_sources && one_in(2))
    stage_.order = {axes[1].name, axes[0].name};
  if (!method.finds_samples) stage_.trailer_bytes = pick({0, 5});
}

Config SentScenario::config_for_frames(Engine engine, const std::string& to,
                                       const std::string& from) const {
  Config config{
      .interfaces = {{.name = "port", .address = to, .rx = {.reorder_configs = {stage_}}}}};
  config.engine = engine;
  RxConfig& rx = config.interfaces[0].rx;
  rx.flows = {{.id = 1, .match = {.udp_dst = PortRange{2000}}}};
  rx.reorder_configs[0].send.interface = from;
  rx.reorder_configs[0].send.eth_dst = {"ff:ff:ff:ff:ff:ff"};
  return config;
}

Config SentScenario::config_for_socket(const SocketConfig& socket) const {
  return {.stream_type = StreamType::socket,
          .interfaces = {
              {.name = "port", .socket_config = socket, .rx = {.reorder_configs = {stage_}}}}};
}

void SentScenario::check_round_trip(const Config& config, MemoryKind kind) {
  Stream stream(config);
  check_round_trip(stream, Sender(config, {.rate_gbps = kGentleGbps}), kind);
}

void SentScenario::check_round_trip(Stream& stream, Sender sender, MemoryKind kind) {
  const detail::Buffer buffer(values_.size(), detail::Placement{kind});
  copy_memory(buffer.data(), values_.data(), values_.size(), kind);
  const Tensor array{buffer.data(), type_, shape_};
  std::vector<std::uint8_t> present(sender.check(array).slots, 1);
  const std::size_t slots = present.size() / kBatches;
  for (std::size_t slot = slots; slot < 2 * slots; ++slot) present[slot] = one_in(5) ? 0 : 1;
  sender.send(array, {.present = present});
  sender.close();
  EXPECT_EQ(sender.counters().clipped, 0);
  EXPECT_TRUE(eventually([&] {
    return accounted_for(stream.rx("port")) >= sender.counters().packets;
  })) << accounted_for(stream.rx("port"))
      << " of " << sender.counters().packets;
  stream.stop();
  check_batches(stream, present);
}

void SentScenario::check_batches(Stream& stream, const std::vector<std::uint8_t>& present) const {
  const std::size_t slots = present.size() / kBatches;
  std::size_t number = 0;
  for (const Batch batch : stream.reorder("samples").batches()) {
    ASSERT_LT(number, kBatches);
    ASSERT_EQ(batch.size_bytes() * kBatches, values_.size());
    const auto first = values_.begin() + static_cast<std::ptrdiff_t>(number * batch.size_bytes());
    Bytes expected(first, first + static_cast<std::ptrdiff_t>(batch.size_bytes()));
    for (std::size_t slot = 0; slot < slots; ++slot) {
      ASSERT_EQ(batch.present()[slot], present[number * slots + slot])
          << slot << testing::PrintToString(stream.warnings());
      if (batch.present()[slot] == 0)
        std::fill_n(&expected[slot * batch.slot_bytes()], batch.slot_bytes(), 0);
    }
    ASSERT_TRUE(copy_of(batch).data == expected) << "batch " << number;
    ++number;
  }
  EXPECT_EQ(number, kBatches) << testing::PrintToString(stream.warnings());
}

void for_each_sent_scenario(std::uint64_t count, std::uint32_t most_sample_bytes,
                            const std::function<void(SentScenario&)>& check) {
  for (const detail::Method* method : detail::all_methods()) {
    for (std::uint64_t seed = 0; method->example != nullptr && seed < count; ++seed) {
      if (testing::Test::HasFailure()) return;
      SCOPED_TRACE(fmt::format("{} with seed {}", method->name, seed));
      SentScenario scenario(seed * 31 + method->name.size(), *method, most_sample_bytes);
      check(scenario);
    }
  }
}

}  // namespace gpuwire::test
