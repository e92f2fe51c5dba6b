#pragma once
// Requests that span many registrations on both sides, as a paged KV cache needs.
// TransferEngine::connect() gives a RemoteEngine, whose requests do not wait for the peer. Only one
// that has a `stream` waits, when it is the first to use a pair of registrations or the longest
// yet.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpuwire/export.h"
#include "gpuwire/transfer.h"

namespace gpuwire {

namespace detail {
class RemoteState;
}  // namespace detail

/// `count` blocks of `bytes` each, within one registration.
struct Blocks {
  std::uint64_t registration = 0;  ///< Registration::id(), or RemoteRegistration::id.
  std::uint64_t offset = 0;        ///< Of the first block.
  std::uint64_t bytes = 0;
  std::uint64_t count = 1;
  std::uint64_t stride = 0;  ///< From one block's start to the next's. 0 means `bytes`.
};

/// One side's blocks, numbered from 0, so that a request can name them by index. It never changes,
/// so any thread may use it.
class GPUWIRE_API BlockList {
 public:
  /// Throws Error if an offset or the number of blocks does not fit 64 bits.
  explicit BlockList(std::span<const Blocks> blocks);

  /// The number of blocks.
  std::uint64_t size() const noexcept { return starts_.back(); }

 private:
  friend class detail::GroupList;

  std::vector<Blocks> runs_;
  std::vector<std::uint64_t> starts_{0};  ///< The index of each run's first block, then size().
};

/// Some blocks of a list, for one call. It owns neither member.
struct BlockSelection {
  const BlockList& list;
  std::span<const std::uint64_t> indices;
};

/// Both kinds of request take the same options.
using BlockRequestOptions = RequestOptions;

/// What a peer's descriptor says of one of its registrations. The members are as in Registration.
struct RemoteRegistration {
  std::uint64_t id = 0;
  std::uint64_t size = 0;
  MemoryKind kind = MemoryKind::host;
  bool read_only = false;
  std::string name{};
};

/// A request that has been posted. One thread at a time may use it.
class GPUWIRE_API BlockRequest {
 public:
  BlockRequest(BlockRequest&& other) noexcept;
  BlockRequest& operator=(BlockRequest&& other) noexcept;
  /// Does not wait. The request goes on to its end, and Registration::deregister() waits for it.
  ~BlockRequest();

  /// Returns the status without waiting. Once that is not `pending`, nothing touches the local
  /// blocks.
  TransferStatus poll() const noexcept;
  /// Waits for the end, and returns `pending` if `timeout` passes first.
  TransferStatus wait(
      std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) const noexcept;
  /// Returns at once. What has not started is left out, and so is the notification. The request
  /// stays pending until what is under way has ended, and is then `cancelled`, or `done`.
  void cancel() noexcept;
  /// TransferEngine::event_fd(), which also tells of this request's end if it has already begun.
  /// Throws Error.
  int event_fd();

  /// The transport of its first block, once it is done.
  std::string transport() const;
  /// Once it is done, as Session::reason(). After a refusal or a failure, the cause.
  std::string reason() const;

 private:
  friend class RemoteEngine;
  BlockRequest(std::shared_ptr<detail::RemoteState> remote, detail::Operation* operation)
      : remote_(std::move(remote)), operation_(operation) {}

  std::shared_ptr<detail::RemoteState> remote_;
  detail::Operation* operation_;  ///< Lent by `remote_`. Null in a forked child.
};

/// A connection to another engine, and what is known of its registrations. Copies share it, and it
/// closes with the last of them and of their requests, once all that was posted has ended. Any
/// thread may use it.
class GPUWIRE_API RemoteEngine {
 public:
  /// The most bytes of a notification.
  static constexpr std::size_t kLongestNotification = Notification::kLongest;

  /// The peer's TransferEngine::name().
  const std::string& name() const noexcept;
  /// The peer's registrations, in the order in which it made them or add() was told of them.
  std::vector<RemoteRegistration> registrations() const;
  /// Learns of one more registration from its descriptor(), or of the whole present set from its
  /// engine's. Returns those that the descriptor lists. Throws Error.
  std::vector<RemoteRegistration> add(std::span<const std::byte> descriptor);

  /// Selects all of the peer's tensor of that name. Throws Error.
  Selection select(std::string_view name) const;
  /// Selects all of the peer's tensor with that RemoteRegistration::id. Throws Error.
  Selection select(std::uint64_t registration) const;

  /// Copies each local selection to the remote one at the same place in the list. The two have the
  /// same shape and type.
  [[nodiscard]] BlockRequest write(std::span<const Selection> local,
                                   std::span<const Selection> remote,
                                   const RequestOptions& options = {}) const;
  /// Copies each remote selection to the local one at the same place in the list. If a destination
  /// names an element twice, either value may land.
  [[nodiscard]] BlockRequest read(std::span<const Selection> local,
                                  std::span<const Selection> remote,
                                  const RequestOptions& options = {}) const;
  /// Writes a single selection.
  [[nodiscard]] BlockRequest write(const Selection& local, const Selection& remote,
                                   const RequestOptions& options = {}) const {
    return write(std::span(&local, 1), std::span(&remote, 1), options);
  }
  /// Reads a single selection.
  [[nodiscard]] BlockRequest read(const Selection& local, const Selection& remote,
                                  const RequestOptions& options = {}) const {
    return read(std::span(&local, 1), std::span(&remote, 1), options);
  }
  /// Copies each local block to the remote block at the same place in the list. The two entries of
  /// a pair have the same `bytes` and `count`. The arguments are not kept. A request has up to
  /// Session::kMostPieces blocks, which land in no particular order.
  [[nodiscard]] BlockRequest write(std::span<const Blocks> local, std::span<const Blocks> remote,
                                   const RequestOptions& options = {}) const;
  /// Copies each remote block to the local block at the same place in the list.
  [[nodiscard]] BlockRequest read(std::span<const Blocks> local, std::span<const Blocks> remote,
                                  const RequestOptions& options = {}) const;
  /// Copies each chosen local block to the remote block at the same place among the indices.
  [[nodiscard]] BlockRequest write(const BlockSelection& local, const BlockSelection& remote,
                                   const RequestOptions& options = {}) const;
  /// Copies each chosen remote block to the local block at the same place among the indices.
  [[nodiscard]] BlockRequest read(const BlockSelection& local, const BlockSelection& remote,
                                  const RequestOptions& options = {}) const;
  /// Sends a notification with no data.
  BlockRequest notify(std::string_view text) const;

  /// Returns `done` while the connection is usable. It never reconnects, so call connect() again.
  TransferStatus status() const noexcept;
  /// Waits until every request that has been posted has ended, even those that were dropped.
  /// Returns false if `timeout` passes first.
  bool wait_all(std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) const noexcept;
  /// Ends the connection and its requests, as `cancelled`, even if the peer is frozen.
  /// Notifications that were queued go to the peer first. Returns once no request touches local
  /// memory.
  void close() noexcept;

 private:
  friend class TransferEngine;
  explicit RemoteEngine(std::shared_ptr<detail::RemoteState> state) : state_(std::move(state)) {}

  template <class Side>
  BlockRequest post(bool is_write, const Side& local, const Side& remote,
                    const RequestOptions& options) const;

  std::shared_ptr<detail::RemoteState> state_;
};

}  // namespace gpuwire
