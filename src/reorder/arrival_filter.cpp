#include "reorder/arrival_filter.h"

#include "config/derived.h"

namespace gpuwire::detail {
namespace {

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
                             Rejections& rejections, Window& window, InputMerger& merger,
                             std::function<void()> on_open)
    : format_(format),
      buffer_bytes_(buffer_bytes),
      held_(held),
      rejections_(rejections),
      window_(window),
      merger_(merger),
      on_open_(std::move(on_open)) {}

void ArrivalFilter::admit(std::span<const Arrival> arrivals) {
  for (; !is_open_ && !arrivals.empty(); arrivals = arrivals.subspan(1)) hold(arrivals.front());
  pass(arrivals);
}

void ArrivalFilter::restart() {
  open_now();
  merger_.flush();
  window_.restart();
}

void ArrivalFilter::pass(std::span<const Arrival> arrivals) {
  const std::uint32_t longest = format_.slot_bytes;
  bool any_too_long = false;
  for (const Arrival& arrival : arrivals) any_too_long |= arrival.bytes > longest;
  if (arrivals.empty() ||
      (!any_too_long && silence_.observe_run(arrivals.size(), arrivals.back().arrival_ns)))
    return merger_.admit(arrivals);

  SilenceMonitor silence = silence_;  // A copy can stay in registers.
  std::size_t first = 0;
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    const Arrival& arrival = arrivals[i];
    const double half_cycles = silence.observe(arrival.arrival_ns);
    if (arrival.bytes <= longest && (half_cycles == 0 || arrival.is_unwrapped)) continue;
    merger_.admit(arrivals.subspan(first, i - first));
    if (half_cycles != 0 && !arrival.is_unwrapped) window_.note_silence(half_cycles);
    if (arrival.bytes > longest) rejections_.add(kLongerThanSlot, arrival.bytes, longest);
    first = arrival.bytes > longest ? i + 1 : i;
  }
  silence_ = silence;
  merger_.admit(arrivals.subspan(first));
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
    return pass({&arrival, 1});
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
      if (window_.would_accept(early_packets_[first].time, early_packets_[next].time))
        return early_packets_[first].time;
    }
  }
  return std::nullopt;
}

void ArrivalFilter::open_now() {
  if (is_open_ || early_count_ == 0) return;
  is_open_ = true;
  if (format_.slot_bytes == 0)
    format_.slot_bytes = usual_size(std::span(sizes_).first(early_count_));
  silence_ = SilenceMonitor(format_.time.counter_cycle);
  on_open_();
  window_.start(confirmed_time().value_or(early_packets_[0].time));
  waiting_packets_ = 0;
  held_.release(first_, [&](const Arrival& arrival) { pass({&arrival, 1}); });
}

bool ArrivalFilter::observe_without_silence(const ArrivalTimes& times, std::size_t packets) {
  SilenceMonitor silence = silence_;
  for (std::size_t i = 0; times.each != nullptr && i < packets; ++i) {
    if (silence.observe(times.each[i]) != 0) return false;
  }
  silence_ = silence;
  return true;
}

void ArrivalFilter::count_malformed(std::uint64_t packets, std::uint32_t longest) {
  rejections_.add(longest != 0 ? kLongerThanSlot : kNotPlacedByKernel, longest, format_.slot_bytes,
                  packets);
}

}  // namespace gpuwire::detail
