#include <fmt/core.h>

#include "engines/roce/roce_link.h"

namespace gpuwire::detail {
namespace {

using Kind = RemoteAccess::Kind;

constexpr std::size_t kChain = 32;
constexpr Duration kSpin = 100us;
/// After the stream gives up, a peer has this long to take what is posted.
constexpr Duration kLastChance = 100ms;

class RoceSender final : public TxEngine {
 public:
  RoceSender(RoceLink& link, const NetworkLink::Sink& sink)
      : link_(link), connections_(link.connections()), keys_(link.device(), sink) {}

  Traits traits() const override {
    return {.device_header_bytes = keys_.reaches_gpu() ? std::optional(0U) : std::nullopt,
            .is_rdma = true};
  }

  void use_staging(std::span<std::byte> memory) override { keys_.add_staging(memory); }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    packets = admit(packets, dispatch.remote->kind);
    RoceConnection* connection = nullptr;
    while (!packets.empty() && (connection = connections_.choose(dispatch.connection)) == nullptr) {
      if (dispatch.connection != 0 || gives_up(dispatch)) return 0;
      std::this_thread::sleep_for(1ms);
    }
    if (connection == nullptr) return 0;
    const std::scoped_lock turn(connection->sending);
    return connection->ended ? 0 : carry(*connection, packets, dispatch);
  }

  void close(Diagnostics& diagnostics) override {
    if (refusal_ != nullptr)
      diagnostics.warn(fmt::format("interface '{}' could not {}", link_.name, refusal_));
  }

 private:
  /// Those before the first that cannot be carried.
  std::span<const Packet> admit(std::span<const Packet> packets, Kind kind) {
    const bool reads = kind == Kind::read;
    if (reads && (link_.inbox() == nullptr || link_.config.transport_mode != RoceTransport::rc)) {
      refusal_ = "read, which needs RC and a receive queue";
      return {};
    }
    const std::size_t longest =
        reads ? link_.inbox()->slots.longest() : link_.device().link.max_msg_sz;
    for (std::size_t i = 0; i < packets.size(); ++i) {
      if (packets[i].size <= longest) continue;
      refusal_ = reads ? "read more than its receive queue's buffers take"
                       : "send a message longer than its device's max_msg_sz";
      return packets.first(i);
    }
    return packets;
  }

  /// Returns once the NIC is done with every packet that it was given.
  std::size_t carry(RoceConnection& connection, std::span<const Packet> packets,
                    const Dispatch& dispatch) {
    remote_ = *dispatch.remote;
    posted_ = settled_ = arrived_ = 0;
    TimePoint active_at = Clock::now();
    TimePoint end_at = kNever;
    for (;;) {
      const bool goes_on = posted_ < packets.size() && !connection.ended && end_at == kNever;
      if (!goes_on && settled_ == posted_) return arrived_;
      if ((goes_on && post(connection, packets)) || settle(connection, packets)) {
        active_at = Clock::now();
        continue;
      }
      const TimePoint now = Clock::now();
      if (end_at == kNever && gives_up(dispatch)) end_at = now + kLastChance;
      // Only the end of the connection takes back what is posted.
      if (now >= end_at) connection.end();
      if (connection.ended && now - active_at > 5s) refuse_verb("take back work requests", EIO);
      if (now - active_at < kSpin) continue;
      connection.departures.rest(now + (settled_ == posted_ ? 100us : 10ms));
    }
  }

  /// Posts one chain, if there is room. Only its last request asks for a completion.
  bool post(RoceConnection& connection, std::span<const Packet> packets) {
    const std::size_t most = std::min(
        {kChain, packets.size() - posted_, RoceConnection::kSendDepth - (posted_ - settled_)});
    std::size_t count = 0;
    for (; count < most && describe(connection, packets[posted_ + count], count); ++count)
      remote_.pass(packets[posted_ + count]);
    if (count == 0) return false;
    chain_[count - 1].next = nullptr;
    chain_[count - 1].send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(connection.pair(), chain_.data(), &refused) != 0) {
      link_.on_failure(connection, connection.ended ? IBV_WC_WR_FLUSH_ERR : IBV_WC_GENERAL_ERR);
      for (const ibv_send_wr* rest = refused; rest != nullptr; rest = rest->next, --count) {
        if (remote_.kind == Kind::read) link_.inbox()->free.push(slot_of(rest->wr_id));
      }
    }
    posted_ += count;
    return true;
  }

  /// False if a read has no slot to land in yet.
  bool describe(const RoceConnection& connection, const Packet& packet, std::size_t place) {
    ibv_send_wr& request = chain_[place];
    request = {.wr_id = posted_ + place, .next = &request + 1, .sg_list = parts_[place].data()};
    request.wr.rdma = {remote_.memory.address, remote_.memory.key};
    if (remote_.kind == Kind::read) {
      const auto slot = link_.inbox()->free.try_pop();
      if (!slot) return false;
      slot_of(request.wr_id) = *slot;
      request.opcode = IBV_WR_RDMA_READ;
      request.num_sge = link_.inbox()->slots.describe(*slot, packet.size, parts_[place]);
      return true;
    }
    if (remote_.kind == Kind::write) {
      request.opcode = remote_.immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    } else {
      request.opcode = remote_.immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    }
    request.imm_data = htonl(remote_.immediate.value_or(0));
    parts_[place][0] = keys_.describe(packet.data, packet.size);
    request.num_sge = packet.size != 0 ? 1 : 0;  // To a NIC, a part of 0 bytes is one of 2 GiB.
    if (packet.size <= connection.inline_bytes && !keys_.is_on_gpu(packet.data))
      request.send_flags = IBV_SEND_INLINE;
    return true;
  }

  /// A request that fails always completes, so those before it that did not have succeeded.
  bool settle(RoceConnection& connection, std::span<const Packet> packets) {
    std::array<ibv_wc, 16> room;
    const std::span<const ibv_wc> found = connection.departures.poll(room);
    for (const ibv_wc& completion : found) {
      const bool failed = completion.status != IBV_WC_SUCCESS;
      if (failed) link_.on_failure(connection, completion.status);
      for (; settled_ <= completion.wr_id; ++settled_) {
        const bool has_arrived = arrived_ == settled_ && !(failed && settled_ == completion.wr_id);
        arrived_ += has_arrived ? 1 : 0;
        if (remote_.kind != Kind::read) continue;
        RoceInbox& inbox = *link_.inbox();
        inbox.fetches[slot_of(settled_)] = {connection.id, packets[settled_].size};
        (has_arrived ? inbox.fetched : inbox.free).push(slot_of(settled_));
      }
    }
    if (!found.empty() && remote_.kind == Kind::read) link_.inbox()->notify();
    return !found.empty();
  }

  std::uint32_t& slot_of(std::size_t index) { return slots_[index % slots_.size()]; }

  RoceLink& link_;
  ConnectionList<RoceConnection>::Snapshot connections_;
  SendKeys keys_;
  const char* refusal_ = nullptr;

  // Of one send().
  RemoteAccess remote_;
  std::size_t posted_ = 0;
  std::size_t settled_ = 0;
  std::size_t arrived_ = 0;
  std::array<ibv_send_wr, kChain> chain_{};
  std::array<ReceiveSlots::Parts, kChain> parts_{};
  std::array<std::uint32_t, RoceConnection::kSendDepth> slots_{};
};

}  // namespace

std::unique_ptr<TxEngine> make_roce_sender(RoceLink& link, const NetworkLink::Sink& sink) {
  return std::make_unique<RoceSender>(link, sink);
}

}  // namespace gpuwire::detail
