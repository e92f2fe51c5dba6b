#pragma once

// Memory for the transfer tests, in this process and in another.

#include "gpuwire/gpuwire.h"
#include "memory/buffer.h"
#include "support/command.h"
#include "support/frames.h"

namespace gpuwire::test {

enum class Memory : std::uint32_t {
  allocated,  ///< By the engine.
  plain,
  pinned,
  device,
  /// Plain, and backed by real pages only near its ends, so that it can be huge.
  hollow,
  device_segments,
  device_pool,
  device_pool_with_handle,
};

inline bool is_on_gpu(Memory memory) {
  return memory == Memory::device || memory == Memory::device_segments ||
         memory == Memory::device_pool || memory == Memory::device_pool_with_handle;
}

/// A registration that starts at an odd place inside a larger allocation, so that a transfer which
/// strays shows in the margins.
class View {
 public:
  static constexpr std::size_t kMargin = 4099;

  View(TransferEngine& engine, Memory memory, std::size_t bytes);
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View();

  // Offsets count from the start of the first margin.
  Bytes get(std::size_t offset, std::size_t bytes) const;
  void put(std::size_t offset, const Bytes& bytes) const;

  std::optional<Registration> registration;

 private:
  std::optional<Registration> allocation_;
  detail::Buffer buffer_;
  std::shared_ptr<std::byte> from_other_allocator_;
  std::span<std::byte> mapping_;
  std::byte* whole_ = nullptr;
};

/// Another process, with one engine and one view.
class Target {
 public:
  Target(Memory memory, std::size_t bytes, const TransferOptions& options);

  Bytes get(std::size_t offset, std::size_t bytes);
  void put(std::size_t offset, const Bytes& bytes);
  /// The next notification's text, and then what the view held at that moment. One from a
  /// RemoteEngine begins with its sender.
  std::pair<std::string, Bytes> hear(std::size_t offset, std::size_t bytes);
  /// Overwrites the view as soon as deregister() has returned, and returns what that did.
  bool deregister_and_put(const Bytes& bytes);
  /// The same for fence().
  bool fence_and_put(const std::string& peer, const Bytes& bytes);
  /// Registers the view again as `count` equal parts, and then whole and read-only. Returns the
  /// engine's descriptor.
  std::vector<std::byte> register_layers(std::size_t count);
  pid_t process_id() const { return process_->id(); }
  void signal(int number) const { process_->signal(number); }
  void freeze() const { process_->freeze(); }

  std::vector<std::byte> descriptor;

 private:
  std::vector<std::byte> ask(const std::vector<std::byte>& question);

  std::optional<Process> process_;
  std::optional<Rendezvous> link_;
};

/// The main function of that process.
int serve_as_target(std::uint16_t port);

/// Overwrites a byte of the first memory that is long enough, of those that a process's engine has
/// allocated.
bool corrupt_allocation(pid_t process, std::size_t offset);

}  // namespace gpuwire::test
