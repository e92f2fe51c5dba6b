#include "engines/af_xdp/socket.h"

#include <thread>

namespace gpuwire::detail {

const Xdp& xdp() {
  static const Xdp loaded;
  return loaded;
}

XdpSocket::XdpSocket(const Spec& given) : spec(given) {
  const auto require = [&](int outcome, const char* advice) {
    if (outcome == 0) return;
    throw Error(Layer::system,
                fmt::format("cannot open an AF_XDP socket on queue {} of {}: {}", spec.queue,
                            spec.device, describe_errno(-outcome)),
                advice);
  };
  const std::uint32_t sends = std::max(sending(), 1U);
  const xsk_umem_config layout{2 * spec.receiving, sends, kFrameBytes, 0, 0};
  xsk_umem* umem = nullptr;
  require(
      xdp().xsk_umem__create(&umem, spec.frames.data(), spec.frames.size(), &fill, &left, &layout),
      "Its frames are locked in memory: raise the memlock limit, or grant CAP_IPC_LOCK.");
  umem_.reset(umem);
  // Before binding: a zero-copy driver that finds no frames stops the queue, for the kernel too.
  for (std::uint32_t frame = 0; frame < spec.receiving; ++frame) offer(frame);

  xsk_socket_config wanted{.rx_size = spec.receiving, .tx_size = sends};
  wanted.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD;
  wanted.bind_flags = spec.flags;
  xsk_socket* made = nullptr;
  int outcome = 0;
  // The kernel frees a queue only some time after its last socket has closed.
  for (const TimePoint deadline = deadline_after(2s);; std::this_thread::sleep_for(20ms)) {
    outcome =
        xdp().create(&made, spec.device.c_str(), spec.queue, umem, &arrived, &leaving, &wanted);
    if (outcome != -EBUSY || Clock::now() >= deadline) break;
  }
  require(outcome, "Check that no other program has one there, and that the interface is up.");
  socket_.reset(made);
  fd = xdp().fd(made);
}

void XdpSocket::offer(std::uint32_t frame) {
  // The kernel says late how far it has read, so the ring has room for every frame twice.
  std::uint32_t place = 0;
  xsk_ring_prod__reserve(&fill, 1, &place);
  *xsk_ring_prod__fill_addr(&fill, place) = std::uint64_t{frame} * kFrameBytes;
  xsk_ring_prod__submit(&fill, 1);
}

bool XdpSocket::is_zero_copy() const {
  xdp_options options{};
  socklen_t length = sizeof options;
  getsockopt(fd, SOL_XDP, XDP_OPTIONS, &options, &length);
  return (options.flags & XDP_OPTIONS_ZEROCOPY) != 0;
}

xdp_statistics XdpSocket::statistics() const {
  xdp_statistics counts{};
  socklen_t length = sizeof counts;
  getsockopt(fd, SOL_XDP, XDP_STATISTICS, &counts, &length);
  return counts;
}

}  // namespace gpuwire::detail
