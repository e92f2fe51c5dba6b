#include "transfer/transports/cuda_ipc/file_mailbox.h"

#include <fmt/core.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace gpuwire::detail {
namespace {

[[noreturn]] void fail_to_pass(const std::string& why) {
  throw Error(Layer::system, "cannot pass file descriptors between the processes: " + why,
              "Check ulimit -n, and that both are in one network namespace.");
}

FileDescriptor open_local_socket() {
  FileDescriptor opened = FileDescriptor::from(
      [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!opened) fail_to_pass(describe_errno());
  return opened;
}

/// In the abstract namespace, where nothing is left behind.
sockaddr_un socket_named(std::uint64_t name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("gpuwire-{:016x}", name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

/// A secret, and room for files.
struct Delivery {
  Delivery() = default;
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;

  std::uint64_t secret = 0;
  iovec body{&secret, sizeof secret};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(FileMailbox::kMostFiles * sizeof(int))> control{};
  msghdr message{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

}  // namespace

FileMailbox::FileMailbox() : socket_(open_local_socket()) {
  const sockaddr_un own = socket_named(address.name);
  if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0)
    fail_to_pass(describe_errno());
}

void FileMailbox::send(const Address& to, std::span<const FileDescriptor> files) {
  sockaddr_un receiver = socket_named(to.name);
  Delivery delivery;
  delivery.secret = to.secret;
  delivery.message.msg_name = &receiver;
  delivery.message.msg_namelen = sizeof receiver;
  cmsghdr* const rights = CMSG_FIRSTHDR(&delivery.message);
  delivery.message.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
  for (std::size_t i = 0; i < files.size(); ++i) {
    const int file = files[i].get();
    std::memcpy(CMSG_DATA(rights) + i * sizeof file, &file, sizeof file);
  }
  const FileDescriptor sender = open_local_socket();
  if (sendmsg(sender.get(), &delivery.message, MSG_NOSIGNAL) < 0) fail_to_pass(describe_errno());
}

std::vector<FileDescriptor> FileMailbox::receive(std::size_t count) {
  Delivery delivery;
  if (recvmsg(socket_.get(), &delivery.message, MSG_CMSG_CLOEXEC) < 0)
    fail_to_pass(describe_errno());
  std::vector<FileDescriptor> files;
  const cmsghdr* const rights = CMSG_FIRSTHDR(&delivery.message);
  const bool has_files = rights != nullptr && rights->cmsg_type == SCM_RIGHTS;
  for (std::size_t at = 0; has_files && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights) + at, sizeof file);
    files.emplace_back(file);
  }
  if (delivery.secret != address.secret) fail_to_pass("they came from another process");
  if (files.size() != count) fail_to_pass(fmt::format("{} of {} arrived", files.size(), count));
  return files;
}

}  // namespace gpuwire::detail
