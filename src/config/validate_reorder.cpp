// The rules for reorder stages.

#include <fmt/core.h>

#include <bit>

#include "config/method_checker.h"
#include "config/names.h"
#include "config/validate.h"
#include "memory/buffer.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kMaxOpenBatches = 1024;
constexpr std::uint32_t kMaxKeptHeaderBytes = 256;

void check_order(const ReorderConfig& stage, const std::string& path, Problems& problems) {
  const MethodShape shape = shape_of(stage);
  std::vector<std::string> names;
  names.reserve(shape.axes.size());
  for (const BatchAxis& axis : shape.axes) names.push_back(axis.name);
  if (stage.order.empty() || stage.order == names) return;
  if (shape.fill == SlotFill::frame) {
    problems.error(
        path, fmt::format("is not for {}, whose frames are runs of bytes", method_of(stage).name),
        "Remove it.");
  } else if (!std::is_permutation(names.begin(), names.end(), stage.order.begin(),
                                  stage.order.end())) {
    problems.error(path, "must name each axis once", "The axes are: " + join(names) + ".");
  }
}

/// A slot that several packets fill, and a frame, must be whole groups of samples.
void check_whole_samples(const ReorderConfig& stage, const std::string& path, Problems& problems) {
  const MethodShape shape = shape_of(stage);
  const bool is_frame = shape.fill == SlotFill::frame;
  const DataTypes& types = *stage.data_types;
  const std::string samples =
      fmt::format("{}{} samples", has_pairs(types) ? "pairs of " : "", name_of(types.input_type));
  const std::uint32_t bytes = is_frame ? shape.frame_bytes : shape.slot_bytes.value_or(0);
  if (shape.size_key != nullptr && !types.input_from_header && bytes % group_of(types).bytes != 0) {
    problems.error(
        fmt::format("{}.method.{}.{}", path, method_of(stage).name, shape.size_key),
        "is not a whole number of " + samples,
        fmt::format("With these data_types it must be a multiple of {}.", group_of(types).bytes));
  }
  if (stage.packet_size && !is_frame && !types.input_from_header &&
      leaves_bytes_over(types, *stage.packet_size)) {
    problems.error(path + ".packet_size", "is not a whole number of " + samples,
                   "It counts the bytes of samples in a packet, without the headers.");
  }
}

/// The keys beside `method` that only some methods take.
void check_method_keys(const ReorderConfig& stage, const std::string& path, Problems& problems) {
  const Method& method = method_of(stage);
  const std::string_view name = method.name;
  if (method.finds_samples && stage.payload_byte_offset != 0)
    problems.warn(path + ".payload_byte_offset",
                  fmt::format("is ignored, since {} finds the samples itself", name));
  if (stage.packet_size && shape_of(stage).slot_bytes != stage.packet_size)
    problems.warn(path + ".packet_size",
                  fmt::format("is ignored, since {} gives the size of a slot", name));
  if (stage.cyclic_sequence && !method.is_counter)
    problems.error(path + ".cyclic_sequence", "is for the two seq_ methods",
                   "Remove it. A time axis has a modulus.");
  check_order(stage, path + ".order", problems);
}

void check_output(const ReorderConfig& stage, const MemoryRegionConfig& output,
                  const std::string& path, Problems& problems) {
  const std::uint64_t slots = slots_per_batch(stage);
  if (std::max<std::uint64_t>(output.num_bufs, stage.open_batches + 2) * slots > INT32_MAX) {
    problems.error(path + ".memory_region", "its buffers hold 2^31 packets or more in all",
                   "Lower its num_bufs.");
  }
  // The window keeps 20 bytes for each slot that several packets fill.
  constexpr std::uint64_t kMostOpenSlots = 1 << 20;
  if (shape_of(stage).fill == SlotFill::pieces &&
      std::bit_ceil(stage.open_batches) * slots > kMostOpenSlots) {
    problems.error(path + ".open_batches", "keeps more than 2^20 slots open",
                   "Lower it, or put fewer time indices in a batch.");
  }
  const bool knows_input = !stage.data_types || !stage.data_types->input_from_header;
  const std::uint64_t needed =
      knows_input ? batch_bytes_of(stage, shape_of(stage).slot_bytes.value_or(0)) : 0;
  if (needed > kMaxBufferBytes) {
    problems.error(path + ".method",
                   fmt::format("gives batches of {} bytes, and the most is 2^36", needed),
                   "Put fewer time indices in a batch.");
  } else if (output.buf_size != 0 && needed > output.buf_size) {
    problems.error(path + ".memory_region",
                   fmt::format("a batch takes {} bytes, and a buffer of '{}' has {}", needed,
                               output.name, output.buf_size),
                   fmt::format("Set the region's buf_size to {} or more.", needed));
  }
  const std::uint64_t cycle = output.num_bufs * slots;
  if (stage.cyclic_sequence && method_of(stage).is_counter && cycle != 0 &&
      cycle - 1 > highest_value(stage.method.sequence_number)) {
    problems.error(
        path + ".cyclic_sequence",
        fmt::format("the counter cannot count to num_bufs × packets per batch, {}", cycle),
        "Lower the output region's num_bufs, or widen the counter.");
  }
}

void check_sharing(const ReorderConfig& stage, const std::string& path, Problems& problems) {
  constexpr std::size_t kLongestName = 64;
  if (stage.publish.size() > kLongestName)
    problems.error(path + ".publish", "is too long", "Give a name of up to 64 bytes.");
  check_range(stage.monitors, 0, 64, path + ".monitors", problems);
  check_range(stage.overlap, 0, 1 << 26, path + ".overlap", problems);
  if (stage.overlap != 0 && !method_of(stage).cells_are_sources)
    problems.error(path + ".overlap", "is for streams of samples, and not of frames", "Remove it.");
  if (!(stage.reader_timeout >= 0.01 && stage.reader_timeout <= 1e6))
    problems.error(path + ".reader_timeout", "is out of range", "Give 0.01 to 1000000 seconds.");
  if (!(stage.history >= 0 && stage.history <= 1e6)) {
    problems.error(path + ".history", "is out of range", "Give 0 to 1000000 seconds.");
  } else if (stage.history != 0 && history_batches_of(stage) == 0) {
    problems.error(path + ".history",
                   "is in seconds, and the config does not say how long a batch lasts",
                   "Give history_batches instead; or the method's rate, and for vita49 also "
                   "packet_size and input_type.");
  } else if (history_batches_of(stage) > 1 << 20) {
    problems.error(path + ".history", "is more than 2^20 batches", "Make the batches longer.");
  }
}

/// `output` and `source` are null where the config fails to name them.
void check_stage(const ReorderConfig& stage, const MemoryRegionConfig* output,
                 const MemoryKind* source, const std::string& path, Problems& problems) {
  check_range(stage.payload_byte_offset, 0, kMaxPacketSize, path + ".payload_byte_offset",
              problems);
  check_range(stage.open_batches, 1, kMaxOpenBatches, path + ".open_batches", problems);
  check_range(stage.trailer_bytes, 0, kMaxPacketSize, path + ".trailer_bytes", problems);
  check_range(stage.keep_header_bytes, 0, kMaxKeptHeaderBytes, path + ".keep_header_bytes",
              problems);
  check_range(stage.packet_size.value_or(1), 1, kMaxPacketSize, path + ".packet_size", problems);
  if (stage.data_types)
    check_types(*stage.data_types, method_of(stage), path + ".data_types", problems);
  if (MethodChecker::check(stage, path, problems)) {
    check_method_keys(stage, path, problems);
    check_send(stage, path + ".send", problems);
    check_sharing(stage, path, problems);
    if (stage.data_types && !problems.is_unsound(path + ".data_types.input_type"))
      check_whole_samples(stage, path, problems);
    if (output != nullptr) check_output(stage, *output, path, problems);
  }
  if (stage.reorder_type == ReorderType::cpu &&
      ((output != nullptr && output->kind == MemoryKind::device) ||
       (source != nullptr && *source == MemoryKind::device))) {
    problems.error(path + ".reorder_type", "the CPU cannot reach device memory",
                   "Use gpu or auto, or keep the packets and batches in host memory.");
  }
}

constexpr const char* kOneKindAdvice =
    "Give all of a stage's queues regions of one kind, and for a GPU one affinity.";

/// True too if the queue's region is not defined, which is reported elsewhere.
bool is_same_memory(const Config& config, const QueueConfig& queue,
                    const MemoryRegionConfig& packets) {
  const MemoryRegionConfig* region =
      queue.memory_regions.empty() ? nullptr : find_region(config, queue.memory_regions.back());
  return region == nullptr || (region->kind == packets.kind &&
                               (!needs_gpu(region->kind) || region->affinity == packets.affinity));
}

void check_inputs(const RxConfig& rx, const ReorderConfig& stage, const std::string& path,
                  Problems& problems) {
  if (stage.flow_ids.empty()) problems.error(path + ".flow_ids", "is empty", "List a flow's id.");
  for (const QueueConfig* queue : queues_of(rx, stage)) {
    if (queue->poll_mode != PollMode::direct) continue;
    problems.error(path + ".flow_ids", "a queue with poll_mode: direct cannot reorder",
                   "Use indirect.");
  }
  for (std::size_t i = 0; i < stage.flow_ids.size(); ++i) {
    const std::uint32_t id = stage.flow_ids[i];
    const std::string at = item_path(path, "flow_ids", i);
    const FlowConfig* flow = find_by(rx.flows, &FlowConfig::id, id);
    if (flow == nullptr) {
      problems.error(at, fmt::format("this interface has no flow {}", id),
                     "Use the id of one of rx.flows.");
    } else if (stage_of(rx, id) != &stage) {
      problems.error(at, fmt::format("flow {} already feeds '{}'", id, stage_of(rx, id)->name),
                     "A flow feeds one stage.");
    }
  }
}

/// `packets` is the region of the stage's own queue.
void check_other_interfaces(const Config& config, const InterfaceConfig& owner,
                            const ReorderConfig& stage, const MemoryRegionConfig* packets,
                            const std::string& parent, Problems& problems) {
  const std::vector<std::string>& names = stage.other_interfaces;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string path = item_path(parent, "other_interfaces", i);
    const InterfaceConfig* other =
        require_named(config.interfaces, names[i], "interface", path, problems);
    if (other == nullptr) continue;
    if (other == &owner || std::count(names.begin(), names.end(), names[i]) > 1) {
      problems.error(path, "is the stage's own interface, or is listed twice", "Remove it.");
      continue;
    }
    if (scheme_of(*other) != scheme_of(owner))
      problems.error(path, "has another kind of socket than the stage's own", "Use one kind.");
    for (const std::uint32_t id : stage.flow_ids) {
      if (find_by(other->rx.flows, &FlowConfig::id, id) == nullptr) {
        problems.error(path, fmt::format("interface '{}' has no flow {}", names[i], id),
                       "Give each interface a flow for each of flow_ids.");
      }
      for (const InterfaceConfig& interface : config.interfaces) {
        const ReorderConfig* other_stage = stage_of(interface.rx, id);
        if (other_stage == nullptr || other_stage == &stage ||
            (&interface != other && !is_copy_in(*other, *other_stage)))
          continue;
        problems.error(path, fmt::format("its flow {} already feeds '{}'", id, other_stage->name),
                       "A flow feeds one stage.");
      }
    }
    for (const QueueConfig* queue : queues_of(other->rx, stage)) {
      if (queue->poll_mode == PollMode::direct)
        problems.error(path, "a queue with poll_mode: direct cannot reorder", "Use indirect.");
      if (packets != nullptr && !is_same_memory(config, *queue, *packets)) {
        problems.error(path, "keeps its packets in another kind of memory than the stage's own",
                       kOneKindAdvice);
      }
    }
  }
}

}  // namespace

void check_stages(const Config& config, const InterfaceConfig& interface, const std::string& parent,
                  Problems& problems) {
  const RxConfig& rx = interface.rx;
  for (std::size_t i = 0; i < rx.reorder_configs.size(); ++i) {
    const ReorderConfig& stage = rx.reorder_configs[i];
    const std::string path = item_path(parent, "rx.reorder_configs", i);
    check_inputs(rx, stage, path, problems);
    const QueueConfig* queue = queue_of(rx, stage);
    const MemoryRegionConfig* packets = queue != nullptr && !queue->memory_regions.empty()
                                            ? find_region(config, queue->memory_regions.back())
                                            : nullptr;
    const MemoryRegionConfig* output =
        require_named(config.memory_regions, stage.memory_region, "memory region",
                      path + ".memory_region", problems);
    check_stage(stage, output, packets != nullptr ? &packets->kind : nullptr, path, problems);
    check_other_interfaces(config, interface, stage, packets, path, problems);
    if (packets == nullptr || output == nullptr) continue;
    for (const QueueConfig* other : queues_of(rx, stage)) {
      if (is_same_memory(config, *other, *packets)) continue;
      problems.error(path + ".flow_ids",
                     fmt::format("queues {} and {} keep their packets in different kinds of memory",
                                 queue->id, other->id),
                     kOneKindAdvice);
    }
    if (packets->kind == MemoryKind::device && needs_gpu(output->kind) &&
        packets->affinity != output->affinity) {
      problems.error(path + ".memory_region", "is on another GPU than the queue's packets",
                     "Give both regions the same affinity.");
    }
  }
}

std::vector<std::string> validate_manual_stage(const ReorderConfig& stage,
                                               const MemoryRegionConfig& output,
                                               MemoryKind source) {
  Problems problems(nullptr);
  check_region(output, "output", problems);
  check_stage(stage, &output, &source, "config", problems);
  problems.throw_if_any();
  return problems.warnings();
}

}  // namespace gpuwire::detail
