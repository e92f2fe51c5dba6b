#include "engines/common/steering.h"

#include <linux/filter.h>
#include <linux/if_packet.h>

#include <bit>

#include "base/posix.h"
#include "packet/rss.h"

namespace gpuwire::detail {
namespace {

constexpr auto kIpHeader = static_cast<std::uint32_t>(SKF_NET_OFF);
constexpr auto kMetadata = static_cast<std::uint32_t>(SKF_AD_OFF);
/// A rule's tests have to jump over its action, and a jump is at most 255 long.
constexpr std::size_t kMostRssQueues = 90;
/// The program's scratch words. The first three are the input of RSS.
enum Word : std::uint32_t { kSource, kDestination, kPorts, kHash, kSum };

bool needs_only_headers(const FlowTable::Rule& rule) {
  // The kernel steers a GSO or GRO train as one, and its datagrams may differ in length and
  // content.
  return !rule.ip_length && rule.flex.empty() && !rule.ecpri && !rule.tests_macs() &&
         rule.queues.size() <= kMostRssQueues &&
         (rule.unwraps.empty() || (rule.unwraps.size() == 1 && !rule.unwraps[0].tunnel));
}

class Program {
 public:
  Program(SocketGroup group, const FlowTable& flows, const NetworkLink::Steering& steering)
      : steering_(steering) {
    if (group == SocketGroup::frames) admit_only_udp();
    load_key();
    std::uint32_t hash_bits = 0;
    for (const FlowTable::Rule& rule : flows.rules()) {
      const std::size_t count = rule.spreading.uses_rss() ? rule.queues.size() : 1;
      hash_bits = std::max<std::uint32_t>(
          hash_bits, std::countr_zero(std::has_single_bit(count) ? count : kRssTableSize));
    }
    if (hash_bits != 0) hash(hash_bits);
    for (const FlowTable::Rule& rule : flows.rules()) add_rule(rule);
    emit(BPF_RET, steering.unmatched);
  }

  std::vector<sock_filter>& code() { return code_; }

 private:
  void emit(int operation, std::uint32_t value = 0, std::uint8_t if_true = 0,
            std::uint8_t if_false = 0) {
    code_.push_back({static_cast<std::uint16_t>(operation), if_true, if_false, value});
  }

  void admit_only_udp() {
    emit(BPF_LD | BPF_W | BPF_ABS, kMetadata + SKF_AD_PROTOCOL);
    emit(BPF_JMP | BPF_JEQ, kEtherIpv4, 0, 2);
    emit(BPF_LD | BPF_B | BPF_ABS, kIpHeader + 9);
    emit(BPF_JMP | BPF_JEQ, kProtocolUdp, 1, 0);
    emit(BPF_RET, 0);
  }

  void load_key() {
    emit(BPF_LD | BPF_W | BPF_ABS, kIpHeader + 12);
    emit(BPF_ST, kSource);
    emit(BPF_LD | BPF_W | BPF_ABS, kIpHeader + 16);
    emit(BPF_ST, kDestination);
    emit(BPF_LDX | BPF_B | BPF_MSH, kIpHeader);
    emit(BPF_LD | BPF_W | BPF_IND, kIpHeader);
    emit(BPF_ST, kPorts);
  }

  /// Each bit of a Toeplitz hash is the parity of some of the input's bits.
  void hash(std::uint32_t bits) {
    emit(BPF_LD | BPF_IMM, 0);
    emit(BPF_ST, kHash);
    for (std::uint32_t bit = 0; bit < bits; ++bit) {
      emit(BPF_LD | BPF_IMM, 0);
      for (const Word word : {kSource, kDestination, kPorts}) {
        std::uint32_t mask = 0;
        for (std::uint32_t i = 0; i < 32; ++i)
          mask = mask << 1 | (rss_key_window(32 * word + i) >> bit & 1);
        emit(BPF_MISC | BPF_TAX);
        emit(BPF_LD | BPF_MEM, word);
        emit(BPF_ALU | BPF_AND, mask);
        emit(BPF_ALU | BPF_XOR | BPF_X);
      }
      for (std::uint32_t shift = 16; shift != 0; shift /= 2) {
        emit(BPF_MISC | BPF_TAX);
        emit(BPF_ALU | BPF_RSH, shift);
        emit(BPF_ALU | BPF_XOR | BPF_X);
      }
      emit(BPF_ALU | BPF_AND, 1);
      emit(BPF_ALU | BPF_LSH, bit);
      emit(BPF_LDX | BPF_MEM, kHash);
      emit(BPF_ALU | BPF_OR | BPF_X);
      emit(BPF_ST, kHash);
    }
  }

  /// Adds a test that ends the present rule if it fails. BPF_JGT has to be false.
  void require(int comparison, std::uint32_t value) {
    tests_.push_back(code_.size());
    emit(BPF_JMP | comparison, value);
  }

  void require_ports(const std::optional<PortRange>& ports, bool source) {
    if (!ports) return;
    emit(BPF_LD | BPF_MEM, kPorts);
    emit(BPF_ALU | (source ? BPF_RSH : BPF_AND), source ? 16 : 0xffff);
    require(BPF_JGE, ports->first);
    require(BPF_JGT, ports->last);
  }

  void require_match(const FlowTable::Rule& rule) {
    if (!rule.unwraps.empty()) {
      emit(BPF_LD | BPF_W | BPF_ABS, kMetadata + SKF_AD_VLAN_TAG_PRESENT);
      require(BPF_JGE, 1);
    }
    for (const auto& [address, word] :
         {std::pair(rule.ip_src, kSource), std::pair(rule.ip_dst, kDestination)}) {
      if (!address) continue;
      emit(BPF_LD | BPF_MEM, word);
      require(BPF_JEQ, *address);
    }
    require_ports(rule.udp_src, true);
    require_ports(rule.udp_dst, false);
  }

  void load_payload_byte(std::uint32_t at) {
    emit(BPF_LDX | BPF_B | BPF_MSH, kIpHeader);
    emit(BPF_LD | BPF_B | BPF_IND, kIpHeader + kUdpBytes + at);
  }

  /// A byte at a time, since a load past the packet's end would stop the program.
  void add_to_sum(const BitField& field) {
    const Bits bits{field.bit_offset, field.bit_width, field.byte_order == ByteOrder::little};
    const std::uint32_t spare =
        bits.little ? bits.offset % 8 : 8 * bits.end_byte() - bits.offset - bits.width;
    const std::uint64_t ones = (bits.mask() << spare) & UINT32_MAX;
    for (std::uint32_t i = 0; ones >> 8 * i != 0; ++i) {
      load_payload_byte(bits.little ? bits.first_byte() + i : bits.end_byte() - 1 - i);
      emit(BPF_ALU | BPF_AND, ones >> 8 * i & 0xff);
      emit(BPF_ALU | (i == 0 ? BPF_RSH : BPF_LSH), i == 0 ? spare : 8 * i - spare);
      emit(BPF_LDX | BPF_MEM, kSum);
      emit(BPF_ALU | BPF_ADD | BPF_X);
      emit(BPF_ST, kSum);
    }
  }

  void load_spreading_key(const Spreading& spreading) {
    constexpr std::uint32_t kGoldenRatio = 0x9e3779b1;
    if (spreading.is_random) return emit(BPF_LD | BPF_W | BPF_ABS, kMetadata + SKF_AD_RANDOM);
    emit(BPF_LD | BPF_IMM, 0);
    emit(BPF_ST, kSum);
    for (const auto& [bits, only_if] : spreading.fields) {
      if (!only_if) {
        add_to_sum(bits);
        continue;
      }
      load_payload_byte(only_if->bit_offset / 8);
      const std::size_t test = code_.size();
      emit(BPF_JMP | BPF_JSET, ((1U << only_if->bit_width) - 1)
                                   << (8 - only_if->bit_offset % 8 - only_if->bit_width));
      add_to_sum(bits);
      code_[test].jf = static_cast<std::uint8_t>(code_.size() - test - 1);
    }
    emit(BPF_LD | BPF_MEM, kSum);
    if (!spreading.is_hashed) return;
    // One round alone leaves some steps always on the same queues.
    for (int round = 0; round < 2; ++round) {
      emit(BPF_ALU | BPF_MUL, kGoldenRatio);
      emit(BPF_MISC | BPF_TAX);
      emit(BPF_ALU | BPF_RSH, 16);
      emit(BPF_ALU | BPF_XOR | BPF_X);
    }
  }

  void choose(const FlowTable::Rule& rule) {
    const std::span<const int> queues = rule.queues;
    const auto source_of = [&](int queue) {
      const auto found = steering_.source_of.find(queue);
      return found == steering_.source_of.end() ? 0 : found->second;
    };
    if (queues.size() > 1) {
      rule.spreading.uses_rss() ? emit(BPF_LD | BPF_MEM, kHash)
                                : load_spreading_key(rule.spreading);
      emit(BPF_ALU | BPF_MOD, queues.size());
    }
    for (std::uint32_t i = 0; i < queues.size(); ++i) {
      if (i + 1 < queues.size()) emit(BPF_JMP | BPF_JEQ, i, 0, 1);
      emit(BPF_RET, source_of(queues[i]));
    }
  }

  void add_rule(const FlowTable::Rule& rule) {
    const auto tunnel = std::find_if(rule.unwraps.begin(), rule.unwraps.end(),
                                     [](auto& step) { return step.tunnel.has_value(); });
    if (tunnel == rule.unwraps.end() && !rule.ecpri) {
      require_match(rule);
    } else if (tunnel != rule.unwraps.end() && tunnel->tunnel == TunnelType::vxlan) {
      require_ports(PortRange{tunnel->outer.dst_port}, false);
    } else {
      return;  // It is not UDP.
    }
    if (needs_only_headers(rule)) {
      choose(rule);
    } else {
      emit(BPF_RET, 0);
    }
    for (const std::size_t test : std::exchange(tests_, {})) {
      sock_filter& jump = code_[test];
      (BPF_OP(jump.code) == BPF_JGT ? jump.jt : jump.jf) =
          static_cast<std::uint8_t>(code_.size() - test - 1);
    }
  }

  const NetworkLink::Steering& steering_;
  std::vector<sock_filter> code_;
  std::vector<std::size_t> tests_;
};

}  // namespace

bool is_steerable(const FlowTable& flows) {
  return std::all_of(flows.rules().begin(), flows.rules().end(), needs_only_headers) &&
         Program(SocketGroup::frames, flows, {}).code().size() <= BPF_MAXINSNS;
}

bool attach_steering(int socket, SocketGroup group, const FlowTable& flows,
                     const NetworkLink::Steering& steering) {
  // With nothing to choose from, the kernel need not look at the packet.
  const bool single = std::all_of(steering.source_of.begin(), steering.source_of.end(),
                                  [](auto& entry) { return entry.second == 0; });
  std::vector<sock_filter> code{{BPF_RET, 0, 0, 0}};
  if (!single) code = Program(group, flows, steering).code();
  if (code.size() > BPF_MAXINSNS) return false;
  const sock_fprog program{static_cast<std::uint16_t>(code.size()), code.data()};
  return group == SocketGroup::udp
             ? set_option(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program)
             : set_option(socket, SOL_PACKET, PACKET_FANOUT_DATA, program);
}

}  // namespace gpuwire::detail
