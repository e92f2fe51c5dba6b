#pragma once

// libibverbs, loaded on first use. The calls of the data path are inline in its header, and go
// straight to the device's provider.

#include <infiniband/verbs.h>

#include <memory>
#include <string_view>

#include "base/export.h"
#include "base/shared_library.h"

namespace gpuwire::detail {

struct Verbs {
  SharedLibrary library{"libibverbs.so.1", "rdma-core (libibverbs1 and ibverbs-providers)"};

  GPUWIRE_IMPORT(ibv_, ack_async_event);
  GPUWIRE_IMPORT(ibv_, ack_cq_events);
  GPUWIRE_IMPORT(ibv_, alloc_pd);
  GPUWIRE_IMPORT(ibv_, close_device);
  GPUWIRE_IMPORT(ibv_, create_comp_channel);
  GPUWIRE_IMPORT(ibv_, create_cq);
  GPUWIRE_IMPORT(ibv_, create_qp);
  GPUWIRE_IMPORT(ibv_, dealloc_pd);
  GPUWIRE_IMPORT(ibv_, dereg_mr);
  GPUWIRE_IMPORT(ibv_, destroy_comp_channel);
  GPUWIRE_IMPORT(ibv_, destroy_cq);
  GPUWIRE_IMPORT(ibv_, destroy_qp);
  GPUWIRE_IMPORT(ibv_, free_device_list);
  GPUWIRE_IMPORT(ibv_, get_async_event);
  GPUWIRE_IMPORT(ibv_, get_cq_event);
  GPUWIRE_IMPORT(ibv_, get_device_list);
  GPUWIRE_IMPORT(ibv_, modify_qp);
  GPUWIRE_IMPORT(ibv_, open_device);
  GPUWIRE_IMPORT(ibv_, query_device);
  GPUWIRE_IMPORT(ibv_, query_gid);
  GPUWIRE_IMPORT(ibv_, query_pkey);
  GPUWIRE_IMPORT(ibv_, query_port);
  GPUWIRE_IMPORT(ibv_, reg_dmabuf_mr);
  GPUWIRE_IMPORT(ibv_, reg_mr_iova2);
  GPUWIRE_IMPORT(ibv_, wc_status_str);
};

/// Throws Error.
GPUWIRE_TOOLS_API const Verbs& verbs();

/// Throws the Error for a call that failed with `code`. `what` follows "cannot".
[[noreturn]] GPUWIRE_TOOLS_API void refuse_verb(std::string_view what, int code);

struct VerbsRelease {
  void operator()(ibv_context* context) const { verbs().close_device(context); }
  void operator()(ibv_pd* domain) const { verbs().dealloc_pd(domain); }
  void operator()(ibv_td* domain) const { ibv_dealloc_td(domain); }
  void operator()(ibv_mr* memory) const { verbs().dereg_mr(memory); }
  void operator()(ibv_comp_channel* channel) const { verbs().destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { verbs().destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { verbs().destroy_qp(pair); }
  void operator()(ibv_wq* queue) const { ibv_destroy_wq(queue); }
  void operator()(ibv_rwq_ind_table* table) const { ibv_destroy_rwq_ind_table(table); }
  void operator()(ibv_flow* rule) const { ibv_destroy_flow(rule); }
};

template <class T>
using VerbsPtr = std::unique_ptr<T, VerbsRelease>;

/// Owns what a call has just made, or throws for its errno.
template <class T>
VerbsPtr<T> own(T* made, std::string_view what) {
  if (made == nullptr) refuse_verb(what, errno);
  return VerbsPtr<T>(made);
}

}  // namespace gpuwire::detail
