// Which key of the workload's sections fills which member.

#include "config/fields.h"
#include "config/workload.h"

namespace gpuwire::detail {
namespace {

/// For keys that restate what the config already says: checked for their type, then left aside.
template <class T>
void accept(Fields& fields, std::initializer_list<const char*> keys) {
  T unused{};
  for (const char* key : keys) fields.optional(key, unused);
}

template <class Section>
void read_queue_choice(Fields& fields, Section& section) {
  section.path = fields.value().path();
  fields.required("interface_name", section.interface_name);
  fields.optional("queue_id", section.queue_id);
  fields.optional("cpu_core", section.cpu_core);
  accept<bool>(fields, {"gpu_direct", "split_boundary"});
}

}  // namespace

void read_fields(Fields& fields, Impairment& impair) {
  fields.optional("loss", impair.loss);
  fields.optional("duplicate", impair.duplicate);
  fields.optional("shuffle", impair.shuffle);
  fields.optional("seed", impair.seed);
}

void read_fields(Fields& fields, BenchTx& tx) {
  read_queue_choice(fields, tx);
  fields.optional("batch_size", tx.batch_size);
  fields.required("payload_size", tx.payload_size);
  fields.optional("header_size", tx.header_size);
  fields.optional("eth_src_addr", tx.eth_src_addr);
  fields.optional("eth_dst_addr", tx.eth_dst_addr);
  fields.optional("ip_src_addr", tx.ip_src_addr);
  fields.optional("ip_dst_addr", tx.ip_dst_addr);
  fields.optional("udp_src_port", tx.udp_src_port);
  fields.optional("udp_dst_port", tx.udp_dst_port);
  fields.optional("sequence_number_offset", tx.sequence_number_offset);
  fields.optional("sequence_number_start", tx.sequence_number_start);
  fields.optional("sequence_number_modulus", tx.sequence_number_modulus);
  fields.optional("impair", tx.impair);
}

void read_fields(Fields& fields, BenchRx& rx) {
  read_queue_choice(fields, rx);
  accept<std::uint32_t>(fields, {"batch_size", "max_packet_size", "header_size"});
}

void read_fields(Fields& fields, BenchQuantize& quantize) {
  fields.optional("input_type", quantize.input_type);
  fields.optional("output_type", quantize.output_type);
  fields.optional("endianness", quantize.endianness);
  fields.optional("verify_batches", quantize.verify_batches);
  accept<std::uint32_t>(fields, {"verify_chunks", "chunk_elements"});
}

void read_fields(Fields& fields, BenchMessages& messages) {
  messages.path = fields.value().path();
  messages.server = messages.path.ends_with("_server");
  if (messages.is_rdma()) messages.iterations = 0;
  fields.optional("server", messages.server);
  fields.optional("send", messages.send);
  fields.optional("receive", messages.receive);
  fields.optional("cpu_core", messages.cpu_core);
  fields.optional("iterations", messages.iterations);
  fields.optional("message_size", messages.message_size);
  fields.optional("server_address", messages.server_address);
  fields.optional("server_port", messages.server_port);
  fields.optional("client_address", messages.client_address);
  fields.optional("tx_depth", messages.tx_depth);
  fields.optional("rx_depth", messages.rx_depth);
}

Workload read_workload(const Node& document, ReadContext& context) {
  context.tolerate_unknown_keys = true;  // Applications keep keys of their own in these sections.
  Workload workload;

  const auto section = [&](const char* key, auto& target) {
    const Node* node = document.find(key);
    return node != nullptr && node->kind != Node::Kind::null &&
           read(Value(*node, key, context), target);
  };
  section("bench_tx", workload.tx);
  section("bench_rx", workload.rx);
  section("bench_reorder_quantize", workload.quantize);
  for (const char* key :
       {"socket_bench_server", "socket_bench_client", "rdma_bench_server", "rdma_bench_client"}) {
    if (BenchMessages messages; section(key, messages)) workload.messages.push_back(messages);
  }
  return workload;
}

}  // namespace gpuwire::detail
