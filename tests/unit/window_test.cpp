// The rules of docs/reorder.md, one example each, through the public stage.

#include "reorder/slot_set.h"
#include "support/captures.h"
#include "support/dice.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Window : public testing::Test {
 protected:
  void push_packets(const std::vector<Bytes>& payloads) {
    if (!stage_) stage_.emplace(config_, output_, MemoryKind::host);
    for (const Bytes& payload : payloads) {
      const Packet packet{address_of(payload), static_cast<std::uint32_t>(payload.size()),
                          Framing::udp_payload};
      stage_->push({&packet, 1});
    }
  }

  void push(const std::vector<std::uint32_t>& counters) {
    for (const std::uint32_t counter : counters) push_packets({counted(counter)});
  }

  /// The waiting batches, as "id:mask id:mask".
  std::string take() {
    std::string text;
    while (const auto batch = stage_->next(0s)) {
      last_ = copy_of(*batch);
      text +=
          (text.empty() ? "" : " ") + std::to_string(last_.id) + (last_.follows_resync ? "!" : ":");
      for (const std::uint8_t present : last_.present) text += static_cast<char>('0' + present);
    }
    return text;
  }

  std::string finish() {
    stage_->finish();
    return take();
  }

  ReorderCounters counters() const { return stage_->counters(); }
  void use_low_bits(std::uint32_t width) { config_.method.sequence_number = {32 - width, width}; }

  ReorderConfig config_{
      .payload_byte_offset = 4, .method = {{0, 32}, 4}, .offset_base = OffsetBase::udp_payload};
  MemoryRegionConfig output_{.num_bufs = 400, .buf_size = 64};
  std::optional<ManualReorder> stage_;
  Delivered last_;
};

TEST_F(Window, DeliversABatchAsSoonAsItIsFull) {
  push({2, 0, 3});
  EXPECT_EQ(take(), "");
  push({1});
  EXPECT_EQ(take(), "0:1111");
  EXPECT_EQ(last_.data, noise(8, 0) + noise(8, 1) + noise(8, 2) + noise(8, 3));
}

TEST_F(Window, KeepsAFullBatchBehindAnOpenOne) {
  push({0, 4, 5, 6, 7});
  EXPECT_EQ(take(), "");
  push({8});
  EXPECT_EQ(take(), "") << "one packet alone pushes nothing out";
  push({9});
  EXPECT_EQ(take(), "0:1000 1:1111");
}

TEST_F(Window, TellsDuplicatesFromLatePacketsAndKeepsTheFirst) {
  push({0, 1, 2, 3, 4, 2});
  push_packets({big_endian(4, 4) + Bytes(8, 9)});
  EXPECT_EQ(finish(), "0:1111 1:1000");
  EXPECT_EQ(last_.data, noise(8, 4) + Bytes(24));
  EXPECT_EQ(counters(),
            (ReorderCounters{.received = 7, .placed = 5, .duplicate = 1, .late = 1, .batches = 2}));
}

TEST_F(Window, ReachesBackUntilTheFirstDeliveryEvenAcrossAWrap) {
  use_low_bits(8);
  push({1, 254, 0, 255, 2});
  EXPECT_EQ(finish(), "-1:0011 0:1110");
  EXPECT_EQ(counters().missing + counters().late, 0);
}

TEST_F(Window, SendsATieForward) {
  use_low_bits(4);
  push({0, 8});
  EXPECT_EQ(finish(), "0:1000 1:0000 2:1000");
  EXPECT_EQ(counters().missing, 7);
}

TEST_F(Window, KeepsIdsRisingThroughAModulusThatBatchesDoNotDivide) {
  config_.method.sequence_number.modulus = 10;
  push({7, 8, 9, 0, 1, 2, 10});
  EXPECT_EQ(finish(), "1:0001 2:1111 3:1000");
  EXPECT_EQ(counters().malformed, 1);
}

TEST_F(Window, WrapsACyclicSequenceAtTheRegionsSize) {
  config_.cyclic_sequence = true;
  output_.num_bufs = 3;
  push({10, 11, 0, 1});
  EXPECT_EQ(finish(), "2:0011 3:1100");
}

TEST_F(Window, NeverShowsAnEarlierBatchsData) {
  output_.num_bufs = 1;
  config_.open_batches = 1;
  push({0, 1, 2, 3});
  EXPECT_EQ(take(), "0:1111");
  push_packets({big_endian(5, 4) + Bytes{1, 2, 3}});
  EXPECT_EQ(finish(), "1:0000");
  EXPECT_EQ(last_.data, (Bytes(8) + Bytes{1, 2, 3} + Bytes(21)));
}

TEST_F(Window, CountsLongAndTinyPacketsAsMalformedWithoutShiftingOthers) {
  push_packets({counted(0), counted(1, 9), Bytes{0, 0, 2}, Bytes{}, counted(3)});
  EXPECT_EQ(finish(), "0:1001");
  EXPECT_EQ(last_.data, noise(8, 0) + Bytes(16) + noise(8, 3));
  EXPECT_EQ(counters().malformed, 3);
}

TEST_F(Window, CountsOverrunsWhileTheApplicationHoldsEveryBuffer) {
  output_.num_bufs = 2;
  push(count_up(0, 14));
  EXPECT_EQ(take(), "0:1111 1:1111");
  push({14, 15});
  EXPECT_EQ(finish(), "2:0000 3:0011");
  EXPECT_EQ(counters(), (ReorderCounters{.received = 16,
                                         .placed = 10,
                                         .overrun = 6,
                                         .missing = 6,
                                         .batches = 3,
                                         .empty_batches = 1}));
}

TEST_F(Window, WithholdsIncompleteBatchesOnRequest) {
  config_.missing_action = MissingAction::drop;
  push({0, 1, 3, 4, 5, 6, 7, 8});
  EXPECT_EQ(finish(), "1:1111");
  EXPECT_EQ(counters().withheld, 2);
}

TEST_F(Window, IgnoresAStrayEvenWhenItComesTwice) {
  push({0, 1, 900000, 900000, 2, 4000000000, 3, 5000});
  EXPECT_EQ(finish(), "0:1111");
  EXPECT_EQ(counters(), (ReorderCounters{.received = 8, .placed = 4, .late = 4, .batches = 1}));
}

TEST_F(Window, DoesNotCountLossAfterAStrayThatCameFirst) {
  push({4});
  push(count_up(5000, 5012));
  EXPECT_EQ(finish(), "1250:1111 1251:1111 1252:1111");
  EXPECT_EQ(counters(), (ReorderCounters{.received = 13, .placed = 12, .late = 1, .batches = 3}));
}

TEST_F(Window, CountsAnOutageAsLossAndKeepsTimeWithEmptyBatches) {
  output_.num_bufs = 12;
  push({0, 1});
  push(count_up(100000, 100034));
  EXPECT_THAT(finish(), AllOf(testing::StartsWith("0:1100 1:0000 2:0000"),
                              HasSubstr("24999:0000 25000:1111")));
  EXPECT_EQ(last_.data, noise(8, 100032) + noise(8, 100033) + Bytes(16));
  EXPECT_EQ(
      counters(),
      (ReorderCounters{
          .received = 36, .placed = 36, .missing = 99998, .batches = 10, .empty_batches = 24999}));
}

TEST_F(Window, TakesTwoStraysThatAgreeForNoOutage) {
  push({0, 1, 2, 3, 1000000, 1000001, 4, 5, 6, 7});
  EXPECT_EQ(finish(), "0:1111 1:1111");
  EXPECT_EQ(counters(), (ReorderCounters{.received = 10, .placed = 8, .late = 2, .batches = 2}));
}

TEST_F(Window, FollowsADistantRestartWithoutLoss) {
  for (const std::uint32_t before : {100000U, 4000000000U}) {
    stage_.reset();
    push(count_up(before, before + 6));
    push(count_up(0, 8));
    const std::string id = std::to_string(before / 4 + 2);
    EXPECT_THAT(finish(), HasSubstr(":1100 " + id + "!1111"));
    EXPECT_EQ(counters(),
              (ReorderCounters{.received = 14, .placed = 14, .batches = 4, .resyncs = 1}));
  }
}

TEST_F(Window, FollowsARestartSoonAfterTheStartWithoutLoss) {
  push(count_up(0, 40));
  push(count_up(0, 40));
  EXPECT_EQ(counters().resyncs, 1);
  EXPECT_EQ(counters().placed, 80);
}

TEST_F(Window, RefusesPacketsAfterItsEnd) {
  push({0});
  finish();
  EXPECT_TRUE(stage_->ended());
  EXPECT_THAT(error_of([&] { push({1}); }), HasSubstr("lifecycle"));
}

TEST_F(Window, LetsABatchOutliveItsStageAndChecksCopies) {
  push({0, 1, 2, 3});
  const Batch batch = stage_->next(0s).value();
  stage_.reset();
  EXPECT_EQ(bytes_of({batch.data(), 8}), noise(8, 0));
  std::array<std::byte, 8> to{};
  EXPECT_THAT(error_of([&] { batch.copy_data(to, 25); }), HasSubstr("past the end"));
}

TEST(SlotSet, InsertsEvenlySpacedSlotsAsItWouldOneByOne) {
  constexpr std::uint32_t kSlots = 700;
  Dice dice(1);
  for (int turn = 0; turn < 5000; ++turn) {
    detail::SlotSet set(kSlots);
    for (std::size_t taken = dice.pick({0, 1, 20}); taken != 0; --taken)
      set.insert(dice.below(kSlots));
    const auto first = static_cast<std::uint32_t>(dice.below(kSlots));
    const auto step = static_cast<std::uint32_t>(1 + dice.below(dice.pick({5, 130})));
    const auto count = static_cast<std::uint32_t>(1 + dice.below((kSlots - 1 - first) / step + 1));
    detail::SlotSet plain = set;
    std::uint32_t inserted = 0;
    for (; inserted < count && !plain.contains(first + inserted * step); ++inserted)
      plain.insert(first + inserted * step);
    ASSERT_EQ(set.insert_while_absent(first, count, step), inserted);
    ASSERT_TRUE(std::ranges::equal(set.words(), plain.words()));
  }
}

}  // namespace
}  // namespace gpuwire::test
