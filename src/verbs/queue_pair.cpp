#include "verbs/queue_pair.h"

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "base/posix.h"

namespace gpuwire::detail {
namespace {

Error unreachable(const RdmaEndpoint& endpoint, std::string_view why) {
  return {Layer::connection,
          fmt::format("{} cannot reach the peer from GID {}: {}", endpoint.choice.port.name(),
                      endpoint.choice.gid.to_string(), why),
          "Choose a device and a GID on each side that are of one type and on one network; "
          "`gpuwire doctor` lists them."};
}

}  // namespace

VerbsPtr<ibv_qp> make_queue_pair(const RdmaDevice& device, ibv_qp_init_attr& wanted) {
  const std::string what = device.on("make a queue pair");
  // No query tells how much a device takes inline.
  for (;; wanted.cap.max_inline_data /= 2) {
    ibv_qp_init_attr tried = wanted;
    ibv_qp* const made = verbs().create_qp(device.domain(), &tried);
    if (made == nullptr && errno == EINVAL && wanted.cap.max_inline_data != 0) continue;
    if (made == nullptr && errno == EINVAL && wanted.cap.max_send_wr > most_mlx5_requests(device)) {
      throw Error(Layer::config,
                  fmt::format("send_depth is {}, and a send queue of {} takes {}",
                              wanted.cap.max_send_wr, device.name(), most_mlx5_requests(device)),
                  "Lower it, or leave it to be chosen.");
    }
    return own(made, what);
  }
}

int set_state(ibv_qp* pair, ibv_qp_state state) {
  ibv_qp_attr change{.qp_state = state};
  return verbs().modify_qp(pair, &change, IBV_QP_STATE);
}

RdmaEndpoint::RdmaEndpoint(const RdmaOptions& given, const std::string& address)
    : RdmaEndpoint(given,
                   choose_rdma_port(usable_rdma_ports(), given.device, given.gid_index, address)) {}

RdmaEndpoint::RdmaEndpoint(RdmaOptions given, RdmaChoice chosen,
                           std::shared_ptr<const RdmaDevice> opened)
    : options(std::move(given)),
      choice(std::move(chosen)),
      shared_device(opened ? std::move(opened) : std::make_shared<RdmaDevice>(choice.port)) {
  if (verbs().query_gid(device.context(), device.port, static_cast<int>(choice.gid.index), &gid_) !=
      0)
    refuse_verb(device.on("read the GID"), errno);
}

QpAddress RdmaEndpoint::address_of(const ibv_qp& pair) const {
  const ibv_port_attr link = device.query_link();
  return {std::bit_cast<std::array<std::uint8_t, 16>>(gid_),
          pair.qp_num,
          static_cast<std::uint32_t>(random_word() & 0xffffff),
          link.lid,
          static_cast<std::uint16_t>(std::min(device.limits.orig_attr.max_qp_rd_atom, 128)),
          static_cast<std::uint16_t>(link.active_mtu),
          link.link_layer};
}

void RdmaEndpoint::connect(ibv_qp& pair, const QpAddress& own, const QpAddress& other) const {
  if (own.link_layer != other.link_layer)
    throw unreachable(*this, "one side is InfiniBand and the other Ethernet");
  ibv_qp_attr state{};
  const auto enter = [&](ibv_qp_state next, int fields) {
    state.qp_state = next;
    const int code = verbs().modify_qp(&pair, &state, IBV_QP_STATE | fields);
    // This step looks the peer up.
    if (code != 0 && next == IBV_QPS_RTR) throw unreachable(*this, describe_errno(code));
    if (code != 0) refuse_verb(device.on("connect a queue pair"), code);
  };
  state.pkey_index = partition_;
  state.port_num = device.port;
  state.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

  state.path_mtu = static_cast<ibv_mtu>(std::clamp<int>(other.mtu, IBV_MTU_256, own.mtu));
  state.dest_qp_num = other.number;
  state.rq_psn = other.sequence;
  state.max_dest_rd_atomic = own.reads;
  state.min_rnr_timer = kRnrTimer;
  // Within an InfiniBand subnet, the first half of a GID, the LID is enough.
  const bool is_global = own.link_layer == IBV_LINK_LAYER_ETHERNET || options.gid_index ||
                         std::memcmp(own.gid.data(), other.gid.data(), 8) != 0 ||
                         (device.link.flags & IBV_QPF_GRH_REQUIRED) != 0;
  state.ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(other.gid),
                           .sgid_index = static_cast<std::uint8_t>(choice.gid.index),
                           .hop_limit = 64,
                           .traffic_class = static_cast<std::uint8_t>(options.traffic_class)},
                   .dlid = other.lid,
                   .sl = static_cast<std::uint8_t>(options.service_level),
                   .is_global = static_cast<std::uint8_t>(is_global),
                   .port_num = device.port};
  enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

  state.sq_psn = own.sequence;
  state.timeout = kAckTimeout;
  state.retry_cnt = kRetries;
  state.rnr_retry = kRnrRetries;
  state.max_rd_atomic = std::min<int>(other.reads, device.limits.orig_attr.max_qp_init_rd_atom);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC);
}

std::string RdmaEndpoint::describe(const QpAddress& other) const {
  return fmt::format("{}, GID {} ({}), MTU {}", choice.port.name(), choice.gid.index,
                     choice.port.link_layer == "Ethernet" ? choice.gid.type : "InfiniBand",
                     128 << std::clamp<int>(other.mtu, IBV_MTU_256, device.link.active_mtu));
}

ReliablePair::ReliablePair(const RdmaEndpoint& endpoint, const ibv_qp_cap& wanted,
                           std::size_t completions)
    : queue(endpoint.device, completions) {
  ibv_qp_init_attr asked{
      .send_cq = queue.get(), .recv_cq = queue.get(), .cap = wanted, .qp_type = IBV_QPT_RC};
  pair = make_queue_pair(endpoint.device, asked);
  granted = asked.cap;
  address = endpoint.address_of(*pair);
}

void ReliablePair::probe(const RdmaEndpoint& endpoint) {
  ibv_send_wr empty{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* refused = nullptr;
  if (const int code = ibv_post_send(pair.get(), &empty, &refused))
    refuse_verb(endpoint.device.on("post a write"), code);
  const TimePoint deadline = deadline_after(10s);  // The device gives up before that.
  ibv_wc answer{};
  while (queue.poll({&answer, 1}).empty()) {
    if (Clock::now() >= deadline) throw unreachable(endpoint, "no answer");
    queue.rest(deadline);
  }
  if (answer.status != IBV_WC_SUCCESS)
    throw unreachable(endpoint, verbs().wc_status_str(answer.status));
}

}  // namespace gpuwire::detail
