#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/index_queue.h"
#include "config/derived.h"
#include "engines/common/engine.h"
#include "memory/gpu.h"
#include "packet/view.h"
#include "reorder/side_job.h"

namespace gpuwire::detail {

/// A queue's packet memory, in chunks of one burst each. A chunk changes hands as a whole, so
/// there is no list of free packets to maintain, and one copy moves a burst to or from a GPU.
class ChunkPool {
 public:
  /// One region's part of each packet.
  struct Segment {
    Placement placement;
    std::size_t bytes = 0;

    std::size_t stride() const {
      return round_up(std::max<std::size_t>(bytes, 1), std::size_t{16});
    }
    bool on_device() const { return placement.kind == MemoryKind::device; }
  };

  struct Spec {
    std::vector<Segment> segments;
    std::size_t chunks = 0;
    std::uint32_t capacity = 0;  ///< Packets in a chunk.
    /// If greater, the small packets that a chunk may hold end to end while its stage is behind.
    std::uint32_t dense_capacity = 0;
    bool has_labels = true;
    bool has_origins = false;
    bool has_times = false;  ///< Of arrival, for a stage, which needs no more of a label.
    /// Its packets stay in the engines' buffers, so it has no memory until allocate_memory().
    bool is_in_place = false;
    std::size_t spare_chunks = 0;  ///< Of `chunks`, those that are there for a driver to hold.
  };

  /// What a burst tells of a packet besides its bytes.
  struct Label {
    std::int64_t time_ns = 0;  ///< When it arrived, or should leave.
    std::uint32_t flow_id = 0;
    std::uint32_t payload_size = 0;
    std::uint32_t connection = 0;
    std::uint16_t payload_offset = 0;
    bool matched = false;
    TimeSource time_source = TimeSource::worker;
  };

  /// The addresses of a packet that has no headers to hold them.
  struct Origin {
    FlowKey key;
    std::array<std::byte, kIpv6AddressesBytes> ipv6{};
    std::optional<std::uint32_t> immediate;
  };

  /// One thread counts packets into it while another reads its neighbour.
  struct alignas(64) Chunk {
    std::array<std::byte*, kMaxSegments> data{};
    std::array<Packet*, kMaxSegments> packets{};
    Label* labels = nullptr;
    Origin* origins = nullptr;
    std::int64_t* times_ns = nullptr;
    std::uint32_t count = 0;
    /// With `times_ns`: so many first packets have only the time at which they were polled.
    std::uint32_t unstamped = 0;
    TimePoint polled_at;  ///< When its last packet was.
    std::size_t bytes = 0;
    std::uint32_t connection = 0;
    std::uint16_t remote_port = 0;
    RemoteAccess remote;
    /// Only packets of one time leave together, and lost time is made up at twice the rate.
    bool keeps_gaps = false;

    std::span<const Packet> used(std::size_t segment = 0) const {
      return {packets[segment], count};
    }
    /// Of `number` packets from `first` on, over all segments.
    std::size_t size_of(std::size_t first, std::size_t number = 1) const;
  };

  ChunkPool(const Spec& spec, Diagnostics& diagnostics);
  ChunkPool(const ChunkPool&) = delete;
  ChunkPool& operator=(const ChunkPool&) = delete;
  ~ChunkPool();

  const Spec& spec() const { return spec_; }
  std::span<const Segment> segments() const { return spec_.segments; }
  std::size_t max_packet_size() const { return max_packet_size_; }
  /// The GPU that can use any of its segments.
  std::optional<int> gpu() const { return gpu_; }
  Chunk& operator[](std::uint32_t chunk) { return entries_[chunk].chunk; }

  /// All chunks' packets in the first segment.
  std::span<std::byte> memory() const { return buffers_.front().as<std::byte>(); }
  bool has_memory() const { return !buffers_.empty(); }
  /// For set-up and changes. Writers that were made before go on without it.
  void allocate_memory(Diagnostics& diagnostics);
  /// For a chunk whose packets are in place on a GPU: room to list the copy of each one's head.
  std::span<SideJob> joins_of(std::uint32_t chunk) const {
    return joins_.as<SideJob>().subspan(std::size_t{chunk} * spec_.capacity, spec_.capacity);
  }
  /// Holds on to an engine's memory, in which some packets will lie. For set-up.
  void refer_to(const std::shared_ptr<const void>& memory);

  IndexQueue& free() { return free_; }
  /// A free chunk: one that has just been recycled, if there is any.
  std::optional<std::uint32_t> take(TimePoint deadline);
  bool has_free() const { return !free_.empty() || !recycled_.empty(); }
  IndexQueue& filled() { return filled_; }

  /// Whoever gets the chunk next must wait until `stream` has passed this point. Does nothing for
  /// memory that no GPU can use.
  void hold_for(std::uint32_t chunk, CudaStream stream);
  /// The event of the last hold_for(), or null once that is done.
  const GpuEvent* hold_of(std::uint32_t chunk);
  /// Empties a chunk and frees it, for when `stream` has passed this point.
  void release(std::uint32_t chunk, std::optional<CudaStream> stream = std::nullopt) noexcept;
  /// The same for a chunk that no GPU is using. Such chunks are taken again first, so while the
  /// consumer keeps up, packets are received into a few that stay in the cache.
  void recycle(std::uint32_t chunk) noexcept;

  /// How often it has been released. For whoever has it.
  std::uint32_t turn_of(std::uint32_t chunk) const { return entries_[chunk].turn; }
  /// Whether nothing uses what it held in that turn. From any thread.
  bool is_past(std::uint32_t chunk, std::uint32_t turn) const;

  /// The chunk that an engine has received into. Packets that did not fit its burst may lie there
  /// still after it has gone round, so only the writer that lent it may fill it meanwhile.
  alignas(64) std::atomic<const Chunk*> lent{nullptr};

 private:
  struct Entry {
    Chunk chunk;
    std::optional<GpuEvent> event;
    bool held = false;
    std::atomic<std::uint32_t> turn{0};
  };

  void clear(std::uint32_t chunk);

  alignas(64) Spec spec_;
  std::size_t max_packet_size_ = 0;
  std::optional<int> gpu_;
  std::vector<Buffer> buffers_;
  std::vector<Buffer> lists_;
  Buffer joins_;
  std::vector<std::shared_ptr<const void>> referred_;
  std::vector<Label> labels_;
  std::vector<Origin> origins_;
  std::vector<std::int64_t> times_ns_;
  std::vector<Entry> entries_;
  IndexQueue free_;
  IndexQueue recycled_;
  IndexQueue filled_;
};

/// The library's way into a burst.
struct BurstAccess {
  static ChunkPool& pool(const Burst& burst) { return *burst.pool_; }
  static const ChunkPool::Chunk& chunk(const Burst& burst) { return pool(burst)[burst.chunk_]; }
  static ChunkPool::Chunk& chunk(TxBurst& burst) { return (*burst.pool_)[burst.chunk_]; }
  static const std::shared_ptr<ChunkPool>& share(const TxBurst& burst) { return burst.pool_; }
  /// Its buffers are not reused until `stream` has passed its end.
  static void set_stream(Burst& burst, std::optional<CudaStream> stream) { burst.stream_ = stream; }
};

}  // namespace gpuwire::detail
