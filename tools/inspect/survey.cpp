#include "inspect/survey.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <cstring>
#include <map>
#include <unordered_map>

#include "engines/capture/capture.h"
#include "measure/interrupt.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostFlows = 65536;
constexpr std::size_t kMostHeads = std::size_t{1} << 20;
constexpr std::size_t kMostKeptBytes = std::size_t{128} << 20;

using Ipv6Pair = std::array<std::byte, kIpv6AddressesBytes>;

bool is_ip(const PacketView& view) {
  return view.key.has_ipv4 || view.ipv6 != nullptr;
}

std::string protocol_of(const PacketView& view) {
  if (view.key.has_ports) return "UDP";
  if (!is_ip(view)) return fmt::format("0x{:04x}", view.key.ether_type);
  if (view.key.protocol == IPPROTO_TCP) return "TCP";
  if (view.key.protocol == IPPROTO_UDP) return "UDP pieces";
  return fmt::format("IP {}", view.key.protocol);
}

std::string end_of(const PacketView& view, bool is_source) {
  const FlowKey& key = view.key;
  if (!is_ip(view)) return "-";
  std::string host = format_ipv4(is_source ? key.ip_src : key.ip_dst);
  if (view.ipv6 != nullptr) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(AF_INET6, view.ipv6 + (is_source ? 0 : kIpv6AddressesBytes / 2), text.data(),
              text.size());
    host = fmt::format("[{}]", text.data());
  }
  return key.has_ports ? fmt::format("{}:{}", host, is_source ? key.src_port : key.dst_port) : host;
}

/// `tcpdump -i any` records a packet on each interface that it crosses. Those copies follow
/// closely, and are few; a sender that repeats itself does so further apart, or for ever.
void drop_copies(SurveyedFlow& flow) {
  constexpr std::size_t kFurthestCopy = 256;
  constexpr std::size_t kMostCopies = 4;
  std::unordered_map<std::size_t, std::vector<std::size_t>> places;
  for (std::size_t i = 0; i < flow.heads.size(); ++i) places[flow.heads[i].hash].push_back(i);
  std::vector<std::uint64_t> copies;
  for (const auto& [hash, at] : places) {
    for (std::size_t i = 1; i < at.size(); ++i) {
      if (at.size() <= kMostCopies && at[i] - at[i - 1] <= kFurthestCopy)
        copies.push_back(flow.heads[at[i]].number);
    }
  }
  if (3 * copies.size() < flow.heads.size()) return;
  std::sort(copies.begin(), copies.end());
  const auto is_copy = [&](const auto& packet) {
    return std::binary_search(copies.begin(), copies.end(), packet.number);
  };
  for (KeptPacket& packet : flow.kept) packet.is_copy = is_copy(packet);
  flow.copies = std::erase_if(flow.heads, is_copy);
}

class Survey {
 public:
  explicit Survey(Diagnostics& diagnostics) : diagnostics_(diagnostics) {}

  void count(const PacketView& view) {
    SurveyedFlow* const flow = find(view);
    if (flow == nullptr) return;
    const bool is_udp = view.key.has_ports;
    const std::uint32_t start =
        std::min(is_udp ? view.payload_offset : view.network_offset, view.packet.size);
    const std::uint32_t size = is_udp ? view.payload_size : view.packet.size - start;
    ++flow->packets;
    // A capture may have kept only the start of a datagram.
    const bool is_cut = is_udp && !view.whole && start >= kUdpBytes;
    const std::uint32_t sent =
        is_cut ? std::max(load_be16(view.packet.data + start - 4), size + kUdpBytes) - kUdpBytes
               : size;
    flow->bytes += sent;
    flow->shortest = std::min(flow->shortest, sent);
    flow->longest = std::max(flow->longest, sent);
    flow->first_ns = std::min(flow->first_ns, view.time_ns);
    flow->last_ns = std::max(flow->last_ns, view.time_ns);
    if ((is_ip(view) && !is_udp) || heads_ == kMostHeads) return;
    if (++heads_ == kMostHeads)
      diagnostics_.warn(
          fmt::format("counters and gaps are those of the first {} packets", kMostHeads));
    const std::string_view payload(reinterpret_cast<const char*>(view.packet.data) + start, size);
    Head& head = flow->heads.emplace_back(Head{.size = size,
                                               .time_ns = view.time_ns,
                                               .number = heads_,
                                               .hash = std::hash<std::string_view>()(payload)});
    std::copy_n(payload.begin(), std::min(payload.size(), Head::kBytes), head.bytes.data());
    if (size >= Head::kTailBytes)
      std::ranges::copy(payload.substr(size - Head::kTailBytes), head.tail.data());
    if ((is_udp || view.key.ether_type == kEtherEcpri) && kept_bytes_ < kMostKeptBytes)
      keep(view, *flow);
  }

  std::vector<SurveyedFlow> flows;

 private:
  void keep(const PacketView& view, SurveyedFlow& flow) {
    KeptPacket& kept = flow.kept.emplace_back(
        KeptPacket{{view.packet.data, view.packet.data + view.packet.size}, view, heads_});
    kept.view.header = kept.view.packet.data = kept.bytes.data();
    kept.view.ipv6 = nullptr;
    kept_bytes_ += sizeof(KeptPacket) + kept.bytes.size();
  }

  SurveyedFlow* find(const PacketView& view) {
    const FlowKey& key = view.key;
    Ipv6Pair ipv6{};
    if (view.ipv6 != nullptr) std::memcpy(ipv6.data(), view.ipv6, ipv6.size());
    const Identity identity{key.dst_port,   key.src_port, key.ip_src,    key.ip_dst,
                            key.ether_type, key.protocol, key.has_ports, ipv6};
    if (const auto found = places_.find(identity); found != places_.end())
      return &flows[found->second];
    if (flows.size() == kMostFlows) {
      diagnostics_.warn(fmt::format("flows after the first {} are left out", kMostFlows));
      return nullptr;
    }
    places_[identity] = flows.size();
    return &flows.emplace_back(SurveyedFlow{.key = key,
                                            .protocol = protocol_of(view),
                                            .source = end_of(view, true),
                                            .destination = end_of(view, false)});
  }

  using Identity = std::tuple<int, int, std::uint32_t, std::uint32_t, int, int, bool, Ipv6Pair>;

  Diagnostics& diagnostics_;
  std::map<Identity, std::size_t> places_;
  std::size_t heads_ = 0;
  std::size_t kept_bytes_ = 0;
};

}  // namespace

std::vector<SurveyedFlow> survey_capture(const std::string& path, Diagnostics& diagnostics) {
  const std::unique_ptr<RxEngine> capture = open_capture(path);
  const std::jthread watcher = interrupt_when(*capture, interrupted);
  Survey survey(diagnostics);
  diagnostics.guard([&] {
    for (Received got; !got.ended && !interrupted();) {
      got = capture->receive({}, kNever);
      for (const PacketView& view : got.packets) survey.count(view);
    }
  });
  if (interrupted()) diagnostics.warn("interrupted; the rest of the capture is left out");
  capture->close(diagnostics);
  for (SurveyedFlow& flow : survey.flows) drop_copies(flow);
  std::stable_sort(survey.flows.begin(), survey.flows.end(),
                   [](const SurveyedFlow& a, const SurveyedFlow& b) { return a.bytes > b.bytes; });
  return std::move(survey.flows);
}

}  // namespace gpuwire::detail
