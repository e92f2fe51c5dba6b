#pragma once

// Takes the batches that a stage publishes, in any process. docs/sharing.md describes it.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "gpuwire/error.h"
#include "gpuwire/export.h"
#include "gpuwire/reorder.h"

namespace gpuwire {

namespace detail {
class Attachment;
}

/// Which of a stage's batches a Reader gets. By default it gets every one from now on.
struct ReaderOptions {
  /// Never holds the stream up: it gets the first batch that comes after each call of next().
  bool monitor = false;
  /// With either of these, it gets the batches that have any of that stretch of time, from the
  /// stage's history on. It never holds the stream up. A batch that has no time goes by its
  /// arrival.
  std::optional<std::chrono::sys_time<std::chrono::nanoseconds>> start{};
  std::optional<std::chrono::sys_time<std::chrono::nanoseconds>> end{};
  /// If set, it gets that much of the history, up to the newest batch, and then ends.
  std::optional<std::chrono::nanoseconds> last{};
  std::chrono::nanoseconds wait_for_publisher{};  ///< How long the name may take to appear.
  WarningHandler on_warning{};                    ///< Told if the history begins after `start`.
};

/// What a reader has had so far.
struct ReaderCounters {
  std::uint64_t batches = 0;  ///< Those that it has handed out.
  std::uint64_t skipped = 0;  ///< Batches that it was too slow for. Always 0 for a lossless reader.
  std::chrono::nanoseconds delay{};  ///< From the last batch's publication until it was handed out.
};

/// The batches of a published stage, with no copy. They must not be written to. Any thread may call
/// it. Its batches may outlive it, and it stays attached until the last of them has gone.
class GPUWIRE_API Reader {
 public:
  /// Attaches to a stage that the same user publishes under that name. Throws Error.
  explicit Reader(const std::string& name, const ReaderOptions& options = {});
  Reader(Reader&& other) noexcept = default;
  Reader& operator=(Reader&& other) noexcept;
  /// Gives back the batches that it has not handed out.
  ~Reader();

  /// As Reorder::batches(). The loop throws error() after the last batch.
  BatchRange batches();
  /// The same loop, with each buffer kept until `stream` has passed the batch's destruction.
  BatchRange batches(CudaStream stream);
  /// The next batch, complete in memory. Empty after `timeout`, or at once when ended(). With a
  /// CUDA stream, its buffer goes back once that has passed the point of its destruction.
  std::optional<Batch> next(std::chrono::nanoseconds timeout,
                            std::optional<CudaStream> stream = std::nullopt) noexcept;
  /// Waits until next() is worth calling, or for `timeout`, and takes nothing.
  void wait(std::chrono::nanoseconds timeout) noexcept;

  /// Whether no batch will follow.
  bool ended() const noexcept;
  /// Why it has ended, unless the stream or the stretch came to its end: the publisher failed or
  /// was killed, or has detached this reader.
  std::optional<Error> error() const;
  /// A snapshot of the reader's counters.
  ReaderCounters counters() const noexcept;

 private:
  std::shared_ptr<detail::Attachment> attachment_;
};

}  // namespace gpuwire
