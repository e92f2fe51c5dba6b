#include "reorder/arrival_filter.h"

#include "config/derived.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kPacketsToResize = 16;

constexpr RejectReason kLongerThanSlot{
    &ReorderCounters::malformed,
    "with {0} sample bytes were malformed, since a slot takes {1}; set packet_size to the longest"};
constexpr RejectReason kNoWholeSample{
    &ReorderCounters::malformed,
    "were malformed: their {0} bytes after the header hold no whole sample. Check "
    "payload_byte_offset and data_types"};
/// The stage reports this as an error.
constexpr RejectReason kBatchTooLarge{&ReorderCounters::malformed};
constexpr RejectReason kNotPlacedByKernel{
    &ReorderCounters::malformed,
    "were malformed: cut short, fragments, without the bytes that the stage reads, or with a "
    "counter at or "
    "above its modulus. Check payload_byte_offset, bit_offset and offset_base"};

}  // namespace

ArrivalFilter::ArrivalFilter(StreamFormat& format, std::size_t buffer_bytes, HeldPackets& held,
                             Rejections& rejections, Sequencer& sequencer, Window& window,
                             InputMerger& merger, std::function<void()> on_open,
                             std::function<void()> on_close)
    : format_(format),
      buffer_bytes_(buffer_bytes),
      held_(held),
      rejections_(rejections),
      sequencer_(sequencer),
      window_(window),
      merger_(merger),
      on_open_(std::move(on_open)),
      on_close_(std::move(on_close)),
      configured_slot_bytes_(format.slot_bytes) {}

void ArrivalFilter::admit(std::span<const Arrival> arrivals) {
  while (!arrivals.empty()) {
    const bool was_open = is_open_;
    if (!was_open) hold(arrivals.front());
    arrivals = arrivals.subspan(was_open ? pass(arrivals) : 1);
  }
}

std::uint32_t ArrivalFilter::admit(const ArrivalRun& run) {
  if (!is_open_ || holds_resized() || may_follow_silence(run.lanes, run.last_arrival_ns)) return 0;
  const std::uint32_t taken = merger_.admit(run);
  if (taken != 0) silence_.observe_run(taken, run.last_arrival_ns);
  return taken;
}

bool ArrivalFilter::may_follow_silence(std::span<const Arrival> arrivals,
                                       std::int64_t last_ns) const {
  return silence_.may_have_paused(last_ns) &&
         !std::ranges::all_of(arrivals, &Arrival::is_unwrapped);
}

void ArrivalFilter::restart() {
  open_now();
  dismiss_resized();
  merger_.flush();
  sequencer_.end_segment();
  on_close_();
  is_open_ = false;
  early_count_ = 0;
  format_.slot_bytes = configured_slot_bytes_;
}

std::size_t ArrivalFilter::pass(std::span<const Arrival> arrivals) {
  const std::uint32_t shortest = learns_size_ ? format_.slot_bytes : 0;
  const std::uint32_t leeway = format_.slot_bytes - shortest;
  const auto is_odd = [&](const Arrival& arrival) { return arrival.bytes - shortest > leeway; };
  bool has_odd = holds_resized();
  for (const Arrival& arrival : arrivals) has_odd |= is_odd(arrival);
  if (!has_odd && !may_follow_silence(arrivals, arrivals.back().arrival_ns)) {
    silence_.observe_run(arrivals.size(), arrivals.back().arrival_ns);
    merger_.admit(arrivals);
    return arrivals.size();
  }

  std::size_t first = 0;
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    const Arrival& arrival = arrivals[i];
    const double half_cycles = silence_.observe(arrival.arrival_ns);
    const bool is_after_silence = half_cycles != 0 && !arrival.is_unwrapped;
    if (!is_odd(arrival) && !is_after_silence && !holds_resized()) continue;
    merger_.admit(arrivals.subspan(first, i - first));
    if (holds_resized() && arrival.bytes != held_.front(resized_).bytes) dismiss_resized();
    if (is_after_silence) window_.note_silence(half_cycles);
    first = is_odd(arrival) ? i + 1 : i;
    if (!is_odd(arrival)) continue;
    if (!learns_size_) {
      pass_one(arrival);
      continue;
    }
    hold_resized(arrival);
    if (!holds_resized()) return first;  // The size may have changed.
  }
  merger_.admit(arrivals.subspan(first));
  return arrivals.size();
}

void ArrivalFilter::pass_one(const Arrival& arrival) {
  if (arrival.bytes <= format_.slot_bytes) return merger_.admit({&arrival, 1});
  rejections_.add(kLongerThanSlot, arrival.bytes, format_.slot_bytes);
}

void ArrivalFilter::hold_resized(const Arrival& arrival) {
  const std::uint64_t batch_bytes = format_.batch_bytes(arrival.bytes);
  const bool could_be_slot = batch_bytes != 0 && batch_bytes <= buffer_bytes_;
  if (!could_be_slot || !held_.add(resized_, arrival)) {
    dismiss_resized();
    return pass_one(arrival);
  }
  // One source among several may send a few in a row.
  if (++resized_count_ < std::clamp(2 * format_.grid.cells, kPacketsToResize, 4 * kPacketsToResize))
    return;
  HeldPackets::List list = std::exchange(resized_, {});
  restart();
  held_.release(list, [&](const Arrival& each) { admit({&each, 1}); });
}

void ArrivalFilter::dismiss_resized() {
  resized_count_ = 0;
  held_.release(resized_, [&](const Arrival& each) { pass_one(each); });
}

bool ArrivalFilter::can_be_slot(std::uint32_t bytes) {
  const std::uint64_t batch_bytes = format_.batch_bytes(bytes);
  if (batch_bytes == 0) {
    rejections_.add(kNoWholeSample, bytes);
  } else if (batch_bytes > buffer_bytes_ ||
             (format_.fill != SlotFill::pieces && bytes > kMaxPacketSize)) {
    unfit_bytes_ = bytes;
    rejections_.add(kBatchTooLarge);
  } else {
    return true;
  }
  return false;
}

void ArrivalFilter::hold(const Arrival& arrival) {
  const bool knows_size = format_.slot_bytes != 0;
  if (knows_size && arrival.bytes > format_.slot_bytes)
    return rejections_.add(kLongerThanSlot, arrival.bytes, format_.slot_bytes);
  if (!can_be_slot(knows_size ? format_.slot_bytes : arrival.bytes)) return;
  const auto early_packets = std::span(early_packets_).first(early_count_);
  if (!arrival.continues &&
      std::none_of(early_packets.begin(), early_packets.end(), [&](const EarlyPacket& other) {
        return other.time == arrival.time() && other.cell == arrival.cell;
      })) {
    sizes_[early_count_] = arrival.bytes;
    early_packets_[early_count_++] = {arrival.time(), arrival.cell};
  }
  if (!held_.add(first_, arrival)) {
    open_now();
    return admit({&arrival, 1});
  }
  waiting_packets_ += arrival.continues ? 0 : 1;
  // If the first two packets differ in size, all the early packets are needed to show which size is
  // the usual one.
  const bool size_is_clear = knows_size || (early_count_ > 1 && sizes_[0] == sizes_[1]);
  if (early_count_ == kMostEarlyPackets || (size_is_clear && confirmed_time())) open_now();
}

/// That of the first packet from which the window could go on to a later one.
std::optional<Int128> ArrivalFilter::confirmed_time() const {
  for (std::size_t first = 0; first < early_count_; ++first) {
    for (std::size_t next = first + 1; next < early_count_; ++next) {
      if (sequencer_.would_accept(early_packets_[first].time, early_packets_[next].time))
        return early_packets_[first].time;
    }
  }
  return std::nullopt;
}

void ArrivalFilter::open_now() {
  if (is_open_ || early_count_ == 0) return;
  is_open_ = true;
  learns_size_ = format_.slot_bytes == 0;
  if (learns_size_) format_.slot_bytes = usual_size(std::span(sizes_).first(early_count_));
  silence_ = SilenceMonitor(format_.time.counter_cycle);
  on_open_();
  sequencer_.begin_segment(confirmed_time().value_or(early_packets_[0].time));
  waiting_packets_ = 0;
  held_.release(first_, [&](const Arrival& arrival) { admit({&arrival, 1}); });
}

bool ArrivalFilter::observe_without_silence(const ArrivalTimes& times, std::size_t packets) {
  SilenceMonitor silence = silence_;
  ArrivalClock clock = sequencer_.clock();
  for (std::size_t i = 0; times.each != nullptr && i < packets; ++i) {
    if (silence.observe(times.each[i]) != 0 ||
        clock.since_last(times.each[i]) >= ArrivalClock::kLeastPauseNs)
      return false;
    clock.note(times.each[i]);
  }
  clock.note(times[packets - 1]);
  sequencer_.clock() = clock;
  silence_ = silence;
  return true;
}

void ArrivalFilter::count_malformed(std::uint64_t packets, std::uint32_t longest) {
  rejections_.add(longest != 0 ? kLongerThanSlot : kNotPlacedByKernel, longest, format_.slot_bytes,
                  packets);
}

}  // namespace gpuwire::detail
