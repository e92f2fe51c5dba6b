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

class ShmRoute : public Route {
 public:
  ShmRoute(Resources& engine, const SessionSetup& opening, const MemoryLocation& where)
      : resources(engine),
        workers(opening.workers),
        connection_(*opening.connection),
        local_(opening.local->data),
        remote_(where.pointer()) {
    if (where.is_this_process()) {
      method = "memcpy within this process";
    } else if (where.is_mappable()) {
      remote_ =
          mapping_.emplace(where.file, where.offset, opening.remote.size, std::nullopt).data();
      if (opening.is_remote_read_only) mapping_->forbid_writes();
      method = "memcpy to and from the peer's memory, which is mapped here";
    } else {
      process_ = where.host_token.process;
      std::byte probe{};
      if (!call(false, iovec{&probe, 1}, iovec{remote_, 1})) {
        decline("the peer's memory is not from allocate(), and process_vm_readv says: " +
                describe_errno());
      }
      method = "process_vm_writev and readv, since the peer's memory is not from allocate()";
    }
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work,
                                                 std::size_t max_pieces) override;

  TransferStatus copy(const RequestData& work, std::span<const Piece> pieces) const {
    if (process_ != 0) return copy_by_kernel(work, pieces);
    // On a worker, time may have passed since the request was accepted.
    std::uint64_t unchecked = work.may_block && workers.size() == 1 ? 0 : kBytesBetweenChecks;
    for (Piece rest : pieces) {
      while (rest.bytes > 0) {
        if (unchecked >= kBytesBetweenChecks) {
          if (const TransferStatus status = check(work); status != TransferStatus::done)
            return status;
          unchecked = 0;
        }
        const std::uint64_t bytes = std::min(rest.bytes, kMostBytes);
        std::byte* const local = local_ + rest.local_offset;
        std::byte* const remote = remote_ + rest.remote_offset;
        std::memmove(work.is_write ? remote : local, work.is_write ? local : remote, bytes);
        rest = {rest.local_offset + bytes, rest.remote_offset + bytes, rest.bytes - bytes};
        unchecked += bytes;
      }
    }
    store(signal_in(remote_, work.signal));
    return TransferStatus::done;
  }

  Resources& resources;
  WorkerPool& workers;

 private:
  static constexpr std::uint64_t kBytesBetweenChecks = std::uint64_t{1} << 20;
  /// In one copy. A long memcpy bypasses the cache, and a system call takes at most 2 GiB.
  static constexpr std::uint64_t kMostBytes = std::uint64_t{64} << 20;

  /// Done if the copy may go on.
  TransferStatus check(const RequestData& work) const {
    connection_.fail_if_silent(Clock::now());
    return work.is_cancelled() ? TransferStatus::cancelled : connection_.status();
  }

  bool call(bool is_write, const iovec& local, const iovec& remote, std::size_t count = 1) const {
    std::size_t bytes = 0;
    for (const iovec& part : std::span(&local, count)) bytes += part.iov_len;
    const ssize_t moved = (is_write ? process_vm_writev : process_vm_readv)(process_, &local, count,
                                                                            &remote, count, 0);
    if (moved >= 0) errno = EFAULT;
    return moved == static_cast<ssize_t>(bytes);
  }

  TransferStatus copy_by_kernel(const RequestData& work, std::span<const Piece> pieces) const {
    std::array<iovec, 256> local;
    std::array<iovec, 256> remote;
    for (std::uint64_t offset = 0; !pieces.empty();) {
      std::size_t count = 0;
      for (std::uint64_t room = kMostBytes; room > 0 && count < local.size() && !pieces.empty();) {
        const Piece& piece = pieces.front();
        const std::uint64_t bytes = std::min(room, piece.bytes - offset);
        local[count] = {local_ + piece.local_offset + offset, bytes};
        remote[count++] = {remote_ + piece.remote_offset + offset, bytes};
        room -= bytes;
        offset = (offset + bytes) % piece.bytes;
        if (offset == 0) pieces = pieces.subspan(1);
      }
      // The peer's process id means nothing once it has gone.
      if (const TransferStatus status = check(work); status != TransferStatus::done) return status;
      if (!call(work.is_write, local[0], remote[0], count)) return failure();
    }
    if (!work.signal) return TransferStatus::done;
    std::uint64_t value = work.signal->value;
    // A system call is no barrier on Arm. This pairs with the target's acquiring load of the word.
    if constexpr (!kKeepsStoresInOrder) std::atomic_thread_fence(std::memory_order_release);
    return call(true, iovec{&value, sizeof value},
                iovec{remote_ + work.signal->remote_offset, sizeof value})
               ? TransferStatus::done
               : failure();
  }

  TransferStatus failure() const {
    if (errno == ESRCH) connection_.fail(TransferStatus::peer_lost);
    return TransferStatus::failed;
  }

  Connection& connection_;
  std::byte* local_;
  std::byte* remote_;
  std::optional<SharedMemory> mapping_;
  pid_t process_ = 0;  ///< Set if `remote_` is an address in that process.
};

class ShmRequest : public TransportRequest {
 public:
  ShmRequest(const ShmRoute& route, RequestData& work, std::size_t max_pieces)
      : route_(route),
        work_(work),
        chunks_(work, max_pieces, route.workers.size(), route.resources.options) {
    for (unsigned i = 0; i < chunks_.most(); ++i) shares_.emplace_back(*this, i);
  }

  void start() override {
    const unsigned count = chunks_.cut();
    // Handing one chunk to another core would only add a wait and a cold cache.
    if (count == 1 && work_.may_block) return shares_[0].run();
    for (unsigned i = 0; i < count; ++i) route_.workers.next().post(shares_[i]);
  }

 private:
  struct ShmChunk final : EventLoop::Job {
    ShmChunk(ShmRequest& owner, unsigned chunk) : request(owner), index(chunk) {}
    void run() override {
      request.chunks_.complete(request.route_.copy(request.work_, request.chunks_[index]));
    }

    ShmRequest& request;
    unsigned index;
  };

  const ShmRoute& route_;
  RequestData& work_;
  Chunks chunks_;
  std::vector<ShmChunk> shares_;
};

std::unique_ptr<TransportRequest> ShmRoute::make_request(RequestData& work,
                                                         std::size_t max_pieces) {
  return std::make_unique<ShmRequest>(*this, work, max_pieces);
}

class Shm : public Transport {
 public:
  explicit Shm(Resources& resources) : resources_(resources) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (opening.local->on_gpu() || opening.remote.on_gpu()) decline("it cannot reach GPU memory");
    const Message grant = opening.ask({});
    Reader fields(grant);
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
