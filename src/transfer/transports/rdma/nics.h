#pragma once

#include <map>
#include <mutex>
#include <set>

#include "gpuwire/topology.h"
#include "transfer/transports/rdma/protocol.h"

namespace gpuwire::detail {

/// A NIC that a region may use.
struct NicChoice {
  std::uint32_t index;
  bool is_nearest;
};

/// The nearest NICs, and then the next nearest as a spare. `distances` has an entry for each NIC.
std::vector<NicChoice> choose_nics(std::span<const unsigned> distances);
unsigned distance_from_gpu(const GpuLocality& gpu, const RdmaPort& port);

/// An engine's RDMA NICs, and the memory that is registered with each. Any thread may use it. The
/// calls throw Error, and the first one opens the NICs.
class Nics {
 public:
  enum class Order { strict, relaxed };

  explicit Nics(const TransferOptions& options) : options_(options) {}

  /// For new queue pairs. Refuses an index that there is not.
  std::shared_ptr<const RdmaEndpoint> endpoint(std::uint32_t index);
  std::string name_of(std::uint32_t index);
  std::vector<NicChoice> choose_for(const Region& region);
  /// Registers it the first time. The key is empty if the region has to be staged.
  const MemoryKey& key_of(const Region& region, std::uint32_t index, Order order);
  void deregister(const Region& region);

 private:
  /// With the mutex held.
  void open();
  /// With the mutex held too.
  std::shared_ptr<const RdmaEndpoint>& find(std::uint32_t index);

  const TransferOptions& options_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const RdmaEndpoint>> endpoints_;
  std::set<std::uint32_t> changed_;        ///< The NICs whose GID has to be chosen again.
  std::map<int, GpuLocality> localities_;  ///< By GPU.
  std::map<std::uint64_t, std::map<std::pair<std::uint32_t, Order>, MemoryKey>> keys_;
};

RemoteKey::Reach reach_of(const Region& region, const MemoryKey& key);

}  // namespace gpuwire::detail
