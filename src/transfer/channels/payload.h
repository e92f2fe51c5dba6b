#pragma once

#include "peer/socket.h"
#include "transfer/channels/staging.h"

namespace gpuwire::detail {

/// Memory on its way to or from a socket. GPU memory is staged. Host memory is used where it is,
/// unless its pieces are short. Calls may throw Error if a GPU fails.
class Payload {
 public:
  static constexpr std::size_t kMostEntries = 512;

  Payload(Resources& resources, StagingPool::Use use, const Socket& socket);

  /// `gpu` has the memory, if one does. False if this has to wait for a Staging.
  bool try_to_begin(std::optional<int> gpu, const Movement& movement);
  /// Fills in where the next bytes are, and returns how many entries it used. 0 is not yet.
  std::size_t offer(std::span<iovec, kMostEntries> entries);
  /// Call it after offer(), before the thread uses another Payload.
  void advance(std::size_t bytes);
  bool done();
  /// Gives up, and returns once nothing touches the memory.
  void abandon() noexcept;

 private:
  StagingPool& pool_;
  const StagingPool::Use use_;
  const std::uint64_t least_unpacked_bytes_;
  int gpu_ = 0;
  Staging* staging_ = nullptr;
  // For host memory.
  Movement movement_;
  bool is_offer_packed_ = false;
};

/// Moves a header, a list and a payload through a non-blocking socket.
class SocketIo {
 public:
  enum class State {
    done,
    blocked,  ///< Until the socket is ready.
    busy,     ///< Call again soon: it waits for a GPU, or has had its turn.
    broken,
  };

  void begin(Direction direction, iovec header, iovec list = {}, Payload* payload = nullptr) {
    direction_ = direction;
    heads_ = {header, list};
    payload_ = payload;
  }
  State run(Socket& socket);

 private:
  Direction direction_ = Direction::out;
  std::array<iovec, 2> heads_{};
  Payload* payload_ = nullptr;
};

}  // namespace gpuwire::detail
