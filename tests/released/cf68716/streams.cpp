// Arguments: the folder `files`, and a folder to write in.

#include <gpuwire/gpuwire.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "check.h"

namespace {

using namespace std::chrono_literals;
using namespace gpuwire;  // NOLINT(google-build-using-namespace)

/// A UDP frame with a counter, and 16 samples of that same value.
std::array<std::uint8_t, 62> frame(std::uint8_t counter, std::uint16_t port = 2000) {
  std::array<std::uint8_t, 62> bytes{};
  bytes[12] = 8, bytes[14] = 0x45, bytes[17] = 48, bytes[23] = 17, bytes[39] = 28;
  bytes[36] = port >> 8, bytes[37] = port & 0xff;
  std::memset(&bytes[45], counter, 17);
  return bytes;
}

void send(TxQueue& queue, std::initializer_list<std::uint8_t> counters, std::uint16_t port = 2000) {
  std::optional<TxBurst> burst = queue.acquire(20s);
  CHECK(burst && burst->segments() == 1 && burst->memory() == MemoryKind::host);
  CHECK(burst->capacity() >= counters.size() && burst->max_packet_size() == burst->segment_size(0));
  for (const std::uint8_t counter : counters)
    std::memcpy(burst->append(62), frame(counter, port).data(), 62);
  CHECK(burst->size() == counters.size() && burst->stride() >= 62 && burst->data() != nullptr);
  burst->set_time(0, std::chrono::system_clock::now());
  burst->set_connection(0);
  burst->set_remote_port(0);
  CHECK(queue.send(std::move(*burst)) && queue.flush(20s));
}

/// By position, as programs may have written it.
ReorderConfig stage_config() {
  return {"samples",
          {1},
          ReorderType::cpu,
          "batches",
          46,
          16,
          ReorderMethod{BitField{336, 32, ByteOrder::big, std::nullopt}, 4, std::nullopt},
          DataTypes{SampleType::int8, SampleType::fp32, Endianness::host, 0.5},
          MissingAction::passthrough,
          ReorderEngine::sw,
          false,
          OffsetBase::frame,
          2};
}

void check_batch(const Batch& batch) {
  CHECK(batch.id() == 0 && !batch.follows_resync() && batch.memory() == MemoryKind::host);
  CHECK(batch.sample_type() == SampleType::fp32 && batch.slots() == 4 && batch.slot_bytes() == 64);
  CHECK(batch.size_bytes() == 256 && batch.present_count() == 3 && batch.present()[2] == 0);
  CHECK(batch.data<float>()[16] == 0.5F && batch.data<float>()[32] == 0);
  std::array<float, 1> last{};
  std::array<std::uint8_t, 4> mask{};
  batch.copy_data(std::as_writable_bytes(std::span(last)), 252);
  batch.copy_present(mask);
  CHECK(last[0] == 1.5F && mask == std::array<std::uint8_t, 4>{1, 1, 0, 1});
}

void reorder_a_live_stream(const std::string& files, const std::string& out) {
  const Config config = load_config(files + "/stream.yaml", {"log_level=warn"});
  CHECK(validate(config).empty() && config.log_level == LogLevel::warn);
  Stream stream(config, {.portable = true, .direction = Direction::both, .tap = true});
  CHECK(stream.engine("port") == "loopback" && stream.time_source("port") == TimeSource::worker);
  send(stream.tx("port"), {1, 0, 3, 3});
  stream.stop();
  Reorder& stage = stream.reorder("samples");
  std::optional<Batch> batch = stage.next(20s);
  CHECK(batch.has_value());
  check_batch(*batch);
  CHECK(!stage.next(0s) && stage.ended() && stage.name() == "samples" && stage.backend() == "cpu");
  CHECK(stage.counters() ==
        ReorderCounters{.received = 4, .placed = 3, .duplicate = 1, .missing = 1, .batches = 1});
  CHECK(!stream.error() && stream.substitutions().empty() && stream.config().version == 1);

  Recorder batches(out + "/batches.bin", {RecordFormat::raw, WriteMethod::buffered});
  CHECK(batches.write(std::move(*batch), 20s));
  batches.close();
  CHECK(batches.method() == "buffered" && std::filesystem::file_size(out + "/batches.bin") == 256);
  Recorder packets(out + "/packets.pcap");
  while (std::optional<Burst> burst = stream.tap("port").next(0s))
    CHECK(packets.write(std::move(*burst), 20s));
  packets.close();
  const auto [records, bytes, unwritten] = packets.counters();
  CHECK(records == 4 && bytes > 248 && unwritten == 0 && !packets.error());
  Stream replay(config, {.pcap = out + "/packets.pcap"});
  check_batch(replay.reorder("samples").next(20s).value());
}

void reorder_by_hand() {
  ManualReorder stage(stage_config(), {"batches", MemoryKind::host, 0, 4, 256}, MemoryKind::host);
  const std::array frames{frame(3), frame(0), frame(1)};
  std::vector<Packet> packets;
  packets.reserve(frames.size());
  for (const auto& bytes : frames)
    packets.push_back({reinterpret_cast<const std::byte*>(bytes.data()), 62, Framing::ethernet});
  const std::uint64_t push = stage.push(packets);
  stage.drain();
  CHECK(stage.completed() == push);
  stage.finish();
  check_batch(stage.next(0s).value());
}

void change_while_running() {
  Stream stream(Config{
      .interfaces = {{.name = "port", .address = "loopback", .rx = {.flow_isolation = true}}}});
  stream.add_region({.name = "out", .num_bufs = 256, .buf_size = 128});
  stream.add_region({.name = "in", .num_bufs = 256, .buf_size = 128});
  TxQueue& sender = stream.add_tx_queue("port", {.memory_regions = {"out"}, .pacing_mbps = 100});
  RxQueue& queue = stream.add_rx_queue("port", {"in", 5, {"in"}, 2, std::nullopt, 0});
  stream.add_tx_flow("port", {.id = 3, .actions = {{.type = ActionType::vlan_push, .vlan_id = 9}}});
  stream.remove_tx_flow("port", 3);
  stream.add_rx_flow("port", {"seven", 7, {.udp_dst = PortRange{70, 79}}, {{.id = 5}}});
  send(sender, {9}, 80);
  send(sender, {1, 2}, 77);
  {
    const Burst burst = queue.next(20s).value();
    CHECK(burst.size() == 2 && burst.bytes() == 124 && burst.segments() == 1);
    CHECK(burst.memory() == MemoryKind::host && burst.packets()[1].size == 62);
    CHECK(burst.payload(1).size() == 20 && burst.payload(1)[3] == std::byte{2});
    CHECK(burst.flow_id(0) == 7 && burst.connection(0) == 0 && !burst.immediate(0));
    CHECK(burst.timestamp(0).ns > 0 && burst.timestamp(0).source == TimeSource::worker);
  }
  stream.remove_rx_flow("port", 7);
  CHECK(&stream.rx("port", 5) == &queue);
  stream.remove_rx_queue("port", 5);
  stream.remove_tx_queue("port", 0);
  stream.remove_region("in");
  const RxCounters seen = queue.counters();
  CHECK(queue.ended() && seen.packets == 2 && seen.bursts == 1 &&
        seen.dropped.at("unmatched") == 1);
  CHECK(sender.counters().packets == 3 && sender.counters().unsent == 0);
}

void use_a_socket() {
  Stream stream(parse_config(R"(
gpuwire:
  cfg:
    stream_type: socket
    memory_regions: [{name: out, kind: host, num_bufs: 256, buf_size: 64}]
    interfaces:
    - name: client
      socket_config: {mode: client, remote_addr: "udp://127.0.0.1:9"}
      tx: {queues: [{name: tx, id: 0, memory_regions: [out]}]}
)"));
  stream.set_socket_option("client", SOL_SOCKET, SO_PRIORITY, 3);
  CHECK(stream.socket_option("client", SOL_SOCKET, SO_PRIORITY) == 3);
  try {
    stream.expose("client", "out");
    CHECK(false);
  } catch (const Error& error) {
    CHECK(error.layer() == Layer::config && to_string(error.layer()) == "config");
    CHECK(std::strlen(error.what()) != 0 && std::strlen(error.advice()) != 0);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  CHECK(argc == 3 && !version().empty() && gpu_count() >= 0);
  reorder_a_live_stream(argv[1], argv[2]);
  reorder_by_hand();
  change_while_running();
  use_a_socket();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
