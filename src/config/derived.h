#pragma once

// Values that follow from a config.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/text.h"
#include "config/method.h"
#include "config/sample_types.h"
#include "gpuwire/config.h"
#include "net/address.h"

namespace gpuwire::detail {

/// The scheme of an interface's socket; empty without one, or where placeholders hide it.
inline std::string scheme_of(const InterfaceConfig& interface) {
  if (!interface.socket_config) return {};
  const auto local = parse_endpoint(interface.socket_config->local_addr);
  return (local ? local : parse_endpoint(interface.socket_config->remote_addr))
      .value_or(Endpoint{})
      .scheme;
}

constexpr std::uint32_t kDefaultBatchSize = 64;
constexpr std::uint32_t kMaxPacketSize = 65535;
constexpr std::size_t kMaxDatagramSize = 65507;       ///< Of a UDP payload, or a GSO train of them.
constexpr std::uint32_t kMaxTcpPacketSize = 1 << 30;  ///< Also of a RoCE message.
constexpr std::uint64_t kMaxBufferBytes = std::uint64_t{1} << 36;
constexpr std::uint32_t kMaxRoceDepth = 4096;
/// The most regions of one queue, and the most VLAN and tunnel actions of one flow.
constexpr std::size_t kMaxSegments = 4;
constexpr std::size_t kMaxEncapsulations = 3;

inline std::uint32_t batch_size_of(const QueueConfig& queue) {
  return queue.batch_size.value_or(kDefaultBatchSize);
}

inline bool is_placeholder(std::string_view text) {
  return text.size() >= 2 && text.front() == '<' && text.back() == '>';
}

/// A placeholder often holds an example.
inline std::string_view inside_placeholder(std::string_view text) {
  return is_placeholder(text) ? text.substr(1, text.size() - 2) : text;
}

/// The item of `items` whose `member` equals `value`, or null.
template <class Items, class Member, class Value>
auto* find_by(Items& items, Member member, const Value& value) {
  const auto found =
      std::find_if(items.begin(), items.end(), [&](auto& item) { return item.*member == value; });
  return found == items.end() ? nullptr : &*found;
}

inline const MemoryRegionConfig* find_region(const Config& config, std::string_view name) {
  return find_by(config.memory_regions, &MemoryRegionConfig::name, name);
}

/// The region of a RoCE queue that names none: the first whose name best says its direction and its
/// side, as in DATA_RX_GPU_SERVER. Null without any.
inline const MemoryRegionConfig* default_region(const Config& config, SocketMode mode,
                                                bool receives) {
  const auto merit = [&](const MemoryRegionConfig& region) {
    const auto says = [name = lower_case(region.name)](const char* word) {
      return name.find(word) != std::string::npos;
    };
    return std::pair(says(receives ? "rx" : "tx"),
                     says(mode == SocketMode::server ? "server" : "client"));
  };
  const std::vector<MemoryRegionConfig>& regions = config.memory_regions;
  const auto best = std::max_element(regions.begin(), regions.end(),
                                     [&](auto& a, auto& b) { return merit(a) < merit(b); });
  return best == regions.end() ? nullptr : &*best;
}

/// Gives those queues that region.
inline void name_default_regions(Config& config) {
  for (InterfaceConfig& interface : config.interfaces) {
    for (const bool receives : {true, false}) {
      for (QueueConfig& queue : receives ? interface.rx.queues : interface.tx.queues) {
        if (!queue.memory_regions.empty() || !interface.socket_config) continue;
        if (const auto* region = default_region(config, interface.socket_config->mode, receives))
          queue.memory_regions = {region->name};
      }
    }
  }
}

/// The bytes that a queue's regions have for one packet; 0 if one of them is not defined.
inline std::size_t room_of(const Config& config, const QueueConfig& queue) {
  std::size_t room = 0;
  for (const std::string& name : queue.memory_regions) {
    const MemoryRegionConfig* region = find_region(config, name);
    if (region == nullptr || region->buf_size == 0) return 0;
    room += region->buf_size;
  }
  return room;
}

/// The longest packet that a queue takes.
inline std::size_t longest_packet(const Config& config, const InterfaceConfig& interface,
                                  const QueueConfig& queue) {
  const std::string scheme = scheme_of(interface);
  const std::size_t most = scheme == "tcp" || scheme == "roce" ? kMaxTcpPacketSize : kMaxPacketSize;
  const auto& socket = interface.socket_config;
  return std::min({room_of(config, queue), most,
                   socket && socket->max_payload_size ? *socket->max_payload_size : most});
}

/// Both forms of a match's tests of flex items, in one list.
inline std::vector<FlexMatch> flex_matches_of(const FlowMatch& match) {
  std::vector<FlexMatch> all = match.flex_items;
  if (match.flex_item_id) all.insert(all.begin(), {*match.flex_item_id, match.val, match.mask});
  return all;
}

/// The queues that a receiving flow ends in.
inline std::vector<int> queues_of(const FlowConfig& flow) {
  if (flow.actions.empty()) return {};
  return flow.actions.back().id ? std::vector{*flow.actions.back().id} : flow.actions.back().ids;
}

/// The queues that feed a stage, each once. Those that an invalid config lacks are left out.
inline std::vector<const QueueConfig*> queues_of(const RxConfig& rx, const ReorderConfig& stage) {
  std::vector<const QueueConfig*> queues;
  for (const std::uint32_t flow_id : stage.flow_ids) {
    const FlowConfig* flow = find_by(rx.flows, &FlowConfig::id, flow_id);
    for (const int id : flow != nullptr ? queues_of(*flow) : std::vector<int>()) {
      const QueueConfig* queue = find_by(rx.queues, &QueueConfig::id, id);
      if (queue != nullptr && std::count(queues.begin(), queues.end(), queue) == 0)
        queues.push_back(queue);
    }
  }
  return queues;
}

/// The first of those, whose timeout and memory the stage goes by. Null in an invalid config.
inline const QueueConfig* queue_of(const RxConfig& rx, const ReorderConfig& stage) {
  const std::vector<const QueueConfig*> queues = queues_of(rx, stage);
  return queues.empty() ? nullptr : queues.front();
}

/// Whether this is share_stages()'s copy of another interface's stage.
inline bool is_copy_in(const InterfaceConfig& interface, const ReorderConfig& stage) {
  const std::vector<std::string>& others = stage.other_interfaces;
  return std::count(others.begin(), others.end(), interface.name) != 0;
}

/// Gives each interface a copy of the other interfaces' stages that it feeds, so that what holds
/// for an interface and its own stages holds for those too. An interface that does not run gets
/// none.
inline Config share_stages(const Config& config) {
  Config shared = config;
  for (const InterfaceConfig& owner : config.interfaces) {
    for (const ReorderConfig& stage : owner.rx.reorder_configs) {
      for (InterfaceConfig& other : shared.interfaces) {
        if (is_copy_in(other, stage) && other.name != owner.name && !other.rx.queues.empty())
          other.rx.reorder_configs.push_back(stage);
      }
    }
  }
  return shared;
}

/// The stage that takes a flow, or null.
inline const ReorderConfig* stage_of(const RxConfig& rx, std::uint32_t flow_id) {
  for (const ReorderConfig& stage : rx.reorder_configs) {
    if (std::count(stage.flow_ids.begin(), stage.flow_ids.end(), flow_id) != 0) return &stage;
  }
  return nullptr;
}

}  // namespace gpuwire::detail
