// Random streams through each path of a stage, against the reference.

#include <rapidcheck.h>

#include <deque>
#include <random>

#include "reorder/stage.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

struct Placing {
  const char* name;
  ReorderType type;
  MemoryKind packets;
  MemoryKind output;

  friend std::ostream& operator<<(std::ostream& out, const Placing& each) {
    return out << each.name;
  }
};

struct Sent {
  Bytes bytes;
  Framing framing = Framing::ethernet;
};

/// A config, the pushes of a damaged stream, and what must come of them.
class Scenario {
 public:
  Scenario(std::uint64_t seed, bool gentle) : random_(seed), gentle_(gentle) {
    choose_config();
    reference.emplace(config, slots, modulus_);
    std::vector<std::size_t> totals{0};
    const std::size_t longest_push = pick({1, 7, 40, 300});
    for (const Wide position : choose_order()) {
      if (pushes.empty() || below(longest_push) == 0) {
        pushes.emplace_back();
        totals.push_back(reference->counters.batches + reference->counters.withheld);
      }
      pushes.back().push_back(make_packet((position % modulus_ + modulus_) % modulus_));
    }
    reference->finish();
    totals.push_back(reference->counters.batches + reference->counters.withheld);
    // Few enough to be reused, and enough for what a GPU may still have in flight.
    for (std::size_t i = 0; i < totals.size(); ++i) {
      buffers = std::max(buffers, totals[i] - totals[i < 6 ? 0 : i - 6] + config.open_batches + 2);
    }
  }

  std::size_t below(std::size_t end) { return random_() % end; }

  ReorderConfig config;
  std::int64_t slots = 0;
  std::size_t size = 0;
  std::size_t buffers = 0;
  std::vector<std::vector<Sent>> pushes;
  std::optional<ReferenceReorder> reference;

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  bool one_in(std::size_t odds) { return odds != 0 && below(odds) == 0; }

  void choose_config() {
    const bool from_payload = one_in(2);
    base_ = from_payload ? 0 : 42;
    config.offset_base = from_payload ? OffsetBase::udp_payload : OffsetBase::frame;
    config.open_batches = pick({1, 2, 2, 2, 3, 5});
    config.missing_action = one_in(6) ? MissingAction::drop : MissingAction::passthrough;
    config.payload_byte_offset = base_ + 12 + below(20);
    size = one_in(10) ? 500 + below(3000) : 4 + below(150);
    if (!one_in(4)) {
      config.data_types = {static_cast<SampleType>(below(6)), static_cast<SampleType>(5 + below(5)),
                           static_cast<Endianness>(below(2)), pick({1.0, 1.0, 0x1p-7, -1 / 127.0})};
    }
    if (one_in(2)) config.packet_size = size = (size + 11) / 12 * 12;

    BitField& counter = config.method.sequence_number;
    counter = {static_cast<std::uint32_t>(base_ * 8 + below(16)),
               pick({4U, 7U, 10U, 16U, 32U, 32U, 47U, 64U}),
               one_in(4) ? ByteOrder::little : ByteOrder::big};
    modulus_ = Wide{1} << counter.bit_width;
    if (counter.bit_width <= 10 && one_in(2)) {
      config.method.batch_number = {(base_ + 10) * 8 + 3, counter.bit_width - pick({1U, 2U, 3U})};
      slots = 1 << (counter.bit_width - config.method.batch_number->bit_width);
      return;
    }
    slots = config.method.packets_per_batch = pick({1, 3, 4, 10, 16, 33, 70});
    if (one_in(4)) counter.modulus = modulus_ = modulus_ * 3 / 4 + 1;
  }

  std::vector<Wide> choose_order() {
    const std::size_t loss = pick({0, 0, 50, 5});
    const std::size_t twice = gentle_ ? pick({0, 0, 200}) : pick({0, 30, 3});
    const std::size_t upsets = gentle_ ? pick({0, 0, 300}) : pick({0, 150, 30});
    std::vector<Wide> order;
    Wide next = pick<Wide>({0, 5, modulus_ - 40, Wide{random_()}});
    for (std::size_t left = size > 400 ? 80 : 20 + below(500); left > 0; --left, ++next) {
      if (one_in(upsets)) order.push_back(pick<Wide>({Wide{random_()}, next + 500, next - 30}));
      if (one_in(upsets)) next = pick<Wide>({0, next + 9, next + 700, next - 40, Wide{random_()}});
      if (!one_in(loss)) order.insert(order.end(), one_in(twice) ? 2 : 1, next);
    }
    const auto depth = pick<std::ptrdiff_t>({1, 2, slots, slots, 3 * slots});
    for (auto group = order.begin(); order.end() - group >= depth; group += depth) {
      std::shuffle(group, group + depth, random_);
    }
    return order;
  }

  Sent make_packet(Wide raw) {
    const std::size_t header = config.payload_byte_offset - base_;
    const std::size_t length = one_in(25) ? below(size + 3) : size;
    Bytes payload = noise(header + length, random_());
    const auto value = static_cast<std::uint64_t>(raw);
    const std::int64_t origin = -std::int64_t{base_};
    // With a batch number, only the low bits of the sequence number count.
    set_field(payload, origin, config.method.sequence_number,
              config.method.batch_number ? value % slots + below(2) * slots : value);
    if (config.method.batch_number)
      set_field(payload, origin, *config.method.batch_number, value / slots);

    Headers headers;
    if (base_ == 0) {
      headers = {.vlan_tags = pick({0, 1, 2}), .ipv6 = one_in(2), .options = pick({0, 0, 2})};
    }
    if (one_in(40)) return make_malformed(payload, header, headers);
    reference->receive(raw, {payload.begin() + static_cast<std::ptrdiff_t>(header), payload.end()});
    if (one_in(3)) return {payload, Framing::udp_payload};
    return {frame(payload, headers) + noise(pick({0, 0, 4, 18}), 1)};
  }

  Sent make_malformed(Bytes payload, std::size_t header, Headers headers) {
    reference->receive_malformed();
    const std::size_t fault = below(4);
    if (fault == 0) return {payload, Framing::damaged};
    if (fault == 1) payload.resize(below(header));
    headers.first_fragment = fault == 2;
    Bytes bytes = frame(payload, headers);
    if (fault == 3) bytes.resize(below(bytes.size()));
    return {bytes};
  }

  std::mt19937_64 random_;
  bool gentle_;  ///< Mostly shuffles and loss, which a claim can take.
  std::uint32_t base_ = 0;
  Wide modulus_ = 0;
};

/// Returns how many bursts were claimed.
std::uint64_t check(Scenario& scenario, const Placing& path) {
  Bytes image;
  std::vector<std::pair<std::size_t, std::size_t>> extents;
  std::vector<std::size_t> offsets;
  for (const auto& push : scenario.pushes) {
    const std::size_t start = image.size();
    for (const Sent& packet : push) {
      offsets.push_back(image.size());
      image = std::move(image) + packet.bytes + Bytes(scenario.below(5), 0xee);
    }
    extents.emplace_back(start, image.size() - start);
  }
  const detail::Buffer memory(image.size(), {path.packets});
  const detail::Buffer list(
      offsets.size() * sizeof(Packet),
      {path.packets == MemoryKind::host ? MemoryKind::host : MemoryKind::host_pinned});
  copy_memory(memory.data(), image.data(), image.size(), path.packets);

  scenario.config.reorder_type = path.type;
  detail::Stage stage({.config = scenario.config,
                       .output = {path.output},
                       .buffers = scenario.buffers,
                       .buffer_bytes = (scenario.size + 3) * 16 * scenario.slots,
                       .packets_on_device = path.packets == MemoryKind::device},
                      nullptr);
  std::vector<Delivered> batches;
  const auto take = [&] {
    while (const auto batch = stage.pool().next(0s, CudaStream{}))
      batches.push_back(copy_of(*batch));
  };
  std::size_t next = 0;
  std::uint64_t wiped = 0;
  for (const auto& push : scenario.pushes) {
    const std::span<Packet> packets = list.as<Packet>().subspan(next, push.size());
    for (std::size_t i = 0; i < push.size(); ++i, ++next) {
      packets[i] = {memory.data() + offsets[next], static_cast<std::uint32_t>(push[i].bytes.size()),
                    push[i].framing};
    }
    stage.push(packets, {});
    if (scenario.below(4) == 0) stage.drain();
    // What the stage says it is done with, it must not read again.
    for (const std::uint64_t done = stage.completed(); wiped < done; ++wiped) {
      const auto [start, length] = extents[wiped];
      copy_memory(memory.data() + start, Bytes(length, 0x77).data(), length, path.packets);
    }
    take();
  }
  stage.finish();
  take();
  RC_ASSERT(stage.counters() == scenario.reference->counters);
  RC_ASSERT(batches == scenario.reference->batches);
  return stage.claimed_bursts();
}

class ReorderProperty : public testing::TestWithParam<Placing> {
 protected:
  void SetUp() override {
    if (GetParam().type == ReorderType::gpu) {
      SKIP_WITHOUT_GPU();
    }
  }

  /// Returns the sum of the scenarios' counters, to show that they covered what they should.
  ReorderCounters check_scenarios(bool gentle) {
    ReorderCounters sum;
    EXPECT_TRUE(rc::check([&] {
      Scenario scenario(*rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>()), gentle);
      claimed_ += check(scenario, GetParam());
      const ReorderCounters& seen = scenario.reference->counters;
      sum.duplicate += seen.duplicate;
      sum.late += seen.late;
      sum.missing += seen.missing;
      sum.malformed += seen.malformed;
      sum.resyncs += seen.resyncs;
    }));
    return sum;
  }

  std::uint64_t claimed_ = 0;
};

TEST_P(ReorderProperty, MatchesTheReferenceThroughDuplicatesStraysAndRestarts) {
  const ReorderCounters sum = check_scenarios(false);
  EXPECT_GT(std::min({sum.duplicate, sum.late, sum.missing, sum.malformed, sum.resyncs}), 0);
}

TEST_P(ReorderProperty, MatchesTheReferenceThroughShufflesLossAndWraps) {
  EXPECT_GT(check_scenarios(true).missing, 0);
  EXPECT_EQ(claimed_ > 0, GetParam().packets == MemoryKind::device);
}

INSTANTIATE_TEST_SUITE_P(
    Paths, ReorderProperty,
    testing::Values(
        Placing{"Cpu", ReorderType::cpu, MemoryKind::host, MemoryKind::host},
        Placing{"GpuFromPinned", ReorderType::gpu, MemoryKind::host_pinned, MemoryKind::device},
        Placing{"GpuFromDevice", ReorderType::gpu, MemoryKind::device, MemoryKind::device},
        Placing{"GpuToPinned", ReorderType::gpu, MemoryKind::device, MemoryKind::host_pinned}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace gpuwire::test
