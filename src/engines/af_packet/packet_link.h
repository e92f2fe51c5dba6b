#pragma once

#include <linux/if_packet.h>

#include "base/export.h"
#include "engines/common/socket_link.h"
#include "net/net_device.h"

namespace gpuwire::detail {

/// A packet socket, and the ring of frames that it shares with the kernel.
class PacketRing {
 public:
  /// `which` is PACKET_RX_RING or PACKET_TX_RING. A frame has room for `longest` bytes. Throws
  /// Error.
  PacketRing(int socket, int which, std::size_t longest, std::size_t bytes,
             const std::string& name);
  PacketRing(const PacketRing&) = delete;
  PacketRing& operator=(const PacketRing&) = delete;
  ~PacketRing();

  int socket() const { return socket_; }
  std::size_t frames() const { return frames_.size(); }
  /// `number` counts on through every turn of the ring.
  tpacket2_hdr& frame(std::uint64_t number) const { return *frames_[number % frames_.size()]; }
  /// Pairs with the barriers that the kernel has around its own use of the status.
  std::uint32_t status(std::uint64_t number) const {
    return std::atomic_ref(frame(number).tp_status).load(std::memory_order_acquire);
  }
  void set_status(std::uint64_t number, std::uint32_t status) const {
    std::atomic_ref(frame(number).tp_status).store(status, std::memory_order_release);
  }

 private:
  int socket_;
  std::span<std::byte> memory_;
  std::vector<tpacket2_hdr*> frames_;
};

/// Ethernet frames on any network interface, through packet(7).
class PacketLink final : public SocketLink {
 public:
  /// Throws Error.
  PacketLink(const InterfaceConfig& interface, const std::string& device, bool stamps,
             Diagnostics& diagnostics);

  std::unique_ptr<RxEngine> add_source(const Source& source) override;
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override;
  bool can_steer(const FlowTable& flows) const override;
  void steer(const FlowTable& flows, const Steering& steering) override;

  const std::string& device() const { return device_; }
  const MacAddress& mac() const { return mac_; }
  std::size_t mtu() const { return mtu_of(device_); }
  bool is_running() const { return is_device_running(device_); }

 private:
  void visit_sockets(const std::function<void(int)>& visit) override;
  FileDescriptor open_socket() const;
  void bind_socket(int socket, std::uint16_t protocol) const;
  bool join_group(int socket);

  Diagnostics& diagnostics_;
  std::string device_;
  int index_;
  MacAddress mac_;
  std::vector<FileDescriptor> sources_;
  std::vector<std::weak_ptr<FileDescriptor>> sinks_;
  std::optional<std::uint16_t> group_;
};

/// Whether this process has the privilege for packet sockets.
GPUWIRE_TOOLS_API bool may_use_packet_sockets();
/// The Error for when it has not.
GPUWIRE_TOOLS_API Error lacks_net_raw(const std::string& user);

std::unique_ptr<RxEngine> make_packet_receiver(PacketLink& link, int socket,
                                               const NetworkLink::Source& source);
std::unique_ptr<TxEngine> make_packet_sender(PacketLink& link,
                                             std::shared_ptr<FileDescriptor> socket,
                                             std::size_t longest);

}  // namespace gpuwire::detail
