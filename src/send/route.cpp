#include "send/route.h"

#include <fmt/core.h>

#include "base/posix.h"
#include "config/derived.h"
#include "config/workload.h"
#include "gpuwire/stream.h"
#include "net/net_device.h"
#include "packet/checksum.h"
#include "packet/flow_table.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kJumboMtu = 9000;
constexpr std::uint32_t kLoopbackAddress = 0x7f000001;
constexpr std::uint16_t kUsualPort = 4096;

bool is_ipv4_group(std::uint32_t address) {
  return address >> 28 == 14;
}

/// Connecting a UDP socket only looks the route up, and sends nothing.
std::uint32_t longest_payload_to(const Endpoint& endpoint) {
  const SocketAddress address = SocketAddress::resolve(endpoint, AF_UNSPEC);
  const bool is_ipv4 = address.family() == AF_INET;
  const FileDescriptor probe(socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  std::uint32_t mtu = 1500;
  socklen_t length = sizeof mtu;
  if (connect(probe.get(), &address.any, address.length()) == 0)
    getsockopt(probe.get(), is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6, is_ipv4 ? IP_MTU : IPV6_MTU, &mtu,
               &length);
  return std::min(mtu, kJumboMtu) - (is_ipv4 ? kIpv4Bytes : kIpv6Bytes) - kUdpBytes;
}

class RouteFinder {
 public:
  RouteFinder(const Config& config, const ReorderConfig& stage, const SenderOptions& options,
              SendRoute& route)
      : config_(config),
        stage_(stage),
        send_(stage.send),
        options_(options),
        route_(route),
        receiver_(*std::ranges::find_if(
            config.interfaces,
            [&](const InterfaceConfig& each) {
              return find_by(each.rx.reorder_configs, &ReorderConfig::name, stage.name) != nullptr;
            })),
        flow_(FlowTable({*find_by(receiver_.rx.flows, &FlowConfig::id, stage.flow_ids.front())},
                        receiver_.rx.flex_items)
                  .rules()
                  .front()) {}

  void find() {
    for (const std::string& address : send_.to)
      route_.destinations.push_back({*parse_endpoint(address)});
    if (send_.to.empty()) route_.destinations.push_back({own_address()});
    if (route_.destinations.size() > 1 && send_.split_by.empty())
      throw refusal("has several destinations", "Name the axis that chooses one as send.split_by.");
    if (!flow_.unwraps.empty() && !options_.through) {
      throw refusal("is fed through a VLAN or a tunnel",
                    "Send through a queue whose flows add it, or with a config that has none.");
    }
    const QueueConfig& queue = *queue_of(receiver_.rx, stage_);
    const std::size_t room = longest_packet(config_, receiver_, queue);
    route_.longest_payload = static_cast<std::uint32_t>(std::min<std::size_t>(
        kJumboMtu - kIpv4Bytes - kUdpBytes,
        room > kPlainHeaderBytes ? room - (receiver_.socket_config ? 0 : kPlainHeaderBytes)
                                 : kJumboMtu));
    const bool is_to_socket =
        options_.through ? !sends_frames(sending_interface())
                         : receiver_.socket_config || (!send_.to.empty() && send_.eth_dst.empty());
    if (!options_.capture.empty() || !is_to_socket) {
      use_frames();
    } else {
      use_sockets();
    }
    list_constants();
  }

 private:
  Error refusal(const std::string& problem, const std::string& advice) const {
    return {Layer::config, fmt::format("reorder '{}' {}", stage_.name, problem), advice};
  }
  const InterfaceConfig& sending_interface() const {
    const StreamQueue& through = *options_.through;
    through.stream->tx(through.interface, through.queue);  // It throws if there is none.
    return *find_by(through.stream->config().interfaces, &InterfaceConfig::name, through.interface);
  }
  /// The receiver calls the sender.
  bool serves() const {
    return send_.to.empty() && receiver_.socket_config &&
           receiver_.socket_config->mode == SocketMode::client;
  }

  Endpoint own_address() const {
    if (!receiver_.socket_config) {
      return {"udp", format_ipv4(flow_.ip_dst.value_or(kLoopbackAddress)),
              flow_.udp_dst.value_or(PortRange{kUsualPort}).first};
    }
    const SocketConfig& socket = *receiver_.socket_config;
    std::optional<Endpoint> local = parse_endpoint(inside_placeholder(socket.local_addr));
    if (!local || !local->port) local = parse_endpoint(inside_placeholder(socket.remote_addr));
    if (!local || !local->port || (is_placeholder(local->host) && !options_.portable))
      throw refusal("has no address", "Give one with --to, or as send.to.");
    if (local->host == "0.0.0.0" || is_placeholder(local->host)) local->host = "127.0.0.1";
    if (local->host == "::") local->host = "::1";
    return *local;
  }

  void use_sockets() {
    route_.config.stream_type = StreamType::socket;
    const SocketConfig theirs = receiver_.socket_config.value_or(SocketConfig{});
    for (Destination& destination : route_.destinations) {
      const Endpoint& address = destination.address;
      if (address.scheme == "udp")
        route_.longest_payload = std::min(route_.longest_payload, longest_payload_to(address));
      if (address.scheme == "tcp") route_.message_size = theirs.message_size;
      if (options_.through) continue;
      SocketConfig socket{SocketMode::client, send_.from, address.to_string()};
      if (serves()) {
        const bool knows_client =
            address.scheme == "udp" && socket.remote_addr != theirs.remote_addr;
        socket = {SocketMode::server, theirs.remote_addr, knows_client ? socket.remote_addr : ""};
      }
      socket.gso = theirs.gso;
      const bool is_own_group =
          send_.to.empty() && SocketAddress::resolve(address, AF_UNSPEC).is_multicast();
      destination.queue = route_.config.interfaces.size();
      route_.config.interfaces.push_back(
          {.name = address.to_string() +
                   (destination.queue != 0 ? fmt::format(" ({})", destination.queue) : ""),
           .address = send_.interface.empty() && is_own_group ? receiver_.address : send_.interface,
           .socket_config = socket,
           .roce_config = address.scheme == "roce" ? receiver_.roce_config : std::nullopt});
    }
    if (options_.through && route_.destinations.size() > 1)
      throw refusal("has several destinations, and a socket's queue has one", "Give one.");
  }

  void use_frames() {
    const std::string& nic = send_.interface.empty() ? receiver_.address : send_.interface;
    const bool has_udp = receiver_.socket_config || flow_.udp_dst || flow_.udp_src ||
                         flow_.ip_dst || !send_.to.empty();
    const bool finds_any_layer = method_of(stage_).offsets == Method::Offsets::any_layer;
    route_.is_ecpri = flow_.ecpri || (finds_any_layer && !has_udp);
    route_.needs_ecpri_length = route_.is_ecpri && !finds_any_layer;
    route_.frame_bytes = route_.is_ecpri ? kEthernetBytes : kPlainHeaderBytes;
    const bool is_real = options_.capture.empty() && !options_.through &&
                         config_.loopback != Loopback::sw && lower_case(nic) != "loopback" &&
                         !is_placeholder(nic);
    const std::string device = is_real ? find_device(nic) : "";
    if (!device.empty())
      route_.longest_payload =
          std::min<std::size_t>(route_.longest_payload, mtu_of(device) - kIpv4Bytes - kUdpBytes);
    for (std::size_t i = 0; Destination & destination : route_.destinations)
      destination.frame.emplace(frame_to(destination.address, i++, is_real), route_.is_ecpri,
                                send_);
    route_.config.engine = config_.engine != Engine::socket ? config_.engine : Engine::automatic;
    route_.config.loopback = config_.loopback;
    route_.config.interfaces = {{.name = receiver_.name, .address = nic}};
    const std::vector<std::string>& regions = queue_of(receiver_.rx, stage_)->memory_regions;
    route_.reaches_gpu_memory = is_real && !regions.empty() &&
                                find_region(config_, regions.back())->kind == MemoryKind::device;
  }

  UdpFrame frame_to(const Endpoint& address, std::size_t number, bool is_real) const {
    const std::string& from = !send_.from.empty() || !receiver_.socket_config
                                  ? send_.from
                                  : receiver_.socket_config->remote_addr;
    const Endpoint source = parse_endpoint(from).value_or(Endpoint{});
    UdpFrame frame{
        .eth_src = flow_.eth_src.value_or(MacAddress{2, 0, 0, 0, 0, 1}),
        .ip_src = parse_ipv4(source.host)
                      .value_or(flow_.ip_src.value_or(is_real ? 0xc0000201 : kLoopbackAddress)),
        .ip_dst = parse_ipv4(address.host).value_or(kLoopbackAddress),
        .src_port = source.port.value_or(flow_.udp_src.value_or(PortRange{kUsualPort}).first),
        .dst_port = *address.port};
    const auto byte = [&](int shift) { return static_cast<std::uint8_t>(frame.ip_dst >> shift); };
    if (!send_.eth_dst.empty()) {
      frame.eth_dst = parse_mac(inside_placeholder(send_.eth_dst[number % send_.eth_dst.size()]))
                          .value_or(MacAddress{});
    } else if (flow_.eth_dst) {
      frame.eth_dst = *flow_.eth_dst;
    } else if (is_ipv4_group(frame.ip_dst)) {
      frame.eth_dst = {1, 0, 0x5e, static_cast<std::uint8_t>(byte(16) & 0x7f), byte(8), byte(0)};
    } else if (is_real) {
      throw refusal("is on a raw interface, and does not give the receiver's MAC address",
                    "Give it as send.eth_dst; or send from a socket, with --to udp://HOST:PORT.");
    }
    return frame;
  }

  void list_constants() {
    std::vector<SendRoute::Constant>& constants = route_.constants;
    for (const FlowTable::FlexTest& test : flow_.flex) {
      for (std::uint32_t bit = 0; bit < 32; ++bit) {
        if ((test.mask >> (31 - bit) & 1) != 0)
          constants.push_back({{8U * test.offset + bit, 1}, test.value >> (31 - bit) & 1});
      }
    }
    if (route_.needs_ecpri_length)
      constants.push_back({{0, 16}, 0x1000U | flow_.ecpri->msg_type.value_or(0)});
    if (flow_.ecpri && flow_.ecpri->pc_id) constants.push_back({{32, 16}, *flow_.ecpri->pc_id});
    for (const auto& [field, value] : send_.fields)
      constants.push_back(
          {{field.bit_offset, field.bit_width, field.byte_order == ByteOrder::little}, value});
  }

  const Config& config_;
  const ReorderConfig& stage_;
  const SendConfig& send_;
  const SenderOptions& options_;
  SendRoute& route_;
  const InterfaceConfig& receiver_;
  FlowTable::Rule flow_;  ///< The stage's first.
};

}  // namespace

void FrameHeader::prepare(std::uint32_t size) {
  frame_.size = size;
  write_headers(frame_, bytes_.data());
  if (is_ecpri_) return store_be16(&bytes_[2 * kMacBytes], kEtherEcpri);
  std::byte* const ip = &bytes_[kEthernetBytes];
  ip[1] = static_cast<std::byte>(dscp_ << 2);
  if (ttl_ || is_ipv4_group(frame_.ip_dst)) ip[8] = static_cast<std::byte>(ttl_.value_or(1));
  fill_ipv4_checksum(ip);
}

SendRoute::SendRoute(const Config& given, const ReorderConfig& stage,
                     const SenderOptions& options) {
  RouteFinder(given, stage, options, *this).find();
}

}  // namespace gpuwire::detail
