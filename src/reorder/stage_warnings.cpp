#include "reorder/stage_warnings.h"

#include <fmt/core.h>

#include "config/clipping.h"

namespace gpuwire::detail {
namespace {

std::string advice_on_late(const Stage& stage) {
  const std::string advice = fmt::format(
      "their batch had gone, or their counter was far from the stream's. If packets come out of "
      "order or twice, or from sources that are not in step, raise open_batches, now {}",
      stage.spec().config.open_batches);
  return stage.spec().timeout == 0ns
             ? advice
             : advice + "; if a batch takes longer to fill than the queue's timeout_us, raise that";
}

const char* advice_on_silence(const Method* method) {
  if (method->is_counter)
    return "If the packets carry a timestamp, place them by it, with method.axes or their protocol";
  return "Nothing in the packets says how long";
}

const char* advice_on_zeros(const Stage& stage) {
  if (stage.dropped_on_the_way() != 0)
    return "The kernel or the NIC has dropped packets, so deal with that first";
  if (stage.counters().overrun != 0) return "Deal with the overruns first";
  return stage.pool().format().method->advice_on_gaps;
}

std::vector<std::string> describe_losses(const Stage& stage, bool has_finished) {
  ReorderCounters seen = stage.counters();
  // An open batch may yet get its packets.
  if (!has_finished) seen.missing = stage.slot_counters().lost;
  const ReorderCounters window = stage.window().counters();
  const StreamFormat& format = stage.pool().format();
  std::vector<std::string> found =
      stage.reader().rejections().describe(seen.missing != 0 || seen.placed == 0);
  const auto add_if = [&](bool holds, auto text) {
    if (holds) found.push_back(text());
  };
  add_if(window.late != 0, [&] {
    return fmt::format("{} packets were late: {}", window.late, advice_on_late(stage));
  });
  add_if(window.overrun != 0, [&] {
    return fmt::format(
        "{} packets were overruns, since no output buffer was free and they could not wait any "
        "longer. "
        "Release batches sooner, or raise num_bufs of region '{}' or of the packets' region",
        window.overrun, stage.spec().config.memory_region);
  });
  // A run of samples ends inside a slot more often than not.
  add_if(seen.padded != 0 && !(format.method->is_one_run && format.fill == SlotFill::pieces), [&] {
    return fmt::format(
        "{} slots were short of their {} sample bytes. They keep their samples, and are not "
        "present. Check {}",
        seen.padded, format.slot_bytes,
        format.fill == SlotFill::frame ? "frame_bytes and packet_size" : "packet_size");
  });
  add_if(stage.saw_conflict(), [&] {
    return fmt::format(
        "two senders write into one slot: duplicates have other samples than the packets before "
        "them, "
        "and {} were left out. Give each sender its own flow, or an index on an axis of its own",
        seen.duplicate);
  });
  add_if(stage.window().silences() != 0, [&] {
    return fmt::format(
        "the stream was silent {} times for long enough for its counter to go half way round, so "
        "more "
        "may be lost than is counted, and what follows is uncertain in time. {}",
        stage.window().silences(), advice_on_silence(format.method));
  });
  add_if(seen.missing > stage.slot_counters().filled, [&] {
    return fmt::format(
        "{} slots are missing and only {} are filled, so the output is more zeros than data. {}",
        seen.missing, stage.slot_counters().filled, advice_on_zeros(stage));
  });
  add_if(seen.resyncs != 0, [&] {
    return fmt::format(
        "the stream restarted or jumped {} times, or changed its description. The output goes on "
        "from each new segment without a gap",
        seen.resyncs);
  });
  // A sender may announce itself for a while before its samples begin.
  constexpr std::uint64_t kManyControlPackets = 256;
  add_if(
      seen.control >= (has_finished ? 1 : kManyControlPackets) && seen.control == seen.received,
      [&] {
        return fmt::format(
            "all {} packets were control packets, with no samples. Check the method and its keys",
            seen.control);
      });
  return found;
}

}  // namespace

void explain_stage(const Stage& stage, bool has_finished) {
  Diagnostics& diagnostics = stage.diagnostics();
  const StageSpec& spec = stage.spec();
  const std::uint32_t unfit = stage.reader().arrival_filter().unfit_bytes();
  if (has_finished && unfit != 0 && stage.counters().placed == 0) {
    const StreamFormat& format = stage.pool().format();
    diagnostics.fail(Error(
        Layer::config,
        fmt::format("reorder '{}': a batch of {} packets of {} sample bytes does not fit in the {} "
                    "bytes of a buffer of region '{}'",
                    spec.config.name, format.grid.slots(), unfit, spec.buffer_bytes,
                    spec.config.memory_region),
        fmt::format("Set the region's buf_size to {} or more. A region that was filled in for you "
                    "follows packet_size.",
                    format.batch_bytes(unfit))));
    return;
  }
  std::vector<std::string> warnings = describe_losses(stage, has_finished);
  if (unfit != 0)
    warnings.push_back(fmt::format(
        "packets with {} sample bytes were malformed, since a batch of them would not fit a buffer",
        unfit));
  for (const std::string& warning : stage.sources().warnings()) warnings.push_back(warning);
  for (const std::string& warning : stage.reader().protocol().warnings())
    warnings.push_back(warning);
  // Validation has judged every other conversion.
  if (spec.config.data_types && spec.config.data_types->input_from_header &&
      stage.slot_counters().filled != 0) {
    if (const auto clipping = describe_clipping(*stage.pool().format().types))
      warnings.push_back(*clipping);
  }
  for (std::string& warning : warnings)
    warning = fmt::format("reorder '{}': {}", spec.config.name, warning);
  diagnostics.review(&stage, warnings, has_finished);
}

}  // namespace gpuwire::detail
