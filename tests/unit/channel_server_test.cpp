// What a target makes of the messages on a channel, from an initiator that checks nothing.

#include "support/dice.h"
#include "support/forger.h"
#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::GroupRecord;
using detail::MessageHeader;
using detail::RegionIdentity;
using Status = TransferStatus;
using Words = std::vector<std::uint64_t>;

/// `rest` has a length and a stride for each axis, and then any indices and sizes.
Bytes group(const GroupRecord& record, const Words& rest) {
  return bytes_of(pack(record)) + bytes_of(std::as_bytes(std::span(rest)));
}

Bytes strided(const RegionIdentity& region, std::uint64_t offset, std::uint64_t bytes,
              std::uint64_t count = 1, std::uint64_t stride = 0) {
  return group({region, offset, bytes, 1, GroupRecord::kNoAxis}, {count, stride});
}

Bytes message_of(MessageHeader header, const Bytes& list, const Bytes& data) {
  header.list_words = list.size() / 8;
  return bytes_of(pack(header)) + list + data;
}

/// On a new channel.
Status deliver(const Forger& forger, const Bytes& list,
               const MessageHeader& header = {.is_write = 1}, const Bytes& data = Bytes(16, 0xff)) {
  const Stray channel = forger.dial().value();
  channel.say(message_of(header, list, data));
  return detail::MessageReader(channel.hear(sizeof(Status))).get<Status>();
}

class ChannelServer : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 4096;

  void SetUp() override { ASSERT_TRUE(forger_.open()); }
  Bytes contents() const { return view_.get(0, kBytes + 2 * View::kMargin); }

  TransferEngine target_;
  View view_{target_, Memory::plain, kBytes};
  const Bytes untouched_ = contents();
  Forger forger_{view_.registration->descriptor()};
  const RegionIdentity real_ = forger_.region;
};

TEST_F(ChannelServer, TakesNoChannelFromAPeerThatHasShownNoKey) {
  Forger stranger(view_.registration->descriptor());
  RegionIdentity wrong_key = real_;
  wrong_key.key[0] ^= 1;
  EXPECT_EQ(stranger.hold(wrong_key), Control::refused);
  EXPECT_FALSE(stranger.dial());
}

TEST_F(ChannelServer, ChecksEveryKeyAndRangeBeforeAnythingMoves) {
  const Registration neighbour = target_.allocate(kBytes);
  RegionIdentity wrong_key = real_;
  wrong_key.key[0] ^= 1;
  RegionIdentity other = real_;
  other.id = neighbour.id();
  const Bytes good = strided(real_, 0, 8);
  EXPECT_EQ(deliver(forger_, good + strided(wrong_key, 0, 8)), Status::stale);
  EXPECT_EQ(deliver(forger_, good + strided(other, 0, 8)), Status::stale);

  constexpr std::uint64_t kHalf = std::uint64_t{1} << 63;
  for (const Bytes& bad :
       {strided(real_, 4090, 8), strided(real_, UINT64_MAX - 3, 8), strided(real_, 8, UINT64_MAX),
        strided(real_, 0, 4, 2, 4093), strided(real_, 8, 4, 2, -std::uint64_t{9}),
        strided(real_, 0, 1, 3, kHalf), strided(real_, 0, 1, 5, kHalf / 2),
        group({real_, 0, 4, 1, 0}, {2, 4, 0, 1024}),
        group({real_, 0, 4, 1, 0}, {2, 4, 0, kHalf / 2}),
        group({real_, 0, 0, 1, 0}, {2, 1, 0, 4090, 1, 7}),
        group({real_, 0, 1, 2, GroupRecord::kNoAxis}, {1 << 16, 0, 1 << 16, 0})})
    EXPECT_EQ(deliver(forger_, good + bad), Status::out_of_range);
  for (const Bytes& malformed :
       {strided(real_, 0, 8, 0), strided(real_, 0, 8, 1 << 22, 0),
        group({real_, 0, 8, 9, 8}, Words(18, 1)), group({real_, 0, 8, 1, 1}, {1, 0, 0}),
        group({real_, 0, 8, 1, 0}, {2, 1, 0}), Bytes(8)})
    EXPECT_EQ(deliver(forger_, good + malformed), Status::invalid);
  EXPECT_EQ(
      deliver(forger_, good, {.is_write = 1, .signal_region = real_, .signal_offset = kBytes}),
      Status::out_of_range);
  EXPECT_TRUE(contents() == untouched_);

  EXPECT_EQ(deliver(forger_, strided(real_, 4088, 8, 2, -std::uint64_t{4088})), Status::done);
  EXPECT_EQ(view_.get(View::kMargin, 8) + view_.get(View::kMargin + 4088, 8), Bytes(16, 0xff));
}

TEST_F(ChannelServer, RefusesAWriteOrASignalToReadOnlyMemory) {
  const Registration fixed = target_.register_read_only(view_.registration->data(), kBytes);
  const RegionIdentity region = Descriptor::parse(fixed.descriptor()).only_region().identity;
  EXPECT_EQ(deliver(forger_, strided(real_, 0, 8) + strided(region, 8, 8)), Status::read_only);
  EXPECT_EQ(deliver(forger_, {}, {.is_write = 1, .signal_region = region, .signal_offset = 5}),
            Status::read_only);
  EXPECT_TRUE(contents() == untouched_);
  EXPECT_EQ(deliver(forger_, strided(region, 0, 8), {}, {}), Status::done);
}

TEST_F(ChannelServer, PacksOnlyWithinABufferThatItHasMadeForThat) {
  ASSERT_EQ(forger_.ask(Control::hold_relay_buffer, std::uint64_t{8}, Forger::kLease,
                        std::uint64_t{100}, std::uint8_t{0}),
            Control::granted);
  const auto buffer = detail::MessageReader(detail::MessageReader(forger_.last_answer).bytes())
                          .get<RegionIdentity>();
  const auto unpack = [&](const RegionIdentity& from, std::uint64_t offset) {
    return deliver(forger_, strided(real_, 0, 8),
                   {.is_write = 1, .buffer = from, .buffer_offset = offset}, {});
  };
  EXPECT_EQ(unpack(real_, 100), Status::invalid);
  EXPECT_EQ(unpack(buffer, 93), Status::out_of_range);
  EXPECT_EQ(unpack(buffer, UINT64_MAX - 3), Status::out_of_range);
  EXPECT_EQ(deliver(forger_, strided(buffer, 84, 16)), Status::done);
  EXPECT_TRUE(contents() == untouched_);
  EXPECT_EQ(unpack(buffer, 92), Status::done);
  EXPECT_EQ(view_.get(View::kMargin, 8), Bytes(8, 0xff));
}

TEST_F(ChannelServer, ADamagedOrCutMessageNeverReachesBeyondTheRegistration) {
  const Bytes sound = message_of(
      {.is_write = 1, .signal_region = real_, .signal_offset = 5, .signal_value = 1},
      strided(real_, 4000, 8, 3, 44) + group({real_, 10, 2, 2, 0}, {3, 1000, 4, 8, 4, 0, 2}) +
          group({real_, 0, 0, 1, 0}, {2, 1, 4090, 30, 6, 9}),
      Bytes(500, 0xff));
  Dice dice(4);
  int landed = 0;
  for (int turn = 0; turn < 2000; ++turn) {
    Bytes message = sound;
    dice.damage(message);
    const Stray channel = forger_.dial().value();
    channel.say(message);
    channel.stop_saying();
    landed += channel.hear(sizeof(Status)) == pack(Status::done) ? 1 : 0;
    while (!channel.hear(1 << 16).empty()) {
    }
  }
  EXPECT_GT(landed, 500);
  EXPECT_LT(landed, 1700);
  Bytes margins = contents();
  std::copy_n(untouched_.begin() + View::kMargin, kBytes, margins.begin() + View::kMargin);
  EXPECT_TRUE(margins == untouched_);
}

TEST_F(ChannelServer, AWakingTargetDiscardsAResetChannelsWriteWhileTheControlLinkIsOpen) {
  Target target(Memory::plain, 100, {.workers = 1});
  Forger forger(target.descriptor);
  ASSERT_TRUE(forger.open());
  Stray channel = forger.dial().value();
  target.freeze();
  channel.say(message_of({.is_write = 1}, strided(forger.region, 0, 8), Bytes(8, 0xff)));
  channel.reset();
  target.signal(SIGCONT);
  EXPECT_EQ(deliver(forger, strided(forger.region, 8, 8), {.is_write = 1}, Bytes(8, 0xff)),
            Status::done);
  EXPECT_EQ(target.get(View::kMargin, 16), Bytes(8) + Bytes(8, 0xff));
}

}  // namespace
}  // namespace gpuwire::test
