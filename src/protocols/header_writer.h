#pragma once

// The sending half of a protocol.

#include <functional>
#include <memory>
#include <span>

#include "packet/frame.h"
#include "protocols/stream_format.h"

namespace gpuwire::detail {

/// A stream to send. A *message* is the samples of one cell at one time index, such as a SPEAD
/// heap, a video line, a camera's frame or an O-RAN symbol. It is cut into one or more packets.
struct GPUWIRE_TOOLS_API SentStream {
  /// `config` must be valid, with its defaults filled in. `is_complex` says that the samples are
  /// pairs, whatever the config says. Throws Error if the type on the wire is not known.
  explicit SentStream(ReorderConfig config, bool is_complex = false);

  std::uint32_t parts() const { return ceil_div(message_bytes, packet_bytes); }
  /// The samples of each channel in a message, or 0 if their type is not known.
  double samples_in_message() const;
  /// As the method's keys give it, or else the description.
  std::optional<double> sample_rate() const;
  /// 0 if the stream has no rate of its own.
  double indices_per_second() const;
  /// The position of a cell on one of `axes`.
  std::uint64_t position_on(std::size_t axis, std::uint32_t cell) const;

  ReorderConfig stage;
  const Method* method;
  std::optional<DataTypes> types;     ///< With the type on the wire as their input.
  std::optional<WireType> wire_type;  ///< What the headers announce, also without `types`.
  std::vector<BatchAxis> axes;        ///< Those of the messages, in the order of the layout.
  std::size_t time_axis = 0;
  Grid grid;                        ///< Of the messages of a batch.
  std::uint32_t message_bytes = 0;  ///< On the wire. 0 until it is known.
  std::uint32_t packet_bytes = 0;   ///< The samples in each packet but a message's last.
  /// What one entry of a mask stands for, if a message has several. 0 for a packet of a frame.
  std::optional<std::uint32_t> slot_bytes;
  bool is_one_packet = false;  ///< A message cannot be cut.
  /// The bytes of a frame that come before the protocol's header.
  std::uint32_t bytes_before = kPlainHeaderBytes;
  std::size_t cycle_buffers = 0;  ///< As in ProtocolContext.
  Segment description;
};

/// Which samples a packet has.
struct PacketPlace {
  std::int64_t index = 0;  ///< On the time axis.
  std::uint32_t cell = 0;
  std::uint32_t part = 0;    ///< Its number among the packets of its message.
  std::uint32_t offset = 0;  ///< In the message, in bytes on the wire.
  std::uint32_t bytes = 0;
};

/// Writes the headers of one stream, and makes its packets that carry no samples. The stream's
/// sizes are not known yet when the writer is made, and are from start() on.
class HeaderWriter {
 public:
  struct Limits {
    std::uint32_t header_bytes = 0;
    std::uint32_t granule = 1;  ///< The samples of a packet are a multiple of so many bytes.
    std::uint32_t most_sample_bytes = UINT32_MAX;
    std::uint32_t usual_bytes = UINT32_MAX;  ///< What foreign receivers take, with the header.
    std::uint32_t control_bytes = 0;         ///< The longest packet without samples.
    /// The config names the header's fields, and write() leaves all other bytes as they are.
    bool has_configured_fields = false;
    double indices_per_second = 0;  ///< Set if the protocol itself fixes the rate.
  };
  /// Takes a packet without samples, for the destination of a cell, or else for every one.
  using ControlSink = std::function<void(std::optional<std::uint32_t>, std::span<const std::byte>)>;

  HeaderWriter(const HeaderWriter&) = delete;
  HeaderWriter& operator=(const HeaderWriter&) = delete;
  virtual ~HeaderWriter() = default;

  virtual Limits limits() const = 0;
  /// The time index that the protocol gives a UTC time. Empty if any index will do.
  virtual std::optional<std::int64_t> index_at(std::int64_t /*utc_ns*/) const {
    return std::nullopt;
  }
  /// Begins a segment at that index, which has that UTC time if one is given. Throws Error.
  virtual void start(std::int64_t /*index*/, std::optional<std::int64_t> /*utc_ns*/) {}
  /// `to` is the start of the UDP payload. Several threads may call this at once.
  virtual void write(const PacketPlace& place, std::byte* to) const = 0;
  /// Writes the headers of `count` equal parts of one message, `stride` bytes apart.
  virtual void write_parts(PacketPlace first, std::uint32_t count, std::byte* to,
                           std::size_t stride) const {
    for (; count != 0; --count, ++first.part, first.offset += first.bytes, to += stride)
      write(first, to);
  }

  /// What describes the stream. It is sent first, and again several times a second.
  virtual void announce(std::int64_t /*index*/, const ControlSink& /*sink*/) {}
  /// What goes before and after the packets of one time index.
  virtual void open_row(std::int64_t /*index*/, const ControlSink& /*sink*/) {}
  virtual void close_row(std::int64_t /*index*/, const ControlSink& /*sink*/) {}
  virtual void end_stream(const ControlSink& /*sink*/) {}
  /// The lines of an SDP file from `m=` on. Empty if the protocol has no such file. Throws Error.
  virtual std::string describe_media(std::uint16_t /*port*/) const { return {}; }

 protected:
  explicit HeaderWriter(const SentStream& stream) : stream_(stream), send_(stream.stage.send) {}

  const SentStream& stream_;
  const SendConfig& send_;
};

/// The remainder that is never negative. `modulus` is positive.
template <class Number>
constexpr Number floor_mod(Number value, Number modulus) {
  if (value >= 0 && value < modulus) return value;
  const Number rest = value % modulus;
  return rest < 0 ? rest + modulus : rest;
}

}  // namespace gpuwire::detail
