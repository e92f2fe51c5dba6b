// Named tensors and their selections, above the transports.

#include <numeric>

#include "support/testing.h"

namespace gpuwire::test {
namespace {

using Status = TransferStatus;
constexpr DataType kInt32{DataType::kInt, 32};

class Selections : public testing::Test {
 protected:
  Selections() { std::iota(theirs_.begin(), theirs_.end(), 0); }

  std::array<std::int32_t, 24> theirs_{};
  std::array<std::int32_t, 24> ours_{};
  TransferEngine target_{{.name = "target"}};
  const Registration whole_ = target_.register_tensor({theirs_.data(), kInt32, {2, 3, 4}}, "whole");
  /// The last two columns, with the rows in reverse.
  const Registration view_ =
      target_.register_tensor({&theirs_[22], kInt32, {6, 2}, {-4, 1}}, "view");
  TransferEngine engine_{{.name = "initiator"}};
  const Registration own_ = engine_.register_tensor({ours_.data(), kInt32, {12, 2}});
  RemoteEngine remote_ = engine_.connect(target_.descriptor());
};

TEST_F(Selections, ADescriptorCarriesEachTensorsNameShapeAndStrides) {
  EXPECT_THAT(remote_.select("whole").shape(), ElementsAre(2, 3, 4));
  EXPECT_EQ(remote_.select(view_.id()).dtype(), kInt32);
  EXPECT_EQ(remote_.registrations().back().name, "view");
  const std::array<std::int64_t, 2> rows{-1, 0};
  const std::array local{own_.select().slice(0, 0, 2), own_.select().slice(0, 2, 3)};
  const std::array remote{remote_.select("view").take(0, rows),
                          remote_.select("whole").at(2, 1).transpose({1, 0})};
  ASSERT_EQ(remote_.read(local, remote).wait(kMaxWait), Status::done);
  EXPECT_THAT(std::span(ours_).first(11), ElementsAre(2, 3, 22, 23, 1, 13, 5, 17, 9, 21, 0));
}

TEST_F(Selections, TakesIndicesOfAnAxisThatIsLongerThan32Bits) {
  constexpr std::int64_t kLength = std::int64_t{1} << 33;
  const Selection same(whole_.id(), {kInt32, 2, 8, {kLength, 2}, {0, 4}});
  const std::array<std::int64_t, 4> rows{kLength - 1, 7, -kLength, 3};
  const Selection chosen = same.take(0, rows).slice(0, 3, 2, -3);
  ASSERT_EQ(remote_.read(own_.select().slice(0, 0, 2), chosen).wait(kMaxWait), Status::done);
  EXPECT_THAT(std::span(ours_).first(5), ElementsAre(2, 3, 2, 3, 0));
  EXPECT_THAT(error_of([&] { own_.select().take(0, std::array{kLength + 1}); }),
              HasSubstr("out of range"));
}

TEST_F(Selections, AMistakeIsRefusedWithBothSides) {
  const BlockRequest request = remote_.read(own_.select(), remote_.select("whole"));
  EXPECT_EQ(request.poll(), Status::invalid);
  EXPECT_THAT(request.reason(),
              AllOf(HasSubstr("(12, 2) of int32"), HasSubstr("(2, 3, 4) of int32")));
  const Registration floats =
      engine_.register_tensor({ours_.data(), {DataType::kFloat, 32}, {2, 3, 4}});
  EXPECT_THAT(remote_.read(floats.select(), remote_.select("whole")).reason(),
              HasSubstr("float32"));
  EXPECT_THAT(ours_, testing::Each(0));

  EXPECT_THAT(error_of([&] { remote_.select("hole"); }), HasSubstr("no tensor named 'hole'"));
  EXPECT_THAT(error_of([&] { own_.select().at(0, 12); }), HasSubstr("index 12 is out of range"));
  EXPECT_THAT(error_of([&] { own_.select().slice(0, 1, 3, INT64_MAX); }),
              HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] { own_.select().transpose({0, 0}); }), HasSubstr("each of the 2 axes"));
  EXPECT_THAT(error_of([&] { target_.register_tensor({ours_.data(), kInt32, {1}}, "view"); }),
              HasSubstr("already has the name 'view'"));
  EXPECT_THAT(error_of([&] { target_.register_tensor({ours_.data(), kInt32, {3}, {INT64_MAX}}); }),
              HasSubstr("empty or too large"));
}

TEST_F(Selections, PlainBytesCannotReachTheGapsOfAView) {
  const BlockRequest request =
      remote_.write(std::array{Blocks{own_.id(), 0, 16}}, std::array{Blocks{view_.id(), 0, 16}});
  EXPECT_EQ(request.poll(), Status::invalid);
  EXPECT_THAT(request.reason(), HasSubstr("a view with gaps"));
  EXPECT_THAT(error_of([&] { engine_.session(own_, view_.descriptor()); }),
              HasSubstr("a view with gaps"));
}

TEST_F(Selections, CountersTellWhatEachPeerHasDone) {
  const Selection rows = own_.select().slice(0, 0, 6);
  ASSERT_EQ(remote_.read(rows, remote_.select("view"), {.notification = "a"}).wait(kMaxWait),
            Status::done);
  ASSERT_EQ(remote_.write(rows.at(0, 0), remote_.select("view").at(0, 0)).wait(kMaxWait),
            Status::done);
  ASSERT_EQ(remote_.write(rows, remote_.select("whole")).poll(), Status::invalid);
  EXPECT_THAT(engine_.peers(), ElementsAre(testing::FieldsAre("target", 3, 1, 8, 48, 1, 0, 0)));
  EXPECT_THAT(target_.peers(), ElementsAre(testing::FieldsAre("initiator", 0, 0, 0, 0, 0, 1, 0)));
  remote_.close();
  EXPECT_TRUE(eventually([&] { return target_.peers().empty(); }));
}

}  // namespace
}  // namespace gpuwire::test
