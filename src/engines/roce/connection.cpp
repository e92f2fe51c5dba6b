#include "engines/roce/connection.h"

#include "engines/common/socket_link.h"

namespace gpuwire::detail {
namespace {

constexpr int kReadsAtOnce = 16;
constexpr int kOnlyForRc = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT |
                           IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

}  // namespace

RoceConnection::RoceConnection(CmPtr<rdma_cm_id> route, std::uint32_t number,
                               const RdmaDevice& device, RoceTransport transport, ibv_cq* arrivals,
                               std::uint32_t receive_depth)
    : id(number),
      departures(device, kSendDepth),
      device_(device),
      transport_(transport),
      route_(std::move(route)) {
  ibv_qp_init_attr wanted{.send_cq = departures.get(),
                          .recv_cq = arrivals,
                          .cap = {kSendDepth, receive_depth, 2, 2, 220},
                          .qp_type = transport == RoceTransport::rc ? IBV_QPT_RC : IBV_QPT_UC};
  pair_ = make_queue_pair(device, wanted);
  inline_bytes = wanted.cap.max_inline_data;
  enter(IBV_QPS_INIT);

  const SocketAddress from{.v6 = route_->route.addr.dst_sin6};
  const SocketAddress to{.v6 = route_->route.addr.src_sin6};
  // A recording shows the messages as TCP's, which may be of any length too.
  key = key_of(from, to, kProtocolTcp);
  ipv6 = {from.v6.sin6_addr, to.v6.sin6_addr};
}

void RoceConnection::enter(ibv_qp_state state, std::optional<std::uint8_t> reads) {
  ibv_qp_attr change{.qp_state = state};
  int fields = 0;
  if (cm().init_qp_attr(cm_id(), &change, &fields) != 0)
    refuse_verb(device_.on("learn a connection's settings"), errno);
  // A memory key decides what the peer may do.
  change.qp_access_flags =
      IBV_ACCESS_REMOTE_WRITE | (transport_ == RoceTransport::rc ? IBV_ACCESS_REMOTE_READ : 0);
  change.min_rnr_timer = kRnrTimer;  // The default is 655 ms.
  if (reads) change.max_dest_rd_atomic = change.max_rd_atomic = *reads;
  if (transport_ == RoceTransport::uc) fields &= ~kOnlyForRc;
  if (const int code = verbs().modify_qp(pair(), &change, fields))
    refuse_verb(device_.on("connect a queue pair"), code);
}

rdma_conn_param RoceConnection::parameters() const {
  const ibv_device_attr& most = device_.limits.orig_attr;
  const auto reads = static_cast<std::uint8_t>(
      std::min({kReadsAtOnce, most.max_qp_rd_atom, most.max_qp_init_rd_atom}));
  return {.responder_resources = reads,
          .initiator_depth = reads,
          .retry_count = kRetries,
          .rnr_retry_count = kRnrRetries,
          .qp_num = pair_->qp_num};
}

void RoceConnection::call() {
  rdma_conn_param offer = parameters();
  if (cm().connect(cm_id(), &offer) != 0) refuse_verb("call the server", errno);
}

void RoceConnection::on_answer() {
  enter(IBV_QPS_RTR);
  enter(IBV_QPS_RTS);
  if (cm().establish(cm_id()) != 0) refuse_verb("confirm a connection", errno);
  established = true;
}

void RoceConnection::accept(const rdma_conn_param& caller) {
  rdma_conn_param answer = parameters();
  answer.responder_resources = std::min(answer.responder_resources, caller.responder_resources);
  answer.initiator_depth = std::min(answer.initiator_depth, caller.initiator_depth);
  enter(IBV_QPS_RTR, answer.responder_resources);
  enter(IBV_QPS_RTS, answer.initiator_depth);
  if (cm().accept(cm_id(), &answer) != 0) refuse_verb("accept a caller", errno);
}

void RoceConnection::end() {
  if (ended.exchange(true)) return;
  set_state(pair(), IBV_QPS_ERR);
  cm().disconnect(cm_id());
}

bool RoceConnection::expect(const ReceiveSlots& slots, IndexQueue& free, std::size_t count) {
  constexpr std::size_t kReceiveChain = 32;
  std::array<ibv_recv_wr, kReceiveChain> chain;
  std::array<ReceiveSlots::Parts, kReceiveChain> parts;
  for (std::size_t length = 0;; count -= std::exchange(length, 0)) {
    for (; length < std::min(count, kReceiveChain); ++length) {
      const auto slot = free.try_pop();
      if (!slot) break;
      chain[length] = {std::uint64_t{id} << 32 | *slot, chain.data() + length + 1,
                       parts[length].data(), slots.describe(*slot, slots.longest(), parts[length])};
    }
    if (length == 0) return true;
    chain[length - 1].next = nullptr;
    expected += length;
    ibv_recv_wr* refused = nullptr;
    if (ibv_post_recv(pair(), chain.data(), &refused) == 0) continue;
    for (; refused != nullptr; refused = refused->next, --expected)
      free.push(static_cast<std::uint32_t>(refused->wr_id));
    return false;
  }
}

}  // namespace gpuwire::detail
