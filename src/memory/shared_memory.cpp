#include "memory/shared_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>

#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

constexpr int kCollapse = 25;  // MADV_COLLAPSE, of Linux 6.1.

std::string label_of(const SharedMemory::Name& name) {
  return fmt::format("gpuwire-{:016x}", name.nonce);
}

std::string path_of(const SharedMemory::Name& name) {
  return fmt::format("/proc/{}/fd/{}", name.process, name.descriptor);
}

[[noreturn]] void refuse(std::string_view action) {
  throw Error(Layer::lifecycle,
              fmt::format("cannot {} shared memory: {}", action, describe_errno()),
              "Check the machine's free memory, the limit on open files, and vm.max_map_count.");
}

}  // namespace

bool SharedMemory::Name::is_visible() const {
  std::array<char, 128> target{};
  return readlink(path_of(*this).c_str(), target.data(), target.size() - 1) > 0 &&
         std::string_view(target.data()).find("memfd:" + label_of(*this)) != std::string::npos;
}

SharedMemory::SharedMemory(std::size_t bytes, std::optional<int> gpu)
    : name_{.process = getpid(), .nonce = random_word()},
      file_(memfd_create(label_of(name_).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  require_available(bytes, {.name = "shared memory", .advice = "Ask for less."});
  // Sealed, or a peer that truncated it could crash the others.
  if (!file_ || ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    refuse("create");
  }
  name_.descriptor = file_.get();
  map(0, bytes, gpu);
}

SharedMemory::SharedMemory(const Name& name, std::uint64_t offset, std::size_t bytes,
                           std::optional<int> gpu)
    : name_(name) {
  errno = ENOENT;
  if (name.is_visible()) file_ = FileDescriptor(open(path_of(name).c_str(), O_RDWR | O_CLOEXEC));
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) refuse("open the peer's");
  errno = ERANGE;
  if (!fits(offset, bytes, status.st_size)) refuse("map the peer's");
  map(offset, bytes, gpu);
  // A forked child would keep the peer's memory from being freed.
  madvise(mapping_.get(), mapping_.get_deleter().bytes, MADV_DONTFORK);
  file_ = {};
}

void SharedMemory::map(std::uint64_t offset, std::size_t bytes, std::optional<int> gpu) {
  // The address has to match the offset modulo a huge page, or none could be used.
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  const std::size_t lead = offset % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t reserved = slack + lead + bytes;
  void* const room = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) refuse("map");
  mapping_ = {static_cast<std::byte*>(room), Unmap{reserved}};
  std::byte* start = mapping_.get();
  if (slack != 0) start += (offset - lead - reinterpret_cast<std::uintptr_t>(room)) % kHugePage;
  if (mmap(start, lead + bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
           file_.get(), static_cast<off_t>(offset - lead)) == MAP_FAILED) {
    refuse("map");
  }
  data_ = start + lead;
  // Shared memory gets transparent huge pages only on request. It is no failure to get none.
  if (slack != 0) madvise(start, lead + bytes, kCollapse);
  if (!gpu) return;
  const GpuScope scope(gpu);
  mapping_.get_deleter().pinning = pin_memory(start, lead + bytes);
}

void SharedMemory::forbid_writes() {
  if (mprotect(mapping_.get(), mapping_.get_deleter().bytes, PROT_READ) != 0) refuse("protect");
}

void SharedMemory::Unmap::operator()(std::byte* memory) noexcept {
  pinning.reset();
  munmap(memory, bytes);
}

}  // namespace gpuwire::detail
