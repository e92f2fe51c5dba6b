#pragma once

#include <deque>

#include "gpuwire/device/channel.h"
#include "memory/gpu_resource.h"
#include "transfer/lease.h"
#include "verbs/queue_pair.h"

namespace gpuwire::detail {

/// An RC queue pair whose send queue, completions and doorbell belong to a GPU's kernels. It opens
/// the device for itself, so that it shares no doorbell page.
class Mlx5Queue {
 public:
  /// For `size` entries. That GPU is current. Throws Error.
  Mlx5Queue(const TransferOptions& options, const Region& local, int gpu, std::size_t size);

  /// Gets a queue pair from the lease's target, and fills in the NIC's side of `channel`. Returns
  /// the path, for people. Throws Error.
  std::string connect(const Lease& lease, device::Channel& channel);
  /// Done unless a request has failed. From any thread.
  TransferStatus status() const;
  /// After this, the NIC moves no data for it.
  void stop() { set_state(pair_.get(), IBV_QPS_ERR); }

 private:
  void make_queues(std::size_t requests);
  void map_doorbell(void* doorbell);

  const int gpu_;
  const RdmaEndpoint endpoint_;
  MemoryKey key_;
  std::deque<Buffer> rings_;  ///< What the provider has asked for, in pinned memory.
  VerbsPtr<ibv_td> thread_domain_;
  VerbsPtr<ibv_pd> domain_;
  VerbsPtr<ibv_cq> completions_;
  VerbsPtr<ibv_qp> pair_;
  GpuResource doorbell_page_;
  std::uint64_t* requests_ = nullptr;
  device::NicQueue nic_{};
};

}  // namespace gpuwire::detail
