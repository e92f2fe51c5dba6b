// The rules for reorder stages.

#include <fmt/core.h>

#include <cmath>

#include "config/names.h"
#include "config/validate.h"
#include "memory/buffer.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint64_t kMaxSlots = 1 << 24;
constexpr std::uint32_t kMaxOpenBatches = 1024;
/// Keeps every product a normal float, which rounding only once relies on.
constexpr double kMaxScale = 0x1p60;

bool check_field(const BitField& field, const std::string& path, Problems& problems) {
  check_range(field.bit_offset, 0, kMaxPacketSize * 8 - 64, path + ".bit_offset", problems);
  if (!check_range(field.bit_width, 1, 64, path + ".bit_width", problems)) return false;
  const std::uint64_t most =
      field.bit_width == 64 ? UINT64_MAX : std::uint64_t{1} << field.bit_width;
  return check_range(field.modulus.value_or(2), 2, most, path + ".modulus", problems);
}

/// Returns whether the packets per batch are known.
bool check_method(const ReorderMethod& method, const std::string& parent, Problems& problems) {
  const std::string path =
      parent + (method.batch_number ? ".seq_batch_number" : ".seq_packets_per_batch");
  const bool sound = check_field(method.sequence_number, path + ".sequence_number", problems);
  if (!method.batch_number) {
    return check_range(method.packets_per_batch, 1, kMaxSlots, path + ".packets_per_batch",
                       problems) &&
           sound;
  }
  if (!check_field(*method.batch_number, path + ".batch_number", problems) || !sound) return false;
  const std::uint64_t slots = slots_per_batch(method);
  if (slots != 0 && slots <= kMaxSlots &&
      slots * (highest_value(*method.batch_number) + 1) - 1 ==
          highest_value(method.sequence_number)) {
    return true;
  }
  problems.error(path + ".batch_number.bit_width",
                 fmt::format("the sequence numbers must divide into batches of 1 to {}", kMaxSlots),
                 "Make it narrower than sequence_number, by at most 24 bits.");
  return false;
}

void check_types(const DataTypes& types, const std::string& path, Problems& problems) {
  if (types.input_type > SampleType::int32) {
    problems.error(path + ".input_type", fmt::format("{} is no input", name_of(types.input_type)),
                   "Use int4, int8, uint8, int12, int16 or int32.");
  }
  if (types.output_type < SampleType::int32) {
    problems.error(path + ".output_type",
                   fmt::format("{} is no output", name_of(types.output_type)),
                   "Use fp16, bf16, fp32, fp64 or int32; without data_types, bytes are copied.");
  }
  if (!(std::abs(types.scale) <= kMaxScale && std::abs(types.scale) >= 1 / kMaxScale)) {
    problems.error(path + ".scale", "is out of range", "Give a size from 2^-60 to 2^60.");
  }
}

void check_output(const ReorderConfig& stage, const MemoryRegionConfig& output,
                  const std::string& path, Problems& problems) {
  const std::uint64_t slots = slots_per_batch(stage.method);
  if (std::max<std::uint64_t>(output.num_bufs, stage.open_batches + 2) * slots > INT32_MAX) {
    problems.error(path + ".memory_region", "its buffers hold 2^31 packets or more in all",
                   "Lower its num_bufs.");
  }
  const std::uint64_t needed =
      output_bytes(stage.data_types, stage.packet_size.value_or(0)) * slots;
  if (output.buf_size != 0 && needed > output.buf_size) {
    problems.error(path + ".memory_region",
                   fmt::format("a batch takes {} bytes, and a buffer of '{}' has {}", needed,
                               output.name, output.buf_size),
                   fmt::format("Set the region's buf_size to {} or more.", needed));
  }
  const std::uint64_t cycle = output.num_bufs * slots;
  if (stage.cyclic_sequence && cycle != 0 &&
      cycle - 1 > highest_value(stage.method.sequence_number)) {
    problems.error(
        path + ".cyclic_sequence",
        fmt::format("the counter cannot count to num_bufs × packets per batch, {}", cycle),
        "Lower the output region's num_bufs, or widen the counter.");
  }
}

/// `output` and `source` are null where the config fails to name them.
void check_stage(const ReorderConfig& stage, const MemoryRegionConfig* output,
                 const MemoryKind* source, const std::string& path, Problems& problems) {
  check_range(stage.payload_byte_offset, 0, kMaxPacketSize, path + ".payload_byte_offset",
              problems);
  check_range(stage.open_batches, 1, kMaxOpenBatches, path + ".open_batches", problems);
  if (stage.data_types) check_types(*stage.data_types, path + ".data_types", problems);
  if (stage.packet_size &&
      check_range(*stage.packet_size, 1, kMaxPacketSize, path + ".packet_size", problems) &&
      stage.data_types && *stage.packet_size * 8 % bits_of(stage.data_types->input_type) >= 8) {
    problems.error(
        path + ".packet_size",
        fmt::format("is not a whole number of {} samples", name_of(stage.data_types->input_type)),
        "It counts the bytes of samples in a packet, without the headers.");
  }
  if (check_method(stage.method, path + ".method", problems) && output != nullptr) {
    check_output(stage, *output, path, problems);
  }
  if (stage.reorder_type == ReorderType::cpu &&
      ((output != nullptr && output->kind == MemoryKind::device) ||
       (source != nullptr && *source == MemoryKind::device))) {
    problems.error(path + ".reorder_type", "the CPU cannot reach device memory",
                   "Use gpu or auto, or keep the packets and batches in host memory.");
  }
}

void check_inputs(const RxConfig& rx, const ReorderConfig& stage, const std::string& path,
                  Problems& problems) {
  if (stage.flow_ids.empty()) problems.error(path + ".flow_ids", "is empty", "List a flow's id.");
  const QueueConfig* queue = queue_of(rx, stage);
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
    } else if (!flow->actions.empty() && flow->actions.back().ids.size() > 1) {
      problems.error(at, fmt::format("flow {} is spread over several queues", id),
                     "Send it to one queue.");
    } else if (queue != nullptr && queue_of(*flow).value_or(queue->id) != queue->id) {
      problems.error(at, fmt::format("flow {} goes to another queue than the first", id),
                     "Send all of a stage's flows to one queue.");
    } else if (queue != nullptr && queue->poll_mode == PollMode::direct) {
      problems.error(at, "a queue with poll_mode: direct cannot reorder", "Use indirect.");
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
    if (packets == nullptr || output == nullptr) continue;
    if (packets->kind == MemoryKind::device && needs_gpu(output->kind) &&
        packets->affinity != output->affinity) {
      problems.error(path + ".memory_region", "is on another GPU than the queue's packets",
                     "Give both regions the same affinity.");
    }
  }
}

void validate_manual_stage(const ReorderConfig& stage, const MemoryRegionConfig& output,
                           MemoryKind source) {
  Problems problems(nullptr);
  check_region(output, "output", problems);
  check_stage(stage, &output, &source, "config", problems);
  problems.throw_if_any();
}

}  // namespace gpuwire::detail
