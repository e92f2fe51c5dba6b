#pragma once

#include <sys/uio.h>

#include "transfer/transport.h"

namespace gpuwire::detail {

/// The pieces of one chunk, whose offsets count from `base`.
struct PieceList {
  std::byte* base = nullptr;
  std::span<const Piece> pieces;
  const PieceList* next = nullptr;  ///< The next chunk's, in a chain.
};

/// One side of a chain's pieces, as a run of bytes.
class Cursor {
 public:
  Cursor() = default;
  Cursor(const PieceList& first, std::uint64_t Piece::* side) : rest_(first), side_(side) {
    skip_empty_lists();
  }

  bool empty() const { return rest_.pieces.empty(); }
  /// Up to `most` contiguous bytes.
  std::span<std::byte> take(std::uint64_t most) {
    const Piece& piece = rest_.pieces.front();
    const std::span run(rest_.base + piece.*side_ + offset_, std::min(most, piece.bytes - offset_));
    offset_ += run.size();
    if (offset_ == piece.bytes) {
      offset_ = 0;
      rest_.pieces = rest_.pieces.subspan(1);
      skip_empty_lists();
    }
    return run;
  }

 private:
  void skip_empty_lists() {
    while (empty() && rest_.next != nullptr) rest_ = *rest_.next;
  }

  PieceList rest_;
  std::uint64_t Piece::* side_ = nullptr;
  std::uint64_t offset_ = 0;
};

enum class Direction { out, in };

/// Memory on its way to or from a socket. Calls may throw Error if a GPU fails.
class Payload {
 public:
  /// GPU memory is staged; any other is used where it is.
  static std::unique_ptr<Payload> make(Resources& resources, const Region& region);
  virtual ~Payload() = default;

  /// `signal` is stored after the last incoming byte.
  virtual void begin(Direction direction, const Cursor& cursor, const SignalStore& signal) = 0;
  /// Fills in where the next bytes are, and returns how many entries it used. 0 is not yet.
  virtual std::size_t offer(std::span<iovec> entries) = 0;
  virtual void advance(std::size_t bytes) = 0;
  virtual bool done() = 0;
  /// Gives up, and returns once nothing touches the memory.
  virtual void abandon() noexcept {}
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
  /// With `has_more`, the kernel holds what is sent until the rest follows.
  State run(int socket, bool has_more = false);

 private:
  Direction direction_ = Direction::out;
  std::array<iovec, 2> heads_{};
  Payload* payload_ = nullptr;
};

/// What a chunk begins with. Its pieces follow, then a write's data. The target answers each in
/// turn with a TransferStatus, then a read's data; after a refusal it disconnects.
///
/// A `chained` chunk is followed by another header instead. The chain has the kind of its last
/// chunk, and that chunk's data and answer cover all of it. So a GPU can stage the blocks of many
/// registrations with one kernel.
struct ChunkHeader {
  enum Kind : std::uint32_t { read, write, write_and_signal, chained };
  static constexpr std::size_t kLongestChain = 128;

  RegionIdentity region;
  Kind kind;
  std::uint32_t pieces;
  Signal signal;
};

}  // namespace gpuwire::detail
