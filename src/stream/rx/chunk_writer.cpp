#include "stream/rx/chunk_writer.h"

#include <cstring>
#include <thread>

#include "base/prefetch.h"
#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {

ChunkWriter::ChunkWriter(const Spec& spec)
    : PacketWriter(
          {spec.accounts, spec.pool->max_packet_size(), spec.feeds_stage, spec.is_secondary}),
      spec_(spec),
      pool_(*spec.pool),
      is_in_place_(!pool_.has_memory()),
      borrows_(!is_in_place_ && spec.loans != nullptr && spec.loans->admit(pool_)) {
  if (is_in_place_) {
    pool_.refer_to(spec.loans->lending().memory);
    if (!pool_.segments().back().on_device()) return;
    const GpuScope scope(pool_.gpu());
    load_kernels(make_conversion(std::nullopt));
    joining_.emplace();
    return;
  }
  for (const ChunkPool::Segment& segment : pool_.segments()) {
    segment_writers_.emplace_back(segment, pool_.spec().capacity, spec.source_gpu,
                                  !spec.is_secondary);
  }
}

ChunkWriter::~ChunkWriter() {
  if (index_) pool_.release(*index_);
}

bool ChunkWriter::is_stage_behind() const {
  const ChunkPool::Spec& chunks = pool_.spec();
  return chunks.dense_capacity > chunks.capacity && !borrows_ && !spec_.source_gpu &&
         pool_.filled().size() >= std::max<std::size_t>(chunks.chunks / 8, 2);
}

bool ChunkWriter::open_chunk(TimePoint deadline) {
  if (!index_) index_ = pool_.take(deadline);
  // Pairs with the store in end_poll(), after the lender's last read.
  if (index_ && !lends_ && pool_.lent.load(std::memory_order_acquire) == &pool_[*index_]) {
    pool_.free().push(*std::exchange(index_, pool_.free().try_pop()));
  }
  if (!index_) return false;
  const GpuEvent* hold = pool_.hold_of(*index_);
  if (hold != nullptr && !hold->wait_until(deadline)) return false;
  chunk_ = &pool_[*index_];
  is_dense_ = is_stage_behind();
  for (std::size_t i = 0; i < segment_writers_.size(); ++i)
    segment_writers_[i].start(chunk_->data[i]);
  return true;
}

bool ChunkWriter::await_loans(TimePoint deadline) {
  constexpr Duration kNap = 50us;
  if (std::exchange(has_looked_for_loans_, true) && deadline == kAtOnce) return false;
  for (spec_.loans->reclaim_all(); spec_.loans->available() == 0; spec_.loans->reclaim_all()) {
    if (deadline == kAtOnce || Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(kNap);
  }
  has_looked_for_loans_ = false;
  return true;
}

ReceiveSpace ChunkWriter::receive_space() {
  if (segment_writers_.size() != 1) return {};
  // An engine would give each datagram the room of the longest. A copy lays small ones end to end.
  if (is_dense_ && 2 * last_packet_bytes_ < pool_.max_packet_size()) return {};
  pool_.lent.store(chunk_, std::memory_order_release);
  lends_ = true;
  return segment_writers_[0].receive_space(chunk_->count);
}

void ChunkWriter::append(std::span<const PacketView> views, const FlowTable::Rule* rule,
                         TimePoint now, std::int64_t arrival_ns) {
  const std::uint32_t first = chunk_->count;
  if (first == 0 && spec_.linger) {
    first_packet_at_ = now;
    deadline_ = now + *spec_.linger;
  }
  // Each field is stored where it belongs. A struct that is built first and then copied is read
  // back in other widths than it was written, which waits for every earlier store.
  if (ChunkPool::Label* label = chunk_->labels) {
    label += first;
    const std::uint32_t flow_id = rule != nullptr ? rule->id : 0;
    for (const PacketView& view : views) {
      prefetch_beyond(label);
      label->time_ns = view.time_source == TimeSource::worker ? arrival_ns : view.time_ns;
      label->flow_id = flow_id;
      label->payload_size = view.whole ? view.payload_size : 0;
      label->connection = view.connection;
      label->payload_offset = static_cast<std::uint16_t>(view.payload_offset);
      label->matched = rule != nullptr;
      label->time_source = view.time_source;
      ++label;
    }
  }
  if (chunk_->times_ns != nullptr) note_times(views, now, arrival_ns);
  for (std::size_t i = 0; chunk_->origins != nullptr && i < views.size(); ++i) {
    const PacketView& view = views[i];
    if (view.packet.framing == Framing::ethernet) continue;
    ChunkPool::Origin& origin = chunk_->origins[first + i];
    origin.key = view.key;
    origin.immediate = view.has_immediate ? std::optional(view.nic_tag) : std::nullopt;
    if (view.ipv6 != nullptr) std::memcpy(origin.ipv6.data(), view.ipv6, origin.ipv6.size());
  }
  if (is_in_place_) refer_to(views);
  for (std::size_t segment = 0, skipped = 0; segment < segment_writers_.size(); ++segment) {
    store_segment(views, segment, skipped);
    skipped += pool_.segments()[segment].bytes;
  }
  chunk_->count += views.size();
  last_packet_bytes_ = views.back().packet.size;
  if (room() == 0) flush();
}

void ChunkWriter::note_times(std::span<const PacketView> views, TimePoint now,
                             std::int64_t arrival_ns) {
  std::uint32_t index = chunk_->count;
  std::uint32_t unstamped = index != 0 ? chunk_->unstamped : 0;
  for (const PacketView& view : views) {
    const bool is_stamped = view.time_source != TimeSource::worker;
    chunk_->times_ns[index++] = is_stamped ? view.time_ns : arrival_ns;
    unstamped = is_stamped ? unstamped : index;
  }
  chunk_->unstamped = unstamped;
  chunk_->polled_at = now;
}

void ChunkWriter::on_deadline(TimePoint now) {
  if (!is_stage_behind()) return flush();
  is_dense_ = true;
  deadline_ = now + *spec_.linger;
}

/// A body on a GPU gets the part of its head that belongs to its segment, from a kernel.
void ChunkWriter::refer_to(std::span<const PacketView> views) {
  for (std::size_t index = chunk_->count; const PacketView& view : views) {
    spec_.loans->borrow(view, borrowed_);
    const std::uint32_t size = view.packet.size;
    std::uint32_t start = 0;
    for (std::size_t i = 0; const ChunkPool::Segment& segment : pool_.segments()) {
      const auto bytes =
          static_cast<std::uint32_t>(std::min<std::size_t>(size - start, segment.bytes));
      const std::byte* const data = (segment.on_device() ? view.packet.data : view.header) + start;
      chunk_->packets[i++][index] = {data, bytes, view.packet.framing};
      if (const std::uint32_t end = std::min(view.split, size);
          segment.on_device() && start < end) {
        pool_.joins_of(*index_)[joins_++] = {view.header + start, const_cast<std::byte*>(data),
                                             end - start, SideJob::Kind::join};
      }
      start += bytes;
    }
    chunk_->bytes += size;
    ++index;
  }
}

/// Puts one segment's part of each packet, which follows the bytes `skipped`, into the chunk.
void ChunkWriter::store_segment(std::span<const PacketView> views, std::size_t segment,
                                std::size_t skipped) {
  SegmentWriter& segment_writer = segment_writers_[segment];
  Packet* const parts = chunk_->packets[segment];
  const std::size_t longest = pool_.segments()[segment].bytes;
  std::size_t total = 0;
  for (std::size_t index = chunk_->count; const PacketView& view : views) {
    const std::size_t start = std::min<std::size_t>(skipped, view.packet.size);
    const std::span bytes(view.packet.data + start, std::min(view.packet.size - start, longest));
    Packet& part = parts[index];
    prefetch_beyond(&part);
    part.size = static_cast<std::uint32_t>(bytes.size());
    part.framing = view.packet.framing;
    if (view.on_device()) {
      const std::size_t in_head = std::min<std::size_t>(start, view.split);
      part.data = segment_writer.fetch(bytes, {view.header + in_head, view.split - in_head}, index);
    } else if (borrows_ && spec_.loans->borrow(view, borrowed_)) {
      part.data = bytes.data();
    } else {
      part.data = segment_writer.store(bytes, index);
    }
    copied_ += segment == 0 && part.data != bytes.data() ? 1 : 0;
    total += bytes.size();
    ++index;
  }
  chunk_->bytes += total;
}

void ChunkWriter::end_poll() {
  has_looked_for_loans_ = false;
  for (SegmentWriter& segment_writer : segment_writers_) segment_writer.finish_copies();
  if (std::exchange(lends_, false)) pool_.lent.store(nullptr, std::memory_order_release);
}

void ChunkWriter::flush() {
  if (chunk_ == nullptr || chunk_->count == 0) return;
  GpuStream* last = nullptr;
  for (SegmentWriter& segment_writer : segment_writers_) {
    GpuStream* copying = segment_writer.finish();
    if (copying == nullptr) continue;
    if (last != nullptr) last->synchronize();  // A chunk has one event.
    last = copying;
  }
  if (joins_ != 0) {
    const GpuScope scope(pool_.gpu());
    last = &*joining_;
    launch_side_jobs({}, pool_.joins_of(*index_).data(), std::exchange(joins_, 0), nullptr,
                     last->get());
  }
  if (last != nullptr) pool_.hold_for(*index_, last->get());
  if (!borrowed_.empty()) spec_.loans->await(spec_.pool, *index_, borrowed_);
  spec_.accounts->packets.add(chunk_->count);
  spec_.accounts->bytes.add(chunk_->bytes);
  spec_.accounts->bursts.add();
  if (copied_ != 0) spec_.accounts->copied.add(std::exchange(copied_, 0));
  pool_.filled().push(*index_);
  if (spec_.consumer != nullptr) spec_.consumer->notify();
  index_.reset();
  chunk_ = nullptr;
  deadline_ = kNever;
}

}  // namespace gpuwire::detail
