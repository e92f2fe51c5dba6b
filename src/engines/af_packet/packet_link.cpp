#include "engines/af_packet/packet_link.h"

#include <fmt/core.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <sys/mman.h>

#include <bit>

#include "engines/common/steering.h"

namespace gpuwire::detail {
namespace {

/// For the kernel's headers before a packet.
constexpr std::size_t kFrameOverhead = 128;
constexpr std::size_t kLeastBlockBytes = std::size_t{128} << 10;

/// A packet socket also sees what this host sends, which is not input.
bool admit(int socket, bool incoming) {
  std::array<sock_filter, 4> code{
      {{BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE)},
       {BPF_JMP | BPF_JEQ, 0, 1, PACKET_OUTGOING},
       {BPF_RET, 0, 0, 0},
       {BPF_RET, 0, 0, incoming ? UINT32_MAX : 0}}};
  return set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{code.size(), code.data()});
}

}  // namespace

PacketRing::PacketRing(int socket, int which, std::size_t longest, std::size_t bytes,
                       const std::string& name)
    : socket_(socket) {
  const std::size_t frame_bytes = round_up<std::size_t>(longest + kFrameOverhead, 64);
  const std::size_t block_bytes = std::max(std::bit_ceil(frame_bytes), kLeastBlockBytes);
  const std::size_t blocks = ceil_div(bytes, block_bytes);
  const std::size_t per_block = block_bytes / frame_bytes;
  const tpacket_req request{static_cast<unsigned>(block_bytes), static_cast<unsigned>(blocks),
                            static_cast<unsigned>(frame_bytes),
                            static_cast<unsigned>(blocks * per_block)};
  void* memory = MAP_FAILED;
  if (set_option(socket, SOL_PACKET, PACKET_VERSION, int{TPACKET_V2}) &&
      set_option(socket, SOL_PACKET, which, request)) {
    memory = mmap(nullptr, blocks * block_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, socket, 0);
  }
  if (memory == MAP_FAILED) {
    throw Error(Layer::lifecycle,
                fmt::format("interface '{}' cannot get a ring of {} bytes from the kernel: {}",
                            name, bytes, describe_errno()),
                "Lower the region's num_bufs, which the ring's size follows.");
  }
  madvise(memory, blocks * block_bytes, MADV_DONTFORK);  // A mapping keeps the socket open.
  memory_ = {static_cast<std::byte*>(memory), blocks * block_bytes};
  for (std::size_t i = 0; i < request.tp_frame_nr; ++i) {
    frames_.push_back(reinterpret_cast<tpacket2_hdr*>(
        &memory_[i / per_block * block_bytes + i % per_block * frame_bytes]));
  }
}

PacketRing::~PacketRing() {
  munmap(memory_.data(), memory_.size());
}

bool may_use_packet_sockets() {
  return FileDescriptor(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)) || errno != EPERM;
}

Error lacks_net_raw(const std::string& user) {
  return {Layer::system, user + " needs CAP_NET_RAW for the af_packet engine",
          capability_advice("cap_net_raw")};
}

PacketLink::PacketLink(const InterfaceConfig& interface, const std::string& device, bool stamps,
                       Diagnostics& diagnostics)
    : SocketLink(interface, device, stamps),
      diagnostics_(diagnostics),
      device_(device),
      index_(static_cast<int>(if_nametoindex(device.c_str()))),
      mac_(ethernet_address_of(device, name())) {
  if (!is_running())
    diagnostics.warn(fmt::format("interface '{}': the link of {} is down", name(), device));
}

FileDescriptor PacketLink::open_socket() const {
  FileDescriptor fd(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd && errno == EPERM) throw lacks_net_raw("interface '" + name() + "'");
  if (!fd) {
    throw Error(
        Layer::system,
        fmt::format("interface '{}' cannot open a packet socket: {}", name(), describe_errno()),
        "Check the limit on open files (ulimit -n), and that the kernel has CONFIG_PACKET.");
  }
  return fd;
}

/// With protocol 0, it receives nothing.
void PacketLink::bind_socket(int socket, std::uint16_t protocol) const {
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(protocol);
  address.sll_ifindex = index_;
  if (bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return;
  throw Error(Layer::device,
              fmt::format("interface '{}' cannot use {}: {}", name(), device_, describe_errno()),
              "Check that the network interface is still there.");
}

bool PacketLink::join_group(int socket) {
  const int mode = PACKET_FANOUT_CBPF | (group_ ? 0 : PACKET_FANOUT_FLAG_UNIQUEID);
  int word = mode << 16 | group_.value_or(0);
  socklen_t length = sizeof word;
  if (!set_option(socket, SOL_PACKET, PACKET_FANOUT, word) ||
      getsockopt(socket, SOL_PACKET, PACKET_FANOUT, &word, &length) != 0)
    return false;
  group_ = static_cast<std::uint16_t>(word);
  return true;
}

std::unique_ptr<RxEngine> PacketLink::add_source(const Source& source) {
  FileDescriptor fd = open_socket();
  timestamps().request(fd.get());
  if (timestamps().source() == TimeSource::nic) Timestamps::request_in_ring(fd.get());
  auto engine = make_packet_receiver(*this, fd.get(), source);
  // Until it is in the group, it would get a copy of every frame.
  admit(fd.get(), false);
  bind_socket(fd.get(), ETH_P_ALL);
  if (!join_group(fd.get()) && !sources_.empty()) return nullptr;
  // Flows choose frames whatever their destination. The kernel undoes this when the socket closes.
  const packet_mreq everything{index_, PACKET_MR_PROMISC, 0, {}};
  if (!admit(fd.get(), true) ||
      !set_option(fd.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, everything))
    refuse_bind(device_, errno);
  apply_user_options(fd.get());
  sources_.push_back(std::move(fd));
  return engine;
}

std::unique_ptr<TxEngine> PacketLink::add_sink(const Sink& sink) {
  const auto fd = std::make_shared<FileDescriptor>(open_socket());
  // A queueing discipline would drop frames in silence while the link is down.
  set_option(fd->get(), SOL_PACKET, PACKET_QDISC_BYPASS, 1);
  auto engine = make_packet_sender(*this, fd, sink.longest);
  bind_socket(fd->get(), 0);
  apply_user_options(fd->get());
  std::erase_if(sinks_, [](auto& old) { return old.expired(); });
  sinks_.push_back(fd);
  return engine;
}

bool PacketLink::can_steer(const FlowTable& flows) const {
  return (sources_.empty() || group_) && is_steerable(flows);
}

void PacketLink::steer(const FlowTable& flows, const Steering& steering) {
  if (sources_.size() > 1 &&
      !attach_steering(sources_[0].get(), SocketGroup::frames, flows, steering)) {
    diagnostics_.warn(steering_refused(name()));
  }
}

void PacketLink::visit_sockets(const std::function<void(int)>& visit) {
  for (const FileDescriptor& socket : sources_) visit(socket.get());
  for (const auto& sink : sinks_) {
    if (const auto socket = sink.lock()) visit(socket->get());
  }
}

}  // namespace gpuwire::detail
