// The NICs' data path.

#include "model.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <fstream>

namespace gpuwire::test::nic {
namespace {

void put(const std::filesystem::path& file, const std::string& line) {
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file) << line << "\n";
}

Model& model() {
  static Model only;
  return only;
}

ibv_wc_status carry_out(Model& nic, Pair& pair, const ibv_send_wr& request) {
  const std::span<const ibv_sge> parts(request.sg_list, request.num_sge);
  Bytes bytes;
  if (request.opcode == IBV_WR_RDMA_READ) {
    for (const ibv_sge& part : parts) bytes.resize(bytes.size() + part.length);
    const auto status =
        nic.reach(pair, request.wr.rdma.remote_addr, request.wr.rdma.rkey, bytes, false);
    return status != IBV_WC_SUCCESS ? status : nic.scatter(pair, parts, bytes);
  }
  if ((request.send_flags & IBV_SEND_INLINE) != 0) {
    for (const ibv_sge& part : parts) {
      const auto* const data = std::bit_cast<const std::uint8_t*>(part.addr);
      if (!nic.require(!nic.settings.is_on_gpu(data), "inline data is the CPU's to read")) continue;
      bytes.insert(bytes.end(), data, data + part.length);
    }
    nic.require(bytes.size() <= pair.capacity.max_inline_data, "inline data fits");
    ++nic.counts.inlined;
  } else if (const ibv_wc_status status = nic.gather(pair, parts, bytes)) {
    return status;
  }
  if (pair.qp_type == IBV_QPT_RAW_PACKET) {
    nic.require(request.opcode == IBV_WR_SEND, "a raw packet queue pair only sends");
    nic.require(
        !nic.settings.is_on_gpu(std::bit_cast<void*>(parts[0].addr)) && parts[0].length >= 14,
        "a frame's Ethernet header is the CPU's to read");
    nic.send_frame(pair, bytes);
    return IBV_WC_SUCCESS;
  }
  if (request.opcode == IBV_WR_RDMA_WRITE)
    return nic.reach(pair, request.wr.rdma.remote_addr, request.wr.rdma.rkey, bytes, true);
  nic.require(request.opcode == IBV_WR_SEND_WITH_IMM, "the model knows the opcode");
  Pair* const peer = nic.peer_of(pair);
  if (peer == nullptr) return IBV_WC_RETRY_EXC_ERR;
  return peer->receives.empty() ? IBV_WC_RNR_RETRY_EXC_ERR
                                : nic.deliver(*peer, bytes, request.imm_data);
}

void process(Model& nic, Pair& pair, const ibv_send_wr& request) {
  nic.counts.most_parts = std::max<std::uint64_t>(nic.counts.most_parts, request.num_sge);
  Completion done{};
  done.wr_id = request.wr_id;
  done.qp_num = pair.qp_num;
  done.status = nic.begin(pair);
  if (done.status == IBV_WC_SUCCESS) done.status = carry_out(nic, pair, request);
  if (done.status != IBV_WC_SUCCESS) pair.state = IBV_QPS_ERR;
  ++pair.unreported;
  if (done.status == IBV_WC_SUCCESS && (request.send_flags & IBV_SEND_SIGNALED) == 0) return;
  ++nic.counts.signalled;
  done.frees = std::exchange(pair.unreported, 0);
  nic.complete(pair.send_cq, done);
}

}  // namespace

Model::Model()
    : folder(std::filesystem::temp_directory_path() / ("gpuwire-nic-" + std::to_string(getpid()))) {
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const std::string name = "mlx5_" + std::to_string(i);
    const std::string interface = "model" + std::to_string(i);
    const std::filesystem::path own = folder / name;
    name.copy(devices[i].name, sizeof devices[i].name - 1);
    own.string().copy(devices[i].ibdev_path, sizeof devices[i].ibdev_path - 1);
    put(own / "ports/1/state", "4: ACTIVE");
    put(own / "ports/1/link_layer", "Ethernet");
    place_gid(static_cast<int>(i), 0);
    put(own / "ports/1/hw_counters/out_of_buffer", std::to_string(drops[i] = 77));
    put(own / "device/net" / interface / "mtu", std::to_string(kMtu));
    put(own / "device/net" / interface / "address", "02:00:00:00:05:0" + std::to_string(i));
  }
}

void Model::place_gid(int port, int index) {
  const std::filesystem::path own = folder / devices.at(port).name / "ports/1";
  std::filesystem::remove_all(own / "gids");
  gid_indices.at(port) = index;
  put(own / "gids" / std::to_string(index),
      "0000:0000:0000:0000:0000:ffff:c000:020" + std::to_string(port + 1));
  put(own / "gid_attrs/types" / std::to_string(index), "RoCE v2");
}

Model::~Model() {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

Locked::Locked() : model_(model()), lock_(model_.mutex) {}

bool Model::require(bool holds, const char* rule) {
  if (!holds && counts.violations.size() < 10) counts.violations.emplace_back(rule);
  return holds;
}

Memory* Model::find_memory(const ibv_pd* domain, const ibv_sge& part, unsigned access) {
  const auto found = keys.find(part.lkey);
  if (found == keys.end()) return nullptr;
  Memory& memory = *found->second;
  const std::uint64_t offset = part.addr - std::bit_cast<std::uint64_t>(memory.addr);
  const bool allowed = memory.pd == static_cast<const Domain*>(domain)->protection &&
                       offset <= memory.length && part.length <= memory.length - offset &&
                       (memory.access & access) == access;
  return allowed ? &memory : nullptr;
}

void Model::copy(void* to, const void* from, std::size_t bytes, const Memory& memory) {
  counts.gpu_bytes += memory.on_gpu ? bytes : 0;
  if (memory.on_gpu && settings.copy_with_gpu) return settings.copy_with_gpu(to, from, bytes);
  if (std::uint64_t word = 0; bytes == 8 && std::bit_cast<std::uintptr_t>(to) % 8 == 0) {
    std::memcpy(&word, from, 8);
    std::atomic_ref(*static_cast<std::uint64_t*>(to)).store(word);  // It may be a signal.
  } else {
    std::memcpy(to, from, bytes);
  }
}

void Model::complete(ibv_cq* handle, const Completion& completion) {
  Queue& queue = queue_of(handle);
  require(std::ssize(queue.entries) < queue.cqe || completion.status == IBV_WC_WR_FLUSH_ERR,
          "a completion queue does not overflow");
  queue.entries.push_back(completion);
  if (!std::exchange(queue.is_armed, false)) return;
  static_cast<Channel*>(queue.channel)->events.push_back(&queue);
  eventfd_write(queue.channel->fd, 1);
}

ibv_wc_status Model::begin(Pair& pair) {
  ++counts.requests;
  if (pair.state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
  if (!failure || failure->first-- != 0) return IBV_WC_SUCCESS;
  return std::exchange(failure, std::nullopt)->second;
}

ibv_wc_status Model::gather(Pair& pair, std::span<const ibv_sge> parts, Bytes& bytes) {
  for (const ibv_sge& part : parts) {
    const Memory* const memory = find_memory(pair.pd, part, 0);
    if (!require(memory != nullptr && part.length != 0, "a source is registered, and not empty"))
      return IBV_WC_LOC_PROT_ERR;
    bytes.resize(bytes.size() + part.length);
    copy(&bytes[bytes.size() - part.length], std::bit_cast<void*>(part.addr), part.length, *memory);
  }
  return IBV_WC_SUCCESS;
}

ibv_wc_status Model::scatter(Pair& pair, std::span<const ibv_sge> parts,
                             std::span<const std::uint8_t> bytes) {
  for (const ibv_sge& part : parts) {
    const Memory* const memory = find_memory(pair.pd, part, IBV_ACCESS_LOCAL_WRITE);
    if (!require(memory != nullptr, "a destination is registered for writing"))
      return IBV_WC_LOC_PROT_ERR;
    const std::size_t size = std::min<std::size_t>(part.length, bytes.size());
    if (size != 0) copy(std::bit_cast<void*>(part.addr), bytes.data(), size, *memory);
    bytes = bytes.subspan(size);
  }
  return bytes.empty() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

Pair* Model::peer_of(const Pair& pair) {
  const auto found = pairs.find(pair.settings.dest_qp_num);
  if (found == pairs.end()) return nullptr;
  Pair& peer = *found->second;
  const bool answers =
      !is_unplugged.at(port_of(pair.context)) && !is_unplugged.at(port_of(peer.context)) &&
      (peer.state == IBV_QPS_RTR || peer.state == IBV_QPS_RTS) &&
      peer.settings.dest_qp_num == pair.qp_num && peer.settings.rq_psn == pair.settings.sq_psn &&
      pair.settings.ah_attr.grh.dgid.raw[15] == port_of(peer.context) + 1 &&
      pair.settings.ah_attr.grh.sgid_index == gid_indices.at(port_of(pair.context)) &&
      (settings.partitions.at(pair.settings.pkey_index) |
       settings.partitions.at(peer.settings.pkey_index)) > 0x8000;
  return answers ? &peer : nullptr;
}

ibv_wc_status Model::reach(Pair& pair, std::uint64_t address, std::uint32_t key, Bytes& bytes,
                           bool writes) {
  const Pair* const peer = peer_of(pair);
  if (peer == nullptr) return IBV_WC_RETRY_EXC_ERR;
  if (bytes.empty()) return IBV_WC_SUCCESS;
  const unsigned access = writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
  // A remote key is the local one with its top bit set.
  const Memory* const memory = find_memory(
      peer->pd, {address, static_cast<std::uint32_t>(bytes.size()), key ^ 1U << 31}, access);
  if (!require(memory != nullptr && (peer->settings.qp_access_flags & access) != 0,
               "remote memory is registered for that"))
    return IBV_WC_REM_ACCESS_ERR;
  const bool is_relaxed = (memory->access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  (is_relaxed ? counts.relaxed_bytes : counts.strict_bytes) += writes ? bytes.size() : 0;
  counts.target_bytes.at(port_of(peer->context)) += bytes.size();
  auto* const there = std::bit_cast<std::uint8_t*>(address);
  copy(writes ? there : bytes.data(), writes ? bytes.data() : there, bytes.size(), *memory);
  return IBV_WC_SUCCESS;
}

ibv_wc_status Model::deliver(Pair& to, const Bytes& bytes, std::optional<std::uint32_t> immediate,
                             std::uint32_t mark) {
  Completion arrival{};
  arrival.wr_id = to.receives.front().id;
  arrival.status = scatter(to, to.receives.front().parts, bytes);
  arrival.opcode = IBV_WC_RECV;
  arrival.mark = mark;
  if (settings.checks_frame && settings.checks_frame(bytes)) arrival.wc_flags = IBV_WC_IP_CSUM_OK;
  arrival.byte_len = bytes.size();
  arrival.imm_data = immediate.value_or(0);
  arrival.time_ns = std::chrono::system_clock::now().time_since_epoch().count() - kClockLagNs;
  to.receives.pop_front();
  complete(to.recv_cq, arrival);
  return arrival.status;
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused) {
  const Locked nic;
  Pair& pair = static_cast<Pair&>(*handle);
  ++nic->counts.posts;
  for (; (*refused = request) != nullptr; request = request->next) {
    if (!nic->require(pair.state == IBV_QPS_RTS || pair.state == IBV_QPS_ERR,
                      "it is ready to send") ||
        !nic->require(request->num_sge <= static_cast<int>(pair.capacity.max_send_sge),
                      "parts fit"))
      return EINVAL;
    if (!nic->require(pair.in_send_queue++ < pair.capacity.max_send_wr, "the send queue has room"))
      return ENOMEM;
    if (nic->stalls) {
      pair.stalled.push_back({*request, {request->sg_list, request->sg_list + request->num_sge}});
    } else {
      process(*nic.operator->(), pair, *request);
    }
  }
  return 0;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  const Locked nic;
  Pair& pair = static_cast<Pair&>(*handle);
  for (; (*refused = request) != nullptr; request = request->next) {
    if (!nic->require(pair.state != IBV_QPS_RESET &&
                          pair.receives.size() < pair.capacity.max_recv_wr &&
                          request->num_sge <= static_cast<int>(pair.capacity.max_recv_sge),
                      "the receive queue has room"))
      return ENOMEM;
    pair.receives.push_back(
        {request->wr_id, {request->sg_list, request->sg_list + request->num_sge}});
  }
  return 0;
}

int poll_cq(ibv_cq* handle, int most, ibv_wc* found) {
  const Locked nic;
  Queue& queue = queue_of(handle);
  int count = 0;
  for (; count < most && !queue.entries.empty(); queue.entries.pop_front()) {
    found[count++] = queue.current = queue.entries.front();
    if (const auto pair = nic->pairs.find(queue.current.qp_num); pair != nic->pairs.end())
      pair->second->in_send_queue -= queue.current.frees;
  }
  return count;
}

void reset(const Settings& settings) {
  const Locked nic;
  nic->settings = settings;
  nic->counts = {.objects = nic->counts.objects};
  nic->failure.reset();
  nic->stalls = false;
  nic->is_unplugged = {};
  for (std::size_t i = 0; i < nic->devices.size(); ++i) {
    put(nic->folder / nic->devices[i].name / "device/numa_node",
        std::to_string(settings.numa_nodes[i]));
    nic->place_gid(static_cast<int>(i), 0);
  }
}

void move_gid(int port, int index) {
  const Locked nic;
  nic->place_gid(port, index);
  for (auto& [context, events] : nic->unread_gid_changes)
    events += nic->port_of(context) == port ? 1 : 0;
}

Counts counts() {
  const Locked nic;
  nic->counts.rules = nic->rules.size();
  return nic->counts;
}

void fail_after(std::uint64_t requests, ibv_wc_status status) {
  Locked()->failure = {requests, status};
}

void unplug(int port) {
  Locked()->is_unplugged.at(port) = true;
}

void stall(bool stalls) {
  const Locked nic;
  nic->stalls = stalls;
  for (const auto& [number, pair] : nic->pairs) {
    for (; !stalls && !pair->stalled.empty(); pair->stalled.pop_front()) {
      Stalled& next = pair->stalled.front();
      next.request.sg_list = next.parts.data();
      process(*nic.operator->(), *pair, next.request);
    }
  }
}

}  // namespace gpuwire::test::nic
