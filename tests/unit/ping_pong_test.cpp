// The protocol of `write-lat`, on a clock that only the port moves.

#include "bench/write/ping_pong.h"

#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::PingPong;
using detail::PingPongOutcome;
using device::Result;

/// A post takes 100 ns and an answer 10, but for that of `late_turn`, which takes `late_ns`.
struct ScriptedPort {
  static unsigned rank() { return 0; }
  static unsigned size() { return 1; }
  static void sync() {}
  static void prepare(std::uint64_t) {}
  static void add_wrong(std::uint64_t) {}
  static void announce(PingPongOutcome::Phase) {}
  static Result flush() { return Result::ok; }
  static Result status() { return Result::ok; }
  std::uint64_t now() const { return clock; }

  Result post(std::uint64_t turn) {
    clock += 100;
    answer_at = clock + (turn == late_turn ? late_ns : 10);
    return Result::ok;
  }
  Result wait(std::uint64_t, std::uint64_t timeout_ns) {
    clock = std::min(answer_at, clock + timeout_ns);
    return clock == answer_at ? Result::ok : Result::timeout;
  }

  std::uint64_t late_turn = 0;
  std::uint64_t late_ns = 0;
  std::uint64_t clock = 0;
  std::uint64_t answer_at = 0;
};

class PingPongClient : public testing::Test {
 protected:
  std::vector<std::uint64_t> run_turns(ScriptedPort port) {
    std::vector<std::uint64_t> samples(3);
    ping_pong(PingPong{.warmup = 2,
                       .iters = 3,
                       .timeout_ns = 1000,
                       .is_client = true,
                       .samples_ns = samples.data(),
                       .outcome = &outcome_},
              port);
    samples.resize(outcome_.iterations);
    return samples;
  }

  PingPongOutcome outcome_{};
};

TEST_F(PingPongClient, EverySampleIsAWholeRoundTrip) {
  EXPECT_THAT(run_turns({}), ElementsAre(110, 110, 110));
  EXPECT_EQ(outcome_.elapsed_ns, 330);
}

TEST_F(PingPongClient, CountsALateAnswerAndKeepsItsTime) {
  EXPECT_THAT(run_turns({.late_turn = 5, .late_ns = 5000}), ElementsAre(110, 5100, 110));
  EXPECT_EQ(outcome_.timeouts, 1);
  EXPECT_EQ(outcome_.result, Result::ok);
}

TEST_F(PingPongClient, GivesUpOnAnAnswerThatNeverComes) {
  EXPECT_THAT(run_turns({.late_turn = 5, .late_ns = 1ULL << 50}), ElementsAre(110));
  EXPECT_EQ(outcome_.timeouts, 1);
  EXPECT_EQ(outcome_.result, Result::timeout);
}

}  // namespace
}  // namespace gpuwire::test
