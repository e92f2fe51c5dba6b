#pragma once

// The spelling of each enumeration in YAML. Names are in the order of the enumerators.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "config/sample_types.h"
#include "gpuwire/config.h"
#include "gpuwire/packet.h"

namespace gpuwire::detail {

// clang-format off
constexpr auto names_of(MemoryKind) { return std::array{"host", "huge", "host_pinned", "device"}; }
constexpr auto names_of(MemoryAccess) { return std::array{"local", "rdma_read", "rdma_write"}; }
constexpr auto names_of(PollMode) { return std::array{"indirect", "direct"}; }
constexpr auto names_of(Offload) { return std::array{"tx_eth_src", "tx_checksum"}; }
constexpr auto names_of(TunnelType) { return std::array{"vxlan", "gre", "nvgre"}; }
constexpr auto names_of(Endianness) { return std::array{"host", "network"}; }
constexpr auto names_of(BitOrder) { return std::array{"msb", "lsb"}; }
constexpr auto names_of(ByteOrder) { return std::array{"big", "little"}; }
constexpr auto names_of(ReorderType) { return std::array{"auto", "cpu", "gpu"}; }
constexpr auto names_of(MissingAction) { return std::array{"passthrough", "drop"}; }
constexpr auto names_of(ReorderEngine) { return std::array{"sw", "hw"}; }
constexpr auto names_of(OffsetBase) { return std::array{"frame", "udp_payload"}; }
constexpr auto names_of(SocketMode) { return std::array{"server", "client"}; }
constexpr auto names_of(ReplyTo) { return std::array{"first", "last"}; }
constexpr auto names_of(RoceTransport) { return std::array{"rc", "uc"}; }
constexpr auto names_of(StreamType) { return std::array{"raw", "socket"}; }
constexpr auto names_of(Loopback) { return std::array{"", "sw", "hw"}; }
constexpr auto names_of(TimeSource) { return std::array{"worker", "kernel", "nic", "capture"}; }
// clang-format on

constexpr auto names_of(ActionType) {
  return std::array{"queue", "vlan_pop", "vlan_push", "tunnel_decap", "tunnel_encap"};
}
constexpr auto names_of(SampleType) {
  return kSampleTypeNames;
}
constexpr auto names_of(Engine) {
  return std::array{"", "dpdk", "ibverbs", "socket", "af_xdp", "af_packet"};
}
constexpr auto names_of(LogLevel) {
  return std::array{"trace", "debug", "info", "warn", "error", "critical", "off"};
}

template <class Enum>
std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

template <class Enum>
std::string_view name_of(Defaulted<Enum> value) {
  return name_of(static_cast<Enum>(value));
}

template <class Enum>
std::optional<Enum> parse_name(std::string_view text) {
  const std::string wanted = lower_case(trim(text));
  const auto names = names_of(Enum{});
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (wanted == names[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

template <class Enum>
std::vector<std::string> choices_of() {
  std::vector<std::string> choices;
  for (const std::string_view name : names_of(Enum{})) {
    if (!name.empty()) choices.emplace_back(name);
  }
  return choices;
}

}  // namespace gpuwire::detail
