// The NIXL back end GPUWIRE. It only translates NIXL's calls for backend.h.

#include <backend/backend_plugin.h>
#include <link.h>

#include <bit>
#include <filesystem>
#include <iostream>

#include "gpuwire/error.h"
#include "gpuwire/version.h"
#include "nixl/backend.h"

namespace gpuwire::nixl {
namespace {

void report(const std::string& message) {
  std::cerr << "GPUWIRE: " + message + "\n";
}

/// NIXL has only a status for a failure, so its cause goes to standard error.
template <class Call>
nixl_status_t guarded(const Call& call) noexcept {
  try {
    return call();
  } catch (const Error& error) {
    report(std::string(error.what()) + ". " + error.advice());
  } catch (const std::exception& exception) {
    report(exception.what());
  }
  return NIXL_ERR_BACKEND;
}

nixl_status_t to_nixl(TransferStatus status) {
  switch (status) {
    case TransferStatus::done:
      return NIXL_SUCCESS;
    case TransferStatus::pending:
      return NIXL_IN_PROG;
    case TransferStatus::out_of_range:
    case TransferStatus::invalid:
      return NIXL_ERR_INVALID_PARAM;
    case TransferStatus::busy:
      return NIXL_ERR_REPOST_ACTIVE;
    case TransferStatus::stale:
      return NIXL_ERR_NOT_FOUND;
    case TransferStatus::peer_lost:
    case TransferStatus::timed_out:
      return NIXL_ERR_REMOTE_DISCONNECT;
    case TransferStatus::cancelled:
      return NIXL_ERR_CANCELED;
    default:
      return NIXL_ERR_BACKEND;
  }
}

struct NixlMemory final : nixlBackendMD, Memory {
  explicit NixlMemory(const Memory& memory, std::optional<Registration> made = {})
      : nixlBackendMD(made.has_value()), Memory(memory), registration(std::move(made)) {}

  std::optional<Registration> registration;  ///< Of this side's memory.
};

struct NixlTransfer final : nixlBackendReqH, Transfer {
  using Transfer::Transfer;

  nixl_status_t explain(TransferStatus status) const {
    if (to_nixl(status) < 0)
      report("a transfer ended as " + std::string(to_string(status)) + ": " + reason());
    return to_nixl(status);
  }
};

void assign(Side& side, const nixl_meta_dlist_t& list) {
  side.assign(list.descCount(), [descriptors = list.begin()](std::ptrdiff_t i) {
    const nixlMetaDesc& each = descriptors[i];
    return Block{static_cast<const NixlMemory*>(each.metadataP), each.addr, each.len};
  });
}

nixl_mem_list_t memory_types() {
  return {DRAM_SEG, VRAM_SEG};
}

class NixlEngine final : public nixlBackendEngine {
 public:
  explicit NixlEngine(const nixlBackendInitParams* given)
      : nixlBackendEngine(given),
        backend_(localAgent, {getCustomParams().begin(), getCustomParams().end()}, report) {}

  bool supportsRemote() const override { return true; }
  bool supportsLocal() const override { return true; }
  bool supportsNotif() const override { return true; }
  nixl_mem_list_t getSupportedMems() const override { return memory_types(); }

  nixl_status_t registerMem(const nixlBlobDesc& memory, const nixl_mem_t& type,
                            nixlBackendMD*& made) override {
    return guarded([&] {
      Registration registration = backend_.register_memory(memory.addr, memory.len);
      if (type == VRAM_SEG && registration.kind() != MemoryKind::device)
        throw Error(Layer::config, "memory of type VRAM is not on a GPU", "Register it as DRAM.");
      const Memory known{registration.id(), memory.addr, memory.len};
      made = new NixlMemory(known, std::move(registration));
      return NIXL_SUCCESS;
    });
  }

  nixl_status_t deregisterMem(nixlBackendMD* memory) override {
    if (!static_cast<NixlMemory*>(memory)->registration->deregister())
      report("a peer fell silent while it was using memory that has now been deregistered");
    return unloadMD(memory);
  }

  nixl_status_t getPublicData(const nixlBackendMD* memory, std::string& blob) const override {
    blob = to_blob(static_cast<const NixlMemory*>(memory)->registration->descriptor());
    return NIXL_SUCCESS;
  }

  nixl_status_t loadLocalMD(nixlBackendMD* own, nixlBackendMD*& made) override {
    made = new NixlMemory(*static_cast<const Memory*>(static_cast<NixlMemory*>(own)));
    return NIXL_SUCCESS;
  }

  nixl_status_t loadRemoteMD(const nixlBlobDesc& memory, const nixl_mem_t& /*type*/,
                             const std::string& agent, nixlBackendMD*& made) override {
    return guarded([&] {
      made = new NixlMemory(backend_.add_remote_memory(agent, memory.addr, memory.metaInfo));
      return NIXL_SUCCESS;
    });
  }

  nixl_status_t unloadMD(nixlBackendMD* memory) override {
    delete memory;
    return NIXL_SUCCESS;
  }

  nixl_status_t getConnInfo(std::string& blob) const override {
    blob = backend_.connection_info();
    return NIXL_SUCCESS;
  }

  nixl_status_t loadRemoteConnInfo(const std::string& agent, const std::string& blob) override {
    return guarded([&] {
      backend_.add_agent(agent, blob);
      return NIXL_SUCCESS;
    });
  }

  nixl_status_t connect(const std::string& agent) override {
    if (agent == localAgent) return NIXL_SUCCESS;
    return guarded([&] { return to_nixl(backend_.remote_for(agent).status()); });
  }

  nixl_status_t disconnect(const std::string& agent) override {
    return guarded([&] {
      backend_.remove_agent(agent);
      return NIXL_SUCCESS;
    });
  }

  nixl_status_t prepXfer(const nixl_xfer_op_t& /*operation*/, const nixl_meta_dlist_t& /*local*/,
                         const nixl_meta_dlist_t& /*remote*/, const std::string& agent,
                         nixlBackendReqH*& handle,
                         const nixl_opt_b_args_t* /*options*/) const override {
    return guarded([&] {
      handle = new NixlTransfer(backend_.remote_for(agent));
      return NIXL_SUCCESS;
    });
  }

  nixl_status_t postXfer(const nixl_xfer_op_t& operation, const nixl_meta_dlist_t& local,
                         const nixl_meta_dlist_t& remote, const std::string& /*agent*/,
                         nixlBackendReqH*& handle,
                         const nixl_opt_b_args_t* options) const override {
    return guarded([&] {
      // Kept, since faulting in new pages would take longer than the rest of the call.
      thread_local Side own;
      thread_local Side theirs;
      assign(own, local);
      assign(theirs, remote);
      std::optional<std::string_view> notification;
      if (options != nullptr && options->hasNotif) notification = options->notifMsg;
      auto& transfer = static_cast<NixlTransfer&>(*handle);
      return transfer.explain(transfer.post(operation == NIXL_WRITE, own, theirs, notification));
    });
  }

  nixl_status_t checkXfer(nixlBackendReqH* handle) const override {
    const auto& transfer = static_cast<const NixlTransfer&>(*handle);
    return guarded([&] { return transfer.explain(transfer.poll()); });
  }

  nixl_status_t releaseReqH(nixlBackendReqH* handle) const override {
    if (!static_cast<NixlTransfer*>(handle)->release()) return NIXL_ERR_REPOST_ACTIVE;
    delete handle;
    return NIXL_SUCCESS;
  }

  nixl_status_t genNotif(const std::string& agent, const std::string& text) const override {
    return guarded([&] { return to_nixl(backend_.notify(agent, text)); });
  }

  nixl_status_t getNotifs(notif_list_t& list) override {
    return guarded([&] {
      list = backend_.take_notifications();
      return NIXL_SUCCESS;
    });
  }

 private:
  mutable Backend backend_;
};

nixlBackendEngine* create_engine(const nixlBackendInitParams* given) {
  nixlBackendEngine* made = nullptr;
  guarded([&] {
    made = new NixlEngine(given);
    return NIXL_SUCCESS;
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
}  // namespace gpuwire::nixl

nixlBackendPlugin* nixl_plugin_init() {
  namespace ours = gpuwire::nixl;
  const std::string running = ours::running_version();
  if (!ours::fits(GPUWIRE_NIXL_VERSION, running)) {
    ours::report("this plug-in was built for NIXL " GPUWIRE_NIXL_VERSION ", and does not fit " +
                 (running.empty() ? "a NIXL that does not tell its version" : "NIXL " + running) +
                 ". Build it again with that NIXL's source.");
    return nullptr;
  }
  static nixlBackendPlugin plugin{NIXL_PLUGIN_API_VERSION,
                                  ours::create_engine,
                                  [](nixlBackendEngine* engine) { delete engine; },
                                  [] { return "GPUWIRE"; },
                                  [] { return gpuwire::version().data(); },
                                  [] {
                                    const ours::Parameters all = ours::default_parameters();
                                    return nixl_b_params_t(all.begin(), all.end());
                                  },
                                  ours::memory_types};
  return &plugin;
}

void nixl_plugin_fini() {}
