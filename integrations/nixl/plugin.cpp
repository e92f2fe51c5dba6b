// The NIXL back end GPUWIRE. It only translates NIXL's calls for backend.h.

#include <link.h>
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <filesystem>
#include <iostream>

#include "gpuwire/error.h"
#include "gpuwire/version.h"
#include "nixl/backend.h"
#include "nixl/nixl_abi.h"
#include "nixl/version.h"

namespace gpuwire::nixl {

struct abi::MemoryHandle : Memory {
  std::optional<Registration> registration{};  ///< Of this side's memory.
  std::shared_ptr<const Memory> of_peer{};
};

struct abi::TransferHandle : Transfer {
  using Transfer::Transfer;
};

namespace {

using abi::MemoryHandle;
using abi::Status;
using abi::TransferHandle;

void report(const std::string& message) {
  std::cerr << "GPUWIRE: " + message + "\n";
}

/// NIXL has only a status for a failure, so its cause goes to standard error.
template <class Call>
Status guarded(const Call& call) noexcept {
  try {
    return call();
  } catch (const Error& error) {
    report(std::string(error.what()) + ". " + error.advice());
  } catch (const std::exception& exception) {
    report(exception.what());
  }
  return Status::backend_error;
}

Status to_nixl(TransferStatus status) {
  switch (status) {
    case TransferStatus::done:
      return Status::success;
    case TransferStatus::pending:
      return Status::in_progress;
    case TransferStatus::out_of_range:
    case TransferStatus::invalid:
      return Status::invalid_parameter;
    case TransferStatus::busy:
      return Status::still_active;
    case TransferStatus::stale:
      return Status::not_found;
    case TransferStatus::cancelled:
      return Status::cancelled;
    default:
      // Not NIXL_ERR_REMOTE_DISCONNECT, at which NIXL may drop the metadata of a peer that comes
      // back.
      return Status::backend_error;
  }
}

Status explain(const Transfer& transfer, TransferStatus status) {
  if (to_nixl(status) < Status::success)
    report("a transfer ended as " + std::string(to_string(status)) + ": " + transfer.reason());
  return to_nixl(status);
}

void assign(Side& side, const abi::RangeList& list) {
  side.assign(list.ranges.size(), [ranges = list.ranges.data()](std::size_t i) {
    return Block{ranges[i].memory, ranges[i].address, ranges[i].bytes};
  });
}

bool is_readable(std::byte* memory) {
  std::byte copy{};
  const iovec to{&copy, 1};
  const iovec from{memory, 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

std::vector<abi::MemoryType> all_memory_types() {
  return {abi::MemoryType::dram, abi::MemoryType::vram};
}

class Engine final : public abi::Engine {
 public:
  explicit Engine(const abi::EngineArguments& given)
      : abi::Engine(given), backend_(agent, {parameters.begin(), parameters.end()}, report) {}

  bool reaches_other_agents() const override { return true; }
  bool reaches_own_agent() const override { return true; }
  bool has_notifications() const override { return true; }
  std::vector<abi::MemoryType> memory_types() const override { return all_memory_types(); }

  Status register_memory(const abi::RangeWithBlob& range, const abi::MemoryType& type,
                         MemoryHandle*& made) override {
    return guarded([&] {
      Registration registration = backend_.register_memory(range.address, range.bytes);
      // SGLang calls its cache VRAM even on a CPU.
      if (type == abi::MemoryType::vram && registration.kind() != MemoryKind::device &&
          !is_readable(registration.data())) {
        throw Error(Layer::config, "memory of type VRAM is on no GPU that gpuwire can use",
                    "`gpuwire doctor` says whether this build has CUDA.");
      }
      const Memory known{registration.id(), range.address, range.bytes};
      made = new MemoryHandle{known, std::move(registration)};
      return Status::success;
    });
  }

  Status deregister_memory(MemoryHandle* memory) override {
    if (!memory->registration->deregister())
      report("a peer fell silent while it was using memory that has now been deregistered");
    return unload_memory(memory);
  }

  Status describe_memory(const MemoryHandle* memory, std::string& blob) const override {
    blob = Backend::describe(*memory->registration);
    return Status::success;
  }

  Status load_own_memory(MemoryHandle* own, MemoryHandle*& made) override {
    return load_remote_memory({{own->base, own->size, 0}, Backend::describe(*own->registration)},
                              {}, agent, made);
  }

  Status load_remote_memory(const abi::RangeWithBlob& range, const abi::MemoryType& /*type*/,
                            const std::string& peer, MemoryHandle*& made) override {
    return guarded([&] {
      const auto memory = backend_.add_remote_memory(peer, range.address, range.bytes, range.blob);
      made = new MemoryHandle{*memory, std::nullopt, memory};
      return Status::success;
    });
  }

  Status unload_memory(MemoryHandle* memory) override {
    delete memory;
    return Status::success;
  }

  Status describe_agent(std::string& blob) const override {
    blob = backend_.connection_info();
    return Status::success;
  }

  Status load_agent(const std::string& peer, const std::string& blob) override {
    return guarded([&] {
      backend_.add_agent(peer, blob);
      return Status::success;
    });
  }

  Status connect(const std::string& peer) override {
    if (peer == agent) return Status::success;
    return guarded([&] {
      Side nothing;
      assign(nothing, {});
      Transfer empty(backend_.find_peer(peer));
      empty.post(false, nothing, nothing, {});
      while (empty.poll() == TransferStatus::pending)
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      return explain(empty, empty.poll());
    });
  }

  Status disconnect(const std::string& peer) override {
    return guarded([&] {
      backend_.remove_agent(peer);
      return Status::success;
    });
  }

  Status prepare(const abi::Operation& /*operation*/, const abi::RangeList& /*local*/,
                 const abi::RangeList& /*remote*/, const std::string& peer, TransferHandle*& made,
                 const abi::TransferArguments* /*options*/) const override {
    return guarded([&] {
      made = new TransferHandle(backend_.find_peer(peer));
      return Status::success;
    });
  }

  Status post(const abi::Operation& operation, const abi::RangeList& local,
              const abi::RangeList& remote, const std::string& /*peer*/, TransferHandle*& transfer,
              const abi::TransferArguments* options) const override {
    return guarded([&] {
      // Kept, since faulting in new pages would take longer than the rest of the call.
      thread_local Side own;
      thread_local Side theirs;
      assign(own, local);
      assign(theirs, remote);
      std::optional<std::string_view> notification;
      if (options != nullptr && options->has_notification) notification = options->notification;
      return explain(*transfer,
                     transfer->post(operation == abi::Operation::write, own, theirs, notification));
    });
  }

  Status check(TransferHandle* transfer) const override {
    return guarded([&] { return explain(*transfer, transfer->poll()); });
  }

  Status release(TransferHandle* transfer) const override {
    if (!transfer->release()) return Status::still_active;
    delete transfer;
    return Status::success;
  }

  Status notify(const std::string& peer, const std::string& text) const override {
    return guarded([&] { return to_nixl(backend_.notify(peer, text)); });
  }

  Status take_notifications(abi::Notifications& taken) override {
    return guarded([&] {
      taken = backend_.take_notifications();
      return Status::success;
    });
  }

 private:
  mutable Backend backend_;
};

abi::Engine* create_engine(const abi::EngineArguments* given) {
  abi::Engine* made = nullptr;
  guarded([&] {
    made = new Engine(*given);
    return Status::success;
  });
  return made;
}

/// Searches the read-only data of the NIXL libraries that this process has loaded.
std::string running_version() {
  const auto search = [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
    auto& version = *static_cast<std::string*>(result);
    if (!std::filesystem::path(library->dlpi_name).filename().string().starts_with("libnixl"))
      return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
      version = version_in(
          {std::bit_cast<const char*>(library->dlpi_addr + segment.p_vaddr), segment.p_filesz});
      if (!version.empty()) return 1;
    }
    return 0;
  };
  std::string version;
  dl_iterate_phdr(search, &version);
  return version;
}

}  // namespace

/// loader.cpp calls it.
extern "C" [[gnu::visibility("default")]] void* gpuwire_nixl_plugin() {
  if (const std::string running = running_version(); !is_supported(running)) {
    report(explain_unsupported(running));
    return nullptr;
  }
  static abi::Plugin plugin{1,
                            create_engine,
                            [](abi::Engine* engine) { delete engine; },
                            [] { return "GPUWIRE"; },
                            [] { return version().data(); },
                            [] {
                              const Parameters all = default_parameters();
                              return abi::Parameters(all.begin(), all.end());
                            },
                            all_memory_types};
  return &plugin;
}

}  // namespace gpuwire::nixl
