#include "stream/plan/scatter.h"

#include "config/derived.h"
#include "packet/frame.h"
#include "protocols/counter/layout.h"

namespace gpuwire::detail {

std::uint32_t frame_header_bytes(const ReorderConfig& stage) {
  return stage.payload_byte_offset + (counts_from_udp_payload(stage) ? kPlainHeaderBytes : 0);
}

const char* obstacle_to_scatter(const RxConfig& rx, const ReorderConfig& stage) {
  if (!method_of(stage).is_counter) return "it needs one of the two seq_ methods";
  if (stage.data_types) return "data_types has every sample converted";
  if (stage.trailer_bytes != 0 || stage.keep_header_bytes != 0)
    return "it takes neither trailer_bytes nor keep_header_bytes";
  if (queues_of(rx, stage).size() != 1 || !stage.other_interfaces.empty())
    return "several queues feed the stage";
  if (stage.cpu_core) return "cpu_core gives the stage a thread of its own";
  if (frame_header_bytes(stage) < kPlainHeaderBytes ||
      make_layout(stage, 1).end_byte > stage.payload_byte_offset)
    return "the samples must come after the UDP header and the counter";
  return nullptr;
}

const ReorderConfig* scattering_stage(const RxConfig& rx, const QueueConfig& queue) {
  for (const ReorderConfig& stage : rx.reorder_configs) {
    if (stage.reorder_engine == ReorderEngine::hw && queue_of(rx, stage) == &queue &&
        obstacle_to_scatter(rx, stage) == nullptr)
      return &stage;
  }
  return nullptr;
}

}  // namespace gpuwire::detail
