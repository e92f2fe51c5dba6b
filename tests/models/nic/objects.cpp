// The calls that make, change and destroy things.

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>

#include "model.h"

#undef ibv_query_port

using namespace gpuwire::test::nic;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::size_t kPage = 4096;

template <class T>
T* make(ibv_context* context) {
  ++Locked()->counts.objects;
  auto* const made = new T{};
  made->context = context;
  return made;
}

template <class T>
int destroy(T* object, bool is_unused = true) {
  const Locked nic;
  if (!nic->require(is_unused, "nothing is destroyed before what uses it")) return EBUSY;
  --nic->counts.objects;
  delete object;
  return 0;
}

void* allocate(ibv_pd* domain, std::size_t bytes, std::uint64_t use) {
  const ibv_parent_domain_init_attr& parent = static_cast<Domain*>(domain)->parent;
  return parent.alloc(domain, parent.pd_context, bytes, kPage, use);
}

ibv_mr* add_memory(ibv_pd* domain, void* address, std::size_t bytes, unsigned access, bool on_gpu) {
  const Locked nic;
  const bool writes_remotely = (access & IBV_ACCESS_REMOTE_WRITE) != 0;
  if (!nic->require(!writes_remotely || (access & IBV_ACCESS_LOCAL_WRITE) != 0,
                    "remote writes need local ones"))
    return refuse<ibv_mr>(EINVAL);
  auto* const memory = make<Memory>(domain->context);
  const std::uint32_t key = ++nic->numbers;
  *memory = {{domain->context, domain, address, bytes, 0, key, key | 1U << 31}, access, on_gpu};
  ++static_cast<Domain*>(domain)->users;
  return nic->keys[key] = memory;
}

int describe(ibv_context* /*context*/, const ibv_query_device_ex_input* /*input*/,
             ibv_device_attr_ex* able, std::size_t /*size*/) {
  *able = {};
  ibv_device_attr& most = able->orig_attr;
  most.device_cap_flags = Locked()->settings.checks_frame ? IBV_DEVICE_RAW_IP_CSUM : 0;
  most.max_qp_wr = most.max_cqe = 32768;
  most.max_sge = most.max_sge_rd = 30;
  most.max_qp_rd_atom = most.max_qp_init_rd_atom = 16;
  able->packet_pacing_caps = {10'000, 100'000'000, 1 << IBV_QPT_RAW_PACKET};
  if (Locked()->settings.has_rss)
    able->rss_caps = {1 << IBV_QPT_RAW_PACKET, 1024, 2048, 0x1ff, IBV_RX_HASH_FUNC_TOEPLITZ};
  return 0;
}

int next_poll(ibv_cq_ex* handle) {
  ibv_wc found{};
  if (poll_cq(ibv_cq_ex_to_cq(handle), 1, &found) == 0) return ENOENT;
  handle->wr_id = found.wr_id;
  handle->status = found.status;
  return 0;
}

/// What ibv_modify_qp(3) requires for each state, and on this model all that it allows.
int fields_for(ibv_qp_type type, ibv_qp_state state) {
  if (type == IBV_QPT_RAW_PACKET) return state == IBV_QPS_INIT ? IBV_QP_PORT : 0;
  if (state == IBV_QPS_INIT) return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  if (state == IBV_QPS_RTR) {
    return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (state != IBV_QPS_RTS) return 0;
  return IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_TIMEOUT;
}

}  // namespace

ibv_cq_ex* gpuwire::test::nic::create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  const Locked nic;
  const bool stamps = (wanted->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK) != 0;
  if (stamps && !nic->settings.has_clock) return refuse<ibv_cq_ex>(EOPNOTSUPP);
  auto* const queue = make<Queue>(context);
  queue->cqe = static_cast<int>(wanted->cqe);
  queue->channel = wanted->channel;
  if (queue->channel != nullptr) ++queue->channel->refcnt;
  queue->start_poll = [](ibv_cq_ex* self, ibv_poll_cq_attr*) {
    bool& is_polling = static_cast<Queue*>(self)->is_polling;
    Locked()->require(!is_polling, "a poll that has started is ended");
    const int code = ::next_poll(self);
    is_polling = code == 0;
    return code;
  };
  queue->next_poll = ::next_poll;
  queue->end_poll = [](ibv_cq_ex* self) {
    Locked()->require(std::exchange(static_cast<Queue*>(self)->is_polling, false),
                      "a poll that failed to start is not ended");
  };
  queue->read_wc_flags = [](ibv_cq_ex* self) {
    return static_cast<Queue*>(self)->current.wc_flags;
  };
  // Those that were not asked for stay null.
  if ((wanted->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) != 0)
    queue->read_byte_len = [](ibv_cq_ex* self) {
      return static_cast<Queue*>(self)->current.byte_len;
    };
  if ((wanted->wc_flags & IBV_WC_EX_WITH_FLOW_TAG) != 0)
    queue->read_flow_tag = [](ibv_cq_ex* self) { return static_cast<Queue*>(self)->current.mark; };
  if (stamps) {
    queue->read_completion_wallclock_ns = [](ibv_cq_ex* self) -> std::uint64_t {
      return static_cast<Queue*>(self)->current.time_ns;
    };
  }
  if ((wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) == 0) return queue;
  const std::size_t bytes = nic->settings.completion_bytes;
  queue->ignores_overrun = (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
                           (wanted->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0;
  queue->ring_entries = std::bit_ceil(wanted->cqe + 1);
  queue->ring = static_cast<std::uint8_t*>(
      allocate(wanted->parent_domain, queue->ring_entries * bytes, MLX5DV_RES_TYPE_CQ));
  for (std::size_t i = 1; i <= queue->ring_entries; ++i)
    queue->ring[i * bytes - 1] = MLX5_CQE_INVALID << 4;
  return queue;
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  const Locked nic;
  *num_devices = 2;
  return new ibv_device*[3]{nic->devices.data(), &nic->devices[1], nullptr};
}

void ibv_free_device_list(ibv_device** list) {
  delete[] list;
}

ibv_context* ibv_open_device(ibv_device* device) {
  ++Locked()->counts.objects;
  auto* const whole = new verbs_context{};
  whole->sz = sizeof *whole;
  whole->query_device_ex = describe;
  whole->create_cq_ex = create_cq_ex;
  add_rss(*whole);
  whole->ibv_create_flow = create_flow;
  whole->ibv_destroy_flow = destroy_flow;
  whole->modify_qp_rate_limit = [](ibv_qp* pair, ibv_qp_rate_limit_attr* rate) {
    const Locked nic;
    nic->counts.rate_limit_kbps = rate->rate_limit;
    return nic->require(pair->state == IBV_QPS_RTS, "a rate is set when ready to send") ? 0
                                                                                        : EINVAL;
  };
  whole->alloc_td = [](ibv_context* context, ibv_td_init_attr*) { return make<ibv_td>(context); };
  whole->dealloc_td = [](ibv_td* domain) { return destroy(domain); };
  whole->alloc_parent_domain = [](ibv_context* context,
                                  ibv_parent_domain_init_attr* wanted) -> ibv_pd* {
    auto* const domain = make<Domain>(context);
    domain->parent = *wanted;
    domain->protection = static_cast<Domain*>(wanted->pd);
    ++domain->protection->users;
    return domain;
  };
  ibv_context& context = whole->context;
  context.device = device;
  context.async_fd = -1;
  Locked()->unread_gid_changes[&context] = 0;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = [](ibv_cq* queue, int) {
    const Locked nic;
    queue_of(queue).is_armed = true;
    return 0;
  };
  return &context;
}

int ibv_close_device(ibv_context* context) {
  Locked()->unread_gid_changes.erase(context);
  return destroy(verbs_get_ctx(context));
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const Locked nic;
  int& unread = nic->unread_gid_changes[context];
  if (unread == 0) return -1;
  --unread;
  ++nic->counts.objects;  // Until it is acknowledged.
  *event = {{.port_num = 1}, IBV_EVENT_GID_CHANGE};
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {
  --Locked()->counts.objects;
}

int ibv_query_pkey(ibv_context* /*context*/, std::uint8_t /*port_num*/, int index, __be16* pkey) {
  *pkey = htobe16(Locked()->settings.partitions.at(index));
  return 0;
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* /*device_attr*/) {
  return EOPNOTSUPP;  // The extended call never fails here.
}

int ibv_query_port(ibv_context* /*context*/, std::uint8_t port_num,
                   _compat_ibv_port_attr* port_attr) {
  auto& link = *reinterpret_cast<ibv_port_attr*>(port_attr);
  link.state = IBV_PORT_ACTIVE;
  link.pkey_tbl_len = Locked()->settings.partitions.size();
  link.active_mtu = IBV_MTU_4096;
  link.max_msg_sz = 1 << 20;  // Less than any NIC's, so that longer pieces are cheap to test.
  link.link_layer = IBV_LINK_LAYER_ETHERNET;
  return port_num == 1 ? 0 : EINVAL;
}

int ibv_query_gid(ibv_context* context, std::uint8_t /*port_num*/, int index, ibv_gid* gid) {
  *gid = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 192, 0, 2,
           static_cast<std::uint8_t>(Locked()->port_of(context) + 1)}};
  const Locked nic;
  return index == nic->gid_indices.at(nic->port_of(context)) ? 0 : -1;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return make<Domain>(context);
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const Locked nic;
  auto* const domain = static_cast<Domain*>(pd);
  if (domain->protection != domain) --domain->protection->users;
  return destroy(domain, domain->users == 0);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t /*iova*/,
                         unsigned access) {
  const auto before_registering = Locked()->settings.before_registering;
  before_registering();
  const Locked nic;
  const bool on_gpu = nic->settings.is_on_gpu(addr);
  if (on_gpu && nic->settings.gpu_reach != Settings::GpuReach::peermem)
    return refuse<ibv_mr>(EFAULT);
  return add_memory(pd, addr, length, access, on_gpu);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova,
                          int fd, int access) {
  const Locked nic;
  if (nic->settings.gpu_reach != Settings::GpuReach::dma_buf) return refuse<ibv_mr>(EOPNOTSUPP);
  if (!nic->require(offset % kPage == iova % kPage &&
                        lseek(fd, 0, SEEK_END) >= static_cast<off_t>(offset + length),
                    "a DMA-BUF covers its memory, at the same place in a page"))
    return refuse<ibv_mr>(EINVAL);
  return add_memory(pd, std::bit_cast<void*>(iova), length, access, true);
}

int ibv_dereg_mr(ibv_mr* mr) {
  const Locked nic;
  nic->keys.erase(mr->lkey);
  --static_cast<Domain*>(mr->pd)->users;
  return destroy(static_cast<Memory*>(mr));
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  auto* const channel = make<Channel>(context);
  channel->fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  close(channel->fd);
  return destroy(static_cast<Channel*>(channel), channel->refcnt == 0);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* /*cq_context*/,
                      ibv_comp_channel* channel, int /*comp_vector*/) {
  ibv_cq_init_attr_ex wanted{.cqe = static_cast<std::uint32_t>(cqe), .channel = channel};
  return ibv_cq_ex_to_cq(create_cq_ex(context, &wanted));
}

int ibv_destroy_cq(ibv_cq* cq) {
  const Locked nic;
  Queue& queue = queue_of(cq);
  if (queue.channel != nullptr) --queue.channel->refcnt;
  return destroy(&queue, queue.users == 0 && queue.unacknowledged == 0);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** /*cq_context*/) {
  if (eventfd_t one = 0; eventfd_read(channel->fd, &one) != 0) return -1;
  const Locked nic;
  std::deque<Queue*>& events = static_cast<Channel*>(channel)->events;
  ++events.front()->unacknowledged;
  *cq = ibv_cq_ex_to_cq(events.front());
  events.pop_front();
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const Locked nic;
  queue_of(cq).unacknowledged -= static_cast<int>(nevents);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const Locked nic;
  const ibv_qp_init_attr& wanted = *qp_init_attr;
  if (wanted.qp_type == IBV_QPT_RAW_PACKET && !nic->settings.allows_raw_packets)
    return refuse<ibv_qp>(EPERM);
  // On mlx5, each request of an RC queue pair takes four of the 32768 blocks.
  if (wanted.cap.max_inline_data > 128 ||
      (wanted.qp_type == IBV_QPT_RC && wanted.cap.max_send_wr > 8192))
    return refuse<ibv_qp>(EINVAL);
  auto* const pair = make<Pair>(pd->context);
  pair->pd = pd;
  pair->send_cq = wanted.send_cq;
  pair->recv_cq = wanted.recv_cq;
  pair->qp_type = wanted.qp_type;
  pair->qp_num = ++nic->numbers;
  pair->capacity = wanted.cap;
  for (int* users : {&static_cast<Domain*>(pd)->users, &queue_of(pair->send_cq).users,
                     &queue_of(pair->recv_cq).users})
    ++*users;
  if (static_cast<Domain*>(pd)->parent.alloc != nullptr) {
    // As on a NIC, the ring has room for requests of several entries.
    const std::uint32_t entries = std::bit_ceil(4 * wanted.cap.max_send_wr);
    pair->direct.sq = {allocate(pd, std::size_t{entries} * MLX5_SEND_WQE_BB, MLX5DV_RES_TYPE_QP),
                       entries, MLX5_SEND_WQE_BB};
    pair->direct.dbrec = static_cast<std::uint32_t*>(allocate(pd, 8, MLX5DV_RES_TYPE_DBR));
    void* const page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    pair->direct.bf = {static_cast<std::byte*>(page) + kPage / 2, 256};
  }
  return nic->pairs[pair->qp_num] = pair;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const Locked nic;
  const ibv_qp_state next = attr->qp_state;
  if (!nic->require((next == IBV_QPS_ERR || next == qp->state + 1) &&
                        attr_mask == (IBV_QP_STATE | fields_for(qp->qp_type, next)) &&
                        ((attr_mask & IBV_QP_AV) == 0 || attr->ah_attr.is_global != 0),
                    "a queue pair goes through its states, with their attributes"))
    return EINVAL;
  qp->state = next;
  ibv_qp_attr& kept = static_cast<Pair*>(qp)->settings;
  if ((attr_mask & IBV_QP_ACCESS_FLAGS) != 0) kept.qp_access_flags = attr->qp_access_flags;
  if ((attr_mask & IBV_QP_PKEY_INDEX) != 0) kept.pkey_index = attr->pkey_index;
  if ((attr_mask & IBV_QP_SQ_PSN) != 0) kept.sq_psn = attr->sq_psn;
  if ((attr_mask & IBV_QP_AV) == 0) return 0;
  kept.ah_attr = attr->ah_attr;
  kept.dest_qp_num = attr->dest_qp_num;
  kept.rq_psn = attr->rq_psn;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  auto* const pair = static_cast<Pair*>(qp);
  pair->processor = {};
  const Locked nic;
  if (pair->table != nullptr) {
    --pair->table->users;
    return destroy(pair, pair->rules == 0);
  }
  if (pair->direct.bf.reg != nullptr)
    munmap(static_cast<std::byte*>(pair->direct.bf.reg) - kPage / 2, kPage);
  for (int* users : {&static_cast<Domain*>(qp->pd)->users, &queue_of(qp->send_cq).users,
                     &queue_of(qp->recv_cq).users})
    --*users;
  nic->pairs.erase(qp->qp_num);
  return destroy(pair, pair->rules == 0);
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  return status == IBV_WC_RETRY_EXC_ERR ? "transport retry counter exceeded" : "an error";
}

}  // extern "C"
