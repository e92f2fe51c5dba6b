#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "gpuwire/remote_engine.h"

namespace gpuwire::nixl {

/// A request that has been posted, or that waits for a connection. Any thread may use it.
class Attempt {
 public:
  using Clock = std::chrono::steady_clock;
  using Post = std::function<BlockRequest(const RemoteEngine&)>;

  /// A stack may have taken its blocks back if a request began much later than it was asked for.
  static constexpr auto kLongestWait = std::chrono::seconds(5);

  explicit Attempt(BlockRequest posted) : request_(std::move(posted)) {}
  explicit Attempt(Post post) : post_(std::move(post)) {}

  TransferStatus wait(std::chrono::nanoseconds timeout = {});
  std::string reason();
  void cancel();
  // These do nothing unless it is waiting.
  void post(const RemoteEngine& remote);
  void fail(TransferStatus status, const std::string& cause);

 private:
  /// With the mutex held.
  bool is_waiting();

  std::mutex mutex_;
  Post post_;
  const Clock::time_point deadline_ = Clock::now() + kLongestWait;
  std::optional<BlockRequest> request_;
  // If it ends without having been posted.
  TransferStatus status_ = TransferStatus::peer_lost;
  std::string cause_ = "the peer could not be reached within 5 s";
};

/// Another agent. The first request connects to it, and so does the first after a failure. No
/// request is ever posted twice. Any thread may use it.
class Peer {
 public:
  Peer(TransferEngine& engine, std::string descriptor)
      : engine_(engine), descriptor_(std::move(descriptor)) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { close(); }

  void add_memory(std::uint64_t id, std::string descriptor);
  void forget_memory(std::uint64_t id);

  /// Empty unless it is connected.
  std::optional<RemoteEngine> find_connection();
  /// Posts it once there is a connection, even if nobody polls.
  std::shared_ptr<Attempt> post_later(Attempt::Post post);
  /// Cancels its requests, and refuses later ones.
  void close();

 private:
  void connect_while_needed();

  TransferEngine& engine_;
  const std::string descriptor_;
  std::mutex mutex_;
  std::condition_variable closed_;
  std::multimap<std::uint64_t, std::string> memories_;
  std::optional<RemoteEngine> remote_;
  std::deque<std::shared_ptr<Attempt>> waiting_;
  std::chrono::milliseconds back_off_{0};
  Attempt::Clock::time_point next_try_;
  bool is_connecting_ = false;
  bool is_closed_ = false;
  std::jthread connector_;
};

inline std::span<const std::byte> from_blob(std::string_view blob) {
  return std::as_bytes(std::span(blob));
}

inline std::string to_blob(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace gpuwire::nixl
