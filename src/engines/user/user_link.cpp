#include "engines/user/user_link.h"

#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <thread>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLeastBuffers = 256;
constexpr std::size_t kMostBuffers = 65536;
constexpr std::size_t kPacketsPerPoll = 256;
/// A source cannot wake the worker, so after this long with no packet it naps between polls.
constexpr Duration kBusyPollTime = 1ms;
constexpr Duration kNapTime = 50us;

class UserReceiver final : public RxEngine {
 public:
  /// Flows read `flex_bytes` of the UDP payload.
  UserReceiver(std::shared_ptr<PacketSource> source, std::uint32_t flex_bytes)
      : source_(std::move(source)),
        traits_(source_->traits()),
        split_(traits_.memory == MemoryKind::device ? traits_.header_bytes : 0),
        flex_bytes_(flex_bytes),
        users_(std::bit_floor(std::min(traits_.buffers, kMostBuffers))),
        most_per_poll_(std::min(kPacketsPerPoll, users_.size() / 4)) {}
  UserReceiver(const UserReceiver&) = delete;
  UserReceiver& operator=(const UserReceiver&) = delete;
  ~UserReceiver() override {
    if (const std::size_t held = described_ + next_count_ - released_) source_->release(held);
  }

  Traits traits() const override {
    const auto gpu = needs_gpu(traits_.memory) ? std::optional(traits_.gpu) : std::nullopt;
    return {.lossless = traits_.lossless,
            .lends_gpu = split_ != 0 ? gpu : std::nullopt,
            .lending = {.memory = source_,
                        .pinned_for = gpu,
                        .most = static_cast<std::uint32_t>(users_.size() - most_per_poll_),
                        .is_for_every_packet = true,
                        .is_in_order = true,
                        .has_frames = traits_.framing == Framing::ethernet,
                        .split = split_}};
  }

  Received receive(const ReceiveSpace& /*space*/, TimePoint deadline) override {
    release();
    const bool had_room = next_count_ != 0 || poll_next();
    if (next_count_ == 0) return find_nothing(had_room, deadline);
    was_busy_ = true;
    const std::size_t count = std::exchange(next_count_, 0);
    const SourcePacket* const packets =
        std::exchange(next_, next_ == polls_[0].data() ? polls_[1].data() : polls_[0].data());
    const std::uint64_t first = std::exchange(described_, described_ + count);
    // The headers of the next poll are fetched from memory while these are parsed.
    poll_next();
    const std::size_t mask = users_.size() - 1;
    for (std::size_t i = 0; i < count; ++i) {
      __builtin_prefetch(next_[i].data, 0, 2);
      __builtin_prefetch(next_[i].data + last_header_byte_, 0, 2);
      describe(packets[i], views_[i]);
      views_[i].buffer = static_cast<std::uint32_t>((first + i) & mask) + 1;
    }
    return {std::span(views_).first(count)};
  }

  void release() override {
    const std::size_t mask = users_.size() - 1;
    std::uint64_t unused = released_;
    while (unused < described_ && users_[unused & mask] == 0) ++unused;
    if (unused != released_) source_->release(unused - std::exchange(released_, unused));
  }
  void expect_header_bytes(std::uint32_t bytes) override { last_header_byte_ = bytes - 1; }
  void keep(std::span<const PacketView> views, std::uintptr_t* loans) override {
    for (const PacketView& view : views) ++users_[*loans++ = view.buffer - 1];
  }
  void give_back(std::span<const std::uintptr_t> loans) override {
    for (const std::uintptr_t buffer : loans) --users_[buffer];
  }

 private:
  /// False if the stream holds all the packets that it may.
  bool poll_next() {
    const std::size_t room = std::min(most_per_poll_, users_.size() - (described_ - released_));
    if (room != 0) next_count_ = std::min(room, source_->poll({next_, room}));
    return room != 0;
  }

  /// Returns before the deadline, since the source may be waiting for buffers that the caller has.
  Received find_nothing(bool has_polled, TimePoint deadline) {
    const TimePoint now = Clock::now();
    if (std::exchange(was_busy_, false)) busy_until_ = now + kBusyPollTime;
    if (now > busy_until_ && now < deadline)
      std::this_thread::sleep_for(std::min<Duration>(kNapTime, deadline - now));
    return {{}, has_polled, has_polled && source_->ended()};
  }

  void describe(const SourcePacket& packet, PacketView& view) const {
    const bool is_frame = traits_.framing == Framing::ethernet;
    if (!is_frame) {
      view = {.packet = {packet.data, packet.size, traits_.framing},
              .header = packet.data,
              .key = {.has_ports = true},
              .payload_size = packet.size,
              .whole = traits_.framing == Framing::udp_payload};
    } else if (split_ == 0 || end_of_plain_udp(packet.data, packet.size) != 0) [[likely]] {
      describe_frame(view, packet.data, packet.size);
    } else {
      view = view_of_frame(packet.data, packet.size, parse_head(packet));
    }
    if (split_ == 0) return;
    view.packet.data = packet.body - split_;
    view.split = split_;
  }

  /// A frame whose headers go on past the split is taken for one that is not IP.
  [[gnu::noinline]] Layers parse_head(const SourcePacket& packet) const {
    std::array<std::byte, kMaxHeaderBytes> padded{};
    std::memcpy(padded.data(), packet.data, std::min({split_, packet.size, kMaxHeaderBytes}));
    const Layers layers = parse_ethernet(padded.data(), packet.size);
    return layers.payload != 0 && layers.payload + flex_bytes_ <= split_ ? layers : Layers{};
  }

  const std::shared_ptr<PacketSource> source_;
  const SourceTraits traits_;
  const std::uint32_t split_;
  const std::uint32_t flex_bytes_;
  std::vector<std::uint16_t> users_;  ///< For each packet that has not been released, in a ring.
  const std::size_t most_per_poll_;
  std::uint64_t described_ = 0;
  std::uint64_t released_ = 0;
  std::array<std::array<SourcePacket, kPacketsPerPoll>, 2> polls_;
  SourcePacket* next_ = polls_[0].data();  ///< Polled, and not yet described.
  std::size_t next_count_ = 0;
  std::array<PacketView, kPacketsPerPoll> views_;
  std::uint32_t last_header_byte_ = kPlainHeaderBytes - 1;
  bool was_busy_ = false;
  TimePoint busy_until_;
};

class UserLink final : public NetworkLink {
 public:
  UserLink(const InterfaceConfig& interface, std::vector<std::shared_ptr<PacketSource>> sources)
      : name_(interface.name),
        flex_bytes_(header_bytes(interface.rx) - kMaxHeaderBytes),
        sources_(std::move(sources)) {
    if (sources_.size() != interface.rx.queues.size()) {
      refuse(fmt::format("has {} sources for {} receive queues", sources_.size(),
                         interface.rx.queues.size()),
             "Give one source for each queue, in the queues' order.");
    }
    for (const auto& source : sources_) {
      if (!source || source->traits().buffers < kLeastBuffers)
        refuse("has a source that is null or has too few buffers", "Give each 256 or more.");
      const SourceTraits traits = source->traits();
      if (traits.memory != MemoryKind::device) continue;
      shortest_split_ = std::min(shortest_split_, traits.header_bytes);
      const std::uint32_t least =
          std::max((traits.framing == Framing::ethernet ? kPlainHeaderBytes : 0) + flex_bytes_, 1U);
      if (traits.header_bytes < least) {
        refuse("has a source whose header_bytes do not cover the headers",
               fmt::format("Put at least {} bytes of each packet in pinned memory.", least));
      }
    }
  }

  std::unique_ptr<RxEngine> add_source(const Source& /*source*/) override {
    if (added_ == sources_.size()) return nullptr;
    return std::make_unique<UserReceiver>(sources_[added_++], flex_bytes_);
  }
  std::unique_ptr<TxEngine> add_sink(const Sink& /*sink*/) override {
    refuse("cannot send, since its packets come from the application's sources",
           "Put its send queues on another interface.");
  }
  bool can_steer(const FlowTable& /*flows*/) const override { return true; }
  void steer(const FlowTable& flows, const Steering& /*steering*/) override {
    const std::uint32_t needed = kMaxHeaderBytes + flex_bytes_;
    for (const FlowTable::Rule& rule : flows.rules()) {
      if ((rule.unwraps.empty() && !rule.ecpri) || shortest_split_ >= needed) continue;
      refuse("has a source whose header_bytes are too few for tags, tunnels and eCPRI",
             fmt::format("Put {} bytes of each packet in pinned memory.", needed));
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& problem, const std::string& advice) const {
    throw Error(Layer::config, fmt::format("interface '{}' {}", name_, problem), advice);
  }

  const std::string name_;
  const std::uint32_t flex_bytes_;
  const std::vector<std::shared_ptr<PacketSource>> sources_;
  std::uint32_t shortest_split_ = UINT32_MAX;
  std::size_t added_ = 0;
};

}  // namespace

std::unique_ptr<NetworkLink> make_user_link(const InterfaceConfig& interface,
                                            std::vector<std::shared_ptr<PacketSource>> sources) {
  return std::make_unique<UserLink>(interface, std::move(sources));
}

}  // namespace gpuwire::detail
