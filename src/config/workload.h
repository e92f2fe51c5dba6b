#pragma once

// The top-level sections that tell `gpuwire run` what to send and check.

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::detail {

struct BenchTx {
  std::string path;  ///< For messages.
  std::string interface_name;
  std::optional<int> queue_id;  ///< Set by resolve_workload.
  std::optional<int> cpu_core;
  std::optional<std::uint32_t> batch_size;
  std::uint16_t payload_size = 0;
  std::uint16_t header_size = 42;
  std::string eth_src_addr;
  std::string eth_dst_addr;
  std::string ip_src_addr;
  std::string ip_dst_addr;
  PortRange udp_src_port;
  PortRange udp_dst_port;
  std::optional<std::uint16_t> sequence_number_offset;
  std::uint64_t sequence_number_start = 0;
  std::uint64_t sequence_number_modulus = 0;  ///< 0 for the counter's own.
  Impairment impair;
  /// Not a key. If not 0, it is the queue's batch_size. Every burst then has the same payloads, so
  /// that a send buffer which comes round again needs only a new counter.
  std::uint32_t payload_period = 0;
  /// Not a key. If not 0, a UDP socket sends to this port.
  std::uint16_t remote_port = 0;
};

struct BenchRx {
  std::string path;
  std::string interface_name;
  std::optional<int> queue_id;  ///< Set by resolve_workload.
  std::optional<int> cpu_core;
};

struct BenchQuantize {
  std::optional<SampleType> input_type;
  std::optional<SampleType> output_type;
  std::optional<Endianness> endianness;
  std::uint32_t verify_batches = 0;
};

/// A socket_bench_* or rdma_bench_* section.
struct BenchMessages {
  std::string path;
  bool server = false;
  bool send = false;
  bool receive = false;
  std::optional<int> cpu_core;
  std::int64_t iterations = 1000;  ///< 0 or less for no limit.
  std::uint64_t message_size = 1024;
  std::string server_address;
  std::uint16_t server_port = 0;
  std::string client_address;
  std::uint32_t tx_depth = 0;
  std::uint32_t rx_depth = 0;
  std::string interface_name;  ///< Set by resolve_workload.

  bool is_rdma() const { return path.starts_with("rdma"); }
};

/// Whether the command gives this interface whole frames to send, rather than UDP payloads.
inline bool sends_frames(const InterfaceConfig& interface) {
  return !interface.socket_config || !interface.tx.flows.empty();
}

struct Workload {
  std::vector<BenchTx> tx;
  std::vector<BenchRx> rx;
  std::optional<BenchQuantize> quantize;
  std::vector<BenchMessages> messages;
};

class Problems;
struct Node;
struct ReadContext;

Workload read_workload(const Node& document, ReadContext& context);
/// Fills in the default queues, checks the sections against the config, and gives RoCE interfaces
/// what their sections say of them.
void resolve_workload(Workload& workload, Config& config, Problems& problems);

}  // namespace gpuwire::detail
