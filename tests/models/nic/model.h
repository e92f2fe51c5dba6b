#pragma once

// The inside of the double. One lock guards it all, and work is done as it is posted.

#include <infiniband/mlx5dv.h>

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <thread>
#include <utility>

#include "control.h"

namespace gpuwire::test::nic {

using Bytes = std::vector<std::uint8_t>;

struct Domain : ibv_pd {
  Domain* protection = this;
  ibv_parent_domain_init_attr parent{};  ///< Zeros unless it is a parent domain.
  int users = 0;
};

struct Memory : ibv_mr {
  unsigned access = 0;
  bool on_gpu = false;
};

struct Pair;

struct Completion : ibv_wc {
  std::int64_t time_ns = 0;
  std::uint32_t mark = 0;
  std::uint64_t frees = 0;  ///< Places in the send queue, once it is polled.
};

struct Queue : ibv_cq_ex {
  std::deque<Completion> entries;
  Completion current{};
  bool is_armed = false;
  bool is_polling = false;
  int unacknowledged = 0;
  int users = 0;
  // In memory, for whoever polls it directly.
  std::uint8_t* ring = nullptr;
  std::uint32_t ring_entries = 0;
  bool ignores_overrun = false;
};

struct Channel : ibv_comp_channel {
  std::deque<Queue*> events;
};

struct Receive {
  std::uint64_t id;
  std::vector<ibv_sge> parts;
};

struct Table;

/// A request that was posted during a stall.
struct Stalled {
  ibv_send_wr request;
  std::vector<ibv_sge> parts;
};

struct Pair : ibv_qp {
  ibv_qp_cap capacity{};
  ibv_qp_attr settings{};
  bool hears_own_port = false;
  bool has_received = false;
  std::deque<Receive> receives;
  std::uint64_t in_send_queue = 0;
  std::uint64_t unreported = 0;  ///< Done since the last completion.
  int rules = 0;
  std::deque<Stalled> stalled;
  // For one that spreads frames over work queues.
  Table* table = nullptr;
  Bytes rss_key;  ///< Empty if it hashes nothing.
  // For whoever drives it directly.
  mlx5dv_qp direct{};
  std::jthread processor;
};

struct WorkQueue : ibv_wq {
  Pair receiver{};
  int users = 0;
};

struct Table : ibv_rwq_ind_table {
  std::vector<WorkQueue*> entries;
  int users = 0;
};

struct Rule : ibv_flow {
  Pair* pair = nullptr;
  std::uint16_t priority = 0;
  std::uint32_t mark = 0;
  std::vector<ibv_flow_spec> specs;
};

struct Model {
  Model();
  ~Model();

  /// Records a violation unless it holds. Returns whether it does.
  bool require(bool holds, const char* rule);
  int port_of(const ibv_context* context) const { return context->device - devices.data(); }
  /// Null unless the key is that domain's, covers those bytes and allows that.
  Memory* find_memory(const ibv_pd* domain, const ibv_sge& part, unsigned access);
  void copy(void* to, const void* from, std::size_t bytes, const Memory& memory);
  void complete(ibv_cq* handle, const Completion& completion);

  // These say how the request ends.
  /// With the injected failure, or a flush, if that is its lot.
  ibv_wc_status begin(Pair& pair);
  ibv_wc_status gather(Pair& pair, std::span<const ibv_sge> parts, Bytes& bytes);
  ibv_wc_status scatter(Pair& pair, std::span<const ibv_sge> parts,
                        std::span<const std::uint8_t> bytes);
  /// Writes `bytes`, or reads as many.
  ibv_wc_status reach(Pair& pair, std::uint64_t address, std::uint32_t key, Bytes& bytes,
                      bool writes);
  /// Into its next receive.
  ibv_wc_status deliver(Pair& to, const Bytes& bytes, std::optional<std::uint32_t> immediate,
                        std::uint32_t mark = 0);
  Pair* peer_of(const Pair& pair);
  void place_gid(int port, int index);
  void send_frame(const Pair& from, const Bytes& frame);

  std::recursive_mutex mutex;
  Settings settings;
  Counts counts;
  std::filesystem::path folder;
  std::array<ibv_device, 2> devices{};
  std::array<std::uint64_t, 2> drops{};
  std::uint32_t numbers = 0x1200;
  std::map<std::uint32_t, Memory*> keys;
  std::map<std::uint32_t, Pair*> pairs;
  std::set<Rule*> rules;
  std::optional<std::pair<std::uint64_t, ibv_wc_status>> failure;
  bool stalls = false;
  std::array<bool, 2> is_unplugged{};
  std::array<int, 2> gid_indices{};
  std::map<ibv_context*, int> unread_gid_changes;
};

/// Holds the lock for as long as it exists.
class Locked {
 public:
  Locked();
  Model* operator->() const { return &model_; }

 private:
  Model& model_;
  std::unique_lock<std::recursive_mutex> lock_;
};

inline Queue& queue_of(ibv_cq* queue) {
  return static_cast<Queue&>(*reinterpret_cast<ibv_cq_ex*>(queue));
}

template <class T>
T* refuse(int code) {
  errno = code;
  return nullptr;
}

// What a context's tables point to.
int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused);
int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused);
int poll_cq(ibv_cq* handle, int most, ibv_wc* found);
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted);
ibv_flow* create_flow(ibv_qp* pair, ibv_flow_attr* wanted);
int destroy_flow(ibv_flow* handle);
/// Adds work queues, their tables, and the queue pairs that use those.
void add_rss(verbs_context& context);

}  // namespace gpuwire::test::nic
