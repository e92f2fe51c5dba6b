// Headers and tunnels, and the reorder window against the reference.

#include "fuzz/target.h"
#include "packet/checksum.h"
#include "packet/flow_table.h"
#include "packet/traffic_summary.h"
#include "reorder/stage.h"
#include "support/reference.h"
#include "support/views.h"

namespace gpuwire::test {
namespace {

InterfaceConfig with_tunnels(std::size_t index) {
  return load_config("examples/tunnels.yaml").interfaces.at(index);
}

RxConfig with_every_match() {
  RxConfig rx = with_tunnels(1).rx;
  rx.flex_items = {{.id = 0, .offset = 4}};
  rx.flows.push_back(
      {.id = 90, .match = {.flex_item_id = 0, .val = 1, .mask = 1}, .actions = {{.id = 0}}});
  rx.flows.push_back({.id = 91, .match = {.ecpri = EcpriMatch{2, 3}}, .actions = {{.id = 0}}});
  return rx;
}

Bytes wrapped(const Bytes& frame, std::span<const detail::Encapsulation> steps) {
  Bytes room = Bytes(detail::kWrapHeadroom) + frame;
  const auto inner = std::as_writable_bytes(std::span(room)).subspan(detail::kWrapHeadroom);
  return bytes_of(detail::wrap(inner, view_of(inner).key, steps, {detail::MacAddress{}, true}));
}

void touch(const detail::PacketView& view) {
  require(view.payload_offset + view.payload_size <= view.packet.size,
          "a payload is in its packet");
  bytes_of({view.packet.data, view.packet.size});
}

const detail::FlowTable& sending_table() {
  static const detail::FlowTable table(with_tunnels(0).tx.flows, {});
  return table;
}

bool read_packet(const Bytes& input) {
  static const detail::FlowTable table(with_every_match());
  const auto bytes = std::as_bytes(std::span(input));
  const detail::PacketView view = view_of(bytes);
  touch(view);
  detail::TrafficSummary().count(view);
  const detail::PacketView datagram = detail::view_of_datagram(
      bytes.data(), view.packet.size, detail::parse_ethernet(bytes.data(), view.packet.size));
  touch(datagram);
  table.match(datagram);
  std::vector<std::byte> scratch(input.size());
  for (const auto& rule : table.rules()) {
    if (const auto inner = rule.unwraps.empty() ? std::nullopt : find_inner(view, rule.unwraps))
      touch(unwrap(view, *inner, scratch.data()));
  }
  if (input.size() >= detail::kEthernetBytes) {
    for (const auto& rule : sending_table().rules()) wrapped(input, rule.wraps);
  }
  std::copy(bytes.begin(), bytes.end(), scratch.begin());
  detail::fill_checksums(scratch);
  return table.match(view) < table.rules().size();
}

std::vector<Bytes> packet_seeds() {
  const Bytes payload = Bytes(8, 1);
  std::vector<Bytes> seeds{frame(payload), frame(payload, {.vlan_tags = 2, .options = 1}),
                           frame(payload, {.ipv6 = true, .options = 2}),
                           Bytes(12) + Bytes{0xae, 0xfe, 0x10, 2, 0, 8, 0, 3}};
  for (const auto& rule : sending_table().rules())
    seeds.push_back(wrapped(frame(payload, {.dst_port = rule.udp_dst->first}), rule.wraps));
  return seeds;
}

/// Four bytes choose the config. Each further one is a packet: a small step, or a leap.
bool feed_window(const Bytes& input) {
  if (input.size() < 4) return false;
  ReorderConfig config;
  config.reorder_type = ReorderType::cpu;
  config.offset_base = OffsetBase::udp_payload;
  config.payload_byte_offset = 8;
  config.open_batches = 1 + input[0] % 4;
  config.missing_action = (input[0] & 4) != 0 ? MissingAction::drop : MissingAction::passthrough;
  BitField& counter = config.method.sequence_number = {0, 2U + input[1] % 63};
  Wide modulus = Wide{1} << counter.bit_width;
  if (input[2] % 4 == 0 && counter.bit_width > 2) counter.modulus = modulus = modulus * 3 / 4 + 1;
  const std::uint32_t slots = config.method.packets_per_batch = 1 + input[3] % 16;

  SentSamples sent(std::nullopt, {.rows = slots, .modulus = modulus});
  detail::Stage stage(
      {.config = config, .buffers = input.size(), .buffer_bytes = std::size_t{4} * slots}, nullptr);
  std::vector<Delivered> batches;
  const auto take = [&] {
    while (const auto batch = stage.pool().next({}, CudaStream{})) {
      if (!batch->is_empty()) batches.push_back(copy_of(*batch));
    }
  };
  Wide raw = 0;
  for (std::size_t i = 4; i < input.size(); ++i) {
    const int code = input[i];
    raw += code < 128 ? Wide{code - 63} : (Wide{1} << code % 64) * (code < 192 ? 1 : -1);
    raw = (raw % modulus + modulus) % modulus;
    Bytes payload = Bytes(8) + big_endian(i, 4);
    set_field(payload, 0, counter, static_cast<std::uint64_t>(raw));
    sent.add(raw, big_endian(i, 4));
    const Packet packet{address_of(payload), 12, Framing::udp_payload};
    stage.push({&packet, 1}, {});
    take();
  }
  stage.finish();
  take();
  require(stage.counters().received == input.size() - 4, "every packet is counted once");
  for (const Delivered& batch : batches)
    require(sent.explains(batch), "samples are in their places");
  return !batches.empty();
}

std::vector<Bytes> window_seeds() {
  const Bytes upsets{65, 62, 63, 66, 140, 64, 64, 64, 64, 64, 204, 64, 64, 64, 64};
  return {Bytes{1, 2, 1, 3} + Bytes(40, 64), Bytes{1, 30, 1, 3} + Bytes(9, 64) + upsets,
          Bytes{2, 62, 0, 9} + Bytes(9, 64) + upsets};
}

}  // namespace

const FuzzTarget kPacketFuzz{"packet", read_packet, packet_seeds};
const FuzzTarget kWindowFuzz{"window", feed_window, window_seeds};

}  // namespace gpuwire::test
