#include "stream/plan/region_planner.h"

#include <fmt/core.h>

#include "memory/supplied_memory.h"
#include "packet/tunnel.h"
#include "publish/publisher.h"
#include "stream/plan/scatter.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLeastKernelBuffer = std::size_t{4} << 20;
constexpr std::size_t kMostKernelBuffer = std::size_t{256} << 20;
/// A config for a socket sizes its buffers for payloads, and a capture brings headers too.
constexpr std::size_t kCaptureHeadroom = 128;
constexpr std::size_t kMostPerPoll = 256;
/// A stage's chunks can list one packet for so many of their bytes.
constexpr std::size_t kDensePacketBytes = 256;
constexpr std::size_t kMostDensePackets = std::size_t{1} << 20;
constexpr std::size_t kTapBytes = std::size_t{128} << 20;
constexpr std::size_t kTapChunkBytes = std::size_t{1} << 20;
constexpr std::size_t kSpareSendingBytes = std::size_t{32} << 20;

/// How many queues and stages share each region.
std::map<std::string, std::size_t> count_users(const Config& config) {
  std::map<std::string, std::size_t> users;
  const auto declare = [&](const QueueConfig& queue) {
    for (const std::string& name : queue.memory_regions) ++users[name];
  };
  for (const InterfaceConfig& interface : config.interfaces) {
    for (const QueueConfig& queue : interface.rx.queues) {
      if (has_bursts(interface.rx, queue)) declare(queue);
    }
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      for (const QueueConfig* queue : queues_of(interface.rx, stage))
        ++users[queue->memory_regions.back()];
      if (!is_copy_in(interface, stage)) ++users[stage.memory_region];
    }
    for (const QueueConfig& queue : interface.tx.queues) declare(queue);
  }
  return users;
}

Placement placement_of(const Plan& plan, const InterfaceConfig& interface,
                       const std::string& name) {
  const MemoryRegionConfig& region = *find_region(plan.config, name);
  return {.kind = region.kind,
          .affinity = region.affinity,
          .name = "region '" + name + "'",
          .prefault = plan.engine_of(interface) != EngineKind::capture,
          .supplied = plan.supplied.contains(name) ? plan.supplied.at(name) : nullptr};
}

bool feeds(const RxConfig& rx, const QueueConfig& queue, const ReorderConfig& stage) {
  const std::vector<const QueueConfig*> fed_by = queues_of(rx, stage);
  return std::count(fed_by.begin(), fed_by.end(), &queue) != 0;
}

/// The GPU that a stage runs on, given the regions of its packets and batches.
int gpu_of_stage(const Placement& packets, const Placement& batches) {
  return batches.gpu().value_or(packets.gpu().value_or(0));
}

}  // namespace

bool unwraps(const RxConfig& rx, const QueueConfig& queue) {
  return std::any_of(rx.flows.begin(), rx.flows.end(), [&](const FlowConfig& flow) {
    const std::vector<int> queues = queues_of(flow);
    return flow.actions.size() > 1 && std::count(queues.begin(), queues.end(), queue.id) != 0;
  });
}

bool has_bursts(const RxConfig& rx, const QueueConfig& queue) {
  return (!rx.flow_isolation && &queue == rx.queues.data()) ||
         queue.poll_mode == PollMode::direct ||
         std::any_of(rx.flows.begin(), rx.flows.end(), [&](const FlowConfig& flow) {
           const std::vector<int> queues = queues_of(flow);
           return std::count(queues.begin(), queues.end(), queue.id) != 0 &&
                  stage_of(rx, flow.id) == nullptr;
         });
}

NetworkLink::Source source_for(const Plan& plan, const InterfaceConfig& interface,
                               std::span<const QueueConfig> queues) {
  const Config& config = plan.config;
  const auto region_of = [&](const QueueConfig& queue) -> const MemoryRegionConfig& {
    return *find_region(config, queue.memory_regions.back());
  };
  NetworkLink::Source source{.buffer_bytes = kLeastKernelBuffer,
                             .placement = {.name = "the receive buffers"},
                             .header_bytes = header_bytes(interface.rx)};
  for (const QueueConfig& queue : interface.rx.queues) {
    source.buffer_bytes = std::clamp(region_of(queue).num_bufs * room_of(config, queue),
                                     source.buffer_bytes, kMostKernelBuffer);
  }
  for (const QueueConfig& queue : queues)
    source.longest = std::max(source.longest, longest_packet(config, interface, queue));
  if (queues.empty()) return source;
  const QueueConfig& queue = queues[0];
  const MemoryRegionConfig& region = region_of(queue);
  source.placement = placement_of(plan, interface, region.name);
  source.is_copied = unwraps(interface.rx, queue);
  source.is_tapped = plan.taps;
  std::map<std::string, std::size_t> users = count_users(config);
  std::size_t shares = has_bursts(interface.rx, queue) ? 1 : 0;
  for (const ReorderConfig& stage : interface.rx.reorder_configs) {
    if (!feeds(interface.rx, queue, stage)) continue;
    ++shares;
    Placement batches = placement_of(plan, interface, stage.memory_region);
    if (stage.reorder_type == ReorderType::gpu)
      source.placement.pin_for = batches.pin_for = gpu_of_stage(source.placement, batches);
    if (plan.taps || scattering_stage(interface.rx, queue) != &stage) continue;
    const MemoryRegionConfig& output = *find_region(config, stage.memory_region);
    source.scatter = {.header_bytes = frame_header_bytes(stage),
                      .slot_bytes = shape_of(stage).slot_bytes.value_or(0),
                      .slots = slots_per_batch(stage),
                      .buffers = std::max<std::size_t>(output.num_bufs / users[output.name],
                                                       stage.open_batches + 2),
                      .stride = round_up<std::size_t>(output.buf_size, 256),
                      .placement = batches};
  }
  const std::size_t all_shares = std::max<std::size_t>(users[region.name], 1);
  source.buffers = region.num_bufs / all_shares * shares;
  const auto& supplied = source.placement.supplied;
  source.region_bytes = supplied ? supplied->memory().size() / all_shares / 256 * 256 * shares
                                 : source.buffers * room_of(config, queue);
  return source;
}

RegionPlanner::RegionPlanner(Plan& plan, Diagnostics& diagnostics)
    : plan_(plan), diagnostics_(diagnostics), users_(count_users(plan.config)) {}

/// How many units of `unit` buffers one user gets. Below `least`, the user could stall for good, so
/// it gets `comfortable` with a warning.
std::size_t RegionPlanner::share(const std::string& name, std::size_t unit, std::size_t least,
                                 std::size_t comfortable) const {
  const std::size_t users = users_.at(name);
  const std::size_t units = region(name).num_bufs / users / unit;
  if (units >= least) return units;
  diagnostics_.warn(
      fmt::format("region '{}' is too small to keep moving; enlarged from {} to {} buffers", name,
                  region(name).num_bufs, comfortable * unit * users));
  return comfortable;
}

/// The last of `regions` takes whatever of a packet the others do not.
ChunkPool::Spec RegionPlanner::chunks_of(const InterfaceConfig& interface, const QueueConfig& queue,
                                         std::span<const std::string> regions,
                                         std::uint32_t capacity, std::size_t most_chunks) const {
  std::size_t rest = longest_packet(plan_.config, interface, queue);
  if (interface.socket_config && plan_.engine_of(interface) == EngineKind::capture)
    rest += kCaptureHeadroom;
  ChunkPool::Spec spec{.chunks = std::max<std::size_t>(most_chunks, 2), .capacity = capacity};
  for (const std::string& name : regions) {
    const std::size_t bytes =
        &name == &regions.back() ? rest : std::min(rest, region(name).buf_size);
    spec.segments.push_back({placement_of(plan_, interface, name), bytes});
    spec.chunks = std::min(spec.chunks, share(name, capacity, 2, 3));
    rest -= bytes;
  }
  return spec;
}

ChunkPool::Spec RegionPlanner::for_bursts(const InterfaceConfig& interface,
                                          const QueueConfig& queue) {
  std::size_t capacity = batch_size_of(queue);
  if (queue.poll_mode == PollMode::direct) {
    // A poll's packets are a burst, however few, so a small region is cut into more of them.
    capacity = kMostPerPoll;
    for (const std::string& name : queue.memory_regions)
      capacity = std::clamp<std::size_t>(region(name).num_bufs / users_.at(name) / 4, 1, capacity);
  }
  ChunkPool::Spec spec =
      chunks_of(interface, queue, queue.memory_regions, capacity, plan_.config.rx_meta_buffers);
  spec.has_origins = interface.socket_config || plan_.engine_of(interface) == EngineKind::capture;
  return spec;
}

ChunkPool::Spec RegionPlanner::for_sending(const InterfaceConfig& interface,
                                           const QueueConfig& queue) {
  const std::uint32_t capacity = queue.poll_mode == PollMode::direct ? 1 : batch_size_of(queue);
  ChunkPool::Spec spec =
      chunks_of(interface, queue, queue.memory_regions, capacity, plan_.config.tx_meta_buffers);
  spec.has_labels = interface.tx.accurate_send;
  const ChunkPool::Segment& first = spec.segments[0];
  if (plan_.engine_of(interface) == EngineKind::dpdk && spec.segments.size() == 1 &&
      !first.placement.supplied) {
    spec.spare_chunks = std::min(spec.chunks, kSpareSendingBytes / (capacity * first.stride()));
    spec.chunks += spec.spare_chunks;
  }
  return spec;
}

ChunkPool::Spec RegionPlanner::for_tap(const InterfaceConfig& interface) const {
  std::size_t longest = interface.rx.queues.empty() ? kMaxPacketSize : 0;
  for (const QueueConfig& queue : interface.rx.queues)
    longest = std::max(longest, longest_packet(plan_.config, interface, queue));
  longest += kMaxHeaderBytes;
  const std::size_t capacity = std::clamp<std::size_t>(kTapChunkBytes / longest, 1, 4096);
  return {.segments = {{{.name = "the tap",
                         .prefault = plan_.engine_of(interface) != EngineKind::capture},
                        longest}},
          .chunks = std::max<std::size_t>(kTapBytes / (capacity * longest), 2),
          .capacity = static_cast<std::uint32_t>(capacity),
          .has_origins = true};
}

void RegionPlanner::pin_for_stage(Placement& placement, int gpu) {
  if (placement.gpu()) return;
  placement.pin_for = gpu;
  plan_.substitute(fmt::format("{}: pinned, so that GPU {} can use it", placement.name, gpu));
}

StageSpec RegionPlanner::for_stage(const InterfaceConfig& interface, const ReorderConfig& stage) {
  StageSpec spec{
      .config = stage,
      .output = placement_of(plan_, interface, stage.memory_region),
      .buffers = share(stage.memory_region, 1, stage.open_batches + 1, stage.open_batches + 2),
      .buffer_bytes = region(stage.memory_region).buf_size,
      .cycle_buffers = region(stage.memory_region).num_bufs};
  if (is_published(stage)) {
    if (spec.output.supplied) {
      throw Error(Layer::config,
                  fmt::format("reorder '{}' cannot publish batches in memory that was supplied",
                              stage.name),
                  "Let gpuwire allocate its region.");
    }
    spec.output.is_shared = true;
    spec.output.advice = "Lower the stage's history or monitors, or the region's num_bufs.";
    spec.buffers += reserved_buffers_of(stage);
  }
  for (const QueueConfig* queue : queues_of(interface.rx, stage))
    spec.longest_packet =
        std::max(spec.longest_packet, longest_packet(plan_.config, interface, *queue));
  const Placement packets =
      placement_of(plan_, interface, queue_of(interface.rx, stage)->memory_regions.back());
  if (stage.reorder_type == ReorderType::gpu)
    pin_for_stage(spec.output, gpu_of_stage(packets, spec.output));
  return spec;
}

ChunkPool::Spec RegionPlanner::for_stage_input(const InterfaceConfig& interface,
                                               const QueueConfig& queue, const StageSpec& stage,
                                               bool is_inline) {
  // On a live stream, the whole region holds packets for a stage that is behind.
  const bool can_lose = stage.wait_policy == WaitPolicy::while_buffered;
  // A source that can wait needs only a few chunks for a CPU stage, which then stay in the cache.
  const std::size_t most_chunks = can_lose ? SIZE_MAX
                                  : stage.config.reorder_type == ReorderType::gpu
                                      ? plan_.config.rx_meta_buffers
                                  : is_inline ? 2
                                              : 8;
  // Only the stage sees these packets, and it needs their headers too, so they are not split.
  ChunkPool::Spec chunks = chunks_of(interface, queue, std::span(queue.memory_regions).last(1),
                                     batch_size_of(queue), most_chunks);
  chunks.has_labels = false;
  chunks.has_times = true;
  Placement& packets = chunks.segments[0].placement;
  if (packets.kind == MemoryKind::device && stage.inputs > 1) {
    packets.kind = MemoryKind::host_pinned;
    packets.supplied = nullptr;
    plan_.substitute(packets.name + ": pinned memory, since the host keeps several queues in step");
  }
  if (stage.config.reorder_type == ReorderType::gpu) pin_for_stage(packets, *stage.output.gpu());
  if ((can_lose || !stage.is_live) && packets.kind != MemoryKind::device) {
    chunks.dense_capacity = static_cast<std::uint32_t>(std::min(
        chunks.capacity * chunks.segments[0].stride() / kDensePacketBytes, kMostDensePackets));
  }
  return chunks;
}

ChunkPool::Spec RegionPlanner::for_strays(const StageSpec& stage) {
  const bool on_gpu = stage.config.reorder_type == ReorderType::gpu;
  return {.segments = {{{.pin_for = on_gpu ? stage.output.gpu() : std::nullopt, .prefault = false},
                        std::min<std::size_t>(stage.longest_packet, kMaxPacketSize)}},
          .chunks = 8,
          .capacity = 16,
          .has_labels = false,
          .has_times = true};
}

void RegionPlanner::yield_supplied(ChunkPool::Spec& chunks) {
  for (ChunkPool::Segment& segment : chunks.segments) {
    Placement& placement = segment.placement;
    if (!placement.supplied ||
        placement.supplied->has_room(chunks.chunks * chunks.capacity * segment.stride()))
      continue;
    placement.supplied = nullptr;
    plan_.substitute(placement.name +
                     ": packets that have to be copied lie outside the memory supplied for it");
  }
}

void RegionPlanner::note_staging(const InterfaceConfig& interface, const QueueConfig& queue) {
  for (const std::string& name : queue.memory_regions) {
    if (region(name).kind != MemoryKind::device) continue;
    plan_.substitute(fmt::format("region '{}': staged through pinned memory by the {} engine", name,
                                 name_of(plan_.engine_of(interface))));
  }
}

}  // namespace gpuwire::detail
