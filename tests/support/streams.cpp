#include "support/streams.h"

#include <set>

#include <cstring>

#include "memory/gpu.h"
#include "net/socket_address.h"

namespace gpuwire::test {
namespace {

using namespace std::chrono_literals;

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

}  // namespace

const std::string kLoopbackYaml = R"(gpuwire:
  cfg:
    version: 1
    stream_type: raw
    memory_regions:
    - {name: sent, kind: host, num_bufs: 256, buf_size: 2048}
    - {name: packets, kind: host, num_bufs: 1024, buf_size: 2048}
    - {name: batches, kind: host, num_bufs: 64, buf_size: 32768}
    interfaces:
    - name: port
      address: loopback
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 16, memory_regions: [sent]}
      rx:
        flow_isolation: true
        queues:
        - name: rx
          id: 0
          batch_size: 16
          memory_regions: [packets]
        flows:
        - name: data
          id: 1
          match: {udp_dst: 2000}
          action: {type: queue, id: 0}
        reorder_configs:
        - name: samples
          flow_ids: [1]
          memory_region: batches
          payload_byte_offset: 46
          method:
            seq_packets_per_batch:
              sequence_number: {bit_offset: 336, bit_width: 32}
              packets_per_batch: 4
)";

Config loopback_config(const std::vector<std::string>& overrides) {
  return parse_config(kLoopbackYaml, overrides);
}

Config burst_config(std::vector<std::string> overrides) {
  overrides.insert(overrides.begin(),
                   {"interfaces.rx.reorder_configs=[]", "interfaces.rx.queues.timeout_us=1000"});
  return loopback_config(overrides);
}

std::vector<std::string> as_udp_server(const std::string& host, std::uint16_t port) {
  return {"stream_type=socket", "interfaces.address=lo", "interfaces.socket_config.mode=server",
          "interfaces.socket_config.local_addr=" + detail::Endpoint{"udp", host, port}.to_string(),
          "interfaces.rx.flows.match={}"};
}

void copy_memory(void* to, const void* from, std::size_t bytes, MemoryKind kind) {
  if (bytes == 0) return;
  if (kind != MemoryKind::device) {
    std::memcpy(to, from, bytes);
    return;
  }
  const detail::GpuScope scope(0);
  detail::GpuEvent copied;
  detail::cuda::copy(to, from, bytes, nullptr);
  copied.record(nullptr);
  copied.wait();
}

void send(TxQueue& queue, const std::vector<Bytes>& packets) {
  for (std::size_t next = 0; next < packets.size();) {
    TxBurst burst = queue.acquire(20s).value();
    for (; next < packets.size() && burst.size() < burst.capacity(); ++next) {
      const Bytes& packet = packets[next];
      require(burst.append(packet.size()) != nullptr, "a packet is too long to send");
      for (std::size_t segment = 0, at = 0; at < packet.size(); ++segment) {
        const std::size_t bytes = std::min(packet.size() - at, burst.segment_size(segment));
        copy_memory(burst.data(segment) + (burst.size() - 1) * burst.stride(segment), &packet[at],
                    bytes, burst.memory(segment));
        at += bytes;
      }
    }
    require(queue.send(std::move(burst)), "the queue refused a burst");
  }
  require(queue.flush(20s), "the packets did not leave");
}

std::vector<Heard> hear(RxQueue& queue, std::size_t count) {
  std::vector<Heard> heard;
  while (heard.size() < count) {
    const auto burst = queue.next(20s);
    if (!burst) break;
    const auto fetch = [&](const std::byte* data, std::size_t size, std::size_t segment) {
      Bytes bytes(size);
      copy_memory(bytes.data(), data, size, burst->memory(segment));
      return bytes;
    };
    for (std::size_t i = 0; i < burst->size(); ++i) {
      Bytes whole;
      for (std::size_t s = 0; s < burst->segments(); ++s)
        whole = whole + fetch(burst->packets(s)[i].data, burst->packets(s)[i].size, s);
      heard.push_back(
          {whole, fetch(burst->payload(i).data(), burst->payload(i).size(), burst->segments() - 1),
           burst->flow_id(i), burst->timestamp(i), burst->connection(i)});
    }
  }
  return heard;
}

std::vector<Bytes> payloads_of(const std::vector<Heard>& packets) {
  std::vector<Bytes> payloads;
  payloads.reserve(packets.size());
  for (const Heard& packet : packets) payloads.push_back(packet.payload);
  return payloads;
}

std::vector<Bytes> packets_of(const std::vector<Heard>& packets) {
  std::vector<Bytes> whole;
  whole.reserve(packets.size());
  for (const Heard& packet : packets) whole.push_back(packet.packet);
  return whole;
}

std::uint64_t accounted_for(const RxQueue& queue) {
  RxCounters seen = queue.counters();
  for (const auto& [reason, count] : seen.dropped) seen.packets += count;
  return seen.packets;
}

std::vector<Delivered> collect(Reorder& stage, std::size_t count) {
  std::vector<Delivered> batches;
  while (batches.size() < count) {
    const auto batch = stage.next(20s);
    if (!batch) break;
    if (!batch->is_empty()) batches.push_back(copy_of(*batch));
  }
  return batches;
}

Expected expected_for(const std::vector<std::uint32_t>& counters, std::size_t samples,
                      const std::optional<DataTypes>& types, std::int64_t slots) {
  std::set<std::uint32_t> placed;
  Expected expected;
  for (const std::uint32_t counter : counters) {
    ++expected.counters.received;
    ++(counter > counters[0] + 1'000'000 ? expected.counters.late
       : placed.insert(counter).second   ? expected.counters.placed
                                         : expected.counters.duplicate);
  }
  for (const std::uint32_t counter : placed) {
    const Bytes converted = convert(types, noise(samples, counter));
    const std::int64_t id = counter / slots;
    if (expected.batches.empty() || expected.batches.back().id != id)
      expected.batches.push_back(
          {id, false, Bytes(slots), Bytes(slots * converted.size()), id * slots});
    expected.batches.back().present[counter % slots] = 1;
    std::ranges::copy(converted, &expected.batches.back().data[counter % slots * converted.size()]);
  }
  expected.counters.missing = *placed.rbegin() - *placed.begin() + 1 - placed.size();
  expected.counters.batches = expected.batches.size();
  expected.counters.empty_batches =
      expected.batches.back().id - expected.batches.front().id + 1 - expected.batches.size();
  return expected;
}

std::vector<std::string> with_queues(std::size_t count, const std::string& more) {
  std::string queues;
  std::string ids;
  for (std::size_t id = 0; id < count; ++id) {
    queues += "{id: " + std::to_string(id) + ", memory_regions: [packets]" + more + "},";
    ids += std::to_string(id) + ",";
  }
  return {"interfaces.tx.queues=[]", "interfaces.rx.queues=[" + queues + "]",
          "interfaces.rx.flows={id: 1, action: {type: queue, ids: [" + ids + "]}}"};
}

}  // namespace gpuwire::test
