#include "engines/dpdk/module/pools.h"

#include <rte_errno.h>
#include <rte_lcore.h>

namespace gpuwire::detail {
namespace {

static_assert(RTE_PKTMBUF_HEADROOM == DpdkPort::kHeadroom);

std::string next_pool_name() {
  static std::atomic<unsigned> made{0};
  return "gpuwire" + std::to_string(made++);
}

std::shared_ptr<rte_mempool> own_pool(rte_mempool* pool) {
  if (pool != nullptr) return {pool, rte_mempool_free};
  throw Error(Layer::lifecycle,
              std::string("DPDK cannot allocate packet buffers: ") + rte_strerror(rte_errno),
              "Reserve more huge pages (vm.nr_hugepages), or lower the region's num_bufs.");
}

rte_pktmbuf_extmem describe(std::span<std::byte> memory, std::size_t stride) {
  return {memory.data(), reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(),
          static_cast<std::uint16_t>(stride)};
}

std::shared_ptr<rte_mempool> make_pool(const DpdkPort::Queue& queue, const DpdkPort::Slots& slots,
                                       std::size_t longest, int node) {
  const unsigned cache =
      queue.keeps_order || queue.buffers < 2 * DpdkPort::kCacheReserve ? 0 : DpdkPort::kCacheSize;
  if (slots.stride == 0) {
    // Some drivers round the room down to whole KiB.
    const std::size_t room = std::min<std::size_t>(
        DpdkPort::kHeadroom + round_up<std::size_t>(longest + RTE_ETHER_CRC_LEN, 1024), UINT16_MAX);
    return own_pool(
        rte_pktmbuf_pool_create(next_pool_name().c_str(), queue.buffers, cache, 0, room, node));
  }
  const rte_pktmbuf_extmem memory =
      describe(slots.memory.last(queue.buffers * slots.stride), slots.stride);
  return own_pool(rte_pktmbuf_pool_create_extbuf(next_pool_name().c_str(), queue.buffers, cache, 0,
                                                 slots.stride, node, &memory, 1));
}

/// Where a body that scatters has its own memory.
void*& home_of(rte_mbuf* body) {
  return *static_cast<void**>(rte_mbuf_to_priv(body));
}

}  // namespace

QueuePools::QueuePools(const DpdkPort::Queue& queue, std::size_t longest, int node)
    : queue_(queue), longest_(longest), heads_(make_pool(queue, queue.heads, longest, node)) {
  if (scatters()) {
    make_scattering_bodies(node);
  } else if (queue.bodies.stride != 0) {
    bodies_ = make_pool(queue, queue.bodies, longest, node);
  }
}

/// A driver looks a buffer's key up among the pages of its pool's buffers. So the pool also has one
/// buffer in each page of the batches, which is never used.
void QueuePools::make_scattering_bodies(int node) {
  constexpr std::size_t kHalfPage = DpdkPort::kPageBytes / 2;
  const std::array memories{
      describe(queue_.bodies.memory.last(queue_.own_bodies * queue_.bodies.stride),
               queue_.bodies.stride),
      describe(queue_.batches, kHalfPage)};
  const std::size_t count = queue_.own_bodies + queue_.batches.size() / kHalfPage;
  bodies_ = own_pool(rte_pktmbuf_pool_create_extbuf(next_pool_name().c_str(), count, 0,
                                                    sizeof(void*), queue_.body_bytes, node,
                                                    memories.data(), memories.size()));
  spare_bodies_.reserve(queue_.own_bodies);
  while (rte_mbuf* const body = rte_mbuf_raw_alloc(bodies())) {
    home_of(body) = body->buf_addr;
    if (body->buf_iova - memories[0].buf_iova < memories[0].buf_len) spare_bodies_.push_back(body);
  }
  for (std::size_t i = 0; i < queue_.ring + DpdkPort::kMostAtOnce; ++i) post_body(nullptr);
}

std::vector<rte_eth_rxseg> QueuePools::segments() const {
  const auto segment = [](rte_mempool* pool, std::size_t length, std::size_t offset = 0) {
    rte_eth_rxseg made{};
    made.split = {pool, static_cast<std::uint16_t>(length), static_cast<std::uint16_t>(offset)};
    return made;
  };
  if (!bodies_) return {};
  if (scatters()) {
    return {segment(heads(), queue_.split), segment(bodies(), queue_.body_bytes),
            segment(heads(), longest_)};
  }
  return {
      segment(heads(), queue_.split),
      segment(bodies(), queue_.bodies.stride - queue_.room_before_body, queue_.room_before_body)};
}

bool QueuePools::add_missing_body(rte_mbuf* head) const {
  if (head->next != nullptr || queue_.room_before_body == 0) return true;
  head->next = rte_pktmbuf_alloc(bodies());
  if (head->next == nullptr) return false;
  head->next->data_off = queue_.room_before_body;
  head->nb_segs = 2;
  return true;
}

void QueuePools::post_body(std::byte* slot) {
  rte_mbuf* const body = spare_bodies_.back();
  spare_bodies_.pop_back();
  body->buf_addr = slot != nullptr ? slot : home_of(body);
  body->buf_iova = reinterpret_cast<std::uintptr_t>(body->buf_addr);
  rte_mbuf_raw_free(body);
}

void QueuePools::recover_body(rte_mbuf* head) {
  rte_mbuf* const body = head->next;
  if (body == nullptr || body->pool != bodies()) return;
  head->next = std::exchange(body->next, nullptr);
  --head->nb_segs;
  body->nb_segs = 1;
  spare_bodies_.push_back(body);
}

void register_thread() {
  struct Registration {
    Registration() = default;
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;
    ~Registration() {
      if (is_ours) rte_thread_unregister();
    }
    bool is_ours = rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() == 0;
  };
  thread_local const Registration registration;
}

}  // namespace gpuwire::detail
