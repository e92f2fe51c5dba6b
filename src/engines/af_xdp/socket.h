#pragma once

#include <bpf/bpf.h>
#include <xdp/xsk.h>

#include <mutex>

#include "base/posix.h"
#include "base/shared_library.h"
#include "engines/common/nic.h"

namespace gpuwire::detail {

/// libxdp and libbpf, loaded on first use.
struct Xdp {
  SharedLibrary library{"libxdp.so.1", "libxdp (the package libxdp1)"};

  GPUWIRE_IMPORT(xsk_socket__, create);
  GPUWIRE_IMPORT(xsk_socket__, fd);
  GPUWIRE_IMPORT(, xsk_socket__delete);
  GPUWIRE_IMPORT(, xsk_umem__create);
  GPUWIRE_IMPORT(, xsk_umem__delete);
  GPUWIRE_IMPORT(bpf_, link_create);
  GPUWIRE_IMPORT(bpf_, link_update);
  GPUWIRE_IMPORT(bpf_, map_create);
  GPUWIRE_IMPORT(bpf_, map_update_elem);
  GPUWIRE_IMPORT(bpf_, prog_load);
};

/// Throws Error.
const Xdp& xdp();

/// The socket of one of a NIC's queues. Its two directions share nothing, so each may have its own
/// thread.
struct XdpSocket {
  static constexpr std::uint32_t kFrameBytes = 4096;
  static constexpr std::uint32_t kLongestUnchained = kFrameBytes - XDP_PACKET_HEADROOM;
  // From Linux 6.6, whose headers the build may lack: XDP_USE_SG and XDP_PKT_CONTD.
  static constexpr std::uint16_t kUseChains = 1 << 4;
  static constexpr std::uint32_t kContinues = 1;

  struct Spec {
    std::string device;
    std::uint32_t queue;
    std::span<std::byte> frames;  ///< Those that receive, then those that send.
    std::uint32_t receiving;      ///< A power of two, as is the number of the others if any.
    std::uint16_t flags;
  };

  /// Throws Error.
  explicit XdpSocket(const Spec& given);
  XdpSocket(const XdpSocket&) = delete;
  XdpSocket& operator=(const XdpSocket&) = delete;

  std::uint32_t sending() const { return spec.frames.size() / kFrameBytes - spec.receiving; }
  /// Gives the kernel a frame to receive into.
  void offer(std::uint32_t frame);
  bool is_zero_copy() const;
  xdp_statistics statistics() const;

  const Spec spec;
  int fd = -1;
  xsk_ring_prod fill{};
  xsk_ring_cons arrived{};

  std::mutex turn;  ///< Only for send queues that outnumber the NIC's.
  xsk_ring_prod leaving{};
  xsk_ring_cons left{};
  std::uint64_t submitted = 0;  ///< Frames are used in turn, and come back in order.
  std::uint64_t completed = 0;

 private:
  std::unique_ptr<xsk_umem, int (*)(xsk_umem*)> umem_{nullptr, xdp().xsk_umem__delete};
  std::unique_ptr<xsk_socket, void (*)(xsk_socket*)> socket_{nullptr, xdp().xsk_socket__delete};
};

/// The frames of all of a link's sockets lie in `memory`, each socket's in one piece.
std::unique_ptr<RxEngine> make_xdp_receiver(std::span<const std::unique_ptr<XdpSocket>> sockets,
                                            const std::shared_ptr<Buffer>& memory,
                                            std::optional<int> pinned_for);
std::unique_ptr<TxEngine> make_xdp_sender(XdpSocket& socket, std::string interface,
                                          const MacAddress& mac, std::size_t mtu);

}  // namespace gpuwire::detail
