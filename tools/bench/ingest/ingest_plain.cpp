// The baseline of `bench ingest`: the loop that one would write by hand.

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <deque>

#include "base/posix.h"
#include "base/thread.h"
#include "bench/common/loopback_socket.h"
#include "bench/ingest/ingest_trial.h"
#include "measure/interrupt.h"
#include "memory/buffer.h"
#include "packet/frame.h"
#include "stream/tx/pacer.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMessages = 64;

struct Messages {
  std::array<iovec, kMessages> parts{};
  std::array<mmsghdr, kMessages> headers{};

  void set(std::size_t i, std::byte* data, std::size_t size) {
    parts[i] = {data, size};
    headers[i].msg_hdr.msg_iov = &parts[i];
    headers[i].msg_hdr.msg_iovlen = 1;
  }
};

/// Sends to each of the connected sockets in turn. Returns the number of packets.
std::uint64_t send_until(const IngestTrial& trial, std::span<const LoopbackSocket> sockets,
                         const Pattern& pattern, TimePoint end) {
  Messages messages;
  for (std::size_t i = 0; i < kMessages; ++i)
    messages.set(i, const_cast<std::byte*>(pattern.of(i)), trial.size);
  Pacer pacer(trial.pacing_mbps());
  pacer.resume(Clock::now());
  const std::size_t frame = trial.size + kPlainHeaderBytes;
  const std::size_t count = std::clamp<std::size_t>(pacer.slice_bytes() / frame, 1, kMessages);
  std::uint64_t sent = 0;
  std::size_t turn = 0;
  for (TimePoint now = Clock::now(); now < end && !interrupted(); now = Clock::now()) {
    std::this_thread::sleep_until(pacer.admit(count * frame, now));
    sent += std::max(0, sendmmsg(sockets[turn++ % sockets.size()].fd.get(), messages.headers.data(),
                                 static_cast<unsigned>(count), 0));
  }
  return sent;
}

struct PlainReceiver {
  explicit PlainReceiver(const IngestTrial& trial)
      : memory(IngestTrial::kQueueBytes,
               {trial.gpu ? MemoryKind::host_pinned : MemoryKind::host, trial.gpu.value_or(0)}) {
    set_receive_buffer(socket.fd.get(), IngestTrial::kQueueBytes);
  }

  /// Returns the number of packets.
  std::uint64_t receive(std::size_t size, const std::stop_token& senders_done) const {
    Messages messages;
    const std::size_t slots = memory.size() / size;
    for (std::uint64_t arrived = 0;;) {
      for (std::size_t i = 0; i < kMessages; ++i)
        messages.set(i, memory.data() + (arrived + i) % slots * size, size);
      const bool last_look = senders_done.stop_requested();
      const int got =
          recvmmsg(socket.fd.get(), messages.headers.data(), kMessages, MSG_DONTWAIT, nullptr);
      if (got > 0) {
        arrived += got;
      } else if (last_look) {
        return arrived;
      } else {
        await(socket.fd.get(), POLLIN, deadline_after(1ms));
      }
    }
  }

  Buffer memory;
  LoopbackSocket socket;
};

}  // namespace

IngestOutcome ingest_plainly(const IngestTrial& trial) {
  std::deque<PlainReceiver> receivers;
  while (receivers.size() < trial.queues) receivers.emplace_back(trial);
  std::vector<std::vector<LoopbackSocket>> senders(trial.tx_queues);
  for (std::uint32_t flow = 0; flow < trial.flows(); ++flow) {
    const SocketAddress& to = receivers[flow % trial.queues].socket.address;
    if (connect(senders[flow % trial.tx_queues].emplace_back().fd.get(), &to.any, to.length()) !=
        0) {
      throw Error(Layer::system, "cannot connect on 127.0.0.1: " + describe_errno(),
                  "Check the firewall.");
    }
  }
  const Pattern pattern;
  std::atomic<std::uint64_t> sent{0};
  std::atomic<std::uint64_t> arrived{0};
  const TimePoint start = Clock::now();
  std::vector<std::jthread> receiving;
  std::vector<std::jthread> sending;
  receiving.reserve(trial.queues);
  sending.reserve(trial.tx_queues);
  for (std::uint32_t i = 0; i < trial.queues; ++i) {
    receiving.push_back(
        start_thread("gw-plain-rx", trial.rx_core(i), [&, i](const std::stop_token& stop) {
          arrived += receivers[i].receive(trial.size, stop);
        }));
  }
  for (std::uint32_t i = 0; i < trial.tx_queues; ++i) {
    sending.push_back(start_thread("gw-plain-tx", trial.tx_core(i), [&, i] {
      sent += send_until(trial, senders[i], pattern, start + from_seconds(trial.seconds));
    }));
  }
  sending.clear();
  for (std::jthread& thread : receiving) thread.request_stop();
  receiving.clear();
  return {sent, arrived, to_seconds(Clock::now() - start)};
}

}  // namespace gpuwire::detail
