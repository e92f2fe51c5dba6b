// A model of a GPU, linked in place of CUDA so that the host's side of the GPU paths is tested on
// any machine. Work runs when it is queued, but events take a few queries to complete, so the host
// has several things in flight. It says nothing about the real kernels.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <thread>

#include "base/clock.h"
#include "memory/cuda.h"
#include "memory/shared_memory.h"
#include "reorder/gpu_kernels.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {
namespace cuda {
namespace {

using QueriesLeft = std::atomic<int>;

/// A held stream holds up whoever next queues work on it.
struct Stream {
  static void wait(CudaStream handle) {
    auto* const stream = static_cast<Stream*>(handle);
    if (stream == nullptr || stream->flag == nullptr) return;
    while (std::atomic_ref(*stream->flag) != stream->turn && Clock::now() < stream->deadline)
      std::this_thread::yield();
    stream->flag = nullptr;
  }

  std::uint32_t* flag = nullptr;
  std::uint32_t turn = 0;
  TimePoint deadline;
};

/// Device memory is shared memory, so that another process can open it.
class Memories {
 public:
  void* add(MemoryKind kind, void* base, std::size_t bytes, std::unique_ptr<SharedMemory> shared) {
    const std::scoped_lock lock(mutex_);
    auto* const start = static_cast<std::byte*>(base);
    // By its last byte, so that lower_bound finds it from any of them.
    by_end_[start + bytes - 1] = {Allocation{kind, 0, start, bytes, false}, std::move(shared)};
    return base;
  }
  void remove(void* base) {
    const std::scoped_lock lock(mutex_);
    by_end_.erase(by_end_.lower_bound(base));
  }
  std::optional<Allocation> find(const void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_end_.lower_bound(memory);
    if (found == by_end_.end() || memory < found->second.first.base) return std::nullopt;
    return found->second.first;
  }
  SharedMemory::Name name_of(void* base) {
    const std::scoped_lock lock(mutex_);
    return by_end_.lower_bound(base)->second.second->name();
  }

 private:
  std::mutex mutex_;
  std::map<const void*, std::pair<Allocation, std::unique_ptr<SharedMemory>>> by_end_;
};

Memories memories;

void* add_device_memory(std::unique_ptr<SharedMemory> shared, std::size_t bytes) {
  std::byte* const base = shared->data();
  return memories.add(MemoryKind::device, base, bytes, std::move(shared));
}

}  // namespace

// clang-format off
bool built() { return true; }
int device_count() noexcept { return 1; }
std::string absence_reason() { return {}; }
DeviceInfo device_info(int) { return {.name = "model"}; }
int current_device() { return 0; }
void set_device(int) {}
std::optional<int> find_device(const std::string&) { return 0; }
void enable_peer_access(int) {}
void free(void* memory) noexcept { memories.remove(memory); }
void pin(void* memory, std::size_t bytes) {
  memories.add(MemoryKind::host_pinned, memory, bytes, nullptr);
}
void unpin(void* memory) noexcept { memories.remove(memory); }
std::optional<Allocation> find_allocation(const void* memory) { return memories.find(memory); }
void ready_for_nic(void*) {}
int export_dmabuf(void*, std::size_t bytes) {
  const int file = memfd_create("dmabuf", MFD_CLOEXEC);
  return ftruncate(file, static_cast<off_t>(bytes)) == 0 ? file : -1;
}
void* map_registers(void* registers, std::size_t bytes) { return pin(registers, bytes), registers; }
void close_ipc(void* base) noexcept { memories.remove(base); }
CudaStream create_stream(Priority) { return new Stream; }
void destroy_stream(CudaStream stream) noexcept { delete static_cast<Stream*>(stream); }
EventHandle create_event() { return new QueriesLeft(0); }
void destroy_event(EventHandle event) noexcept { delete static_cast<QueriesLeft*>(event); }
void make_wait(CudaStream, EventHandle) {}
void copy(void* to, const void* from, std::size_t bytes, CudaStream stream) {
  Stream::wait(stream);
  std::memcpy(to, from, bytes);
}
void clear(void* memory, std::size_t bytes, CudaStream) { std::memset(memory, 0, bytes); }
void check_launch() {}
// clang-format on

void* allocate(std::size_t bytes) {
  try {
    return std::memset(
        add_device_memory(std::make_unique<SharedMemory>(bytes, std::nullopt), bytes), 0xcd, bytes);
  } catch (const std::exception&) {
    return nullptr;
  }
}

IpcHandle export_ipc(void* base) {
  const auto name = std::bit_cast<std::array<std::uint64_t, 2>>(memories.name_of(base));
  return {name[0], name[1], memories.find(base)->bytes};
}

void* open_ipc(const IpcHandle& handle) {
  const auto name = std::bit_cast<SharedMemory::Name>(std::array{handle[0], handle[1]});
  if (name.process == getpid()) std::abort();  // CUDA refuses this.
  return add_device_memory(std::make_unique<SharedMemory>(name, 0, handle[2], std::nullopt),
                           handle[2]);
}

void record(EventHandle event, CudaStream stream) {
  Stream::wait(stream);
  static std::atomic<unsigned> records{0};
  *static_cast<QueriesLeft*>(event) = static_cast<int>(++records % 7);
}

bool is_done(EventHandle event) {
  auto& left = *static_cast<QueriesLeft*>(event);
  return left <= 0 || --left < 0;
}

void copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
               std::size_t width, std::size_t rows, CudaStream) {
  if (width > to_pitch || width > from_pitch) std::abort();  // CUDA refuses this.
  for (std::size_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * to_pitch,
                static_cast<const char*>(from) + row * from_pitch, width);
  }
}

}  // namespace cuda

namespace {

void convert(const Conversion& conversion, const std::byte* from, std::uint32_t bytes,
             std::byte* to) {
  for (std::uint32_t i = 0; i < conversion.samples_in(bytes); ++i)
    store_sample(to, i, conversion.encode(conversion.load(from, i)), conversion.output_bytes);
}

void fill_cell(const GpuOutput& output, const Conversion& conversion, const Move& move,
               std::uint32_t owner) {
  std::byte* to = output.at(move.cell / output.slots, move.cell % output.slots);
  std::memset(to, 0, output.slot_bytes);
  convert(conversion, move.samples, move.bytes, to);
  output.owners[move.cell] = owner;
}

}  // namespace

void load_copy_kernels() {}

void launch_copy(const CopySpan* spans, std::uint32_t count, std::uint64_t, const CopyEnd& end,
                 CudaStream stream) {
  for (const CopySpan& span : std::span(spans, count)) {
    // A kernel would fault.
    if (!cuda::find_allocation(span.to) || !cuda::find_allocation(span.from)) std::abort();
    cuda::copy(span.to, span.from, span.bytes, stream);
  }
  if (end.signal.word != nullptr) std::atomic_ref(*end.signal.word) = end.signal.value;
  std::atomic_ref(*end.flag) = end.turn;
}

void launch_hold(const std::uint32_t* flag, std::uint32_t turn, std::uint64_t timeout_ns,
                 CudaStream stream) {
  cuda::Stream::wait(stream);
  *static_cast<cuda::Stream*>(stream) = {const_cast<std::uint32_t*>(flag), turn,
                                         deadline_after(Duration(timeout_ns))};
}

void load_kernels(const Conversion&) {}

void launch_moves(const GpuOutput& output, const Conversion& conversion, const Move* moves,
                  std::uint32_t count, std::uint32_t longest_piece, CudaStream) {
  for (const Move& move : std::span(moves, count)) {
    if (longest_piece == 0) {
      fill_cell(output, conversion, move, kPlacedByWindow);
    } else {
      if (move.piece_bytes() > longest_piece) std::abort();  // The kernel would cut it short.
      convert(conversion, move.samples, move.piece_bytes(), output.data + move.piece_offset());
    }
  }
}

void launch_side_jobs(const Conversion& conversion, const SideJob* jobs, std::uint32_t count,
                      std::uint32_t* conflict, CudaStream) {
  for (std::uint32_t index = count; index-- > 0;) {
    if (!jobs[index].run(conversion, 0, 1)) *conflict = 1;
  }
}

void launch_claim(const GpuOutput& output, const Conversion& conversion, const Claim& claim,
                  std::uint32_t count, CudaStream) {
  // Backwards, since a kernel's packets run in no order.
  for (std::uint32_t index = count; index-- > 0;) {
    const Located arrival = claim.layout.locate(claim.packets[index]);
    if (arrival.samples == nullptr || arrival.bytes > claim.packet_size) {
      ++claim.tallies->malformed;
      claim.tallies->too_long = std::max(claim.tallies->too_long, arrival.bytes);
      continue;
    }
    const std::uint64_t offset = claim.layout.ahead(claim.first_raw, arrival.raw);
    const std::uint64_t batch = offset / output.slots;
    const auto slot = static_cast<std::uint32_t>(offset % output.slots);
    if (batch >= claim.span || output.owners[claim.buffers[batch] * output.slots + slot] != 0) {
      claim.tallies->irregular = 1;
      continue;
    }
    fill_cell(output, conversion,
              {arrival.samples, arrival.bytes, claim.buffers[batch] * output.slots + slot},
              claim.tag);
    claim.tallies->padded += arrival.bytes < claim.packet_size ? 1 : 0;
    RunTally& run = claim.tallies->runs[batch];
    run = {std::max(run.first_packet_inverted, ~index), std::max(run.last_packet, index),
           std::max(run.lowest_slot_inverted, ~slot), std::max(run.highest_slot, slot),
           run.count + 1};
  }
}

void launch_tally(ClaimTally* stripes, std::uint32_t, ClaimTally* total, CudaStream) {
  *total = *stripes;
  *stripes = {};
}

void launch_seal(const GpuOutput& output, const Seal& seal, CudaStream) {
  for (const std::uint32_t buffer : std::span(seal.buffers, seal.count)) {
    for (std::uint32_t slot = 0; slot < output.slots; ++slot) {
      std::uint32_t& owner = output.owners[buffer * output.slots + slot];
      const std::size_t in_masks = buffer * output.mask_stride + slot;
      const bool present = seal.host_masks != nullptr ? seal.host_masks[in_masks] != 0
                                                      : seal.unverified.is_present(owner);
      output.masks[in_masks] = present ? 1 : 0;
      if (!present || seal.mode == SealMode::deliver) owner = 0;
      const auto [first, bytes] = seal.extents.of(slot);
      if (!present && seal.mode == SealMode::deliver)
        std::memset(output.at(buffer, 0) + first, 0, bytes);
    }
  }
}

void launch_locate(const Layout& layout, const Packet* packets, std::uint32_t count,
                   Located* located, CudaStream) {
  for (std::uint32_t i = 0; i < count; ++i) located[i] = layout.locate(packets[i]);
}

void launch_gather(bool from_udp_payload, const Packet* packets, std::uint32_t count,
                   Datagram* datagrams, std::byte* headers, std::uint32_t stride, CudaStream) {
  for (std::uint32_t i = 0; i < count; ++i, headers += stride) {
    Datagram& datagram = datagrams[i] = find_datagram(packets[i], from_udp_payload);
    std::memset(headers, 0xcd, stride);
    std::copy_n(datagram.data, std::min(stride, datagram.size), headers);
    datagram.header = headers;
    if (datagram.size != 0) datagram.copied_last_byte = load8(datagram.data + datagram.size - 1);
  }
}

}  // namespace gpuwire::detail
