#include "protocols/vdif/vdif.h"

#include "config/sample_types.h"
#include "protocols/cell_lookup.h"
#include "protocols/utc.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kVdifLength{&ReorderCounters::malformed,
                                   "were malformed: they are no VDIF frames of their length. One "
                                   "has {0} bytes, and its header says {1}"};
constexpr RejectReason kVdifInvalid{
    &ReorderCounters::control, "were marked invalid by their sender, so their slots are absent"};
constexpr RejectReason kVdifFrameNumber{
    &ReorderCounters::malformed,
    "were malformed: they have frame numbers such as {0}, and frames_per_second is {1}. Raise it"};
constexpr RejectReason kVdifOtherThread{
    &ReorderCounters::outside,
    "were outside: only the first thread seen is taken, {1}, and they have threads such as {0}. "
    "List those wanted in threads"};
constexpr RejectReason kVdifUnlisted{
    &ReorderCounters::outside, "were outside: they have threads such as {0}, which threads lacks",
    true};
constexpr RejectReason kVdifWidth{
    &ReorderCounters::malformed,
    "were malformed: they have samples of {0} bits, and only up to 16, and 32, can be converted. "
    "Leave data_types out to copy their bytes"};
constexpr RejectReason kVdifOtherWidth{
    &ReorderCounters::malformed,
    "were malformed: their headers announce samples of {0} bits, and input_type has {1}. Correct "
    "input_type, or leave it out"};
constexpr RejectReason kVdifOtherStation{
    &ReorderCounters::outside,
    "were outside: they are from station {0:#x}, and their thread is taken from station {1:#x}. "
    "Give each station its own flow"};
constexpr RejectReason kVdifOtherType{
    &ReorderCounters::malformed,
    "were malformed: their samples, of {0} bits, are not of the type of the other frames'"};

class VdifProtocol final : public Protocol {
 public:
  explicit VdifProtocol(const Context& context)
      : Protocol(context),
        frames_per_second_(context.config.method.vdif->frames_per_second),
        threads_(context.config.method.vdif->threads),
        stations_(format_.grid.cells) {
    format_.time.base = 0;
  }

  std::uint32_t header_bytes() const override { return VdifHeader::kMostBytes; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

  bool has_doubts() const override { return !retyped_.empty(); }
  void settle_doubts() override {
    retyped_count_ = 0;
    held_.release(retyped_,
                  [&](const Arrival& /*each*/) { reject(kVdifOtherType, retyped_header_.bits); });
  }
  void finish() override { settle_doubts(); }

  std::optional<std::int64_t> utc_ns(Int128 index, Int128 /*base*/) const override {
    const auto seconds = static_cast<std::int64_t>(floor_div(index, frames_per_second_));
    const auto frame = static_cast<std::int64_t>(index - Int128{seconds} * frames_per_second_);
    return unix_time_after(unix_time_of_epoch(epoch_), seconds) * 1'000'000'000 +
           (frame * 1'000'000'000 + frames_per_second_ / 2) / frames_per_second_;
  }

 private:
  static constexpr std::uint32_t kNoStation = UINT32_MAX;

  /// The one that a thread is taken from.
  struct Station {
    std::uint32_t id = kNoStation;
    std::uint32_t others_in_a_row = 0;
  };

  /// Another station is followed only when the first has been silent for a second.
  [[gnu::noinline]] bool try_to_follow(Station& station, std::uint32_t other) {
    if (station.id != kNoStation) {
      if (++station.others_in_a_row <= std::max(frames_per_second_, 8U)) {
        reject(kVdifOtherStation, other, station.id);
        return false;
      }
      restart();
      const std::uint32_t silent = station.id;
      for (Station& each : stations_) {
        if (each.id == silent) each = {other};
      }
    }
    station.id = other;
    return true;
  }

  void read_one(const Datagram& datagram) {
    const std::uint32_t size = datagram.size - std::min(trailer_bytes_, datagram.size);
    const VdifHeader header = parse_vdif(datagram.header, size, has_serial_number_);
    if (!header.fits) return reject(kVdifLength, size, header.frame_bytes);
    if (header.is_invalid) return reject(kVdifInvalid);
    if (header.frame >= frames_per_second_)
      return reject(kVdifFrameNumber, header.frame, frames_per_second_);
    const std::uint32_t thread = threads_.find(header.thread);
    if (thread == kNoIndex) {
      return reject(threads_.is_listed() ? kVdifUnlisted : kVdifOtherThread, header.thread,
                    threads_.first());
    }
    const bool is_usual = first_ && header.has_samples_like(*first_);
    if (!is_usual && !can_convert(header)) return;
    if (!first_) epoch_ = header.epoch;
    if (!first_) learn(header);
    std::int64_t seconds = header.seconds;
    if (header.epoch != epoch_) seconds += seconds_to_epoch(header.epoch);
    const std::int64_t time = seconds * frames_per_second_ + header.frame;
    Station& station = stations_[thread];
    if (station.id != header.station && !try_to_follow(station, header.station)) return;
    station.others_in_a_row = 0;
    if (header.payload_offset != first_->payload_offset) note_odd_packet();
    Arrival& arrival = add(datagram, header.payload_offset, size - header.payload_offset);
    arrival.set_time(time);
    arrival.cell = thread;
    if (!is_usual || has_doubts()) [[unlikely]]
      review_type(header);
  }

  /// For the last arrival. A lasting change of type begins a segment.
  [[gnu::noinline]] void review_type(const VdifHeader& header) {
    if (!header.has_samples_like(retyped_header_)) settle_doubts();
    if (header.has_samples_like(*first_)) return;
    retyped_header_ = header;
    if (!hold_last(retyped_)) {
      drop_last();
      return reject(kVdifOtherType, header.bits);
    }
    // One thread among several may send a few in a row.
    if (++retyped_count_ < std::clamp(2 * format_.grid.cells, 4U, 64U)) return;
    restart();
    learn(header);
    retyped_count_ = 0;
    held_.release(retyped_, [&](const Arrival& held) { add(held); });
  }

  /// Otherwise it rejects the frame.
  [[gnu::noinline]] bool can_convert(const VdifHeader& header) {
    if (!configured_types_) return true;
    if (!integer_type(header.bits, SampleKind::unsigned_integer)) {
      reject(kVdifWidth, header.bits);
    } else if (!format_.learns_type() && bits_of(configured_types_->input_type) != header.bits) {
      reject(kVdifOtherWidth, header.bits, bits_of(configured_types_->input_type));
    } else {
      return true;
    }
    return false;
  }

  [[gnu::noinline]] void learn(const VdifHeader& header) {
    has_serial_number_ = header.has_serial_number;
    format_.description.sample_rate = header.samples() * frames_per_second_;
    format_.announced_type.reset();
    if (const auto type = integer_type(header.bits, SampleKind::unsigned_integer))
      format_.announced_type = {*type, header.is_complex, Endianness::host, true};
    if (format_.learns_type()) {
      format_.types = with_input(*configured_types_, *format_.announced_type);
      set_vdif_levels(*format_.types, header.is_from_mark5b());
    }
    if (format_.types)
      format_.types->padded_words =
          kind_of(format_.types->input_type) <= SampleKind::unsigned_integer;
    format_.channels = header.channels;
    first_ = header;
    const std::uint32_t start = header.has_serial_number ? 8 : 0;
    set_run_fields(RunFields(start, header.payload_offset, format_.grid.cells)
                       .constant_bytes(start, start + 4)
                       .rising({8 * (start + 4), 24, true}, frames_per_second_ - 1)
                       .constant_bytes(start + 7, header.payload_offset));
  }

  /// From the first frame's epoch, with the leap seconds between.
  [[gnu::noinline]] std::int64_t seconds_to_epoch(std::uint32_t epoch) const {
    const std::int64_t from = unix_time_of_epoch(epoch_);
    const std::int64_t to = unix_time_of_epoch(epoch);
    std::int64_t seconds = to - from;
    for (const std::int64_t leap : kLeapSeconds)
      seconds += (leap <= to ? 1 : 0) - (leap <= from ? 1 : 0);
    return seconds;
  }

  std::uint32_t frames_per_second_;
  IdAxis threads_;
  std::vector<Station> stations_;  ///< For each thread.
  std::optional<bool> has_serial_number_;
  std::optional<VdifHeader> first_;  ///< Of the segment.
  std::uint32_t epoch_ = 0;          ///< That of the stream's first frame.
  HeldPackets::List retyped_;        ///< The latest frames, if they all have one other type.
  VdifHeader retyped_header_;
  std::uint32_t retyped_count_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> make_vdif_protocol(const ProtocolContext& context) {
  return std::make_unique<VdifProtocol>(context);
}

}  // namespace gpuwire::detail
