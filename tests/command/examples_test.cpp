// The examples, as a user would run them. The others are run by the tests of their features.

#include <csignal>

#include "support/captures.h"
#include "support/command.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Examples : public testing::Test {
 protected:
  /// The example, on a port that is free.
  std::string example(const std::string& name) const {
    const std::string udp = ":" + std::to_string(free_port());
    return edited(scratch_, "examples/" + name + ".yaml",
                  {{":18991", udp},
                   {":18992", ":" + std::to_string(free_tcp_port())},
                   {":18993", udp},
                   {":18994", udp}});
  }

  /// Each queue has to hear something, and the accounts have to balance.
  Json run(const std::string& name, int queues = 1) const {
    const Outcome outcome = run_gpuwire({"run", example(name), "--portable", "--seconds", "0.4"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    double sent = outcome.json.number("/tx/0/packets");
    if (outcome.json["/tx/1/packets"] != "absent") sent += outcome.json.number("/tx/1/packets");
    for (int queue = 0; queue < queues; ++queue) {
      EXPECT_GT(outcome.json.number("/rx/" + std::to_string(queue) + "/packets"), 0) << queue;
      sent -= accounted_for(outcome.json, queue);
    }
    EXPECT_EQ(sent, 0) << outcome.out;
    return outcome.json;
  }

  Scratch scratch_;
};

TEST_F(Examples, Tcp) {
  const Json result = run("tcp");
  EXPECT_EQ(result["/reorder/0/missing"], "0");
  EXPECT_GT(result.number("/reorder/0/verified_batches"), 0);
}

TEST_F(Examples, SocketBench) {
  const Json result = run_gpuwire({"run", example("socket_bench"), "--seconds", "0.3"}).json;
  EXPECT_GT(result.number("/results/0/recv_packets"), 0);
  EXPECT_EQ(result["/results/0/recv_packets"], result["/results/1/sent_packets"]);
}

TEST_F(Examples, Rss) {
  EXPECT_EQ(run("rss", 4)["/rx/0/dropped/unmatched"], "0");
}

TEST_F(Examples, Split) {
  EXPECT_GT(run("split").number("/reorder/0/verified_batches"), 0);
}

TEST_F(Examples, Tunnels) {
  EXPECT_EQ(run("tunnels", 4)["/rx/0/dropped/unmatched"], "0");
}

TEST_F(Examples, Timed) {
  const Json result = run("timed");
  EXPECT_EQ(result["/rx/0/timestamps"], "kernel");
  EXPECT_LT(result.number("/tx/0/rate_gbit_per_s"), 0.105);
}

TEST_F(Examples, Direct) {
  const Json result = run("direct");
  EXPECT_EQ(result["/tx/0/bursts"], result["/tx/0/packets"]);
  const Outcome timed = run_gpuwire(
      words("bench raw-lat --size 64 --iters 20 --warmup-iters 0 --timeout-us 5000000 --config " +
            example("direct")));
  EXPECT_EQ(timed.json["/results/0/iterations"], "20") << timed.err;
}

TEST_F(Examples, ReadACaptureInABuildWithoutCuda) {
  std::vector<Bytes> frames;
  for (const std::uint32_t counter : {127, 128, 130})
    frames.push_back(frame(counted(counter, 12), {.dst_port = 18991}));
  const Outcome outcome = Process({program("read_capture_no_cuda"), "examples/demo.yaml", "samples",
                                   scratch_.write("c", capture_of(frames))})
                              .finish();
  EXPECT_EQ(outcome.out, "batch 0: 1 of 128 packets\nbatch 1: 2 of 128 packets\n") << outcome.err;
}

TEST_F(Examples, ConsumeBatchesInAGpuKernel) {
  SKIP_WITHOUT_GPU();
  const std::string config = example("demo");
  Process receiver({program("batch_power"), config});
  ASSERT_EQ(run_gpuwire({"run", config, "--mode", "tx", "--seconds", "3"}).status, 0);
  // Uniform int8 scaled to [-1, 1) has a mean power of a third.
  EXPECT_THAT(receiver.finish().out, HasSubstr("mean power 0.33"));
}

}  // namespace
}  // namespace gpuwire::test
