#include "support/targets.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <csignal>
#include <filesystem>

#include "base/posix.h"
#include "memory/gpu.h"
#include "peer/wire.h"
#include "support/gpu_allocators.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::MessageReader;
using detail::pack;

enum class Ask : std::uint32_t { get, put, hear, deregister, fence, register_layers };

/// For the tests that freeze the process, the link that drives it has to outlast its engine's.
constexpr auto kLongSilence = 120s;

std::span<const std::byte> raw(const Bytes& bytes) {
  return std::as_bytes(std::span(bytes));
}

std::optional<int> gpu_of(const Registration& memory) {
  return memory.kind() == MemoryKind::device ? std::optional(0) : std::nullopt;
}

RdmaOptions read_rdma_options(MessageReader& fields) {
  const bool stages = fields.get<std::uint8_t>() != 0;
  return {.device = std::string(fields.text()), .stage_gpu_memory = stages};
}

/// All of the middle is the same few pages, over and over.
std::span<std::byte> map_hollow(std::size_t bytes) {
  constexpr std::size_t kBlock = std::size_t{16} << 20;
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  auto* const memory = static_cast<std::byte*>(
      mmap(nullptr, bytes, kAccess, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const detail::FileDescriptor block(memfd_create("hollow", MFD_CLOEXEC));
  if (memory == MAP_FAILED || ftruncate(block.get(), kBlock) != 0) throw std::bad_alloc();
  for (std::size_t at = kBlock; at + 2 * kBlock < bytes; at += kBlock) {
    if (mmap(memory + at, kBlock, kAccess, MAP_SHARED | MAP_FIXED | MAP_POPULATE, block.get(), 0) ==
        MAP_FAILED)
      throw std::bad_alloc();
  }
  return {memory, bytes};
}

}  // namespace

View::View(TransferEngine& engine, Memory memory, std::size_t bytes) {
  const std::size_t size = bytes + 2 * kMargin;
  if (memory == Memory::allocated) {
    whole_ = allocation_.emplace(engine.allocate(size)).data();
  } else if (memory == Memory::hollow) {
    mapping_ = map_hollow(size);
    whole_ = mapping_.data();
  } else if (is_on_gpu(memory) && memory != Memory::device) {
    from_other_allocator_ = memory == Memory::device_segments
                                ? allocate_in_segments(size)
                                : allocate_from_pool(size, memory != Memory::device_pool);
    whole_ = from_other_allocator_.get();
  } else {
    buffer_ = detail::Buffer(size, {memory == Memory::plain    ? MemoryKind::host
                                    : memory == Memory::pinned ? MemoryKind::host_pinned
                                                               : MemoryKind::device});
    whole_ = buffer_.data();
  }
  registration = engine.register_memory(whole_ + kMargin, bytes);
}

View::~View() {
  registration.reset();
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

Bytes View::get(std::size_t offset, std::size_t bytes) const {
  Bytes copy(bytes);
  detail::copy_now(copy.data(), whole_ + offset, bytes, gpu_of(*registration));
  return copy;
}

void View::put(std::size_t offset, const Bytes& bytes) const {
  detail::copy_now(whole_ + offset, bytes.data(), bytes.size(), gpu_of(*registration));
}

Target::Target(Memory memory, std::size_t bytes, const TransferOptions& options) {
  link_.emplace(RendezvousOptions{
      .listen = true, .port = 0, .peer_timeout = kLongSilence, .on_listening = [this](auto port) {
        process_.emplace(
            std::vector<std::string>{"/proc/self/exe", "--serve", std::to_string(port)});
      }});
  descriptor =
      ask(pack(memory, bytes, std::string_view(options.transport == "ucx" ? "ucx" : "auto"),
               options.workers, static_cast<std::uint8_t>(options.rdma.stage_gpu_memory),
               std::string_view(options.transport == "rdma" && is_in_vm() ? "rxe1" : "")));
}

std::vector<std::byte> Target::ask(const std::vector<std::byte>& question) {
  try {
    return link_->exchange(question, kLongSilence);
  } catch (const Error& error) {
    throw std::runtime_error(std::string(error.what()) + ". It said: " + process_->errors());
  }
}

Bytes Target::get(std::size_t offset, std::size_t bytes) {
  return bytes_of(ask(pack(Ask::get, offset, bytes)));
}

void Target::put(std::size_t offset, const Bytes& bytes) {
  ask(pack(Ask::put, offset, raw(bytes)));
}

std::pair<std::string, Bytes> Target::hear(std::size_t offset, std::size_t bytes) {
  const auto answer = ask(pack(Ask::hear, offset, bytes));
  MessageReader fields(answer);
  return {std::string(fields.text()), bytes_of(fields.bytes())};
}

bool Target::deregister_and_put(const Bytes& bytes) {
  return !ask(pack(Ask::deregister, std::size_t{0}, raw(bytes))).empty();
}

bool Target::fence_and_put(const std::string& peer, const Bytes& bytes) {
  return !ask(pack(Ask::fence, std::size_t{0}, std::string_view(peer), raw(bytes))).empty();
}

std::vector<std::byte> Target::register_layers(std::size_t count) {
  return ask(pack(Ask::register_layers, count));
}

int serve_as_target(std::uint16_t port) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Rendezvous link({.port = port, .peer_timeout = kLongSilence});
  try {
    const auto order = link.receive(kLongSilence);
    MessageReader set_up(order);
    const auto memory = set_up.get<Memory>();
    const auto size = set_up.get<std::size_t>();
    TransferEngine engine({.transport = std::string(set_up.text()),
                           .workers = set_up.get<unsigned>(),
                           .rdma = read_rdma_options(set_up)});
    View view(engine, memory, size);
    link.send(view.registration->descriptor());
    std::vector<Registration> layers;
    for (;;) {
      const auto question = link.receive(kLongSilence);
      MessageReader fields(question);
      const auto ask = fields.get<Ask>();
      const auto offset = fields.get<std::size_t>();
      if (ask == Ask::get) {
        link.send(raw(view.get(offset, fields.get<std::size_t>())));
      } else if (ask == Ask::hear) {
        const Notification heard = engine.next_notification(kMaxWait).value();
        const Bytes held = view.get(offset, fields.get<std::size_t>());
        const bool is_ours = heard.registration == view.registration->id();
        link.send(
            pack((is_ours ? "" : heard.sender + ": ") + std::string(heard.text()), raw(held)));
      } else if (ask == Ask::register_layers) {
        std::byte* const data = view.registration->data();
        const std::size_t each = size / offset;
        while (layers.size() < offset)
          layers.push_back(engine.register_memory(data + layers.size() * each, each));
        layers.push_back(engine.register_read_only(data, size));
        link.send(engine.descriptor());
      } else {
        const bool confirmed = ask == Ask::fence
                                   ? engine.fence(fields.text(), kMaxWait)
                                   : ask == Ask::deregister && view.registration->deregister();
        view.put(offset, bytes_of(fields.bytes()));
        link.send(std::vector<std::byte>(confirmed ? 1 : 0));
      }
    }
  } catch (const Error& error) {
    link.abort(error);
  }
  return 0;
}

bool corrupt_allocation(pid_t process, std::size_t offset) {
  std::error_code gone;
  const std::string folder = "/proc/" + std::to_string(process) + "/fd";
  for (const auto& entry : std::filesystem::directory_iterator(folder, gone)) {
    if (!std::filesystem::read_symlink(entry, gone).string().starts_with("/memfd:gpuwire"))
      continue;
    const detail::FileDescriptor file(open(entry.path().c_str(), O_RDWR | O_CLOEXEC));
    unsigned char byte = 0;
    if (pread(file.get(), &byte, 1, static_cast<off_t>(offset)) != 1) continue;
    byte = 0xa5;
    return pwrite(file.get(), &byte, 1, static_cast<off_t>(offset)) == 1;
  }
  return false;
}

}  // namespace gpuwire::test
