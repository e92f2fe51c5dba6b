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
  body = body + samples + Bytes(fields.has_trailer ? 4 : 0, 0x5a);
  return big_endian(fields.type << 4 | (fields.is_difi ? 8 : 0) | (fields.has_trailer ? 4 : 0), 1) +
         big_endian(fields.tsi << 6 | fields.tsf << 4 | fields.count % 16, 1) +
         big_endian(body.size() / 4 + 1, 2) + body;
}

Bytes vdif_frame(const VdifFields& fields, const Bytes& samples) {
  const std::size_t header = fields.is_legacy ? 16 : 32;
  return little_endian(fields.seconds | (fields.is_legacy ? 1U << 30 : 0) |
                           (fields.is_invalid ? 1U << 31 : 0),
                       4) +
         little_endian(fields.frame | fields.epoch << 24, 4) +
         little_endian((header + samples.size()) / 8, 4) +
         little_endian(0x4142 | fields.thread << 16 | (fields.bits - 1) << 26 |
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
  const std::size_t height = frame.size() / fields.width;
  add(1, big_endian(1, 4) + Bytes(8) + big_endian(0x01080001, 4) + big_endian(fields.width, 4) +
             big_endian(height, 4) + Bytes(12));
  for (std::size_t at = 0; at < frame.size(); at += fields.packet_bytes)
    add(3, slice(frame, at, fields.packet_bytes));
  add(2, big_endian(1, 4) + big_endian(height, 4));
  return packets;
}

}  // namespace gpuwire::test
