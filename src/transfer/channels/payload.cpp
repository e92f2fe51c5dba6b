#include "transfer/channels/payload.h"

namespace gpuwire::detail {
namespace {

/// What one socket may move before the others get a turn.
constexpr std::size_t kTurnBytes = std::size_t{1} << 20;

SocketIo::State state_after_failure() {
  return errno == EAGAIN ? SocketIo::State::blocked : SocketIo::State::broken;
}

}  // namespace

// With TLS, each entry is a record of its own.
Payload::Payload(Resources& resources, StagingPool::Use use, const Socket& socket)
    : pool_(*resources.staging),
      use_(use),
      least_unpacked_bytes_(socket.is_encrypted() ? 8192 : kTurnBytes / kMostEntries) {}

bool Payload::try_to_begin(std::optional<int> gpu, const Movement& movement) {
  movement_ = gpu ? Movement{} : movement;
  if (!gpu) return true;
  gpu_ = *gpu;
  staging_ = pool_.try_to_take(use_, gpu_);
  if (staging_ != nullptr) staging_->begin(movement);
  return staging_ != nullptr;
}

std::size_t Payload::offer(std::span<iovec, kMostEntries> entries) {
  if (staging_ != nullptr) return (entries[0] = staging_->offer()).iov_len != 0 ? 1 : 0;
  is_offer_packed_ = false;
  if (movement_.buffer != nullptr) return 0;
  std::size_t count = 0;
  Cursor ahead = movement_.cursor;
  for (std::size_t room = kTurnBytes; room != 0 && !ahead.empty();) {
    Group group = ahead.take(room);
    group.pack_remote(0);
    const bool is_last_of_few = ahead.empty() && group.count <= 2;
    if (group.count > entries.size() - count ||
        (group.mean_piece_bytes() < least_unpacked_bytes_ && !is_last_of_few))
      break;
    group.for_each_piece([&](const Piece& piece) {
      entries[count++] = {group.local_data + piece.local_offset, piece.bytes};
    });
    room -= group.bytes;
  }
  if (count != 0 || movement_.cursor.empty()) return count;

  is_offer_packed_ = true;
  const std::span<std::byte> room = WorkerPool::scratch();
  entries[0] = {room.data(), std::min(room.size(), movement_.cursor.bytes())};
  if (movement_.direction == Direction::out)
    pack_on_host(movement_.cursor.front(room.size()), room.data(), Direction::out);
  return 1;
}

void Payload::advance(std::size_t bytes) {
  if (staging_ != nullptr) return staging_->advance(bytes);
  const Cursor moved = movement_.cursor.split(bytes);
  if (is_offer_packed_ && movement_.direction == Direction::in)
    pack_on_host(moved, WorkerPool::scratch().data(), Direction::in);
}

bool Payload::done() {
  if (staging_ != nullptr) {
    if (!staging_->done()) return false;
    pool_.give_back(use_, gpu_, *std::exchange(staging_, nullptr));
  }
  if (movement_.buffer != nullptr)
    pack_on_host(std::exchange(movement_.cursor, {}), movement_.buffer, movement_.direction);
  if (!movement_.cursor.empty()) return false;
  store(std::exchange(movement_.signal, {}));
  return true;
}

void Payload::abandon() noexcept {
  if (staging_ == nullptr) return;
  staging_->abandon();
  pool_.give_back(use_, gpu_, *std::exchange(staging_, nullptr));
}

SocketIo::State SocketIo::run(Socket& socket) {
  const bool sends = direction_ == Direction::out;
  for (std::size_t total = 0;;) {
    if (sends && !socket.flush()) return state_after_failure();
    std::array<iovec, 2 + Payload::kMostEntries> entries;
    std::size_t count = 0;
    for (const iovec& head : heads_) {
      if (head.iov_len != 0) entries[count++] = head;
    }
    if (count == 0 && (payload_ == nullptr || payload_->done())) return State::done;
    if (total >= kTurnBytes) return State::busy;
    if (payload_ != nullptr)
      count += payload_->offer(std::span(entries).subspan(count).first<Payload::kMostEntries>());
    if (count == 0) return State::busy;

    const std::span used = std::span(entries).first(count);
    const ssize_t moved = sends ? socket.send(used) : socket.receive(used);
    if (moved <= 0) return moved < 0 ? state_after_failure() : State::broken;
    total += moved;
    auto left = static_cast<std::size_t>(moved);
    for (iovec& head : heads_) {
      const std::size_t taken = std::min(left, head.iov_len);
      head = {static_cast<std::byte*>(head.iov_base) + taken, head.iov_len - taken};
      left -= taken;
    }
    if (payload_ != nullptr) payload_->advance(left);
  }
}

}  // namespace gpuwire::detail
