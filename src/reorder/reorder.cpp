#include "gpuwire/reorder.h"

#include "config/defaults.h"
#include "config/validate.h"
#include "reorder/stage.h"

namespace gpuwire {
namespace {

std::unique_ptr<detail::Stage> make_manual_stage(ReorderConfig config,
                                                 const MemoryRegionConfig& output,
                                                 MemoryKind source) {
  detail::fill_stage_defaults(config, output.num_bufs);
  const std::vector<std::string> warnings = detail::validate_manual_stage(config, output, source);
  if (config.reorder_engine == ReorderEngine::hw) {
    throw Error(Layer::build, "reorder_engine: hw is not supported without a stream's engine",
                "Use sw.");
  }
  if (detail::is_published(config))
    throw Error(Layer::config, "only a Stream's stage can publish or keep a history",
                "Remove those keys.");
  detail::StageSpec spec{.config = config,
                         .output = {output.kind, output.affinity, "the output region"},
                         .buffers = output.num_bufs,
                         .buffer_bytes = output.buf_size,
                         .cycle_buffers = output.num_bufs,
                         .packets_on_device = source == MemoryKind::device,
                         .packets_on_host = source != MemoryKind::device,
                         .has_clock = false};
  spec.config.reorder_type = detail::choose_backend(config.reorder_type, source, output.kind);
  if (spec.config.reorder_type == ReorderType::gpu) {
    if (!detail::needs_gpu(source)) {
      throw Error(Layer::config, "a GPU stage cannot read packets in unpinned host memory",
                  "Put them in device or host_pinned memory, or use ReorderType::cpu.");
    }
    spec.output.pin_for = 0;
  }
  auto stage = std::make_unique<detail::Stage>(spec, nullptr);
  for (const std::string& warning : warnings) stage->diagnostics().warn(warning);
  return stage;
}

}  // namespace

void BatchRange::advance() {
  if (stage_ != nullptr && stage_->has_lost_feeder()) throw detail::inherited_error();
  batch_.reset();
  while (!batch_ && !source_->ended() && !source_->error())
    batch_ = source_->next(std::chrono::seconds(1), stream_);
  if (batch_) return;
  std::optional<Error> error = stage_ != nullptr ? stage_->diagnostics().error() : std::nullopt;
  if (!error) error = source_->error();
  if (error) throw Error(*error);
}

Reorder::Reorder(std::unique_ptr<detail::Stage> stage) : stage_(std::move(stage)) {}

Reorder::~Reorder() = default;

std::optional<Batch> Reorder::next(std::chrono::nanoseconds timeout) noexcept {
  if (stage_->has_lost_feeder()) return std::nullopt;
  return stage_->output().next(timeout, std::nullopt);
}

std::optional<Batch> Reorder::next(std::chrono::nanoseconds timeout, CudaStream stream) noexcept {
  if (stage_->has_lost_feeder()) return std::nullopt;
  return stage_->output().next(timeout, stream);
}

bool Reorder::ended() const noexcept {
  return stage_->has_lost_feeder() || stage_->output().ended();
}

BatchRange Reorder::batches() {
  return {stage_->output(), stage_.get(), std::nullopt};
}

BatchRange Reorder::batches(CudaStream stream) {
  return {stage_->output(), stage_.get(), stream};
}

void Reorder::wait(std::chrono::nanoseconds timeout) noexcept {
  if (!stage_->has_lost_feeder()) stage_->output().wait(timeout);
}

const std::string& Reorder::published_name() const noexcept {
  return stage_->published_name();
}

ReorderCounters Reorder::counters() const noexcept {
  return stage_->counters();
}

SlotCounters Reorder::slot_counters() const noexcept {
  return stage_->slot_counters();
}

std::vector<SourceCounters> Reorder::sources() const {
  return stage_->sources().counters();
}

std::optional<StreamEvent> Reorder::next_event(std::chrono::nanoseconds timeout) noexcept {
  if (stage_->has_lost_feeder()) return std::nullopt;
  return stage_->events().pop(detail::deadline_after(timeout));
}

const std::string& Reorder::name() const noexcept {
  return stage_->spec().config.name;
}

std::string_view Reorder::backend() const noexcept {
  return stage_->spec().config.reorder_type == ReorderType::gpu ? "gpu" : "cpu";
}

ManualReorder::ManualReorder(const ReorderConfig& config, const MemoryRegionConfig& output,
                             MemoryKind source)
    : Reorder(make_manual_stage(config, output, source)) {}

std::uint64_t ManualReorder::push(std::span<const Packet> packets) {
  return stage().push(packets, {}, {.all = detail::ns_since_1970()});
}

std::uint64_t ManualReorder::completed() {
  return stage().completed();
}

void ManualReorder::drain() {
  stage().drain();
}

void ManualReorder::finish() {
  stage().finish();
  stage().close();
}

std::vector<std::string> ManualReorder::warnings() const {
  return stage().diagnostics().warnings();
}

}  // namespace gpuwire
