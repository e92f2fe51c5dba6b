#include <sys/eventfd.h>

#include "engines/common/slot_engine.h"
#include "engines/roce/roce_link.h"

namespace gpuwire::detail {
namespace {

class RoceReceiver final : public SlotEngine {
 public:
  explicit RoceReceiver(RoceLink& link)
      : SlotEngine(link.inbox()->slots.count()),
        link_(link),
        inbox_(*link.inbox()),
        connections_(link.connections()),
        completions_(kViewsAtOnce) {}

  Traits traits() const override {
    Traits traits = inbox_.slots.traits();
    traits.lossless = link_.config.transport_mode == RoceTransport::rc;
    traits.lending.has_frames = false;
    return traits;
  }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint deadline) override {
    for (;;) {
      release();
      const std::span<const ibv_wc> found = link_.arrivals().poll(completions_);
      for (const ibv_wc& completion : found) on_completion(completion);
      while (views_.size() < kViewsAtOnce) {
        const auto slot = inbox_.fetched.try_pop();
        if (!slot) break;
        add_view(*slot, inbox_.fetches[*slot].connection, inbox_.fetches[*slot].bytes);
      }
      const bool is_full = std::max(found.size(), views_.size()) == kViewsAtOnce;
      if (!views_.empty() || deadline == kAtOnce || Clock::now() >= deadline)
        return {views_, !is_full};
      if (found.empty() && !link_.arrivals().arm()) sleep(deadline);
    }
  }

 private:
  void recycle(std::span<const std::uint32_t> slots) override {
    for (const std::uint32_t slot : slots) inbox_.free.push(slot);
  }

  /// Connections share the depth. An idle one keeps what it has, so there is half as much again.
  void replenish() override {
    const auto& list = connections_.get();
    std::size_t total = 0;
    std::size_t live = 0;
    for (const auto& connection : list) {
      total += connection->expected;
      live += connection->ended ? 0 : 1;
    }
    for (const auto& connection : list) {
      if (connection->ended && connection->expected == 0) connection->retired = true;
      const std::size_t share = ceil_div<std::size_t>(inbox_.depth, std::max<std::size_t>(live, 1));
      const std::size_t most = std::size_t{inbox_.depth} * 3 / 2;
      const std::size_t wanted =
          std::max<std::size_t>(std::min(share - std::min<std::size_t>(share, connection->expected),
                                         most - std::min(most, total)),
                                connection->expected == 0 ? 1 : 0);
      if (connection->ended || wanted == 0) continue;
      total -= connection->expected;
      if (!connection->expect(inbox_.slots, inbox_.free, wanted))
        link_.on_failure(*connection, IBV_WC_GENERAL_ERR);
      total += connection->expected;
    }
  }

  void sleep(TimePoint deadline) {
    std::array<pollfd, 2> watched{
        {{link_.arrivals().descriptor(), POLLIN, 0}, {inbox_.notifier.get(), POLLIN, 0}}};
    const timespec left = time_left(deadline);
    ppoll(watched.data(), watched.size(), &left, nullptr);
    if (watched[0].revents != 0) link_.arrivals().take_event();
    if (eventfd_t rings = 0; watched[1].revents != 0) eventfd_read(inbox_.notifier.get(), &rings);
  }

  RoceConnection* find(std::uint32_t id) {
    for (const auto& connection : connections_.get()) {
      if (connection->id == id) return connection.get();
    }
    return nullptr;
  }

  void on_completion(const ibv_wc& completion) {
    const auto slot = static_cast<std::uint32_t>(completion.wr_id);
    const auto id = static_cast<std::uint32_t>(completion.wr_id >> 32);
    RoceConnection* const connection = find(id);
    if (connection != nullptr) --connection->expected;
    if (completion.status == IBV_WC_SUCCESS) {
      PacketView& view =
          add_view(slot, id, completion.opcode == IBV_WC_RECV ? completion.byte_len : 0);
      view.has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
      view.nic_tag = view.has_immediate ? ntohl(completion.imm_data) : 0;
      if (connection != nullptr) link_.connections().note_data_from(*connection);
      return;
    }
    if (completion.status == IBV_WC_LOC_LEN_ERR) {
      add_view(slot, id, 0).missing = inbox_.slots.longest() + 1;
    } else {
      take(slot);
    }
    if (connection != nullptr) link_.on_failure(*connection, completion.status);
  }

  PacketView& add_view(std::uint32_t slot, std::uint32_t id, std::uint32_t bytes) {
    const ReceiveSlots& slots = inbox_.slots;
    PacketView& view = views_.emplace_back();
    view.header = slots.head(slot);
    view.split = slots.split();
    view.packet = {view.split != 0 ? slots.body(slot) - view.split : view.header, bytes,
                   Framing::udp_payload};
    view.payload_size = bytes;
    view.whole = true;
    view.connection = id;
    view.buffer = take(slot);
    view.key = {.has_ports = true};
    if (const RoceConnection* connection = find(id)) {
      view.key = connection->key;
      addresses_[slot] = connection->ipv6;
    }
    if (!view.key.has_ipv4) view.ipv6 = reinterpret_cast<const std::byte*>(addresses_[slot].data());
    return view;
  }

  RoceLink& link_;
  RoceInbox& inbox_;
  ConnectionList<RoceConnection>::Snapshot connections_;
  std::vector<ibv_wc> completions_;
  /// By slot, since a packet can outlast its connection.
  std::vector<std::array<in6_addr, 2>> addresses_{inbox_.slots.count()};
};

}  // namespace

std::unique_ptr<RxEngine> make_roce_receiver(RoceLink& link) {
  return std::make_unique<RoceReceiver>(link);
}

}  // namespace gpuwire::detail
