#include "transfer/transports/shm/shm.h"

#include <sys/uio.h>

#include "transfer/chunks.h"
#include "transfer/connection.h"
#include "transfer/transports/same_host.h"

namespace gpuwire::detail {
namespace {

#ifdef __x86_64__
constexpr bool kKeepsStoresInOrder = true;
#else
constexpr bool kKeepsStoresInOrder = false;
#endif

constexpr std::uint64_t kBytesBetweenChecks = std::uint64_t{1} << 20;
/// In one copy. A long memcpy bypasses the cache, and a system call takes at most 2 GiB.
constexpr std::uint64_t kMostCopiedBytes = std::uint64_t{64} << 20;
constexpr unsigned kMostCallEntries = 256;

class ShmRoute final : public Route {
 public:
  ShmRoute(Resources& resources, const SessionSetup& opening, const MemoryLocation& where)
      : resources_(resources), connection_(*opening.connection), remote_(where.pointer()) {
    carrier = carrier_named("shm");
    if (where.is_this_process()) {
      mapped = remote_;
      method = "memcpy within this process";
    } else if (where.is_mappable()) {
      mapped = mapping_.emplace(where.file, where.offset, opening.remote.size, std::nullopt).data();
      if (opening.is_remote_read_only) mapping_->forbid_writes();
      method = "memcpy to and from the peer's memory, which is mapped here";
    } else {
      process_ = where.host_token.process;
      std::byte probe{};
      if (!try_to_copy_once(false, {&probe, 1}, 0)) {
        decline("the peer's memory is not from allocate(), and process_vm_readv says: " +
                describe_errno());
      }
      method = "process_vm_writev and readv, since the peer's memory is not from allocate()";
      packing = {.maps_buffer = true, .gathers = kMostCallEntries};
    }
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work) override;

  /// Done if the copy may go on.
  TransferStatus check(const RequestData& work) const {
    connection_.fail_if_silent(Clock::now());
    return work.is_cancelled() ? TransferStatus::cancelled : connection_.status();
  }

  /// Copies some of the cursor's first group, which is of this route.
  bool try_to_copy(Cursor& cursor, bool is_write) const {
    if (mapped == nullptr) return try_to_copy_by_kernel(cursor, is_write) || note_failure();
    const bool is_long = cursor.group().mean_piece_bytes() > kBytesBetweenChecks;
    cursor.take(is_long ? kMostCopiedBytes : kBytesBetweenChecks, is_long ? 1 : Group::kMostPieces)
        .copy(mapped, is_write);
    return true;
  }

  bool try_to_store(Signal signal) const {
    if (mapped != nullptr) {
      store(signal_in(mapped, signal));
      return true;
    }
    // A system call is no barrier on Arm. This pairs with the target's acquiring load of the word.
    if constexpr (!kKeepsStoresInOrder) std::atomic_thread_fence(std::memory_order_release);
    return try_to_copy_once(true, {&signal.value, sizeof signal.value}, signal.remote_offset) ||
           note_failure();
  }

 private:
  bool try_to_call(bool is_write, std::span<const iovec> local, std::span<const iovec> remote,
                   std::uint64_t bytes) const {
    const ssize_t moved = (is_write ? process_vm_writev : process_vm_readv)(
        process_, local.data(), local.size(), remote.data(), remote.size(), 0);
    if (moved >= 0) errno = EFAULT;
    return moved == static_cast<ssize_t>(bytes);
  }

  bool try_to_copy_once(bool is_write, const iovec& local, std::uint64_t remote_offset) const {
    const iovec remote{remote_ + remote_offset, local.iov_len};
    return try_to_call(is_write, {&local, 1}, {&remote, 1}, local.iov_len);
  }

  /// The kernel pins the pages of each remote entry, so neighbours share one.
  bool try_to_copy_by_kernel(Cursor& cursor, bool is_write) const {
    std::array<iovec, kMostCallEntries> local;
    std::array<iovec, kMostCallEntries> remote;
    std::size_t locals = 0;
    std::size_t remotes = 0;
    std::uint64_t bytes = 0;
    std::uint64_t remote_end = UINT64_MAX;
    const Group& group = cursor.group();
    while (!cursor.empty() && &cursor.group() == &group && locals < local.size() &&
           bytes < kMostCopiedBytes) {
      const Piece piece = cursor.take_piece(kMostCopiedBytes - bytes);
      local[locals++] = {group.local_data + piece.local_offset, piece.bytes};
      if (piece.remote_offset != remote_end) remote[remotes++] = {remote_ + piece.remote_offset, 0};
      remote[remotes - 1].iov_len += piece.bytes;
      remote_end = piece.remote_offset + piece.bytes;
      bytes += piece.bytes;
    }
    return try_to_call(is_write, {local.data(), locals}, {remote.data(), remotes}, bytes);
  }

  bool note_failure() const {
    if (errno == ESRCH) connection_.fail(TransferStatus::peer_lost);
    return false;
  }

  Resources& resources_;
  Connection& connection_;
  std::optional<SharedMemory> mapping_;
  // For memory that is not mapped.
  pid_t process_ = 0;
  std::byte* remote_;  ///< In that process.
};

class ShmRequest final : public TransportRequest {
 public:
  ShmRequest(Resources& resources, RequestData& work)
      : resources_(resources),
        work_(work),
        chunks_(work, resources.workers.size(), resources.options) {
    for (unsigned i = 0; i < chunks_.most(); ++i) shares_.emplace_back(*this, i);
  }

  void start() override {
    // Handing one chunk to another core would only add a wait and a cold cache.
    work_.stays_whole = work_.may_block && resources_.options.workers <= 1;
    const unsigned count = chunks_.cut();
    if (count == 1 && work_.may_block) return chunks_.complete(copy(chunks_[0], true));
    for (unsigned i = 0; i < count; ++i) resources_.workers.next().post(shares_[i]);
  }

 private:
  struct ShmChunk final : EventLoop::Job {
    ShmChunk(ShmRequest& owner, unsigned chunk) : request(owner), index(chunk) {}
    void run() override { request.chunks_.complete(request.copy(request.chunks_[index], false)); }

    ShmRequest& request;
    unsigned index;
  };

  /// `is_checked` says that no time has passed since the request was accepted.
  TransferStatus copy(Cursor cursor, bool is_checked) const {
    while (!cursor.empty() || work_.signal) {
      const bool has_data = !cursor.empty();
      const auto& route = route_of<ShmRoute>(has_data ? cursor.group().pair : work_.signal_pair);
      // The peer's process id means nothing once it has gone.
      if (!std::exchange(is_checked, false) && (has_data || route.mapped == nullptr)) {
        if (const TransferStatus status = route.check(work_); status != TransferStatus::done)
          return status;
      }
      if (!(has_data ? route.try_to_copy(cursor, work_.is_write)
                     : route.try_to_store(*work_.signal)))
        return TransferStatus::failed;
      if (!has_data) break;
    }
    return TransferStatus::done;
  }

  Resources& resources_;
  RequestData& work_;
  Chunks chunks_;
  std::vector<ShmChunk> shares_;
};

std::unique_ptr<TransportRequest> ShmRoute::make_request(RequestData& work) {
  return std::make_unique<ShmRequest>(resources_, work);
}

class Shm : public Transport {
 public:
  explicit Shm(Resources& resources) : resources_(resources) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (opening.local->on_gpu() || opening.remote.on_gpu()) decline("it cannot reach GPU memory");
    const Message grant = opening.ask({});
    MessageReader fields(grant);
    return std::make_unique<ShmRoute>(resources_, opening, MemoryLocation::read(fields));
  }

  Message grant(const SetupMessage& setup_message) override {
    return pack(MemoryLocation::of(*setup_message.region, resources_));
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<Transport> make_shm(Resources& resources) {
  return std::make_unique<Shm>(resources);
}

}  // namespace gpuwire::detail
