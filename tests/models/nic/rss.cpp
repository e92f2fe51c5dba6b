// Work queues, and the queue pairs that spread frames over them.

#include "model.h"

namespace gpuwire::test::nic {
namespace {

ibv_wq* create_wq(ibv_context* context, ibv_wq_init_attr* wanted) {
  const Locked nic;
  if (!nic->settings.allows_raw_packets) return refuse<ibv_wq>(EPERM);
  ++nic->counts.objects;
  auto* const queue = new WorkQueue{};
  queue->context = context;
  queue->post_recv = [](ibv_wq* self, ibv_recv_wr* request, ibv_recv_wr** refused) {
    return post_recv(&static_cast<WorkQueue*>(self)->receiver, request, refused);
  };
  Pair& receiver = queue->receiver;
  receiver.pd = wanted->pd;
  receiver.recv_cq = wanted->cq;
  receiver.capacity = {.max_recv_wr = wanted->max_wr, .max_recv_sge = wanted->max_sge};
  ++queue_of(wanted->cq).users;
  return queue;
}

int destroy_wq(ibv_wq* handle) {
  const Locked nic;
  auto* const queue = static_cast<WorkQueue*>(handle);
  if (!nic->require(queue->users == 0, "a work queue outlasts its tables")) return EBUSY;
  --queue_of(queue->receiver.recv_cq).users;
  --nic->counts.objects;
  delete queue;
  return 0;
}

ibv_rwq_ind_table* create_table(ibv_context* context, ibv_rwq_ind_table_init_attr* wanted) {
  const Locked nic;
  ++nic->counts.objects;
  auto* const table = new Table{};
  table->context = context;
  for (ibv_wq* entry : std::span(wanted->ind_tbl, std::size_t{1} << wanted->log_ind_tbl_size))
    ++table->entries.emplace_back(static_cast<WorkQueue*>(entry))->users;
  return table;
}

int destroy_table(ibv_rwq_ind_table* handle) {
  const Locked nic;
  auto* const table = static_cast<Table*>(handle);
  if (!nic->require(table->users == 0, "a table outlasts its queue pairs")) return EBUSY;
  for (WorkQueue* entry : table->entries) --entry->users;
  --nic->counts.objects;
  delete table;
  return 0;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  if ((wanted->comp_mask & IBV_QP_INIT_ATTR_IND_TABLE) == 0)
    return ibv_create_qp(wanted->pd, reinterpret_cast<ibv_qp_init_attr*>(wanted));
  const Locked nic;
  const ibv_rx_hash_conf& hash = wanted->rx_hash_conf;
  if (!nic->require((wanted->comp_mask & IBV_QP_INIT_ATTR_RX_HASH) != 0 &&
                        wanted->qp_type == IBV_QPT_RAW_PACKET && wanted->send_cq == nullptr &&
                        wanted->recv_cq == nullptr && wanted->cap.max_recv_wr == 0 &&
                        hash.rx_hash_function == IBV_RX_HASH_FUNC_TOEPLITZ &&
                        hash.rx_hash_key_len == 40,
                    "an RSS queue pair has a Toeplitz key, and no queues of its own"))
    return refuse<ibv_qp>(EINVAL);
  ++nic->counts.objects;
  auto* const pair = new Pair{};
  pair->context = context;
  pair->qp_type = wanted->qp_type;
  pair->table = static_cast<Table*>(wanted->rwq_ind_tbl);
  ++pair->table->users;
  if (hash.rx_hash_fields_mask != 0) pair->rss_key.assign(hash.rx_hash_key, hash.rx_hash_key + 40);
  return pair;
}

}  // namespace

void add_rss(verbs_context& context) {
  context.create_wq = create_wq;
  context.modify_wq = [](ibv_wq* queue, ibv_wq_attr* change) {
    if (change->wq_state == IBV_WQS_RDY)
      static_cast<WorkQueue*>(queue)->receiver.state = IBV_QPS_RTR;
    return 0;
  };
  context.destroy_wq = destroy_wq;
  context.create_rwq_ind_table = create_table;
  context.destroy_rwq_ind_table = destroy_table;
  context.create_qp_ex = create_qp_ex;
}

}  // namespace gpuwire::test::nic
