#include "stream/rx/ring_input.h"

#include <bit>
#include <cstring>
#include <thread>

#include "base/prefetch.h"
#include "config/method.h"
#include "stream/rx/datagram_of.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLeastEntries = 16;
constexpr std::size_t kMostEntries = 16384;
constexpr std::size_t kPacketsPerRead = 256;
constexpr std::size_t kMostOfRun = 4096;
constexpr std::size_t kPacketsAfterFailure = 32;
constexpr std::uint32_t kMostCopiedHeaderBytes = 64;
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
         (method_of(config).finds_samples ||
          usual_start(stage, lending) + config.payload_byte_offset < lending.split);
}

/// A stage on the CPU has to fetch the packets anyway, and heads that are split off lie in order.
std::uint32_t header_bytes_to_copy(const Stage& stage, const Lending& lending) {
  const std::uint32_t bytes = round_up(stage.reader().header_bytes_of_long(), 16U);
  return stage.gpu() && lending.split == 0 && bytes <= kMostCopiedHeaderBytes ? bytes : 0;
}

}  // namespace

class RingInput::Writer final : public PacketWriter {
 public:
  Writer(RingInput& ring, const Role& role, RxEngine& engine, Notifier& consumer)
      : PacketWriter(role),
        ring_(ring),
        engine_(engine),
        consumer_(consumer),
        loans_(ring.mask_ + 1) {
    found_.reserve(ring.mask_ + 1);
  }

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
    if (ring_.fields_version_.load(std::memory_order_relaxed) != finder_.version()) {
      const auto [fields, version] = *ring_.run_fields_.get();
      finder_.set_fields(fields, version);
      engine_.expect_header_bytes(
          fields.end_byte() +
          (ring_.from_udp_payload_ && ring_.lending_.has_frames ? kPlainHeaderBytes : 0));
    }
    const std::span<Datagram> datagrams = std::span(ring_.datagrams_).subspan(first, views.size());
    if (!describe(views, arrival_ns, datagrams.data())) return finder_.skip(views.size());
    if (ring_.copied_header_bytes_ != 0 && finder_.is_resting()) copy_headers(datagrams, first);
    finder_.find(datagrams, found_);
    for (const PacketRun& run : found_) ring_.runs_[runs_written_++ % ring_.runs_.size()] = run;
    found_.clear();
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
    ring_.runs_written_.store(runs_written_, std::memory_order_release);
    ring_.written_.store(written_, std::memory_order_release);
    consumer_.notify();
  }

  bool abandoned() const override { return ring_.closed_; }

 private:
  /// Returns whether the run fields of all of them lie where the host can read them.
  [[gnu::flatten]] bool describe(std::span<const PacketView> views, std::int64_t arrival_ns,
                                 Datagram* next) {
    const bool from_udp_payload = ring_.from_udp_payload_;
    const std::uint32_t header_bytes = ring_.header_bytes_;
    const std::uint32_t fields_end = finder_.fields().end_byte();
    std::size_t bytes = 0;
    bool has_fields = true;
    for (const PacketView& view : views) {
      prefetch_beyond(next);
      Datagram& datagram = *next++;
      if (view.packet.framing == Framing::ethernet && view.whole) [[likely]] {
        // Built in place, since copying a struct that was just written waits for every earlier
        // store.
        const std::uint32_t start = from_udp_payload ? view.payload_offset : 0;
        datagram.data = view.packet.data + start;
        datagram.header = view.header + start;
        datagram.size = view.payload_offset + view.payload_size - start;
        datagram.first_offset = 0;
        datagram.bytes_in_head = 0;
        __builtin_prefetch(datagram.header + fields_end - 1);
      } else {
        datagram = datagram_of(view, from_udp_payload);
      }
      datagram.arrival_ns = view.time_source == TimeSource::worker ? arrival_ns : view.time_ns;
      bytes += view.packet.size;
      if (view.split == 0 || datagram.data == nullptr) continue;
      const std::ptrdiff_t in_head = view.header + view.split - datagram.header;
      has_fields &= in_head + datagram.first_offset >= fields_end;
      // Tags or options may have pushed the stage's header past the split.
      if (view.packet.size > view.split && in_head + datagram.first_offset < header_bytes)
          [[unlikely]]
        datagram.data = nullptr;
      if (ring_.joins_heads_ && !view.is_scattered)
        datagram.bytes_in_head =
            static_cast<std::uint16_t>(std::min<std::size_t>(in_head, datagram.size));
    }
    bytes_ += bytes;
    return has_fields;
  }

  void copy_headers(std::span<Datagram> datagrams, std::size_t first) {
    const std::uint32_t bytes = ring_.copied_header_bytes_;
    for (std::byte* copy = &ring_.headers_[first * bytes]; Datagram & datagram : datagrams) {
      if (datagram.data == nullptr || datagram.size < kLongPacketBytes) continue;
      prefetch_beyond(copy);
      if (ring_.reads_last_word_) datagram.copied_last_word = datagram.last_word();
      std::memcpy(copy, datagram.header, bytes);
      datagram.header = std::exchange(copy, copy + bytes);
    }
  }

  RingInput& ring_;
  RxEngine& engine_;
  Notifier& consumer_;
  std::vector<std::uintptr_t> loans_;
  RunFinder finder_;
  std::vector<PacketRun> found_;
  std::uint64_t runs_written_ = 0;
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
      reads_last_word_(stage.reader().protocol().reads_last_word()),
      copied_header_bytes_(header_bytes_to_copy(stage, lending_)),
      headers_((mask_ + 1) * copied_header_bytes_),
      datagrams_(mask_ + 1),
      // Each run ends at a packet of its own, and the stage is never two rings behind.
      runs_(2 * (mask_ + 1)) {}

std::shared_ptr<PacketWriter> RingInput::make_writer(const PacketWriter::Role& role,
                                                     RxEngine& engine, Notifier& consumer) {
  return std::make_shared<Writer>(*this, role, engine, consumer);
}

void RingInput::publish_run_fields(const Protocol& protocol) {
  const std::uint32_t version = protocol.run_fields_version();
  if (version == fields_version_.load(std::memory_order_relaxed)) return;
  run_fields_.set(std::make_shared<const VersionedFields>(protocol.run_fields(), version));
  fields_version_ = version;
}

void RingInput::find_next_run() {
  for (; runs_read_ < seen_runs_written_; ++runs_read_) {
    const PacketRun& next = runs_[runs_read_ % runs_.size()];
    if (run_.end > fed_ && (next.first != run_.first || next.period != run_.period)) return;
    run_ = next;
  }
}

std::size_t RingInput::feed(Stage& stage, std::optional<std::size_t> most) {
  // A run is cheap however long it is, so it is worth looking whether the poller has extended it.
  if (seen_written_ - fed_ < kPacketsPerRead) {
    seen_written_ = written_.load(std::memory_order_acquire);
    seen_runs_written_ = runs_written_.load(std::memory_order_acquire);
  }
  const std::size_t first = fed_ & mask_;
  const std::span<Datagram> waiting =
      std::span(datagrams_)
          .subspan(first, std::min<std::size_t>(seen_written_ - fed_, mask_ + 1 - first));
  if (waiting.empty()) return 0;
  const Protocol& protocol = stage.reader().protocol();
  find_next_run();
  // The packets from `start` to `end` are those of the run that can be taken now.
  const std::uint64_t start = std::max({run_.first, fed_, singly_until_}) - fed_;
  const std::uint64_t end = std::min<std::uint64_t>(std::max(run_.end, fed_) - fed_,
                                                    std::min(waiting.size(), start + kMostOfRun));
  const std::size_t rounds = 2 * std::size_t{run_.period};
  const bool has_run = run_.version == protocol.run_fields_version() &&
                       end >= start + rounds + PacketRun::kLeastGain;

  // Single packets stop where a run begins, or where one ends, since another may follow.
  const std::size_t singles = has_run ? start : end != 0 ? end : waiting.size();
  std::size_t count =
      has_run && start == 0 ? rounds : std::min(singles, most.value_or(kPacketsPerRead));
  // Another core has read the headers, so they are fetched together, and if it can be a turn ahead.
  const std::size_t fetched = std::max(fetched_until_, fed_) - fed_;
  const std::size_t to_fetch = has_run ? count : std::min(2 * count, waiting.size());
  for (std::size_t i = fetched; i < to_fetch; ++i) __builtin_prefetch(waiting[i].header, 0, 2);
  fetched_until_ = fed_ + to_fetch;
  if (has_run && start == 0) {
    count = stage.read_run(waiting.first(end), run_.period);
    if (count < rounds + PacketRun::kLeastGain) singly_until_ = fed_ + count + kPacketsAfterFailure;
  } else {
    stage.read(waiting.first(count));
  }
  publish_run_fields(protocol);
  fed_ += count;
  return count;
}

}  // namespace gpuwire::detail
