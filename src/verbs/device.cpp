#include "verbs/device.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/host_device.h"
#include "base/posix.h"
#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

class DeviceList {
 public:
  // Without RDMA in the kernel there is no list.
  DeviceList() : list_(verbs().get_device_list(&count_), verbs().free_device_list) {}
  std::span<ibv_device*> all() const { return {list_.get(), list_ ? std::size_t(count_) : 0}; }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

VerbsPtr<ibv_context> open_device(const std::string& name) {
  const DeviceList list;
  for (ibv_device* device : list.all()) {
    if (device->name == name) return own(verbs().open_device(device), "open " + name);
  }
  refuse_verb("open " + name, ENODEV);
}

/// The plain ibv_reg_mr drops optional flags, such as relaxed ordering.
ibv_mr* register_memory(const RdmaDevice& device, std::span<std::byte> memory, int access) {
  return verbs().reg_mr_iova2(device.domain(), memory.data(), memory.size(),
                              address_of(memory.data()), access);
}

}  // namespace

std::vector<RdmaPort> usable_rdma_ports() {
  std::vector<RdmaPort> ports;
  const DeviceList list;
  for (const ibv_device* device : list.all()) {
    for (RdmaPort& port : read_device_ports(device->ibdev_path)) ports.push_back(std::move(port));
  }
  if (ports.empty() && !read_rdma_ports().empty()) {
    throw Error(Layer::build, "libibverbs can open none of this machine's RDMA devices",
                "Install ibverbs-providers; a container also needs /dev/infiniband.");
  }
  return ports;
}

RdmaDevice::RdmaDevice(const RdmaPort& which)
    : port(parse_unsigned(which.port).value_or(1)),
      opened_(open_device(which.device)),
      file_(opened_->cmd_fd),
      context_(opened_.get()) {
  describe();
}

RdmaDevice::RdmaDevice(ibv_context* borrowed, std::uint8_t number)
    : port(number), context_(borrowed) {
  describe();
}

void RdmaDevice::describe() {
  // What ibv_query_device_ex does. That is inline, but would link the library.
  const verbs_context* const extended = verbs_get_ctx_op(context_, query_device_ex);
  if (extended == nullptr ||
      extended->query_device_ex(context_, nullptr, &limits, sizeof limits) != 0) {
    limits = {};
    if (const int code = verbs().query_device(context_, &limits.orig_attr))
      refuse_verb("describe " + name(), code);
  }
  link = query_link();
  domain_ = own(verbs().alloc_pd(context_), on("make a protection domain"));
}

ibv_port_attr RdmaDevice::query_link() const {
  ibv_port_attr now{};
  if (const int code =
          verbs().query_port(context_, port, reinterpret_cast<_compat_ibv_port_attr*>(&now)))
    refuse_verb(on("describe the port"), code);
  return now;
}

bool RdmaDevice::take_events() const {
  constexpr std::array kChanges{IBV_EVENT_GID_CHANGE, IBV_EVENT_PKEY_CHANGE, IBV_EVENT_LID_CHANGE,
                                IBV_EVENT_PORT_ACTIVE, IBV_EVENT_CLIENT_REREGISTER};
  // The file blocks, and a queue pair that is destroyed takes its events away.
  fcntl(context_->async_fd, F_SETFL, O_NONBLOCK);
  bool has_changed = false;
  for (ibv_async_event event{}; verbs().get_async_event(context_, &event) == 0;) {
    has_changed |=
        std::ranges::count(kChanges, event.event_type) != 0 && event.element.port_num == port;
    verbs().ack_async_event(&event);
  }
  return has_changed;
}

std::uint16_t RdmaDevice::choose_partition() const {
  constexpr unsigned kFullMember = 0x8000;
  std::optional<std::uint16_t> limited;
  for (std::uint16_t index = 0; index < link.pkey_tbl_len; ++index) {
    __be16 stored = 0;
    if (verbs().query_pkey(context_, port, index, &stored) != 0) break;
    const unsigned key = be16toh(stored);
    if ((key & ~kFullMember) == 0) continue;  // An unused entry.
    if ((key & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  return limited.value_or(0);
}

Error no_gpudirect(const RdmaDevice& device, int gpu) {
  return {Layer::device, fmt::format("{} cannot reach the memory of GPU {}", device.name(), gpu),
          "Use NVIDIA's open kernel modules or load nvidia_peermem, or use pinned memory."};
}

MemoryKey::MemoryKey(const RdmaDevice& device, std::span<std::byte> memory, int access)
    : memory_(memory) {
  const std::string what = device.on(fmt::format("register {} bytes", memory.size()));
  region_ = own(register_memory(device, memory, access), what);
}

MemoryKey MemoryKey::of_gpu(const RdmaDevice& device, std::span<std::byte> memory, int gpu,
                            int access) {
  MemoryKey key;
  key.memory_ = memory;
  const GpuScope scope(gpu);
  cuda::ready_for_nic(memory.data());
  // CUDA exports whole pages of the host's size. The registration keeps its own hold on the file.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t lead = address_of(memory.data()) % page;
  if (const FileDescriptor file{
          cuda::export_dmabuf(memory.data() - lead, round_up(lead + memory.size(), page))}) {
    key.region_.reset(verbs().reg_dmabuf_mr(device.domain(), lead, memory.size(),
                                            address_of(memory.data()), file.get(), access));
    key.method_ = "DMA-BUF";
  }
  // Without that module the kernel finds no pages at a GPU's address, and refuses.
  if (!key) {
    key.region_.reset(register_memory(device, memory, access));
    key.method_ = "nvidia_peermem";
  }
  return key ? std::move(key) : MemoryKey();
}

}  // namespace gpuwire::detail
