#include "stream/rx/ring_input.h"

#include <bit>
#include <thread>

#include "base/prefetch.h"
#include "config/method.h"
#include "stream/rx/datagram_of.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLeastEntries = 16;
constexpr std::size_t kMostEntries = 16384;
constexpr std::size_t kPacketsPerRead = 256;
/// A poller whose ring is full looks again after this long, so that the stage need not wake it.
constexpr Duration kFullRingNap = 20us;

/// Where the part that the stage's offsets count in starts, in a packet with the usual headers.
std::int64_t usual_start(const Stage& stage, const Lending& lending) {
  const std::int64_t of_payload = lending.has_frames ? kPlainHeaderBytes : 0;
  return stage.reader().from_udp_payload() ? of_payload : of_payload - kPlainHeaderBytes;
}

bool has_samples_in_head(const Stage& stage, const Lending& lending) {
  const ReorderConfig& config = stage.spec().config;
  return lending.split != 0 &&
         (finds_samples_itself(config.method) ||
          usual_start(stage, lending) + config.payload_byte_offset < lending.split);
}

}  // namespace

class RingInput::Writer final : public PacketWriter {
 public:
  Writer(RingInput& ring, const Role& role, RxEngine& engine, Notifier& consumer)
      : PacketWriter(role),
        ring_(ring),
        engine_(engine),
        consumer_(consumer),
        loans_(ring.mask_ + 1) {}

  bool open(TimePoint deadline) override {
    while (written_ - reclaimed_ > ring_.mask_) {
      end_poll();
      if (written_ - reclaimed_ <= ring_.mask_) break;
      if (deadline == kAtOnce || abandoned() || Clock::now() >= deadline) return false;
      std::this_thread::sleep_for(kFullRingNap);
    }
    return true;
  }

  std::size_t room() const override {
    return ring_.mask_ + 1 - std::max(written_ - reclaimed_, written_ & ring_.mask_);
  }

  void append(std::span<const PacketView> views, const FlowTable::Rule* /*rule*/, TimePoint /*now*/,
              std::int64_t arrival_ns) override {
    const std::size_t first = written_ & ring_.mask_;
    engine_.keep(views, &loans_[first]);
    written_ += views.size();
    if (ring_.layout_) {
      // Copies can stay in registers.
      const Layout layout = *ring_.layout_;
      Located* located = &ring_.located_[first];
      std::int64_t* time_ns = &ring_.times_ns_[first];
      for_each_datagram(views, arrival_ns,
                        [&](const PacketView& /*view*/, const Datagram& datagram) {
                          prefetch_beyond(located);
                          prefetch_beyond(time_ns);
                          *located++ = layout.locate(datagram);
                          *time_ns++ = datagram.arrival_ns;
                        });
      return;
    }
    Datagram* next = &ring_.datagrams_[first];
    for_each_datagram(views, arrival_ns, [&](const PacketView& view, Datagram datagram) {
      prefetch_beyond(next);
      if (ring_.joins_heads_ && !view.is_scattered) {
        datagram.bytes_in_head = static_cast<std::uint16_t>(
            std::min<std::size_t>(view.header + view.split - datagram.header, datagram.size));
      }
      *next++ = datagram;
    });
  }

  void end_poll() override {
    flush();
    // Pairs with release(), after the last read of those packets.
    const std::uint64_t released = ring_.released_.load(std::memory_order_acquire);
    while (reclaimed_ < released) {
      const std::span<const std::uintptr_t> rest =
          std::span(loans_).subspan(reclaimed_ & ring_.mask_);
      const std::size_t count = std::min<std::size_t>(rest.size(), released - reclaimed_);
      engine_.give_back(rest.first(count));
      reclaimed_ += count;
    }
  }

  void flush() override {
    if (written_ == published_) return;
    role().accounts->packets.add(written_ - std::exchange(published_, written_));
    role().accounts->bytes.add(std::exchange(bytes_, 0));
    role().accounts->bursts.add();
    ring_.written_.store(written_, std::memory_order_release);
    consumer_.notify();
  }

  bool abandoned() const override { return ring_.closed_; }

 private:
  template <class Visit>
  [[gnu::flatten]] void for_each_datagram(std::span<const PacketView> views,
                                          std::int64_t arrival_ns, Visit visit) {
    const bool from_udp_payload = ring_.from_udp_payload_;
    const std::uint32_t header_bytes = ring_.header_bytes_;
    std::size_t bytes = 0;
    for (const PacketView& view : views) {
      Datagram datagram = datagram_of(view, from_udp_payload);
      // Tags or options may have pushed the stage's header past the split.
      if (view.split != 0 && datagram.data != nullptr && view.packet.size > view.split &&
          datagram.header + header_bytes > view.header + view.split + datagram.first_offset)
          [[unlikely]]
        datagram.data = nullptr;
      datagram.arrival_ns = view.time_source == TimeSource::worker ? arrival_ns : view.time_ns;
      visit(view, datagram);
      bytes += view.packet.size;
    }
    bytes_ += bytes;
  }

  RingInput& ring_;
  RxEngine& engine_;
  Notifier& consumer_;
  std::vector<std::uintptr_t> loans_;
  std::uint64_t written_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t reclaimed_ = 0;
  std::size_t bytes_ = 0;
};

bool RingInput::suits(const Stage& stage, const RxEngine::Traits& engine) {
  const Lending& lending = engine.lending;
  if (!lending.is_for_every_packet || lending.most < kLeastEntries) return false;
  if (stage.gpu() ? lending.pinned_for != stage.gpu() : lending.split != 0) return false;
  if (lending.split == 0) return true;
  return !stage.reader().protocol().reads_last_word() &&
         usual_start(stage, lending) + stage.reader().header_bytes() <= lending.split &&
         (lending.has_room_before_body || !has_samples_in_head(stage, lending));
}

RingInput::RingInput(const Stage& stage, const RxEngine::Traits& engine, const PollerStatus& poller)
    : StageInput(poller),
      lending_(engine.lending),
      mask_(std::bit_floor(std::min<std::size_t>(lending_.most, kMostEntries)) - 1),
      joins_heads_(has_samples_in_head(stage, lending_)),
      from_udp_payload_(stage.reader().from_udp_payload()),
      header_bytes_(stage.reader().header_bytes()),
      layout_(joins_heads_ ? std::nullopt : stage.reader().counter_layout()),
      located_(layout_ ? mask_ + 1 : 0),
      times_ns_(located_.size()),
      datagrams_(layout_ ? 0 : mask_ + 1) {}

std::shared_ptr<PacketWriter> RingInput::make_writer(const PacketWriter::Role& role,
                                                     RxEngine& engine, Notifier& consumer) {
  return std::make_shared<Writer>(*this, role, engine, consumer);
}

std::size_t RingInput::feed(Stage& stage, std::optional<std::size_t> most) {
  if (seen_written_ == fed_) seen_written_ = written_.load(std::memory_order_acquire);
  const std::size_t first = fed_ & mask_;
  const std::size_t waiting = std::min<std::size_t>(seen_written_ - fed_, mask_ + 1 - first);
  const std::size_t count = std::min(waiting, most.value_or(kPacketsPerRead));
  if (count == 0) return 0;
  // Another core wrote the descriptors and read the headers, so the next turn's are fetched now.
  const std::size_t end = first + std::min(waiting, 2 * count);
  if (layout_) {
    for (std::size_t i = first + count; i < end; i += 2) __builtin_prefetch(&located_[i]);
    for (std::size_t i = first + count; i < end; i += 8) __builtin_prefetch(&times_ns_[i]);
    stage.read(std::span<const Located>(located_).subspan(first, count), {&times_ns_[first]});
  } else {
    for (std::size_t i = first; i < end; ++i) __builtin_prefetch(datagrams_[i].header, 0, 2);
    stage.read(std::span(datagrams_).subspan(first, count));
  }
  fed_ += count;
  return count;
}

}  // namespace gpuwire::detail
