// Preloaded, this gives one of DPDK's ring ports what only hardware has: buffer split, external
// memory, rte_flow with RSS and tunnels, timestamps and scheduled sending. The port hears what it
// sends. DPDK itself still checks the configuration, and owns the buffers.

#include "dpdk_model.h"

#include <dlfcn.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf_dyn.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "toeplitz.h"

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace gpuwire::test::nic {
namespace {

using Bytes = std::vector<std::uint8_t>;
constexpr std::size_t kQueues = 4;

struct Item {
  rte_flow_item_type type;
  Bytes value;
  Bytes mask;
};

struct Rule {
  std::uint32_t priority;
  std::vector<Item> items;
  std::vector<std::uint16_t> queues;
  Bytes key;
  std::uint32_t mark = 0;
};

struct RxQueue {
  std::vector<rte_eth_rxseg_split> parts;
  std::deque<rte_mbuf*> arrived;
  /// As mlx5 does, it registers the external pages in which one of its pools' buffers starts.
  std::set<std::uintptr_t> pages;
};

struct Port {
  rte_eth_conf settings{};
  bool is_isolated = false;
  std::array<RxQueue, kQueues> queues;
  std::array<void*, kQueues> handles{};
  std::list<Rule> rules;
  std::deque<std::pair<std::uint64_t, Bytes>> leaving;
  std::map<const std::uint8_t*, std::size_t> mapped;
  /// As mlx5 does, it frees what it has sent only after sending more.
  std::deque<rte_mbuf*> sent;
  DpdkCounts counts{};
};

std::mutex mutex;
Port port;
const int kNotForChildren = unsetenv("LD_PRELOAD");

bool is_model(std::uint16_t number) {
  std::uint16_t own = 0;
  return rte_eth_dev_get_port_by_name(kDpdkModel, &own) == 0 && own == number;
}

std::uint64_t ticks() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(static_cast<double>(now.count()) * kTicksPerNs);
}

std::uint64_t& stamp_of(rte_mbuf* buffer) {
  const int offset = rte_mbuf_dynfield_lookup(RTE_MBUF_DYNFIELD_TIMESTAMP_NAME, nullptr);
  return *reinterpret_cast<std::uint64_t*>(reinterpret_cast<std::uint8_t*>(buffer) + offset);
}

std::uint64_t flag_named(const char* name) {
  const int bit = rte_mbuf_dynflag_lookup(name, nullptr);
  return bit < 0 ? 0 : std::uint64_t{1} << bit;
}

/// A NIC would fault on external memory that it has not been given.
std::uint8_t* reach(rte_mbuf* buffer) {
  auto* const data = rte_pktmbuf_mtod(buffer, std::uint8_t*);
  if (!RTE_MBUF_HAS_EXTBUF(buffer)) return data;
  const auto after = port.mapped.upper_bound(data);
  if (after == port.mapped.begin() ||
      data + buffer->data_len > std::prev(after)->first + std::prev(after)->second)
    std::abort();
  port.counts.external_bytes += buffer->data_len;
  return data;
}

std::uintptr_t page_of(const void* data) {
  const std::uint64_t page_bytes = rte_mem_virt2memseg_list(data)->page_sz;
  return reinterpret_cast<std::uintptr_t>(data) / page_bytes * page_bytes;
}

void register_pages(rte_mempool* /*pool*/, void* queue, void* object, unsigned /*index*/) {
  const auto* const buffer = static_cast<const rte_mbuf*>(object);
  if (RTE_MBUF_HAS_EXTBUF(buffer))
    static_cast<RxQueue*>(queue)->pages.insert(page_of(buffer->buf_addr));
}

/// Of the header that an item describes; 0 for one that the model does not know.
std::size_t size_of(rte_flow_item_type type) {
  const std::map<rte_flow_item_type, std::size_t> sizes{
      {RTE_FLOW_ITEM_TYPE_ETH, 14}, {RTE_FLOW_ITEM_TYPE_IPV4, 20}, {RTE_FLOW_ITEM_TYPE_IPV6, 40},
      {RTE_FLOW_ITEM_TYPE_UDP, 8},  {RTE_FLOW_ITEM_TYPE_VXLAN, 8}, {RTE_FLOW_ITEM_TYPE_GRE, 4},
      {RTE_FLOW_ITEM_TYPE_NVGRE, 8}};
  return sizes.contains(type) ? sizes.at(type) : 0;
}

std::optional<std::uint16_t> queue_by(const Rule& rule, Bytes frame) {
  frame.resize(frame.size() + 256);
  std::size_t at = 0;
  int next = 0;  // The EtherType or IP protocol that the last header gave.
  Bytes hashed;
  for (const Item& item : rule.items) {
    const std::map<rte_flow_item_type, int> announced{{RTE_FLOW_ITEM_TYPE_IPV4, 0x0800},
                                                      {RTE_FLOW_ITEM_TYPE_IPV6, 0x86dd},
                                                      {RTE_FLOW_ITEM_TYPE_UDP, 17},
                                                      {RTE_FLOW_ITEM_TYPE_GRE, 47},
                                                      {RTE_FLOW_ITEM_TYPE_NVGRE, 47}};
    if (announced.contains(item.type) && announced.at(item.type) != next) return std::nullopt;
    const std::uint8_t* const macs = &frame[at];
    if (item.type == RTE_FLOW_ITEM_TYPE_ETH && frame[at + 12] == 0x81) at += 4;
    const std::uint8_t* const header = &frame[at];
    for (std::size_t i = 0; i < item.mask.size(); ++i) {
      if ((((i < 12 ? macs : header)[i] ^ item.value[i]) & item.mask[i]) != 0) return std::nullopt;
    }
    at += item.type == RTE_FLOW_ITEM_TYPE_IPV4 ? (header[0] & 15) * 4 : size_of(item.type);
    next = item.type == RTE_FLOW_ITEM_TYPE_IPV4   ? header[9]
           : item.type == RTE_FLOW_ITEM_TYPE_IPV6 ? header[6]
                                                  : frame[at - 2] << 8 | frame[at - 1];
    if (item.type == RTE_FLOW_ITEM_TYPE_IPV4) hashed.assign(header + 12, header + 20);
    if (item.type == RTE_FLOW_ITEM_TYPE_UDP) hashed.insert(hashed.end(), header, header + 4);
  }
  return rule.queues[rule.key.empty() ? 0 : toeplitz(rule.key, hashed) % rule.queues.size()];
}

void arrive(const Bytes& frame) {
  std::optional<std::uint16_t> number;
  std::uint32_t mark = 0;
  for (const std::uint32_t priority : {0, 1}) {
    for (const Rule& rule : port.rules) {
      if (number || rule.priority != priority) continue;
      number = queue_by(rule, frame);
      if (number) mark = rule.mark;
    }
  }
  if (!number && port.is_isolated) {
    ++port.counts.left_to_kernel;
    return;
  }
  RxQueue& queue = port.queues.at(number.value_or(0));
  rte_mbuf* head = nullptr;
  for (std::size_t at = 0, index = 0; at < frame.size(); ++index) {
    const rte_eth_rxseg_split& part = queue.parts.at(index);
    rte_mbuf* const buffer = rte_pktmbuf_alloc(part.mp);
    if (buffer == nullptr) std::abort();  // The tests never send that much at once.
    if (index != 0) buffer->data_off = part.offset;
    buffer->pkt_len = buffer->data_len = std::min<std::size_t>(part.length, frame.size() - at);
    std::uint8_t* const data = reach(buffer);
    if (RTE_MBUF_HAS_EXTBUF(buffer) &&
        (!queue.pages.contains(page_of(data)) ||
         !queue.pages.contains(page_of(data + buffer->data_len - 1))))
      std::abort();
    std::copy_n(&frame[at], buffer->data_len, data);
    at += buffer->data_len;
    if (head != nullptr) rte_pktmbuf_chain(head, buffer);
    if (head == nullptr) head = buffer;
  }
  if ((port.settings.rxmode.offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0) {
    head->ol_flags |= flag_named(RTE_MBUF_DYNFLAG_RX_TIMESTAMP_NAME);
    stamp_of(head) = ticks();
  }
  if (mark != 0) {
    head->ol_flags |= RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID;
    head->hash.fdir.hi = mark;
    ++port.counts.marked;
  }
  ++port.counts.received.at(number.value_or(0));
  queue.arrived.push_back(head);
}

void pass_time() {
  for (; !port.leaving.empty() && port.leaving.front().first <= ticks(); port.leaving.pop_front())
    arrive(port.leaving.front().second);
}

std::uint16_t receive(void* handle, rte_mbuf** buffers, std::uint16_t most) {
  const std::scoped_lock lock(mutex);
  pass_time();
  std::deque<rte_mbuf*>& arrived = static_cast<RxQueue*>(handle)->arrived;
  std::uint16_t count = 0;
  for (; count < most && !arrived.empty(); arrived.pop_front()) buffers[count++] = arrived.front();
  return count;
}

std::uint16_t send(void* /*handle*/, rte_mbuf** buffers, std::uint16_t count) {
  const std::scoped_lock lock(mutex);
  count = std::min<std::uint16_t>(count, 10);  // As if its ring were full.
  for (std::uint16_t i = 0; i < count; ++i) {
    rte_mbuf* const head = buffers[i];
    const std::uint64_t offloads = port.settings.txmode.offloads;
    if (head->nb_segs > 1 && (offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0) std::abort();
    Bytes frame;
    for (rte_mbuf* part = head; part != nullptr; part = part->next) {
      const std::uint8_t* const data = reach(part);
      frame.insert(frame.end(), data, data + part->data_len);
    }
    if (frame.size() != head->pkt_len) std::abort();
    const bool waits = (offloads & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP) != 0 &&
                       (head->ol_flags & flag_named(RTE_MBUF_DYNFLAG_TX_TIMESTAMP_NAME)) != 0;
    port.counts.scheduled += waits ? 1 : 0;
    port.leaving.emplace_back(waits ? stamp_of(head) : 0, frame);
    port.sent.push_back(head);
  }
  for (; port.sent.size() > 32; port.sent.pop_front()) rte_pktmbuf_free(port.sent.front());
  pass_time();
  return count;
}

std::optional<Rule> read_rule(const rte_flow_attr& attributes, const rte_flow_item* item,
                              const rte_flow_action* action) {
  Rule rule{attributes.priority, {}, {}, {}};
  for (; item->type != RTE_FLOW_ITEM_TYPE_END; ++item) {
    if (size_of(item->type) == 0) return std::nullopt;
    const auto bytes = [&](const void* fields) {
      const auto* const first = static_cast<const std::uint8_t*>(fields);
      return fields == nullptr ? Bytes() : Bytes(first, first + size_of(item->type));
    };
    rule.items.push_back({item->type, bytes(item->spec), bytes(item->mask)});
  }
  if (action->type == RTE_FLOW_ACTION_TYPE_MARK)
    rule.mark = static_cast<const rte_flow_action_mark*>(action++->conf)->id;
  if (action->type == RTE_FLOW_ACTION_TYPE_QUEUE) {
    rule.queues = {static_cast<const rte_flow_action_queue*>(action->conf)->index};
  } else {
    const auto& rss = *static_cast<const rte_flow_action_rss*>(action->conf);
    rule.queues.assign(rss.queue, rss.queue + rss.queue_num);
    rule.key.assign(rss.key, rss.key + rss.key_len);
  }
  const bool is_valid = attributes.ingress != 0 && action[1].type == RTE_FLOW_ACTION_TYPE_END &&
                        (rule.key.empty() || rule.key.size() == 40);
  return is_valid ? std::optional(rule) : std::nullopt;
}

}  // namespace
}  // namespace gpuwire::test::nic

using namespace gpuwire::test::nic;  // NOLINT(google-build-using-namespace)

DpdkCounts gpuwire_dpdk_model_counts() {
  const std::scoped_lock lock(mutex);
  return port.counts;
}

int rte_eth_dev_info_get(std::uint16_t port_id, rte_eth_dev_info* dev_info) {
  const int outcome = REAL(rte_eth_dev_info_get)(port_id, dev_info);
  if (outcome != 0 || !is_model(port_id)) return outcome;
  const std::uint64_t split = RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
  dev_info->max_rx_queues = kQueues;
  dev_info->hash_key_size = 40;
  dev_info->rx_offload_capa |= split | RTE_ETH_RX_OFFLOAD_TIMESTAMP;
  dev_info->rx_queue_offload_capa |= split;
  dev_info->tx_offload_capa |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP;
  dev_info->rx_seg_capa.multi_pools = 1;
  dev_info->rx_seg_capa.offset_allowed = 1;
  dev_info->rx_seg_capa.max_nseg = 32;
  dev_info->driver_name = "net_model";
  return 0;
}

int rte_eth_dev_configure(std::uint16_t port_id, std::uint16_t nb_rx_queue,
                          std::uint16_t nb_tx_queue, const rte_eth_conf* eth_conf) {
  if (is_model(port_id)) {
    port.settings = *eth_conf;
    port.counts = {};
  }
  return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, eth_conf);
}

int rte_eth_rx_queue_setup(std::uint16_t port_id, std::uint16_t rx_queue_id,
                           std::uint16_t nb_rx_desc, unsigned socket_id,
                           const rte_eth_rxconf* rx_conf, rte_mempool* mb_pool) {
  if (is_model(port_id)) {
    auto& parts = port.queues.at(rx_queue_id).parts = {};
    for (std::uint16_t i = 0; i < rx_conf->rx_nseg; ++i) parts.push_back(rx_conf->rx_seg[i].split);
    if (mb_pool != nullptr)
      parts.push_back({mb_pool, static_cast<std::uint16_t>(rte_pktmbuf_data_room_size(mb_pool) -
                                                           RTE_PKTMBUF_HEADROOM)});
    for (const rte_eth_rxseg_split& part : parts)
      rte_mempool_obj_iter(part.mp, register_pages, &port.queues.at(rx_queue_id));
  }
  return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf,
                                      mb_pool);
}

int rte_eth_dev_start(std::uint16_t port_id) {
  const int outcome = REAL(rte_eth_dev_start)(port_id);
  if (outcome != 0 || !is_model(port_id)) return outcome;
  for (std::size_t i = 0; i < kQueues; ++i) port.handles.at(i) = &port.queues.at(i);
  rte_eth_fp_ops[port_id].rxq.data = port.handles.data();
  rte_eth_fp_ops[port_id].rx_pkt_burst = receive;
  rte_eth_fp_ops[port_id].tx_pkt_burst = gpuwire::test::nic::send;
  return 0;
}

int rte_eth_dev_close(std::uint16_t port_id) {
  if (is_model(port_id)) {
    if (!port.rules.empty() || !port.mapped.empty()) std::abort();
    for (rte_mbuf* buffer : port.sent) rte_pktmbuf_free(buffer);
    port = {.counts = port.counts};
  }
  return REAL(rte_eth_dev_close)(port_id);
}

int rte_eth_read_clock(std::uint16_t port_id, std::uint64_t* clock) {
  *clock = ticks();
  return is_model(port_id) ? 0 : -ENOTSUP;
}

int rte_dev_dma_map(rte_device* /*dev*/, void* addr, std::uint64_t /*iova*/, std::size_t len) {
  port.mapped[static_cast<std::uint8_t*>(addr)] = len;
  return 0;
}

int rte_dev_dma_unmap(rte_device* /*dev*/, void* addr, std::uint64_t /*iova*/,
                      std::size_t /*len*/) {
  port.mapped.erase(static_cast<std::uint8_t*>(addr));
  return 0;
}

int rte_flow_isolate(std::uint16_t port_id, int set, rte_flow_error* error) {
  if (!is_model(port_id)) return REAL(rte_flow_isolate)(port_id, set, error);
  port.is_isolated = set != 0;
  return 0;
}

int rte_flow_validate(std::uint16_t port_id, const rte_flow_attr* attr,
                      const rte_flow_item pattern[], const rte_flow_action actions[],
                      rte_flow_error* error) {
  if (!is_model(port_id)) return REAL(rte_flow_validate)(port_id, attr, pattern, actions, error);
  return read_rule(*attr, pattern, actions) ? 0 : -ENOTSUP;
}

rte_flow* rte_flow_create(std::uint16_t port_id, const rte_flow_attr* attr,
                          const rte_flow_item pattern[], const rte_flow_action actions[],
                          rte_flow_error* error) {
  if (!is_model(port_id)) return REAL(rte_flow_create)(port_id, attr, pattern, actions, error);
  const std::optional<Rule> rule = read_rule(*attr, pattern, actions);
  const std::scoped_lock lock(mutex);
  return rule ? reinterpret_cast<rte_flow*>(&port.rules.emplace_back(*rule)) : nullptr;
}

int rte_flow_destroy(std::uint16_t port_id, rte_flow* flow, rte_flow_error* error) {
  if (!is_model(port_id)) return REAL(rte_flow_destroy)(port_id, flow, error);
  const std::scoped_lock lock(mutex);
  port.rules.remove_if([&](const Rule& rule) { return static_cast<const void*>(&rule) == flow; });
  return 0;
}
