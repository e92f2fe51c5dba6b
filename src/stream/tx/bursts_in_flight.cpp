#include "stream/tx/bursts_in_flight.h"

namespace gpuwire::detail {

BurstsInFlight::BurstsInFlight(ChunkPool& chunks, TxAccounts& accounts, bool counts_on_reap)
    : chunks_(chunks),
      accounts_(accounts),
      counts_on_reap_(counts_on_reap),
      bursts_(chunks.spec().chunks),
      ranges_(kMostRanges) {}

void BurstsInFlight::add(std::uint32_t chunk, std::size_t first, std::size_t count, bool is_held) {
  if (count == 0) return;
  const Range range{chunk, static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(count)};
  if (!counts_on_reap_) count_sent(range);
  if (!is_held) return;
  ranges_[newest_++ % kMostRanges] = range;
  held_chunks_ += bursts_[chunk].held == 0 ? 1 : 0;
  bursts_[chunk].held += range.count;
}

void BurstsInFlight::end_burst(std::uint32_t chunk) {
  Progress& burst = bursts_[chunk];
  burst.has_ended = true;
  finish(chunk, !counts_on_reap_ || burst.held == 0, burst.held == 0);
}

void BurstsInFlight::settle(TxEngine::Reaped reaped) {
  while (reaped.count != 0 && !empty()) {
    Range& range = ranges_[oldest_ % kMostRanges];
    const Range done{range.chunk, range.first,
                     static_cast<std::uint32_t>(std::min<std::size_t>(range.count, reaped.count))};
    if (counts_on_reap_ && reaped.were_sent) count_sent(done);
    reaped.count -= done.count;
    range.first += done.count;
    range.count -= done.count;
    if (range.count == 0) ++oldest_;
    Progress& burst = bursts_[done.chunk];
    burst.held -= done.count;
    if (burst.held != 0) continue;
    --held_chunks_;
    if (burst.has_ended) finish(done.chunk, counts_on_reap_, true);
  }
}

void BurstsInFlight::count_sent(const Range& range) {
  bursts_[range.chunk].sent += range.count;
  accounts_.packets.add(range.count);
  accounts_.bytes.add(chunks_[range.chunk].size_of(range.first, range.count));
}

void BurstsInFlight::finish(std::uint32_t chunk, bool counts, bool frees) {
  if (counts) {
    accounts_.unsent.add(chunks_[chunk].count - bursts_[chunk].sent);
    accounts_.bursts.add(bursts_[chunk].sent != 0 ? 1 : 0);
  }
  if (frees) {
    bursts_[chunk] = {};
    chunks_.release(chunk);
  }
  if (!counts) return;
  ++counted_;
  progress_.notify();
}

}  // namespace gpuwire::detail
