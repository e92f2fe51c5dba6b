#include "transfer/transports/rdma/staging.h"

#include "memory/gpu.h"
#include "transfer/gpu_copy.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kOrderHeadBytes = offsetof(RelayCommand, pieces);

/// Pinned memory between a region on a GPU and the NIC. Make it with that GPU current.
class Slot {
 public:
  Slot(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint, const Region& region)
      : endpoint_(std::move(endpoint)),
        base_(region.data),
        gpu_(region.gpu),
        memory_(RelayCommand::kSlotBytes, {MemoryKind::host_pinned, gpu_, "staging"}),
        key_(endpoint_->device, memory_.as<std::byte>(), MemoryKey::kEveryAccess),
        copy_(resources.completion_flags, gpu_, OtherMemory::pinned, RelayCommand::kMostPieces) {}

  std::uint64_t address() const { return address_of(memory_.data()); }
  const MemoryKey& key() const { return key_; }
  bool done() const { return copy_.done(); }

  void launch(std::span<const Piece> pieces, std::uint64_t Piece::* side, bool fills,
              const std::optional<Signal>& signal = {}) {
    cuda::set_device(gpu_);  // The thread is the engine's own.
    std::byte* staged = memory_.data();
    for (const Piece& piece : pieces) {
      std::byte* const own = base_ + piece.*side;
      copy_.add(fills ? CopySpan{staged, own, piece.bytes} : CopySpan{own, staged, piece.bytes});
      staged += piece.bytes;
    }
    copy_.launch(stream_.get(), signal_in(base_, signal));
  }

  /// Returns once it no longer touches the region. Freeing may wait for the GPU, so the blocking
  /// loop does that.
  static void retire(std::shared_ptr<Slot> slot, Resources& resources) {
    if (slot) Diagnostics().guard([&] { slot->stream_.synchronize(); });
    resources.blocking_loop.defer([retired = std::move(slot)] {});
  }

 private:
  std::shared_ptr<const RdmaEndpoint> endpoint_;
  std::byte* base_;
  int gpu_;
  Buffer memory_;
  MemoryKey key_;
  GpuCopy copy_;
  GpuStream stream_;
};

std::shared_ptr<Slot> make_slot(Resources& resources,
                                const std::shared_ptr<const RdmaEndpoint>& endpoint,
                                const Region& region) {
  const GpuScope scope(region.gpu);
  return std::make_shared<Slot>(resources, endpoint, region);
}

std::span<std::byte> bytes_of(RelayCommand& order) {
  return std::as_writable_bytes(std::span(&order, 1));
}

class StagedChannel final : public RdmaChannel {
 public:
  StagedChannel(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint,
                const SessionSetup& opening, bool stages_local, bool stages_remote)
      : RdmaChannel(resources, std::move(endpoint)),
        slot_(stages_local ? make_slot(resources, endpoint_, *opening.local) : nullptr),
        stages_remote_(stages_remote),
        order_key_(endpoint_->device, bytes_of(order_), 0) {
    wire_.reserve(RelayCommand::kMostPieces);
  }

  void connect(const RemotePair& other) override {
    RdmaChannel::connect(other);
    relay_ = other;
  }

 private:
  enum class Step { plan, fill, fetch, post, cross, deliver, empty };

  /// A round goes through every step, and each acts only where the source or destination is staged.
  Awaits advance() override {
    while (!waiting_.empty()) {
      UnpostedPieces& load = waiting_.front().load;
      if (slot_ && !slot_->done()) return Awaits::gpu;
      if (awaits_relay_) return Awaits::nic;
      switch (step_) {
        case Step::plan:
          waiting_.front().heed_cancellation();
          if (waiting_.front().is_cut_short) {
            waiting_.pop().complete();
            continue;
          }
          plan(load);
          break;
        case Step::fill:
          if (slot_ && load.is_write) slot_->launch(round(), &Piece::local_offset, true);
          break;
        case Step::fetch:
          if (stages_remote_ && !load.is_write && !send_order()) return Awaits::nic;
          break;
        case Step::post:
          queue_->post(crossing_);
          if (!crossing_.empty()) return Awaits::nic;
          break;
        case Step::cross:  // The order follows the data on the wire.
          if (stages_remote_ && load.is_write && !send_order()) return Awaits::nic;
          break;
        case Step::deliver:
          if (queue_->completed() != queue_->posted()) return Awaits::nic;
          if (slot_ && !load.is_write) slot_->launch(round(), &Piece::local_offset, false);
          break;
        case Step::empty:
          if (load.empty()) waiting_.pop().complete();
          step_ = Step::plan;
          continue;
      }
      step_ = static_cast<Step>(static_cast<int>(step_) + 1);
    }
    return Awaits::nothing;
  }

  std::span<const Piece> round() const { return std::span(order_.pieces).first(count_); }

  void plan(UnpostedPieces& load) {
    wire_.clear();
    count_ = 0;
    for (std::uint64_t at = 0; !load.pieces.empty() && at < RelayCommand::kSlotBytes &&
                               count_ < RelayCommand::kMostPieces;) {
      const Piece& part = order_.pieces[count_++] = load.take(RelayCommand::kSlotBytes - at);
      if (slot_ && stages_remote_ && !wire_.empty()) {
        wire_.back().bytes += part.bytes;
      } else {
        wire_.push_back(
            {slot_ ? at : part.local_offset, stages_remote_ ? at : part.remote_offset, part.bytes});
      }
      at += part.bytes;
    }
    const auto signal = load.pieces.empty() ? std::exchange(load.signal, {}) : std::nullopt;
    order_.is_write = load.is_write ? 1 : 0;
    order_.signals = signal ? 1 : 0;
    order_.signal = signal.value_or(Signal{});

    crossing_ = {load.sides, load.is_write, wire_, stages_remote_ ? std::nullopt : signal};
    RdmaAddresses& sides = crossing_.sides;
    if (slot_)
      sides = {slot_->address(), slot_->key().lkey(), true,
               sides.remote,     sides.rkey,          sides.signal_rkey};
    if (stages_remote_) {
      sides.remote = relay_.slot;
      sides.rkey = static_cast<std::uint32_t>(relay_.slot_key);
    }
  }

  bool send_order() {
    if (!std::exchange(expects_, true)) queue_->expect({}, 0);
    return awaits_relay_ =
               queue_->send(bytes_of(order_).first(kOrderHeadBytes + round().size_bytes()),
                            order_key_.lkey(), 0);
  }

  void on_message(const ibv_wc& message) override {
    expects_ = awaits_relay_ = false;
    const TransferStatus answer{message.imm_data};
    if (answer == TransferStatus::peer_lost) {
      close(answer, "the peer has ended the connection");
    } else if (answer != TransferStatus::done) {
      close(TransferStatus::failed, "the peer could not stage its GPU's memory");
    }
  }

  void on_closed(TransferStatus status, const char* why) override {
    Slot::retire(std::move(slot_), resources_);
    RdmaChannel::on_closed(status, why);
  }

  std::shared_ptr<Slot> slot_;  ///< Null unless this side is staged.
  const bool stages_remote_;
  RemotePair relay_{};
  RelayCommand order_{};
  MemoryKey order_key_;
  std::size_t count_ = 0;
  std::vector<Piece> wire_;
  UnpostedPieces crossing_;
  Step step_ = Step::plan;
  bool expects_ = false;
  bool awaits_relay_ = false;
};

/// It trusts nothing in an order.
class Relay final : public QueuePairPoller {
 public:
  Relay(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint,
        const SetupMessage& setup_message, const QpAddress& other)
      : QueuePairPoller(resources, std::move(endpoint)),
        region_(setup_message.region),
        initiator_(setup_message.initiator),
        slot_(make_slot(resources, endpoint_, *region_)),
        order_key_(endpoint_->device, bytes_of(order_), IBV_ACCESS_LOCAL_WRITE) {
    endpoint_->connect(*pair().pair, pair().address, other);
    queue_->expect(bytes_of(order_), order_key_.lkey());
  }

  RemotePair describe() { return {pair().address, slot_->address(), slot_->key().rkey()}; }

 private:
  void on_message(const ibv_wc& message) override {
    const std::span pieces =
        std::span(order_.pieces)
            .first((std::max<std::size_t>(message.byte_len, kOrderHeadBytes) - kOrderHeadBytes) /
                   sizeof(Piece));
    answer_ = is_in_range(pieces) ? TransferStatus::done : TransferStatus::out_of_range;
    if (region_->is_read_only && (order_.is_write != 0 || order_.signals != 0))
      answer_ = TransferStatus::read_only;
    if (!initiator_->still_waits()) answer_ = TransferStatus::peer_lost;
    try {
      if (answer_ == TransferStatus::done) {
        slot_->launch(pieces, &Piece::remote_offset, order_.is_write == 0,
                      order_.signals != 0 ? std::optional(order_.signal) : std::nullopt);
      }
    } catch (const Error&) {
      answer_ = TransferStatus::failed;
    }
  }

  bool is_in_range(std::span<const Piece> pieces) const {
    std::uint64_t at = 0;
    for (const Piece& piece : pieces) {
      if (!fits(piece.remote_offset, piece.bytes, region_->size) ||
          !fits(at, piece.bytes, RelayCommand::kSlotBytes))
        return false;
      at += piece.bytes;
    }
    return order_.signals == 0 ||
           holds_signal(address_of(region_->data), region_->size, order_.signal.remote_offset);
  }

  Awaits advance() override {
    if (!answer_) return Awaits::nic;
    if (answer_ == TransferStatus::done && !slot_->done()) return Awaits::gpu;
    if (queue_->completed() != queue_->posted()) return Awaits::nic;
    queue_->expect(bytes_of(order_), order_key_.lkey());
    queue_->send({}, 0, static_cast<std::uint32_t>(*std::exchange(answer_, {})));
    return Awaits::nic;
  }

  void on_closed(TransferStatus, const char*) override {
    Slot::retire(std::move(slot_), resources_);
    resources_.blocking_loop.defer([region = std::move(region_)] {});
  }

  std::shared_ptr<const Region> region_;
  std::shared_ptr<Initiator> initiator_;
  std::shared_ptr<Slot> slot_;
  RelayCommand order_{};
  MemoryKey order_key_;
  std::optional<TransferStatus> answer_;
};

}  // namespace

std::shared_ptr<RdmaChannel> make_staged_channel(Resources& resources,
                                                 std::shared_ptr<const RdmaEndpoint> endpoint,
                                                 const SessionSetup& opening, bool stages_local,
                                                 bool stages_remote) {
  return std::make_shared<StagedChannel>(resources, std::move(endpoint), opening, stages_local,
                                         stages_remote);
}

std::shared_ptr<QueuePairPoller> make_relay(Resources& resources,
                                            std::shared_ptr<const RdmaEndpoint> endpoint,
                                            const SetupMessage& setup_message,
                                            const QpAddress& other, RemotePair& told) {
  auto relay = std::make_shared<Relay>(resources, std::move(endpoint), setup_message, other);
  told = relay->describe();
  QueuePairPoller::start(relay);
  return relay;
}

}  // namespace gpuwire::detail
