#pragma once

#include <atomic>

#include "base/index_queue.h"
#include "engines/common/verbs_memory.h"
#include "engines/roce/cm.h"
#include "verbs/queue_pair.h"

namespace gpuwire::detail {

/// One peer's queue pair. librdmacm only introduces the two: it can drive RC queue pairs, but not
/// UC ones.
class RoceConnection : public std::enable_shared_from_this<RoceConnection> {
 public:
  static constexpr std::uint32_t kSendDepth = 256;

  /// `route` is resolved, or a caller's. `arrivals` takes its receives. Throws Error.
  RoceConnection(CmPtr<rdma_cm_id> route, std::uint32_t number, const RdmaDevice& device,
                 RoceTransport transport, ibv_cq* arrivals, std::uint32_t receive_depth);

  // The steps of connecting. They throw Error.
  void call();
  void on_answer();
  void accept(const rdma_conn_param& caller);
  /// Flushes what is posted, and tells the peer. From any thread.
  void end();

  rdma_cm_id* cm_id() const { return route_.get(); }
  ibv_qp* pair() const { return pair_.get(); }
  bool is_usable() const { return established && !ended; }
  bool has_left() const { return ended; }
  /// Posts up to `count` of the free slots, in chains. A completion's wr_id is this connection's
  /// id, above the slot. False if the queue pair refuses.
  bool expect(const ReceiveSlots& slots, IndexQueue& free, std::size_t count);

  const std::uint32_t id;
  FlowKey key;
  std::array<in6_addr, 2> ipv6{};
  std::atomic<std::int64_t> heard_at{0};
  std::atomic<bool> established{false};
  std::atomic<bool> ended{false};
  std::atomic<bool> retired{false};  ///< By the receiver, which has all its slots back.
  std::uint32_t expected = 0;        ///< Slots posted. The receiver's, once it is listed.

  std::atomic<bool> has_sender{false};  ///< Only one send queue has requests in flight.
  std::atomic<int> senders_waiting{0};
  CompletionQueue departures;
  std::uint32_t inline_bytes = 0;

 private:
  void enter(ibv_qp_state state, std::optional<std::uint8_t> reads = {});
  rdma_conn_param parameters() const;

  const RdmaDevice& device_;
  const RoceTransport transport_;
  CmPtr<rdma_cm_id> route_;
  VerbsPtr<ibv_qp> pair_;
};

}  // namespace gpuwire::detail
