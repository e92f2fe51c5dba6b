#include "traffic/traffic.h"

#include <fmt/core.h>

#include "config/derived.h"
#include "config/problems.h"
#include "gpuwire/error.h"
#include "packet/checksum.h"
#include "packet/flow_table.h"

namespace gpuwire::detail {
namespace {

constexpr Bits kWord{0, 32, false};

std::uint16_t port_for(const PortRange& range, std::uint64_t number) {
  if (range.first == range.last) return range.first;  // Avoids the division.
  return static_cast<std::uint16_t>(range.first + number % (range.last - range.first + 1U));
}

}  // namespace

Traffic::Traffic(const BenchTx& section, const Config& config) : section_(section) {
  const InterfaceConfig& sender =
      *find_by(config.interfaces, &InterfaceConfig::name, section.interface_name);
  describe_frame(sender);

  const ReorderConfig* fallback = nullptr;
  for (const InterfaceConfig& interface : config.interfaces) {
    const bool hears =
        sender.socket_config
            ? parse_endpoint(interface.socket_config->local_addr).value_or(Endpoint{}).port ==
                  remote_port_
            : sender.rx.queues.empty() || &interface == &sender;
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      if (fallback == nullptr) fallback = &stage;
      if (!stage_ && hears && reaches(config, interface, stage)) stage_ = stage;
    }
  }
  if (stage_) {
    predictable_ = reads_back();
  } else {
    // The receiver is elsewhere, but presumably reads the counter as this config would.
    flex_.clear();
    layout_.reset();
    if (fallback != nullptr) match_stage(config, *fallback);
  }
}

void Traffic::describe_frame(const InterfaceConfig& interface) {
  const auto ip = [](std::string_view text) {
    return parse_ipv4(inside_placeholder(text)).value_or(0);
  };
  frame_ = {.eth_src = parse_mac(inside_placeholder(section_.eth_src_addr)).value_or(MacAddress{}),
            .eth_dst = parse_mac(inside_placeholder(section_.eth_dst_addr)).value_or(MacAddress{}),
            .ip_src = ip(section_.ip_src_addr),
            .ip_dst = ip(section_.ip_dst_addr),
            .src_port = section_.udp_src_port.first,
            .dst_port = section_.udp_dst_port.first,
            .size = std::uint32_t{section_.header_size} + section_.payload_size};
  const SocketConfig socket = interface.socket_config.value_or(SocketConfig{});
  const Endpoint remote = parse_endpoint(socket.remote_addr).value_or(Endpoint{});
  remote_port_ = section_.remote_port != 0 ? section_.remote_port : remote.port.value_or(0);
  if (!sends_frames(interface)) {
    skipped_ = kPlainHeaderBytes;
    const Endpoint local = parse_endpoint(socket.local_addr).value_or(Endpoint{});
    frame_.ip_dst = ip(remote.host);
    frame_.ip_src = ip(local.host) != 0 ? ip(local.host) : frame_.ip_dst;
    frame_.src_port = local.port.value_or(0);
    frame_.dst_port = remote_port_;
  }
  write_headers(frame_, headers_.data());
}

void Traffic::match_stage(const Config& config, const ReorderConfig& stage) {
  layout_.reset();
  if (!method_of(stage).is_counter) return;  // A Sender writes the other headers.
  const Layout layout = make_layout(stage, find_region(config, stage.memory_region)->num_bufs);
  base_ = layout.from_udp_payload ? kPlainHeaderBytes : 0;
  const bool fits = base_ + layout.first_byte >= skipped_ && base_ + layout.end_byte <= frame_.size;
  layout_ = fits ? std::optional(layout) : std::nullopt;
  const auto counted = std::make_shared<SentStream>(stage);
  counted->bytes_before = skipped_;
  counted->cycle_buffers = find_region(config, stage.memory_region)->num_bufs;
  counter_ = counted->method->make_writer(*counted);
  counted_ = counted;
}

std::optional<Config> Traffic::config_for_sender(const Config& config) const {
  if (!stage_ || method_of(*stage_).is_counter || section_.sequence_number_offset)
    return std::nullopt;
  Config sending = config;
  for (InterfaceConfig& interface : sending.interfaces) {
    ReorderConfig* const stage =
        find_by(interface.rx.reorder_configs, &ReorderConfig::name, stage_->name);
    if (stage == nullptr) continue;
    if (skipped_ == 0) {
      stage->send.to = {fmt::format("udp://{}:{}", format_ipv4(frame_.ip_dst), frame_.dst_port)};
      stage->send.from = fmt::format("udp://{}:{}", format_ipv4(frame_.ip_src), frame_.src_port);
      stage->send.eth_dst = {section_.eth_dst_addr};
    }
    if (shape_of(*stage).fill == SlotFill::packet) {
      stage->packet_size = stage->packet_size.value_or(section_.payload_size);
    } else {
      stage->send.packet_size = stage->send.packet_size.value_or(section_.payload_size);
    }
  }
  return sending;
}

/// Shapes the packets for one of the stage's flows, and returns whether they then match it.
bool Traffic::reaches(const Config& config, const InterfaceConfig& interface,
                      const ReorderConfig& stage) {
  match_stage(config, stage);
  // The sender's flows put on what the receiver's take off.
  std::vector<FlowConfig> flows = interface.rx.flows;
  for (FlowConfig& flow : flows) flow.actions.erase(flow.actions.begin(), flow.actions.end() - 1);
  const FlowTable table(flows, interface.rx.flex_items);
  std::vector<std::byte> frame(headers_.begin(), headers_.end());
  frame.resize(frame_.size);
  for (std::size_t i = 0; i < table.rules().size(); ++i) {
    if (stage_of(interface.rx, interface.rx.flows[i].id) != &stage) continue;
    const FlowTable::Rule& rule = table.rules()[i];
    flex_ = rule.flex;
    std::erase_if(flex_,
                  [&](auto& test) { return kPlainHeaderBytes + test.offset + 4 > frame_.size; });
    write(0, &frame[skipped_]);
    const Layers layers = parse_ethernet(frame.data(), frame_.size);
    if (table.match(view_of_frame(frame.data(), frame_.size, layers)) == i) return true;
  }
  return false;
}

std::uint64_t Traffic::raw_of(std::uint64_t count) const {
  return layout_ && count > layout_->max_raw ? count % (layout_->max_raw + 1) : count;
}

bool Traffic::reads_back() {
  if (!layout_ || base_ + layout_->samples_offset < kPlainHeaderBytes) return false;
  const std::uint64_t modulus = section_.sequence_number_modulus;
  const std::uint64_t last = std::min(layout_->max_raw, modulus - 1);
  std::vector<std::byte> packet(packet_size());
  for (const std::uint64_t count : {std::uint64_t{1}, last / 3, last}) {
    write_count(count, 0, packet.data());
    const Located arrival = layout_->locate(Packet{
        packet.data(), packet_size(), skipped_ != 0 ? Framing::udp_payload : Framing::ethernet});
    if (arrival.samples == nullptr || arrival.raw != raw_of(count)) return false;
  }
  return true;
}

void Traffic::write(std::uint64_t number, std::byte* to, bool counter_only) const {
  const std::uint64_t modulus = section_.sequence_number_modulus;
  const std::uint64_t count = section_.sequence_number_start + number;
  write_count(modulus != 0 ? count % modulus : count, number, to, counter_only);
}

void Traffic::write_count(std::uint64_t count, std::uint64_t number, std::byte* to,
                          bool counter_only) const {
  const auto at = [&](std::uint32_t frame_offset) { return to + (frame_offset - skipped_); };
  const std::uint64_t raw = raw_of(count);
  if (!counter_only) {
    const std::uint64_t key = section_.payload_period != 0 ? raw % section_.payload_period : raw;
    std::memcpy(at(kPlainHeaderBytes), pattern_.of(key), frame_.size - kPlainHeaderBytes);
  }
  if (skipped_ == 0) {
    std::memcpy(to, headers_.data(), headers_.size());
    write_ports(to, port_for(section_.udp_src_port, number),
                port_for(section_.udp_dst_port, number));
  }
  for (const FlowTable::FlexTest& test : flex_) {
    std::byte* word = at(kPlainHeaderBytes + test.offset);
    kWord.write(word, (load_be32(word) & ~test.mask) | test.value);
  }

  if (section_.sequence_number_offset) {
    kWord.write(at(section_.header_size + *section_.sequence_number_offset), count);
  } else if (layout_) {
    counter_->write({static_cast<std::int64_t>(raw)}, layout_->from_udp_payload ? at(base_) : to);
    if (base_ + layout_->first_byte < kEthernetBytes + 10) fill_ipv4_checksum(to + kEthernetBytes);
  }
}

std::span<const std::byte> Traffic::samples(std::uint64_t raw,
                                            std::vector<std::byte>& scratch) const {
  scratch.resize(packet_size());
  write_count(raw, 0, scratch.data());
  return std::span(scratch)
      .first(scratch.size() - layout_->trailer_bytes)
      .subspan(base_ + layout_->samples_offset - skipped_);
}

std::optional<std::int64_t> Traffic::loose_bytes() const {
  if (!section_.sequence_number_offset || layout_->max_raw == UINT32_MAX) return std::nullopt;
  return std::int64_t{section_.header_size} + *section_.sequence_number_offset - base_ -
         layout_->samples_offset;
}

}  // namespace gpuwire::detail
