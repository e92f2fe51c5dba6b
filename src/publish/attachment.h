#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "gpuwire/reader.h"
#include "publish/channel.h"
#include "reorder/batch_pool.h"

namespace gpuwire::detail {

/// Lets a reader in the publisher's own process use the pool itself, as CUDA requires. Returns the
/// id that finds it.
std::uint64_t list_published_pool(const std::shared_ptr<BatchPool>& pool);

/// A reader's end of its connection, which its batches share. For any thread.
class Attachment final : public BatchSource,
                         public ProcessStamp,
                         public std::enable_shared_from_this<Attachment> {
 public:
  /// Throws Error.
  Attachment(const std::string& name, const ReaderHello& hello, Duration wait_for_publisher);
  ~Attachment() override;

  const ReaderWelcome& welcome() const { return welcome_; }
  std::optional<Batch> next(Duration timeout, std::optional<CudaStream> stream) noexcept override;
  void wait(Duration timeout) noexcept override;
  bool ended() const override { return ended_ || is_inherited(); }
  std::optional<Error> error() const override;
  ReaderCounters counters() const;
  /// Takes no more batches, and gives back those that have not been handed out.
  void leave() noexcept;

 private:
  class HeldBatch;
  /// A batch that a CUDA stream may still be reading.
  struct PendingRelease {
    std::uint64_t serial;
    GpuEvent done;
  };

  void map_memory();
  void wait_for_message(TimePoint deadline);
  /// Need `reading_`.
  std::optional<Batch> take_message(std::optional<CudaStream> stream);
  bool is_detached();
  void end(std::optional<Error> error);
  void release(std::uint64_t serial, std::optional<CudaStream> stream) noexcept;
  void release_when_done(const std::stop_token& stop);
  template <class... Parts>
  void tell(ReaderMessageKind kind, const Parts&... parts);

  const std::string name_;
  const ReaderRole role_;
  const bool can_spin_;
  std::atomic<bool> is_busy_{false};  ///< The last wait was short.
  ReaderChannel channel_;
  ReaderWelcome welcome_;
  std::optional<SharedMemory> flags_;
  BatchStore::Traits traits_;
  std::shared_ptr<BatchPool> own_pool_;
  std::vector<ImportedBuffer> mappings_;
  std::array<std::byte*, kPoolMemories + 1> memories_{};
  std::optional<GpuStream> copies_;

  mutable std::mutex reading_;
  std::shared_ptr<const BatchLayout> layout_;
  ReaderCounters counters_;
  std::optional<Error> error_;
  bool has_asked_ = false;  ///< A monitor has, for the next batch.
  std::atomic<bool> ended_{false};
  std::uint64_t untaken_serial_ = 0;  ///< That of the first batch that has not been handed out.

  std::mutex telling_;
  std::mutex pending_mutex_;
  std::condition_variable_any has_pending_;
  std::deque<PendingRelease> pending_;
  std::jthread releaser_;
};

}  // namespace gpuwire::detail
