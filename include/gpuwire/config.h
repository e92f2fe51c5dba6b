#pragma once

// The configuration as structs. Members are named for their YAML keys, which
// docs/configuration.md describes.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpuwire/export.h"
#include "gpuwire/memory.h"

namespace gpuwire {

/// A value whose default depends on other members. It reads and assigns as a T. Until it is set it
/// reads as T{}, and a stream or a stage then fills in the same default as the YAML reader.
template <class T>
class Defaulted {
 public:
  constexpr Defaulted() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): it stands for a T.
  constexpr Defaulted(T value) : value_(value), is_set_(true) {}

  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr operator T() const { return value_; }
  constexpr bool is_set() const { return is_set_; }

 private:
  T value_{};
  bool is_set_ = false;
};

enum class MemoryAccess { local, rdma_read, rdma_write };

struct MemoryRegionConfig {
  std::string name{};
  MemoryKind kind = MemoryKind::host;
  int affinity = 0;
  std::size_t num_bufs = 0;
  std::size_t buf_size = 0;
  std::vector<MemoryAccess> access{};
};

enum class PollMode { indirect, direct };
enum class Offload { tx_eth_src, tx_checksum };

struct QueueConfig {
  std::string name{};
  int id = 0;
  std::vector<std::string> memory_regions{};
  std::optional<std::uint32_t> batch_size{};  ///< Default: 64; none with PollMode::direct.
  std::optional<int> cpu_core{};              ///< Default: not pinned.
  std::uint64_t timeout_us = 0;
  PollMode poll_mode = PollMode::indirect;
  std::vector<Offload> offloads{};  ///< Sending only.
  double pacing_mbps = 0;           ///< Sending only.
};

struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = first;
};

struct EcpriMatch {
  std::optional<std::uint8_t> msg_type{};
  std::optional<std::uint16_t> pc_id{};  ///< Also holds rtc_id.
};

/// MAC addresses. An empty one matches any.
struct EthernetMatch {
  std::string src{};
  std::string dst{};
};

struct FlexMatch {
  int flex_item_id = 0;
  std::uint32_t val = 0;
  std::uint32_t mask = 0xffffffff;
};

struct FlowMatch {
  std::optional<PortRange> udp_src{};
  std::optional<PortRange> udp_dst{};
  std::string ipv4_src{};
  std::string ipv4_dst{};
  std::optional<std::uint16_t> ipv4_len{};
  std::optional<int> flex_item_id{};
  std::uint32_t val = 0;
  std::uint32_t mask = 0xffffffff;
  std::optional<EcpriMatch> ecpri{};
  std::vector<FlexMatch> flex_items{};  ///< These must all hold too.
  EthernetMatch ethernet{};
};

enum class TunnelType { vxlan, gre, nvgre };

struct TunnelConfig {
  TunnelType type = TunnelType::vxlan;
  std::string outer_eth_src{};
  std::string outer_eth_dst{};
  std::string outer_ipv4_src{};
  std::string outer_ipv4_dst{};
  std::uint32_t vni = 0;
  std::uint16_t outer_udp_src = 0;
  std::uint16_t outer_udp_dst = 4789;
  std::uint16_t gre_protocol = 0x0800;
  std::uint32_t tni = 0;
  std::uint8_t flow_id = 0;
};

enum class ActionType { queue, vlan_pop, vlan_push, tunnel_decap, tunnel_encap };

struct FlowAction {
  ActionType type = ActionType::queue;
  std::optional<int> id{};
  std::vector<int> ids{};
  std::uint16_t vlan_id = 0;
  std::uint8_t pcp = 0;
  std::uint8_t dei = 0;
  std::uint16_t ethertype = 0x8100;
  std::optional<TunnelConfig> tunnel{};
};

struct FlowConfig {
  std::string name{};
  std::uint32_t id = 0;
  FlowMatch match{};
  std::vector<FlowAction> actions{};  ///< YAML's `action` is a list of one.
};

struct FlexItemConfig {
  std::string name{};
  int id = 0;
  std::optional<std::uint16_t> udp_dst_port{};
  std::uint16_t offset = 0;
};

// clang-format off
enum class SampleType {
  int1, int2, int3, int4, int5, int6, int7, int8,
  int9, int10, int11, int12, int13, int14, int15, int16, int24, int32,
  uint1, uint2, uint3, uint4, uint5, uint6, uint7, uint8,
  uint9, uint10, uint11, uint12, uint13, uint14, uint15, uint16, uint32,
  fp16, bf16, fp32, fp64,
  bfp8, bfp9, bfp10, bfp11, bfp12, bfp13, bfp14, bfp15, bfp16,
  mono10packed, mono12packed,
};
// clang-format on
enum class Endianness { host, network };
enum class BitOrder { msb, lsb };

struct DataTypes {
  SampleType input_type = SampleType::int8;
  SampleType output_type = SampleType::fp32;
  Defaulted<Endianness> endianness{};  ///< Default: the protocol's, or else `host`.
  Defaulted<BitOrder> bit_order{};     ///< Default: the protocol's, or else `msb`.
  double scale = 1;
  double offset = 0;
  std::vector<double> levels{};
  bool complex = false;
  bool swap_iq = false;
  bool saturate = false;  ///< Says that values which the output cannot hold are meant to clip.
  bool input_from_header = false;  ///< The YAML says so by leaving input_type out.
  /// No value lies across two 32-bit words. The bits that are left at the end of each are padding.
  bool padded_words = false;

  bool operator==(const DataTypes&) const = default;
};

enum class ByteOrder { big, little };

struct BitField {
  std::uint32_t bit_offset = 0;
  std::uint32_t bit_width = 0;
  ByteOrder byte_order = ByteOrder::big;
  std::optional<std::uint64_t> modulus{};
};

/// The value of an axis. Seconds × 10^12 + picoseconds needs more than 64 bits.
__extension__ using AxisValue = unsigned __int128;

struct Ratio {
  std::uint64_t numerator = 1;
  std::uint64_t denominator = 1;
};

/// In YAML, `times` stands among the keys of the field.
struct AxisField {
  BitField field{};
  std::uint64_t times = 1;
};

struct AxisConfig {
  std::string name{};
  std::vector<AxisField> fields{};
  std::optional<std::uint64_t> item{};  ///< For SPEAD, in place of fields.
  Ratio step{};
  std::optional<AxisValue> base{};
  // The first axis, which is time.
  std::uint32_t per_batch = 0;
  std::optional<AxisValue> modulus{};
  std::optional<Ratio> rate{};
  std::optional<std::int64_t> epoch_ns{};  ///< YAML's `epoch`, in nanoseconds since 1970.
  std::uint64_t max_gap = 1 << 20;
  // The other axes.
  std::uint32_t count = 0;
  std::vector<std::uint64_t> values{};
};

struct Vita49Method {
  std::uint32_t packets_per_batch = 64;
  std::vector<std::uint64_t> stream_ids{};
  std::optional<Ratio> sample_rate{};
  /// Whether UTC seconds include the leap seconds. By default the times of arrival decide.
  std::optional<bool> leap_seconds{};
};

struct VdifMethod {
  std::uint32_t frames_per_batch = 64;
  std::uint32_t frames_per_second = 0;
  std::vector<std::uint64_t> threads{};
};

struct SpeadMethod {
  std::uint32_t heap_bytes = 0;
  std::vector<AxisConfig> axes{};
  std::optional<std::uint64_t> item{};  ///< The id of the samples, if a heap has other arrays too.
};

struct RtpMethod {
  std::uint32_t packets_per_batch = 64;
};

struct Rfc4175Method {
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t line_bytes = 0;
  std::optional<Ratio> frame_rate{};
  bool line_pairs = false;  ///< For 4:2:0, where line_bytes are those of two lines.
};

struct GvspMethod {
  std::uint32_t frame_bytes = 0;
  std::optional<std::uint32_t> height{};
};

struct ByteOffsetMethod {
  std::vector<AxisField> fields{};
  std::uint32_t batch_bytes = 0;
  std::optional<std::uint32_t> slot_bytes{};  ///< Default: batch_bytes.
};

enum class OranDirection { uplink, downlink };

struct OranMethod {
  std::vector<std::uint64_t> eaxc_ids{};
  std::uint32_t resource_blocks = 273;
  std::uint32_t subcarrier_spacing = 30;  ///< In kHz.
  std::uint32_t symbols_per_batch = 14;
  std::optional<OranDirection> direction{};  ///< Default: the first seen.
};

class Decoder;

/// Set one method. With none of the members from `axes` on, it is `seq_batch_number` if there is a
/// batch_number, and otherwise `seq_packets_per_batch`.
struct ReorderMethod {
  BitField sequence_number{};
  std::uint32_t packets_per_batch = 0;
  std::optional<BitField> batch_number{};
  std::vector<AxisConfig> axes{};
  /// Reads the values of `axes`, which then have no fields. See gpuwire/decoder.h.
  std::shared_ptr<const Decoder> decoder{};
  std::optional<Vita49Method> vita49{};
  std::optional<VdifMethod> vdif{};
  std::optional<SpeadMethod> spead{};
  std::optional<RtpMethod> rtp{};
  std::optional<Rfc4175Method> rfc4175{};
  std::optional<GvspMethod> gvsp{};
  std::optional<ByteOffsetMethod> byte_offset{};
  std::optional<OranMethod> oran{};
};

/// A header field that has the same value in every packet. In YAML, `value` stands among the keys
/// of the field.
struct ConstantField {
  BitField field{};
  std::uint64_t value = 0;
};

/// What only a Sender needs to know of a stream. docs/sending.md describes each key.
struct SendConfig {
  std::vector<std::string> to{};       ///< Default: the address on which the config receives.
  std::string split_by{};              ///< The axis that chooses among several destinations.
  std::string from{};                  ///< The address to send from.
  std::string interface{};             ///< The NIC, as InterfaceConfig::address names one.
  std::vector<std::string> eth_dst{};  ///< On a raw interface, the MAC address of each of `to`.
  std::optional<std::uint8_t> ttl{};
  std::uint8_t dscp = 0;
  std::optional<double> rate_gbps{};           ///< Default: the stream's own rate. 0 is unpaced.
  std::uint32_t burst_bytes = 65536;           ///< The most that a paced sender sends back to back.
  std::optional<std::uint32_t> packet_size{};  ///< Where a slot is cut into several packets.
  std::optional<int> cpu_core{};               ///< Of the first destination. The others follow.
  double gain = 1;
  std::optional<SampleType> type{};   ///< On the wire, where `data_types` has no `input_type`.
  bool complex = false;               ///< Whether the samples of `type` are pairs.
  std::optional<std::uint32_t> id{};  ///< A stream id, station, SSRC or SPEAD sender's number.
  std::uint32_t channels = 1;
  std::uint8_t payload_type = 96;
  std::optional<double> sample_rate{};
  std::optional<double> indices_per_second{};
  std::optional<double> frequency{};
  std::optional<double> bandwidth{};
  std::optional<std::uint32_t> pixel_format{};
  std::string sampling{};
  std::vector<ConstantField> fields{};
};

/// Faults that a sender adds on purpose, to test a receiver. One seed gives one sequence of them.
struct Impairment {
  double loss = 0;            ///< The chance that a packet is left out.
  double duplicate = 0;       ///< The chance that it is sent twice.
  std::uint32_t shuffle = 0;  ///< Each group of this many packets is permuted.
  std::uint64_t seed = 0;
};

enum class ReorderType { automatic, cpu, gpu };
enum class MissingAction { passthrough, drop };
enum class ReorderEngine { sw, hw };
enum class OffsetBase { frame, udp_payload };

struct ReorderConfig {
  std::string name{};
  std::vector<std::uint32_t> flow_ids{};
  ReorderType reorder_type = ReorderType::automatic;
  std::string memory_region{};
  std::uint32_t payload_byte_offset = 0;
  std::optional<std::uint32_t> packet_size{};
  ReorderMethod method{};
  std::optional<DataTypes> data_types{};
  MissingAction missing_action = MissingAction::passthrough;
  ReorderEngine reorder_engine = ReorderEngine::sw;
  bool cyclic_sequence = false;
  OffsetBase offset_base = OffsetBase::frame;
  std::uint32_t open_batches = 0;  ///< 0 chooses by the method.
  std::uint32_t trailer_bytes = 0;
  std::vector<std::string> order{};
  std::uint32_t keep_header_bytes = 0;
  std::optional<int> cpu_core{};
  /// Interfaces besides the stage's own, whose flows with the ids in `flow_ids` feed it too.
  std::vector<std::string> other_interfaces{};
  SendConfig send{};
  /// The samples of each source that a batch repeats from before it. See Batch::overlapped().
  std::uint32_t overlap = 0;
  std::string publish{};  ///< The name under which a Reader in any process finds the batches.
  double history = 0;     ///< The seconds of past batches that are kept for a Reader.
  std::uint32_t history_batches = 0;  ///< The same, for a stream whose rate the config lacks.
  std::uint32_t monitors = 2;         ///< How many monitors may be attached at once.
  double reader_timeout = 5;          ///< The seconds for which a reader may hold the stream up.
};

struct RxConfig {
  Defaulted<bool> flow_isolation{};  ///< Default: true if the interface has flows or a stage.
  bool hardware_timestamps = false;
  std::uint32_t dynamic_flow_capacity = 0;
  std::vector<QueueConfig> queues{};
  std::vector<FlexItemConfig> flex_items{};
  std::vector<FlowConfig> flows{};
  std::vector<ReorderConfig> reorder_configs{};
};

struct TxConfig {
  bool accurate_send = false;
  std::vector<QueueConfig> queues{};
  std::vector<FlowConfig> flows{};
};

enum class SocketMode { server, client };
enum class ReplyTo { first, last };

struct SocketConfig {
  SocketMode mode = SocketMode::server;
  std::string local_addr{};   ///< The reader folds local_ip and local_port into this.
  std::string remote_addr{};  ///< Likewise remote_ip and remote_port.
  std::optional<std::uint32_t> max_payload_size{};
  ReplyTo reply_to = ReplyTo::first;
  bool gso = true;
  bool gro = true;
  std::optional<std::uint32_t> message_size{};  ///< Cuts what TCP receives into packets this long.
};

enum class RoceTransport { rc, uc };

struct RoceConfig {
  RoceTransport transport_mode = RoceTransport::rc;
  std::uint32_t rx_depth = 0;  ///< Receive buffers kept posted; 0 follows the region's size.
};

struct InterfaceConfig {
  std::string name{};
  std::string address{};
  std::optional<SocketConfig> socket_config{};
  std::optional<RoceConfig> roce_config{};
  RxConfig rx{};
  TxConfig tx{};
};

enum class StreamType { raw, socket };
enum class Engine { automatic, dpdk, ibverbs, socket, af_xdp, af_packet };
enum class Loopback { none, sw, hw };
enum class LogLevel { trace, debug, info, warn, error, critical, off };

namespace detail {
struct ConfigOrigin;
}

struct Config {
  /// Set by the reader, so that later errors can name a file and a line.
  std::shared_ptr<const detail::ConfigOrigin> origin{};
  int version = 1;
  StreamType stream_type = StreamType::raw;
  Engine engine = Engine::automatic;
  Loopback loopback = Loopback::none;
  std::optional<int> master_core{};
  bool debug = false;
  LogLevel log_level = LogLevel::info;
  std::uint32_t tx_meta_buffers = 256;
  std::uint32_t rx_meta_buffers = 256;
  std::vector<MemoryRegionConfig> memory_regions{};
  std::vector<InterfaceConfig> interfaces{};
};

/// Reads and validates a YAML file, after applying overrides of the form "KEY.PATH=VALUE".
/// Throws an Error of layer config that lists every problem.
GPUWIRE_API Config load_config(const std::string& path,
                               const std::vector<std::string>& overrides = {});

/// The same for YAML text.
GPUWIRE_API Config parse_config(std::string_view yaml,
                                const std::vector<std::string>& overrides = {});

/// Validates structs filled in code, touching no hardware. Returns the warnings.
GPUWIRE_API std::vector<std::string> validate(const Config& config);

}  // namespace gpuwire
