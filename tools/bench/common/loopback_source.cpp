#include "bench/common/loopback_source.h"

#include <fmt/core.h>

#include <bit>

namespace gpuwire::detail {
namespace {

constexpr std::string_view kSource = R"(
gpuwire:
  cfg:
    loopback: sw
    memory_regions:
    - {{name: outgoing, kind: host, num_bufs: {1}, buf_size: {0}}}
    - {{name: packets, kind: {3}, affinity: {4}, num_bufs: {2}, buf_size: {0}}}
    - {{name: batches, kind: {3}, affinity: {4}, num_bufs: 8, buf_size: {8}}}
    interfaces:
    - name: port
      tx: {{queues: {{id: 0, batch_size: {5}, memory_regions: outgoing}}}}
      rx:
        flow_isolation: true
        queues: {{id: 0, batch_size: {5}, memory_regions: packets}}
        flows: {{id: 0, action: {{type: queue, id: 0}}}}
        reorder_configs:
          name: samples
          flow_ids: 0
          memory_region: batches
          payload_byte_offset: 46
          method: {{seq_packets_per_batch: {{sequence_number: {{bit_offset: 336, bit_width: 32}}, packets_per_batch: {6}}}}}
bench_tx: {{interface_name: port, header_size: 46, payload_size: {7}}}
)";

}  // namespace

Document loopback_source(std::uint32_t sample_bytes, std::uint32_t batch_bytes,
                         std::optional<int> gpu) {
  const std::uint32_t frame = sample_bytes + 46;
  const std::uint32_t burst = (1U << 20) / frame;
  // Batches are whole pages, as one would choose for direct I/O, where the size allows.
  const std::uint32_t slots = std::bit_floor(batch_bytes / sample_bytes);
  Document document =
      parse_document(fmt::format(kSource, frame, 4 * burst, 16 * burst, gpu ? "device" : "host",
                                 gpu.value_or(0), burst, slots, sample_bytes, batch_bytes),
                     {});
  document.workload.tx[0].payload_period = burst;
  return document;
}

}  // namespace gpuwire::detail
