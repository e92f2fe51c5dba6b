#include "support/frames.h"

#include <algorithm>
#include <cstring>

namespace gpuwire::test {

Bytes little_endian(std::uint64_t value, int bytes) {
  Bytes result;
  for (int i = 0; i < bytes; ++i, value >>= 8) result.push_back(value & 255);
  return result;
}

Bytes big_endian(std::uint64_t value, int bytes) {
  Bytes result = little_endian(value, bytes);
  std::reverse(result.begin(), result.end());
  return result;
}

Bytes noise(std::size_t size, std::uint64_t seed) {
  Bytes result((size + 7) / 8 * 8);
  std::uint64_t state = seed * 0xd1342543de82ef95;
  for (std::uint8_t *at = result.data(), *end = at + result.size(); at != end; at += 8) {
    state += 0x9e3779b97f4a7c15;
    const std::uint64_t mixed = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
    const std::uint64_t word = mixed ^ mixed >> 31;
    std::memcpy(at, &word, 8);
  }
  result.resize(size);
  return result;
}

Bytes bytes_of(std::span<const std::byte> bytes) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

void set_field(Bytes& bytes, std::int64_t base, const BitField& field, std::uint64_t value) {
  const bool little = field.byte_order == ByteOrder::little;
  for (std::uint32_t i = 0; i < field.bit_width; ++i) {
    const std::uint32_t at = field.bit_offset + i;
    const unsigned mask = little ? 1U << at % 8 : 128U >> at % 8;
    const bool set = (value >> (little ? i : field.bit_width - 1 - i) & 1) != 0;
    std::uint8_t& byte = bytes.at(base + at / 8);
    byte = set ? byte | mask : byte & ~mask;
  }
}

Bytes ip_packet(const Bytes& payload, const Headers& headers) {
  Bytes rest = big_endian(headers.src_port, 2) + big_endian(headers.dst_port, 2) +
               big_endian(payload.size() + 8, 2) + Bytes(2) + payload;
  if (!headers.ipv6) {
    const std::size_t header = 20 + 4 * headers.options;
    return big_endian(0x40 + header / 4, 1) + Bytes(1) + big_endian(header + rest.size(), 2) +
           Bytes(2) + big_endian(headers.first_fragment ? 0x2000 : 0x4000, 2) +
           Bytes{64, 17, 0, 0} + big_endian(headers.src_ip, 4) + big_endian(headers.dst_ip, 4) +
           Bytes(header - 20, 1) + rest;
  }
  std::uint8_t next = 17;
  if (headers.first_fragment) {
    rest = Bytes{next, 0, 0, 1, 0, 0, 0, 9} + rest;
    next = 44;
  }
  for (int i = 0; i < headers.options; ++i, next = 60)
    rest = Bytes{next, 0, 1, 4, 0, 0, 0, 0} + rest;
  return Bytes{0x60, 0, 0, 0} + big_endian(rest.size(), 2) + Bytes{next, 64} + Bytes(32, 7) + rest;
}

Bytes frame(const Bytes& payload, const Headers& headers) {
  Bytes start(12, 0xaa);
  for (int left = headers.vlan_tags; left > 0; --left) {
    start = start + big_endian(left > 1 ? 0x88a8 : 0x8100, 2) + big_endian(100, 2);
  }
  return start + big_endian(headers.ipv6 ? 0x86dd : 0x0800, 2) + ip_packet(payload, headers);
}

Bytes with_checksums(Bytes frame) {
  const auto store = [&](std::size_t at, std::size_t from, std::size_t to, std::uint32_t sum) {
    frame[at] = frame[at + 1] = 0;
    for (std::size_t i = from; i < to; ++i) sum += frame[i] << (i % 2 == 0 ? 8 : 0);
    std::ranges::copy(big_endian(0xffff - sum % 0xffff, 2), &frame[at]);
  };
  const bool is_ipv4 = frame[12] == 0x08;
  const std::size_t udp = is_ipv4 ? 34 : 54;
  if (is_ipv4) store(24, 14, udp, 0);
  store(udp + 6, is_ipv4 ? 26 : 22, frame.size(), 17 + frame.size() - udp);
  return frame;
}

std::vector<Bytes> fragments_of(const Bytes& payload, std::size_t each, const Headers& headers,
                                std::uint16_t id) {
  const Bytes whole = frame(payload, headers);
  const auto udp = whole.end() - 8 - std::ssize(payload);
  const std::ptrdiff_t ip = 14 + 4 * headers.vlan_tags;
  std::vector<Bytes> frames;
  for (std::size_t offset = 0; offset < payload.size() + 8; offset += each) {
    const std::size_t size = std::min(each, payload.size() + 8 - offset);
    const std::size_t more = offset + size < payload.size() + 8 ? 1 : 0;
    Bytes bytes(whole.begin(), udp);
    if (headers.ipv6) {
      bytes[headers.options == 0 ? ip + 6 : bytes.size() - 8] = 44;
      bytes = bytes + Bytes{17, 0} + big_endian(offset + more, 2) + big_endian(id, 4);
      set_field(bytes, ip, {32, 16}, bytes.size() + size - ip - 40);
    } else {
      set_field(bytes, ip, {16, 48},
                (bytes.size() + size - ip) << 32 | std::size_t{id} << 16 | more << 13 | offset / 8);
    }
    const auto data = udp + static_cast<std::ptrdiff_t>(offset);
    bytes.insert(bytes.end(), data, data + static_cast<std::ptrdiff_t>(size));
    bytes.resize(std::max<std::size_t>(bytes.size(), 60), 0xcc);  // Ethernet's padding.
    frames.push_back(bytes);
  }
  return frames;
}

Bytes counted(std::uint32_t counter, std::size_t samples) {
  return big_endian(counter, 4) + noise(samples, counter);
}

}  // namespace gpuwire::test
