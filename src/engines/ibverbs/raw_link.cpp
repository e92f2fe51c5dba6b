#include "engines/ibverbs/raw_link.h"

#include <linux/if_ether.h>

#include <bit>
#include <cstring>

#include "net/net_device.h"
#include "packet/rss.h"
#include "verbs/mlx5.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint8_t kRssKeyBytes = 40;
constexpr std::uint64_t kHashedFields = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 |
                                        IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP;

/// A rule's header, and its specifications right behind it.
class RuleBuilder {
 public:
  explicit RuleBuilder(const ibv_flow_attr& header) : header_(header) {}

  template <class Spec>
  void add(ibv_flow_spec_type type, Spec spec) {
    spec.type = type;
    spec.size = sizeof spec;
    std::memcpy(&bytes_.at(size_), &spec, sizeof spec);
    size_ += sizeof spec;
    ++header_.num_of_specs;
  }

  ibv_flow_attr* finish() {
    header_.size = size_;
    return new (bytes_.data()) ibv_flow_attr(header_);
  }

 private:
  ibv_flow_attr header_;
  alignas(ibv_flow_attr)
      std::array<std::byte, sizeof(ibv_flow_attr) + 4 * sizeof(ibv_flow_spec)> bytes_{};
  std::uint16_t size_ = sizeof(ibv_flow_attr);
};

}  // namespace

RawPort find_raw_port(const std::string& address) {
  const std::string wanted = find_device(address);
  std::vector<std::string> choices;
  for (const RdmaPort& port : usable_rdma_ports()) {
    if (port.link_layer != "Ethernet" || port.is_software()) continue;
    for (const std::string& interface : names_in(port.folder / "device/net")) {
      const Path folder = port.folder / "device/net" / interface;
      if (number_in(folder / "dev_port").value_or(0) + 1 != parse_unsigned(port.port)) continue;
      if (interface == wanted || address == port.device || address == port.name())
        return {port, folder};
      choices.push_back(interface);
    }
  }
  throw Error(Layer::device, address + " is not the Ethernet port of an RDMA NIC",
              choices.empty() ? "The ibverbs engine needs one, such as a ConnectX."
                              : "Use one of: " + join(choices) + ".");
}

RawLink::RawLink(const InterfaceConfig& interface, bool hears_itself, Diagnostics& diagnostics)
    : name(interface.name),
      where(find_raw_port(interface.address)),
      device(where.port),
      mtu(number_in(where.interface / "mtu").value_or(ETH_DATA_LEN)),
      mac(parse_mac(first_line(where.interface / "address")).value_or(MacAddress{})),
      hears_itself_(hears_itself),
      stamps_(interface.rx.hardware_timestamps),
      diagnostics_(diagnostics) {
  if (hears_itself) mlx5(device.context(), "loopback: hw");
  diagnostics.warn("the ibverbs engine is experimental: it has run only against a model of a NIC");
  if (!where.port.is_active())
    diagnostics.warn(
        fmt::format("interface '{}': the link of {} is down", name, where.port.name()));
}

bool RawLink::has_rss() const {
  const ibv_rss_caps& able = device.limits.rss_caps;
  return ibv_is_qpt_supported(able.supported_qpts, IBV_QPT_RAW_PACKET) != 0 &&
         able.max_rwq_indirection_table_size >= kRssTableSize &&
         (able.rx_hash_function & IBV_RX_HASH_FUNC_TOEPLITZ) != 0 &&
         (able.rx_hash_fields_mask & kHashedFields) == kHashedFields;
}

void RawLink::refuse_queue(int code) const {
  if (code != EPERM) refuse_verb(device.on("make a raw packet queue"), code);
  throw Error(Layer::system, "interface '" + name + "' needs CAP_NET_RAW for the ibverbs engine",
              capability_advice("cap_net_raw"));
}

ibv_qp* RawLink::create_receiving_pair(ibv_qp_init_attr_ex& wanted) const {
  wanted.qp_type = IBV_QPT_RAW_PACKET;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  wanted.pd = device.domain();
  // What ibv_create_qp_ex does. That is inline, but would link the library.
  if (!hears_itself_)
    return verbs_get_ctx(device.context())->create_qp_ex(device.context(), &wanted);
  // A NIC keeps a port's own frames from its receive queues, unless they ask for them.
  mlx5dv_qp_init_attr direct{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                             .create_flags = MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC |
                                             MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC};
  return mlx5(device.context(), "loopback: hw").create_qp(device.context(), &wanted, &direct);
}

RawTarget RawLink::make_target(ibv_cq* completions, std::uint32_t depth,
                               std::uint32_t parts) const {
  if (!has_rss()) {
    return {nullptr, make_pair({.send_cq = completions,
                                .recv_cq = completions,
                                .cap = {.max_recv_wr = depth, .max_recv_sge = parts}})};
  }
  ibv_wq_init_attr wanted{.wq_type = IBV_WQT_RQ,
                          .max_wr = depth,
                          .max_sge = parts,
                          .pd = device.domain(),
                          .cq = completions};
  VerbsPtr<ibv_wq> queue(ibv_create_wq(device.context(), &wanted));
  if (!queue) refuse_queue(errno);
  ibv_wq_attr ready{.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY};
  if (const int code = ibv_modify_wq(queue.get(), &ready)) refuse_queue(code);
  return {std::move(queue), nullptr};
}

/// With our key and table, the NIC chooses the queue that the flow table will.
ibv_qp* RawLink::pair_for(const std::vector<std::uint32_t>& sources) {
  if (!has_rss()) return sources_.at(sources[0])->pair.get();
  RssPair& rss = rss_pairs_[sources];
  if (rss.pair) return rss.pair.get();
  std::vector<ibv_wq*> entries(std::has_single_bit(sources.size()) ? sources.size()
                                                                   : kRssTableSize);
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i] = sources_.at(sources[i % sources.size()])->work_queue.get();
  ibv_rwq_ind_table_init_attr table{
      .log_ind_tbl_size = static_cast<std::uint32_t>(std::countr_zero(entries.size())),
      .ind_tbl = entries.data()};
  const std::string what = device.on("make an RSS table");
  rss.table = own(ibv_create_rwq_ind_table(device.context(), &table), what);
  std::vector<std::uint8_t> key = rss_key_bytes(kRssKeyBytes);
  ibv_qp_init_attr_ex wanted{.comp_mask = IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
                             .rwq_ind_tbl = rss.table.get(),
                             .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, kRssKeyBytes, key.data(),
                                              sources.size() > 1 ? kHashedFields : 0}};
  rss.pair.reset(create_receiving_pair(wanted));
  if (!rss.pair) refuse_queue(errno);
  return rss.pair.get();
}

VerbsPtr<ibv_qp> RawLink::make_pair(ibv_qp_init_attr wanted) const {
  wanted.qp_type = IBV_QPT_RAW_PACKET;
  ibv_qp_init_attr_ex extended{
      .send_cq = wanted.send_cq, .recv_cq = wanted.recv_cq, .cap = wanted.cap};
  ibv_qp* const made = hears_itself_ && wanted.cap.max_recv_wr != 0
                           ? create_receiving_pair(extended)
                           : verbs().create_qp(device.domain(), &wanted);
  if (made == nullptr) refuse_queue(errno);
  VerbsPtr<ibv_qp> pair(made);
  ibv_qp_attr start{.qp_state = IBV_QPS_INIT, .port_num = device.port};
  int code = verbs().modify_qp(made, &start, IBV_QP_STATE | IBV_QP_PORT);
  if (code == 0) code = set_state(made, IBV_QPS_RTR);
  if (code == 0 && wanted.cap.max_send_wr != 0) code = set_state(made, IBV_QPS_RTS);
  if (code != 0) refuse_queue(code);
  return pair;
}

std::uint64_t RawLink::read_drops() const {
  return number_in(where.port.folder / "ports" / where.port.port / "hw_counters/out_of_buffer")
      .value_or(0);
}

std::unique_ptr<RxEngine> RawLink::add_source(const Source& source) {
  std::shared_ptr<RawTarget> target;
  auto engine = make_raw_receiver(*this, source, stamps_, sources_.empty(), diagnostics_, target);
  sources_.push_back(std::move(target));
  return engine;
}

std::unique_ptr<TxEngine> RawLink::add_sink(const Sink& sink) {
  return make_raw_sender(*this, sink);
}

void RawLink::steer(const FlowTable& flows, const Steering& steering) {
  if (sources_.empty()) return;
  const Filter filter = make_filter(flows, steering, {.rss = has_rss()});
  update_rules(rules_, filter, [&](auto& pattern, auto& sources) {
    ibv_qp* const pair = pair_for(sources);
    VerbsPtr<ibv_flow> rule;
    // Not every NIC can mark.
    if (wants_marks(flows))
      Diagnostics().guard([&] { rule = add_rule(pattern, pair, next_mark(last_mark_)); });
    return rule ? std::move(rule) : add_rule(pattern, pair, 0);
  });
}

VerbsPtr<ibv_flow> RawLink::add_rule(const FlowPattern& pattern, ibv_qp* pair,
                                     std::uint32_t mark) const {
  const auto mask_if = [](bool wanted) { return wanted ? UINT32_MAX : 0; };
  RuleBuilder rule({.type = IBV_FLOW_ATTR_NORMAL,
                    .priority = static_cast<std::uint16_t>(pattern == FlowPattern{} ? 1 : 0),
                    .port = device.port});
  ibv_flow_spec_eth ethernet{
      .val = {.ether_type = htons(pattern.ether_type)},
      .mask = {.ether_type = static_cast<std::uint16_t>(mask_if(pattern.ether_type != 0))}};
  require_mac(pattern.eth_src, ethernet.val.src_mac, ethernet.mask.src_mac);
  require_mac(pattern.eth_dst, ethernet.val.dst_mac, ethernet.mask.dst_mac);
  rule.add(IBV_FLOW_SPEC_ETH, ethernet);
  const auto protocol_mask = static_cast<std::uint8_t>(mask_if(pattern.protocol != 0));
  if (pattern.ether_type == kEtherIpv4) {
    rule.add(IBV_FLOW_SPEC_IPV4_EXT,
             ibv_flow_spec_ipv4_ext{.val = {htonl(pattern.ip_src.value_or(0)),
                                            htonl(pattern.ip_dst.value_or(0)), pattern.protocol},
                                    .mask = {mask_if(pattern.ip_src.has_value()),
                                             mask_if(pattern.ip_dst.has_value()), protocol_mask}});
  } else if (pattern.ether_type == kEtherIpv6) {
    rule.add(IBV_FLOW_SPEC_IPV6, ibv_flow_spec_ipv6{.val = {.next_hdr = pattern.protocol},
                                                    .mask = {.next_hdr = protocol_mask}});
  }
  if (pattern.protocol == kProtocolUdp) {
    rule.add(IBV_FLOW_SPEC_UDP,
             ibv_flow_spec_tcp_udp{
                 .val = {htons(pattern.dst_ports.value), htons(pattern.src_ports.value)},
                 .mask = {htons(pattern.dst_ports.mask), htons(pattern.src_ports.mask)}});
  }
  if (mark != 0) rule.add(IBV_FLOW_SPEC_ACTION_TAG, ibv_flow_spec_action_tag{.tag_id = mark});
  const std::string what = device.on("add a flow rule");
  return own(ibv_create_flow(pair, rule.finish()), what);
}

}  // namespace gpuwire::detail
