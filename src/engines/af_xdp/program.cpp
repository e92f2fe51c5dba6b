#include "engines/af_xdp/program.h"

namespace gpuwire::detail {
namespace {

/// A word this far into the payload may lie beyond the packet's first buffer.
constexpr std::uint32_t kFurthestWord = 2048;
constexpr int kMostTags = 4;

constexpr std::uint8_t kValue = BPF_REG_0;
constexpr std::uint8_t kLimit = BPF_REG_1;
constexpr std::uint8_t kContext = BPF_REG_6;
constexpr std::uint8_t kCursor = BPF_REG_7;
constexpr std::uint8_t kEnd = BPF_REG_8;

/// What the parser leaves on the stack. What a packet lacks is 0.
enum Field : std::int16_t {
  kTagged,
  kType,
  kProtocol,
  kLength,
  kSource,
  kDestination,
  kSourcePort,
  kDestinationPort,
  kHasPorts,
  kDestinationMacHigh,
  kDestinationMacLow,
  kSourceMacHigh,
  kSourceMacLow,
  kLoaded,  ///< Where bpf_xdp_load_bytes puts its result.
  kFields
};

class XdpProgram {
 public:
  XdpProgram(const Filter& filter, int sockets, bool is_multi_buffer)
      : is_multi_buffer_(is_multi_buffer) {
    emit(BPF_ALU64 | BPF_MOV | BPF_X, kContext, BPF_REG_1);
    Label taken;
    if (!filter.contains({})) {
      if (!filter.empty()) parse();
      for (const auto& [pattern, sources] : filter) {
        Label next;
        test(pattern, next);
        jump(taken);
        place(next);
      }
      emit(BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, XDP_PASS);
      emit(BPF_JMP | BPF_EXIT);
    }
    if (filter.empty()) return;  // The kernel refuses code that nothing reaches.
    place(taken);
    emit(BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, sockets);
    emit(0);
    emit(BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, kContext, offsetof(xdp_md, rx_queue_index));
    emit(BPF_ALU64 | BPF_MOV, BPF_REG_3, 0, 0, XDP_PASS);  // If that queue has no socket.
    emit(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map);
    emit(BPF_JMP | BPF_EXIT);
  }

  std::vector<bpf_insn> code;

 private:
  /// The jumps that lead to a place further on.
  using Label = std::vector<std::size_t>;

  void emit(int operation, std::uint8_t to = 0, std::uint8_t from = 0, int offset = 0,
            std::uint32_t value = 0) {
    code.push_back({static_cast<std::uint8_t>(operation), to, from,
                    static_cast<std::int16_t>(offset), static_cast<std::int32_t>(value)});
  }

  void place(const Label& label) {
    for (const std::size_t from : label) {
      if (code.size() - from > INT16_MAX) {
        throw Error(Layer::config, "there are too many flows for one XDP program",
                    "Use fewer, or set flow_isolation to false.");
      }
      code[from].off = static_cast<std::int16_t>(code.size() - from - 1);
    }
  }

  void jump(Label& label) {
    label.push_back(code.size());
    emit(BPF_JMP | BPF_JA);
  }

  void jump_if(int comparison, std::uint32_t value, Label& label) {
    label.push_back(code.size());
    emit(BPF_JMP32 | comparison, kValue, 0, 0, value);
  }

  /// Jumps unless the packet has `bytes` from the cursor on.
  void need(std::uint32_t bytes, Label& label) {
    emit(BPF_ALU64 | BPF_MOV | BPF_X, kLimit, kCursor);
    emit(BPF_ALU64 | BPF_ADD, kLimit, 0, 0, bytes);
    label.push_back(code.size());
    emit(BPF_JMP | BPF_JGT | BPF_X, kLimit, kEnd);
  }

  void load(int bytes, int offset) {
    const int size = bytes == 1 ? BPF_B : bytes == 2 ? BPF_H : BPF_W;
    if (is_multi_buffer_) {
      emit(BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, kContext);
      emit(BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_2, kCursor);
      emit(BPF_ALU64 | BPF_ADD, BPF_REG_2, 0, 0, offset);
      emit(BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_3, BPF_REG_10);
      emit(BPF_ALU64 | BPF_ADD, BPF_REG_3, 0, 0, place_of(kLoaded));
      emit(BPF_ALU64 | BPF_MOV, BPF_REG_4, 0, 0, bytes);
      emit(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_xdp_load_bytes);
      emit(BPF_LDX | BPF_MEM | size, kValue, BPF_REG_10, place_of(kLoaded));
    } else {
      emit(BPF_LDX | BPF_MEM | size, kValue, kCursor, offset);
    }
    if (bytes != 1) emit(BPF_ALU | BPF_END | BPF_TO_BE, kValue, 0, 0, bytes * 8);
  }
  void advance(std::uint32_t bytes) { emit(BPF_ALU64 | BPF_ADD, kCursor, 0, 0, bytes); }
  static int place_of(Field field) { return -8 * (field + 1); }
  void set(Field field, std::uint32_t value) {
    emit(BPF_ST | BPF_MEM | BPF_W, BPF_REG_10, 0, place_of(field), value);
  }
  void save(Field field, int bytes, int offset) {
    load(bytes, offset);
    emit(BPF_STX | BPF_MEM | BPF_W, BPF_REG_10, kValue, place_of(field));
  }
  void recall(Field field) { emit(BPF_LDX | BPF_MEM | BPF_W, kValue, BPF_REG_10, place_of(field)); }

  /// Leaves the cursor at the UDP payload, if there is one.
  void parse() {
    if (is_multi_buffer_) {
      emit(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_xdp_get_buff_len);
      emit(BPF_ALU64 | BPF_MOV | BPF_X, kEnd, BPF_REG_0);
      emit(BPF_ALU64 | BPF_MOV, kCursor, 0, 0, 0);
    } else {
      emit(BPF_LDX | BPF_MEM | BPF_W, kCursor, kContext, offsetof(xdp_md, data));
      emit(BPF_LDX | BPF_MEM | BPF_W, kEnd, kContext, offsetof(xdp_md, data_end));
    }
    for (int field = 0; field < kFields; ++field) set(static_cast<Field>(field), 0);
    Label done;
    Label untagged;
    need(kEthernetBytes, done);
    save(kDestinationMacHigh, 4, 0);
    save(kDestinationMacLow, 2, 4);
    save(kSourceMacHigh, 4, kMacBytes);
    save(kSourceMacLow, 2, kMacBytes + 4);
    save(kType, 2, kEthernetBytes - 2);
    advance(kEthernetBytes);
    for (int tag = 0; tag < kMostTags; ++tag) {
      Label tagged;
      jump_if(BPF_JEQ, 0x8100, tagged);
      jump_if(BPF_JEQ, 0x88a8, tagged);
      jump_if(BPF_JNE, 0x9100, untagged);
      place(tagged);
      need(kVlanBytes, done);
      set(kTagged, 1);
      save(kType, 2, 2);
      advance(kVlanBytes);
    }
    place(untagged);

    Label not_ipv4;
    Label transport;
    jump_if(BPF_JNE, kEtherIpv4, not_ipv4);
    need(kIpv4Bytes, done);
    save(kLength, 2, 2);
    save(kProtocol, 1, 9);
    save(kSource, 4, 12);
    save(kDestination, 4, 16);
    load(2, 6);
    jump_if(BPF_JSET, 0x1fff, done);  // A later fragment has no UDP header.
    load(1, 0);
    emit(BPF_ALU64 | BPF_AND, kValue, 0, 0, 15);
    emit(BPF_ALU64 | BPF_LSH, kValue, 0, 0, 2);
    emit(BPF_ALU64 | BPF_ADD | BPF_X, kCursor, kValue);
    jump(transport);

    place(not_ipv4);
    jump_if(BPF_JNE, kEtherIpv6, done);
    need(kIpv6Bytes, done);
    save(kProtocol, 1, 6);
    advance(kIpv6Bytes);

    place(transport);
    recall(kProtocol);
    jump_if(BPF_JNE, kProtocolUdp, done);
    need(kUdpBytes, done);
    save(kSourcePort, 2, 0);
    save(kDestinationPort, 2, 2);
    set(kHasPorts, 1);
    advance(kUdpBytes);
    place(done);
  }

  void compare(std::uint32_t value, std::uint32_t mask, Label& differs) {
    if (mask != UINT32_MAX) emit(BPF_ALU | BPF_AND, kValue, 0, 0, mask);
    jump_if(BPF_JNE, value, differs);
  }

  void test(const FlowPattern& pattern, Label& fails) {
    const auto require = [&](bool applies, Field field, std::uint32_t value,
                             std::uint32_t mask = UINT32_MAX) {
      if (!applies) return;
      recall(field);
      compare(value, mask, fails);
    };
    const FlowPattern::Details& details = pattern.details;
    const auto require_address = [&](const std::optional<MacAddress>& mac, Field high, Field low) {
      if (!mac) return;
      const auto* bytes = reinterpret_cast<const std::byte*>(mac->data());
      require(true, high, load_be32(bytes));
      require(true, low, load_be16(bytes + 4));
    };
    require_address(pattern.eth_dst, kDestinationMacHigh, kDestinationMacLow);
    require_address(pattern.eth_src, kSourceMacHigh, kSourceMacLow);
    require(details.tagged, kTagged, 1);
    require(pattern.ether_type != 0, kType, pattern.ether_type);
    require(pattern.protocol != 0, kProtocol, pattern.protocol);
    require(pattern.protocol == kProtocolUdp, kHasPorts, 1);
    require(pattern.ip_src.has_value(), kSource, pattern.ip_src.value_or(0));
    require(pattern.ip_dst.has_value(), kDestination, pattern.ip_dst.value_or(0));
    require(details.ip_length.has_value(), kLength, details.ip_length.value_or(0));
    for (const auto& [field, ports] : {std::pair(kSourcePort, pattern.src_ports),
                                       std::pair(kDestinationPort, pattern.dst_ports)})
      require(ports.mask != 0, field, ports.value, ports.mask);
    if (!details.word_offset || *details.word_offset > kFurthestWord) return;
    need(*details.word_offset + 4, fails);
    load(4, *details.word_offset);
    compare(details.word, details.word_mask, fails);
  }

  /// mlx5 leaves such a packet's first buffer empty. So the cursor is an offset rather than a
  /// pointer, and the kernel's helper reads the packet.
  const bool is_multi_buffer_;
};

}  // namespace

std::vector<bpf_insn> make_xdp_program(const Filter& filter, int sockets, bool is_multi_buffer) {
  return XdpProgram(filter, sockets, is_multi_buffer).code;
}

}  // namespace gpuwire::detail
