#include <sys/resource.h>

#include <filesystem>

#include "support/captures.h"
#include "support/files.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

struct Recorded {
  std::int64_t time_ns = 0;
  Bytes frame;
};

/// Reads a little-endian pcap with nanosecond stamps, which has to end with a whole packet.
std::vector<Recorded> parse(const Bytes& file) {
  const auto word = [&](std::size_t at) {
    return std::int64_t{file.at(at)} | file.at(at + 1) << 8 | file.at(at + 2) << 16 |
           std::int64_t{file.at(at + 3)} << 24;
  };
  EXPECT_EQ(word(0), 0xa1b23c4d);
  EXPECT_EQ(word(20), 1);
  std::vector<Recorded> packets;
  for (std::int64_t at = 24; at < std::ssize(file); at += 16 + word(at + 8)) {
    const std::int64_t end = at + 16 + word(at + 8);
    if (end > std::ssize(file)) throw std::runtime_error("the last packet is cut");
    packets.push_back(
        {word(at) * 1000000000 + word(at + 4), {file.begin() + at + 16, file.begin() + end}});
  }
  return packets;
}

class Recording : public testing::Test {
 protected:
  /// Sends the frames through a stream into the recorder, and returns their stamps.
  static std::vector<std::int64_t> record(const Config& config, const std::vector<Bytes>& frames,
                                          Recorder& recorder) {
    Stream stream(config);
    const std::jthread sender([&] { send(stream.tx("port"), frames); });
    std::vector<std::int64_t> stamps;
    while (stamps.size() < frames.size()) {
      Burst burst = stream.rx("port").next(kMaxWait).value();
      for (std::size_t i = 0; i < burst.size(); ++i) stamps.push_back(burst.timestamp(i).ns);
      recorder.write(std::move(burst), kMaxWait);
    }
    return stamps;
  }

  void expect_pcap(const std::string& kind, WriteMethod method) const {
    std::vector<Bytes> frames;  // They fill more than two blocks.
    frames.reserve(9000);
    for (std::size_t i = 0; i < 9000; ++i) frames.push_back(frame(noise(i % 2000, i)));
    Recorder recorder(path_, {.method = method});
    const auto stamps =
        record(burst_config({"memory_regions.packets.kind=" + kind}), frames, recorder);
    recorder.close();
    const Bytes file = read_bytes(path_);
    const std::vector<Recorded> packets = parse(file);
    ASSERT_EQ(packets.size(), frames.size());
    for (std::size_t i = 0; i < frames.size(); ++i) {
      ASSERT_EQ(packets[i].frame, frames[i]) << i;
      ASSERT_EQ(packets[i].time_ns, stamps[i]) << i;
    }
    EXPECT_EQ(recorder.counters().records, frames.size());
    EXPECT_EQ(recorder.counters().bytes, file.size());
  }

  /// Returns the method that the recorder says it used.
  std::string expect_batches(const std::string& kind, WriteMethod method,
                             std::size_t samples) const {
    Stream stream(loopback_config({"memory_regions.batches.kind=" + kind}));
    Recorder recorder(path_, {RecordFormat::raw, method});
    send(stream.tx("port"), counted_frames(count_up(0, 40), samples));
    for (int i = 0; i < 10; ++i)
      EXPECT_TRUE(recorder.write(stream.reorder("samples").next(kMaxWait).value()));
    recorder.close();
    Bytes expected;
    for (const std::uint32_t i : count_up(0, 40)) expected = expected + noise(samples, i);
    EXPECT_TRUE(read_bytes(path_) == expected);
    return std::string(recorder.method());
  }

  Scratch scratch_;
  const std::string path_ = scratch_.path("recording");
};

TEST_F(Recording, WritesEveryPacketWithItsStamp) {
  expect_pcap("host", WriteMethod::direct);
  expect_pcap("host", WriteMethod::buffered);
}

TEST_F(Recording, WritesBatchesEndToEnd) {
  EXPECT_EQ(expect_batches("host", WriteMethod::buffered, 999), "buffered");
  expect_batches("host", WriteMethod::automatic, 999);
}

TEST_F(Recording, WritesFromGpuMemory) {
  SKIP_WITHOUT_GPU();
  expect_pcap("device", WriteMethod::automatic);
  expect_batches("device", WriteMethod::direct, 999);
}

// Its name keeps it from the model, whose memory cuFile cannot read.
TEST_F(Recording, WritesThroughCufile) {
  SKIP_WITHOUT_GPU();
  const std::string error =
      error_of([&] { Recorder(path_, {RecordFormat::raw, WriteMethod::cufile}); });
  if (error.starts_with("build")) GTEST_SKIP() << error;
  if (error != "no error" && !std::filesystem::exists("/run/udev/data"))
    GTEST_SKIP() << "without udev, cuFile takes only a TMPDIR such as /dev/shm";
  for (const std::size_t samples : {1024, 999})
    EXPECT_THAT(expect_batches("device", WriteMethod::cufile, samples),
                testing::AnyOf("cufile", "gds"));
}

TEST_F(Recording, AFullDiskLeavesWholePacketsAndExactCounts) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  for (const WriteMethod method : {WriteMethod::direct, WriteMethod::buffered}) {
    Recorder recorder(path_, {.method = method});
    const rlimit small{1 << 20, limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    record(burst_config(), counted_frames(count_up(0, 9000), 1000), recorder);
    const std::string error = error_of([&] { recorder.close(); });
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_THAT(error, HasSubstr(path_));
    const RecordCounters seen = recorder.counters();
    EXPECT_EQ(seen.records, ((1 << 20) - 24) / (16 + 1046));
    EXPECT_EQ(parse(read_bytes(path_)).size(), seen.records);
    EXPECT_EQ(seen.records + seen.unwritten, 9000);
  }
}

TEST_F(Recording, RefusesABadPathAndABatchInPcap) {
  EXPECT_THAT(error_of([&] { Recorder{path_ + "/none/x"}; }), HasSubstr("No such file"));
  Stream stream(loopback_config());
  send(stream.tx("port"), counted_frames({0, 1, 2, 3}));
  Recorder recorder(path_);
  EXPECT_FALSE(recorder.write(stream.reorder("samples").next(kMaxWait).value()));
  recorder.close();
  EXPECT_EQ(recorder.counters().unwritten, 1);
  EXPECT_THAT(parse(read_bytes(path_)), IsEmpty());
}

TEST_F(Recording, ANeglectedTapLosesOnlyCopies) {
  const std::uint16_t port = free_port();
  Stream stream(burst_config(as_udp_server("127.0.0.1", port) +
                             std::vector<std::string>{"interfaces.rx.queues.batch_size=1"}),
                {.tap = true});
  const Peer peer;
  std::uint64_t sent = 0;
  for (; sent < 1000000 && stream.tap("port").counters().dropped["no_buffer"] == 0; ++sent) {
    peer.send(port, counted(1));
    ASSERT_TRUE(stream.rx("port").next(kMaxWait));
  }
  stream.stop();
  EXPECT_LT(stream.tap("port").counters().packets, sent);
  EXPECT_EQ(accounted_for(stream.tap("port")), sent);
  EXPECT_EQ(stream.rx("port").counters().packets, sent);
}

}  // namespace
}  // namespace gpuwire::test
