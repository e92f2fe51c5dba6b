#pragma once

// The reorder kernels and their arguments. docs/internals.md explains how they work together.

#include <cstdint>

#include "gpuwire/memory.h"
#include "protocols/counter/layout.h"
#include "reorder/rows.h"
#include "reorder/side_job.h"
#include "reorder/slot_extents.h"
#include "reorder/unplaced.h"

namespace gpuwire::detail {

/// The output pool as kernels see it. A cell is buffer × slots + slot.
struct GpuOutput {
  std::byte* data = nullptr;
  std::size_t stride = 0;
  std::uint8_t* masks = nullptr;
  std::size_t mask_stride = 0;
  std::uint32_t* owners = nullptr;  ///< For each cell: 0, kPlacedByWindow or a speculation's tag.
  std::uint32_t slots = 0;
  std::uint32_t slot_bytes = 0;

  GPUWIRE_HD std::byte* at(std::uint32_t buffer, std::uint32_t slot) const {
    return data + buffer * stride + std::size_t{slot} * slot_bytes;
  }
};

constexpr std::uint32_t kPlacedByWindow = 1;
constexpr std::uint32_t kTagBit = 0x80000000;

/// The tags of the speculations that the window has not accepted yet.
struct Unverified {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  GPUWIRE_HD bool is_present(std::uint32_t owner) const {
    return (owner & kTagBit) == 0 ? owner != 0 : ((owner - first) & ~kTagBit) >= count;
  }
};

/// A placement that the window decided. It either fills a slot, with zeros after a short packet,
/// or is a piece: exactly its own samples, written anywhere in the pool. Samples that are in their
/// slot already are only marked as present.
struct alignas(16) Move {
  const std::byte* samples;
  std::uint32_t bytes;  ///< A piece keeps the high bits of its offset in the upper half.
  std::uint32_t cell;   ///< For a piece, the low bits of its offset.

  static Move piece(const std::byte* samples, std::uint32_t bytes, std::uint64_t offset) {
    return {samples, bytes | static_cast<std::uint32_t>(offset >> 32) << 16,
            static_cast<std::uint32_t>(offset)};
  }
  GPUWIRE_HD std::uint32_t piece_bytes() const { return bytes & 0xffff; }
  GPUWIRE_HD std::uint64_t piece_offset() const { return std::uint64_t{bytes >> 16} << 32 | cell; }
};

/// The most batches that one speculation or one finalization can name.
constexpr std::uint32_t kMaxSpan = 128;

/// A Run in a form that starts as zeros and is built by atomic additions and maxima.
struct alignas(32) RunSummary {
  std::uint32_t first_packet_inverted;
  std::uint32_t last_packet;
  std::uint32_t lowest_slot_inverted;
  std::uint32_t highest_slot;
  std::uint32_t count;
};

struct alignas(128) SpeculationSummary {
  std::uint32_t malformed;
  std::uint32_t padded;
  std::uint32_t too_long;  ///< The most sample bytes of a packet that had too many.
  std::uint32_t
      irregular;         ///< Not 0 if a packet that is not malformed was left out, and not listed.
  std::uint32_t listed;  ///< Counted in the first stripe alone. It may exceed kMostUnplaced.
  RunSummary runs[kMaxSpan];
};

/// Atomics on one cache line take turns, so a speculation spreads its summary over this many
/// copies.
constexpr std::uint32_t kSummaryStripes = 32;

constexpr std::uint32_t kMostUnplaced = 16384;

/// Places packets without asking the window: each takes its slot if that is empty.
struct Speculation {
  Layout layout;
  const Packet* packets = nullptr;
  std::uint32_t packet_size = 0;
  std::uint32_t tag = 0;
  std::uint64_t first_raw = 0;  ///< The raw position of the first slot of buffers[0].
  std::uint32_t span = 0;
  SpeculationSummary* summaries = nullptr;  ///< kSummaryStripes of them.
  // If `unplaced` is set, the speculation lists the packets that it leaves out, so that the window
  // can account for them without a replay.
  Unplaced* unplaced = nullptr;
  std::uint32_t* winners = nullptr;  ///< For each cell, the index of the packet that took it.
  std::uint32_t width = 0;           ///< Of the window.
  std::uint32_t buffers[kMaxSpan] = {};

  /// Malformed packets and those outside the span give its end.
  GPUWIRE_HD std::uint64_t offset_in_span(std::uint32_t index) const {
    const Located packet = layout.locate(packets[index]);
    const std::uint64_t end = std::uint64_t{span} * layout.slots;
    const std::uint64_t offset = layout.ahead(first_raw, packet.raw);
    return packet.samples == nullptr || packet.bytes > packet_size || offset > end ? end : offset;
  }

  GPUWIRE_HD bool is_overtaken(std::uint32_t index, std::uint32_t batch) const {
    if (index < 2 || batch + width >= span) return false;
    const std::uint64_t beyond = std::uint64_t{batch + width} * layout.slots;
    const std::uint64_t end = std::uint64_t{span} * layout.slots;
    const std::uint64_t last = offset_in_span(index - 1);
    if (last < beyond || last == end) return false;
    const std::uint64_t before = offset_in_span(index - 2);
    return before >= beyond && before != end && before != last;
  }

  /// Fills in who has the slot of a packet that found it taken, and returns the slot.
  GPUWIRE_HD const std::byte* find_occupant(const GpuOutput& output, Unplaced& packet) const {
    const std::uint32_t buffer = buffers[packet.offset / output.slots];
    const auto slot = static_cast<std::uint32_t>(packet.offset % output.slots);
    const std::uint32_t cell = buffer * output.slots + slot;
    const std::uint32_t owner = output.owners[cell];
    if (owner == tag) packet.occupant = winners[cell];
    // Tags count up, and few speculations are in flight.
    if ((owner & kTagBit) != 0 && ((owner - tag - 1) & ~kTagBit) < kMaxSpan)
      packet.reason = Unplaced::Reason::contested;
    return output.at(buffer, slot);
  }
};

enum class FinalizeMode {
  deliver,    ///< Writes the mask, zeroes absent slots, and forgets every owner.
  roll_back,  ///< Writes the mask, and forgets unverified owners.
};

struct Finalization {
  FinalizeMode mode = FinalizeMode::deliver;
  Unverified unverified;
  std::uint32_t count = 0;
  std::uint32_t buffers[kMaxSpan] = {};
  SlotExtents extents;
  /// If not null, the host's masks, laid out as the output's. They replace the owners.
  const std::uint8_t* host_masks = nullptr;
};

/// For a batch whose slots the host has accounted for.
struct BatchGaps {
  static constexpr std::uint32_t kPresent = UINT32_MAX;

  std::byte* data = nullptr;
  std::uint8_t* mask = nullptr;
  std::uint32_t slots = 0;
  SlotExtents extents;
  /// For each slot: kPresent, or how many of its first bytes stay. Null if all are present.
  const std::uint32_t* kept_bytes = nullptr;
};

/// Raw buffers of one shape, each to be converted in pieces of one size. The last may be shorter.
struct RawBatches {
  static constexpr std::uint32_t kMost = 64;

  const std::byte* from = nullptr;
  std::uint64_t stride = 0;
  std::uint64_t batch_bytes = 0;
  std::uint32_t piece_bytes = 0;
  std::uint32_t piece_output_bytes = 0;
  std::uint32_t count = 0;
  std::uint32_t buffers[kMost] = {};
};

/// Loads the kernels that `conversion` needs, so that the first packet does not wait for that.
void load_kernels(const Conversion& conversion);
/// `longest_piece` is 0 if the moves fill slots, and otherwise the most bytes that one reads.
void launch_moves(const GpuOutput& output, const Conversion& conversion, const Move* moves,
                  std::uint32_t count, std::uint32_t longest_piece, CudaStream stream);
/// Converts each into the output buffer of the same number.
void launch_conversion(const GpuOutput& output, const Conversion& conversion, const RawBatches& raw,
                       CudaStream stream);
/// Does nothing, but has to wait for as much room on the GPU as an ordinary kernel.
void launch_probe(CudaStream stream);

// The blocks of these three are one warp with 32 registers, which fits beside most other kernels.

/// Copies pieces as they are. Their offsets count from `to`, and none has more than `longest`
/// bytes.
void launch_copies(std::byte* to, const Move* moves, std::uint32_t count, std::uint32_t longest,
                   CudaStream stream);
/// The same for 1 to kMostRowCopies Rows. They go with the launch, so the kernel reads no list.
constexpr std::size_t kMostRowCopies = 64;
void launch_row_copies(std::byte* to, std::span<const Rows> list, CudaStream stream);
/// Writes the mask, and zeroes what is not kept.
void launch_gaps(const BatchGaps& gaps, CudaStream stream);
void launch_side_jobs(const Conversion& conversion, const SideJob* jobs, std::uint32_t count,
                      std::uint32_t* conflict, CudaStream stream);

void launch_speculation(const GpuOutput& output, const Conversion& conversion,
                        const Speculation& speculation, std::uint32_t count, CudaStream stream);
/// After a speculation and before its summary: completes its list of unplaced packets, and copies
/// it to `list`.
void launch_examine(const GpuOutput& output, const Conversion& conversion,
                    const Speculation& speculation, Unplaced* list, CudaStream stream);
/// Merges the first `span` runs of a speculation's stripes into `total`, and clears the stripes.
void launch_summary(SpeculationSummary* stripes, std::uint32_t span, SpeculationSummary* total,
                    CudaStream stream);
void launch_finalize(const GpuOutput& output, const Finalization& finalize, CudaStream stream);
/// located[i] = layout.locate(packets[i])
void launch_locate(const Layout& layout, const Packet* packets, std::uint32_t count,
                   Located* located, CudaStream stream);
/// Finds each packet's datagram, and copies up to `stride` of its first bytes to where the host can
/// read them. `stride` is a multiple of 16.
void launch_gather(bool from_udp_payload, const Packet* packets, std::uint32_t count,
                   Datagram* datagrams, std::byte* headers, std::uint32_t stride,
                   std::uint32_t bytes_of_long, CudaStream stream);

}  // namespace gpuwire::detail
