#pragma once

#include <memory>
#include <vector>

#include "gpuwire/reorder.h"
#include "reorder/stage.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {

/// A stream's reorder stage: pushes a writer's chunks into it, and frees them once it has read
/// them.
class StageFeeder final : public Reorder {
 public:
  StageFeeder(const StageSpec& spec, std::shared_ptr<ChunkPool> chunks, Diagnostics& diagnostics);
  StageFeeder(const StageFeeder&) = delete;
  StageFeeder& operator=(const StageFeeder&) = delete;
  ~StageFeeder();

  /// Does what can be done now, and returns when to call again at the latest. Timeouts are judged
  /// as of `caught_up`, before which all packets have reached the writer.
  TimePoint service(TimePoint caught_up);
  bool has_chunk() const { return !chunks_->filled().empty(); }
  /// After the last chunk has come: takes the rest, and ends the batches whatever happens.
  void finish(Diagnostics& diagnostics);

  using Reorder::stage;
  const std::shared_ptr<ChunkPool>& chunks() const { return chunks_; }

 private:
  std::shared_ptr<ChunkPool> chunks_;
  std::optional<std::uint32_t> arriving_;  ///< Still on its way to the GPU.
  std::vector<std::uint32_t> in_use_;      ///< By push number, in a ring.
  std::uint64_t pushed_ = 0;
  std::uint64_t freed_ = 0;
};

}  // namespace gpuwire::detail
