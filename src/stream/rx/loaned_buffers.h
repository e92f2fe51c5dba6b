#pragma once

#include "base/fifo.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {

/// The buffers of one engine that chunks refer to instead of holding a copy. The engine keeps
/// some back, so a slow consumer never starves the NIC. For the poller's thread.
class LoanedBuffers {
 public:
  struct Loan {
    std::uintptr_t token = 0;
    Loan* behind = nullptr;
  };
  using List = Fifo<Loan>;

  LoanedBuffers(RxEngine& engine, const Lending& lending);

  /// Whether its chunks can refer to the engine's buffers. If so, it keeps their memory alive.
  bool admit(ChunkPool& pool) const;
  /// Whether such chunks could refer to all of their packets, and need no memory.
  bool can_hold(const ChunkPool::Spec& chunks) const;
  const Lending& lending() const { return lending_; }
  std::size_t available() const { return available_; }
  /// Adds a PacketView::buffer to the list, unless there is none to spare.
  bool borrow(const PacketView& view, List& list) {
    if (view.buffer == 0 || unused_.empty()) return false;
    Loan& loan = unused_.pop();
    engine_.keep({&view, 1}, &loan.token);
    list.push(loan);
    --available_;
    return true;
  }
  /// Takes the list of a chunk that is about to go to its consumer.
  void await(const std::shared_ptr<ChunkPool>& pool, std::uint32_t chunk, List& list);
  /// Gives back the buffers of chunks that have been released.
  void reclaim();
  /// The same, but looks at every chunk.
  void reclaim_all();

 private:
  struct ChunkLoans {
    std::shared_ptr<ChunkPool> pool;
    std::uint32_t chunk = 0;
    std::uint32_t turn = 0;
    List loans;
    ChunkLoans* behind = nullptr;
  };

  bool try_reclaim(ChunkLoans& loaned);

  RxEngine& engine_;
  const Lending lending_;
  std::vector<Loan> loans_;
  std::vector<ChunkLoans> chunk_loans_;
  std::size_t available_ = loans_.size();
  List unused_;
  Fifo<ChunkLoans> unused_chunk_loans_;
  Fifo<ChunkLoans> open_;
};

}  // namespace gpuwire::detail
