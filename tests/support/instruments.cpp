#include "support/instruments.h"

#include <algorithm>

namespace gpuwire::test {

Bytes slice(const Bytes& bytes, std::size_t first, std::size_t count) {
  const auto start = bytes.begin() + static_cast<std::ptrdiff_t>(first);
  return {start, start + static_cast<std::ptrdiff_t>(std::min(count, bytes.size() - first))};
}

Bytes vita_packet(const VitaFields& fields, const Bytes& samples) {
  Bytes body;
  if (fields.type != 0 && fields.type != 2) body = big_endian(fields.stream_id, 4);
  if (fields.is_difi) body = body + big_endian(0x6a621e, 4) + Bytes(4);
  if (fields.tsi != 0) body = body + big_endian(fields.seconds, 4);
  if (fields.tsf != 0) body = body + big_endian(fields.fraction, 8);
  body = body + samples + (fields.has_trailer ? big_endian(fields.trailer, 4) : Bytes());
  return big_endian(fields.type << 4 | (fields.is_difi ? 8 : 0) | (fields.has_trailer ? 4 : 0), 1) +
         big_endian(fields.tsi << 6 | fields.tsf << 4 | fields.count % 16, 1) +
         big_endian(body.size() / 4 + 1, 2) + body;
}

Bytes vita_context(std::uint32_t stream_id, std::uint64_t sample_rate, std::uint32_t bits,
                   std::uint64_t frequency) {
  // The frequency, a gain of 1.5 and 2 dB in its two stages, the rate and the format.
  return vita_packet({.type = 4, .stream_id = stream_id},
                     big_endian(0x08a08000, 4) + big_endian(frequency << 20, 8) +
                         big_endian(0x010000c0, 4) + big_endian(sample_rate << 20, 8) +
                         big_endian(0xa0000000 | (bits - 1) * 65, 4) + Bytes(4));
}

Bytes vdif_frame(const VdifFields& fields, const Bytes& samples) {
  const std::size_t header = fields.is_legacy ? 16 : 32;
  return little_endian(fields.seconds | (fields.is_legacy ? 1U << 30 : 0) |
                           (fields.is_invalid ? 1U << 31 : 0),
                       4) +
         little_endian(fields.frame | fields.epoch << 24, 4) +
         little_endian((header + samples.size()) / 8, 4) +
         little_endian(fields.station | fields.thread << 16 | (fields.bits - 1) << 26 |
                           (fields.is_complex ? 1U << 31 : 0),
                       4) +
         Bytes(header - 16) + samples;
}

std::vector<Bytes> spead_packets(const SpeadFields& fields, const Bytes& heap) {
  std::vector<Bytes> packets;
  const int id_bytes = 8 - fields.value_bytes;
  for (std::size_t offset = 0; offset < heap.size(); offset += fields.packet_bytes) {
    const Bytes payload = slice(heap, offset, fields.packet_bytes);
    std::vector<SpeadPointer> pointers{
        {1, fields.count}, {2, heap.size()}, {3, offset}, {4, payload.size()}};
    if (offset == 0 || fields.repeats_pointers) pointers = pointers + fields.pointers;
    Bytes packet = Bytes{0x53, 4} + big_endian(id_bytes, 1) + big_endian(fields.value_bytes, 1) +
                   big_endian(pointers.size(), 4);
    for (const SpeadPointer& pointer : pointers) {
      packet = packet +
               big_endian(pointer.id | (pointer.is_immediate ? 1ULL << (8 * id_bytes - 1) : 0),
                          id_bytes) +
               big_endian(pointer.value, fields.value_bytes);
    }
    packets.push_back(packet + payload);
  }
  return packets;
}

Bytes rtp_packet(const RtpFields& fields, const Bytes& payload) {
  Bytes packet = big_endian(0x80 | (fields.padding != 0 ? 0x20 : 0) |
                                (fields.extension_words ? 0x10 : 0) | fields.csrcs,
                            1) +
                 big_endian(fields.payload_type | (fields.marker ? 0x80 : 0), 1) +
                 big_endian(fields.sequence, 2) + big_endian(fields.timestamp, 4) +
                 big_endian(fields.ssrc, 4) + Bytes(4 * fields.csrcs, 0xcc);
  if (const auto words = fields.extension_words)
    packet = packet + Bytes{0xbe, 0xde} + big_endian(*words, 2) + Bytes(4 * *words, 0xee);
  return packet + payload + Bytes(fields.padding, fields.padding);
}

std::vector<Bytes> video_packets(const VideoFields& fields, RtpFields& rtp, const Bytes& frame) {
  const std::size_t line_bytes = fields.width / 2 * 5;
  std::vector<Bytes> packets;
  for (std::size_t first = 0; first < frame.size(); first += fields.packet_bytes, ++rtp.sequence) {
    const std::size_t end = std::min(frame.size(), first + fields.packet_bytes);
    Bytes headers = big_endian(rtp.sequence >> 16, 2);
    for (std::size_t at = first; at < end;) {
      const std::size_t bytes = std::min(end - at, line_bytes - at % line_bytes);
      headers = headers + big_endian(bytes, 2) + big_endian(at / line_bytes, 2) +
                big_endian(at % line_bytes / 5 * 2 | (at + bytes < end ? 0x8000 : 0), 2);
      at += bytes;
    }
    rtp.marker = end == frame.size();
    packets.push_back(rtp_packet(rtp, headers + slice(frame, first, end - first)));
  }
  return packets;
}

std::vector<Bytes> gvsp_packets(const GvspFields& fields, const Bytes& frame) {
  std::vector<Bytes> packets;
  const auto add = [&](std::uint8_t format, const Bytes& body) {
    const std::size_t id = packets.size();
    packets.push_back(fields.has_extended_ids
                          ? Bytes(4) + big_endian(0x80 | format, 1) + Bytes(3) +
                                big_endian(fields.block_id, 8) + big_endian(id, 4) + body
                          : Bytes(2) + big_endian(fields.block_id, 2) + Bytes{format} +
                                big_endian(id, 3) + body);
  };
  const std::size_t height =
      (frame.size() - fields.chunk_bytes) * 8 / (fields.pixel_format >> 16 & 0xff) / fields.width;
  add(1, big_endian(fields.chunk_bytes != 0 ? 0x4001 : 1, 4) + big_endian(fields.timestamp, 8) +
             big_endian(fields.pixel_format, 4) + big_endian(fields.width, 4) +
             big_endian(height, 4) + Bytes(12));
  for (std::size_t at = 0; at < frame.size(); at += fields.packet_bytes)
    add(3, slice(frame, at, fields.packet_bytes));
  add(2, big_endian(1, 4) + big_endian(height, 4));
  return packets;
}

Bytes oran_frame(const OranFields& fields,
                 const std::vector<std::pair<std::uint32_t, Bytes>>& sections) {
  const std::uint64_t slot = fields.symbol / 14;
  Bytes body = big_endian(fields.eaxc_id, 2) + big_endian(fields.sequence, 1) + Bytes{0x80, 0x90} +
               big_endian(slot / 20, 1) +
               big_endian(slot / 2 % 10 << 12 | slot % 2 << 6 | fields.symbol % 14, 2);
  for (const auto& [first, samples] : sections) {
    body = body + big_endian(1 << 20 | first << 8 | samples.size() / 28, 4) +
           (fields.has_compression_headers ? Bytes{0x91, 0} : Bytes()) + samples;
  }
  return Bytes(12, 2) + (fields.has_vlan_tag ? Bytes{0x81, 0, 0, 2} : Bytes()) +
         Bytes{0xae, 0xfe, 0x10, 0} + big_endian(body.size(), 2) + body + Bytes(6);
}

}  // namespace gpuwire::test
