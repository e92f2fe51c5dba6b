// Notifications between transfer engines, when the target takes them late or never.

#include "support/targets.h"
#include "support/testing.h"
#include "support/warnings.h"

namespace gpuwire::test {
namespace {

class Notifications : public testing::Test {
 protected:
  using Status = TransferStatus;
  static constexpr int kMoreThanATargetHolds = 20000;

  void expect_numbers_up_to(int count) {
    for (int i = 0; i < count; ++i)
      ASSERT_EQ(target_->next_notification(kMaxWait).value().text(), std::to_string(i));
    EXPECT_FALSE(target_->next_notification(1ms));
  }

  Warnings warnings_;
  std::optional<TransferEngine> target_{TransferOptions{.peer_timeout = 1s}};
  TransferEngine engine_{{.peer_timeout = 1s, .on_warning = warnings_.handler()}};
  RemoteEngine remote_ = engine_.connect(target_->descriptor());
};

TEST_F(Notifications, NameTheirSenderAndTheirRegistration) {
  const Registration there = target_->allocate(8);
  const Registration here = engine_.allocate(8);
  Request request = engine_.session(here, there.descriptor()).request();
  request.write(Piece{}, {.notification = "by a session"});
  const Notification first = target_->next_notification(kMaxWait).value();
  EXPECT_EQ(first.sender, engine_.name());
  EXPECT_EQ(first.registration, there.id());
  remote_.notify("by itself");
  const Notification second = target_->next_notification(kMaxWait).value();
  EXPECT_EQ(second.sender, engine_.name());
  EXPECT_EQ(second.registration, 0);
}

TEST_F(Notifications, WaitInOrderAtTheSenderWhileHeartbeatsPassThem) {
  for (int i = 0; i < kMoreThanATargetHolds; ++i) remote_.notify(std::to_string(i));
  ASSERT_TRUE(remote_.wait_all(kMaxWait));
  std::this_thread::sleep_for(1500ms);  // Longer than either side's peer_timeout.
  EXPECT_EQ(remote_.status(), Status::done);
  expect_numbers_up_to(kMoreThanATargetHolds);
}

TEST_F(Notifications, OfASessionOutlastItsRequestsAndItsMemory) {
  const Registration there = target_->allocate(8);
  {
    const Registration here = engine_.allocate(8);
    Request request = engine_.session(here, there.descriptor()).request();
    for (int i = 0; i < 6000; ++i) {
      request.write(Piece{}, {.notification = std::to_string(i)});
      ASSERT_EQ(request.wait(kMaxWait), Status::done);
    }
  }
  expect_numbers_up_to(6000);
}

TEST_F(Notifications, AllArriveIfTheSenderClosesFirst) {
  for (int i = 0; i < kMoreThanATargetHolds; ++i) remote_.notify(std::to_string(i));
  remote_.close();
  expect_numbers_up_to(kMoreThanATargetHolds);
  EXPECT_THAT(warnings_.heard(), IsEmpty());
}

TEST_F(Notifications, AreRefusedWithTheirDataOnceTheSenderHolds64MiB) {
  const Registration there = target_->allocate(8);
  const Registration here = engine_.allocate(8);
  here.data()[0] = std::byte{1};
  remote_.add(there.descriptor());
  const std::string text(RemoteEngine::kLongestNotification, 'a');
  int accepted = 0;
  while (accepted < 5000 && remote_.notify(text).wait(kMaxWait) == Status::done) ++accepted;
  EXPECT_NEAR(accepted, 2048, 2);  // 64 MiB on each side.

  const BlockRequest refused =
      remote_.write(std::array{Blocks{here.id(), 0, 8}}, std::array{Blocks{there.id(), 0, 8}},
                    {.notification = text});
  EXPECT_EQ(refused.poll(), Status::queue_full);
  EXPECT_THAT(refused.reason(), HasSubstr("64 MiB of notifications"));
  EXPECT_EQ(there.data()[0], std::byte{0});
  for (int i = 0; i < accepted; ++i)
    ASSERT_TRUE(target_->next_notification(kMaxWait).value().text() == text);
  EXPECT_EQ(remote_.notify(text).wait(kMaxWait), Status::done);
}

TEST_F(Notifications, ThatAreQueuedWhenTheTargetEndsCauseAWarning) {
  for (int i = 0; i < kMoreThanATargetHolds; ++i) remote_.notify("");
  ASSERT_TRUE(remote_.wait_all(kMaxWait));
  target_.reset();
  EXPECT_TRUE(
      eventually([&] { return warnings_.count("notifications may not have arrived") == 1; }));
}

}  // namespace
}  // namespace gpuwire::test
