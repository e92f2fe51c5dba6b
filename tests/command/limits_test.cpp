// The limits of docs/support.md: past one comes a refusal, and below them cost follows size.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "gpuwire/peer.h"
#include "memory/available.h"
#include "peer/handshake.h"
#include "support/captures.h"
#include "support/command.h"
#include "support/streams.h"
#include "support/testing.h"
#include "transfer/descriptor.h"
#include "transfer/protocol.h"

namespace gpuwire::test {
namespace {

std::string repeated(const std::string& text, std::size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

class Limits : public testing::Test {
 protected:
  void SetUp() override {
    if (kIsSanitized) GTEST_SKIP() << "a sanitizer's memory would pass the cap";
  }

  /// With 1 GiB of heap and 20 s of processor time.
  static Outcome capped(const std::string& arguments) {
    return Process(words("prlimit --data=1073741824 --cpu=20") + gpuwire_with(words(arguments)))
        .finish();
  }
  std::string refusal_of(const std::string& yaml) const {
    const Outcome outcome = capped("check " + scratch_.write("c.yaml", yaml));
    EXPECT_EQ(outcome.status, 2) << outcome.err.substr(0, 500);
    EXPECT_LT(outcome.err.size(), 100000);
    return outcome.err;
  }
  static std::string with_flows(std::size_t count, int queue = 0) {
    std::string flows = "        flows:\n";
    for (std::size_t id = 2; id <= count; ++id) {
      flows += "        - {id: " + std::to_string(id) +
               ", match: {udp_dst: 7}, action: {type: queue, id: " + std::to_string(queue) + "}}\n";
    }
    std::string yaml = kLoopbackYaml;
    return yaml.replace(yaml.find("        flows:\n"), 15, flows);
  }

  Scratch scratch_;
};

TEST_F(Limits, OfAConfigEachGiveAShortRefusal) {
  EXPECT_THAT(capped("check /dev/zero").err, HasSubstr("larger than 4 MiB"));
  EXPECT_THAT(refusal_of(repeated("[", 66) + repeated("]", 66)), HasSubstr("more than 64 deep"));
  EXPECT_THAT(refusal_of(repeated("- ", 2000000)), HasSubstr("more than 64 deep"));
  EXPECT_THAT(refusal_of("a: [" + repeated("1,", 2000000) + "]"), HasSubstr("too large"));
  EXPECT_THAT(
      refusal_of("a: &a " + repeated("x", 1000000) + "\nb: [" + repeated("*a,", 9999) + "]"),
      HasSubstr("too large"));
  EXPECT_THAT(refusal_of(with_flows(16385)), HasSubstr("flows: has more than 16384 items"));
  EXPECT_THAT(refusal_of(with_flows(16384, 9)), HasSubstr("the first 100 problems"));
  EXPECT_EQ(capped("check " + scratch_.write("most.yaml", with_flows(16384))).status, 0);
}

TEST_F(Limits, AConfigOfBracketsIsRefusedInLittleMemory) {
  for (const char* unit : {"[", "{", "[a,", "{a: ", "[\n"}) {
    for (const char* start : {"", "a: ", "- ", "a:\n  "}) {
      const std::string yaml = start + repeated(unit, 4000000 / std::strlen(unit));
      const Outcome outcome = capped("check " + scratch_.write("c.yaml", yaml));
      EXPECT_EQ(outcome.status, 2) << start << unit;
      EXPECT_LT(outcome.peak_kib, 150 << 10) << start << unit;
    }
  }
}

TEST_F(Limits, CheckTakesTheMostInterfacesAndEndsOnASignal) {
  std::string yaml = "gpuwire:\n  cfg:\n    interfaces:\n";
  for (int i = 0; i < 16000; ++i) {
    yaml += "    - {name: i" + std::to_string(i) +
            ", socket_config: {local_addr: 'udp://127.0.0.1:" + std::to_string(1024 + i) +
            "'}, rx: {reorder_configs: [{method: vita49}]}}\n";
  }
  const Outcome outcome = capped("check " + scratch_.write("c.yaml", yaml));
  EXPECT_EQ(outcome.status, 0) << outcome.err.substr(0, 500);

  const std::string pipe = scratch_.path("pipe");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  Process waiting({program("gpuwire"), "check", pipe});
  const std::ofstream never_written(pipe);  // It opens once the command is reading.
  waiting.signal(SIGTERM);
  EXPECT_EQ(waiting.finish().status, -SIGTERM);
}

TEST_F(Limits, OfBatchesAndRegionsAreRefusedBeforeMemoryIsTaken) {
  const std::string run =
      "run --seconds 0.1 " + scratch_.write("c.yaml", kLoopbackYaml) + " --set ";
  for (const auto& [change, refusal] : std::map<std::string, std::string>{
           {"interfaces.rx.queues.batch_size=1048577", "from 1 to 1048576"},
           {"interfaces.rx.reorder_configs.method.seq_packets_per_batch.packets_per_batch=17M",
            "from 1 to 16777216"},
           {"memory_regions.batches.buf_size=65G", "from 1 to 68719476736"},
           {"memory_regions.batches.buf_size=64G --set memory_regions.batches.num_bufs=64M",
            "of memory is available"}}) {
    EXPECT_THAT(capped(run + change).err, HasSubstr(refusal));
  }
}

TEST_F(Limits, TenTimesTheCaptureTakesNoMoreMemory) {
  const std::string config = scratch_.write("c.yaml", kLoopbackYaml);
  const auto peak_with = [&](std::uint32_t count) {
    std::ofstream file(scratch_.path("c.pcap"));
    for (std::uint32_t i = 0; i < count; ++i) {
      std::vector<Bytes> pieces = fragments_of(counted(i, 1000), 400, {}, i);
      if (i % 10 == 9) pieces.pop_back();
      const Bytes bytes = capture_of(pieces);
      file << std::string(bytes.begin() + (i == 0 ? 0 : 24), bytes.end());
    }
    file.close();
    const Outcome outcome =
        capped("run " + config + " --output /dev/null --pcap " + scratch_.path("c.pcap"));
    EXPECT_EQ(outcome.json.number("/reorder/0/placed"), count / 10 * 9) << outcome.err;
    return outcome.peak_kib;
  };
  const long small = peak_with(5000);
  EXPECT_LT(peak_with(50000), small + 2048);
}

TEST(AvailableMemory, IsTheLeastOfTheMachinesAndEachContainers) {
  const Scratch root;
  for (const char* folder : {"proc/self", "sys/fs/cgroup/pod/job", "sys/fs/cgroup/memory"})
    std::filesystem::create_directories(root.path(folder));
  root.write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   9000 kB\n");
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  EXPECT_EQ(detail::available_memory(root.path("")), 9000 * 1024);
  root.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\nshmem 200\n");
  EXPECT_EQ(detail::available_memory(root.path("")), 3800);
  root.write("proc/self/cgroup", "4:memory:/docker/1\n3:cpu:/pod\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  EXPECT_EQ(detail::available_memory(root.path("")), 700);
}

TEST(PeerLimits, ARendezvousHoldsOnlySoMuchThatIsUnread) {
  std::jthread flood;
  const auto start = [&](std::uint16_t port) {
    flood = std::jthread([port] {
      error_of([&] {
        Rendezvous peer({.port = port});
        const std::vector<std::byte> most(Rendezvous::kLongestMessage);
        for (int i = 0; i < 17; ++i, peer.barrier(kMaxWait)) peer.send(most);
      });
    });
  };
  Rendezvous deaf({.listen = true, .port = 0, .on_listening = start});
  for (int i = 0; i < 15; ++i) deaf.barrier(kMaxWait);
  EXPECT_THAT(error_of([&] { deaf.barrier(kMaxWait); }), HasSubstr("more than 256 MiB"));
}

/// A control link to the engine of `target`, which blocks and needs no heartbeats.
detail::FileDescriptor call(const Registration& target) {
  const std::uint16_t port = detail::Descriptor::parse(target.descriptor()).port;
  detail::FileDescriptor socket =
      detail::dial({.to = detail::resolve_peer("127.0.0.1", port),
                    .handshake = {.purpose = detail::Purpose::control, .words = {UINT64_MAX}},
                    .timeout = kMaxWait})
          .socket->take_file();
  fcntl(socket.get(), F_SETFL, 0);
  return socket;
}

void open_sessions(int socket, const Registration& target, std::uint64_t count) {
  const auto region = detail::Descriptor::parse(target.descriptor()).only_region().identity;
  detail::Message holds;
  for (std::uint64_t lease = 1; lease <= count; ++lease)
    detail::append(holds, detail::pack(detail::Control::hold, lease, region, std::string_view(),
                                       std::uint64_t{0}));
  ASSERT_EQ(write(socket, holds.data(), holds.size()), std::ssize(holds));
}

TEST(PeerLimits, AnEngineRefusesOneSessionTooMany) {
  TransferEngine target({.peer_timeout = 600s});
  const Registration there = target.allocate(64);
  const detail::FileDescriptor peer = call(there);
  open_sessions(peer.get(), there, (1 << 20) + 1);
  std::size_t granted = 0;
  std::string answer;
  do {
    std::uint32_t length = 0;
    ASSERT_EQ(recv(peer.get(), &length, sizeof length, MSG_WAITALL), sizeof length);
    answer.resize(length);
    ASSERT_EQ(recv(peer.get(), answer.data(), length, MSG_WAITALL), length);
    granted += answer.at(0) == static_cast<char>(detail::Control::granted) ? 1 : 0;
  } while (answer[0] != static_cast<char>(detail::Control::refused) && granted <= 1 << 20);
  EXPECT_EQ(granted, 1 << 20);
  EXPECT_THAT(answer, HasSubstr("its limit of 1048576 sessions"));
}

TEST(PeerLimits, AnEngineRefusesOnePeerTooManyUntilAnotherLeaves) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_max < 9000) GTEST_SKIP() << "it needs 9000 open files";
  files.rlim_cur = std::max<rlim_t>(files.rlim_cur, 9000);
  setrlimit(RLIMIT_NOFILE, &files);

  TransferEngine target({.peer_timeout = 600s});
  const Registration there = target.allocate(64);
  std::vector<detail::FileDescriptor> peers;
  while (peers.size() < 4096) open_sessions(peers.emplace_back(call(there)).get(), there, 1);
  TransferEngine engine;
  const Registration here = engine.allocate(64);
  const auto connect = [&] { return error_of([&] { engine.session(here, there.descriptor()); }); };
  EXPECT_THAT(connect(), HasSubstr("its limit of 4096 peers"));
  peers.pop_back();
  EXPECT_TRUE(eventually([&] { return connect() == "no error"; }));
}

}  // namespace
}  // namespace gpuwire::test
