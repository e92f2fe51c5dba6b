#include "transfer/transports/shm/shm.h"

#include <sys/uio.h>

#include "transfer/chunks.h"
#include "transfer/connection.h"
#include "transfer/transports/same_host.h"

namespace gpuwire::detail {
namespace {

class ShmRoute : public Route {
 public:
  ShmRoute(Resources& engine, const SessionSetup& opening, const MemoryLocation& where)
      : resources(engine),
        connection_(*opening.connection),
        local_(opening.local->data),
        remote_(where.pointer()) {
    if (where.is_this_process()) {
      method = "memcpy within this process";
    } else if (where.is_mappable()) {
      remote_ =
          mapping_.emplace(where.file, where.offset, opening.remote.size, std::nullopt).data();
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
    for (const Piece& piece : pieces) {
      std::byte* const local = local_ + piece.local_offset;
      std::byte* const remote = remote_ + piece.remote_offset;
      std::memmove(work.is_write ? remote : local, work.is_write ? local : remote, piece.bytes);
    }
    store(signal_in(remote_, work.signal));
    return TransferStatus::done;
  }

  Resources& resources;

 private:
  bool call(bool is_write, const iovec& local, const iovec& remote, std::size_t count = 1) const {
    std::size_t bytes = 0;
    for (const iovec& part : std::span(&local, count)) bytes += part.iov_len;
    const ssize_t moved = (is_write ? process_vm_writev : process_vm_readv)(process_, &local, count,
                                                                            &remote, count, 0);
    if (moved >= 0) errno = EFAULT;
    return moved == static_cast<ssize_t>(bytes);
  }

  TransferStatus copy_by_kernel(const RequestData& work, std::span<const Piece> pieces) const {
    // Well under the 2 GiB that one call takes. The peer is checked between calls, since its
    // process id means nothing once it has gone.
    constexpr std::uint64_t kMostBytes = std::uint64_t{64} << 20;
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
      errno = ESRCH;
      if (connection_.status() != TransferStatus::done ||
          Clock::now() >= connection_.alive_until() ||
          !call(work.is_write, local[0], remote[0], count)) {
        return failure();
      }
    }
    if (!work.signal) return TransferStatus::done;
    std::uint64_t value = work.signal->value;
    // The store is a system call of its own, and so follows the data.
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
        chunks_(work, max_pieces, route.resources.options.workers, route.resources.options) {
    for (unsigned i = 0; i < chunks_.most(); ++i) shares_.emplace_back(*this, i);
  }

  void start() override {
    const unsigned count = chunks_.cut();
    // Handing one chunk to another core would only add a wait and a cold cache.
    if (count == 1) return shares_[0].run();
    Resources& resources = route_.resources;
    for (unsigned i = 0; i < count; ++i)
      resources.workers[resources.next_worker()]->post(shares_[i]);
  }

 private:
  struct ShmChunk final : EventLoop::Job {
    ShmChunk(ShmRequest& owner, unsigned chunk) : make_request(owner), index(chunk) {}
    void run() override {
      make_request.chunks_.complete(
          make_request.route_.copy(make_request.work_, make_request.chunks_[index]));
    }

    ShmRequest& make_request;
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

  Message grant(const std::shared_ptr<const Region>& region, std::uint64_t) override {
    return pack(MemoryLocation::of(*region, resources_));
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<Transport> make_shm(Resources& resources) {
  return std::make_unique<Shm>(resources);
}

}  // namespace gpuwire::detail
