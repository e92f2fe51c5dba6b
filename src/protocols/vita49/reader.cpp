#include "protocols/vita49/vita49.h"

#include <fmt/core.h>

#include <cmath>

#include "config/sample_types.h"
#include "protocols/cell_lookup.h"
#include "protocols/vita49/batch_times.h"
#include "protocols/vita49/context.h"
#include "protocols/vita49/first_packets.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kVita49Invalid{&ReorderCounters::malformed,
                                      "were malformed: they are no VITA 49 packets of their "
                                      "length. One has {0} bytes, and its header says {1}"};
constexpr RejectReason kVita49OtherStream{
    &ReorderCounters::outside,
    "were outside: only the first stream id seen is taken, {1:#x}, and they have ids such as "
    "{0:#x}. List those wanted in stream_ids"};
constexpr RejectReason kVita49Unlisted{
    &ReorderCounters::outside,
    "were outside: they have stream ids such as {0:#x}, which stream_ids lacks", true};
constexpr RejectReason kVita49Flagged{&ReorderCounters::control,
                                      "of stream {0:#x} were marked by their trailer as invalid or "
                                      "as having lost samples, so their slots are absent"};
constexpr RejectReason kVita49NoPlace{
    &ReorderCounters::late,
    "of stream {0:#x} were not placed, since their timestamps and counts fit neither the packets "
    "before them nor those after"};
constexpr RejectReason kVita49OtherWidth{
    &ReorderCounters::malformed,
    "were malformed: their context packets announce samples of {0} bits, and input_type has {1}. "
    "Correct input_type, or leave it out"};
constexpr RejectReason kVita49NoType{
    &ReorderCounters::malformed,
    "were malformed: no context packet had given a type that can be converted. Give input_type"};

bool is_marked_invalid(std::uint32_t trailer) {
  return (trailer >> 30 & ~trailer >> 18 & 1) != 0;
}

bool is_marked_lossy(std::uint32_t trailer) {
  return (trailer >> 24 & trailer >> 12 & 1) != 0;
}

class Vita49Protocol final : public Protocol {
 public:
  explicit Vita49Protocol(const Context& context)
      : Protocol(context),
        method_(*context.config.method.vita49),
        configured_(format_),
        ids_(method_.stream_ids),
        streams_(format_.grid.cells),
        timeline_(format_.grid.cells),
        times_(timeline_, format_.grid.rows) {}

  std::uint32_t header_bytes() const override {
    return Vita49Header::kMostBytes + Vita49Context::kMostBytes;
  }
  std::uint32_t usual_header_bytes() const override { return Vita49Header::kMostBytes; }
  std::uint32_t header_bytes_of_long() const override { return Vita49Header::kMostBytes; }

  bool reads_last_word() const override { return true; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_usual(datagram)) read_one(datagram);
    });
  }

  bool is_starting() const override { return !first_stamps_.empty(); }
  bool has_doubts() const override { return doubt_count_ != 0; }

  void start_now() override {
    if (is_starting()) start();
    flush();
  }
  void settle_doubts() override {
    for (std::uint32_t stream = 0; stream < streams_.size(); ++stream) decide(stream, true);
    flush();
  }
  void finish() override {
    while (is_starting() || has_doubts()) {
      start_now();
      settle_doubts();
    }
  }

  std::optional<std::int64_t> utc_ns(Int128 index, Int128 /*base*/) const override {
    return times_.utc_ns(index);
  }

  std::vector<std::string> warnings() const override {
    if (rate_by_stream_ == 0) return {};
    return {
        fmt::format("the stream does not fit sample_rate and data_types, so its own rate placed "
                    "the packets. With these types it has a sample_rate of {:.9g}",
                    rate_by_stream_)};
  }

 private:
  using Fraction = Vita49Header::Fraction;
  using Point = Vita49Timeline::Point;
  static constexpr std::size_t kMostFirstPackets = Vita49Clock::kMostFirstPackets;
  static constexpr std::uint32_t kCountBits = 15 << 16;

  /// The layout of a packet with a stream id and a timestamp.
  struct UsualLayout {
    std::uint32_t size = UINT32_MAX;
    std::uint32_t first_word = 0;
    std::uint32_t padding_at = 0;
    std::uint32_t padding = 0;
    std::uint32_t seconds_mask = 0;
    std::uint32_t payload_offset = 0;
    std::uint32_t payload_bytes = 0;
    bool has_trailer = false;
  };

  struct Stream {
    Vita49Context context;
    HeldPackets::List doubts;
    std::optional<std::int64_t> highest_slot;  ///< Where only the count places packets.
    bool has_signal_data = false;
  };

  /// A short way for a packet laid out as the last one was. False, doing nothing, for any other.
  bool read_usual(const Datagram& datagram) {
    const std::byte* const at = datagram.header;
    if (datagram.size != usual_.size) return false;
    const std::uint32_t first_word = load_be32(at);
    if ((first_word & ~kCountBits) != usual_.first_word ||
        load8(at + usual_.padding_at) != usual_.padding ||
        (usual_.has_trailer &&
         (is_marked_invalid(datagram.last_word()) || is_marked_lossy(datagram.last_word()))))
      return false;
    const std::uint32_t stream = ids_.find(load_be32(at + 4));
    if (stream == kNoIndex) return false;
    const std::optional<Point> point = timeline_.follow(usual_stamp(at, stream));
    if (!point) return false;
    place(add(datagram, usual_.payload_offset, usual_.payload_bytes), *point, true);
    return true;
  }

  Vita49Stamp usual_stamp(const std::byte* at, std::uint32_t stream) const {
    const std::byte* const fraction = at + usual_.payload_offset - 8;
    return {stream, load_be32(at) >> 16 & 15, slot_bytes_,
            load_be32(fraction - 4) & usual_.seconds_mask, load_be64(fraction)};
  }

  /// That of the lane's last packet in the run.
  Vita49Stamp last_stamp(const ArrivalRun& run, const Rounds& rounds, std::uint32_t lane) const {
    const Vita49Stamp first = usual_stamp(rounds.first[lane].header, run.lanes[lane].cell);
    Vita49Stamp stamp = usual_stamp(rounds.second[lane].header, first.stream);
    stamp.count = (stamp.count + (stamp.count - first.count) * run.rounds_of(lane)) % 16;
    stamp.fraction += (stamp.fraction - first.fraction) * run.rounds_of(lane);
    return stamp;
  }

  bool may_skip(const ArrivalRun& run, const Rounds& rounds) override {
    for (std::uint32_t lane = 0; lane < run.period(); ++lane) {
      const Int128 index = run.lanes[lane].time() + Int128{run.time_step} * run.rounds_of(lane);
      if (timeline_.slot_of(last_stamp(run, rounds, lane)) != index - first_index_) return false;
    }
    return true;
  }

  void skip(const ArrivalRun& run, const Rounds& rounds) override {
    for (std::uint32_t lane = 0; lane < run.period(); ++lane)
      timeline_.follow(last_stamp(run, rounds, lane));
  }

  /// For the last arrival. It becomes a piece for each slot that it has samples of.
  void place(Arrival& arrival, const Point& point, bool tells_time) {
    arrival.cell = point.stamp.stream;
    arrival.set_time(first_index_ + point.slot);
    arrival.is_unwrapped = has_clock_;
    if (tells_time) times_.note(point);
    if (point.offset + arrival.bytes > slot_bytes_ || point.offset != 0) [[unlikely]] {
      if (format_.fill == SlotFill::pieces) cut_into_slots(arrival, point.offset, slot_bytes_);
    }
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram);
  void read_context(const Datagram& datagram, const Vita49Header& header);
  bool check_type(const Vita49Context& announced);
  void take(const Vita49Stamp& stamp, Arrival& arrival);
  void hold_first(const Vita49Stamp& stamp);
  void start_timeline(const Vita49Clock& clock, const Vita49Stamp& anchor);
  void start();
  void describe();
  void decide(std::uint32_t stream, bool is_final);
  void begin_segment();
  void restart_with_doubts();

  const Vita49Context& context() const { return streams_[described_stream_.value_or(0)].context; }
  std::optional<Ratio> sample_rate() const {
    return context().sample_rate ? context().sample_rate : method_.sample_rate;
  }
  std::optional<DataTypes> types() const;
  std::uint32_t id_of(std::uint32_t stream) const {
    return static_cast<std::uint32_t>(ids_.is_listed() ? method_.stream_ids[stream] : ids_.first());
  }

  const Vita49Method method_;
  const StreamFormat configured_;
  IdAxis ids_;
  std::vector<Stream> streams_;
  std::optional<std::uint32_t> described_stream_;  ///< The first that sent a context packet.
  /// With their ids: those that came before it was known which stream is taken.
  std::array<std::pair<std::uint32_t, Vita49Context>, 8> early_contexts_{};
  std::size_t early_context_count_ = 0;
  Vita49Timeline timeline_;
  Vita49BatchTimes times_;
  std::size_t doubt_count_ = 0;
  double rate_by_stream_ = 0;  ///< If that contradicts the config.

  // Of the segment.
  bool started_ = false;
  bool has_clock_ = false;
  UsualLayout usual_;
  std::uint32_t slot_bytes_ = 0;
  std::uint32_t group_bytes_ = 1;
  Int128 first_index_ = 0;  ///< That of the timeline's slot 0.
  HeldPackets::List first_;
  Vita49FirstPackets first_stamps_;
};

void Vita49Protocol::read_one(const Datagram& datagram) {
  note_odd_packet();
  const std::uint32_t size = datagram.size - std::min(trailer_bytes_, datagram.size);
  const Vita49Header header = parse_vita49(datagram.header, size);
  if (!header.is_valid) return reject(kVita49Invalid, size, header.packet_bytes);
  if (header.type == Vita49Header::kContextType && datagram.size < kLongPacketBytes)
    read_context(datagram, header);
  // Extension data is taken only where it was asked for by its id.
  const bool has_data = header.has_samples() || (header.has_extension_data() && ids_.is_listed());
  if (!has_data || header.payload_bytes == 0) return reject(kControlPacket);
  const std::uint32_t index = ids_.find(header.stream_id);
  if (!header.has_samples() && (index == kNoIndex || streams_[index].has_signal_data))
    return reject(kControlPacket);
  if (index == kNoIndex)
    return reject(ids_.is_listed() ? kVita49Unlisted : kVita49OtherStream, header.stream_id,
                  ids_.first());
  Stream& stream = streams_[index];
  stream.has_signal_data = header.has_samples();
  for (const auto& [id, early] :
       std::span(early_contexts_).first(std::exchange(early_context_count_, 0))) {
    if (id == header.stream_id) stream.context = early;
  }

  const std::uint32_t trailer =
      header.has_trailer && trailer_bytes_ == 0 ? datagram.last_word() : 0;
  // Without timestamps, nothing says how many samples are lost.
  if (is_marked_lossy(trailer) && started_ && !has_clock_) begin_segment();
  if (is_marked_invalid(trailer) || is_marked_lossy(trailer)) {
    if (stream.highest_slot)
      stream.highest_slot =
          std::max(*stream.highest_slot, nearest_with_count(*stream.highest_slot, header.count));
    return reject(kVita49Flagged, header.stream_id);
  }
  if (!check_type(stream.context)) return;
  if (!started_ && first_stamps_.empty()) {
    first_stamps_.set_header(header);
    times_.set_kind(header, datagram.arrival_ns, method_.leap_seconds);
  }
  take({index, header.count, header.payload_bytes, header.seconds, header.fraction},
       add(datagram, header.payload_offset, header.payload_bytes));

  if (!started_ || !has_clock_ || header.type % 2 == 0 || header.fraction_kind == Fraction::none ||
      header.payload_bytes != slot_bytes_ || trailer_bytes_ != 0)
    return;
  const std::uint32_t first_word = load_be32(datagram.header);
  // The class id, if there is one, counts the bits of padding.
  const std::uint32_t padding_at = (first_word >> 27 & 1) * 8;
  usual_ = {datagram.size,
            first_word & ~kCountBits,
            padding_at,
            load8(datagram.header + padding_at),
            header.seconds_kind == Vita49Header::Seconds::none ? 0 : UINT32_MAX,
            header.payload_offset,
            header.payload_bytes,
            header.has_trailer};
  constexpr std::uint32_t kTrailerFlags = 0x41041000;
  const std::uint32_t fraction_at = header.payload_offset - 8;
  set_run_fields(RunFields(0, header.payload_offset, format_.grid.cells)
                     .constant({0, 12})
                     .wrapping({12, 4})
                     .constant_bytes(2, fraction_at)
                     .rising({8 * fraction_at, 64})
                     .constant_in_last_word(header.has_trailer ? kTrailerFlags : 0));
}

void Vita49Protocol::read_context(const Datagram& datagram, const Vita49Header& header) {
  const std::span payload(datagram.header + header.payload_offset,
                          std::min(header.payload_bytes, Vita49Context::kMostBytes));
  if (!ids_.is_listed() && !ids_.has_first()) {
    auto* const end = early_contexts_.begin() + early_context_count_;
    auto* const own = std::ranges::find(early_contexts_.begin(), end, header.stream_id,
                                        &std::pair<std::uint32_t, Vita49Context>::first);
    if (own == early_contexts_.end()) return;
    if (own == end) early_contexts_[early_context_count_++] = {header.stream_id, {}};
    return own->second.update(payload);
  }
  const std::uint32_t index = ids_.find(header.stream_id);
  if (index == kNoIndex) return;
  Vita49Context& known = streams_[index].context;
  Vita49Context next = known;
  next.update(payload);
  described_stream_ = described_stream_.value_or(index);
  if (next.payload_format != known.payload_format) {
    usual_ = {};
    timeline_.unsettle(index);
  }
  if (index == described_stream_ && next.contradicts(known)) begin_segment();
  known = next;
  if (started_) describe();
}

std::optional<DataTypes> Vita49Protocol::types() const {
  if (!configured_.learns_type()) return configured_types_;
  std::optional<WireType> announced = context().wire_type();
  if (!announced) return std::nullopt;
  // Some radios say nothing of their byte order, and send the host's.
  announced->endianness = configured_types_->endianness;
  return with_input(*configured_types_, *announced);
}

/// Rejects the packet unless its stream's samples are of the width that they would be read as.
bool Vita49Protocol::check_type(const Vita49Context& announced) {
  const std::optional<DataTypes>& configured = configured_.types;
  const std::optional<SampleType> own = configured ? announced.type() : std::nullopt;
  if (!own || kind_of(configured->input_type) == SampleKind::block_floating) return true;
  const SampleType wanted =
      configured->input_from_header ? context().type().value_or(*own) : configured->input_type;
  if (bits_of(*own) == bits_of(wanted)) return true;
  reject(kVita49OtherWidth, bits_of(*own), bits_of(wanted));
  return false;
}

/// For the last arrival.
void Vita49Protocol::take(const Vita49Stamp& stamp, Arrival& arrival) {
  if (!started_) return hold_first(stamp);
  Stream& stream = streams_[stamp.stream];
  if (!has_clock_) {
    // A stream's first packet goes by the count of another's.
    const auto known = std::ranges::find_if(
        streams_, [](const Stream& each) { return each.highest_slot.has_value(); });
    const std::int64_t near =
        stream.highest_slot.value_or(known != streams_.end() ? *known->highest_slot : stamp.count);
    const std::int64_t slot = nearest_with_count(near, stamp.count);
    stream.highest_slot = std::max(near, slot);
    return place(arrival, {stamp, slot}, slot % format_.grid.rows == 0);
  }
  Vita49Stamp sized = stamp;
  if (format_.fill == SlotFill::pieces) arrival.bytes -= arrival.bytes % group_bytes_;
  sized.bytes = format_.fill == SlotFill::pieces ? arrival.bytes : slot_bytes_;
  if (const std::optional<Point> point = timeline_.follow(sized))
    return place(arrival, *point, true);
  if (sized.bytes == 0 || !hold_last(stream.doubts)) {
    drop_last();
    return reject(kVita49NoPlace, id_of(stamp.stream));
  }
  ++doubt_count_;
  timeline_.doubt(sized);
  decide(stamp.stream, false);
}

void Vita49Protocol::decide(std::uint32_t stream, bool is_final) {
  using Kind = Vita49Timeline::Verdict::Kind;
  while (!streams_[stream].doubts.empty()) {
    const Vita49Timeline::Verdict verdict = timeline_.decide(stream, is_final);
    if (verdict.kind == Kind::wait) return;
    if (verdict.kind == Kind::restart) return restart_with_doubts();
    --doubt_count_;
    std::size_t seen = 0;
    held_.release_if(
        streams_[stream].doubts, [&](const Arrival& /*each*/) { return seen++ == verdict.which; },
        [&](const Arrival& arrival) {
          if (verdict.kind == Kind::discard) return reject(kVita49NoPlace, id_of(stream));
          place(add(arrival), verdict.point, verdict.kind == Kind::place);
        });
  }
}

/// The packets in doubt are the new segment's first, as far as there is room for them.
void Vita49Protocol::restart_with_doubts() {
  const std::size_t share = std::max<std::size_t>(kMostFirstPackets / streams_.size(), 1);
  for (std::uint32_t stream = 0; stream < streams_.size(); ++stream) {
    std::size_t taken = 0;
    held_.release(streams_[stream].doubts, [&](const Arrival& arrival) {
      const Vita49Stamp& stamp = timeline_.doubts_of(stream)[taken++];
      if (taken > share || first_stamps_.room() == 1 || !held_.add(first_, arrival))
        return reject(kVita49NoPlace, id_of(stream));
      first_stamps_.add(stamp);
    });
    timeline_.forget_doubts_of(stream);
  }
  doubt_count_ = 0;
  restart();
  started_ = false;
  usual_ = {};
}

void Vita49Protocol::begin_segment() {
  finish();
  if (!started_) return;
  restart();
  started_ = false;
  usual_ = {};
}

/// The rate is learned from the first few packets, before any is placed.
void Vita49Protocol::hold_first(const Vita49Stamp& stamp) {
  if (!hold_last(first_)) {
    drop_last();
    return reject(kVita49NoPlace, id_of(stamp.stream));
  }
  first_stamps_.add(stamp);
  const bool awaits_types = configured_.types && !types();  // A context packet may yet give them.
  if (first_stamps_.room() == 0 ||
      (!awaits_types && first_stamps_.are_enough(types(), sample_rate())))
    start();
}

void Vita49Protocol::start() {
  if (configured_.types && !types()) {
    held_.release(first_, [&](const Arrival& /*each*/) { reject(kVita49NoType); });
    return first_stamps_.clear();
  }
  Vita49Clock clock;
  const Vita49Stamp* const anchor = first_stamps_.learn(types(), sample_rate(), clock);
  started_ = true;
  has_clock_ = anchor != nullptr;
  first_index_ = 0;
  for (Stream& stream : streams_) stream.highest_slot.reset();
  if (configured_.learns_type()) format_.types = types();
  format_.announced_type = context().wire_type();
  format_.time.base = 0;
  format_.fill = SlotFill::packet;
  format_.slot_bytes = configured_.slot_bytes;

  if (has_clock_) start_timeline(clock, *anchor);
  times_.start(first_index_, has_clock_ ? slot_bytes_ : 0);
  describe();
  // Taking them may begin the next segment.
  const Vita49FirstPackets first = first_stamps_;
  first_stamps_.clear();
  const Vita49Stamp* stamp = first.stamps().data();
  held_.release(first_, [&](const Arrival& arrival) { take(*stamp++, add(arrival)); });
}

void Vita49Protocol::start_timeline(const Vita49Clock& clock, const Vita49Stamp& anchor) {
  const std::uint32_t size =
      format_.slot_bytes != 0 ? format_.slot_bytes : first_stamps_.usual_bytes();
  // Packets whose samples do not end with a byte cannot be joined.
  group_bytes_ = group_of(format_.types).bytes;
  const std::uint32_t in_groups = size - size % group_bytes_;
  const bool joins =
      in_groups != 0 && samples_in(format_.types, in_groups) == samples_in(format_.types, size);
  format_.fill = joins ? SlotFill::pieces : SlotFill::packet;
  format_.slot_bytes = slot_bytes_ = joins ? in_groups : size;
  Vita49Stamp first = anchor;
  first.bytes =
      joins ? std::max(first.bytes - first.bytes % group_bytes_, group_bytes_) : slot_bytes_;
  timeline_.start(clock, first, slot_bytes_, joins ? group_bytes_ : slot_bytes_);
  first_index_ = method_.sample_rate && clock.is_nominal()
                     ? first_stamps_.index_by_time(first, clock, slot_bytes_, *sample_rate())
                     : first_stamps_.index_by_count(first, clock, slot_bytes_);
}

void Vita49Protocol::describe() {
  const Vita49Clock& clock = timeline_.clock();
  const double bytes_per_second =
      has_clock_ ? clock.bytes_per_unit() * clock.units_per_second() : 0;
  const double samples = format_.samples_in(slot_bytes_);
  std::optional<double> rate =
      sample_rate() ? std::optional(to_double(*sample_rate())) : std::nullopt;
  format_.indices_per_second = has_clock_ ? bytes_per_second / slot_bytes_ : 0;
  if (has_clock_ && clock.is_nominal() && bytes_per_second == 0)
    format_.indices_per_second = *rate * clock.bytes_per_unit() / slot_bytes_;
  // A context packet that came after the start was not there to be compared.
  const double measured = format_.indices_per_second * samples;
  const auto fits = [&](double ratio) { return std::abs(measured / *rate / ratio - 1) < 0.01; };
  if (format_.types && measured > 0 && !clock.is_nominal() && !(rate && (fits(1) || fits(2))))
    rate = measured;
  if (method_.sample_rate && rate != to_double(*method_.sample_rate)) rate_by_stream_ = *rate;
  format_.description = {.sample_rate = rate,
                         .frequency = context().frequency,
                         .bandwidth = context().bandwidth,
                         .gain = context().gain};
}

}  // namespace

std::unique_ptr<Protocol> make_vita49_protocol(const ProtocolContext& context) {
  return std::make_unique<Vita49Protocol>(context);
}

}  // namespace gpuwire::detail
