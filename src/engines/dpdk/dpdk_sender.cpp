// The driver is given the queue's own memory where the stream can spare it for as long as the
// driver may take. Otherwise packets are copied into DPDK's buffers, on the GPU if they are there.

#include <cstring>
#include <thread>

#include "engines/dpdk/dpdk_link.h"
#include "memory/gpu_transfer.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kTimeToEmptyRing = 10ms;

class DpdkSender final : public TxEngine {
 public:
  DpdkSender(const DpdkLink& link, std::size_t queue, const DpdkLink::SendMemory& memory,
             std::mutex& turn)
      : link_(link),
        port_(link.port()),
        queue_(queue),
        turn_(turn),
        limit_(std::min(port_.capabilities().mtu, link.setup().longest - kFrameOverMtu)),
        gpu_(memory.gpu),
        loans_(memory.loans) {
    if (!gpu_) return;
    const GpuScope scope(gpu_);
    transfer_.emplace(*gpu_, 0);
  }

  Traits traits() const override {
    return {.device_header_bytes = gpu_ ? std::optional(kSentFromHost) : std::nullopt,
            .mac = port_.capabilities().mac,
            .schedules = link_.setup().schedules,
            .completion = loans_.empty() ? Completion::on_return : Completion::lazy};
  }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    packets = limit_.admit(packets, packets.size());
    const std::scoped_lock turn(turn_);
    std::size_t sent = 0;
    while (sent < packets.size()) {
      std::span frames = std::span(frames_).first(std::min(frames_.size(), packets.size() - sent));
      DpdkLoan* const loan = dispatch.may_keep ? &loans_[opened_ % loans_.size()] : nullptr;
      for (std::size_t i = 0; i < frames.size(); ++i) {
        const Packet& packet = packets[sent + i];
        const std::uint32_t copied = dispatch.headers != nullptr ? kSentFromHost
                                     : loan != nullptr           ? 0
                                                                 : packet.size;
        frames[i] = {.head_size = std::min(packet.size, copied), .size = packet.size};
        if (loan != nullptr)
          frames[i].body = const_cast<std::byte*>(packet.data) + frames[i].head_size;
      }
      if (!retry_until_sent(dispatch, [&] { return port_.take_frames(queue_, frames, loan); }))
        break;
      fill(frames, packets, sent, dispatch);
      const std::size_t before = sent;
      const bool is_all_sent = retry_until_sent(dispatch, [&] {
        const std::size_t taken = port_.send(queue_, frames);
        frames = frames.subspan(taken);
        sent += taken;
        return frames.empty();
      });
      if (loan != nullptr) {
        loan->packets = sent - before;
        ++opened_;
      }
      if (is_all_sent) continue;
      for (const DpdkFrame& frame : frames) port_.free({&frame.buffer, 1});
      break;
    }
    return sent;
  }

  Reaped reap(const Dispatch& /*dispatch*/, bool /*waits*/) override {
    Reaped reaped;
    for (; closed_ < opened_ && loans_[closed_ % loans_.size()].is_returned; ++closed_)
      reaped.count += loans_[closed_ % loans_.size()].packets;
    return reaped;
  }

  bool can_keep() const override { return opened_ - closed_ < loans_.size() / 2; }

  /// A receiver in the same stream stops next, and a driver does not say when its ring is empty.
  void close() override { std::this_thread::sleep_for(kTimeToEmptyRing); }

  void explain(Diagnostics& diagnostics) override { limit_.explain(link_.spec.name, diagnostics); }

 private:
  /// Tries until it succeeds, or the stream gives up.
  template <class Attempt>
  bool retry_until_sent(const Dispatch& dispatch, Attempt attempt) const {
    for (unsigned tries = 0; !attempt(); ++tries) {
      if (gives_up(dispatch)) return false;
      if (tries > 1000) std::this_thread::sleep_for(10us);
    }
    return true;
  }

  void fill(std::span<DpdkFrame> frames, std::span<const Packet> packets, std::size_t first,
            const Dispatch& dispatch) {
    const GpuScope scope(gpu_);
    const std::uint64_t ticks = dispatch.times_ns != nullptr ? port_.read_clock().value_or(0) : 0;
    const std::int64_t now_ns = ticks != 0 ? ns_since_1970() : 0;
    for (std::size_t index = first; DpdkFrame & frame : frames) {
      const Packet& packet = packets[index];
      std::memcpy(frame.head,
                  dispatch.headers != nullptr ? dispatch.headers + index * dispatch.header_stride
                                              : packet.data,
                  frame.head_size);
      if (frame.body != nullptr && !dispatch.may_keep) {
        transfer_->fetch(frame.body, {packet.data + frame.head_size, frame.size - frame.head_size},
                         link_.setup().tx[queue_].bodies.stride);
      }
      if (ticks != 0 && dispatch.times_ns[index] > now_ns) {
        frame.ticks = ticks + static_cast<std::uint64_t>(
                                  static_cast<double>(dispatch.times_ns[index] - now_ns) *
                                  link_.ticks_per_ns());
      }
      ++index;
    }
    if (transfer_) transfer_->finish_fetching();
  }

  const DpdkLink& link_;
  DpdkPort& port_;
  const std::size_t queue_;
  std::mutex& turn_;
  FrameLimit limit_;
  std::optional<int> gpu_;
  const std::span<DpdkLoan> loans_;  ///< A ring.
  std::uint64_t opened_ = 0;
  std::uint64_t closed_ = 0;
  std::optional<GpuTransfer> transfer_;
  std::array<DpdkFrame, DpdkPort::kMostAtOnce> frames_;
};

}  // namespace

std::unique_ptr<TxEngine> make_dpdk_sender(const DpdkLink& link, std::size_t queue,
                                           const DpdkLink::SendMemory& memory, std::mutex& turn) {
  return std::make_unique<DpdkSender>(link, queue, memory, turn);
}

}  // namespace gpuwire::detail
