#include "protocols/gvsp/gvsp.h"

#include <fmt/core.h>

#include "config/sample_types.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kGvspTooShort{
    &ReorderCounters::malformed, "were malformed: they are no GigE Vision packets of this stream"};
constexpr RejectReason kGvspError{&ReorderCounters::control,
                                  "carried an error status from the camera, and no pixels"};
constexpr RejectReason kGvspFormat{
    &ReorderCounters::outside,
    "were outside: they have packet format {0}, and only plain payload packets, format 3, are "
    "read. "
    "Turn off all-in, multi-part and GenDC transmission in the camera"};
constexpr RejectReason kGvspPastFrame{&ReorderCounters::malformed,
                                      "were malformed: they lie past the {0} bytes of frame_bytes. "
                                      "Set it to the camera's PayloadSize"};
constexpr RejectReason kGvspTooLong{&ReorderCounters::malformed,
                                    "were malformed: they have {0} bytes of pixels, and a slot "
                                    "takes {1}. Set packet_size to the longest"};
constexpr RejectReason kGvspTooSmall{&ReorderCounters::malformed,
                                     "were malformed: with {0} bytes in each, a frame has more "
                                     "than {1}. Raise the camera's packet size"};
constexpr RejectReason kGvspOtherHeight{
    &ReorderCounters::malformed,
    "were malformed: the camera announces images of {0} rows, and height is {1}. Correct height"};
constexpr RejectReason kGvspOtherSize{
    &ReorderCounters::malformed,
    "were malformed: the camera announces images of {0} bytes, and frame_bytes is {1}, so their "
    "rows would be cut wrongly. Correct frame_bytes"};
constexpr RejectReason kGvspOtherWidth{&ReorderCounters::malformed,
                                       "were malformed: the camera announces pixels of {0} bits, "
                                       "and input_type has {1}. Correct input_type"};

constexpr RejectReason kGvspNoLeader{
    &ReorderCounters::malformed,
    "were malformed: no leader had yet given their pixel format. To keep them, give input_type"};
constexpr RejectReason kGvspNoType{
    &ReorderCounters::malformed,
    "were malformed: the camera announces pixel format {0:#x}, and no sample type describes "
    "frames of {1} bytes in it. Check frame_bytes, or give input_type"};

class GvspProtocol final : public Protocol {
 public:
  explicit GvspProtocol(const Context& context)
      : Protocol(context), most_packets_(format_.grid.cells) {
    if (format_.learns_type()) fault_ = {&kGvspNoLeader};
  }

  std::uint32_t header_bytes() const override { return GvspHeader::kMostBytes; }
  std::uint32_t usual_header_bytes() const override { return 20; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

  bool is_starting() const override { return !first_.empty(); }

  void start_now() override {
    if (is_starting()) start(usual_size(std::span(first_sizes_).first(first_count_)));
    flush();
  }

  std::optional<std::uint64_t> device_timestamp(Int128 index) const override {
    const Int128 modulus = format_.time.modulus;
    const auto block_id =
        static_cast<std::uint64_t>(index - floor_div(index - 1, modulus) * modulus);
    const Leader& leader = leaders_[block_id % leaders_.size()];
    return leader.block_id == block_id ? std::optional(leader.timestamp) : std::nullopt;
  }

  std::vector<std::string> warnings() const override {
    if (!image_ || image_->bytes == format_.frame_bytes || image_->has_chunks ||
        fault_.reason != nullptr)
      return {};
    return {
        fmt::format("the camera announces images of {} by {} in {} bytes, and frame_bytes is {}",
                    image_->width, image_->height, image_->bytes, format_.frame_bytes)};
  }

 private:
  struct Leader {
    std::uint64_t block_id = 0;
    std::uint64_t timestamp = 0;
  };
  /// How the config contradicts the last leader.
  struct Fault {
    const RejectReason* reason = nullptr;
    std::uint64_t announced = 0;
    std::uint64_t configured = 0;
  };

  Fault find_fault(const GvspImage& image) const {
    const std::uint32_t bits = image.pixel_format >> 16 & 0xff;
    const bool has_one_value = image.pixel_format >> 24 == 1;
    if (format_.learns_type() &&
        (!image.sample_type() || format_.frame_bytes % group_of(format_.types).bytes != 0))
      return {&kGvspNoType, image.pixel_format, format_.frame_bytes};
    if (format_.types && has_one_value && bits != bits_of(format_.types->input_type))
      return {&kGvspOtherWidth, bits, bits_of(format_.types->input_type)};
    if (format_.frame_rows == 0) return {};
    if (image.height != format_.frame_rows)
      return {&kGvspOtherHeight, image.height, format_.frame_rows};
    if (image.bytes != format_.frame_bytes)
      return {&kGvspOtherSize, image.bytes, format_.frame_bytes};
    return {};
  }

  [[gnu::noinline]] void read_leader(std::uint64_t block_id, const GvspImage& image) {
    const Leader& earlier = leaders_[block_id % leaders_.size()];
    // A camera numbers each acquisition from 1.
    const bool is_restart = earlier.block_id == block_id && earlier.timestamp != image.timestamp;
    if (is_restart || (image_ && !image_->is_like(image))) {
      start_now();
      restart();
      started_ = false;
      first_count_ = 0;
      format_.grid.cells = most_packets_;
      leaders_.fill({});
    }
    if (!image_ || !image_->is_like(image)) {
      const std::optional<SampleType> type = image.sample_type();
      format_.announced_type = type ? std::optional(WireType{*type}) : std::nullopt;
      if (format_.learns_type() && type) format_.types = with_input(*configured_types_, {*type});
    }
    image_ = image;
    fault_ = find_fault(image);
    leaders_[block_id % leaders_.size()] = {block_id, image.timestamp};
    format_.description = {
        .width = image.width, .height = image.height, .pixel_format = image.pixel_format};
  }

  void read_one(const Datagram& datagram) {
    const std::uint32_t size = datagram.size - std::min(trailer_bytes_, datagram.size);
    const GvspHeader header = parse_gvsp(datagram.header, size);
    if (header.payload_offset == 0) return reject(kGvspTooShort);
    if (header.is_error) return reject(kGvspError);
    // Block 0 is a test packet, with which the receiver finds the largest size that gets through.
    if (header.format == GvspHeader::kLeader || header.format == GvspHeader::kTrailer ||
        header.block_id == 0) {
      const auto image = parse_gvsp_leader(header, datagram.header, size);
      if (image && header.block_id != 0) read_leader(header.block_id, *image);
      return reject(kControlPacket);
    }
    if (header.format != GvspHeader::kPayload) return reject(kGvspFormat, header.format);
    if (fault_.reason != nullptr)
      return reject(*fault_.reason, fault_.announced, fault_.configured);
    if (!has_extended_ids_) choose_ids(header.has_extended_ids);
    if (header.packet_id == 0 || header.has_extended_ids != *has_extended_ids_)
      return reject(kGvspTooShort);
    Arrival& arrival = add(datagram, header.payload_offset, size - header.payload_offset);
    arrival.time_low = header.block_id - 1;
    arrival.cell = header.packet_id - 1;
    if (started_) return fit_to_slot(arrival);
    hold_first(arrival);
  }

  /// Block ids count from 1, and skip 0 when they wrap.
  void choose_ids(bool extended) {
    has_extended_ids_ = extended;
    format_.time.base = -1;
    format_.time.modulus = extended ? UINT64_MAX : UINT16_MAX;
    format_.time.counter_cycle = static_cast<double>(format_.time.modulus);
  }

  /// For the last arrival.
  void fit_to_slot(Arrival& arrival) {
    const std::uint32_t packets = format_.grid.cells;
    if (arrival.cell < packets && arrival.bytes <= format_.slot_bytes) {
      // Some cameras pad a frame's last packet.
      if (arrival.cell == packets - 1)
        arrival.bytes = std::min(arrival.bytes, format_.last_cell_bytes());
      return;
    }
    if (packets == 0) {
      reject(kGvspTooSmall, format_.slot_bytes, most_packets_);
    } else if (arrival.cell >= packets) {
      const bool is_chunk = image_ && image_->has_chunks && image_->bytes <= format_.frame_bytes;
      reject(is_chunk ? kControlPacket : kGvspPastFrame, format_.frame_bytes);
    } else {
      reject(kGvspTooLong, arrival.bytes, format_.slot_bytes);
    }
    drop_last();
  }

  /// No header gives the size of a packet, and a frame's last is shorter. So it waits for two
  /// packets that show the size between them.
  [[gnu::noinline]] void hold_first(const Arrival& arrival) {
    std::uint32_t size = format_.slot_bytes;
    if (size == 0 && arrival.cell == 0 && arrival.bytes >= format_.frame_bytes)
      size = arrival.bytes;
    held_.for_each(first_, [&](const Arrival& other) {
      const bool is_later = arrival.cell > other.cell;
      const Arrival& earlier = is_later ? other : arrival;
      const Arrival& later = is_later ? arrival : other;
      const bool ends_frame =
          std::uint64_t{later.cell} * earlier.bytes + later.bytes == format_.frame_bytes;
      if (arrival.cell != other.cell && later.bytes <= earlier.bytes &&
          (later.bytes == earlier.bytes || ends_frame))
        size = earlier.bytes;
    });
    first_sizes_[first_count_++] = arrival.bytes;
    hold_last(first_);  // The hold area has room for this many of any size.
    if (size != 0 || first_count_ == first_sizes_.size())
      start(size != 0 ? size : usual_size(first_sizes_));
  }

  void start(std::uint32_t size) {
    started_ = true;
    format_.slot_bytes = std::max(size, 1U);
    const auto packets = ceil_div<std::uint64_t>(format_.frame_bytes, format_.slot_bytes);
    format_.axes.back().length = format_.grid.inner_cells = format_.grid.cells =
        packets <= most_packets_ ? packets : 0;
    // A frame's last packet is cut to size, so it is in no run.
    const std::uint32_t highest_id = std::max(format_.grid.cells, 1U) - 1;
    set_run_fields(*has_extended_ids_
                       ? RunFields(0, 20, 1).constant_bytes(0, 16).rising({128, 32}, highest_id)
                       : RunFields(0, 8, 1).constant_bytes(0, 5).rising({40, 24}, highest_id));
    held_.release(first_, [&](const Arrival& arrival) { fit_to_slot(add(arrival)); });
  }

  std::uint32_t most_packets_;
  std::optional<bool> has_extended_ids_;
  std::optional<GvspImage> image_;
  Fault fault_;
  std::array<Leader, 2048> leaders_{};  ///< By block id, for more than a window can have open.
  bool started_ = false;
  HeldPackets::List first_;
  std::array<std::uint32_t, 8> first_sizes_{};
  std::size_t first_count_ = 0;
};

}  // namespace

std::optional<SampleType> GvspImage::sample_type() const {
  using enum SampleType;
  constexpr std::uint32_t kSignedMono8 = 0x01080002;
  const std::uint32_t bits = pixel_format >> 16 & 0xff;
  const std::uint32_t id = pixel_format & 0xffff;
  const bool has_one_value = pixel_format >> 24 == 1;
  if (bytes * 8 != std::uint64_t{width} * height * bits) return std::nullopt;
  if (pixel_format == kSignedMono8) return int8;
  if (bits == 8 || (!has_one_value && id >= 0x14 && id <= 0x17)) return uint8;
  if (has_one_value ? bits == 16 : bits == 48) return uint16;
  if (!has_one_value) return std::nullopt;
  // The older formats whose names end in "Packed": Mono, and the four Bayer patterns.
  if (bits == 12 && (id == 0x04 || (id >= 0x26 && id <= 0x29))) return mono10packed;
  if (bits == 12 && (id == 0x06 || (id >= 0x2a && id <= 0x2d))) return mono12packed;
  // Those whose names end in "p".
  if ((bits == 10 || bits == 12) && id >= 0x46 && id <= 0x59) return bits == 10 ? uint10 : uint12;
  return std::nullopt;
}

std::optional<GvspImage> parse_gvsp_leader(const GvspHeader& header, const std::byte* at,
                                           std::uint32_t size) {
  constexpr std::uint32_t kImagePayload = 1;
  constexpr std::uint32_t kWithChunks = 0x4000;
  const std::byte* const leader = at + header.payload_offset;
  if (header.format != GvspHeader::kLeader || size < header.payload_offset + 36 ||
      (load_be16(leader + 2) & ~kWithChunks) != kImagePayload)
    return std::nullopt;
  GvspImage image{load_be32(leader + 12), load_be32(leader + 16), load_be32(leader + 20)};
  const std::uint64_t bits_per_pixel = image.pixel_format >> 16 & 0xff;
  image.bytes = ceil_div<std::uint64_t>(bits_per_pixel * image.width * image.height, 8) +
                std::uint64_t{load_be16(leader + 32)} * image.height + load_be16(leader + 34);
  image.timestamp = load_be64(leader + 4);
  image.has_chunks = (load_be16(leader + 2) & kWithChunks) != 0;
  return image;
}

std::unique_ptr<Protocol> make_gvsp_protocol(const ProtocolContext& context) {
  return std::make_unique<GvspProtocol>(context);
}

}  // namespace gpuwire::detail
