#include "inspect/trial.h"

#include "config/derived.h"
#include "engines/capture/capture.h"
#include "measure/interrupt.h"
#include "packet/flow_table.h"
#include "reorder/stage.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostGapsKept = 1 << 20;
constexpr std::size_t kSpectrumValues = 1 << 17;
constexpr std::size_t kMostPictureBytes = std::size_t{128} << 20;

template <class T>
void append_values(const Batch& batch, std::size_t first_byte, std::size_t bytes,
                   std::vector<float>& to) {
  const std::span values(reinterpret_cast<const T*>(batch.data() + first_byte), bytes / sizeof(T));
  to.insert(to.end(), values.begin(), values.end());
}

void append_samples(const Batch& batch, std::size_t first_byte, std::size_t bytes,
                    std::vector<float>& to) {
  using enum SampleType;
  const SampleType type = batch.sample_type().value_or(uint8);
  const auto append = type == uint8    ? append_values<std::uint8_t>
                      : type == int8   ? append_values<std::int8_t>
                      : type == uint16 ? append_values<std::uint16_t>
                      : type == int16  ? append_values<std::int16_t>
                      : type == int32  ? append_values<std::int32_t>
                      : type == fp32   ? append_values<float>
                      : type == fp64   ? append_values<double>
                                       : nullptr;
  if (append != nullptr) append(batch, first_byte, bytes, to);
}

StageSpec trial_spec(const Config& config) {
  ReorderConfig stage = config.interfaces.at(0).rx.reorder_configs.at(0);
  stage.reorder_type = ReorderType::cpu;
  const MemoryRegionConfig& output = *find_region(config, stage.memory_region);
  return {.config = stage,
          .output = {.prefault = false},
          .buffers = output.num_bufs,
          .buffer_bytes = output.buf_size,
          .cycle_buffers = output.num_bufs};
}

class TrialRun {
 public:
  TrialRun(const Config& config, const SampleView& view)
      : view_(view), flows_(config.interfaces.at(0).rx), stage_(trial_spec(config), nullptr) {}

  void feed(const PacketView& view) {
    if (flows_.match(view) != 0) return;
    result_.matched_bytes +=
        view.key.has_ports ? view.payload_size : view.packet.size - view.network_offset;
    stage_.push({&view.packet, 1}, {}, {.all = view.time_ns});
    take_batches();
  }

  Trial finish() {
    stage_.finish();
    take_batches();
    result_.counters = stage_.counters();
    result_.filled = stage_.slot_counters().filled;
    result_.warnings = stage_.diagnostics().warnings();
    if (const auto error = stage_.diagnostics().error()) throw Error(*error);
    return std::move(result_);
  }

 private:
  void take_batches() {
    constexpr std::uint64_t kBytesOfGrace = std::uint64_t{256} << 20;
    while (const std::optional<Batch> batch = stage_.pool().next(0s, std::nullopt)) {
      if (batch->is_empty()) continue;
      note_gaps(*batch);
      keep_samples(*batch);
      // A wrong config can make a whole batch of zeros for each packet, which would take hours.
      if ((output_bytes_ += batch->size_bytes()) / 1024 >
          result_.matched_bytes + kBytesOfGrace / 1024)
        throw Error(Layer::config, "its batches are nearly empty", "");
    }
  }

  void note_gaps(const Batch& batch) {
    if (batch.follows_resync()) next_slot_.reset();
    for (std::size_t slot = 0; slot < batch.slots(); ++slot) {
      if (batch.present()[slot] == 0) continue;
      const std::uint64_t number = static_cast<std::uint64_t>(batch.id()) * batch.slots() + slot;
      const std::uint64_t skipped = number - next_slot_.value_or(number);
      if (skipped != 0 && result_.gap_count++ < kMostGapsKept)
        result_.gaps.push_back({batch.arrival().ns, skipped});
      next_slot_ = number + 1;
    }
  }

  void keep_samples(const Batch& batch) {
    std::vector<float>& samples = result_.samples;
    result_.is_complex = batch.is_complex();
    if (view_.kind == SampleView::Kind::picture && !view_.of_one_slot) {
      // The first whole frame, or else the fullest.
      if (batch.present_count() <= fullest_ || batch.size_bytes() > kMostPictureBytes) return;
      fullest_ = batch.present_count();
      samples.clear();
      return append_samples(batch, 0, batch.size_bytes(), samples);
    }
    const std::size_t wanted = view_.kind == SampleView::Kind::spectrum  ? kSpectrumValues
                               : view_.kind == SampleView::Kind::picture ? 1
                                                                         : 0;
    const std::size_t sources = BatchAccess::layout(batch).format.grid.cells;
    for (std::size_t slot = 0; slot < batch.slots() && samples.size() < wanted; slot += sources) {
      if (batch.present()[slot] != 0)
        append_samples(batch, slot * batch.slot_bytes(), batch.slot_bytes(), samples);
    }
  }

  SampleView view_;
  FlowTable flows_;
  Stage stage_;
  Trial result_;
  std::optional<std::uint64_t> next_slot_;
  std::uint64_t output_bytes_ = 0;
  std::size_t fullest_ = 0;
};

Trial run_trial(const std::string& config, const SampleView& view,
                const std::function<void(TrialRun&)>& feed) {
  try {
    TrialRun run(parse_config(config), view);
    feed(run);
    return run.finish();
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

}  // namespace

Trial try_config(const std::string& config, const SampleView& view, const KeptPackets& packets) {
  return run_trial(config, view, [&](TrialRun& run) {
    for (const KeptPacket* packet : packets) run.feed(packet->view);
  });
}

Trial try_config(const std::string& config, const SampleView& view, const std::string& capture) {
  return run_trial(config, view, [&](TrialRun& run) {
    const std::unique_ptr<RxEngine> packets = open_capture(capture);
    // The survey has already reported where a damaged capture ends.
    Diagnostics ignored;
    for (Received got; !got.ended && !interrupted() && !ignored.error();) {
      got = {};
      ignored.guard([&] { got = packets->receive({}, kNever); });
      for (const PacketView& packet : got.packets) run.feed(packet);
    }
  });
}

}  // namespace gpuwire::detail
