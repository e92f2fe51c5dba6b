#include "send/packetizer.h"

#include <fmt/core.h>

#include "base/clock.h"
#include "base/prefetch.h"
#include "config/derived.h"
#include "packet/checksum.h"

namespace gpuwire::detail {
namespace {

constexpr std::int64_t kAnnounceEveryNs = 100'000'000;
/// A caller that is late by up to this much keeps its rate.
constexpr std::int64_t kMostLateNs = 20'000'000;
/// No packet leaves more than this early, to travel with others.
constexpr std::int64_t kLongestTrainNs = 100'000;
/// A receiver takes an index that goes back for a restart if it follows such a pause.
constexpr std::int64_t kRestartPauseNs = 100'000'000;
constexpr std::size_t kHeadersAheadBytes = 2048;

}  // namespace

Packetizer::Packetizer(const SentStream& stream, HeaderWriter& writer, SendRoute& route,
                       const Impairment& impair)
    : stream_(stream),
      writer_(writer),
      route_(route),
      schedule_(impair),
      limits_(writer.limits()),
      control_([this](auto cell, auto bytes) { send_control(cell, bytes); }),
      parts_(stream.parts()),
      slot_bytes_(stream.slot_bytes == 0U ? stream.packet_bytes
                                          : stream.slot_bytes.value_or(stream.message_bytes)),
      message_values_(samples_in(stream.types, stream.message_bytes)),
      packet_values_(samples_in(stream.types, stream.packet_bytes)),
      trains_(route.destinations.size()) {
  const BatchAxis* const axis = find_by(stream.axes, &BatchAxis::name, stream.stage.send.split_by);
  const std::size_t destinations = route.destinations.size();
  if (axis == nullptr && destinations > 1)
    throw Error(Layer::config, "send.split_by names an axis within a packet", "Name another.");
  for (std::uint32_t cell = 0; cell < stream.grid.cells; ++cell) {
    const std::size_t share =
        axis == nullptr
            ? 0
            : stream.position_on(axis - stream.axes.data(), cell) * destinations / axis->length;
    destination_of_cell_.push_back(&route.destinations[share]);
  }
  check_fields();
}

void Packetizer::check_fields() {
  const ReorderConfig& stage = stream_.stage;
  for (const SendRoute::Constant& constant : route_.constants)
    last_field_byte_ = std::max(last_field_byte_, constant.bits.end_byte());
  const std::uint32_t skipped = stage.offset_base == OffsetBase::frame ? stream_.bytes_before : 0;
  for (const BitField& field : shape_of(stage).fields) {
    const std::uint32_t end = ceil_div(field.bit_offset + field.bit_width, 8U);
    last_field_byte_ = std::max(last_field_byte_, end - std::min(end, skipped));
  }
  const bool reads_frame = limits_.has_configured_fields && lowest_offset(stage) < skipped;
  has_fields_in_ip_header_ = reads_frame && !route_.is_ecpri;
  const std::uint32_t shortest = limits_.header_bytes + stream_.message_bytes -
                                 (parts_ - 1) * stream_.packet_bytes + stage.trailer_bytes;
  if (last_field_byte_ <= shortest &&
      !(reads_frame && (route_.frame_bytes == 0 || stage.payload_byte_offset < skipped)))
    return;
  throw Error(
      Layer::config,
      fmt::format("reorder '{}' has a field or samples outside the {} bytes that a sender writes",
                  stage.name, shortest),
      "Check offset_base, payload_byte_offset, and each bit_offset.");
}

void Packetizer::start(const Pace& pace, bool pauses) {
  limits_ = writer_.limits();
  const auto pause_ns = kRestartPauseNs + static_cast<std::int64_t>(16 * pace_.packet_ns);
  const std::int64_t next_ns = now_ns() + (pauses ? pause_ns : 0);
  const bool is_first = first_ns_ == 0;
  first_ns_ = is_first ? pace.capture_ns.value_or(0) : next_ns;
  turn_ = 0;
  pace_ = pace;
  announce_ns_ = 0;
}

void Packetizer::send(const Array& array, Sinks sinks) {
  array_ = array;
  sinks_ = sinks;
  if (pace_.packet_ns != 0 && !pace_.capture_ns) {
    const std::int64_t earliest_ns = ns_since_1970() - (first_ns_ != 0 ? kMostLateNs : 0);
    first_ns_ += std::max<std::int64_t>(earliest_ns - now_ns(), 0);
  }
  std::exception_ptr failure;
  try {
    send_rows();
  } catch (...) {
    failure = std::current_exception();
  }
  // Whatever happens, no sink may keep a packet that refers to this array.
  for (const auto& sink : sinks_) sink->submit();
  if (failure) std::rethrow_exception(failure);
}

void Packetizer::send_rows() {
  const Grid& grid = stream_.grid;
  const std::uint64_t first = schedule_.next();
  for (std::uint64_t row = 0, next_review = 0; row < array_.rows; ++row) {
    const std::int64_t index = array_.index + static_cast<std::int64_t>(row);
    if (row == next_review) {
      next_review += grid.rows;
      const std::int64_t time_ns = pace_.packet_ns != 0 ? now_ns() : ns_since_1970();
      if (time_ns >= announce_ns_) {
        announce_ns_ = time_ns + kAnnounceEveryNs;
        writer_.announce(index, control_);
      }
    }
    if (is_plain()) {
      const std::uint64_t rows = std::min<std::uint64_t>(grid.rows, array_.rows - row);
      send_plain_rows(row, rows);
      row += rows - 1;
      continue;
    }
    const bool is_framed = stream_.slot_bytes == 0U && has_samples(row);
    if (is_framed) writer_.open_row(index, control_);
    if (schedule_.is_impaired()) {
      send_impaired(first + (row + 1) * grid.cells * parts_, first);
    } else {
      for (std::uint32_t cell = 0; cell < grid.cells; ++cell) {
        for (std::uint32_t part = 0; part < parts_; ++part, ++turn_) send_part(row, cell, part);
      }
    }
    if (is_framed) writer_.close_row(index, control_);
  }
}

/// Whether all packets are alike but for their places, and lie in the array in their order.
bool Packetizer::is_plain() const {
  return pace_.packet_ns == 0 && array_.present.empty() && !schedule_.is_impaired() &&
         stream_.time_axis == 0 && stream_.slot_bytes != 0U && route_.destinations.size() == 1 &&
         route_.constants.empty() && !has_fields_in_ip_header_ &&
         parts_ * stream_.packet_bytes == stream_.message_bytes;
}

/// Leaves out all the work for each packet but its header's, so that one core keeps up with PCIe.
void Packetizer::send_plain_rows(std::uint64_t first, std::uint64_t rows) {
  const std::uint32_t cells = stream_.grid.cells;
  const std::uint32_t bytes = stream_.packet_bytes;
  const std::uint32_t frame_bytes = route_.frame_bytes;
  const std::uint32_t header_bytes = limits_.header_bytes;
  OutgoingPacket packet{frame_bytes + header_bytes, bytes, first * cells * message_values_};
  const std::uint32_t size = packet.header_bytes + bytes + stream_.stage.trailer_bytes;
  std::array<std::byte, kPlainHeaderBytes> frame{};
  if (auto& header = route_.destinations.front().frame) header->write(size, frame.data());
  PacketPlace place{array_.index + static_cast<std::int64_t>(first), 0, 0, 0, bytes};
  for (std::uint64_t left = rows * cells * parts_; left != 0;) {
    auto [count, to] = sinks_.front()->add_several(packet, left, packet_values_,
                                                   std::span(frame).first(frame_bytes));
    left -= count;
    packet.first_value += count * packet_values_;
    if (limits_.has_configured_fields) std::memset(to, 0, std::size_t{count} * header_bytes);
    while (count != 0) {
      const std::uint32_t parts = std::min(count, parts_ - place.part);
      std::byte* const first_header = to;
      for (std::uint32_t part = 0; part < parts; ++part, to += header_bytes)
        prefetch_beyond(to, kHeadersAheadBytes);
      parts == 1 ? writer_.write(place, first_header)
                 : writer_.write_parts(place, parts, first_header, header_bytes);
      count -= parts;
      place.offset += parts * bytes;
      if ((place.part += parts) != parts_) continue;
      place.part = place.offset = 0;
      if (++place.cell != cells) continue;
      place.cell = 0;
      ++place.index;
    }
  }
}

/// The schedule numbers packets from `first` on in this array. A group may reach beyond `end`.
void Packetizer::send_impaired(std::uint64_t end, std::uint64_t first) {
  const std::uint32_t cells = stream_.grid.cells;
  while (schedule_.next() < end) {
    const std::uint64_t group_start = schedule_.next();
    const std::span group = schedule_.next_group(first + array_.rows * cells * parts_);
    const std::uint64_t next_turn = turn_ + schedule_.next() - group_start;
    for (const std::uint64_t number : group) {
      const std::uint64_t message = (number - first) / parts_;
      send_part(message / cells, message % cells, (number - first) % parts_);
      turn_ = std::min(turn_ + 1, next_turn);
    }
    turn_ = next_turn;
  }
}

std::uint64_t Packetizer::message_of(std::uint64_t row, std::uint32_t cell) const {
  const Grid& grid = stream_.grid;
  if (stream_.time_axis == 0) return row * grid.cells + cell;
  return row / grid.rows * grid.slots() + grid.slot(row % grid.rows, cell);
}

/// For a stream with one message in a row.
bool Packetizer::has_samples(std::uint64_t row) const {
  const std::uint32_t slots = slots_per_message();
  for (std::uint32_t slot = 0; slot < slots; ++slot) {
    if (array_.present.empty() || is_present(row * slots + slot)) return true;
  }
  return false;
}

void Packetizer::send_part(std::uint64_t row, std::uint32_t cell, std::uint32_t part) {
  const std::uint32_t offset = part * stream_.packet_bytes;
  const PacketPlace place{array_.index + static_cast<std::int64_t>(row), cell, part, offset,
                          std::min(stream_.packet_bytes, stream_.message_bytes - offset)};
  const std::uint64_t message = message_of(row, cell);
  if (!array_.present.empty()) return send_present(message, place);
  send_packet(place, message * message_values_ + part * packet_values_);
}

/// Sends each run of present slots in the packet, or what it has of a short slot.
void Packetizer::send_present(std::uint64_t message, PacketPlace place) {
  const std::uint64_t first_slot = message * slots_per_message();
  const auto send_range = [&](std::uint32_t from, std::uint32_t to) {
    if (to <= from || (route_.message_size && to - from != stream_.packet_bytes)) return;
    send_packet({place.index, place.cell, place.part, from, to - from},
                message * message_values_ + (from != 0 ? samples_in(stream_.types, from) : 0));
  };
  const std::uint32_t end = place.offset + place.bytes;
  std::uint32_t run_start = place.offset;
  for (std::uint32_t slot = place.offset / slot_bytes_; slot * slot_bytes_ < end; ++slot) {
    if (is_present(first_slot + slot)) continue;
    std::uint32_t run_end = slot * slot_bytes_;
    const auto cut =
        std::ranges::lower_bound(array_.short_slots, first_slot + slot, {}, &ShortSlot::slot);
    if (cut != array_.short_slots.end() && cut->slot == first_slot + slot && !stream_.slot_bytes) {
      const SampleGroup group = group_of(stream_.types);
      const std::uint64_t values =
          std::uint64_t{cut->samples} * (stream_.types && stream_.types->complex ? 2 : 1);
      run_end += values / group.samples * group.bytes / std::lcm(limits_.granule, group.bytes) *
                 std::lcm(limits_.granule, group.bytes);
    }
    send_range(run_start, std::min(run_end, end));
    run_start = (slot + 1) * slot_bytes_;
  }
  send_range(run_start, end);
}

void Packetizer::send_packet(const PacketPlace& place, std::uint64_t first_value) {
  std::byte* const to =
      add(*destination_of_cell_[place.cell], {limits_.header_bytes, place.bytes, first_value});
  if (limits_.has_configured_fields) std::memset(to, 0, limits_.header_bytes);
  writer_.write(place, to);
  if (!route_.constants.empty() || has_fields_in_ip_header_)
    finish_header(to, limits_.header_bytes + place.bytes + stream_.stage.trailer_bytes);
}

void Packetizer::finish_header(std::byte* packet, std::uint32_t size) const {
  for (const auto& [bits, value] : route_.constants) bits.write(packet + bits.first_byte(), value);
  if (route_.needs_ecpri_length && limits_.header_bytes >= 4) store_be16(packet + 2, size - 4);
  if (has_fields_in_ip_header_) fill_ipv4_checksum(packet - kIpv4Bytes - kUdpBytes);
}

void Packetizer::send_control(std::optional<std::uint32_t> cell, std::span<const std::byte> bytes) {
  if (route_.message_size) return;  // It would break the row of equal packets.
  for (Destination& destination : route_.destinations) {
    if (cell && destination_of_cell_[*cell] != &destination) continue;
    std::ranges::copy(bytes, add(destination, {static_cast<std::uint32_t>(bytes.size())}));
    ++control_packets_;
  }
}

/// Returns where the protocol's header goes.
std::byte* Packetizer::add(Destination& destination, OutgoingPacket packet) {
  packet.header_bytes += route_.frame_bytes;
  const std::uint32_t size = packet.header_bytes + packet.sample_bytes +
                             (packet.sample_bytes != 0 ? stream_.stage.trailer_bytes : 0);
  if (pace_.capture_ns) {
    packet.time_ns = now_ns();
  } else if (pace_.packet_ns != 0) {
    Train& train = trains_[destination.queue];
    const std::int64_t time_ns = now_ns();
    train.bytes += size;
    // Trains differ in their times, which is how the queue tells them apart.
    if (train.bytes > stream_.stage.send.burst_bytes || time_ns - train.time_ns > kLongestTrainNs)
      train = {std::max(time_ns, train.time_ns + 1), size};
    packet.time_ns = train.time_ns;
  }
  std::byte* const to = sinks_[destination.queue]->add(packet);
  if (destination.frame) destination.frame->write(size, to);
  return to + route_.frame_bytes;
}

void Packetizer::end_stream(Sinks sinks) {
  sinks_ = sinks;
  writer_.end_stream(control_);
  for (const auto& sink : sinks_) sink->submit();
}

}  // namespace gpuwire::detail
