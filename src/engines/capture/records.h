#pragma once

#include <optional>

#include "engines/capture/input.h"

namespace gpuwire::detail {

struct CaptureRecord {
  std::span<const std::byte> bytes;
  int link_type = 0;
  std::int64_t time_ns = 0;
  bool is_cut = false;  ///< By the snapshot length.
};

/// The packets of one file format.
class RecordReader {
 public:
  enum class End { clean, mid_packet, damaged };

  virtual ~RecordReader() = default;
  /// Whether next() would read nothing from the input.
  virtual bool has_buffered_packet() const = 0;
  /// The bytes last until a call that reads from the input. Throws what the input throws.
  virtual std::optional<CaptureRecord> next() = 0;

  // Once next() has returned nothing.
  End end = End::clean;
  std::string damage;
  /// If the format has one for the whole file.
  std::optional<int> link_type;
};

/// libpcap would copy each packet twice. Throws Error unless the file is a pcap.
std::unique_ptr<RecordReader> read_pcap(CaptureInput& input);

/// libpcap refuses pcapng whose interfaces differ in link type or snapshot length, as those of
/// mergecap and of `dumpcap -i A -i B` do.
std::unique_ptr<RecordReader> read_pcapng(CaptureInput& input);

}  // namespace gpuwire::detail
