#pragma once

#include <sys/uio.h>

#include <array>
#include <memory>
#include <span>
#include <string_view>

#include "base/export.h"
#include "base/posix.h"

namespace gpuwire::detail {

/// A pre-shared key for TLS.
using TlsKey = std::array<std::uint64_t, 4>;

/// A key that only someone with both can make. Throws Error.
TlsKey mix_key(const TlsKey& key, std::string_view secret);

/// A non-blocking TCP connection, in clear until start_tls(). One thread at a time may use it.
class GPUWIRE_TOOLS_API Socket {
 public:
  enum class TlsProgress { done, blocked, other_key, broken };

  explicit Socket(FileDescriptor file);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  int get() const { return file_.get(); }
  FileDescriptor take_file() { return std::move(file_); }

  /// Throws Error.
  void start_tls(const TlsKey& key, bool is_caller);
  /// Call it whenever the socket is readable, until it is not `blocked`.
  TlsProgress continue_tls();
  bool is_encrypted() const { return tls_ != nullptr; }

  /// As sendmsg().
  ssize_t send(std::span<iovec> parts);
  ssize_t send(const void* data, std::size_t bytes) {
    iovec part{const_cast<void*>(data), bytes};
    return send({&part, 1});
  }
  /// TLS may keep some of what send() has taken. This sends it. If it returns false, errno is set.
  bool flush();

  /// As recvmsg(). TLS reads ahead, so go on until EAGAIN before waiting for the socket.
  ssize_t receive(std::span<iovec> parts);
  ssize_t receive(void* data, std::size_t bytes) {
    iovec part{data, bytes};
    return receive({&part, 1});
  }

 private:
  class Tls;

  FileDescriptor file_;
  std::unique_ptr<Tls> tls_;
};

}  // namespace gpuwire::detail
