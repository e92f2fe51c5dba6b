#include "config/defaults.h"

#include <fmt/core.h>

#include <map>
#include <utility>

#include "config/derived.h"
#include "config/names.h"
#include "config/problems.h"

namespace gpuwire::detail {
namespace {

/// Enough for sources, or the legs of one stream, that are a few batches apart.
constexpr std::uint32_t kLongWindow = 8;
constexpr std::size_t kJumboPacket = 9216;
/// A packet region holds this much of a stream whose rate the config gives, within the bounds
/// below.
constexpr double kPacketRegionSeconds = 2;
constexpr double kLeastPacketRegionBytes = 48 << 20;
constexpr double kMostPacketRegionBytes = 1 << 30;
/// Without packet_size, a buffer has room for jumbo packets, or for longer ones up to this.
constexpr std::uint64_t kRoomyBatchBytes = std::uint64_t{4} << 20;
/// Besides the open batches, an output region holds this many bytes, within the bounds below.
constexpr std::uint64_t kSpareBatchBytes = std::uint64_t{16} << 20;
constexpr std::uint64_t kLeastSpareBatches = 4;
constexpr std::uint64_t kMostSpareBatches = 32;

/// The largest that the stage's batches can be.
std::uint64_t largest_batch(ReorderConfig stage) {
  if (stage.data_types && stage.data_types->input_from_header)
    stage.data_types->input_type = method_of(stage).narrowest_type.value_or(SampleType::uint8);
  if (const auto bytes = shape_of(stage).slot_bytes) return batch_bytes_of(stage, *bytes);
  return std::max(batch_bytes_of(stage, kJumboPacket),
                  std::min(batch_bytes_of(stage, kMaxPacketSize), kRoomyBatchBytes));
}

class DefaultsFiller {
 public:
  explicit DefaultsFiller(Config& config) : config_(config) {
    for (std::size_t i = 0; i < config.memory_regions.size(); ++i)
      regions_.emplace(config.memory_regions[i].name, i);
  }

  void fill(InterfaceConfig& interface, const std::string& path) {
    if (interface.name.empty() && !is_written(path + ".name")) {
      interface.name = &interface == config_.interfaces.data()
                           ? "input"
                           : fmt::format("input{}", &interface - config_.interfaces.data());
      note(path + ".name", interface.name);
    }
    RxConfig& rx = interface.rx;
    if (rx.reorder_configs.empty()) return;
    fill_routing(rx, path + ".rx");
    for (std::size_t i = 0; QueueConfig & queue : rx.queues)
      fill_packet_region(interface, queue, item_path(path, "rx.queues", i++));
    for (std::size_t i = 0; ReorderConfig & stage : rx.reorder_configs)
      fill_stage(rx, stage, item_path(path, "rx.reorder_configs", i++));
  }

  /// An interface that feeds another's stage, and has no queue, gets that interface's queues and
  /// flows.
  void fill_other_interfaces(const InterfaceConfig& owner, const ReorderConfig& stage) {
    for (const std::string& other_name : stage.other_interfaces) {
      InterfaceConfig* const found =
          find_by(config_.interfaces, &InterfaceConfig::name, other_name);
      if (found == nullptr || found == &owner || !found->rx.queues.empty()) continue;
      InterfaceConfig& other = *found;
      const std::string path =
          item_path("", "interfaces", found - config_.interfaces.data()) + ".rx";
      other.rx.queues = owner.rx.queues;
      for (QueueConfig& queue : other.rx.queues) {
        queue.cpu_core.reset();
        for (std::string& name : queue.memory_regions) {
          const MemoryRegionConfig* const region = region_named(name);
          if (region != nullptr) name = add_region(*region);
        }
      }
      note(path + ".queues", fmt::format("as those of '{}'", owner.name));
      if (other.rx.flows.empty()) {
        other.rx.flows = owner.rx.flows;
        other.rx.flex_items = owner.rx.flex_items;
        std::erase_if(other.rx.flows, [&](const FlowConfig& flow) {
          return stage_of(owner.rx, flow.id) != &stage;
        });
        note(path + ".flows", fmt::format("as those of '{}'", stage.name));
      }
      fill_routing(other.rx, path);
    }
  }

  /// Packets that match no flow would otherwise fill bursts that nothing takes, and an engine that
  /// bypasses the kernel would take them from the host's other programs.
  void fill_isolation(RxConfig& rx, const std::string& path) {
    if (rx.flow_isolation.is_set()) return;
    rx.flow_isolation = !rx.flows.empty();
    if (rx.flow_isolation) note(path + ".rx.flow_isolation", "true");
  }

  std::vector<std::string> lines;

 private:
  /// An empty value that the file spells out is a mistake, for validation to report.
  bool is_written(const std::string& path) const {
    return config_.origin && config_.origin->lines.contains(path);
  }
  void note(const std::string& path, const std::string& value) {
    lines.push_back(path + ": " + value);
  }

  const MemoryRegionConfig* region_named(const std::string& name) const {
    const auto found = regions_.find(name);
    return found != regions_.end() ? &config_.memory_regions[found->second] : nullptr;
  }

  void fill_routing(RxConfig& rx, const std::string& path) {
    if (rx.queues.empty()) {
      rx.queues = {{}};
      note(path + ".queues", "[{id: 0}]");
    }
    const bool has_one_stage = rx.reorder_configs.size() == 1;
    if (rx.flows.empty() && has_one_stage) {
      const std::vector<std::uint32_t>& wanted = rx.reorder_configs[0].flow_ids;
      rx.flows = {{.id = wanted.size() == 1 ? wanted[0] : 1}};
      note(path + ".flows",
           fmt::format("[{{id: {}}}], which matches every packet", rx.flows[0].id));
    }
    for (std::size_t i = 0; FlowConfig & flow : rx.flows) {
      const std::string at = item_path(path, "flows", i++);
      if (!flow.actions.empty() || rx.queues.size() != 1 || is_written(at + ".actions")) continue;
      flow.actions = {{.id = rx.queues[0].id}};
      note(at + ".action", fmt::format("{{type: queue, id: {}}}", rx.queues[0].id));
    }
  }

  std::string add_region(MemoryRegionConfig region) {
    const std::string stem = region.name;
    while (!regions_.emplace(region.name, config_.memory_regions.size()).second)
      region.name = fmt::format("{}_{}", stem, ++renamed_regions_);
    note(item_path("", "memory_regions", config_.memory_regions.size()),
         fmt::format("{{name: {}, kind: {}, num_bufs: {}, buf_size: {}}}", region.name,
                     name_of(region.kind), region.num_bufs, region.buf_size));
    return config_.memory_regions.emplace_back(std::move(region)).name;
  }

  void fill_packet_region(const InterfaceConfig& interface, QueueConfig& queue,
                          const std::string& path) {
    if (!queue.memory_regions.empty() || is_written(path + ".memory_regions") ||
        (scheme_of(interface) == "roce" && !config_.memory_regions.empty()))
      return;
    // A socket takes datagrams of any size, and a NIC no more than its MTU.
    std::size_t longest = kJumboPacket;
    bool for_gpu = false;
    double bytes = 0;
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      const std::size_t headers =
          std::size_t{stage.payload_byte_offset} + stage.trailer_bytes + 256;
      longest = std::max(longest, stage.packet_size         ? *stage.packet_size + headers
                                  : interface.socket_config ? kMaxDatagramSize
                                                            : 0);
      for_gpu |= stage.reorder_type == ReorderType::gpu;
      bytes += bytes_per_second_of(stage) * kPacketRegionSeconds /
               static_cast<double>(interface.rx.queues.size());
    }
    longest = std::min<std::size_t>(longest, kMaxPacketSize);
    // In this order, a rate that an invalid config has made NaN gives the least.
    const auto region_bytes = static_cast<std::size_t>(
        std::min(kMostPacketRegionBytes, std::max(kLeastPacketRegionBytes, bytes)));
    queue.memory_regions = {
        add_region({.name = interface.name + "_packets",
                    .kind = for_gpu ? MemoryKind::host_pinned : MemoryKind::host,
                    .num_bufs = std::max<std::size_t>(region_bytes / longest / 64 * 64,
                                                      std::size_t{4} * batch_size_of(queue)),
                    .buf_size = longest})};
    note(path + ".memory_regions", "[" + queue.memory_regions[0] + "]");
  }

  void fill_stage(const RxConfig& rx, ReorderConfig& stage, const std::string& path) {
    if (stage.name.empty() && !is_written(path + ".name")) {
      stage.name = unnamed_stages_++ == 0 ? "samples" : fmt::format("samples{}", unnamed_stages_);
      note(path + ".name", stage.name);
    }
    if (stage.flow_ids.empty() && rx.reorder_configs.size() == 1 &&
        !is_written(path + ".flow_ids")) {
      std::vector<std::string> ids;
      ids.reserve(rx.flows.size());
      for (const FlowConfig& flow : rx.flows)
        ids.push_back(std::to_string(stage.flow_ids.emplace_back(flow.id)));
      note(path + ".flow_ids", "[" + join(ids) + "]");
    }
    const MemoryRegionConfig* output = region_named(stage.memory_region);
    const bool chooses_window = stage.open_batches == 0;
    fill_stage_defaults(stage, output != nullptr ? std::optional(output->num_bufs) : std::nullopt);
    if (chooses_window && !method_of(stage).is_counter)
      note(path + ".open_batches", std::to_string(stage.open_batches));
    note_protocol_defaults(stage, path);
    if (!stage.memory_region.empty() || is_written(path + ".memory_region")) return;
    const std::uint64_t bytes = std::clamp<std::uint64_t>(largest_batch(stage), 1, kMaxBufferBytes);
    // A cyclic counter wraps with the buffers, so their number must not follow from anything else.
    const std::uint64_t most_spare = stage.cyclic_sequence ? kLeastSpareBatches : kMostSpareBatches;
    stage.memory_region = add_region(
        {.name = stage.name + "_batches",
         .kind = stage.reorder_type == ReorderType::gpu ? MemoryKind::device : MemoryKind::host,
         .num_bufs = stage.open_batches +
                     std::clamp(kSpareBatchBytes / bytes, kLeastSpareBatches, most_spare),
         .buf_size = bytes});
    note(path + ".memory_region", stage.memory_region);
  }

  void note_protocol_defaults(const ReorderConfig& stage, const std::string& path) {
    const Method& method = method_of(stage);
    if (!config_.origin || method.offsets == Method::Offsets::by_config) return;
    const auto note_unless_written = [&](const std::string& key, std::string_view value) {
      if (!is_written(path + key)) note(path + key, std::string(value));
    };
    if (method.per_batch_key != nullptr) {
      note_unless_written(fmt::format(".method.{}.{}", method.name, method.per_batch_key),
                          std::to_string(shape_of(stage).axes[0].length));
    }
    if (!stage.data_types || stage.data_types->input_from_header) return;
    const std::uint32_t bits = bits_of(stage.data_types->input_type);
    if (bits % 8 != 0)
      note_unless_written(".data_types.bit_order", name_of(stage.data_types->bit_order));
    if (bits % 8 == 0 && bits > 8 && method.endianness)
      note_unless_written(".data_types.endianness", name_of(stage.data_types->endianness));
  }

  Config& config_;
  std::map<std::string, std::size_t> regions_;  ///< The index of each, by its name.
  int renamed_regions_ = 0;
  int unnamed_stages_ = 0;
};

}  // namespace

void fill_stage_defaults(ReorderConfig& stage, std::optional<std::size_t> num_bufs) {
  const Method& method = method_of(stage);
  if (method.fill_defaults != nullptr) method.fill_defaults(stage.method);
  if (std::optional<DataTypes>& types = stage.data_types) {
    if (!types->endianness.is_set() && method.endianness) types->endianness = *method.endianness;
    if (!types->bit_order.is_set()) types->bit_order = method.bit_order;
  }
  if (stage.open_batches != 0) return;
  using enum Method::LongWindow;
  const bool has_skew = method.long_window == with_legs
                            ? stage.flow_ids.size() > 1 || !stage.other_interfaces.empty()
                            : method.long_window == always || shape_of(stage).axes.size() > 1;
  // Two buffers are left for the application.
  const std::size_t most = std::max<std::size_t>(num_bufs.value_or(SIZE_MAX), 4) - 2;
  stage.open_batches = has_skew ? std::min<std::size_t>(kLongWindow, most) : 2;
}

std::vector<std::string> fill_defaults(Config& config) {
  DefaultsFiller filler(config);
  const auto has_socket = [](const InterfaceConfig& each) {
    return each.socket_config.has_value();
  };
  if (config.origin && !config.origin->lines.contains("stream_type") &&
      config.stream_type == StreamType::raw &&
      std::any_of(config.interfaces.begin(), config.interfaces.end(), has_socket)) {
    config.stream_type = StreamType::socket;
    filler.lines.emplace_back("stream_type: socket");
  }
  for (std::size_t i = 0; InterfaceConfig & interface : config.interfaces)
    filler.fill(interface, item_path("", "interfaces", i++));
  for (const InterfaceConfig& interface : config.interfaces) {
    for (const ReorderConfig& stage : interface.rx.reorder_configs)
      filler.fill_other_interfaces(interface, stage);
  }
  for (std::size_t i = 0; InterfaceConfig & interface : config.interfaces)
    filler.fill_isolation(interface.rx, item_path("", "interfaces", i++));
  return filler.lines;
}

}  // namespace gpuwire::detail
