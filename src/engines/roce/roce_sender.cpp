#include <fmt/core.h>

#include "engines/common/send_progress.h"
#include "engines/roce/roce_link.h"

namespace gpuwire::detail {
namespace {

using Kind = RemoteAccess::Kind;

constexpr std::size_t kRequestChain = 32;

class RoceSender final : public TxEngine {
 public:
  RoceSender(RoceLink& link, const NetworkLink::Sink& sink)
      : link_(link), connections_(link.connections()), keys_(link.device(), sink) {}

  Traits traits() const override {
    return {.device_header_bytes = keys_.reaches_gpu() ? std::optional(0U) : std::nullopt,
            .is_rdma = true,
            .completion = Completion::on_reap};
  }

  void use_staging(std::span<std::byte> memory) override { keys_.add_staging(memory); }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    packets = admit(packets, dispatch.remote->kind);
    if (packets.empty() || !take_turn(dispatch)) return 0;
    remote_ = *dispatch.remote;
    std::size_t taken = 0;
    while (taken < packets.size() && !connection_->ended) {
      const std::size_t posted = post(packets.subspan(taken));
      taken += posted;
      if (posted != 0 || poll()) continue;
      if (gives_up(dispatch)) break;
      wait(dispatch);
    }
    end_turn_if_idle();
    return taken;
  }

  Reaped reap(const Dispatch& dispatch, bool waits) override {
    if (!progress_.has_finished() && progress_.in_flight() != 0 && !poll() && waits) wait(dispatch);
    end_turn_if_idle();
    return progress_.take_finished();
  }

  std::optional<std::size_t> connected_backlog() const override {
    const auto all = link_.connections().copy();
    return std::ranges::any_of(all, &RoceConnection::is_usable) ? std::optional(0U) : std::nullopt;
  }

  void explain(Diagnostics& diagnostics) override {
    if (refusal_ != nullptr)
      diagnostics.warn(fmt::format("interface '{}' could not {}", link_.name, refusal_));
  }

 private:
  struct Read {
    std::uint32_t slot;
    std::uint32_t bytes;
  };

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

  /// Makes connection_ the one that the burst is for. Requests stay in flight from one burst to the
  /// next, unless the connection changes or another send queue is waiting for it.
  bool take_turn(const Dispatch& dispatch) {
    RoceConnection* wanted = connections_.choose(dispatch.connection);
    if (connection_ && wanted == connection_.get() && wanted->senders_waiting == 0) return true;
    while (progress_.in_flight() != 0) {
      if (!poll()) wait(dispatch);
    }
    end_turn_if_idle();
    while ((wanted = connections_.choose(dispatch.connection)) == nullptr) {
      if (dispatch.connection != 0 || gives_up(dispatch)) return false;
      std::this_thread::sleep_for(1ms);
    }
    const auto wait_while = [&](auto is_blocked) {
      while (is_blocked()) {
        if (wanted->ended || gives_up(dispatch)) return false;
        std::this_thread::sleep_for(10us);
      }
      return true;
    };
    // Those that were waiting go first.
    if (!wait_while([&] { return wanted->senders_waiting != 0; })) return false;
    ++wanted->senders_waiting;
    const bool has_turn = wait_while([&] { return wanted->has_sender.exchange(true); });
    --wanted->senders_waiting;
    if (has_turn) connection_ = wanted->shared_from_this();
    return has_turn;
  }

  void end_turn_if_idle() {
    if (connection_ && progress_.in_flight() == 0)
      std::exchange(connection_, nullptr)->has_sender = false;
  }

  void wait(const Dispatch& dispatch) {
    const SendProgress::Step step = progress_.next_step(gives_up(dispatch));
    // Only the end of the connection takes back what is posted.
    if (step == SendProgress::Step::take_back) connection_->end();
    if (connection_->ended && progress_.in_flight() != 0) {
      if (flushed_by_ == kNever) flushed_by_ = deadline_after(5s);
      if (Clock::now() > flushed_by_) refuse_verb("take back work requests", EIO);
    }
    if (step == SendProgress::Step::poll_again) return;
    connection_->departures.rest(deadline_after(progress_.in_flight() == 0 ? 100us : 10ms));
  }

  /// Posts one chain, if there is room, and returns its length. Only its last request asks for a
  /// completion.
  std::size_t post(std::span<const Packet> packets) {
    RoceConnection& connection = *connection_;
    const std::size_t most = std::min(
        {kRequestChain, packets.size(), RoceConnection::kSendDepth - progress_.in_flight()});
    std::size_t count = 0;
    for (; count < most && describe(connection, packets[count], count); ++count)
      remote_.pass(packets[count]);
    if (count == 0) return 0;
    chain_[count - 1].next = nullptr;
    chain_[count - 1].send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(connection.pair(), chain_.data(), &refused) != 0) {
      link_.on_failure(connection, connection.ended ? IBV_WC_WR_FLUSH_ERR : IBV_WC_GENERAL_ERR);
      for (const ibv_send_wr* rest = refused; rest != nullptr; rest = rest->next, --count) {
        if (const auto read = read_of(rest->wr_id)) link_.inbox()->free.push(read->slot);
      }
    }
    progress_.add_posted(count);
    return count;
  }

  /// False if a read has no slot to land in yet.
  bool describe(const RoceConnection& connection, const Packet& packet, std::size_t place) {
    ibv_send_wr& request = chain_[place];
    request = {
        .wr_id = progress_.posted() + place, .next = &request + 1, .sg_list = parts_[place].data()};
    request.wr.rdma = {remote_.memory.address, remote_.memory.key};
    read_of(request.wr_id).reset();
    if (remote_.kind == Kind::read) {
      const auto slot = link_.inbox()->free.try_pop();
      if (!slot) return false;
      read_of(request.wr_id) = Read{*slot, packet.size};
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
  /// Returns whether it found a completion.
  bool poll() {
    std::array<ibv_wc, 16> room;
    const std::span<const ibv_wc> found = connection_->departures.poll(room);
    bool has_read = false;
    for (const ibv_wc& completion : found) {
      const bool failed = completion.status != IBV_WC_SUCCESS;
      if (failed) link_.on_failure(*connection_, completion.status);
      const std::uint64_t end = completion.wr_id + 1;
      const std::uint64_t arrived = failed ? completion.wr_id : end;
      for (std::uint64_t number = progress_.settled(); number < end; ++number) {
        const std::optional<Read> read = read_of(number);
        if (!read) continue;
        RoceInbox& inbox = *link_.inbox();
        inbox.fetches[read->slot] = {connection_->id, read->bytes};
        (number < arrived ? inbox.fetched : inbox.free).push(read->slot);
        has_read = true;
      }
      progress_.settle(arrived, true);
      progress_.settle(end, false);
      flushed_by_ = kNever;
    }
    if (has_read) link_.inbox()->notify();
    return !found.empty();
  }

  std::optional<Read>& read_of(std::uint64_t number) { return reads_[number % reads_.size()]; }

  RoceLink& link_;
  ConnectionList<RoceConnection>::Snapshot connections_;
  SendKeys keys_;
  const char* refusal_ = nullptr;

  std::shared_ptr<RoceConnection> connection_;  ///< Set while it has the turn.
  SendProgress progress_;
  TimePoint flushed_by_ = kNever;
  RemoteAccess remote_;  ///< Of the next request.
  std::array<ibv_send_wr, kRequestChain> chain_{};
  std::array<ReceiveSlots::Parts, kRequestChain> parts_{};
  std::array<std::optional<Read>, RoceConnection::kSendDepth> reads_{};
};

}  // namespace

std::unique_ptr<TxEngine> make_roce_sender(RoceLink& link, const NetworkLink::Sink& sink) {
  return std::make_unique<RoceSender>(link, sink);
}

}  // namespace gpuwire::detail
