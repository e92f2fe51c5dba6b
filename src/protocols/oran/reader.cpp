#include "protocols/oran/oran.h"

#include <cstring>
#include <tuple>

#include "protocols/cell_lookup.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kOranInvalid{
    &ReorderCounters::malformed,
    "were malformed: each must be one whole eCPRI message, of at most {0} bytes"};
constexpr RejectReason kOranSections{
    &ReorderCounters::malformed,
    "were malformed: their sections do not hold resource blocks of {0} bytes. Check input_type"};
constexpr RejectReason kOranPastBlocks{
    &ReorderCounters::malformed,
    "were malformed: they reach to {0} resource blocks, and resource_blocks is {1}"};
constexpr RejectReason kOranTime{&ReorderCounters::malformed,
                                 "were malformed: they have slot ids such as {0}, or subframe or "
                                 "symbol ids that are out of range. Check subcarrier_spacing"};
constexpr RejectReason kOranOtherDirection{
    &ReorderCounters::outside,
    "were outside: they go in the other direction. Choose one with direction", true};
constexpr RejectReason kOranOtherId{
    &ReorderCounters::outside,
    "were outside: only the first eAxC id seen is taken, {1:#x}, and they have ids such as {0:#x}. "
    "List those wanted in eaxc_ids"};
constexpr RejectReason kOranUnlisted{
    &ReorderCounters::outside,
    "were outside: they have eAxC ids such as {0:#x}, which eaxc_ids lacks", true};

/// A slot is one resource block, since a sender may leave any of them out. Those that it left out
/// while its sequence ids were unbroken are idle.
class OranProtocol final : public Protocol {
 public:
  explicit OranProtocol(const Context& context)
      : Protocol(context),
        method_(*context.config.method.oran),
        type_(format_.types->input_type),
        block_bytes_(format_.slot_bytes),
        slots_per_subframe_(method_.subcarrier_spacing / 15),
        modulus_(256 * kOranSubframes * slots_per_subframe_ * kOranSymbols),
        from_udp_payload_(counts_from_udp_payload(context.config)),
        direction_(method_.direction),
        ids_(method_.eaxc_ids),
        antennas_(format_.grid.cells / method_.resource_blocks),
        is_sent_(format_.grid.cells) {
    lanes_.reserve(RunFields::kLongestPeriod);
    format_.time.base = 0;
    format_.time.modulus = modulus_;
    format_.indices_per_second = 1000.0 * slots_per_subframe_ * kOranSymbols;
    const auto block_axis = std::ranges::find(format_.axes, "block", &BatchAxis::name);
    const bool blocks_come_first = std::ranges::find(block_axis, format_.axes.end(), "eaxc",
                                                     &BatchAxis::name) != format_.axes.end();
    block_stride_ = blocks_come_first ? static_cast<std::uint32_t>(antennas_.size()) : 1;
    antenna_stride_ = blocks_come_first ? 1 : method_.resource_blocks;
  }

  /// A section's header may be anywhere.
  std::uint32_t header_bytes() const override { return kMostFrameBytes; }
  std::uint32_t usual_header_bytes() const override { return 36; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) { read_one(datagram); });
  }

 private:
  static constexpr std::uint32_t kMostFrameBytes = 9728;

  struct Antenna {
    std::optional<std::uint32_t> time;  ///< Its latest symbol.
    std::uint32_t next_sequence = 0;
    std::size_t input = 0;
    bool is_unbroken = false;  ///< No packet has been lost since the symbol before that.
    // Of the run in hand.
    std::uint32_t packets_in_round = 0;
    std::uint32_t blocks_in_round = 0;
  };

  /// A packet of one section, as a lane of a run.
  struct Lane {
    std::uint32_t antenna;
    std::uint32_t sequence;
    OranSection section;
  };

  /// Where its eCPRI header is.
  std::uint32_t start_of(const Datagram& datagram) const {
    if (datagram.first_offset != 0 || from_udp_payload_) return 0;
    const Layers layers = parse_ethernet(datagram.header, datagram.size);
    return std::min(layers.is_ip() ? layers.payload : layers.network, datagram.size);
  }

  void read_one(const Datagram& datagram) {
    if (datagram.size > kMostFrameBytes) return reject(kOranInvalid, kMostFrameBytes);
    const std::uint32_t start = start_of(datagram);
    const std::byte* const at = datagram.header + start;
    const OranHeader header = parse_oran(at, datagram.size - start);
    if (!header.is_valid) return reject(kOranInvalid, kMostFrameBytes);
    if (!header.has_samples) return reject(kControlPacket);
    if (!direction_) direction_ = header.direction;
    if (header.direction != direction_) return reject(kOranOtherDirection);
    const std::uint32_t antenna = ids_.find(header.eaxc_id);
    if (antenna == kNoIndex)
      return reject(ids_.is_listed() ? kOranUnlisted : kOranOtherId, header.eaxc_id, ids_.first());
    if (!check_sections(at, header)) return;
    if (const std::tuple layout(start, datagram.first_offset, has_compression_headers_);
        layout != layout_) {
      layout_ = layout;
      describe_runs(start, datagram.first_offset);
    }

    Antenna& own = antennas_[antenna];
    // Another queue may be a whole lap of the sequence ids ahead.
    const bool is_next = own.next_sequence == header.sequence && own.input == input_;
    own.next_sequence = (header.sequence + 1) % 256;
    own.input = input_;
    own.is_unbroken = own.is_unbroken && is_next;
    const std::uint32_t time =
        ((header.frame * kOranSubframes + header.subframe) * slots_per_subframe_ + header.slot) *
            kOranSymbols +
        header.symbol;
    bool continues = false;
    for_each_oran_section(
        at, header, type_, has_compression_headers_, [&](const OranSection& section) {
          const std::uint32_t own_time = time + section.symbols_on;
          if (own.time != own_time) go_to_symbol(datagram, antenna, own_time, is_next);
          Arrival& first = add(datagram, start + section.samples_offset, block_bytes_);
          first.time_low = own_time;
          first.cell = cell_of(antenna, section.first_block);
          first.continues = std::exchange(continues, true);
          repeat_last(section.blocks, section.block_step * block_stride_);
          note_sent(antenna, section);
        });
  }

  void note_sent(std::uint32_t antenna, const OranSection& section) {
    std::uint8_t* const is_sent =
        &is_sent_[antenna * method_.resource_blocks + section.first_block];
    if (section.block_step == 1) std::fill_n(is_sent, section.blocks, 1);
    for (std::size_t i = 0; section.block_step != 1 && i < section.blocks; ++i)
      is_sent[i * section.block_step] = 1;
  }

  /// Each section of each antenna is a lane.
  [[gnu::noinline]] void describe_runs(std::uint32_t start, std::uint32_t first_offset) {
    constexpr std::uint32_t kEtherTypeAt = 12;
    const std::uint32_t at = start + first_offset;
    const std::uint32_t end = at + OranHeader::kBytes + (has_compression_headers_ ? 6 : 4);
    const std::uint32_t first = start == 0 ? at : kEtherTypeAt;
    set_run_fields(RunFields(first, end, RunFields::kLongestPeriod)
                       .constant_bytes(first, std::min(at, first + 6))
                       .constant_bytes(at, at + 6)
                       .wrapping({8 * (at + 6), 8})
                       .constant_bytes(at + 7, at + 9)
                       .rising_digits({{{{8 * (at + 9), 8}, 256},
                                        {{8 * (at + 10), 4}, kOranSubframes},
                                        {{8 * (at + 10) + 4, 6}, slots_per_subframe_},
                                        {{8 * (at + 11) + 2, 6}, kOranSymbols}}})
                       .constant_bytes(at + OranHeader::kBytes, end));
  }

  Lane lane_of(const Datagram& datagram) {
    const std::byte* const at = datagram.header + std::get<0>(layout_);
    const OranHeader header = parse_oran(at, datagram.size - std::get<0>(layout_));
    Lane lane{ids_.find(header.eaxc_id), header.sequence, {}};
    for_each_oran_section(at, header, type_, has_compression_headers_,
                          [&](const OranSection& section) { lane.section = section; });
    return lane;
  }

  /// Only if nothing in the run is idle: its antennas send all of every symbol, with unbroken
  /// sequence ids.
  bool may_skip(const ArrivalRun& run, const Rounds& rounds) override {
    if (run.time_step != 1) return false;
    lanes_.clear();
    for (const Datagram& datagram : rounds.second) {
      const Lane& lane = lanes_.emplace_back(lane_of(datagram));
      antennas_[lane.antenna].packets_in_round = antennas_[lane.antenna].blocks_in_round = 0;
    }
    for (const Lane& lane : lanes_) {
      ++antennas_[lane.antenna].packets_in_round;
      antennas_[lane.antenna].blocks_in_round += lane.section.blocks;
    }
    const std::uint32_t sequence_step =
        (lanes_[0].sequence - lane_of(rounds.first[0]).sequence) % 256;
    return std::ranges::all_of(lanes_, [&](const Lane& lane) {
      const Antenna& own = antennas_[lane.antenna];
      return own.is_unbroken && own.packets_in_round == sequence_step &&
             own.blocks_in_round == method_.resource_blocks && lane.section.symbols_on == 0;
    });
  }

  /// The last round of packets is all that leaves a trace.
  void skip(const ArrivalRun& run, const Rounds& /*rounds*/) override {
    for (std::uint32_t i = run.count - std::min(run.count, run.period()); i < run.count; ++i) {
      const std::uint32_t steps = i / run.period() + 1;
      const Lane& lane = lanes_[i % run.period()];
      Antenna& own = antennas_[lane.antenna];
      const auto time = static_cast<std::uint32_t>(run.lanes[i % run.period()].time_low + steps);
      if (std::exchange(own.time, time) != time)
        std::fill_n(&is_sent_[std::size_t{lane.antenna} * method_.resource_blocks],
                    method_.resource_blocks, 0);
      own.next_sequence = (lane.sequence + steps * own.packets_in_round + 1) % 256;
      note_sent(lane.antenna, lane.section);
    }
  }

  std::uint32_t cell_of(std::uint32_t antenna, std::uint32_t block) const {
    return antenna * antenna_stride_ + block * block_stride_;
  }

  /// Rejects the packet unless all of it has a place. The lengths show whether each section says
  /// how it is compressed.
  bool check_sections(const std::byte* at, const OranHeader& header) {
    std::uint32_t end_block = 0;
    std::uint32_t last_symbol = 0;
    const auto fits = [&](bool with_headers) {
      end_block = 0;
      return for_each_oran_section(at, header, type_, with_headers,
                                   [&](const OranSection& section) {
                                     end_block = std::max(end_block, section.end_block());
                                     last_symbol = header.symbol + section.symbols_on;
                                   });
    };
    if (!fits(has_compression_headers_)) {
      if (!fits(!has_compression_headers_)) {
        reject(kOranSections, block_bytes_);
        return false;
      }
      has_compression_headers_ = !has_compression_headers_;
    }
    if (end_block > method_.resource_blocks) {
      reject(kOranPastBlocks, end_block, method_.resource_blocks);
    } else if (header.subframe >= kOranSubframes || header.slot >= slots_per_subframe_ ||
               last_symbol >= kOranSymbols) {
      reject(kOranTime, header.slot);
    } else {
      return true;
    }
    return false;
  }

  /// Tells the window what the antenna has left idle since its last symbol.
  [[gnu::noinline]] void go_to_symbol(const Datagram& datagram, std::uint32_t antenna,
                                      std::uint32_t time, bool is_next) {
    Antenna& own = antennas_[antenna];
    const std::uint32_t steps = (time + modulus_ - own.time.value_or(time)) % modulus_;
    const bool goes_on = is_next && steps != 0 && steps < modulus_ / 2;
    const std::span is_sent = std::span(is_sent_).subspan(
        std::size_t{antenna} * method_.resource_blocks, method_.resource_blocks);
    const bool has_idle =
        goes_on && (steps != 1 || std::memchr(is_sent.data(), 0, is_sent.size()) != nullptr);
    for (std::uint32_t block = 0; has_idle && block < method_.resource_blocks; ++block) {
      const bool was_idle = is_sent[block] == 0 && own.is_unbroken;
      if (steps == 1 && !was_idle) continue;
      Arrival& note = add(datagram, 0, 0);
      note.time_low = time;
      note.cell = cell_of(antenna, block);
      note.continues = true;
      note.idle_before = steps - (was_idle ? 0 : 1);
    }
    std::ranges::fill(is_sent, 0);
    own.is_unbroken = goes_on;
    own.time = time;
  }

  const OranMethod method_;
  const SampleType type_;
  const std::uint32_t block_bytes_;
  const std::uint32_t slots_per_subframe_;
  const std::uint32_t modulus_;
  const bool from_udp_payload_;
  std::optional<OranDirection> direction_;
  IdAxis ids_;
  std::vector<Antenna> antennas_;
  std::vector<std::uint8_t> is_sent_;  ///< For each antenna, the blocks of its latest symbol.
  std::uint32_t antenna_stride_ = 0;
  std::uint32_t block_stride_ = 0;
  bool has_compression_headers_ = false;
  /// What the run fields are for: start_of(), the first offset, and has_compression_headers_.
  std::tuple<std::uint32_t, std::uint32_t, bool> layout_{UINT32_MAX, 0, false};
  std::vector<Lane> lanes_;
};

}  // namespace

std::unique_ptr<Protocol> make_oran_protocol(const ProtocolContext& context) {
  return std::make_unique<OranProtocol>(context);
}

}  // namespace gpuwire::detail
