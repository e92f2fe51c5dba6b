#pragma once

#include "reorder/batch_store.h"

namespace gpuwire::detail {

/// For each of a pool's buffers, a copy in which each source's samples follow the last ones of the
/// batch before. One thread at a time fills them, in the order of the batches.
class Overlap {
 public:
  /// `batch_bytes` is the most that a batch has. The last of the buffers stays zeros.
  Overlap(std::uint32_t samples, const StreamFormat& format, std::size_t batch_bytes,
          std::size_t buffers, const Placement& placement);

  const Buffer& memory() const { return copies_; }
  std::byte* data(std::uint32_t buffer) const { return copies_.data() + buffer * stride_; }
  std::vector<std::size_t> shape_of(const BatchLayout& layout) const;

  /// Copies on `stream`, or without one by the CPU. `is_whole` says that no slot is absent. Returns
  /// whether all the samples from before the batch are real.
  bool fill(std::uint32_t buffer, const std::byte* batch, const BatchLayout& layout,
            const BatchHeader& header, bool is_whole, std::optional<CudaStream> stream);

 private:
  std::size_t samples_;
  std::size_t tail_bytes_;  ///< Room for the samples of all sources.
  std::size_t stride_;
  Buffer copies_;
  Buffer tail_;  ///< The end of the last copy, whose own buffer may be in other hands by now.
  std::optional<GpuEvent> tail_filled_;
  std::optional<std::int64_t> last_id_;
  std::size_t real_samples_ = 0;  ///< In a row, up to the end of the last batch.
};

}  // namespace gpuwire::detail
