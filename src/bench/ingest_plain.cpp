// The baseline of `bench ingest`: the loop that one would write by hand.

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <deque>

#include "base/thread.h"
#include "bench/ingest_trial.h"
#include "bench/interrupt.h"
#include "bench/pattern.h"
#include "engines/udp/udp_link.h"
#include "memory/buffer.h"
#include "stream/pacer.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMessages = 64;

/// A socket on 127.0.0.1, and the address that it was given.
std::pair<FileDescriptor, SocketAddress> bind_loopback() {
  FileDescriptor fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress address = SocketAddress::wildcard(AF_INET);
  address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = address.length();
  if (!fd || bind(fd.get(), &address.any, length) != 0 ||
      getsockname(fd.get(), &address.any, &length) != 0) {
    throw Error(Layer::system, "cannot open a UDP socket on 127.0.0.1: " + describe_errno(),
                "Check that the loopback interface is up.");
  }
  return {std::move(fd), address};
}

class Pair {
 public:
  explicit Pair(const IngestTrial& trial)
      : trial_(trial),
        memory_(IngestTrial::kQueueBytes,
                {trial.gpu ? MemoryKind::host_pinned : MemoryKind::host, trial.gpu.value_or(0)}) {
    std::tie(receiver_, address_) = bind_loopback();
    sender_ = bind_loopback().first;
    set_receive_buffer(receiver_.get(), IngestTrial::kQueueBytes);
    if (connect(sender_.get(), &address_.any, address_.length()) != 0) {
      throw Error(Layer::system, "cannot connect on 127.0.0.1: " + describe_errno(),
                  "Check the firewall.");
    }
  }

  void send_until(TimePoint end) {
    Messages messages;
    for (std::size_t i = 0; i < kMessages; ++i) {
      messages.set(i, const_cast<std::byte*>(pattern_.of(i)), trial_.size);
    }
    Pacer pacer(trial_.pacing_mbps());
    pacer.resume(Clock::now());
    const std::size_t frame = trial_.size + kPlainHeaderBytes;
    const std::size_t count = std::clamp<std::size_t>(pacer.slice_bytes() / frame, 1, kMessages);
    for (TimePoint now = Clock::now(); now < end && !interrupted(); now = Clock::now()) {
      std::this_thread::sleep_until(pacer.admit(count * frame, now));
      sent_ += std::max(
          0, sendmmsg(sender_.get(), messages.headers.data(), static_cast<unsigned>(count), 0));
    }
    sending_ = false;
  }

  void receive() {
    Messages messages;
    const std::size_t slots = memory_.size() / trial_.size;
    for (;;) {
      for (std::size_t i = 0; i < kMessages; ++i) {
        messages.set(i, memory_.data() + (arrived_ + i) % slots * trial_.size, trial_.size);
      }
      const bool last_look = !sending_;
      const int got =
          recvmmsg(receiver_.get(), messages.headers.data(), kMessages, MSG_DONTWAIT, nullptr);
      if (got > 0) {
        arrived_ += got;
      } else if (last_look) {
        return;
      } else {
        pollfd readable{receiver_.get(), POLLIN, 0};
        poll(&readable, 1, 1);
      }
    }
  }

  std::uint64_t sent() const { return sent_; }
  std::uint64_t arrived() const { return arrived_; }

 private:
  struct Messages {
    std::array<iovec, kMessages> parts{};
    std::array<mmsghdr, kMessages> headers{};

    void set(std::size_t i, std::byte* data, std::size_t size) {
      parts[i] = {data, size};
      headers[i].msg_hdr.msg_iov = &parts[i];
      headers[i].msg_hdr.msg_iovlen = 1;
    }
  };

  IngestTrial trial_;
  Buffer memory_;
  Pattern pattern_;
  FileDescriptor receiver_;
  FileDescriptor sender_;
  SocketAddress address_{};
  std::atomic<bool> sending_{true};
  std::uint64_t sent_ = 0;
  std::uint64_t arrived_ = 0;
};

}  // namespace

std::uint16_t free_udp_port() {
  return bind_loopback().second.port();
}

IngestOutcome ingest_plainly(const IngestTrial& trial) {
  std::deque<Pair> pairs;
  while (pairs.size() < trial.queues) pairs.emplace_back(trial);
  const TimePoint start = Clock::now();
  const TimePoint end = start + from_seconds(trial.seconds);
  std::vector<std::jthread> threads;
  for (std::uint32_t queue = 0; Pair & pair : pairs) {
    threads.push_back(
        start_thread("gw-plain-tx", trial.tx_core(queue), [&pair, end] { pair.send_until(end); }));
    threads.push_back(
        start_thread("gw-plain-rx", trial.rx_core(queue++), [&pair] { pair.receive(); }));
  }
  threads.clear();
  IngestOutcome outcome{.seconds = to_seconds(Clock::now() - start)};
  for (const Pair& pair : pairs) {
    outcome.sent += pair.sent();
    outcome.arrived += pair.arrived();
  }
  return outcome;
}

}  // namespace gpuwire::detail
