#pragma once

#include "stream/chunk_pool.h"
#include "stream/rx/stage_input.h"

namespace gpuwire::detail {

/// A stage's packets in chunks, for an engine that receives into the stream's memory or that needs
/// its own back at once. Several writers may fill them.
class ChunkInput final : public StageInput {
 public:
  ChunkInput(std::shared_ptr<ChunkPool> chunks, const PollerStatus& poller)
      : StageInput(poller), chunks_(std::move(chunks)), in_use_(chunks_->spec().chunks) {}

  const std::shared_ptr<ChunkPool>& chunks() const { return chunks_; }

  bool has_packets() const override { return current_ || !chunks_->filled().empty(); }

  /// The packets that feed() reads next.
  struct Unread {
    std::span<const std::int64_t> times_ns;  ///< Empty if there are none.
    std::size_t unstamped = 0;               ///< As in their chunk.
    TimePoint polled_at;
  };
  Unread peek() {
    if (!current_) current_ = chunks_->filled().try_pop();
    if (!current_) return {};
    const ChunkPool::Chunk& chunk = (*chunks_)[*current_];
    return {std::span(chunk.times_ns, chunk.count).subspan(next_),
            chunk.unstamped - std::min<std::size_t>(chunk.unstamped, next_), chunk.polled_at};
  }

  std::size_t feed(Stage& stage, std::optional<std::size_t> most) override {
    // A chunk in device memory may still be on its way there.
    if (peek().times_ns.empty() || chunks_->hold_of(*current_) != nullptr) return 0;
    const ChunkPool::Chunk& chunk = (*chunks_)[*current_];
    const std::size_t count =
        std::min(most.value_or(chunks_->spec().capacity), chunk.count - next_);
    stage.read(chunk.used().subspan(next_, count), {chunk.times_ns + next_});
    if ((next_ += count) == chunk.count) {
      in_use_[fed_++ % in_use_.size()] = *std::exchange(current_, std::nullopt);
      next_ = 0;
    }
    return count;
  }

  void close() override { chunks_->free().close(); }

 private:
  std::uint64_t fed() const override { return fed_; }
  std::size_t capacity() const override { return in_use_.size(); }
  bool has_room() const override { return chunks_->has_free(); }
  void release(std::uint64_t until) override {
    for (; released_ < until; ++released_) chunks_->recycle(in_use_[released_ % in_use_.size()]);
  }

  const std::shared_ptr<ChunkPool> chunks_;
  std::optional<std::uint32_t> current_;
  std::size_t next_ = 0;               ///< Its first packet that has not been read.
  std::vector<std::uint32_t> in_use_;  ///< The chunks that have been read, in a ring.
  std::uint64_t fed_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace gpuwire::detail
