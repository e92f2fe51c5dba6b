#include <cstring>

#include "base/files.h"
#include "engines/af_xdp/socket.h"
#include "engines/common/slot_engine.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kScratchBytes = std::size_t{1} << 20;

/// Its slots are the frames of the whole link.
class XdpReceiver final : public SlotEngine {
 public:
  XdpReceiver(std::span<const std::unique_ptr<XdpSocket>> sockets,
              const std::shared_ptr<Buffer>& memory, std::optional<int> pinned_for)
      : SlotEngine(memory->size() / XdpSocket::kFrameBytes),
        sockets_(sockets),
        memory_(memory),
        pinned_for_(pinned_for),
        scratch_(kScratchBytes, {.prefault = false}) {
    for (const auto& socket : sockets) {
      watched_.push_back({socket->fd, POLLIN, 0});
      owners_.resize(first_slot(*socket) + socket->spec.frames.size() / XdpSocket::kFrameBytes,
                     socket.get());
    }
  }

  /// All the buffers that it lends may come from one socket.
  Traits traits() const override {
    return {.lending = {memory_, pinned_for_, sockets_[0]->spec.receiving / 2}};
  }

  Received receive(const ReceiveSpace& receive_space, TimePoint deadline) override {
    release();
    space_ = receive_space.space;
    stride_ = receive_space.stride;
    spare_ = scratch_.as<std::byte>();
    for (;;) {
      bool drained = true;
      for (std::size_t i = 0; i < sockets_.size(); ++i)
        drained &= read(*sockets_[(turn_ + i) % sockets_.size()]);
      ++turn_;
      if (!views_.empty() || deadline == kAtOnce || Clock::now() >= deadline)
        return {views_, drained};
      const timespec left = time_left(deadline);
      ppoll(watched_.data(), watched_.size(), &left, nullptr);
      for (const pollfd& socket : watched_) {
        if (socket.revents == 0 || (socket.revents & POLLIN) != 0) continue;
        throw Error(Layer::device, sockets_[0]->spec.device + " has gone", "Start again.");
      }
    }
  }

  std::uint64_t kernel_drops() override {
    std::uint64_t drops = 0;
    for (const auto& socket : sockets_) {
      const xdp_statistics counts = socket->statistics();
      drops += counts.rx_dropped + counts.rx_ring_full;
    }
    // Without a copy, it is the NIC that drops a packet for which there is no frame.
    if (!is_zero_copy_) return drops;
    return drops +
           missed_.get([&] { return std::max(read_missed(), missed_before_) - missed_before_; });
  }

  void interrupt() override { missed_.end(); }

  void explain(Diagnostics& diagnostics) override {
    const auto ran_dry = [](auto& each) {
      return each->statistics().rx_fill_ring_empty_descs != 0;
    };
    if (!is_zero_copy_ || std::none_of(sockets_.begin(), sockets_.end(), ran_dry)) return;
    diagnostics.warn(fmt::format(
        "{} ran out of AF_XDP frames. Not every driver counts the packets that it then drops; see "
        "ethtool -S, and raise the region's num_bufs",
        sockets_[0]->spec.device));
  }

 private:
  std::uint64_t read_missed() const {
    return number_in(Path("/sys/class/net") / sockets_[0]->spec.device /
                     "statistics/rx_missed_errors")
        .value_or(0);
  }

  std::uint32_t first_slot(const XdpSocket& socket) const {
    return (socket.spec.frames.data() - memory_->data()) / XdpSocket::kFrameBytes;
  }

  /// Returns whether it has taken all that was waiting.
  bool read(XdpSocket& socket) {
    std::uint32_t first = 0;
    const std::uint32_t waiting =
        xsk_ring_cons__peek(&socket.arrived, socket.spec.receiving, &first);
    std::uint32_t taken = 0;
    while (taken < waiting && views_.size() < kViewsAtOnce) {
      std::uint32_t parts = 0;
      std::uint32_t size = 0;
      bool continues = true;
      for (; continues && taken + parts < waiting; ++parts) {
        const xdp_desc& part = *xsk_ring_cons__rx_desc(&socket.arrived, first + taken + parts);
        size += part.len;
        continues = (part.options & XdpSocket::kContinues) != 0;
      }
      if (continues || !add_view(socket, first + taken, parts, size)) break;
      taken += parts;
    }
    xsk_ring_cons__cancel(&socket.arrived, waiting - taken);
    if (taken != 0) xsk_ring_cons__release(&socket.arrived, taken);
    if (waiting == 0 && xsk_ring_prod__needs_wakeup(&socket.fill) != 0)
      recvfrom(socket.fd, nullptr, 0, MSG_DONTWAIT, nullptr, nullptr);
    // The ring's view of the kernel's side is renewed only when it looks empty.
    return waiting == 0 || (taken == waiting && xsk_cons_nb_avail(&socket.arrived, 1) == 0);
  }

  /// Joins a packet that spans several frames. It goes into the queue's own memory if that keeps
  /// the order that ReceiveSpace requires. False if there is no room for it now.
  bool add_view(const XdpSocket& socket, std::uint32_t first, std::uint32_t parts,
                std::uint32_t size) {
    std::byte* joined = nullptr;
    if (parts > 1 && size <= stride_ && stride_ <= space_.size()) {
      joined = std::exchange(space_, space_.subspan(stride_)).data();
    } else {
      if (parts > 1 && size > spare_.size()) return false;
      if (parts > 1) joined = std::exchange(spare_, spare_.subspan(size)).data();
      space_ = {};
    }
    const std::byte* data = joined;
    std::uint32_t buffer = 0;
    for (std::uint32_t i = 0, at = 0; i < parts; ++i) {
      const xdp_desc& part = *xsk_ring_cons__rx_desc(&socket.arrived, first + i);
      buffer = take(first_slot(socket) + part.addr / XdpSocket::kFrameBytes);
      if (joined == nullptr) data = &socket.spec.frames[part.addr];
      if (joined != nullptr) std::memcpy(joined + at, &socket.spec.frames[part.addr], part.len);
      at += part.len;
    }
    PacketView& view = views_.emplace_back(view_of_frame(data, size, parse_ethernet(data, size)));
    view.buffer = joined == nullptr ? buffer : 0;
    verify_checksums(view, ChecksumReport::unchecked);  // XDP passes no verdict on.
    return true;
  }

  void recycle(std::span<const std::uint32_t> slots) override {
    for (const std::uint32_t slot : slots) owners_[slot]->offer(slot - first_slot(*owners_[slot]));
  }

  std::span<const std::unique_ptr<XdpSocket>> sockets_;
  std::shared_ptr<Buffer> memory_;
  std::optional<int> pinned_for_;
  const bool is_zero_copy_ = sockets_[0]->is_zero_copy();
  const std::uint64_t missed_before_ = read_missed();
  SlowCounter missed_;
  std::vector<XdpSocket*> owners_;  ///< By slot.
  std::vector<pollfd> watched_;
  std::size_t turn_ = 0;
  Buffer scratch_;
  // What is left of each, in one receive().
  std::span<std::byte> space_;
  std::size_t stride_ = 0;
  std::span<std::byte> spare_;
};

}  // namespace

std::unique_ptr<RxEngine> make_xdp_receiver(std::span<const std::unique_ptr<XdpSocket>> sockets,
                                            const std::shared_ptr<Buffer>& memory,
                                            std::optional<int> pinned_for) {
  return std::make_unique<XdpReceiver>(sockets, memory, pinned_for);
}

}  // namespace gpuwire::detail
