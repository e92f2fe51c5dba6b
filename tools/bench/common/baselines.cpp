#include "bench/common/baselines.h"

#include <poll.h>
#include <sys/socket.h>

#include <mutex>

#include "base/thread.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "peer/listener.h"
#include "peer/wire.h"
#include "verbs/queue_pair.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kLongestBaseline = 300ms;

std::vector<FileDescriptor> connect_plainly(Pair& pair, bool calls, unsigned count) {
  std::vector<FileDescriptor> sockets;
  if (calls) {
    const Message offer = pair.exchange({});
    const SocketAddress to =
        resolve_peer(pair.link().peer_address(), MessageReader(offer).get<std::uint16_t>());
    while (sockets.size() < count)
      sockets.push_back(dial({to, {.purpose = Purpose::baseline}, 10s}).socket->take_file());
    pair.barrier();
    return sockets;
  }
  EventLoop loop("gw-baseline");
  const auto listener =
      Listener::open(loop, resolve_peer(pair.address(), 0), {}, [&](const PeerSocket& caller) {
        if (caller.handshake.purpose != Purpose::baseline || sockets.size() == count) return;
        answer(*caller.socket, Purpose::baseline);
        sockets.push_back(caller.socket->take_file());
      });
  pair.exchange(pack(listener->address().port()));
  pair.barrier();
  loop.stop();
  return sockets;
}

/// Sends until `stop`, or receives until the end. Returns the bytes.
std::uint64_t stream(std::vector<pollfd> sockets, bool sends, TimePoint stop,
                     std::vector<std::span<std::byte>> memory) {
  std::vector<std::byte> cached(std::size_t{128} << 10, std::byte{'x'});
  if (memory.empty()) memory.emplace_back(cached);
  std::size_t turn = 0;
  std::span<std::byte> rest;
  std::uint64_t bytes = 0;
  while (!sockets.empty() && Clock::now() < stop) {
    poll(sockets.data(), sockets.size(), 10);
    std::erase_if(sockets, [&](const pollfd& socket) {
      if (socket.revents == 0) return false;
      if (rest.empty() || memory[0].data() == cached.data()) rest = memory[turn++ % memory.size()];
      const auto buffer = rest.first(std::min<std::size_t>(rest.size(), 1 << 20));
      const ssize_t moved = sends ? send(socket.fd, buffer.data(), buffer.size(), MSG_NOSIGNAL)
                                  : recv(socket.fd, buffer.data(), buffer.size(), 0);
      bytes += std::max<ssize_t>(moved, 0);
      rest = rest.subspan(std::max<ssize_t>(moved, 0));
      return moved == 0 || (moved < 0 && errno != EAGAIN);
    });
  }
  for (const pollfd& socket : sockets) shutdown(socket.fd, SHUT_WR);
  return bytes;
}

}  // namespace

double copy_rate(std::byte* to, const std::byte* from, const Slots& slots, std::optional<int> gpu,
                 std::uint32_t iters) {
  const GpuScope scope(gpu);
  std::optional<GpuStream> stream;
  if (gpu) stream.emplace();
  const auto repeat = [&](std::uint32_t count) {
    for (std::uint32_t i = 0; i < count; ++i) {
      for (std::uint64_t at = 0; at < slots.count * slots.stride; at += slots.stride) {
        if (stream) {
          cuda::copy(to + at, from + at, slots.bytes, stream->get());
        } else {
          std::memcpy(to + at, from + at, slots.bytes);
          asm volatile("" ::: "memory");  // Or the compiler could drop the repeats.
        }
      }
      if (stream) stream->synchronize();
    }
  };
  const auto seconds_for = [&](std::uint32_t count) {
    const TimePoint start = Clock::now();
    repeat(count);
    return std::max(to_seconds(Clock::now() - start), 1e-9);
  };
  repeat(1);
  const double fitting = to_seconds(kLongestBaseline) / seconds_for(1);
  iters = static_cast<std::uint32_t>(std::clamp<double>(fitting, 1, iters));
  repeat(iters / 10);
  return static_cast<double>(slots.bytes * slots.count) * iters / seconds_for(iters) / 1e9;
}

double verbs_rate(Pair& pair, const RdmaOptions& options, bool initiates, bool sends,
                  unsigned queue_pairs) {
  constexpr std::uint32_t kBytes = 1 << 20;
  constexpr std::uint32_t kDepth = 2;
  const RdmaEndpoint endpoint(options, pair.address());
  const Buffer memory(kBytes, {.name = "the baseline"});
  const MemoryKey key(endpoint.device, memory.as<std::byte>(), MemoryKey::kEveryAccess);
  std::deque<ReliablePair> all;
  Message own = pack(address_of(memory.data()), key.rkey());
  while (all.size() < queue_pairs)
    append(own, all.emplace_back(endpoint, ibv_qp_cap{kDepth, 1, 1, 1, 0}, kDepth).address);
  const Message theirs = pair.exchange(own);
  MessageReader fields(theirs);
  ibv_sge part{address_of(memory.data()), kBytes, key.lkey()};
  ibv_send_wr request{.sg_list = &part,
                      .num_sge = 1,
                      .opcode = sends ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                      .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {fields.get<std::uint64_t>(), fields.get<std::uint32_t>()};
  for (ReliablePair& each : all)
    endpoint.connect(*each.pair, each.address, fields.get<QpAddress>());
  pair.barrier();

  const TimePoint start = Clock::now();
  std::uint64_t posted = 0;
  std::uint64_t done = 0;
  const auto post = [&](ReliablePair& on) {
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(on.pair.get(), &request, &refused))
      refuse_verb("post the baseline's work request", code);
    ++posted;
  };
  while (initiates && posted < kDepth * all.size()) post(all[posted % all.size()]);
  for (std::size_t turn = 0; done < posted; ++turn) {
    ReliablePair& next = all[turn % all.size()];
    ibv_wc answer{};
    const bool has_ended = !next.queue.poll({&answer, 1}).empty();
    if (answer.status != IBV_WC_SUCCESS || Clock::now() - start > 60s) {
      throw Error(Layer::connection, "the baseline's transfer failed",
                  "Check the link, and look at the peer's output.");
    }
    done += has_ended ? 1 : 0;
    if (has_ended && Clock::now() - start < kLongestBaseline) post(next);
  }
  const auto per_second = static_cast<std::uint64_t>(static_cast<double>(done * kBytes) /
                                                     to_seconds(Clock::now() - start));
  const Message other = pair.exchange(pack(per_second));
  return static_cast<double>(initiates ? per_second : MessageReader(other).get<std::uint64_t>()) /
         1e9;
}

double tcp_rate(Pair& pair, bool sends, unsigned connections, unsigned threads,
                std::span<const std::span<std::byte>> memory) {
  const std::vector<FileDescriptor> sockets = connect_plainly(pair, pair.rank() == 0, connections);
  std::vector<std::vector<pollfd>> shares(std::min(threads, connections));
  for (std::size_t i = 0; i < sockets.size(); ++i)
    shares[i % shares.size()].push_back(
        {sockets[i].get(), sends ? short{POLLOUT} : short{POLLIN}, 0});

  pair.barrier();
  const TimePoint start = Clock::now();
  const TimePoint stop = start + (sends ? kLongestBaseline : 10s);
  std::atomic<std::uint64_t> bytes{0};
  std::vector<std::jthread> running;
  running.reserve(shares.size());
  for (std::size_t i = 0; i < shares.size(); ++i) {
    std::vector<std::span<std::byte>> own;
    for (const std::span<std::byte> each : memory) {
      const std::size_t size = each.size() / shares.size();
      if (size != 0) own.push_back(each.subspan(i * size, size));
    }
    running.push_back(start_thread("gw-baseline", {},
                                   [&, i, own] { bytes += stream(shares[i], sends, stop, own); }));
  }
  running.clear();
  const auto per_second =
      static_cast<std::uint64_t>(static_cast<double>(bytes) / to_seconds(Clock::now() - start));
  // The receiver's figure counts.
  const Message theirs = pair.exchange(pack(per_second));
  return static_cast<double>(sends ? MessageReader(theirs).get<std::uint64_t>() : per_second) / 1e9;
}

}  // namespace gpuwire::detail
