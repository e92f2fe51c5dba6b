// `gpuwire bench write-lat` and `write-bw`, run as their users run them.

#include <cmath>
#include <csignal>
#include <thread>

#include "base/text.h"
#include "support/network.h"
#include "support/sockets.h"
#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

Outcome run_writes(const std::string& flags) {
  Outcome outcome = run_gpuwire(words("bench " + flags + " --local"));
  EXPECT_EQ(outcome.status, 0) << flags << "\n" << outcome.err;
  return outcome;
}

/// One key of every row, joined by spaces.
std::string column(const Outcome& outcome, const std::string& key) {
  std::vector<std::string> cells;
  for (std::string cell;
       (cell = outcome.json["/results/" + std::to_string(cells.size()) + "/" + key]) != "absent";)
    cells.push_back(cell);
  return detail::join(cells, " ");
}

/// The surface that writes. Those with "Gpu" in their name need one.
class WriteLat : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (surface_ != "cpu") SKIP_WITHOUT_GPU();
  }

  /// The server answers from the CPU, so that two processes do not share a GPU.
  std::vector<std::string> side(bool is_client, const std::string& flags) const {
    return gpuwire_with(words("bench write-lat --peer cpu --surface " + surface_ + " --port " +
                              port_ + (is_client ? " -c 127.0.0.1 " : " ") + flags));
  }

  const std::string surface_ = GetParam();
  const std::string port_ = std::to_string(free_tcp_port());
};

TEST_P(WriteLat, TheTableFollowsFromTheSamples) {
  const Scratch scratch;
  const Outcome outcome = run_writes("write-lat --iters 2000 --deadline-us 3 --surface " +
                                     surface_ + " --samples " + scratch.path("samples"));
  const std::string heading = outcome.out.substr(0, outcome.out.find('\n'));
  EXPECT_THAT(heading,
              testing::StartsWith(
                  " #bytes  #iterations  t_half_iter[usec]  t_full_iter[usec]  t_cuda[usec]"));
  const std::string text = read_text(scratch.path("samples"));
  const auto lines = detail::split(detail::trim(text), '\n');
  ASSERT_EQ(lines.size(), 2001);
  EXPECT_TRUE(lines[0].ends_with(",rtt_ns"));
  std::vector<double> samples;
  double sum = 0;
  double squares = 0;
  for (const std::string_view line : std::span(lines).subspan(1)) {
    samples.push_back(detail::parse_real(detail::split(line, ',').back()).value() / 1e3);
    sum += samples.back();
    squares += samples.back() * samples.back();
  }
  std::sort(samples.begin(), samples.end());
  const auto figure = [&](const std::string& key) {
    return outcome.json.number("/results/0/" + key);
  };
  EXPECT_EQ(figure("min_us"), samples[0]);
  EXPECT_EQ(figure("p50_us"), samples[999]);
  EXPECT_EQ(figure("p99_us"), samples[1979]);
  EXPECT_EQ(figure("p999_us"), samples[1997]);
  EXPECT_EQ(figure("max_us"), samples[1999]);
  EXPECT_NEAR(figure("stdev_us"), std::sqrt((squares - sum * sum / 2000) / 1999), 1e-6);
  EXPECT_EQ(figure("deadline_misses"),
            samples.end() - std::upper_bound(samples.begin(), samples.end(), 3));
  EXPECT_EQ(figure("t_full_iter_us"), 2 * figure("t_half_iter_us"));
  EXPECT_GT(figure("limit_us"), 0);
  if (surface_ == "cpu") {
    EXPECT_EQ(column(outcome, "t_cuda_us"), "null");
  } else {
    EXPECT_NEAR(figure("t_cuda_us"), sum / 2000, 1e-6);
  }
}

TEST_P(WriteLat, ChecksEveryWriteOfEverySizeOnEveryTransport) {
  for (const std::string flags :
       {"--backend auto", "--backend tcp", "--peer cpu", "--memory device"}) {
    const Outcome outcome = run_writes(
        "write-lat --iters 50 --warmup-iters 0 --check-each --size "
        "1,8,13,100K --post-list 1,5 --surface " +
        surface_ + " " + flags);
    EXPECT_EQ(column(outcome, "bytes"), "1 1 8 8 13 13 102400 102400");
    EXPECT_EQ(column(outcome, "validated"), "true true true true true true true true");
    EXPECT_EQ(outcome.json["/results/0/p99_us"], "null");
  }
}

TEST_P(WriteLat, CountsLateAnswersAndKeepsTheirTimes) {
  const Outcome outcome = run_writes(
      "write-lat --backend tcp --size 1M --iters 20 --warmup-iters 0 "
      "--timeout-us 1 --surface " +
      surface_);
  EXPECT_GT(outcome.json.number("/results/0/timeouts"), 0);
  EXPECT_EQ(column(outcome, "iterations"), "20");
  EXPECT_EQ(column(outcome, "sound"), "false");
  EXPECT_THAT(outcome.err, HasSubstr("unsound"));
}

TEST_P(WriteLat, EndsWithAnErrorWhenThePeerStopsAnswering) {
  // The first row is short and the second long.
  const std::string flags =
      "--size 8,64K --post-list 1 --iters 30000 --warmup-iters 0 --check-each "
      "--timeout-us 200000 --peer-timeout 4";
  Process server(side(false, flags));
  Process client(side(true, flags));
  client.wait_for("#bytes");
  std::this_thread::sleep_for(200ms);
  server.freeze();
  const Outcome outcome = client.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("error[connection]: the peer"));
  if (outcome.json["/results/1/sound"] == "absent")
    GTEST_SKIP() << "the peer froze between two rows, where nothing can time out";
  EXPECT_EQ(outcome.json["/results/1/sound"], "false");
  if (surface_ != "gpu-queue") {
    EXPECT_THAT(outcome.err, HasSubstr("stopped answering"));
    EXPECT_GE(outcome.json.number("/results/1/timeouts"), 1);
  }
}

TEST_P(WriteLat, StopsAtAnInterruptAndLeavesTheGpuUsable) {
  for (const std::string command : {"write-lat", "write-bw"}) {
    Process endless(gpuwire_with(words("bench " + command +
                                       " --local --size 64K --iters 1000 "
                                       "--warmup-iters 100000000 --surface " +
                                       surface_)));
    endless.wait_for(surface_ + ": ");
    std::this_thread::sleep_for(700ms);
    endless.signal(SIGINT);
    const Outcome outcome = endless.finish();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
  }
  EXPECT_EQ(column(run_writes("write-lat --iters 10 --surface " + surface_), "validated"), "true");
}

TEST_P(WriteLat, FailsForDataThatIsWrong) {
  // Many short rows, since the data is checked after each, and a busy machine makes them slow.
  std::string flags = "--warmup-iters 10 --iters 1000 --size 100";
  for (int row = 1; row < 1000; ++row) flags += ",100";
  Process server(side(false, flags));
  Process client(side(true, flags));
  client.wait_for(surface_ + ": ");
  const std::jthread vandal([process = server.id()](const std::stop_token& stop) {
    // The server's outbox, from which every answer is sent.
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms))
      corrupt_allocation(process, 300);
  });
  for (const Outcome& outcome : {client.finish(), server.finish()})
    EXPECT_EQ(outcome.json["/error/layer"], "measurement") << outcome.err;
}

TEST_P(WriteLat, BandwidthRunsOnEveryPath) {
  for (const std::string flags :
       {"--backend auto", "--backend tcp", "--peer cpu", "--path proxy"}) {
    const Outcome outcome = run_writes(
        "write-bw --iters 40 --warmup-iters 3 --size 3,1000,20K "
        "--post-list 1,64 --surface " +
        surface_ + " " + flags);
    EXPECT_EQ(column(outcome, "validated"), "true true true true true true");
    EXPECT_NEAR(
        outcome.json.number("/results/3/bw_gb_per_s") * outcome.json.number("/results/3/total_us"),
        1000 * 64 * 40 / 1e3, 1e-6);
    EXPECT_GT(outcome.json.number("/results/5/limit_gb_per_s"), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, WriteLat, testing::Values("cpu", "gpu", "gpu-queue"),
                         [](const auto& surface) {
                           return (std::array{"Cpu", "Gpu", "GpuQueue"}[surface.index]);
                         });

TEST(WriteCommands, ShowEverySurfaceThatCanRunInOneTable) {
  const Outcome outcome = run_writes("write-lat --iters 100");
  EXPECT_EQ(column(outcome, "surface"), gpu_count() > 0 ? "gpu gpu-queue cpu" : "cpu");
  EXPECT_EQ(column(outcome, "path"), gpu_count() > 0 ? "direct proxy host" : "host");
}

TEST(WriteCommands, WarnOfTwoProcessesOnOneGpu) {
  SKIP_WITHOUT_GPU();
  const std::string flags = "bench write-lat --surface gpu --iters 20 --warmup-iters 0 --port " +
                            std::to_string(free_tcp_port());
  Process server(gpuwire_with(words(flags)));
  const Outcome outcome = run_gpuwire(words(flags + " -c 127.0.0.1"));
  EXPECT_EQ(column(outcome, "validated"), "true") << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("two processes share one GPU"));
}

TEST(WriteCommands, RunAcrossNetworkNamespaces) {
  const TwoHosts hosts;
  if (!hosts.ready()) GTEST_SKIP() << TwoHosts::kNeeds;
  const std::string flags =
      "bench write-lat --surface cpu --backend tcp --iters 200 --warmup-iters 5 ";
  Process server(hosts.on(0, gpuwire_with(words(flags + "--listen 10.77.0.1"))));
  const Outcome outcome =
      Process(hosts.on(1, gpuwire_with(words(flags + "-c 10.77.0.1")))).finish();
  EXPECT_EQ(column(outcome, "validated"), "true") << outcome.err;
  EXPECT_EQ(outcome.json["/environment/mtu"], "1500");
  EXPECT_EQ(server.finish().status, 0);
}

TEST(WriteCommands, RefuseBadInputInItsLayerWithTheChoices) {
  const std::string gpus = gpu_count() > 0 ? "Use one of: 0 or " : "There is no GPU to choose";
  for (const auto& [flags, layer, advice] : std::vector<std::array<std::string, 3>>{
           {"-c 10.0.0.300", "config", "such as 10.0.0.1"},
           {"-c 10..1", "config", "such as 10.0.0.1"},
           {"--listen 192.0.2.77", "device", "127.0.0.1 (lo)"},
           {"--gpu 0000:ee:1f.0", "device", gpus},
           {"--gpu 99", "device", gpus},
           {"--gpu first", "config", gpus},
           {"-d mlx9_9", "device", "RDMA device"},
           {"--gid-index three", "config", "not a number"},
           {"--surface gpu,nic", "config", "gpu, gpu-queue, cpu"},
           {"--post-list 1,0", "config", "from 1 to 1024"}}) {
    const Outcome outcome = run_gpuwire(words("bench write-lat " + flags));
    EXPECT_EQ(outcome.json["/error/layer"], layer) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(advice)) << flags;
  }
}

}  // namespace
}  // namespace gpuwire::test
