#include "engines/af_xdp/af_xdp.h"

#include <linux/capability.h>
#include <linux/ethtool.h>
#include <linux/if_link.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <sys/utsname.h>

#include <bit>

#include "engines/af_xdp/program.h"
#include "engines/af_xdp/socket.h"
#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLeastFrames = 2048;
constexpr std::size_t kMostFrames = 32768;
constexpr std::uint32_t kSendingFrames = 1024;

bool kernel_chains_frames() {
  utsname system{};
  uname(&system);
  char* rest = nullptr;
  const long major = std::strtol(system.release, &rest, 10);
  return std::pair(major, std::strtol(rest + 1, nullptr, 10)) >= std::pair(6L, 6L);
}

std::uint32_t count_queues(const std::string& device) {
  ethtool_channels channels{.cmd = ETHTOOL_GCHANNELS};
  ifreq request{};
  request.ifr_data = reinterpret_cast<char*>(&channels);
  if (!ask_device(device, SIOCETHTOOL, request)) return 1;
  return std::max(channels.combined_count + channels.rx_count, 1U);
}

class XdpLink final : public NetworkLink {
 public:
  XdpLink(const PortSpec& spec, Diagnostics& diagnostics)
      : name_(spec.name),
        device_(find_device(spec.address)),
        index_(static_cast<int>(if_nametoindex(device_.c_str()))),
        mac_(ethernet_address_of(device_, name_)),
        mtu_(mtu_of(device_)),
        pinned_for_(spec.source.placement.gpu()) {
    const auto warn = [&](const std::string& what) {
      diagnostics.warn(fmt::format("interface '{}': {}", name_, what));
    };
    if (mtu_ + kFrameOverMtu > XdpSocket::kLongestUnchained) {
      chains_ = kernel_chains_frames();
      if (!chains_) {
        mtu_ = XdpSocket::kLongestUnchained - kFrameOverMtu;
        warn(fmt::format("before Linux 6.6, AF_XDP drops frames above {} bytes",
                         XdpSocket::kLongestUnchained));
      }
    }
    const std::uint32_t queues = count_queues(device_);
    map_ = require(xdp().map_create(BPF_MAP_TYPE_XSKMAP, "gpuwire", 4, 4, queues, nullptr),
                   "make a map of sockets");
    const bool is_native = attach();
    plan_sockets(spec, queues, is_native, diagnostics);
    open_sockets(spec.rx_queues != 0 ? queues : senders_);
    if (!is_native || !sockets_[0]->is_zero_copy())
      warn("the kernel copies each frame, since the driver of " + device_ +
           " has no zero-copy XDP here");
    if (spec.rx_queues != 0 && !spec.isolates)
      warn("without flow_isolation, the kernel gets none of the traffic of " + device_);
    if (!is_device_running(device_)) warn("the link of " + device_ + " is down");
  }

  /// The NIC spreads packets over its queues as it likes, so one source serves them all.
  std::unique_ptr<RxEngine> add_source(const Source& /*source*/) override {
    open_sockets(specs_.size());
    // Flows choose frames whatever their destination. The kernel undoes this when the socket
    // closes.
    promiscuous_ = FileDescriptor(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
    set_option(promiscuous_.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP,
               packet_mreq{index_, PACKET_MR_PROMISC, 0, {}});
    return make_xdp_receiver(sockets_, memory_, pinned_for_);
  }

  std::unique_ptr<TxEngine> add_sink(const Sink& /*sink*/) override {
    return make_xdp_sender(*sockets_[sinks_++ % senders_], name_, mac_, mtu_);
  }

  void steer(const FlowTable& flows, const Steering& steering) override {
    const FileDescriptor program = load(make_filter(flows, steering, {.details = true}));
    if (const int outcome = xdp().link_update(attachment_.get(), program.get(), nullptr))
      require(outcome, "replace the XDP program");
  }

  void close(Diagnostics& /*notes*/) override {
    attachment_ = {};
    promiscuous_ = {};
  }

 private:
  FileDescriptor require(int outcome, std::string_view action) const {
    if (outcome >= 0) return FileDescriptor(outcome);
    throw Error(Layer::system,
                fmt::format("interface '{}' cannot {} on {}: {}", name_, action, device_,
                            describe_errno(-outcome)),
                "It needs Linux 5.9 or later, and an interface that has no other XDP program.");
  }

  FileDescriptor load(const Filter& filter) const {
    const std::vector<bpf_insn> code = make_xdp_program(filter, map_.get(), chains_);
    bpf_prog_load_opts options{};
    options.sz = sizeof options;
    options.expected_attach_type = BPF_XDP;
    options.prog_flags = chains_ ? BPF_F_XDP_HAS_FRAGS : 0;
    return require(xdp().prog_load(BPF_PROG_TYPE_XDP, "gpuwire", "Apache-2.0", code.data(),
                                   code.size(), &options),
                   "load an XDP program");
  }

  /// By a link, which the kernel removes however this process ends. Returns whether the driver
  /// itself runs the program.
  bool attach() {
    const FileDescriptor program = load({});
    bpf_link_create_opts options{};
    options.sz = sizeof options;
    options.flags = XDP_FLAGS_DRV_MODE;
    int outcome = xdp().link_create(program.get(), index_, BPF_XDP, &options);
    const bool is_native = outcome >= 0;
    options.flags = XDP_FLAGS_SKB_MODE;
    if (!is_native) outcome = xdp().link_create(program.get(), index_, BPF_XDP, &options);
    attachment_ = require(outcome, "attach an XDP program");
    return is_native;
  }

  void plan_sockets(const PortSpec& spec, std::uint32_t queues, bool is_native,
                    Diagnostics& diagnostics) {
    const auto receiving = static_cast<std::uint32_t>(std::bit_floor(std::clamp(
        spec.source.buffer_bytes / XdpSocket::kFrameBytes / queues, kLeastFrames, kMostFrames)));
    senders_ = std::clamp<std::size_t>(spec.tx_queues, 1, queues);
    Placement placement = spec.source.placement;
    if (placement.kind == MemoryKind::device) placement.kind = MemoryKind::host_pinned;
    placement.supplied = nullptr;  // The frames need whole pages, and a driver's own size.
    memory_ = std::make_shared<Buffer>(
        (std::size_t{queues} * receiving + senders_ * kSendingFrames) * XdpSocket::kFrameBytes,
        placement, &diagnostics);
    // Left to choose, the kernel copies only if the driver cannot do without.
    const auto flags = static_cast<std::uint16_t>(XDP_USE_NEED_WAKEUP | (is_native ? 0 : XDP_COPY) |
                                                  (chains_ ? XdpSocket::kUseChains : 0));
    std::span<std::byte> rest = memory_->as<std::byte>();
    for (std::uint32_t queue = 0; queue < queues; ++queue) {
      const std::size_t bytes =
          std::size_t{receiving + (queue < senders_ ? kSendingFrames : 0)} * XdpSocket::kFrameBytes;
      specs_.push_back({device_, queue, rest.first(bytes), receiving, flags});
      rest = rest.subspan(bytes);
    }
  }

  /// A socket takes its queue's buffers from the kernel, so only those in use are opened.
  void open_sockets(std::size_t count) {
    for (std::uint32_t queue = sockets_.size(); queue < count; ++queue) {
      const auto& made = sockets_.emplace_back(std::make_unique<XdpSocket>(specs_[queue]));
      if (const int outcome = xdp().map_update_elem(map_.get(), &queue, &made->fd, BPF_ANY))
        require(outcome, "list a socket");
    }
  }

  const std::string name_;
  const std::string device_;
  const int index_;
  const MacAddress mac_;
  std::size_t mtu_;
  const std::optional<int> pinned_for_;
  bool chains_ = false;
  std::size_t senders_ = 0;  ///< The first sockets have frames for that.
  std::size_t sinks_ = 0;
  std::shared_ptr<Buffer> memory_;
  std::vector<XdpSocket::Spec> specs_;  ///< For each of the NIC's queues.
  std::vector<std::unique_ptr<XdpSocket>> sockets_;
  FileDescriptor map_;
  FileDescriptor attachment_;
  FileDescriptor promiscuous_;
};

}  // namespace

void require_af_xdp() {
  xdp();
  if (has_capability(CAP_NET_RAW) && has_capability(CAP_NET_ADMIN) &&
      ((has_capability(CAP_BPF) && has_capability(CAP_PERFMON)) || has_capability(CAP_SYS_ADMIN)))
    return;
  throw Error(Layer::system,
              "the af_xdp engine needs CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF and CAP_PERFMON",
              capability_advice("cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock"));
}

std::unique_ptr<NetworkLink> make_xdp_link(const PortSpec& spec, Diagnostics& diagnostics) {
  return std::make_unique<XdpLink>(spec, diagnostics);
}

}  // namespace gpuwire::detail
