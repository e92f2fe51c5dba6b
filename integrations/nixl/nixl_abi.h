#pragma once

// The binary interface between NIXL 1.4 or 1.5 and a back end. NIXL's wheel has no headers, so this
// states what the two must agree on: the order of members and of virtual functions, and the values
// of enumerators. The names are free. tests/python/test_nixl.py checks it against the wheel.

#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace gpuwire::nixl::abi {

// NOLINTBEGIN(performance-enum-size): NIXL's are of this size.
enum class Status : int {
  in_progress = 1,
  success = 0,
  invalid_parameter = -2,
  backend_error = -3,
  not_found = -4,
  still_active = -7,
  not_supported = -9,
  cancelled = -11,
};
enum class MemoryType : int { dram, vram };
enum class Operation : int { read, write };
// NOLINTEND(performance-enum-size)

using Parameters = std::unordered_map<std::string, std::string>;
using Notifications = std::vector<std::pair<std::string, std::string>>;

/// NIXL keeps these for a back end, and never looks inside.
struct MemoryHandle;
struct TransferHandle;

struct Range {
  std::uintptr_t address;
  std::size_t bytes;
  std::uint64_t device;
};
struct RangeWithBlob : Range {
  std::string blob;
};
struct RangeInMemory : Range {
  MemoryHandle* memory;
};
struct RangeList {
  const void* virtual_table;
  MemoryType type;
  std::vector<RangeInMemory> ranges;
};

// These two have further members.
struct TransferArguments {
  std::string notification;
  bool has_notification;
};
struct EngineArguments {
  std::string agent;
  std::string backend;
  const Parameters* parameters;
};

class Engine {
 public:
  explicit Engine(const EngineArguments& given)
      : backend(given.backend), parameters(*given.parameters), agent(given.agent) {}
  virtual ~Engine() = default;

  virtual bool reaches_other_agents() const = 0;
  virtual bool reaches_own_agent() const = 0;
  virtual bool has_notifications() const = 0;
  virtual std::vector<MemoryType> memory_types() const = 0;
  virtual Status register_memory(const RangeWithBlob& range, const MemoryType& type,
                                 MemoryHandle*& made) = 0;
  virtual Status deregister_memory(MemoryHandle* memory) = 0;
  virtual Status connect(const std::string& peer) = 0;
  virtual Status disconnect(const std::string& peer) = 0;
  virtual Status unload_memory(MemoryHandle* memory) = 0;
  virtual Status prepare(const Operation& operation, const RangeList& local,
                         const RangeList& remote, const std::string& peer, TransferHandle*& made,
                         const TransferArguments* options) const = 0;
  virtual Status post(const Operation& operation, const RangeList& local, const RangeList& remote,
                      const std::string& peer, TransferHandle*& transfer,
                      const TransferArguments* options) const = 0;
  virtual Status check(TransferHandle* transfer) const = 0;
  virtual Status release(TransferHandle* transfer) const = 0;
  // The device-side API. Their arguments are left out, since nothing reads them.
  virtual Status prepare_remote_view() const { return Status::not_supported; }
  virtual Status prepare_local_view() const { return Status::not_supported; }
  virtual void release_view() const {}
  virtual Status describe_memory(const MemoryHandle* memory, std::string& blob) const = 0;
  virtual Status describe_agent(std::string& blob) const = 0;
  virtual Status load_agent(const std::string& peer, const std::string& blob) = 0;
  virtual Status load_remote_memory(const RangeWithBlob& range, const MemoryType& type,
                                    const std::string& peer, MemoryHandle*& made) = 0;
  virtual Status load_own_memory(MemoryHandle* own, MemoryHandle*& made) = 0;
  virtual Status take_notifications(Notifications& taken) = 0;
  virtual Status notify(const std::string& peer, const std::string& text) const = 0;
  virtual Status query_memory() const { return Status::not_supported; }
  virtual Status estimate_cost() const { return Status::not_supported; }

  // NIXL reads these.
  std::string backend;
  Parameters parameters;
  std::vector<std::byte> telemetry_events;  ///< It stays empty.
  std::mutex telemetry_mutex;
  bool has_failed_to_start = false;
  std::string agent;
  bool has_telemetry = false;
};

/// What a plug-in's nixl_plugin_init() returns.
struct Plugin {
  int interface_version;
  Engine* (*create)(const EngineArguments* given);
  void (*destroy)(Engine* engine);
  const char* (*name)();
  const char* (*version)();
  Parameters (*default_parameters)();
  std::vector<MemoryType> (*memory_types)();
};

}  // namespace gpuwire::nixl::abi
