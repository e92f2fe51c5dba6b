// The model's kernels, as plain code. They say nothing about the real ones.

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>

#include "gpuwire/error.h"
#include "memory/cuda.h"
#include "models/gpu/controls.h"
#include "models/gpu/streams.h"
#include "reorder/gpu_kernels.h"
#include "send/pack_kernel.h"
#include "support/failing_stream.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {
namespace {

std::atomic<CudaStream> failing_stream;

template <class Function>
void defer_kernel(CudaStream stream, Function function) {
  auto* const wait_for_room = new model::Operation;
  wait_for_room->is_kernel = true;
  model::enqueue(stream, wait_for_room);
  model::defer(stream, std::move(function));
}

void convert(const Conversion& conversion, const std::byte* from, std::uint32_t bytes,
             std::byte* to) {
  for (std::uint32_t i = 0; i < conversion.samples_in(bytes); ++i)
    store_sample(to, i, conversion.encode(conversion.load(from, i)), conversion.output_bytes);
}

void fill_cell(const GpuOutput& output, const Conversion& conversion, const Move& move,
               std::uint32_t owner) {
  std::byte* to = output.at(move.cell / output.slots, move.cell % output.slots);
  output.owners[move.cell] = owner;
  if (move.samples == to) return;
  std::memset(to, 0, output.slot_bytes);
  convert(conversion, move.samples, move.bytes, to);
}

void copy_span(const CopySpan& span) {
  // A kernel would fault.
  if (!cuda::find_allocation(span.to) || !cuda::find_allocation(span.from)) std::abort();
  std::memcpy(span.to, span.from, span.bytes);
}

template <class Copy>
void launch_copy_kernel(const CopyEnd& end, CudaStream stream, Copy copy) {
  if (stream != nullptr && stream == failing_stream)
    throw Error(Layer::system, "the model refused a launch", "Use another stream.");
  const auto run = [=] {
    copy();
    if (end.signal.word != nullptr) std::atomic_ref(*end.signal.word) = end.signal.value;
    if (end.flag != nullptr) std::atomic_ref(*end.flag) = end.turn;
  };
  model::defer(stream, run, true);
}

// NOLINTBEGIN(modernize-avoid-c-arrays): as CopyGrid takes them.
void copy_grid(const CopyGrid& grid) {
  for (std::uint32_t piece = 0; piece < grid.pieces; ++piece) {
    std::uint32_t number[]{piece};
    std::uint64_t to[]{grid.to.address};
    std::uint64_t from[]{grid.from.address};
    grid.locate(number, to, from);
    if ((to[0] | from[0]) % grid.unit_bytes != 0) std::abort();  // A kernel would fault.
    copy_span({std::bit_cast<std::byte*>(to[0]), std::bit_cast<std::byte*>(from[0]),
               std::uint64_t{grid.units.value} * grid.unit_bytes});
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void load_copy_kernels() {}

void launch_copy(const CopySpan* spans, std::uint32_t count, std::uint64_t, unsigned,
                 const CopyEnd& end, CudaStream stream) {
  // A short list is passed by value, and a longer one is read when the kernel runs.
  std::array<CopySpan, kInlineSpans> passed;
  if (count <= passed.size()) std::copy_n(spans, count, passed.begin());
  launch_copy_kernel(end, stream, [=] {
    std::ranges::for_each(std::span(count <= passed.size() ? passed.data() : spans, count),
                          copy_span);
  });
}

void launch_grid_copy(const CopyGrid* grids, std::uint32_t count, std::uint64_t, unsigned,
                      const CopyEnd& end, CudaStream stream) {
  launch_copy_kernel(end, stream,
                     [=] { std::ranges::for_each(std::span(grids, count), copy_grid); });
}

void launch_hold(const std::uint32_t* flag, std::uint32_t turn, std::uint64_t timeout_ns,
                 CudaStream stream) {
  auto* const hold = new model::Operation;
  hold->flag = flag;
  hold->flag_value = turn;
  hold->flag_deadline = deadline_after(Duration(timeout_ns));
  model::enqueue(stream, hold);
}

void launch_pack(const Encoding& encoding, const PackWork& work, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (std::uint32_t i = 0; i < work.count; ++i) *work.clipped += work.pack(encoding, i, 0, 1);
  });
}

void load_kernels(const Conversion&) {}

void launch_moves(const GpuOutput& output, const Conversion& conversion, const Move* moves,
                  std::uint32_t count, std::uint32_t longest_piece, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (const Move& move : std::span(moves, count)) {
      if (longest_piece == 0) {
        fill_cell(output, conversion, move, kPlacedByWindow);
      } else {
        if (move.piece_bytes() > longest_piece) std::abort();  // The kernel would cut it short.
        convert(conversion, move.samples, move.piece_bytes(), output.data + move.piece_offset());
      }
    }
  });
}

void launch_conversion(const GpuOutput& output, const Conversion& conversion, const RawBatches& raw,
                       CudaStream stream) {
  defer_kernel(stream, [=] {
    for (const std::uint32_t buffer : std::span(raw.buffers, raw.count)) {
      for (std::uint64_t at = 0; at < raw.batch_bytes; at += raw.piece_bytes) {
        convert(conversion, raw.from + buffer * raw.stride + at,
                std::min<std::uint64_t>(raw.piece_bytes, raw.batch_bytes - at),
                output.at(buffer, 0) + at / raw.piece_bytes * raw.piece_output_bytes);
      }
    }
  });
}

void launch_probe(CudaStream stream) {
  if (model::controls().is_busy) defer_kernel(stream, [] {});
}

void launch_copies(std::byte* to, const Move* moves, std::uint32_t count, std::uint32_t longest,
                   CudaStream stream) {
  defer_kernel(stream, [=] {
    for (const Move& move : std::span(moves, count)) {
      if (move.piece_bytes() > longest) std::abort();
      std::memcpy(to + move.piece_offset(), move.samples, move.piece_bytes());
    }
  });
}

void launch_row_copies(std::byte* to, std::span<const Rows> list, CudaStream stream) {
  if (list.empty() || list.size() > kMostRowCopies) std::abort();
  defer_kernel(stream, [to, kept = std::vector(list.begin(), list.end())] {
    for (const auto& [first, count, samples_step, offset_step] : kept) {
      for (std::uint32_t row = 0; row < count; ++row) {
        std::memcpy(to + (first.offset + row * offset_step), first.samples + row * samples_step,
                    first.bytes);
      }
    }
  });
}

void launch_gaps(const BatchGaps& gaps, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (std::uint32_t slot = 0; slot < gaps.slots; ++slot) {
      const std::uint32_t kept =
          gaps.kept_bytes != nullptr ? gaps.kept_bytes[slot] : BatchGaps::kPresent;
      gaps.mask[slot] = kept == BatchGaps::kPresent ? 1 : 0;
      const auto [first, bytes] = gaps.extents.of(slot);
      if (kept < bytes) std::memset(gaps.data + first + kept, 0, bytes - kept);
    }
  });
}

void launch_side_jobs(const Conversion& conversion, const SideJob* jobs, std::uint32_t count,
                      std::uint32_t* conflict, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (std::uint32_t index = count; index-- > 0;) {
      if (!jobs[index].run(conversion, 0, 1)) *conflict = 1;
    }
  });
}

void launch_speculation(const GpuOutput& output, const Conversion& conversion,
                        const Speculation& speculation, std::uint32_t count, CudaStream stream) {
  defer_kernel(stream, [=] {
    // A kernel's packets run in no order, so two speculations in three go backwards.
    for (std::uint32_t step = 0; step < count; ++step) {
      const std::uint32_t index = speculation.tag % 3 == 0 ? step : count - 1 - step;
      const Located arrival = speculation.layout.locate(speculation.packets[index]);
      const std::uint64_t offset = speculation.layout.ahead(speculation.first_raw, arrival.raw);
      const std::uint64_t batch = offset / output.slots;
      const auto slot = static_cast<std::uint32_t>(offset % output.slots);
      using enum Unplaced::Reason;
      std::optional<Unplaced::Reason> reason;
      if (arrival.samples == nullptr || arrival.bytes > speculation.packet_size) {
        ++speculation.summaries->malformed;
        speculation.summaries->too_long = std::max(speculation.summaries->too_long, arrival.bytes);
        reason = malformed;
      } else if (batch >= speculation.span) {
        reason = outside;
      } else if (speculation.unplaced != nullptr && speculation.is_overtaken(index, batch)) {
        reason = overtaken;
      } else if (output.owners[speculation.buffers[batch] * output.slots + slot] != 0) {
        reason = taken;
      }
      if (reason && speculation.unplaced == nullptr)
        speculation.summaries->irregular |= reason != malformed ? 1 : 0;
      if (reason && speculation.unplaced != nullptr &&
          speculation.summaries->listed++ < kMostUnplaced)
        speculation.unplaced[speculation.summaries->listed - 1] = {offset, index, *reason};
      if (reason) continue;
      if (speculation.unplaced != nullptr)
        speculation.winners[speculation.buffers[batch] * output.slots + slot] = index;
      fill_cell(output, conversion,
                {arrival.samples, arrival.bytes, speculation.buffers[batch] * output.slots + slot},
                speculation.tag);
      speculation.summaries->padded += arrival.bytes < speculation.packet_size ? 1 : 0;
      RunSummary& run = speculation.summaries->runs[batch];
      run = {std::max(run.first_packet_inverted, ~index), std::max(run.last_packet, index),
             std::max(run.lowest_slot_inverted, ~slot), std::max(run.highest_slot, slot),
             run.count + 1};
    }
  });
}

void launch_examine(const GpuOutput& output, const Conversion& conversion,
                    const Speculation& speculation, Unplaced* list, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (std::uint32_t i = 0; i < std::min(speculation.summaries->listed, kMostUnplaced); ++i) {
      Unplaced& packet = list[i] = speculation.unplaced[i];
      if (packet.reason != Unplaced::Reason::taken) continue;
      const std::byte* const slot = speculation.find_occupant(output, packet);
      const Located copy = speculation.layout.locate(speculation.packets[packet.packet]);
      packet.differs = copy.bytes != speculation.packet_size ||
                       !holds_samples(slot, copy.samples, copy.bytes, conversion, 0, 1);
    }
  });
}

void launch_summary(SpeculationSummary* stripes, std::uint32_t, SpeculationSummary* total,
                    CudaStream stream) {
  defer_kernel(stream, [=] {
    *total = *stripes;
    *stripes = {};
  });
}

void launch_finalize(const GpuOutput& output, const Finalization& finalize, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (const std::uint32_t buffer : std::span(finalize.buffers, finalize.count)) {
      for (std::uint32_t slot = 0; slot < output.slots; ++slot) {
        std::uint32_t& owner = output.owners[buffer * output.slots + slot];
        const std::size_t in_masks = buffer * output.mask_stride + slot;
        const bool present = finalize.host_masks != nullptr ? finalize.host_masks[in_masks] != 0
                                                            : finalize.unverified.is_present(owner);
        output.masks[in_masks] = present ? 1 : 0;
        if (!present || finalize.mode == FinalizeMode::deliver) owner = 0;
        const auto [first, bytes] = finalize.extents.of(slot);
        if (!present && finalize.mode == FinalizeMode::deliver)
          std::memset(output.at(buffer, 0) + first, 0, bytes);
      }
    }
  });
}

void launch_locate(const Layout& layout, const Packet* packets, std::uint32_t count,
                   Located* located, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (std::uint32_t i = 0; i < count; ++i) located[i] = layout.locate(packets[i]);
  });
}

void launch_gather(bool from_udp_payload, const Packet* packets, std::uint32_t count,
                   Datagram* datagrams, std::byte* headers, std::uint32_t stride,
                   std::uint32_t bytes_of_long, CudaStream stream) {
  defer_kernel(stream, [=] {
    for (std::uint32_t i = 0; i < count; ++i) {
      std::byte* const header = headers + std::size_t{i} * stride;
      Datagram& datagram = datagrams[i] = find_datagram(packets[i], from_udp_payload);
      std::memset(header, 0xcd, stride);
      std::copy_n(
          datagram.data,
          std::min(datagram.size < kLongPacketBytes ? stride : bytes_of_long, datagram.size),
          header);
      datagram.header = header;
      if (datagram.size >= 4)
        datagram.copied_last_word = load_be32(datagram.data + datagram.size - 4);
    }
  });
}

}  // namespace gpuwire::detail

std::shared_ptr<void> gpuwire::test::fail_launches_on(CudaStream stream) {
  detail::failing_stream = stream;
  return {stream, [](void* /*stream*/) { detail::failing_stream = nullptr; }};
}
