#include "record/block_sink.h"

#include "record/pcap_writer.h"

namespace gpuwire::detail {
namespace {

WriteMethod method_for(const RecorderOptions& options) {
  return options.format == RecordFormat::raw || options.method == WriteMethod::buffered
             ? options.method
             : WriteMethod::direct;
}

class BlockSink final : public Sink {
 public:
  BlockSink(const std::string& path, const RecorderOptions& options, Diagnostics& diagnostics)
      : out_(path, method_for(options), diagnostics) {
    if (options.format != RecordFormat::raw) pcap_.emplace(out_);
  }

  bool takes_bursts() const override { return true; }
  bool takes_batches() const override { return !pcap_; }
  void flush() override { out_.flush(); }
  void check() override { out_.file().check(); }
  void stop_waiting() override { out_.file().stop_waiting(); }
  void close(bool /*has_failed*/) override { out_.close(); }
  bool has_failed() const override { return out_.failed(); }
  std::uint64_t records() const override { return out_.records(); }
  std::uint64_t bytes() const override { return out_.bytes(); }
  std::string_view method() const override { return file_.method(); }

  void write(const Batch& batch) override {
    const std::size_t size = batch.size_bytes();
    if (batch.memory() == MemoryKind::device) {
      const GpuScope scope(cuda::find_allocation(batch.data()).value().device);
      std::byte first{};
      if (out_.file().takes_device_memory())
        batch.copy_data({&first, 1});  // Waits for its kernels.
      if (out_.write_device_record({batch.data(), size})) return;
      out_.pin();
    }
    for (std::size_t done = 0; done < size;) {
      std::span<std::byte> room = out_.room();
      room = room.first(std::min(room.size(), size - done));
      batch.copy_data(room, done);
      out_.advance(room.size());
      done += room.size();
    }
    out_.end_record();
  }

  void write(const Burst& burst) override {
    std::array<const std::byte*, kMaxSegments> starts{};
    for (std::size_t segment = 0; segment < burst.segments(); ++segment)
      starts[segment] = fetch(burst, segment);
    const ChunkPool::Chunk& chunk = BurstAccess::chunk(burst);
    for (std::size_t i = 0; i < chunk.count; ++i) {
      const auto part = [&](std::size_t segment) {
        const Packet* packets = chunk.packets[segment];
        return std::span(starts[segment] + (packets[i].data - packets[0].data), packets[i].size);
      };
      joined_.clear();
      for (std::size_t s = 0; s < burst.segments() && burst.segments() > 1; ++s)
        joined_.insert(joined_.end(), part(s).begin(), part(s).end());
      const std::span<const std::byte> packet = burst.segments() > 1 ? joined_ : part(0);
      if (pcap_) {
        pcap_->write(packet, chunk.packets[0][i].framing, chunk.labels[i],
                     chunk.origins != nullptr ? &chunk.origins[i] : nullptr);
      } else {
        out_.append(packet);
        out_.end_record();
      }
    }
  }

 private:
  /// Where the host can read a segment's first packet. The others follow as they do in the burst.
  const std::byte* fetch(const Burst& burst, std::size_t segment) {
    const std::span<const Packet> packets = burst.packets(segment);
    if (burst.memory(segment) != MemoryKind::device) return packets.front().data;
    const int gpu = *BurstAccess::pool(burst).gpu();
    const std::size_t bytes = packets.back().data + packets.back().size - packets.front().data;
    Buffer& staging = staging_[segment];
    if (staging.size() <= bytes)
      staging = Buffer(std::bit_ceil(bytes + 1), {MemoryKind::host_pinned, gpu});
    const GpuScope scope(gpu);
    GpuStream& stream = streams_[gpu];
    cuda::copy(staging.data(), packets.front().data, bytes, stream.get());
    stream.synchronize();
    return staging.data();
  }

  BlockWriter out_;
  const RecordFile& file_ = out_.file();
  std::optional<PcapWriter> pcap_;
  std::array<Buffer, kMaxSegments> staging_;
  std::map<int, GpuStream> streams_;
  std::vector<std::byte> joined_;
};

}  // namespace

void check_write_method(const RecorderOptions& options) {
  if (options.method != WriteMethod::cufile || options.format == RecordFormat::raw) return;
  throw Error(Layer::config, "cuFile cannot write pcap, whose headers lie between the packets",
              "Record raw batches, or use the method direct.");
}

std::unique_ptr<Sink> make_block_sink(const std::string& path, const RecorderOptions& options,
                                      Diagnostics& diagnostics) {
  return std::make_unique<BlockSink>(path, options, diagnostics);
}

}  // namespace gpuwire::detail
