#include "gpuwire/sender.h"

#include <fmt/core.h>

#include <cmath>

#include "config/defaults.h"
#include "send/array_shape.h"
#include "send/find_stage.h"
#include "send/outlet.h"
#include "send/packetizer.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// A stream's own rate is exceeded by more than clocks differ, so that no live source outruns it.
constexpr double kHaste = 1.0002;
constexpr double kUnpacedCaptureNs = 1000;
/// A time that is further than this from what the indices give begins a segment.
constexpr double kTimeToleranceNs = 2000;

/// With its defaults, and with the options in place of their keys.
Config config_for_sending(Config config, const SenderOptions& options) {
  validate(config);
  fill_defaults(config);
  ReorderConfig& stage = find_stage(config, options.stage);
  if (!options.to.empty()) stage.send.to = options.to;
  if (options.rate_gbps) stage.send.rate_gbps = options.rate_gbps;
  validate(config);
  const Impairment& impair = options.impair;
  if (!(impair.loss >= 0 && impair.loss <= 1 && impair.duplicate >= 0 && impair.duplicate <= 1) ||
      impair.shuffle > 1 << 24)
    throw Error(Layer::config, "the loss, duplication or shuffle is out of range",
                "Give chances from 0 to 1, and up to 2^24 packets.");
  return config;
}

std::optional<std::int64_t> ns_of(const std::optional<UtcTime>& time) {
  return time ? std::optional(time->time_since_epoch().count()) : std::nullopt;
}

}  // namespace

class Sender::Parts : public ProcessStamp {
 public:
  Parts(const Config& config, const SenderOptions& options)
      : diagnostics(options.on_warning),
        options_(options),
        config_(config_for_sending(config, options)),
        stage_(find_stage(config_, options.stage)),
        route_(config_, stage_, options_) {
    describe_stream(false);
    configured_ = stream_->description;
  }

  SlotLayout check(const Tensor& array) {
    const ArrayShape shape = fit(array);
    if (!packetizer_) return {};
    const std::uint64_t value_bytes =
        array.dtype.bytes() / (array.dtype.code == DataType::kComplex ? 2 : 1);
    return {shape.rows * stream_->grid.cells * packetizer_->slots_per_message(), shape.rows,
            shape.message_values * value_bytes,
            samples_in(stream_->types, packetizer_->slot_bytes()) * value_bytes};
  }

  void send(const Tensor& array, const SendOptions& options) {
    require_open();
    if (options.segment) needs_start_ |= describe_segment(*options.segment);
    const ArrayShape shape = fit(array);
    if (shape.rows == 0) return;
    Packetizer::Array cut{0, shape.rows, options.present,
                          count_slots_per_entry(array, shape, options.present),
                          options.short_slots};
    if (std::ranges::count(cut.present, 0) == 0) cut.present = {};
    std::vector<ShortSlot> in_order(cut.short_slots.begin(), cut.short_slots.end());
    std::ranges::sort(in_order, {}, &ShortSlot::slot);
    cut.short_slots = in_order;

    cut.index = place_in_time(options.index, ns_of(options.time));
    read_from(array, shape, options.stream);
    const GpuScope scope(source_.gpu);
    if (!outlet_) open_outlet();
    if (largest_packet() > outlet_->longest_packet()) {
      throw Error(Layer::config,
                  fmt::format("packets of {} bytes do not fit the send queue's {}",
                              largest_packet(), outlet_->longest_packet()),
                  "Lower packet_size, or raise the region's buf_size.");
    }
    next_index_ = cut.index + static_cast<std::int64_t>(shape.rows);
    with_cause([&] { packetizer_->send(cut, outlet_->sinks()); });
  }

  void flush() {
    require_open();
    if (outlet_) outlet_->flush();
    review(true);
  }

  void close() {
    if (is_inherited() || std::exchange(is_closed_, true) || !outlet_) return;
    try {
      source_.gpu.reset();  // The last array's CUDA stream may be gone.
      with_cause([&] { packetizer_->end_stream(outlet_->sinks()); });
      outlet_->close(packetizer_->last_time_ns());
      review(true);
    } catch (...) {
      outlet_->cancel();
      throw;
    }
    const TxCounters seen = outlet_->counters();
    if (seen.unsent == 0) return;
    throw Error(Layer::connection,
                fmt::format("{} of {} packets were not sent to {}", seen.unsent,
                            seen.unsent + seen.packets, destination()),
                "Check that the receiver is running, and that there is a route to it.");
  }

  void cancel() noexcept {
    if (!std::exchange(is_closed_, true) && outlet_) outlet_->cancel();
  }

  std::string sdp() const {
    const Endpoint& to = route_.destinations.front().address;
    const std::string media = writer_->describe_media(*to.port);
    if (media.empty())
      throw Error(Layer::config, "only an rtp or rfc4175 stream has an SDP file", "Leave it out.");
    const bool is_ipv6 = to.host.find(':') != std::string::npos;
    const bool has_ttl = parse_ipv4(to.host).value_or(0) >> 28 == 14;
    return fmt::format(
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=gpuwire\r\nc=IN IP{} {}{}\r\nt=0 0\r\n{}",
        is_ipv6 ? 6 : 4, to.host, has_ttl ? fmt::format("/{}", stage_.send.ttl.value_or(1)) : "",
        media);
  }

  std::string destination() const {
    if (!options_.capture.empty()) return options_.capture;
    std::vector<std::string> addresses;
    addresses.reserve(route_.destinations.size());
    for (const Destination& each : route_.destinations)
      addresses.push_back(each.address.to_string());
    return join(addresses);
  }

  SenderCounters counters() const {
    if (!outlet_) return {};
    const TxCounters seen = outlet_->counters();
    const Schedule& schedule = packetizer_->schedule();
    return {seen.packets, seen.bytes,          seen.unsent,       packetizer_->control_packets(),
            clipped_,     schedule.left_out(), schedule.doubled()};
  }

  Diagnostics diagnostics;

 private:
  void require_open() const {
    require_own_process();
    if (is_closed_) throw Error(Layer::lifecycle, "the sender is closed", "Make another.");
  }

  /// A queue that has stopped says less than its stream's own error.
  void with_cause(const std::function<void()>& step) const {
    try {
      step();
    } catch (const Error&) {
      outlet_->check();
      throw;
    }
  }

  void describe_stream(bool is_complex) {
    const Segment known = stream_ ? stream_->description : Segment{};
    const bool was_described = stream_.has_value();
    SentStream& stream = stream_.emplace(stage_, is_complex);
    if (was_described) stream.description = known;
    if (route_.frame_bytes != 0) stream.bytes_before = route_.frame_bytes;
    stream.cycle_buffers = find_region(config_, stage_.memory_region)->num_bufs;
    writer_ = stream.method->make_writer(stream);
  }

  /// Returns whether anything has changed. The config's keys win.
  bool describe_segment(Segment segment) {
    const auto prefer = [&](auto member) {
      if (configured_.*member) segment.*member = configured_.*member;
    };
    for (const auto member : {&Segment::sample_rate, &Segment::frequency, &Segment::bandwidth})
      prefer(member);
    for (const auto member : {&Segment::height, &Segment::pixel_format}) prefer(member);
    if (segment.sample_rate && !(*segment.sample_rate > 1e-3 && *segment.sample_rate < 8e12))
      segment.sample_rate.reset();
    if (segment.height == 0U) segment.height.reset();
    return std::exchange(stream_->description, segment) != segment;
  }

  PacketSizes packet_sizes() const {
    const HeaderWriter::Limits limits = writer_->limits();
    const std::uint32_t around = limits.header_bytes + stage_.trailer_bytes;
    const std::uint32_t longest =
        route_.message_size.value_or(std::min(route_.longest_payload, limits.usual_bytes));
    return {std::min(longest - std::min(longest, around), limits.most_sample_bytes),
            std::lcm(limits.granule, group_of(stream_->types).bytes)};
  }

  /// The first array that has samples decides the sizes that the config leaves open.
  ArrayShape fit(const Tensor& array) {
    if (packetizer_) return shape_of_array(array, *stream_, {});
    describe_stream(array.dtype.code == DataType::kComplex);
    const PacketSizes sizes = packet_sizes();
    if (route_.message_size && stream_->message_bytes == 0) stream_->message_bytes = sizes.most;
    const ArrayShape shape = shape_of_array(array, *stream_, sizes);
    if (shape.rows == 0) return shape;
    set_sizes(shape.message_values, sizes);
    packetizer_.emplace(*stream_, *writer_, route_, options_.impair);
    const std::uint32_t header_bytes = writer_->limits().header_bytes;
    if (packetizer_->writes_past_header() && stage_.trailer_bytes == 0)
      diagnostics.warn(fmt::format(
          "reorder '{}' has header fields beyond byte {}, which replace the samples there",
          stage_.name, header_bytes));
    return shape;
  }

  void set_sizes(std::uint64_t values, const PacketSizes& sizes) {
    SentStream& stream = *stream_;
    const SampleGroup group = group_of(stream.types);
    const std::uint64_t bytes = stream.message_bytes != 0
                                    ? stream.message_bytes
                                    : ceil_div<std::uint64_t>(values * group.bytes, group.samples);
    std::optional<std::uint64_t> size = stream.is_one_packet ? bytes : stage_.send.packet_size;
    if (!size && stream.slot_bytes == 0U) size = stage_.packet_size;
    if (!size && route_.message_size) size = sizes.most;
    if (const std::uint64_t most = sizes.most / sizes.granule * sizes.granule; !size && most != 0)
      size = round_up<std::uint64_t>(ceil_div(bytes, ceil_div(bytes, most)), sizes.granule);
    const std::uint64_t packet = std::min(size.value_or(0), bytes);
    const HeaderWriter::Limits limits = writer_->limits();
    const std::uint32_t around = limits.header_bytes + stage_.trailer_bytes;
    const std::uint32_t granule = packet != bytes        ? sizes.granule
                                  : stream.is_one_packet ? limits.granule
                                                         : 1;
    const bool fits = packet != 0 && packet % granule == 0 && packet <= limits.most_sample_bytes &&
                      around + packet <= kMaxDatagramSize - kEthernetBytes &&
                      samples_in(stream.types, bytes) == values;
    if (!fits ||
        (route_.message_size && (around + packet != route_.message_size || bytes % packet != 0))) {
      throw Error(
          stream.message_bytes != 0 ? Layer::config : Layer::input,
          fmt::format(
              "reorder '{}' cannot send slots of {} values in packets with {} bytes of samples",
              stage_.name, values, packet),
          route_.message_size ? "Over TCP, every packet must have message_size."
                              : fmt::format("Choose a multiple of {} bytes; up to {} fit the path.",
                                            sizes.granule, sizes.most));
    }
    stream.message_bytes = static_cast<std::uint32_t>(bytes);
    stream.packet_bytes = static_cast<std::uint32_t>(packet);
  }

  std::uint64_t count_slots_per_entry(const Tensor& array, const ArrayShape& shape,
                                      std::span<const std::uint8_t> present) const {
    const std::uint64_t messages = shape.rows * stream_->grid.cells;
    const std::uint64_t slots = messages * packetizer_->slots_per_message();
    if (present.empty() || present.size() == slots) return 1;
    for (std::uint64_t entries = 1; const std::int64_t length : array.shape) {
      entries *= length;
      if (entries == present.size() && messages % entries == 0) return slots / entries;
    }
    throw Error(
        Layer::input,
        fmt::format("the mask has {} entries, and the array has {} slots", present.size(), slots),
        "Give one for each slot, or for each entry of the array's first axes.");
  }

  double indices_per_second() const {
    const double fixed = writer_->limits().indices_per_second;
    return fixed != 0 ? fixed : stream_->indices_per_second();
  }

  /// 0 if it is not paced.
  double packet_ns() const {
    if (const std::optional<double> rate = stage_.send.rate_gbps) {
      const double bytes = static_cast<double>(stream_->message_bytes) / stream_->parts() +
                           writer_->limits().header_bytes + stage_.trailer_bytes +
                           stream_->bytes_before;
      return *rate != 0 ? 8 * bytes / *rate : 0;
    }
    const double packets = indices_per_second() * stream_->grid.cells * stream_->parts();
    return packets != 0 ? 1e9 / packets / (options_.capture.empty() ? kHaste : 1) : 0;
  }

  /// Returns the index of the array's first row, and begins a segment where one is due.
  std::int64_t place_in_time(std::optional<std::int64_t> given,
                             std::optional<std::int64_t> time_ns) {
    if (!next_index_ && options_.start) {
      const std::int64_t start_ns = *ns_of(options_.start);
      const std::int64_t first = writer_->index_at(start_ns).value_or(given.value_or(0));
      index_shift_ = first - given.value_or(0);
      time_shift_ns_ = start_ns - time_ns.value_or(start_ns);
      given = given.value_or(0);
      time_ns = time_ns.value_or(start_ns);
    }
    if (time_ns) *time_ns += time_shift_ns_;
    const double rate = indices_per_second();
    std::int64_t index = given ? *given + index_shift_ : next_index_.value_or(0);
    if (!given && !next_index_) {
      index = writer_->index_at(time_ns.value_or(ns_since_1970())).value_or(0);
      if (!time_ns) index -= floor_mod<std::int64_t>(index, stream_->grid.rows);
    }
    const std::optional<std::int64_t> expected_ns =
        origin_ns_ && origin_rate_ != 0
            ? std::optional(*origin_ns_ +
                            std::llround(static_cast<long double>(index - origin_index_) * 1e9L /
                                         origin_rate_))
            : std::nullopt;
    if (time_ns && rate != 0)
      needs_start_ |=
          !expected_ns || std::abs(static_cast<double>(*time_ns - *expected_ns)) > kTimeToleranceNs;
    const bool goes_back = next_index_ && index < *next_index_;
    if (!std::exchange(needs_start_, false) && !goes_back) return index;

    if (!time_ns) time_ns = expected_ns;
    if (!time_ns && !writer_->index_at(ns_since_1970())) time_ns = ns_since_1970();
    writer_->start(index, time_ns);
    origin_index_ = index;
    origin_ns_ = time_ns;
    origin_rate_ = rate;
    Packetizer::Pace pace{packet_ns()};
    if (!options_.capture.empty())
      pace = {pace.packet_ns != 0 ? pace.packet_ns : kUnpacedCaptureNs,
              std::max<std::int64_t>(time_ns.value_or(ns_since_1970()), 1)};
    packetizer_->start(pace, goes_back);
    return index;
  }

  void read_from(const Tensor& array, const ArrayShape& shape, std::optional<CudaStream> stream) {
    if (source_.values == nullptr || source_.encoding.element != shape.element)
      source_.encoding = make_encoding(stream_->types, shape.element, stage_.send.gain);
    source_.values = static_cast<const std::byte*>(array.data);
    source_.trailer_bytes = stage_.trailer_bytes;
    source_.stream = stream.value_or(cuda::kDefaultStream);
    const std::optional<cuda::Allocation> memory = cuda::find_allocation(array.data);
    const bool is_for_gpu = memory && (memory->kind == MemoryKind::device || stream);
    source_.gpu = is_for_gpu ? std::optional(memory->device) : std::nullopt;
    if (!is_for_gpu || (options_.capture.empty() && !packetizer_->writes_past_header())) return;
    const GpuScope scope(std::exchange(source_.gpu, std::nullopt));
    host_copy_.resize(shape.rows * stream_->grid.cells * shape.message_values *
                      source_.encoding.element_bytes);
    cuda::copy(host_copy_.data(), array.data, host_copy_.size(), source_.stream);
    GpuEvent copied;
    copied.record(source_.stream);
    copied.wait();
    source_.values = host_copy_.data();
  }

  std::uint32_t largest_packet() const {
    const HeaderWriter::Limits limits = writer_->limits();
    return route_.frame_bytes +
           std::max(limits.header_bytes + stream_->packet_bytes + stage_.trailer_bytes,
                    route_.message_size ? 0 : limits.control_bytes);
  }

  void open_outlet() {
    const Outlet::Sizes sizes{largest_packet(),
                              std::uint64_t{stream_->grid.slots()} * stream_->parts(),
                              packet_ns() != 0 ? 1e9 / packet_ns() : 0};
    outlet_.emplace(route_, stage_.send, options_, sizes, source_, diagnostics,
                    [this] { review(false); });
  }

  /// Gives the caller its turn and its warnings, if either is due.
  void review(bool is_final) {
    if (!outlet_ || (!is_final && Clock::now() < next_review_)) return;
    next_review_ = deadline_after(50ms);
    if (!is_final && options_.on_wait) options_.on_wait();
    outlet_->check();
    clipped_ = outlet_->clipped(is_final);
    if (clipped_ == 0 || (stream_->types && stream_->types->saturate)) return;
    diagnostics.review(
        this,
        {fmt::format("reorder '{}' has clipped {} values that the wire's type cannot hold. Lower "
                     "send.gain, or set data_types.saturate if that is meant",
                     stage_.name, clipped_)},
        is_final);
  }

  const SenderOptions options_;
  Config config_;
  const ReorderConfig& stage_;
  SendRoute route_;
  std::optional<SentStream> stream_;
  Segment configured_;  ///< What the keys say of every segment.
  std::unique_ptr<HeaderWriter> writer_;
  std::optional<Packetizer> packetizer_;  ///< Set once the stream's sizes are known.
  ArraySource source_;
  std::vector<std::byte> host_copy_;  ///< Of an array on a GPU whose packets the CPU must make.
  std::optional<Outlet> outlet_;

  std::optional<std::int64_t> next_index_;  ///< Empty before the first array.
  bool needs_start_ = true;
  // From the caller's indices and times to the stream's, for SenderOptions::start.
  std::int64_t index_shift_ = 0;
  std::int64_t time_shift_ns_ = 0;
  // Where the segment began.
  std::int64_t origin_index_ = 0;
  std::optional<std::int64_t> origin_ns_;
  double origin_rate_ = 0;

  std::uint64_t clipped_ = 0;
  TimePoint next_review_;
  bool is_closed_ = false;
};

Sender::Sender(const Config& config, const SenderOptions& options)
    : parts_(std::make_unique<Parts>(config, options)) {}

Sender::Sender(Sender&& other) noexcept = default;

Sender& Sender::operator=(Sender&& other) noexcept {
  Sender taken(std::move(other));
  std::swap(parts_, taken.parts_);
  return *this;
}

Sender::~Sender() {
  abandon_if_inherited(parts_);
  if (!parts_) return;
  try {
    parts_->close();
  } catch (const std::exception& failure) {
    parts_->diagnostics.warn(failure.what());
  }
}

void Sender::send(const Tensor& array, const SendOptions& options) {
  parts_->send(array, options);
}

void Sender::send(const Batch& batch, std::optional<CudaStream> stream) {
  Tensor array{batch.data(),
               array_type_of(batch.sample_type().value_or(SampleType::uint8)),
               {batch.shape().begin(), batch.shape().end()}};
  if (batch.is_complex()) array.shape.push_back(2);
  std::vector<std::uint8_t> present(batch.present_count() != batch.slots() ? batch.slots() : 0);
  if (!present.empty() && !batch.is_empty()) batch.copy_present(present);
  send(array, {batch.index(), batch.time(), present, batch.short_slots(), batch.segment(), stream});
  if (stream || batch.memory() != MemoryKind::device) return;
  // The batch's buffer is reused as soon as the caller lets go of it.
  const GpuScope scope(cuda::find_allocation(batch.data())->device);
  GpuEvent read;
  read.record(cuda::kDefaultStream);
  read.wait();
}

SlotLayout Sender::check(const Tensor& array) {
  return parts_->check(array);
}

void Sender::flush() {
  parts_->flush();
}

void Sender::close() {
  parts_->close();
}

void Sender::cancel() noexcept {
  if (!parts_->is_inherited()) parts_->cancel();
}

std::string Sender::sdp() const {
  return parts_->sdp();
}

std::string Sender::destination() const {
  return parts_->destination();
}

SenderCounters Sender::counters() const {
  return parts_->counters();
}

}  // namespace gpuwire
