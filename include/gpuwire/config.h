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
  /// Whether a value has been given.
  constexpr bool is_set() const { return is_set_; }

 private:
  T value_{};
  bool is_set_ = false;
};

/// What may be done with a region. The RDMA values are for RoCE peers, after Stream::expose().
enum class MemoryAccess { local, rdma_read, rdma_write };

/// A named pool of equal buffers. Queues and stages that use one region each get an equal share. A
/// share that is too small to work is enlarged, with a warning: to three bursts, or to
/// `open_batches` + 2.
struct MemoryRegionConfig {
  std::string name{};  ///< How queues and stages refer to it.
  /// Without reserved huge pages, `huge` warns and uses ordinary ones. A GPU stage pins the host
  /// regions that it uses.
  MemoryKind kind = MemoryKind::host;
  int affinity = 0;          ///< The GPU for pinned and device memory, and otherwise the NUMA node.
  std::size_t num_bufs = 0;  ///< The number of buffers.
  std::size_t buf_size = 0;  ///< The bytes of a buffer, which holds one packet or one batch.
  std::vector<MemoryAccess> access{};  ///< What RoCE peers may do.
};

/// Who polls a queue: a worker thread, or with `direct` the thread that calls it. A direct queue
/// receives up to 256 packets in a call and sends one at a time. It has no `batch_size`,
/// `cpu_core`, `timeout_us` or reorder stage, and gets a worker after all if other queues depend on
/// its engine.
enum class PollMode { indirect, direct };
/// What a send queue fills in: the source MAC address, or the checksums of IPv4, UDP and VXLAN.
enum class Offload { tx_eth_src, tx_checksum };

/// A receive or send queue of an interface.
struct QueueConfig {
  std::string name{};  ///< A label for messages.
  int id = 0;          ///< The number that flows and the API use.
  /// Up to four regions. A packet fills one buffer of each in turn, and a reorder stage keeps whole
  /// packets in the last. A RoCE queue that names none gets the first region whose name says `rx`
  /// or `tx`, and then `server` or `client`.
  std::vector<std::string> memory_regions{};
  std::optional<std::uint32_t> batch_size{};  ///< The packets in a burst. The default is 64.
  /// The core of the queue's worker. By default the worker is not pinned.
  std::optional<int> cpu_core{};
  /// A partial burst or batch is delivered this long after its first packet. 0 waits until it is
  /// full.
  std::uint64_t timeout_us = 0;
  PollMode poll_mode = PollMode::indirect;
  std::vector<Offload> offloads{};  ///< For sending: the header fields to fill in.
  /// For sending: a cap on the average rate in frame bytes, where a datagram counts 42 more than
  /// its payload. 0 is no cap.
  double pacing_mbps = 0;
};

/// UDP ports from `first` to `last`, inclusive.
struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = first;
};

/// Tests of an eCPRI header. An empty member matches any value.
struct EcpriMatch {
  std::optional<std::uint8_t> msg_type{};
  std::optional<std::uint16_t> pc_id{};  ///< Also holds rtc_id.
};

/// MAC addresses. An empty one matches any.
struct EthernetMatch {
  std::string src{};
  std::string dst{};
};

/// Holds if the flex item of that id, under `mask`, equals `val`.
struct FlexMatch {
  int flex_item_id = 0;
  std::uint32_t val = 0;
  std::uint32_t mask = 0xffffffff;
};

/// The tests that a packet must all pass. An empty member tests nothing.
struct FlowMatch {
  std::optional<PortRange> udp_src{};
  std::optional<PortRange> udp_dst{};
  std::string ipv4_src{};
  std::string ipv4_dst{};
  std::optional<std::uint16_t> ipv4_len{};  ///< The IPv4 total length.
  std::optional<int> flex_item_id{};        ///< With `val` and `mask`, as in FlexMatch.
  std::uint32_t val = 0;
  std::uint32_t mask = 0xffffffff;
  std::optional<EcpriMatch> ecpri{};
  std::vector<FlexMatch> flex_items{};  ///< Further tests of flex items.
  EthernetMatch ethernet{};
};

/// The kind of a tunnel. A UDP socket can use only `vxlan`.
enum class TunnelType { vxlan, gre, nvgre };

/// A tunnel's outer headers. In receiving, an address that is empty or zeros matches any.
struct TunnelConfig {
  TunnelType type = TunnelType::vxlan;
  std::string outer_eth_src{};
  std::string outer_eth_dst{};
  std::string outer_ipv4_src{};
  std::string outer_ipv4_dst{};
  std::uint32_t vni = 0;  ///< VXLAN's network identifier.
  /// For VXLAN. 0 sends a hash of the inner flow. Receiving ignores it.
  std::uint16_t outer_udp_src = 0;
  std::uint16_t outer_udp_dst = 4789;
  /// Only 0x6558 carries the inner MAC addresses. With any other, the inner frame arrives with the
  /// outer ones.
  std::uint16_t gre_protocol = 0x0800;
  std::uint32_t tni = 0;     ///< NVGRE's tenant network identifier.
  std::uint8_t flow_id = 0;  ///< NVGRE's flow id. Receiving ignores it.
};

/// What a flow does with a packet.
enum class ActionType { queue, vlan_pop, vlan_push, tunnel_decap, tunnel_encap };

/// One step of a flow. Only the members that belong to its `type` count.
struct FlowAction {
  ActionType type = ActionType::queue;
  std::optional<int> id{};  ///< The queue that gets the packets.
  /// Several queues in place of `id`. RSS chooses among them: the Toeplitz hash of the IPv4
  /// addresses and ports, with the usual key, indexes a table of 128 entries.
  std::vector<int> ids{};
  std::uint16_t vlan_id = 0;  ///< With the next three, the tag that `vlan_push` adds.
  std::uint8_t pcp = 0;
  std::uint8_t dei = 0;
  std::uint16_t ethertype = 0x8100;
  std::optional<TunnelConfig> tunnel{};
};

/// A rule that matches packets and acts on them. The first flow that matches wins.
struct FlowConfig {
  std::string name{};
  std::uint32_t id = 0;  ///< The tag on its packets, which Burst::flow_id() gives.
  FlowMatch match{};
  std::vector<FlowAction> actions{};  ///< YAML's `action` is a list of one.
};

/// Names the big-endian 32-bit word at `offset` in the UDP payload, for flows to test.
struct FlexItemConfig {
  std::string name{};
  int id = 0;
  /// If set, only packets to this port have the word.
  std::optional<std::uint16_t> udp_dst_port{};
  std::uint16_t offset = 0;
};

// clang-format off
/// The type of a value. Integers are packed with no gaps. `bfp` is O-RAN's block of an exponent
/// byte and 24 values, and `mono..packed` is GigE Vision's two pixels in three bytes.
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
/// The order of the bytes of a sample: the host's own, or the most significant first.
enum class Endianness { host, network };
/// Which end of a byte holds the first of its packed values.
enum class BitOrder { msb, lsb };

/// How a stage converts samples. The output is (value − offset) × scale, computed in fp64 and
/// rounded once, to nearest even. fp16 overflows to infinity, and integers saturate.
struct DataTypes {
  SampleType input_type = SampleType::int8;   ///< On the wire.
  SampleType output_type = SampleType::fp32;  ///< In a batch, in the host's byte order.
  Defaulted<Endianness> endianness{};         ///< Default: the protocol's, or else `host`.
  Defaulted<BitOrder> bit_order{};            ///< Default: the protocol's, or else `msb`.
  double scale = 1;  ///< Its magnitude is from 2^-60 to 2^60. A power of two is fastest.
  double offset = 0;
  /// For up to 4 bits: the value of each code, from all zeros to all ones.
  std::vector<double> levels{};
  bool complex = false;   ///< Each pair of values is one complex sample.
  bool swap_iq = false;   ///< Q comes before I on the wire.
  bool saturate = false;  ///< Says that values which the output cannot hold are meant to clip.
  /// Takes the input type from the stream itself. The YAML says so by leaving `input_type` out.
  bool input_from_header = false;
  /// No value lies across two 32-bit words. The bits that are left at the end of each are padding.
  bool padded_words = false;

  bool operator==(const DataTypes&) const = default;
};

/// How a header field's bits are counted. With `big`, from each byte's most significant bit. With
/// `little`, from its least significant, and the field's low bits come first.
enum class ByteOrder { big, little };

/// An unsigned field of a packet's header.
struct BitField {
  std::uint32_t bit_offset = 0;  ///< From where the stage's `offset_base` says.
  std::uint32_t bit_width = 0;   ///< From 1 to 64.
  ByteOrder byte_order = ByteOrder::big;
  std::optional<std::uint64_t> modulus{};  ///< Where the field wraps, if not at 2^width.
};

/// The value of an axis. Seconds × 10^12 + picoseconds needs more than 64 bits.
__extension__ using AxisValue = unsigned __int128;

/// An exact fraction, such as 60000/1001.
struct Ratio {
  std::uint64_t numerator = 1;
  std::uint64_t denominator = 1;
};

/// A header field, and the factor by which it counts towards an axis's value. In YAML, `times`
/// stands among the keys of the field.
struct AxisField {
  BitField field{};
  std::uint64_t times = 1;
};

/// One dimension of a batch. A packet's index on it is (value − base) ÷ step. The first axis is
/// time, which has no end and rounds to the nearest index.
struct AxisConfig {
  std::string name{};
  std::vector<AxisField> fields{};      ///< Their weighted sum is the value.
  std::optional<std::uint64_t> item{};  ///< For SPEAD, in place of fields.
  Ratio step{};                         ///< How much the value rises for one index.
  /// The value at index 0. The default is 0, or for time the first packet's value modulo `step`.
  std::optional<AxisValue> base{};
  // The first axis, which is time.
  std::uint32_t per_batch = 0;  ///< The time indices in a batch.
  /// Where the value wraps. By default one field wraps at its width, and several never do.
  std::optional<AxisValue> modulus{};
  std::optional<Ratio> rate{};  ///< How much the value rises in a second.
  /// The time at which the value was 0, in nanoseconds since 1970. In YAML it is `epoch`.
  std::optional<std::int64_t> epoch_ns{};
  /// The longest jump, in indices, that counts as loss. A longer one begins a segment.
  std::uint64_t max_gap = 1 << 20;
  // The other axes.
  std::uint32_t count = 0;              ///< The length of the axis.
  std::vector<std::uint64_t> values{};  ///< Or its values, in the order wanted.
};

/// VITA 49 and DIFI. docs/instruments.md describes each protocol.
struct Vita49Method {
  std::uint32_t packets_per_batch = 64;
  std::vector<std::uint64_t> stream_ids{};  ///< The sources. Empty takes the first seen.
  std::optional<Ratio> sample_rate{};       ///< By default from context packets or timestamps.
  /// Whether UTC seconds include the leap seconds. By default the times of arrival decide.
  std::optional<bool> leap_seconds{};
};

/// VDIF frames, with or without VTP's serial number.
struct VdifMethod {
  std::uint32_t frames_per_batch = 64;
  std::uint32_t frames_per_second = 0;
  std::vector<std::uint64_t> threads{};  ///< The sources. Empty takes the first seen.
};

/// SPEAD heaps, one in each slot.
struct SpeadMethod {
  std::uint32_t heap_bytes = 0;         ///< The bytes of samples in a heap.
  std::vector<AxisConfig> axes{};       ///< Each names an immediate `item`. Time is first.
  std::optional<std::uint64_t> item{};  ///< The id of the samples, if a heap has other arrays too.
};

/// RTP packets, placed by their sequence numbers.
struct RtpMethod {
  std::uint32_t packets_per_batch = 64;
};

/// Uncompressed video as in ST 2110-20. A batch is a frame, and a slot is a line.
struct Rfc4175Method {
  std::uint32_t width = 0;
  std::uint32_t height = 0;  ///< Of the whole frame, even if it is interlaced.
  std::uint32_t line_bytes = 0;
  std::optional<Ratio> frame_rate{};  ///< If set, batch ids follow the RTP timestamp.
  bool line_pairs = false;            ///< For 4:2:0, where line_bytes are those of two lines.
};

/// GigE Vision. A batch is one block.
struct GvspMethod {
  std::uint32_t frame_bytes = 0;          ///< The camera's PayloadSize, without any chunks.
  std::optional<std::uint32_t> height{};  ///< If set, a batch has an axis of rows.
};

/// Packets whose header says where in one run of bytes their samples start.
struct ByteOffsetMethod {
  std::vector<AxisField> fields{};  ///< Their weighted sum is that offset.
  std::uint32_t batch_bytes = 0;
  std::optional<std::uint32_t> slot_bytes{};  ///< Default: batch_bytes.
};

/// Which of a fronthaul link's two streams to take.
enum class OranDirection { uplink, downlink };

/// O-RAN's user plane. A slot is one resource block of one symbol.
struct OranMethod {
  std::vector<std::uint64_t> eaxc_ids{};  ///< The sources. Empty takes the first seen.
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
  std::optional<std::uint8_t> ttl{};   ///< For the IP header. Multicast has 1 by default.
  std::uint8_t dscp = 0;
  std::optional<double> rate_gbps{};           ///< Default: the stream's own rate. 0 is unpaced.
  std::uint32_t burst_bytes = 65536;           ///< The most that a paced sender sends back to back.
  std::optional<std::uint32_t> packet_size{};  ///< Where a slot is cut into several packets.
  std::optional<int> cpu_core{};               ///< Of the first destination. The others follow.
  double gain = 1;                             ///< Multiplies each value before it is rounded.
  std::optional<SampleType> type{};     ///< On the wire, where `data_types` has no `input_type`.
  bool complex = false;                 ///< Whether the samples of `type` are pairs.
  std::optional<std::uint32_t> id{};    ///< A stream id, station, SSRC or SPEAD sender's number.
  std::uint32_t channels = 1;           ///< They alternate within a slot.
  std::uint8_t payload_type = 96;       ///< For RTP.
  std::optional<double> sample_rate{};  ///< In Hz, where the method's keys lack a rate.
  std::optional<double> indices_per_second{};   ///< Or the rate of the time axis.
  std::optional<double> frequency{};            ///< For VITA 49's context packets, in Hz.
  std::optional<double> bandwidth{};            ///< For those packets too, in Hz.
  std::optional<std::uint32_t> pixel_format{};  ///< GenICam's code. The default is grey.
  std::string sampling{};  ///< For an SDP file. By default the size of a pixel suggests it.
  /// Constant header fields, counted from the UDP payload. One that lies among the samples replaces
  /// them there.
  std::vector<ConstantField> fields{};
};

/// Faults that a sender adds on purpose, to test a receiver. One seed gives one sequence of them.
struct Impairment {
  double loss = 0;            ///< The chance that a packet is left out.
  double duplicate = 0;       ///< The chance that it is sent twice.
  std::uint32_t shuffle = 0;  ///< Each group of this many packets is permuted.
  std::uint64_t seed = 0;
};

/// Where a stage runs. `automatic` is the GPU if the packets are in device memory, or the batches
/// in device or pinned memory.
enum class ReorderType { automatic, cpu, gpu };
/// Whether an incomplete batch is delivered or withheld.
enum class MissingAction { passthrough, drop };
/// With `hw`, a NIC receives samples straight into their slots where it can. This is direct
/// placement, which docs/reorder.md describes.
enum class ReorderEngine { sw, hw };
/// Where a stage's offsets count from. A source that has no Ethernet header counts its UDP payload
/// as starting at byte 42 of the frame.
enum class OffsetBase { frame, udp_payload };

/// A reorder stage, which turns packets into ordered batches. docs/reorder.md describes it.
struct ReorderConfig {
  std::string name{};
  std::vector<std::uint32_t> flow_ids{};  ///< The flows that feed it.
  ReorderType reorder_type = ReorderType::automatic;
  std::string memory_region{};  ///< The output. One buffer holds one batch.
  /// Where the samples start. A protocol knows that by itself.
  std::uint32_t payload_byte_offset = 0;
  /// The bytes of samples in a packet. By default it is the size that the first packets agree on.
  std::optional<std::uint32_t> packet_size{};
  ReorderMethod method{};
  std::optional<DataTypes> data_types{};  ///< Without it, bytes are copied.
  MissingAction missing_action = MissingAction::passthrough;
  ReorderEngine reorder_engine = ReorderEngine::sw;
  /// The counter wraps at the output's `num_bufs` × the packets in a batch.
  bool cyclic_sequence = false;
  OffsetBase offset_base = OffsetBase::frame;
  /// How many batches are being filled at once. 0 takes 2; or, if the region has room, 8 for `rtp`,
  /// several axes or two legs of video.
  std::uint32_t open_batches = 0;
  std::uint32_t trailer_bytes = 0;      ///< Bytes at a packet's end that are not samples.
  std::vector<std::string> order{};     ///< The axes' names, as a batch is to be laid out.
  std::uint32_t keep_header_bytes = 0;  ///< See Batch::headers().
  /// The core of the stage's own thread. Without it, a CPU stage with one queue runs on that
  /// queue's worker, unless it reads an engine's buffers in place.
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

/// The receiving side of an interface.
struct RxConfig {
  /// Whether packets that match no flow are turned away, rather than led to the first queue. The
  /// default is true if the interface has flows or a stage.
  Defaulted<bool> flow_isolation{};
  /// Asks the NIC to stamp packets. Through the kernel, that needs CAP_NET_ADMIN. If the NIC
  /// cannot, the kernel or the worker does.
  bool hardware_timestamps = false;
  std::uint32_t dynamic_flow_capacity = 0;  ///< Accepted from DAQIRI's configs, and unused.
  std::vector<QueueConfig> queues{};
  std::vector<FlexItemConfig> flex_items{};
  std::vector<FlowConfig> flows{};
  std::vector<ReorderConfig> reorder_configs{};
};

/// The sending side of an interface.
struct TxConfig {
  bool accurate_send = false;  ///< Holds each packet until its TxBurst::set_time().
  std::vector<QueueConfig> queues{};
  std::vector<FlowConfig> flows{};  ///< Each adds tags or tunnel headers, innermost first.
};

/// A server sends to a peer that has called it, and a client to `remote_addr`.
enum class SocketMode { server, client };
/// Which peer a server sends to: its first client until that has gone, or whoever sent last.
enum class ReplyTo { first, last };

/// The addresses and options of a UDP, TCP or RoCE interface.
struct SocketConfig {
  SocketMode mode = SocketMode::server;
  /// Such as "udp://0.0.0.0:5000". The YAML's `local_ip` and `local_port` are folded into it.
  std::string local_addr{};
  /// The peer, in the same form. A UDP server that has one accepts datagrams only from there, and
  /// names that source when it joins a multicast group.
  std::string remote_addr{};
  /// Longer datagrams are dropped as `oversize`.
  std::optional<std::uint32_t> max_payload_size{};
  ReplyTo reply_to = ReplyTo::first;
  bool gso = true;                              ///< The kernel takes many datagrams in one call.
  bool gro = true;                              ///< The kernel gives many datagrams as one train.
  std::optional<std::uint32_t> message_size{};  ///< Cuts what TCP receives into packets this long.
};

/// A reliable or an unreliable connection. Both ends must have the same.
enum class RoceTransport { rc, uc };

/// The options of a RoCE interface.
struct RoceConfig {
  RoceTransport transport_mode = RoceTransport::rc;
  /// The receive buffers that are kept posted, up to 4096. 0 takes half of the region's, but no
  /// more than 512 buffers or 128 MiB.
  std::uint32_t rx_depth = 0;
};

/// One attachment to the network: a port of a NIC, or a socket.
struct InterfaceConfig {
  std::string name{};
  std::string address{};  ///< A PCIe address, a network interface, an IP address, or "loopback".
  std::optional<SocketConfig> socket_config{};
  std::optional<RoceConfig> roce_config{};
  RxConfig rx{};
  TxConfig tx{};
};

/// Whether packets are Ethernet frames, or what a socket carries.
enum class StreamType { raw, socket };
/// What moves the packets. docs/engines.md describes each.
enum class Engine { automatic, dpdk, ibverbs, socket, af_xdp, af_packet };
/// With `sw`, packets stay inside the process. With `hw`, an mlx5 port sends to itself.
enum class Loopback { none, sw, hw };
/// How much the command prints. The library never prints.
enum class LogLevel { trace, debug, info, warn, error, critical, off };

namespace detail {
/// A whole data path. It is a plain value, which a Stream or a Sender copies.
struct ConfigOrigin;
}  // namespace detail

struct Config {
  /// Set by the reader, so that later errors can name a file and a line.
  std::shared_ptr<const detail::ConfigOrigin> origin{};
  int version = 1;
  StreamType stream_type = StreamType::raw;
  Engine engine = Engine::automatic;
  Loopback loopback = Loopback::none;
  std::optional<int> master_core{};  ///< The core that set-up runs on.
  bool debug = false;                ///< Stands for LogLevel::debug.
  LogLevel log_level = LogLevel::info;
  std::uint32_t tx_meta_buffers = 256;  ///< The most bursts in flight on a send queue.
  std::uint32_t rx_meta_buffers = 256;  ///< The most bursts in flight on a receive queue.
  std::vector<MemoryRegionConfig> memory_regions{};
  std::vector<InterfaceConfig> interfaces{};
};

/// Reads and validates a YAML file, after applying overrides of the form "KEY.PATH=VALUE".
/// Throws an Error of layer config that lists every problem.
GPUWIRE_API Config load_config(const std::string& path,
                               const std::vector<std::string>& overrides = {});

/// Reads and validates YAML text, as load_config() does a file.
GPUWIRE_API Config parse_config(std::string_view yaml,
                                const std::vector<std::string>& overrides = {});

/// Validates structs filled in code, touching no hardware. Returns the warnings.
GPUWIRE_API std::vector<std::string> validate(const Config& config);

}  // namespace gpuwire
