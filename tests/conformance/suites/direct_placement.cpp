#include "conformance/suites/direct_placement.h"

#include "conformance/suites/wires.h"
#include "support/dice.h"
#include "support/stage_paths.h"

namespace gpuwire::test {

void DirectlyPlaced::SetUp() {
  if (GetParam().batches != MemoryKind::host) SKIP_WITHOUT_GPU();
  nic_ = GetParam().make_nic();
  if (!nic_) SKIP_OUTSIDE_VM();
}

void DirectlyPlaced::open(std::uint32_t slots, const std::vector<std::string>& overrides) {
  held_.clear();
  stream_.reset();
  delivered_.clear();
  sent_ = 0;
  const ScatteringEngine& given = GetParam();
  const std::string key = "interfaces.rx.reorder_configs.";
  const std::vector<std::string> changes =
      std::vector<std::string>{
          "memory_regions.1.buf_size=" + std::to_string(2048 * (sample_bytes_ / 400)),
          "memory_regions.2.buf_size=" + std::to_string(32768 * (sample_bytes_ / 400)),
          key + "reorder_engine=hw", key + "packet_size=" + std::to_string(sample_bytes_),
          key + "method.seq_packets_per_batch.packets_per_batch=" + std::to_string(slots)} +
      overrides;
  Config config = wired(loopback_config(changes), given.engine, given.from, given.to);
  config.memory_regions[1].kind = given.packets;
  config.memory_regions[2].kind = given.batches;
  stream_.emplace(config);
}

void DirectlyPlaced::pass(const std::vector<Bytes>& payloads) {
  Dice dice(payloads.size());
  const std::size_t longest_group = std::min<std::size_t>(48, 50000 / sample_bytes_);
  for (auto next = payloads.begin(); next != payloads.end();) {
    const std::vector<Bytes> group(
        next,
        next + std::min<std::ptrdiff_t>(1 + dice.below(longest_group), payloads.end() - next));
    next += std::ssize(group);
    std::vector<Bytes> frames;
    frames.reserve(group.size());
    for (const Bytes& payload : group) frames.push_back(frame(payload));
    send(stream_->tx("sender"), frames);
    sent_ += group.size();
    const auto end = std::chrono::steady_clock::now() + kMaxWait;
    // The stage does not count the few strays that it is still judging.
    while (stream_->rx("port").counters().packets < sent_ ||
           stage().counters().received + 8 < sent_) {
      ASSERT_LT(std::chrono::steady_clock::now(), end);
      std::this_thread::sleep_for(20us);
    }
    take_batches();
  }
}

void DirectlyPlaced::take_batches() {
  while (delivered_.size() < stage().counters().batches) {
    Batch batch = stage().next(kMaxWait).value();
    if (batch.is_empty()) continue;
    held_.emplace_back(std::move(batch), delivered_.size());
    delivered_.push_back(copy_of(held_.back().first));
    if (held_.size() < 20) continue;
    ASSERT_TRUE(copy_of(held_.front().first) == delivered_[held_.front().second]);
    held_.pop_front();
  }
}

void DirectlyPlaced::finish() {
  stream_->stop();
  take_batches();
  EXPECT_FALSE(stream_->error());
}

namespace {

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DirectlyPlaced);

std::vector<Bytes> in_order(std::uint32_t first, std::uint32_t count, std::size_t bytes) {
  std::vector<Bytes> payloads;
  while (payloads.size() < count) payloads.push_back(counted(first + payloads.size(), bytes));
  return payloads;
}

TEST_P(DirectlyPlaced, AStreamInOrderNeedsNoCopyOnceTheFirstBuffersAreUsedUp) {
  open(16);
  EXPECT_THAT(stream_->substitutions(), Contains(HasSubstr("for the flex parser")));
  pass(in_order(5, 2000, sample_bytes_));
  const std::uint64_t before = stage().slot_counters().direct;
  pass(in_order(2005, 2000, sample_bytes_));
  finish();
  EXPECT_GE(stage().slot_counters().direct - before, 2000);
  std::vector<std::uint32_t> counters(4000);
  std::iota(counters.begin(), counters.end(), 5);
  EXPECT_TRUE(delivered_ == expected_for(counters, sample_bytes_, std::nullopt, 16).batches);
}

TEST_P(DirectlyPlaced, GivesTheBatchesOfSoftwareThroughLossDisorderAndOddPackets) {
  std::uint64_t direct = 0;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto slots = std::array{4U, 16U, 50U}[seed % 3];
    open(slots);
    std::vector<Bytes> payloads;
    const auto add = [&](std::uint32_t counter, std::optional<std::size_t> bytes = {}) {
      // A copy has other samples, which must not replace the first.
      const Bytes samples = noise(bytes.value_or(sample_bytes_), payloads.size());
      payloads.push_back(big_endian(counter, 4) + samples);
    };
    // A NIC's buffers are aimed again only after its whole ring has gone round.
    const std::size_t calm = 1500;
    std::size_t until_upset = 2 * calm;
    for (std::uint32_t next = UINT32_MAX - 3000; payloads.size() < 9000; add(next++)) {
      if (--until_upset != 0) continue;
      until_upset = dice.one_in(3) ? 1 + dice.below(5) : calm + dice.below(calm);
      switch (dice.below(9)) {
        case 0:
          next += 1 + dice.below(3);
          break;
        case 1:
          next += 3 * slots;
          break;
        case 2:
          add(next - 1 - dice.below(3));
          break;
        case 3:
          add(next + 1);
          add(next);
          next += 2;
          break;
        case 4:
          add(next + 100'000'000);
          break;
        case 5:
          add(next++, dice.below(sample_bytes_));
          break;
        case 6:
          add(next++, sample_bytes_ + 1 + dice.below(900));
          break;
        case 7:
          next -= 5000;
          break;
        default:
          payloads.emplace_back(dice.below(4));
      }
    }
    std::vector<Sent> sent;
    sent.reserve(payloads.size());
    for (const Bytes& payload : payloads) sent.push_back({payload, Framing::udp_payload});
    const StageResult reference =
        run_stage(kStagePaths[0],
                  {.payload_byte_offset = 4,
                   .packet_size = sample_bytes_,
                   .method = {{0, 32}, slots},
                   .offset_base = OffsetBase::udp_payload},
                  {sent}, payloads.size() / slots + 200, slots * sample_bytes_);
    pass(payloads);
    finish();
    EXPECT_EQ(stage().counters(), reference.counters);
    EXPECT_TRUE(delivered_ == reference.batches);
    direct += stage().slot_counters().direct;
  }
  EXPECT_GT(direct, 6000);
}

TEST_P(DirectlyPlaced, ABatchThatTimesOutIsNotWrittenAfterwards) {
  open(50, {"interfaces.rx.queues.timeout_us=300000"});
  pass(in_order(0, 2020, sample_bytes_));
  ASSERT_TRUE(eventually([&] { return stage().counters().batches == 41; }));
  const Batch partial = stage().next(kMaxWait).value();
  const Delivered first_seen = copy_of(partial);
  delivered_.push_back(first_seen);
  pass(in_order(2020, 2000, sample_bytes_));
  EXPECT_GT(stage().slot_counters().direct, 0);
  EXPECT_EQ(stage().counters().late, 30);
  EXPECT_TRUE(copy_of(partial) == first_seen);
  EXPECT_EQ(first_seen.present, Bytes(20, 1) + Bytes(30));
  EXPECT_EQ(Bytes(first_seen.data.begin(), first_seen.data.begin() + sample_bytes_),
            noise(sample_bytes_, 2000));
}

TEST_P(DirectlyPlaced, AnotherFlowsPacketsReachTheirBurstsWhole) {
  const std::uint16_t other_port = 4444;
  const std::string source = std::to_string(other_port);
  open(16, {"interfaces.rx.queues.timeout_us=1000000",
            "interfaces.rx.flows=[{id: 2, match: {udp_src: " + source +
                "}, action: {type: queue, id: 0}}, {id: 1, action: {type: queue, id: 0}}]"});
  std::vector<Bytes> others;
  for (std::uint32_t turn = 0; turn < 3; ++turn) {
    pass(in_order(turn * 2400, 2400, sample_bytes_));
    // It looks like the packet that is expected.
    const Bytes& other =
        others.emplace_back(counted((turn + 1) * 2400, turn == 2 ? 1000 : sample_bytes_));
    others.back().back() ^= 1;
    send(stream_->tx("sender"),
         {frame(other, {.src_port = other_port, .vlan_tags = turn == 1 ? 1 : 0})});
  }
  finish();
  EXPECT_EQ(payloads_of(hear(stream_->rx("port"))), others);
  EXPECT_EQ(stage().counters().placed, 7200);
  EXPECT_GT(stage().slot_counters().direct, 1000);
  EXPECT_EQ(Bytes(delivered_[150].data.begin(), delivered_[150].data.begin() + sample_bytes_),
            noise(sample_bytes_, 2400));
}

}  // namespace
}  // namespace gpuwire::test
