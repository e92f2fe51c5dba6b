#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

#include "base/posix.h"
#include "support/captures.h"
#include "support/files.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Capture : public testing::Test {
 protected:
  std::vector<Delivered> read(const Bytes& file, const std::vector<std::string>& overrides = {}) {
    stream_.emplace(loopback_config(overrides),
                    StreamOptions{.pcap = scratch_.write("any.name", file)});
    std::vector<Delivered> batches = collect(stream_->reorder("samples"));
    stream_->stop();
    return batches;
  }

  std::string failure() const {
    return error_of([&] {
      if (const auto error = stream_->error()) throw Error(*error);
    });
  }

  Scratch scratch_;
  std::optional<Stream> stream_;
  const std::vector<std::uint32_t> counters_{1, 0, 3, 2, 5, 7, 4, 8};
  const std::vector<Delivered> expected_ = expected_for(counters_).batches;
};

TEST_F(Capture, ReadsEveryFileFormatByItsContent) {
  for (const bool big : {false, true}) {
    EXPECT_EQ(read(capture_of(counted_frames(counters_), {.big_endian = big})), expected_);
    EXPECT_EQ(read(capture_of(counted_frames(counters_), {.big_endian = big, .nanoseconds = true})),
              expected_);
    EXPECT_EQ(read(capture_of(counted_frames(counters_), {.big_endian = big, .pcapng = true})),
              expected_);
  }
}

TEST_F(Capture, CountsOffsetsFromByte42WhereThereIsNoEthernetHeader) {
  for (const bool ipv6 : {false, true}) {
    const Bytes type = big_endian(ipv6 ? 0x86dd : 0x0800, 2);
    const std::vector<std::pair<std::uint32_t, Bytes>> links{
        {113, Bytes(14) + type},
        {113, Bytes(14) + Bytes{0x81, 0, 0, 5} + type},
        {276, type + Bytes(18)},
        {101, {}},
        {ipv6 ? 229U : 228U, {}},
        {0, little_endian(ipv6 ? 30 : 2, 4)},
        {108, big_endian(ipv6 ? 24 : 2, 4)}};
    for (const auto& [link, header] : links) {
      std::vector<Bytes> packets;
      packets.reserve(counters_.size());
      for (const std::uint32_t counter : counters_) {
        packets.push_back(header + ip_packet(counted(counter), {.ipv6 = ipv6, .options = 1}) +
                          Bytes(6, 9));
      }
      EXPECT_EQ(read(capture_of(packets, {.link_type = link})), expected_) << "link type " << link;
    }
  }
}

TEST_F(Capture, CountsOffsetsFromTheFrameOrThePayloadBehindVlanTags) {
  std::vector<Bytes> packets;
  packets.reserve(counters_.size());
  for (const std::uint32_t counter : counters_)
    packets.push_back(frame(counted(counter), {.vlan_tags = 2}) + Bytes(4, 9));
  const std::string stage = "interfaces.rx.reorder_configs.";
  const std::string offset = stage + "method.seq_packets_per_batch.sequence_number.bit_offset=";
  EXPECT_EQ(read(capture_of(packets), {offset + "400", stage + "payload_byte_offset=54"}),
            expected_);
  EXPECT_EQ(read(capture_of(packets), {offset + "0", stage + "payload_byte_offset=4",
                                       stage + "offset_base=udp_payload"}),
            expected_);
}

TEST_F(Capture, YieldsTheWholePacketsOfAFileThatEndsAnywhere) {
  for (const bool pcapng : {false, true}) {
    const Bytes file =
        capture_of(counted_frames(counters_) + counted_frames({9}), {.pcapng = pcapng});
    const std::size_t whole = capture_of(counted_frames(counters_), {.pcapng = pcapng}).size();
    for (std::size_t size = whole + 1; size < file.size(); size += 3) {
      ASSERT_EQ(read(Bytes(file.data(), file.data() + size)), expected_);
      ASSERT_THAT(stream_->warnings(), Contains(HasSubstr("after 8 whole ones")));
      ASSERT_EQ(failure(), "no error");
    }
  }
}

TEST_F(Capture, FailsAtADamagedRecordAfterYieldingThoseBefore) {
  EXPECT_EQ(read(capture_of(counted_frames(counters_)) + Bytes(200, 0xff)), expected_);
  EXPECT_THAT(failure(), AllOf(HasSubstr("input: "), HasSubstr("past packet 8")));
}

TEST_F(Capture, CountsCutPacketsAndFragmentsAsMalformed) {
  const std::vector<Bytes> damaged{frame(counted(6, 100)),
                                   frame(counted(6), {.first_fragment = true})};
  EXPECT_EQ(read(capture_of(damaged + counted_frames(counters_), {.snap_length = 54})), expected_);
  EXPECT_EQ(stream_->reorder("samples").counters().malformed, 2);
  EXPECT_THAT(stream_->warnings(), Contains(HasSubstr("snapshot length")));
}

TEST_F(Capture, SaysWhatTrafficWasThereWhenNothingMatches) {
  std::vector<Bytes> packets(40, Bytes(12) + Bytes{8, 6} + Bytes(46));
  for (std::uint16_t port = 1; port < 40; ++port) packets.push_back(frame({}, {.dst_port = port}));
  EXPECT_THAT(
      read(capture_of(packets + std::vector(50, frame({0xab, 1, 2, 3}, {.dst_port = 4991})))),
      IsEmpty());
  EXPECT_THAT(
      failure(),
      AllOf(HasSubstr("50 packets: UDP 10.0.0.1:1000 -> 10.0.0.2:4991, payloads of 4 bytes"),
            HasSubstr("0xab010203"), HasSubstr("40 packets: EtherType 0x0806")));
}

TEST_F(Capture, RefusesWhatIsNoCaptureOrOfAnotherLinkType) {
  EXPECT_THAT(error_of([&] { read({}); }), HasSubstr("input: cannot read"));
  EXPECT_THAT(error_of([&] { read(noise(100, 1)); }), HasSubstr("input: cannot read"));
  EXPECT_THAT(error_of([&] { read(capture_of({}, {.link_type = 105})); }), HasSubstr("802.11"));
}

TEST_F(Capture, WaitsForASlowApplicationAndFiresNoTimeout) {
  const std::vector<std::uint32_t> counters = count_up(0, 2000);
  Stream stream(
      loopback_config({"memory_regions.batches.num_bufs=3", "interfaces.rx.queues.timeout_us=1"}),
      {.pcap = scratch_.write("c", capture_of(counted_frames(counters)))});
  std::this_thread::sleep_for(300ms);
  EXPECT_EQ(collect(stream.reorder("samples")), expected_for(counters).batches);
}

TEST_F(Capture, StartsBeforeAPipeHasAWriter) {
  const std::string pipe = scratch_.path("pipe");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const auto read_late = [&](const Bytes& file) {
    stream_.emplace(loopback_config({}), StreamOptions{.pcap = pipe});
    scratch_.write("pipe", file);
    return collect(stream_->reorder("samples"));
  };
  EXPECT_EQ(read_late(capture_of(counted_frames(count_up(0, 17)))),
            expected_for(count_up(0, 17)).batches);
  EXPECT_TRUE(read_late(Bytes(100)).empty());
  EXPECT_THAT(failure(), HasSubstr("as a capture"));
}

TEST_F(Capture, StopsWhileAPipeIsSilentOrTheApplicationTakesNothing) {
  const std::string pipe = scratch_.path("pipe");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const detail::FileDescriptor writer(open(pipe.c_str(), O_RDWR));
  for (const std::uint32_t count : {17, 400}) {
    const Bytes file = capture_of(counted_frames(count_up(0, count)));
    ASSERT_EQ(write(writer.get(), file.data(), file.size()), std::ssize(file));
    Stream stream(loopback_config({"memory_regions.batches.num_bufs=6"}), {.pcap = pipe});
    EXPECT_EQ(collect(stream.reorder("samples"), 4).size(), 4);
    stream.stop();
    EXPECT_FALSE(stream.error());
  }
}

}  // namespace
}  // namespace gpuwire::test
