#include "engines/loopback/loopback.h"

#include <deque>
#include <vector>

#include "base/index_queue.h"

namespace gpuwire::detail {

class Wire {
 public:
  /// What one sender is lending.
  struct Loan {
    std::span<const Packet> packets;
    TxEngine::Headers headers;
    std::atomic<bool> open{false};
    Doorbell returned;
  };

  std::uint32_t header_bytes = 0;
  std::optional<int> gpu;
  std::deque<Loan> loans;
  std::optional<IndexQueue> offers;  ///< Set if there is a receiver; closed when it has gone.
};

namespace {

constexpr std::size_t kViewsAtOnce = 1024;

class LoopbackSender final : public TxEngine {
 public:
  LoopbackSender(std::shared_ptr<Wire> wire, const MacAddress& mac)
      : wire_(std::move(wire)),
        mac_(mac),
        index_(static_cast<std::uint32_t>(wire_->loans.size())),
        loan_(wire_->loans.emplace_back()) {}

  Traits traits() const override { return {wire_->header_bytes, mac_}; }

  std::size_t send(std::span<const Packet> packets, const Headers& headers) override {
    if (!wire_->offers) return packets.size();
    IndexQueue& offers = *wire_->offers;
    if (offers.closed()) return 0;
    loan_.packets = packets;
    loan_.headers = headers;
    loan_.open = true;
    offers.push(index_);
    // A stopping stream tells the receiver to drop what it cannot store, so this wait ends.
    loan_.returned.wait_until(kNever, [&] { return !loan_.open || offers.closed(); });
    return loan_.open ? 0 : packets.size();
  }

 private:
  std::shared_ptr<Wire> wire_;
  MacAddress mac_;
  std::uint32_t index_;
  Wire::Loan& loan_;
};

class LoopbackReceiver final : public RxEngine {
 public:
  explicit LoopbackReceiver(std::shared_ptr<Wire> wire)
      : wire_(std::move(wire)), views_(kViewsAtOnce) {}

  Traits traits() const override { return {.lends_gpu = wire_->gpu}; }

  Received receive(const Landing& /*landing*/, TimePoint deadline) override {
    if (loan_ != nullptr && taken_ == loan_->packets.size()) {
      loan_->open = false;
      loan_->returned.ring();
      loan_ = nullptr;
    }
    if (loan_ == nullptr) {
      const auto sender = wire_->offers->pop(deadline);
      if (!sender) return {.packets = {}, .drained = true};
      loan_ = &wire_->loans[*sender];
      taken_ = 0;
    }

    const std::size_t count = std::min(kViewsAtOnce, loan_->packets.size() - taken_);
    const TxEngine::Headers& headers = loan_->headers;
    for (PacketView& view : std::span(views_).first(count)) {
      const Packet& packet = loan_->packets[taken_];
      const std::byte* header =
          headers.first != nullptr ? headers.first + taken_ * headers.stride : packet.data;
      view = view_of_frame(header, packet.size, parse_ethernet(header, packet.size));
      view.packet.data = packet.data;
      ++taken_;
    }
    return {std::span(views_).first(count)};
  }

  void close(Notes& /*notes*/) override {
    wire_->offers->close();
    for (Wire::Loan& loan : wire_->loans) loan.returned.ring();
  }

 private:
  std::shared_ptr<Wire> wire_;
  std::vector<PacketView> views_;
  Wire::Loan* loan_ = nullptr;
  std::size_t taken_ = 0;
};

}  // namespace

LoopbackLink::LoopbackLink(std::uint32_t header_bytes) : wire_(std::make_shared<Wire>()) {
  wire_->header_bytes = header_bytes;
}

std::unique_ptr<TxEngine> LoopbackLink::add_sender(const MacAddress& mac, std::optional<int> gpu) {
  if (gpu) wire_->gpu = gpu;
  return std::make_unique<LoopbackSender>(wire_, mac);
}

std::unique_ptr<RxEngine> LoopbackLink::make_receiver() {
  wire_->offers.emplace(wire_->loans.size());
  return std::make_unique<LoopbackReceiver>(wire_);
}

}  // namespace gpuwire::detail
