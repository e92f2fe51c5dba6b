#pragma once

#include "gpuwire/stream.h"
#include "record/pcap_writer.h"
#include "send/packet_sink.h"
#include "send/route.h"

namespace gpuwire::detail {

/// What takes a sender's packets: the queues of its own Stream, a queue of the caller's, or a
/// capture file. Failures throw Error.
class Outlet {
 public:
  struct Sizes {
    std::uint32_t packet_bytes = 0;  ///< The longest.
    std::uint64_t packets_per_batch = 0;
    double packets_per_second = 0;  ///< 0 if it is not paced.
  };

  /// All of them must outlive it. `source` is the first array.
  Outlet(const SendRoute& route, const SendConfig& send, const SenderOptions& options,
         const Sizes& sizes, const ArraySource& source, Diagnostics& diagnostics,
         std::function<void()> on_wait);

  std::uint32_t longest_packet() const { return longest_packet_; }
  /// One for each of the route's queues, for the memory that the source is in at present.
  std::span<const std::unique_ptr<PacketSink>> sinks();
  std::uint64_t clipped(bool waits);
  TxCounters counters() const;
  /// Throws if a queue or the file has failed.
  void check() const;

  void flush();
  /// `last_time_ns` is when the last packet is due.
  void close(std::int64_t last_time_ns);
  void cancel() noexcept;

 private:
  void open_stream(const SendRoute& route, const SendConfig& send, const SenderOptions& options,
                   const Sizes& sizes);
  bool try_to_flush();

  const ArraySource& source_;
  Diagnostics& diagnostics_;
  std::function<void()> on_wait_;
  std::uint32_t longest_packet_ = UINT32_MAX;
  std::optional<BlockWriter> file_;
  std::optional<PcapWriter> capture_;
  std::optional<Stream> own_stream_;
  std::vector<StreamQueue> queues_;
  TxCounters before_;  ///< What the caller's queue had counted already.
  /// By the GPU that makes the packets, if any does.
  std::map<std::optional<int>, std::vector<std::unique_ptr<PacketSink>>> sinks_;
};

}  // namespace gpuwire::detail
