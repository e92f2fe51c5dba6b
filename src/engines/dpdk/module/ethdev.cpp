#include "engines/dpdk/module/ethdev.h"

#include <net/if.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_mbuf_dyn.h>
#include <unistd.h>

#include <bit>
#include <deque>

#include "base/files.h"
#include "engines/dpdk/module/pools.h"
#include "engines/dpdk/module/rule.h"

namespace gpuwire::detail {
namespace {

static_assert(sizeof(rte_mbuf_ext_shared_info) <= sizeof(DpdkLoan::shared_info));

class Ethdev final : public DpdkPort {
 public:
  Ethdev(std::uint16_t port, std::shared_ptr<void> on_closed)
      : on_closed_(std::move(on_closed)), port_(port), node_(rte_eth_dev_socket_id(port)) {
    check_dpdk(rte_eth_dev_info_get(port_, &info_), "describe the port");
    rte_ether_addr mac{};
    rte_eth_macaddr_get(port_, &mac);
    const std::uint64_t split = RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
    capabilities_ = {
        .mac = std::bit_cast<MacAddress>(mac),
        .mtu = read_mtu(),
        .rx_queues = std::max<std::size_t>(info_.max_rx_queues, 1),
        .tx_queues = std::max<std::size_t>(info_.max_tx_queues, 1),
        .pairs_queues = std::string_view(info_.driver_name) == "net_tap",
        .splits = (info_.rx_offload_capa & split) == split && info_.rx_seg_capa.max_nseg >= 2 &&
                  info_.rx_seg_capa.multi_pools != 0 &&
                  (info_.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0,
        .offsets_bodies =
            info_.rx_seg_capa.offset_allowed != 0 && info_.rx_seg_capa.offset_align_log2 <= 6,
        .scatters = info_.rx_seg_capa.max_nseg >= 3,
        .passes_buffers = std::string_view(info_.driver_name) == "net_ring",
        .stamps = (info_.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0,
        .schedules = (info_.tx_offload_capa & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP) != 0};
  }
  Ethdev(const Ethdev&) = delete;
  Ethdev& operator=(const Ethdev&) = delete;

  ~Ethdev() override {
    if (is_started_) {
      drain();
      rte_eth_dev_stop(port_);
    }
    for (const std::span<std::byte> memory : mapped_)
      rte_dev_dma_unmap(info_.device, memory.data(), iova_of(memory), memory.size());
    rte_eth_dev_close(port_);
    rx_.clear();
    tx_.clear();
    for (const std::span<std::byte> memory : mapped_)
      rte_extmem_unregister(memory.data(), memory.size());
  }

  const Capabilities& capabilities() const override { return capabilities_; }

  bool map(std::span<std::byte> memory) override {
    // Virtual addresses stand for IOVAs. mlx5 uses keys instead, in either mode.
    if (rte_eal_iova_mode() != RTE_IOVA_VA &&
        !std::string_view(info_.driver_name).starts_with("mlx5"))
      return false;
    const std::size_t page = (iova_of(memory) | memory.size()) % kPageBytes == 0
                                 ? kPageBytes
                                 : static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    if (rte_extmem_register(memory.data(), memory.size(), nullptr, 0, page) != 0) return false;
    if (rte_dev_dma_map(info_.device, memory.data(), iova_of(memory), memory.size()) != 0) {
      rte_extmem_unregister(memory.data(), memory.size());
      return false;
    }
    mapped_.push_back(memory);
    return true;
  }

  bool start(const Setup& setup) override {
    rte_flow_error ignored{};
    const bool is_isolated = setup.isolates && rte_flow_isolate(port_, 1, &ignored) == 0;
    configure(setup);
    for (const Queue& queue : setup.rx) add_rx_queue(queue, setup.longest);
    for (const Queue& queue : setup.tx) {
      tx_.emplace_back(queue, setup.longest, node_);
      check_dpdk(rte_eth_tx_queue_setup(port_, tx_.size() - 1,
                                        ring_size(queue.ring, info_.tx_desc_lim), node_, nullptr),
                 "set up a send queue");
    }
    check_dpdk(rte_eth_dev_start(port_), "start the port");
    is_started_ = true;
    // Flows choose frames whatever their destination.
    if (!is_isolated) rte_eth_promiscuous_enable(port_);
    capabilities_.mtu = read_mtu();
    earlier_drops_ = read_drops();
    return is_isolated;
  }

  bool has_link() override {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port_, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
  }

  std::optional<std::uint64_t> read_clock() override {
    std::uint64_t ticks = 0;
    return rte_eth_read_clock(port_, &ticks) == 0 ? std::optional(ticks) : std::nullopt;
  }

  std::uint64_t read_drops() override {
    rte_eth_stats counts{};
    rte_eth_stats_get(port_, &counts);
    return std::max(counts.imissed + counts.ierrors, earlier_drops_) - earlier_drops_ + own_drops_;
  }

  bool takes_rule(const FlowPattern& pattern, std::span<const std::uint32_t> queues) override {
    const DpdkRule rule(pattern, queues, info_.hash_key_size);
    rte_flow_error ignored{};
    return rte_flow_validate(port_, &rule.attributes, rule.items.data(), rule.actions.data(),
                             &ignored) == 0;
  }

  std::shared_ptr<void> add_rule(const FlowPattern& pattern, std::span<const std::uint32_t> queues,
                                 std::uint32_t mark) override {
    const DpdkRule rule(pattern, queues, info_.hash_key_size, mark);
    rte_flow_error ignored{};
    rte_flow* const made =
        rte_flow_create(port_, &rule.attributes, rule.items.data(), rule.actions.data(), &ignored);
    if (made == nullptr) return nullptr;
    return std::shared_ptr<rte_flow>(made, [port = port_](rte_flow* flow) {
      rte_flow_error error{};
      rte_flow_destroy(port, flow, &error);
    });
  }

  std::shared_ptr<const void> memory_of(std::size_t queue) override {
    return rx_[queue].share_heads();
  }

  std::size_t receive(std::size_t queue, std::span<DpdkFrame> frames) override {
    register_thread();
    const QueuePools& pools = rx_[queue];
    std::array<rte_mbuf*, kMostAtOnce> buffers;
    const std::size_t arrived = rte_eth_rx_burst(port_, queue, buffers.data(), frames.size());
    std::size_t count = 0;
    for (rte_mbuf* const head : std::span(buffers).first(arrived)) {
      if (!pools.add_missing_body(head)) [[unlikely]] {
        rte_pktmbuf_free(head);
        ++own_drops_;
        continue;
      }
      rte_mbuf* const body = head->next;
      frames[count++] = {
          head,
          data_of(head),
          body != nullptr ? data_of(body) : nullptr,
          body != nullptr && body->next != nullptr ? data_of(body->next) : nullptr,
          head->data_len,
          head->pkt_len,
          (head->ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0 ? head->hash.fdir.hi : 0,
          (head->ol_flags & stamped_) != 0 ? std::optional(ticks_of(head)) : std::nullopt,
          head->pool == pools.heads(),
          checksums_of(*head)};
      rte_prefetch0(data_of(head));
    }
    return count;
  }

  void free(std::span<void* const> buffers) override {
    auto** const heads = reinterpret_cast<rte_mbuf**>(const_cast<void**>(buffers.data()));
    for (QueuePools& pools : rx_) {
      for (std::size_t i = 0; pools.scatters() && i < buffers.size(); ++i)
        pools.recover_body(heads[i]);
    }
    rte_pktmbuf_free_bulk(heads, buffers.size());
  }

  bool has_spare_body(std::size_t queue) const override { return rx_[queue].has_spare_body(); }
  void post_body(std::size_t queue, std::byte* slot) override { rx_[queue].post_body(slot); }

  bool take_frames(std::size_t queue, std::span<DpdkFrame> frames, DpdkLoan* loan) override {
    register_thread();
    std::array<rte_mbuf*, kMostAtOnce> heads;
    std::array<rte_mbuf*, kMostAtOnce> bodies;
    const auto is_chain = [](const DpdkFrame& frame) {
      return frame.head_size != 0 && frame.size > frame.head_size;
    };
    const auto chains = std::count_if(frames.begin(), frames.end(), is_chain);
    const QueuePools& pools = tx_[queue];
    if (rte_pktmbuf_alloc_bulk(pools.heads(), heads.data(), frames.size()) != 0) return false;
    if (chains != 0 && rte_pktmbuf_alloc_bulk(loan != nullptr ? pools.heads() : pools.bodies(),
                                              bodies.data(), chains) != 0) {
      rte_pktmbuf_free_bulk(heads.data(), frames.size());
      return false;
    }
    rte_mbuf_ext_shared_info* const shared = loan != nullptr ? open_loan(*loan, frames) : nullptr;
    for (std::size_t i = 0, next_body = 0; i < frames.size(); ++i) {
      DpdkFrame& frame = frames[i];
      rte_mbuf* const head = heads[i];
      head->data_len = frame.head_size;
      head->pkt_len = frame.size;
      frame.buffer = head;
      frame.head = data_of(head);
      if (frame.size == frame.head_size) continue;
      rte_mbuf* body = head;
      if (is_chain(frame)) {
        head->nb_segs = 2;
        body = head->next = bodies[next_body++];
      }
      const auto bytes = static_cast<std::uint16_t>(frame.size - frame.head_size);
      if (shared != nullptr)
        rte_pktmbuf_attach_extbuf(body, frame.body, iova_of({frame.body, bytes}), bytes, shared);
      body->data_len = bytes;
      frame.body = data_of(body);
    }
    return true;
  }

  std::size_t send(std::size_t queue, std::span<const DpdkFrame> frames) override {
    std::array<rte_mbuf*, kMostAtOnce> buffers;
    for (std::size_t i = 0; i < frames.size(); ++i) {
      buffers[i] = static_cast<rte_mbuf*>(frames[i].buffer);
      if (!frames[i].ticks) continue;
      buffers[i]->ol_flags |= scheduled_;
      ticks_of(buffers[i]) = *frames[i].ticks;
    }
    return rte_eth_tx_burst(port_, queue, buffers.data(), frames.size());
  }

 private:
  static std::uint64_t iova_of(std::span<std::byte> memory) {
    return reinterpret_cast<std::uintptr_t>(memory.data());
  }
  static rte_mbuf_ext_shared_info* open_loan(DpdkLoan& loan, std::span<const DpdkFrame> frames) {
    const auto bodies = std::count_if(frames.begin(), frames.end(),
                                      [](auto& frame) { return frame.size > frame.head_size; });
    auto* const shared = new (loan.shared_info.data()) rte_mbuf_ext_shared_info{
        [](void*, void* own) { static_cast<DpdkLoan*>(own)->is_returned = true; }, &loan};
    rte_mbuf_ext_refcnt_set(shared, bodies);
    loan.is_returned = bodies == 0;
    return shared;
  }

  static std::byte* data_of(rte_mbuf* buffer) { return rte_pktmbuf_mtod(buffer, std::byte*); }
  rte_mbuf_timestamp_t& ticks_of(rte_mbuf* buffer) const {
    return *reinterpret_cast<rte_mbuf_timestamp_t*>(reinterpret_cast<std::byte*>(buffer) +
                                                    ticks_at_);
  }
  static std::uint16_t ring_size(std::size_t wanted, const rte_eth_desc_lim& limits) {
    return std::max<std::size_t>(
        std::bit_floor(std::min<std::size_t>({wanted, limits.nb_max, 16384})), limits.nb_min);
  }

  /// A virtual device may keep its rings for its next user, who must not find our buffers there.
  void drain() const {
    std::array<rte_mbuf*, kMostAtOnce> buffers;
    for (std::size_t queue = 0; queue < rx_.size(); ++queue) {
      for (int turn = 0; turn < 16; ++turn)
        rte_pktmbuf_free_bulk(buffers.data(),
                              rte_eth_rx_burst(port_, queue, buffers.data(), buffers.size()));
    }
  }

  /// Many releases of mlx5 report 1500, whatever the kernel's interface has.
  std::size_t read_mtu() const {
    std::array<char, IF_NAMESIZE> name{};
    if (info_.if_index != 0 && if_indextoname(info_.if_index, name.data()) != nullptr) {
      if (const auto mtu = number_in(Path("/sys/class/net") / name.data() / "mtu")) return *mtu;
    }
    std::uint16_t mtu = RTE_ETHER_MTU;
    rte_eth_dev_get_mtu(port_, &mtu);
    return mtu;
  }

  /// mlx5 reports a wrong checksum as unknown, and not as bad.
  ChecksumReport checksums_of(const rte_mbuf& packet) const {
    const std::uint64_t of_udp = packet.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    const bool is_good =
        (of_udp == RTE_MBUF_F_RX_L4_CKSUM_GOOD || of_udp == RTE_MBUF_F_RX_L4_CKSUM_NONE) &&
        (packet.ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) != RTE_MBUF_F_RX_IP_CKSUM_BAD;
    if (is_good) return ChecksumReport::good;
    return checks_udp_ ? ChecksumReport::not_good : ChecksumReport::unchecked;
  }

  void configure(const Setup& setup) {
    const auto has_bodies = [](const std::vector<Queue>& queues) {
      return std::any_of(queues.begin(), queues.end(),
                         [](auto& each) { return each.bodies.stride != 0; });
    };
    rte_eth_conf wanted{};
    wanted.rxmode.offloads =
        info_.rx_offload_capa & (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM);
    checks_udp_ = (wanted.rxmode.offloads & RTE_ETH_RX_OFFLOAD_UDP_CKSUM) != 0;
    if (has_bodies(setup.rx))
      wanted.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
    if (has_bodies(setup.tx)) wanted.txmode.offloads |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    if (setup.stamps) {
      wanted.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TIMESTAMP;
      check_dpdk(rte_mbuf_dyn_rx_timestamp_register(&ticks_at_, &stamped_) < 0 ? -rte_errno : 0,
                 "keep timestamps");
    }
    if (setup.schedules) {
      wanted.txmode.offloads |= RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP;
      check_dpdk(rte_mbuf_dyn_tx_timestamp_register(&ticks_at_, &scheduled_) < 0 ? -rte_errno : 0,
                 "keep send times");
    }
    // The MTU is only ever raised, since the kernel may share the port.
    const std::size_t overhead = info_.max_mtu != UINT16_MAX && info_.max_rx_pktlen > info_.max_mtu
                                     ? info_.max_rx_pktlen - info_.max_mtu
                                     : RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
    wanted.rxmode.mtu = std::min<std::size_t>(
        {std::max(capabilities_.mtu, setup.keeps_mtu ? 0 : setup.longest - kWrapHeadroom),
         info_.max_mtu, info_.max_rx_pktlen - overhead});
    check_dpdk(rte_eth_dev_configure(port_, setup.rx.size(), setup.tx.size(), &wanted),
               "configure the port");
    if (wanted.rxmode.mtu > capabilities_.mtu) rte_eth_dev_set_mtu(port_, wanted.rxmode.mtu);
  }

  void add_rx_queue(const Queue& queue, std::size_t longest) {
    const QueuePools& pools = rx_.emplace_back(queue, longest, node_);
    rte_eth_rxconf wanted = info_.default_rxconf;
    wanted.rx_drop_en = 1;  // A full queue then holds up no other.
    std::vector<rte_eth_rxseg> segments = pools.segments();
    if (!segments.empty()) {
      wanted.offloads |= RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
      wanted.rx_seg = segments.data();
      wanted.rx_nseg = segments.size();
    }
    // Each segment takes a descriptor, and mlx5 rounds their number up to a power of two.
    const std::size_t descriptors = queue.ring * std::bit_ceil(segments.size());
    check_dpdk(
        rte_eth_rx_queue_setup(port_, rx_.size() - 1, ring_size(descriptors, info_.rx_desc_lim),
                               node_, &wanted, segments.empty() ? pools.heads() : nullptr),
        "set up a receive queue");
  }

  std::shared_ptr<void> on_closed_;
  const std::uint16_t port_;
  const int node_;
  rte_eth_dev_info info_{};
  Capabilities capabilities_;
  std::vector<std::span<std::byte>> mapped_;
  std::deque<QueuePools> rx_;
  std::deque<QueuePools> tx_;
  int ticks_at_ = 0;
  std::uint64_t stamped_ = 0;  ///< An mbuf's flag, as is the next.
  bool checks_udp_ = false;
  std::uint64_t scheduled_ = 0;
  std::uint64_t earlier_drops_ = 0;
  std::atomic<std::uint64_t> own_drops_{0};
  bool is_started_ = false;
};

}  // namespace

std::unique_ptr<DpdkPort> adopt_ethdev(std::uint16_t port, std::shared_ptr<void> on_closed) {
  return std::make_unique<Ethdev>(port, std::move(on_closed));
}

}  // namespace gpuwire::detail
