#pragma once

#include "protocols/header_writer.h"
#include "send/packet_sink.h"
#include "send/route.h"
#include "send/schedule.h"

namespace gpuwire::detail {

/// Cuts arrays into packets in order of time, and gives each its header, its destination and its
/// time to leave.
class Packetizer {
 public:
  struct Array {
    std::int64_t index = 0;  ///< Of its first row.
    std::uint64_t rows = 0;
    std::span<const std::uint8_t> present;
    std::uint64_t slots_per_entry = 1;  ///< Of `present`.
    std::span<const ShortSlot> short_slots;
  };
  struct Pace {
    double packet_ns = 0;  ///< 0 for as fast as possible.
    /// For a capture, the time of the next packet. Otherwise packets follow the system's clock.
    std::optional<std::int64_t> capture_ns{};
  };
  using Sinks = std::span<const std::unique_ptr<PacketSink>>;

  /// All must outlive it, and the stream's sizes must be known.
  Packetizer(const SentStream& stream, HeaderWriter& writer, SendRoute& route,
             const Impairment& impair);

  /// Follows HeaderWriter::start(). `pauses` tells receivers that the stream has restarted.
  void start(const Pace& pace, bool pauses);
  void send(const Array& array, Sinks sinks);
  void end_stream(Sinks sinks);

  /// Whether some header fields lie behind the start of the samples, so the CPU must make packets.
  bool writes_past_header() const { return last_field_byte_ > limits_.header_bytes; }
  std::uint32_t slots_per_message() const { return ceil_div(stream_.message_bytes, slot_bytes_); }
  std::uint32_t slot_bytes() const { return slot_bytes_; }
  std::int64_t last_time_ns() const { return now_ns(); }
  std::uint64_t control_packets() const { return control_packets_; }
  const Schedule& schedule() const { return schedule_; }

 private:
  /// The packets of one queue that leave back to back.
  struct Train {
    std::int64_t time_ns = 0;
    std::uint64_t bytes = 0;
  };

  void check_fields();
  void send_rows();
  bool is_plain() const;
  void send_plain_rows(std::uint64_t first, std::uint64_t rows);
  void send_impaired(std::uint64_t end, std::uint64_t first);
  void send_part(std::uint64_t row, std::uint32_t cell, std::uint32_t part);
  void send_present(std::uint64_t message, PacketPlace place);
  void send_packet(const PacketPlace& place, std::uint64_t first_value);
  void finish_header(std::byte* packet, std::uint32_t size) const;
  void send_control(std::optional<std::uint32_t> cell, std::span<const std::byte> bytes);
  std::byte* add(Destination& destination, OutgoingPacket packet);
  std::uint64_t message_of(std::uint64_t row, std::uint32_t cell) const;
  bool is_present(std::uint64_t slot) const {
    return array_.present[slot / array_.slots_per_entry] != 0;
  }
  bool has_samples(std::uint64_t row) const;
  /// When the packet whose turn it is should leave.
  std::int64_t now_ns() const {
    return first_ns_ + static_cast<std::int64_t>(static_cast<double>(turn_) * pace_.packet_ns);
  }

  const SentStream& stream_;
  HeaderWriter& writer_;
  SendRoute& route_;
  Schedule schedule_;
  HeaderWriter::Limits limits_;
  HeaderWriter::ControlSink control_;
  std::uint32_t parts_;
  std::uint32_t slot_bytes_;  ///< On the wire.
  std::uint64_t message_values_;
  std::uint64_t packet_values_;
  std::uint32_t last_field_byte_ = 0;  ///< The end of the last field that the config names.
  bool has_fields_in_ip_header_ = false;
  std::vector<Destination*> destination_of_cell_;
  std::vector<Train> trains_;

  Pace pace_;
  std::int64_t first_ns_ = 0;  ///< Of turn 0.
  std::uint64_t turn_ = 0;     ///< Absent packets take their turns too.
  std::int64_t announce_ns_ = 0;
  std::uint64_t control_packets_ = 0;

  Array array_;
  Sinks sinks_;
};

}  // namespace gpuwire::detail
