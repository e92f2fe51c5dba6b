#include "transfer/transports/tcp/payload.h"

#include <sys/socket.h>

#include "memory/gpu.h"
#include "transfer/gpu_copy.h"

namespace gpuwire::detail {
namespace {

/// What one socket may move before the others get a turn.
constexpr std::size_t kTurnBytes = std::size_t{1} << 20;

class HostPayload : public Payload {
 public:
  void begin(Direction, const Cursor& cursor, const SignalStore& signal) override {
    cursor_ = cursor;
    signal_ = signal;
  }

  std::size_t offer(std::span<iovec> entries) override {
    Cursor ahead = cursor_;
    std::size_t count = 0;
    for (std::size_t room = kTurnBytes; room > 0 && count < entries.size() && !ahead.empty();) {
      const auto run = ahead.take(room);
      entries[count++] = {run.data(), run.size()};
      room -= run.size();
    }
    return count;
  }

  void advance(std::size_t bytes) override {
    while (bytes > 0) bytes -= cursor_.take(bytes).size();
  }

  bool done() override {
    if (!cursor_.empty()) return false;
    store(std::exchange(signal_, {}));
    return true;
  }

 private:
  Cursor cursor_;
  SignalStore signal_;
};

/// A ring of pinned slots: the GPU fills or empties some while the socket has another.
class StagedPayload : public Payload {
 public:
  StagedPayload(CompletionFlagPool& completion_flags, int gpu)
      : gpu_(gpu), memory_(kSlots * kSlotBytes, {MemoryKind::host_pinned, gpu, "staging"}) {
    for (std::size_t i = 0; i < kSlots; ++i) {
      slots_.push_back({memory_.data() + i * kSlotBytes,
                        GpuCopy(completion_flags, gpu, OtherMemory::pinned, kSpansPerSlot)});
    }
  }

  void begin(Direction direction, const Cursor& cursor, const SignalStore& signal) override {
    direction_ = direction;
    cursor_ = cursor;
    signal_ = signal;
    planned_ = flowed_ = 0;
    if (cursor.empty() && signal.word != nullptr) launch(slots_.front(), signal);
  }

  std::size_t offer(std::span<iovec> entries) override {
    while (!cursor_.empty() && planned_ - flowed_ < kSlots && slot(planned_).copy.done())
      plan(slot(planned_++));
    const Slot& next = slot(flowed_);
    if (flowed_ == planned_ || !next.copy.done()) return 0;
    entries[0] = {next.data + next.moved, next.bytes - next.moved};
    return 1;
  }

  void advance(std::size_t bytes) override {
    Slot& next = slot(flowed_);
    if (bytes == 0 || (next.moved += bytes) < next.bytes) return;
    ++flowed_;
    if (direction_ == Direction::in) launch(next, all_flowed() ? signal_ : SignalStore{});
  }

  bool done() override {
    return all_flowed() &&
           std::all_of(slots_.begin(), slots_.end(), [](Slot& each) { return each.copy.done(); });
  }

  void abandon() noexcept override {
    Diagnostics ignored;  // A GPU that has failed touches nothing.
    ignored.guard([this] { stream_.synchronize(); });
  }

 private:
  static constexpr std::size_t kSlots = 4;
  static constexpr std::size_t kSlotBytes = std::size_t{512} << 10;
  static constexpr std::size_t kSpansPerSlot = 4096;

  struct Slot {
    std::byte* data;
    GpuCopy copy;
    std::size_t bytes = 0;
    std::size_t moved = 0;  ///< By the socket.
  };

  Slot& slot(std::size_t turn) { return slots_[turn % kSlots]; }
  bool all_flowed() const { return cursor_.empty() && flowed_ == planned_; }

  void plan(Slot& next) {
    next.bytes = next.moved = 0;
    while (!cursor_.empty() && next.bytes < kSlotBytes && !next.copy.full()) {
      const auto run = cursor_.take(kSlotBytes - next.bytes);
      std::byte* const staged = next.data + next.bytes;
      next.copy.add(direction_ == Direction::out ? CopySpan{staged, run.data(), run.size()}
                                                 : CopySpan{run.data(), staged, run.size()});
      next.bytes += run.size();
    }
    if (direction_ == Direction::out) launch(next, {});
  }

  void launch(Slot& next, const SignalStore& signal) {
    cuda::set_device(gpu_);  // The thread is the engine's own.
    next.copy.launch(stream_.get(), signal);
  }

  const int gpu_;
  Buffer memory_;
  std::vector<Slot> slots_;
  GpuStream stream_;
  Direction direction_ = Direction::out;
  Cursor cursor_;
  SignalStore signal_;
  std::size_t planned_ = 0;
  std::size_t flowed_ = 0;
};

}  // namespace

std::unique_ptr<Payload> Payload::make(Resources& resources, const Region& region) {
  if (!region.on_gpu()) return std::make_unique<HostPayload>();
  const GpuScope scope(region.gpu);
  return std::make_unique<StagedPayload>(resources.completion_flags, region.gpu);
}

SocketIo::State SocketIo::run(int socket, bool has_more) {
  for (std::size_t total = 0;;) {
    std::array<iovec, 512> entries;
    std::size_t count = 0;
    for (const iovec& head : heads_) {
      if (head.iov_len != 0) entries[count++] = head;
    }
    if (count == 0 && (payload_ == nullptr || payload_->done())) return State::done;
    if (payload_ != nullptr) count += payload_->offer(std::span(entries).subspan(count));
    if (count == 0 || total >= kTurnBytes) return State::busy;

    msghdr message{.msg_iov = entries.data(), .msg_iovlen = count};
    const int flags = MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
    const ssize_t moved = direction_ == Direction::out ? sendmsg(socket, &message, flags)
                                                       : recvmsg(socket, &message, 0);
    if (moved <= 0) return moved < 0 && errno == EAGAIN ? State::blocked : State::broken;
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
