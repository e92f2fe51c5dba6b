#include "transfer/transports/cuda_ipc/shared_buffer.h"

#include <fmt/core.h>

#include "base/diagnostics.h"
#include "memory/gpu.h"
#include "transfer/transports/tcp/initiator.h"
#include "transfer/transports/tcp/tcp.h"

namespace gpuwire::detail {
namespace {

// Both sides cut a chunk into slots by these, so they are part of the protocol.
constexpr std::size_t kRingSlots = 2;
constexpr std::size_t kRingSlotBytes = std::size_t{4} << 20;
constexpr std::size_t kRingSlotSpans = 4096;

enum class Side : std::uint8_t { initiator, target };

/// One channel's buffer, with a ring of slots for each side to fill.
class SharedBuffer {
 public:
  /// Counts of slots since the channel began.
  struct Progress {
    alignas(64) std::uint64_t filled;
    alignas(64) std::uint64_t emptied;
  };

  /// Makes one on the current GPU.
  explicit SharedBuffer(int gpu)
      : host_memory_(sizeof(Header), std::nullopt),
        own_(2 * kRingSlots * kRingSlotBytes, {MemoryKind::device, gpu, "a shared buffer"}),
        data_(own_.data()) {
    header().handle = cuda::export_ipc(data_);
  }

  /// Maps the peer's for the current GPU.
  explicit SharedBuffer(const SharedMemory::Name& name)
      : host_memory_(name, 0, sizeof(Header), std::nullopt),
        peers_(own_on_current_gpu(cuda::open_ipc(header().handle), cuda::close_ipc)),
        data_(static_cast<std::byte*>(peers_.get())) {}

  const SharedMemory::Name& name() const { return host_memory_.name(); }
  Progress& progress(Side filler) const { return header().rings[static_cast<int>(filler)]; }
  std::byte* slot(Side filler, std::uint64_t turn) const {
    return data_ + (static_cast<int>(filler) * kRingSlots + turn % kRingSlots) * kRingSlotBytes;
  }

 private:
  struct Header {
    cuda::IpcHandle handle;
    std::array<Progress, 2> rings;
  };

  Header& header() const { return *reinterpret_cast<Header*>(host_memory_.data()); }

  SharedMemory host_memory_;
  Buffer own_;
  GpuResource peers_;
  std::byte* data_;
};

/// It gives the socket nothing. The data moves while the channel asks whether it is done.
class SharedBufferPayload : public Payload {
 public:
  SharedBufferPayload(CompletionFlagPool& completion_flags, std::shared_ptr<SharedBuffer> buffer,
                      Side side, int gpu, OtherMemory memory)
      : buffer_(std::move(buffer)), side_(side), gpu_(gpu) {
    while (copies_.size() < kRingSlots)
      copies_.emplace_back(completion_flags, gpu, memory, kRingSlotSpans);
  }

  void begin(Direction direction, const Cursor& cursor, const SignalStore& signal) override {
    fills_ = direction == Direction::out;
    cursor_ = cursor;
    signal_ = signal;
  }

  std::size_t offer(std::span<iovec> /*entries*/) override { return 0; }
  void advance(std::size_t /*bytes*/) override {}

  bool done() override {
    const Side other = side_ == Side::target ? Side::initiator : Side::target;
    const Side filler = fills_ ? side_ : other;
    SharedBuffer::Progress& shared = buffer_->progress(filler);
    const std::atomic_ref ours(fills_ ? shared.filled : shared.emptied);
    const std::atomic_ref theirs(fills_ ? shared.emptied : shared.filled);
    auto& [started, ended] = fills_ ? filling_ : emptying_;

    // Each side's release, after its kernel has ended, pairs with the other's acquire.
    while (ended != started && copy_of(ended).done())
      ours.store(++ended, std::memory_order_release);
    const std::uint64_t ready = theirs.load(std::memory_order_acquire) + (fills_ ? kRingSlots : 0);
    for (; !cursor_.empty() && started < std::min(ready, ended + kRingSlots); ++started)
      start(copy_of(started), buffer_->slot(filler, started));
    if (!cursor_.empty() || ended != started) return false;
    if (signal_.word != nullptr) launch(copies_.front(), std::exchange(signal_, {}));
    return copies_.front().done();
  }

  void abandon() noexcept override {
    Diagnostics ignored;  // A GPU that has failed touches nothing.
    ignored.guard([this] { stream_.synchronize(); });
  }

 private:
  /// The slots whose copies this side has launched, and those that it has seen end.
  struct Turns {
    std::uint64_t started = 0;
    std::uint64_t ended = 0;
  };

  GpuCopy& copy_of(std::uint64_t turn) { return copies_[turn % kRingSlots]; }

  void start(GpuCopy& copy, std::byte* slot) {
    for (std::size_t spans = 0, used = 0;
         !cursor_.empty() && used < kRingSlotBytes && spans < kRingSlotSpans; ++spans) {
      const auto run = cursor_.take(kRingSlotBytes - used);
      copy.add(fills_ ? CopySpan{slot + used, run.data(), run.size()}
                      : CopySpan{run.data(), slot + used, run.size()});
      used += run.size();
    }
    launch(copy, {});
  }

  void launch(GpuCopy& copy, const SignalStore& signal) {
    cuda::set_device(gpu_);  // The thread is the engine's own.
    copy.launch(stream_.get(), signal);
  }

  const std::shared_ptr<SharedBuffer> buffer_;
  const Side side_;
  const int gpu_;
  std::vector<GpuCopy> copies_;
  GpuStream stream_;
  bool fills_ = false;
  Cursor cursor_;
  SignalStore signal_;
  Turns filling_;
  Turns emptying_;
};

using NameWords = std::array<std::uint64_t, 2>;

}  // namespace

std::unique_ptr<Route> open_shared_buffer_route(Resources& resources, const SessionSetup& opening,
                                                int gpu, OtherMemory local) {
  const auto make_payloads = [&](const Handshake::Words& answer) {
    const GpuScope scope(gpu);
    const auto buffer = std::make_shared<SharedBuffer>(
        std::bit_cast<SharedMemory::Name>(NameWords{answer[0], answer[1]}));
    const auto make = [&] {
      return std::make_shared<SharedBufferPayload>(resources.completion_flags, buffer,
                                                   Side::initiator, gpu, local);
    };
    return ChannelPayloads{make(), make()};
  };
  return open_channels(
      resources, opening,
      fmt::format("shared buffer {} {} {}", gpu, static_cast<int>(local), opening.remote.gpu),
      make_payloads);
}

std::unique_ptr<Transport> make_shared_buffer_target(Resources& resources) {
  return make_channel_target(resources, [&resources](const Region& like, Handshake::Words& answer) {
    if (!like.on_gpu()) Reader::refuse();
    const auto buffer = std::make_shared<SharedBuffer>(like.gpu);
    std::ranges::copy(std::bit_cast<NameWords>(buffer->name()), answer.begin());
    return std::make_unique<SharedBufferPayload>(resources.completion_flags, buffer, Side::target,
                                                 like.gpu, OtherMemory::device);
  });
}

}  // namespace gpuwire::detail
