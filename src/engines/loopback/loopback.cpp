#include "engines/loopback/loopback.h"

#include <vector>

#include "base/index_queue.h"
#include "base/thread.h"

namespace gpuwire::detail {

class Wire {
 public:
  static constexpr std::uint32_t kLoans = 1024;

  /// What one sender is lending.
  struct Loan {
    std::span<const Packet> packets;
    TxEngine::Dispatch dispatch;
    std::atomic<bool> open{false};
    Notifier returned;
    std::atomic<bool> is_taken{false};  ///< By a sender, for its life.
    std::vector<std::byte> copy;
    Packet copied;
  };

  std::uint32_t header_bytes = 0;
  std::optional<int> gpu;  ///< Fixed once there is a receiver.
  std::vector<Loan> loans{kLoans};
  std::atomic<bool> heard{false};
  IndexQueue offers{kLoans};  ///< Closed when the receiver has gone.
  const bool spins = has_cores_to_spare();

  /// The two sides take turns, and a wake-up takes as long as hundreds of small packets. So each
  /// looks for a while before it sleeps.
  template <class Condition>
  void linger(TimePoint deadline, Condition condition) const {
    if (!spins || condition()) return;
    deadline = std::min(deadline, deadline_after(100us));
    while (!condition() && Clock::now() < deadline) std::this_thread::yield();
  }
};

namespace {

/// Packets on a GPU are fetched many to a copy.
constexpr std::size_t kLoopedAtOnce = 1024;
/// Buffers a power of two apart share a few sets of the cache, so more than these would have left
/// it between the reading of their headers and their copy.
constexpr std::size_t kHostViewsAtOnce = 64;
constexpr std::size_t kLookAhead = 16;
/// How many packets a direct queue can send ahead of the receiver.
constexpr std::size_t kCopiesInFlight = 64;

class LoopbackSender final : public TxEngine {
 public:
  LoopbackSender(std::shared_ptr<Wire> wire, const MacAddress& mac, const NetworkLink::Sink& sink)
      : wire_(std::move(wire)), mac_(mac), copies_(sink.direct) {
    const std::size_t wanted = copies_ ? kCopiesInFlight : 1;
    for (std::uint32_t i = 0; i < Wire::kLoans && loans_.size() < wanted; ++i) {
      if (!wire_->loans[i].is_taken && !wire_->loans[i].open) loans_.push_back(i);
    }
    if (loans_.size() < wanted) {
      throw Error(Layer::lifecycle, "software loopback has no room for another send queue",
                  "Use fewer queues.");
    }
    for (const std::uint32_t index : loans_) {
      wire_->loans[index].is_taken = true;
      wire_->loans[index].copy.resize(copies_ ? sink.longest + kWrapHeadroom : 0);
    }
    if (sink.gpu && !copies_ && !wire_->heard && !wire_->gpu) wire_->gpu = sink.gpu;
    lends_device_ = sink.gpu && !copies_ && wire_->gpu == sink.gpu;
  }
  LoopbackSender(const LoopbackSender&) = delete;
  LoopbackSender& operator=(const LoopbackSender&) = delete;
  ~LoopbackSender() override {
    for (const std::uint32_t index : loans_) wire_->loans[index].is_taken = false;
  }

  Traits traits() const override {
    return {lends_device_ ? std::optional(wire_->header_bytes) : std::nullopt, mac_};
  }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    if (!wire_->heard) return packets.size();
    if (wire_->offers.closed()) return 0;
    if (copies_) return send_copies(packets, dispatch.deadline);
    Wire::Loan& loan = offer(loans_[0], packets, dispatch);
    // A stopping stream tells the receiver to drop what it cannot store, so this wait ends.
    return await_return(loan, kNever) ? packets.size() : 0;
  }

 private:
  Wire::Loan& offer(std::uint32_t index, std::span<const Packet> packets,
                    const Dispatch& dispatch) {
    Wire::Loan& loan = wire_->loans[index];
    loan.packets = packets;
    loan.dispatch = dispatch;
    loan.open = true;
    wire_->offers.push(index);
    return loan;
  }

  bool await_return(Wire::Loan& loan, TimePoint deadline) {
    wire_->linger(deadline, [&] { return !loan.open; });
    loan.returned.wait_until(deadline, [&] { return !loan.open || wire_->offers.closed(); });
    return !loan.open;
  }

  std::size_t send_copies(std::span<const Packet> packets, TimePoint deadline) {
    for (std::size_t sent = 0; sent < packets.size(); ++sent, ++turn_) {
      const std::uint32_t index = loans_[turn_ % loans_.size()];
      Wire::Loan& loan = wire_->loans[index];
      if (!await_return(loan, deadline)) return sent;
      std::copy_n(packets[sent].data, packets[sent].size, loan.copy.data());
      loan.copied = {loan.copy.data(), packets[sent].size};
      offer(index, {&loan.copied, 1}, {});
    }
    return packets.size();
  }

  std::shared_ptr<Wire> wire_;
  MacAddress mac_;
  bool copies_;
  bool lends_device_ = false;
  std::vector<std::uint32_t> loans_;
  std::size_t turn_ = 0;
};

class LoopbackReceiver final : public RxEngine {
 public:
  explicit LoopbackReceiver(std::shared_ptr<Wire> wire)
      : wire_(std::move(wire)), views_(kLoopedAtOnce) {
    wire_->heard = true;
  }

  Traits traits() const override { return {.lends_gpu = wire_->gpu}; }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint deadline) override {
    if (loan_ == nullptr) {
      if (std::exchange(taken_, 0) != 0)
        wire_->linger(deadline, [&] { return !wire_->offers.empty(); });
      const auto sender = wire_->offers.pop(deadline);
      if (!sender) return {.packets = {}, .drained = true};
      loan_ = &wire_->loans[*sender];
    }

    const std::span<const Packet> rest = loan_->packets.subspan(taken_);
    const std::byte* const headers = loan_->dispatch.headers;
    const std::size_t count = std::min(wire_->gpu ? kLoopedAtOnce : kHostViewsAtOnce, rest.size());
    for (std::size_t i = 0; i < count; ++i) {
      if (headers == nullptr && i + kLookAhead < rest.size())
        __builtin_prefetch(rest[i + kLookAhead].data, 0, 2);
      const Packet packet = rest[i];
      const std::byte* const header =
          headers != nullptr ? headers + (taken_ + i) * loan_->dispatch.header_stride : packet.data;
      describe_frame(views_[i], header, packet.size);
      views_[i].packet.data = packet.data;
    }
    taken_ += count;
    return {std::span(views_).first(count)};
  }

  void release() override {
    if (loan_ == nullptr || taken_ != loan_->packets.size()) return;
    loan_->open = false;
    std::exchange(loan_, nullptr)->returned.notify();
  }

  void close(Diagnostics& /*notes*/) override {
    wire_->offers.close();
    for (Wire::Loan& loan : wire_->loans) loan.returned.notify();
  }

 private:
  std::shared_ptr<Wire> wire_;
  std::vector<PacketView> views_;
  Wire::Loan* loan_ = nullptr;
  std::size_t taken_ = 0;
};

class LoopbackLink final : public NetworkLink {
 public:
  LoopbackLink(std::shared_ptr<Wire> in, std::shared_ptr<Wire> out, const MacAddress& mac)
      : in_(std::move(in)), out_(std::move(out)), mac_(mac) {}

  std::unique_ptr<RxEngine> add_source(const Source& /*source*/) override {
    return std::make_unique<LoopbackReceiver>(in_);
  }
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override {
    return std::make_unique<LoopbackSender>(out_, mac_, sink);
  }

 private:
  std::shared_ptr<Wire> in_;
  std::shared_ptr<Wire> out_;
  MacAddress mac_;
};

}  // namespace

std::shared_ptr<Wire> make_wire(std::uint32_t header_bytes) {
  auto wire = std::make_shared<Wire>();
  wire->header_bytes = header_bytes;
  return wire;
}

std::unique_ptr<NetworkLink> make_loopback_link(std::shared_ptr<Wire> in, std::shared_ptr<Wire> out,
                                                const MacAddress& mac) {
  return std::make_unique<LoopbackLink>(std::move(in), std::move(out), mac);
}

}  // namespace gpuwire::detail
