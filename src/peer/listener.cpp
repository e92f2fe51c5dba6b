#include "peer/listener.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostCallers = 128;
constexpr Duration kHandshakeTimeout = 10s;

FileDescriptor open_spare_file() {
  return FileDescriptor::from([] { return open("/", O_PATH | O_CLOEXEC); });
}

/// A caller is refused while there is still memory to tell it why, and for those that are
/// connected.
bool has_memory_to_spare() {
  constexpr std::size_t kSpareBytes = std::size_t{16} << 20;
  void* const probe =
      mmap(nullptr, kSpareBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, kSpareBytes) == 0;
}

}  // namespace

/// A connection whose handshake has not arrived yet.
class Listener::Caller : public EventLoop::Source {
 public:
  Caller(Listener& listener, FileDescriptor file)
      : listener_(listener), socket_(std::make_shared<Socket>(std::move(file))) {}

  int socket() const { return socket_->get(); }
  bool is_slow() const { return deadline_after(kHandshakeTimeout) > deadline_ + 100ms; }

  void leave() {
    listener_.loop_.remove(*this);
    std::erase_if(listener_.callers_, [this](const auto& other) { return other.get() == this; });
  }

  TimePoint service() override {
    Step step = Step::refused;
    try {
      step = advance();
      if (step == Step::again) return kAtOnce;
      if (step == Step::blocked && Clock::now() < deadline_) return deadline_;
      leave();
      if (step == Step::arrived) listener_.handler_({socket_, handshake_});
    } catch (const std::exception&) {
      leave();
      listener_.refuse(*socket_, Refused::no_memory);
    }
    socket_.reset();
    return kNever;
  }

 private:
  enum class Step { blocked, again, arrived, refused };

  Step advance() {
    if (is_starting_tls_) return continue_tls();
    ssize_t count = 1;
    while (got_ < sizeof handshake_ &&
           (count = socket_->receive(reinterpret_cast<char*>(&handshake_) + got_,
                                     sizeof handshake_ - got_)) > 0) {
      got_ += count;
    }
    if (handshake_.magic != Handshake::kMagic) return Step::refused;
    if (got_ < sizeof handshake_)
      return count < 0 && errno == EAGAIN ? Step::blocked : Step::refused;
    if (handshake_.protocol != Handshake::kProtocol) answer(*socket_, {});
    if (handshake_.protocol != Handshake::kProtocol || socket_->is_encrypted())
      return Step::arrived;

    const Admission& admission = listener_.admission_;
    const bool wants_tls = handshake_.purpose == Purpose::tls;
    if (admission.encryption == (wants_tls ? Encryption::off : Encryption::on)) {
      listener_.refuse(*socket_, wants_tls ? Refused::has_no_tls : Refused::needs_tls);
      return Step::refused;
    }
    if (!has_memory_to_spare()) {
      listener_.refuse(*socket_, Refused::no_memory);
      return Step::refused;
    }
    if (!wants_tls) return Step::arrived;
    answer(*socket_, Purpose::tls);
    socket_->start_tls(admission.key, false);
    is_starting_tls_ = true;
    got_ = 0;
    return Step::again;
  }

  Step continue_tls() {
    const Socket::TlsProgress progress = socket_->continue_tls();
    if (progress == Socket::TlsProgress::blocked) return Step::blocked;
    if (progress == Socket::TlsProgress::other_key)
      listener_.admission_.on_refusal(Refused::other_key);
    is_starting_tls_ = false;
    return progress == Socket::TlsProgress::done ? Step::again : Step::refused;
  }

  Listener& listener_;
  std::shared_ptr<Socket> socket_;
  Handshake handshake_;
  std::size_t got_ = 0;
  bool is_starting_tls_ = false;
  const TimePoint deadline_ = deadline_after(kHandshakeTimeout);
};

Listener::Listener(EventLoop& loop, const SocketAddress& address, Admission admission,
                   Handler handler)
    : loop_(loop),
      admission_(std::move(admission)),
      handler_(std::move(handler)),
      spare_file_(open_spare_file()),
      socket_(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (socket_) {
    set_option(socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(socket_.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Connections inherit it.
  }
  if (!socket_ || bind(socket_.get(), &address.any, address.length()) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    const bool foreign = errno == EADDRNOTAVAIL;
    const std::string message = fmt::format("cannot listen at {} port {}: {}", address.host(),
                                            address.port(), describe_errno());
    if (foreign) {
      throw Error(Layer::device, message, "This machine's addresses are " + list_addresses() + ".");
    }
    throw Error(Layer::connection, message, "Choose another port.");
  }
  address_ = local_address_of(socket_.get());
  if (admission_.encryption == Encryption::automatic && !address_.is_loopback())
    admission_.encryption = Encryption::on;
}

std::shared_ptr<Listener> Listener::open(EventLoop& loop, const SocketAddress& address,
                                         Admission admission, Handler handler) {
  std::shared_ptr<Listener> listener(
      new Listener(loop, address, std::move(admission), std::move(handler)));
  loop.call([&] { loop.add(listener, listener->socket_.get()); });
  return listener;
}

void Listener::close() {
  while (!callers_.empty()) callers_.front()->leave();
  loop_.remove(*this);
  socket_ = {};
  spare_file_ = {};
}

FileDescriptor Listener::accept() const {
  return FileDescriptor::from(
      [&] { return accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

void Listener::refuse(Socket& caller, Refused why) const {
  answer(caller, Purpose::refusal, {static_cast<std::uint64_t>(why)});
  // On loopback, a caller tries in clear first.
  if (why != Refused::needs_tls || !address_.is_loopback()) admission_.on_refusal(why);
}

/// False if another thread has taken the place of the spare file.
bool Listener::try_to_refuse_for_files() {
  spare_file_ = {};
  std::optional<Socket> caller(std::in_place, accept());
  const bool is_accepted = caller->get() >= 0;
  if (is_accepted) refuse(*caller, Refused::no_files);
  caller.reset();
  spare_file_ = open_spare_file();
  return is_accepted;
}

TimePoint Listener::service() {
  // Accepts a few at a time, so that a prompt handshake is read before many new connections evict
  // its own.
  for (std::size_t i = 0; i < kMostCallers / 8; ++i) {
    FileDescriptor socket = accept();
    if (!socket) {
      const int why = errno;
      // accept4 reports EMFILE even if no connection is waiting.
      if (why == EAGAIN || await(socket_.get(), POLLIN, kAtOnce) == 0) return kNever;
      if (why != EMFILE && why != ENFILE) return deadline_after(1ms);
      // A stranger that says nothing makes room first.
      if (!callers_.empty() && callers_.front()->is_slow()) {
        callers_.front()->leave();
        return kAtOnce;
      }
      if (!try_to_refuse_for_files()) return deadline_after(1ms);
      continue;
    }
    if (callers_.size() == kMostCallers) callers_.front()->leave();
    const auto caller = std::make_shared<Caller>(*this, std::move(socket));
    loop_.add(caller, caller->socket());
    callers_.push_back(caller);
  }
  return kAtOnce;
}

}  // namespace gpuwire::detail
