#pragma once

// Builds the packets of each protocol byte by byte, sharing no code with the library.

#include <optional>

#include "support/frames.h"

namespace gpuwire::test {

Bytes slice(const Bytes& bytes, std::size_t first, std::size_t count);

struct VitaFields {
  std::uint32_t type = 1;
  std::uint64_t count = 0;
  std::uint32_t stream_id = 0;
  bool is_difi = true;  ///< It has a class id.
  std::uint32_t tsi = 1;
  std::uint32_t tsf = 2;
  std::uint64_t seconds = 0;
  std::uint64_t fraction = 0;
  bool has_trailer = false;
  std::uint32_t trailer = 0x41040000;  ///< Valid data, and no loss of samples.
};
Bytes vita_packet(const VitaFields& fields, const Bytes& samples);

/// A context packet of DIFI's, for complex samples.
Bytes vita_context(std::uint32_t stream_id, std::uint64_t sample_rate, std::uint32_t bits,
                   std::uint64_t frequency = 100'000'000);

struct VdifFields {
  std::uint64_t seconds = 0;
  std::uint64_t frame = 0;
  std::uint64_t thread = 0;
  std::uint32_t epoch = 40;
  std::uint32_t bits = 2;
  bool is_complex = false;
  bool is_legacy = false;
  bool is_invalid = false;
  std::uint32_t station = 0x4142;
};
Bytes vdif_frame(const VdifFields& fields, const Bytes& samples);

struct SpeadPointer {
  std::uint64_t id = 0;
  std::uint64_t value = 0;
  bool is_immediate = true;
};
struct SpeadFields {
  std::uint64_t count = 1;
  std::vector<SpeadPointer> pointers;
  std::size_t packet_bytes = 1024;  ///< Of payload.
  bool repeats_pointers = false;
  int value_bytes = 6;
};
std::vector<Bytes> spead_packets(const SpeadFields& fields, const Bytes& heap);

struct RtpFields {
  std::uint64_t sequence = 0;
  std::uint64_t timestamp = 0;
  std::uint32_t ssrc = 7;
  std::uint8_t payload_type = 96;
  bool marker = false;
  std::size_t csrcs = 0;
  std::optional<std::size_t> extension_words{};
  std::size_t padding = 0;
};
Bytes rtp_packet(const RtpFields& fields, const Bytes& payload);

/// 4:2:2 with 10 bits, so two pixels take five bytes.
struct VideoFields {
  std::size_t width = 0;
  std::size_t packet_bytes = 0;  ///< Of pixels, a multiple of 5.
};
/// Advances `rtp.sequence`.
std::vector<Bytes> video_packets(const VideoFields& fields, RtpFields& rtp, const Bytes& frame);

struct GvspFields {
  std::uint64_t block_id = 1;
  std::size_t packet_bytes = 1000;  ///< Of pixels.
  bool has_extended_ids = false;
  std::size_t width = 1;
  std::uint32_t pixel_format = 0x01080001;  ///< Mono8.
  std::uint64_t timestamp = 0;
  std::size_t chunk_bytes = 0;  ///< Those at the end of the frame that are not of the image.
};
/// A leader, the pixels, and a trailer.
std::vector<Bytes> gvsp_packets(const GvspFields& fields, const Bytes& frame);

struct OranFields {
  std::uint32_t eaxc_id = 0;
  std::uint64_t sequence = 0;
  std::uint64_t symbol = 0;  ///< From the start of frame 0, at 30 kHz.
  bool has_vlan_tag = false;
  bool has_compression_headers = false;
};
/// An Ethernet frame with a section for each first block and its samples, of bfp9.
Bytes oran_frame(const OranFields& fields,
                 const std::vector<std::pair<std::uint32_t, Bytes>>& sections);

}  // namespace gpuwire::test
