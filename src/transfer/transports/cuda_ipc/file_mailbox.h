#pragma once

#include <span>
#include <vector>

#include "base/posix.h"

namespace gpuwire::detail {

/// Takes open files from another process in the same network namespace.
class FileMailbox {
 public:
  /// What the sender needs. Anyone can list the socket, so each delivery has to show the secret.
  struct Address {
    std::uint64_t name;
    std::uint64_t secret;
  };

  static constexpr std::size_t kMostFiles = 64;  ///< In one delivery.

  // These throw Error, and none waits.
  FileMailbox();
  static void send(const Address& to, std::span<const FileDescriptor> files);
  /// Takes the oldest delivery, which must have `count` files.
  std::vector<FileDescriptor> receive(std::size_t count);

  const Address address{random_word(), random_word()};

 private:
  FileDescriptor socket_;
};

}  // namespace gpuwire::detail
