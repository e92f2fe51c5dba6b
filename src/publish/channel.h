#pragma once

// The socket between a publisher and one reader. Its name is in Linux's abstract namespace, so
// nothing is left behind, and each side sees at once when the other has died.

#include "base/posix.h"
#include "publish/messages.h"

namespace gpuwire::detail {

/// No call waits. Sending and receiving may each have a thread of their own.
class ReaderChannel {
 public:
  struct Message {
    template <class T>
    T as() const {
      T value{};
      ReaderMessageCodec<true> codec(body);
      codec(value);
      return value;
    }

    ReaderMessageKind kind;
    std::span<const std::byte> body;  ///< Valid until the next receive().
  };

  /// Throws Error if the name is taken.
  static FileDescriptor listen(const std::string& name);
  /// Empty if nobody of this user is calling.
  static std::optional<ReaderChannel> accept(int listener);
  /// Empty if nobody publishes under that name. Throws Error if another user does.
  static std::optional<ReaderChannel> connect(const std::string& name);

  int socket() const { return socket_.get(); }
  /// The process at the other end, as this one numbers it.
  int peer() const { return peer_; }

  template <class... Parts>
  void queue(ReaderMessageKind kind, const Parts&... parts) {
    const std::size_t start = outbox_.size();
    outbox_.resize(start + sizeof(Head));
    ReaderMessageCodec<false> codec(outbox_);
    codec(const_cast<Parts&>(parts)...);  // It only reads them.
    const Head head{kind, static_cast<std::uint32_t>(outbox_.size() - start - sizeof(Head))};
    std::memcpy(&outbox_[start], &head, sizeof head);
  }
  /// Sends as much as the socket takes. What a peer that has gone cannot take is dropped.
  void flush();
  std::size_t unsent_bytes() const { return outbox_.size(); }

  std::optional<Message> receive();
  /// Whether receive() has a message without reading the socket.
  bool has_message() const;
  /// Whether the other side has hung up, and all its messages have been received.
  bool is_closed() const { return is_closed_; }

 private:
  struct Head {
    ReaderMessageKind kind;
    std::uint32_t bytes;
  };

  ReaderChannel(FileDescriptor socket, int peer) : socket_(std::move(socket)), peer_(peer) {}

  FileDescriptor socket_;
  int peer_;
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
  std::size_t taken_ = 0;  ///< Of the inbox.
  bool is_closed_ = false;
};

}  // namespace gpuwire::detail
