#include "peer/socket.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <cstring>
#include <vector>

namespace gpuwire::detail {
namespace {

/// A record has 16 KiB. This much is encrypted for one system call, and read by one.
constexpr std::size_t kTlsTurnBytes = std::size_t{128} << 10;
constexpr std::string_view kKeyIdentity = "gpuwire";

template <class T>
T* require_openssl(T* made) {
  if (made != nullptr) return made;
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  throw Error(Layer::system,
              std::string("OpenSSL has failed: ") + (reason != nullptr ? reason : "out of memory"),
              "Check its installation, and the memory that is free.");
}

/// Records on their way from OpenSSL to the kernel, within one call.
std::vector<char>& encrypted_output() {
  thread_local std::vector<char> records;
  return records;
}

}  // namespace

class Socket::Tls {
 public:
  Tls(int socket, const TlsKey& key, bool is_caller)
      : socket_(socket), key_(key), ssl_(require_openssl(SSL_new(context())), SSL_free) {
    BIO* const both_ways = require_openssl(BIO_new(socket_method()));
    BIO_set_data(both_ways, this);
    BIO_set_init(both_ways, 1);
    SSL_set_bio(ssl_.get(), both_ways, both_ways);
    SSL_set_app_data(ssl_.get(), this);
    if (is_caller)
      SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);  // It trusts no certificate.
    is_caller ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
  }

  TlsProgress continue_handshake() {
    ERR_clear_error();
    const int result = SSL_do_handshake(ssl_.get());
    const int error = SSL_get_error(ssl_.get(), result);
    const bool was_cut = ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    ERR_clear_error();
    send_output();
    if (error == SSL_ERROR_WANT_READ) return TlsProgress::blocked;
    if (error == SSL_ERROR_SSL && !was_cut) return TlsProgress::other_key;
    // Only the pre-shared key authenticates a peer.
    return result == 1 && SSL_session_reused(ssl_.get()) == 1 ? TlsProgress::done
                                                              : TlsProgress::broken;
  }

  ssize_t send(std::span<const iovec> parts) {
    if (!flush()) return -1;
    std::size_t total = 0;
    for (const iovec& part : parts) {
      const std::size_t bytes = std::min(part.iov_len, kTlsTurnBytes - total);
      if (bytes == 0) break;
      if (SSL_write(ssl_.get(), part.iov_base, static_cast<int>(bytes)) <= 0) {
        encrypted_output().clear();
        return fail();
      }
      total += bytes;
    }
    send_output();
    return static_cast<ssize_t>(total);
  }

  bool flush() {
    while (flushed_ < unsent_.size()) {
      const ssize_t sent =
          ::send(socket_, &unsent_[flushed_], unsent_.size() - flushed_, MSG_NOSIGNAL);
      if (sent < 0) return false;
      flushed_ += sent;
    }
    unsent_ = std::vector<char>();  // An idle connection keeps no buffer.
    flushed_ = 0;
    return true;
  }

  ssize_t receive(std::span<const iovec> parts) {
    ERR_clear_error();
    std::size_t total = 0;
    int result = 1;
    for (const iovec& part : parts) {
      for (std::size_t got = 0; got < part.iov_len && result > 0 && total < 8 * kTlsTurnBytes;) {
        result = SSL_read(ssl_.get(), static_cast<char*>(part.iov_base) + got,
                          static_cast<int>(std::min(part.iov_len - got, kTlsTurnBytes)));
        got += std::max(result, 0);
        total += std::max(result, 0);
      }
    }
    send_output();
    if (total != 0) return static_cast<ssize_t>(total);
    if (SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ) return fail();
    errno = EAGAIN;
    return -1;
  }

 private:
  /// It is never freed, since threads may use it until the process ends.
  static SSL_CTX* context() {
    static SSL_CTX* const shared = [] {
      OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
      SSL_CTX* const made = require_openssl(SSL_CTX_new(TLS_method()));
      SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION);
      SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256");
      SSL_CTX_clear_options(made, SSL_OP_ALLOW_NO_DHE_KEX);
      SSL_CTX_set_num_tickets(made, 0);
      SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
      SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS);
      SSL_CTX_set_read_ahead(made, 1);
      SSL_CTX_set_default_read_buffer_len(made, kTlsTurnBytes / 4 * 3);
      SSL_CTX_set_psk_use_session_callback(made, offer_key);
      SSL_CTX_set_psk_find_session_callback(made, find_key);
      return made;
    }();
    return shared;
  }

  /// OpenSSL's own method for sockets makes a system call for each record, and can raise SIGPIPE.
  static const BIO_METHOD* socket_method() {
    static const BIO_METHOD* const shared = [] {
      BIO_METHOD* const made = require_openssl(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "gpuwire"));
      BIO_meth_set_read(made, [](BIO* bio, char* data, int most) {
        const ssize_t got = recv(static_cast<Tls*>(BIO_get_data(bio))->socket_, data, most, 0);
        BIO_clear_retry_flags(bio);
        if (got < 0 && errno == EAGAIN) BIO_set_retry_read(bio);
        return static_cast<int>(got);
      });
      BIO_meth_set_write(made, [](BIO* /*bio*/, const char* data, int bytes) {
        try {
          encrypted_output().insert(encrypted_output().end(), data, data + bytes);
          return bytes;
        } catch (const std::bad_alloc&) {
          return -1;
        }
      });
      BIO_meth_set_ctrl(made, [](BIO* /*bio*/, int command, auto /*number*/, void* /*pointer*/) {
        return command == BIO_CTRL_FLUSH ? 1L : 0L;
      });
      return made;
    }();
    return shared;
  }

  static int find_key(SSL* ssl, const unsigned char* /*identity*/, std::size_t /*length*/,
                      SSL_SESSION** session) {
    constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};
    const TlsKey& key = static_cast<Tls*>(SSL_get_app_data(ssl))->key_;
    std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> made(SSL_SESSION_new(), SSL_SESSION_free);
    const bool is_set =
        made &&
        SSL_SESSION_set1_master_key(made.get(), reinterpret_cast<const unsigned char*>(key.data()),
                                    sizeof key) == 1 &&
        SSL_SESSION_set_cipher(made.get(), SSL_CIPHER_find(ssl, kAes128GcmSha256.data())) == 1 &&
        SSL_SESSION_set_protocol_version(made.get(), TLS1_3_VERSION) == 1;
    *session = is_set ? made.release() : nullptr;
    return is_set ? 1 : 0;
  }

  static int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity,
                       std::size_t* length, SSL_SESSION** session) {
    *identity = reinterpret_cast<const unsigned char*>(kKeyIdentity.data());
    *length = kKeyIdentity.size();
    return find_key(ssl, *identity, *length, session);
  }

  static ssize_t fail() {
    ERR_clear_error();
    errno = ECONNRESET;
    return -1;
  }

  /// Keeps what the kernel does not take. flush() reports a broken socket.
  void send_output() {
    std::vector<char>& records = encrypted_output();
    if (records.empty()) return;
    const ssize_t sent =
        unsent_.empty() ? ::send(socket_, records.data(), records.size(), MSG_NOSIGNAL) : 0;
    // The next socket of this thread must find it empty, even if this throws.
    const auto clear = [](std::vector<char>* used) { used->clear(); };
    const std::unique_ptr<std::vector<char>, decltype(clear)> at_the_end(&records, clear);
    unsent_.insert(unsent_.end(), records.begin() + std::max<ssize_t>(sent, 0), records.end());
  }

  const int socket_;
  const TlsKey key_;
  const std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
  std::vector<char> unsent_;
  std::size_t flushed_ = 0;
};

TlsKey mix_key(const TlsKey& key, std::string_view secret) {
  TlsKey mixed{};
  require_openssl(HMAC(EVP_sha256(), key.data(), sizeof key,
                       reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
                       reinterpret_cast<unsigned char*>(mixed.data()), nullptr));
  return mixed;
}

Socket::Socket(FileDescriptor file) : file_(std::move(file)) {}
Socket::~Socket() = default;

void Socket::start_tls(const TlsKey& key, bool is_caller) {
  tls_ = std::make_unique<Tls>(get(), key, is_caller);
}

Socket::TlsProgress Socket::continue_tls() {
  return tls_->continue_handshake();
}

ssize_t Socket::send(std::span<iovec> parts) {
  if (tls_) return tls_->send(parts);
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return sendmsg(get(), &message, MSG_NOSIGNAL);
}

bool Socket::flush() {
  return !tls_ || tls_->flush();
}

ssize_t Socket::receive(std::span<iovec> parts) {
  if (tls_) return tls_->receive(parts);
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return recvmsg(get(), &message, 0);
}

}  // namespace gpuwire::detail
