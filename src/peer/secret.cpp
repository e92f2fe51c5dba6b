#include "peer/secret.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/stat.h>

#include <cstdlib>

#include "peer/wire.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSecretFileBytes = 32;

[[noreturn]] void refuse_secret_file(const std::string& path, const std::string& why) {
  throw Error(Layer::system,
              fmt::format("cannot keep the rendezvous's secret in {}: {}", path, why),
              "Remove that file, or give both sides the same secret in GPUWIRE_SECRET.");
}

/// The file appears whole or not at all, since the peer may be making it at the same moment.
void create_secret_file(const std::string& path) {
  std::string temporary = path + ".XXXXXX";
  const FileDescriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file) refuse_secret_file(path, describe_errno());
  const std::string secret = fmt::format("{:016x}{:016x}", random_word(), random_word());
  const bool exists = write(file.get(), secret.data(), secret.size()) == std::ssize(secret) &&
                      (link(temporary.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const std::string why = describe_errno();
  unlink(temporary.c_str());
  if (!exists) refuse_secret_file(path, why);
}

/// The path ignores TMPDIR and HOME, which may differ between a user's logins and jobs.
std::string read_secret_file() {
  const std::string path = fmt::format("/tmp/gpuwire-{}.secret", geteuid());
  if (access(path.c_str(), F_OK) != 0) create_secret_file(path);
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) refuse_secret_file(path, describe_errno());
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    refuse_secret_file(path, "another user can read or write it");
  std::string secret(kSecretFileBytes, '\0');
  if (read(file.get(), secret.data(), secret.size()) != std::ssize(secret))
    refuse_secret_file(path, "it is too short");
  return secret;
}

}  // namespace

SharedSecret::SharedSecret(const std::string& given) : key_(given) {
  const char* const variable = std::getenv("GPUWIRE_SECRET");
  if (key_.empty() && variable != nullptr) key_ = variable;
  is_from_file_ = key_.empty();
  if (is_from_file_) key_ = read_secret_file();
}

SharedSecret::Proof SharedSecret::prove(Role role, const Nonce& prover, const Nonce& verifier,
                                        std::uint16_t port) const {
  const Message message = pack(role, prover, verifier, is_from_file_ ? port : std::uint16_t{0});
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  if (HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
           nullptr) == nullptr) {
    throw Error(Layer::system, "OpenSSL cannot compute an HMAC", "Check its installation.");
  }
  return MessageReader(std::as_bytes(std::span(digest))).get<Proof>();
}

Handshake::Words SharedSecret::introduce(Role role, Duration timeout,
                                         const std::optional<Nonce>& theirs,
                                         std::uint16_t port) const {
  const Proof proof = theirs ? prove(role, nonce_, *theirs, port) : Proof{};
  return {static_cast<std::uint64_t>(timeout.count()),
          nonce_[0],
          nonce_[1],
          proof[0],
          proof[1],
          proof[2]};
}

bool SharedSecret::is_proven_by(Role role, const Handshake::Words& words,
                                std::uint16_t port) const {
  const Proof expected = prove(role, nonce_in(words), nonce_, port);
  return CRYPTO_memcmp(expected.data(), &words[3], sizeof expected) == 0;
}

}  // namespace gpuwire::detail
