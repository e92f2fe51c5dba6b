// `gpuwire bench xfer`, run as its users run it.

#include <csignal>
#include <filesystem>
#include <numeric>
#include <thread>

#include "base/text.h"
#include "support/network.h"
#include "support/sockets.h"
#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using Words = std::vector<std::string>;

Outcome run_locally(const std::string& flags) {
  return run_gpuwire(words("bench xfer --local --mem-type cpu " + flags));
}

class Ranks : public testing::Test {
 protected:
  Words rank(int number, const std::string& flags) const {
    return gpuwire_with(words("bench xfer --mem-type cpu --rank " + std::to_string(number) +
                              " --port " + port_ + " " + flags));
  }

  const std::string port_ = std::to_string(free_tcp_port());
};

void expect_kv_rows(const std::string& flags, const std::string& transport) {
  const Outcome outcome = run_gpuwire(
      words("bench kv --local --layers 3 --block 5000 --blocks 1,7 --iters 3 " + flags));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/environment/transport"], transport);
  EXPECT_EQ(outcome.json["/results/1/pieces"], "42");
  EXPECT_EQ(outcome.json["/results/1/request_bytes"], "210000");
  EXPECT_GT(std::stod(outcome.json["/results/1/limit_gb_per_s"]), 0);
}

TEST(Kv, GivesCheckedRowsForHostMemory) {
  expect_kv_rows("--mem-type cpu --allocate", "shm");
  expect_kv_rows("--mem-type cpu --backend tcp --op read", "tcp");
}

TEST(Kv, GivesCheckedRowsForGpuMemory) {
  SKIP_WITHOUT_GPU();
  expect_kv_rows("--mem-type gpu --op read", "cuda-ipc");
  expect_kv_rows("--mem-type gpu --backend tcp", "tcp");
}

TEST(Xfer, RunsMorisCommandLineAsWritten) {
  const auto line = [](const std::string& rank) {
    return gpuwire_with(
        words("bench xfer --rank " + rank +
              " --master-ip 127.0.0.1 --self-ip 127.0.0.1 --port 18527 --mem-type " +
              (gpu_count() > 0 ? "gpu" : "cpu") +
              " --op-type write --enable-sess --num-qp-per-transfer 1 --num-worker-threads 1 "
              "--transfer-batch-size 1 --all --sweep-start-size 1048576 --sweep-max-size 1048576 "
              "--iters 500 --warmup-iters 50"));
  };
  Process target(line("1"));
  const Outcome outcome = Process(line("0")).finish();
  const Outcome other = target.finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(other.status, 0) << other.err;
  EXPECT_EQ(other.out, "");
  EXPECT_THAT(outcome.out, testing::StartsWith(
                               "MsgSize(B)  Batch  Iters  AvgBW(GB/s)  AvgLat(us)  TotalDur(us)"));
  EXPECT_THAT(outcome.err, HasSubstr("note: no effect on"));
  EXPECT_EQ(outcome.json["/environment/transport"], gpu_count() > 0 ? "cuda-ipc" : "shm");
  EXPECT_EQ(outcome.json["/environment/peer/kernel"], outcome.json["/environment/kernel"]);
  EXPECT_EQ(outcome.json["/results/0/validated"], "true");
  EXPECT_EQ(outcome.json["/results/0/p999_us"], "null");
  EXPECT_EQ(outcome.json["/results/1/iters"], "absent");
}

TEST(Xfer, FiguresFollowFromTheTimerAndTheSamples) {
  const Scratch scratch;
  const Outcome outcome =
      run_locally("--backend tcp --buffer-size 3K --transfer-batch-size 5 --iters 200 --samples " +
                  scratch.path("samples") + " --csv " + scratch.path("table"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto figure = [&](const std::string& key) {
    return outcome.json.number("/results/0/" + key);
  };
  const double total = figure("total_us");
  EXPECT_NEAR(figure("avg_lat_us") * 200 * 5 / total, 1, 1e-9);
  EXPECT_NEAR(figure("bw_gb_per_s") * total * 1e3 / (3072 * 5 * 200), 1, 1e-9);
  EXPECT_GT(figure("limit_gb_per_s"), 0);
  EXPECT_THAT(outcome.err, HasSubstr("software device"));

  const std::string text = read_text(scratch.path("samples"));
  const auto lines = detail::split(detail::trim(text), '\n');
  ASSERT_EQ(lines.size(), 201);
  std::vector<double> samples;
  for (const std::string_view line : std::span(lines).subspan(1))
    samples.push_back(detail::parse_real(detail::split(line, ',').back()).value());
  std::sort(samples.begin(), samples.end());
  EXPECT_EQ(samples[99], figure("p50_us"));
  EXPECT_EQ(samples[197], figure("p99_us"));
  EXPECT_NEAR(std::accumulate(samples.begin(), samples.end(), 0.0) / total, 1, 1e-6);
  EXPECT_THAT(read_text(scratch.path("table")), HasSubstr("\n3072,5,0,200,"));
}

TEST(Xfer, TakesNixlbenchsFlags) {
  const Outcome outcome = run_locally(
      "--backend UCX --op_type READ --initiator_seg_type DRAM --target_seg_type DRAM "
      "--start_block_size 4096 --max_block_size 8192 --start_batch_size 2 --max_batch_size 4 "
      "--num_iter 20 --warmup_iter 2 --check_consistency --pipeline_depth 3");
  if (outcome.json["/error/layer"] == "build") GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/environment/transport"], "ucx");
  EXPECT_EQ(outcome.json["/results/1/batch"], "4");
  EXPECT_EQ(outcome.json["/results/3/msg_bytes"], "8192");
  EXPECT_EQ(outcome.json["/results/3/validated"], "true");
}

TEST(Xfer, RunsEveryModeAndSweep) {
  const auto row = [](const std::string& flags, const std::string& pointer) {
    const Outcome outcome = run_locally("--iters 3 --warmup-iters 0 " + flags);
    EXPECT_EQ(outcome.status, 0) << flags << outcome.err;
    return outcome.json["/results/" + pointer];
  };
  EXPECT_EQ(row("--all", "17/msg_bytes"), "1048576");
  EXPECT_EQ(row("--all --sweep-step 100 --sweep-max-size 300", "2/msg_bytes"), "208");
  EXPECT_EQ(row("--all-batch --buffer-size 8 --op-type read --batch-contiguous", "15/batch"),
            "32768");
  EXPECT_EQ(row("--skip-validate --num-worker-threads 2 --buffer-size 1M", "0/validated"), "false");
  EXPECT_EQ(row("--backend tcp --disable-batch-transfer --transfer-batch-size 300 --buffer-size 9 "
                "--poll_cq_mode event --disable-chunking --max-send-wr 8 --pipeline-depth 2",
                "0/iters"),
            "3");
  EXPECT_EQ(row("--num-initiator-dev 2 --num-target-dev 2", "2/iters"), "6");
}

TEST(Xfer, RefusesBadFlagsBeforeItWaitsForAPeer) {
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {"--iters 5", "no rank"},
           {"--rank 2", "--rank"},
           {"--rank 0 --buffer-size 0", "--buffer-size"},
           {"--rank 1 --master-ip 127.0.0.256", "not an address"},
           {"--rank 0 --backend quic", "cuda-ipc"},
           {"--rank 0 --all --sweep-start-size 2M", "above its end"},
           {"--rank 0 --num-initiator-dev 2", "--num-target-dev"},
           {"--rank 0 --enable-ses", "Did you mean '--enable-sess'"}}) {
    const Outcome outcome = run_gpuwire(words("bench xfer " + flags));
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST_F(Ranks, BothNameASettingThatDiffers) {
  Process target(rank(1, "--iters 7"));
  for (const Outcome& outcome : {Process(rank(0, "--iters 9")).finish(), target.finish()}) {
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("error[connection]: the peers disagree: --iters is"));
  }
}

TEST_F(Ranks, BothFailForOneCorruptedByte) {
  // The byte between the two slots, which no later write repairs.
  const std::string flags = "--backend tcp --buffer-size 100 --transfer-batch-size 2 --iters 20000";
  Process target(rank(1, flags));
  Process initiator(rank(0, flags));
  initiator.wait_for("by tcp");
  const std::jthread vandal([process = target.id()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(10ms))
      corrupt_allocation(process, 100);
  });
  for (const Outcome& outcome : {initiator.finish(), target.finish()}) {
    EXPECT_EQ(outcome.json["/error/layer"], "measurement");
    EXPECT_THAT(outcome.err, HasSubstr("byte 100, after slot 0, is wrong"));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST_F(Ranks, OneEndsWhenTheOtherFreezesOrIsInterrupted) {
  const std::string flags = "--backend tcp --start_block_size 8 --iters 5000 --peer-timeout 1";
  for (const int signal : {SIGSTOP, SIGINT}) {
    Process target(rank(1, flags));
    Process initiator(rank(0, flags));
    initiator.wait_for("MsgSize");
    target.signal(signal);
    const Outcome outcome = initiator.finish();
    EXPECT_EQ(outcome.json["/error/layer"], "connection") << outcome.err;
    EXPECT_EQ(outcome.json["/results/0/sound"], "true");
    if (signal == SIGINT) {
      EXPECT_THAT(outcome.err, HasSubstr("on the peer: interrupted"));
      EXPECT_EQ(target.finish().status, 0);
    }
  }
}

TEST_F(Ranks, MeetUnderMpirun) {
  if (Process({"sh", "-c", "mpirun --version | grep 'Open MPI'"}).finish().status != 0)
    GTEST_SKIP() << "Open MPI is not installed";
  const Outcome outcome = Process(words("mpirun --allow-run-as-root --oversubscribe -np 2") +
                                  gpuwire_with({"bench", "xfer", "--port", port_}))
                              .finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/settings/launcher"], "mpirun");
  EXPECT_EQ(outcome.json["/results/0/msg_bytes"], "32768");
}

TEST_F(Ranks, MeetAcrossNetworkNamespaces) {
  const TwoHosts hosts;
  if (!hosts.ready()) GTEST_SKIP() << TwoHosts::kNeeds;
  for (const std::string backend : {"tcp", "ucx", "auto"}) {
    const std::string flags = "--iters 50 --master-ip 10.77.0.1 --backend " + backend;
    Process target(hosts.on(1, rank(1, flags + " --self-ip 10.77.0.2")));
    const Outcome outcome = Process(hosts.on(0, rank(0, flags))).finish();
    if (backend == "ucx" && outcome.json["/error/layer"] == "build") continue;
    EXPECT_EQ(outcome.json["/results/0/validated"], "true") << outcome.err;
    EXPECT_EQ(outcome.json["/environment/peer/nic"], backend == "auto" ? "null" : "veth1");
    EXPECT_EQ(target.finish().status, 0);
  }
}

TEST_F(Ranks, ChooseTcpWhenTheyCannotSeeEachOther) {
  const Words contained = words("unshare --pid --fork --mount-proc --kill-child");
  if (Process(contained + Words{"true"}).finish().status != 0)
    GTEST_SKIP() << "a process namespace needs CAP_SYS_ADMIN";
  Process target(contained + rank(1, "--iters 5"));
  const Outcome outcome = Process(rank(0, "--iters 5")).finish();
  EXPECT_EQ(outcome.json["/results/0/validated"], "true") << outcome.err;
  EXPECT_THAT(outcome.json["/settings/transport_reason"],
              HasSubstr("not shm: the peer has another host, container or user"));
}

}  // namespace
}  // namespace gpuwire::test
