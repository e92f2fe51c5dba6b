// libmlx5's calls, and a thread that does what an mlx5 NIC does with a send queue. It reads
// requests and writes completions only through the structs of mlx5dv.h.

#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "model.h"

namespace gpuwire::test::nic {
namespace {

ibv_wc_status carry_out(const Locked& nic, Pair& pair, std::uint32_t index) {
  const auto* const entry = static_cast<const std::uint8_t*>(pair.direct.sq.buf) +
                            std::size_t{index % pair.direct.sq.wqe_cnt} * MLX5_SEND_WQE_BB;
  const auto& control = *reinterpret_cast<const mlx5_wqe_ctrl_seg*>(entry);
  const auto& remote = *reinterpret_cast<const mlx5_wqe_raddr_seg*>(entry + sizeof control);
  const std::uint8_t* const rest = entry + sizeof control + sizeof remote;
  const auto& data = *reinterpret_cast<const mlx5_wqe_data_seg*>(rest);
  const std::uint32_t opcode = be32toh(control.opmod_idx_opcode) & 0xff;
  const std::uint32_t segments = be32toh(control.qpn_ds) & 0x3f;
  if (!nic->require(be32toh(control.opmod_idx_opcode) >> 8 == (index & 0xffff) &&
                        be32toh(control.qpn_ds) >> 8 == pair.qp_num &&
                        control.fm_ce_se == MLX5_WQE_CTRL_CQ_UPDATE && control.signature == 0,
                    "a request is whole, and this lap's, when its doorbell rings"))
    return IBV_WC_LOC_QP_OP_ERR;
  if (const ibv_wc_status status = nic->begin(pair)) return status;
  if (opcode == MLX5_OPCODE_NOP && segments == 1) return IBV_WC_SUCCESS;

  Bytes bytes;
  const std::uint32_t count = be32toh(data.byte_count);
  const bool is_inline = (count & MLX5_INLINE_SEG) != 0;
  const std::size_t size =
      is_inline ? sizeof(mlx5_wqe_inl_data_seg) + (count & 0x3ff) : sizeof data;
  if (!nic->require(opcode == MLX5_OPCODE_RDMA_WRITE && segments == 2 + (size + 15) / 16,
                    "a write says how long it is"))
    return IBV_WC_LOC_QP_OP_ERR;
  const ibv_sge source{be64toh(data.addr), count, be32toh(data.lkey)};
  if (is_inline) {
    bytes.assign(rest + sizeof(mlx5_wqe_inl_data_seg), rest + size);
    ++nic->counts.inlined;
  } else if (const ibv_wc_status status = nic->gather(pair, {&source, 1}, bytes)) {
    return status;
  }
  return nic->reach(pair, be64toh(remote.raddr), be32toh(remote.rkey), bytes, true);
}

void report(const Locked& nic, Pair& pair, std::uint32_t index, ibv_wc_status status) {
  const Queue& queue = queue_of(pair.send_cq);
  nic->require(queue.ignores_overrun || index < queue.ring_entries,
               "a queue that is never said to be read ignores overruns");
  mlx5_err_cqe completion{};
  completion.wqe_counter = htobe16(index);
  completion.op_own = (status == IBV_WC_SUCCESS ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR) << 4 |
                      (index / queue.ring_entries & MLX5_CQE_OWNER_MASK);
  completion.syndrome = status == IBV_WC_RETRY_EXC_ERR  ? MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR
                        : status == IBV_WC_WR_FLUSH_ERR ? MLX5_CQE_SYNDROME_WR_FLUSH_ERR
                                                        : MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
  const auto words = std::bit_cast<std::array<std::uint64_t, 8>>(completion);
  auto* const to = reinterpret_cast<std::uint64_t*>(
      queue.ring + std::size_t{index % queue.ring_entries + 1} * nic->settings.completion_bytes -
      sizeof completion);
  for (std::size_t i = 0; i < words.size(); ++i) std::atomic_ref(to[i]).store(words[i]);
}

void process(const std::stop_token& stop, Pair& pair) {
  for (std::uint32_t next = 0; !stop.stop_requested(); std::this_thread::yield()) {
    const std::uint64_t rung =
        std::atomic_ref(*static_cast<std::uint64_t*>(pair.direct.bf.reg)).load();
    mlx5_wqe_ctrl_seg bell{};
    std::memcpy(&bell, &rung, sizeof rung);
    const auto waiting = static_cast<std::int16_t>((be32toh(bell.opmod_idx_opcode) >> 8) - next);
    if (waiting <= 0) continue;
    const Locked nic;
    const auto records = std::bit_cast<std::array<std::uint32_t, 2>>(
        std::atomic_ref(*reinterpret_cast<std::uint64_t*>(pair.direct.dbrec)).load());
    nic->require(be32toh(bell.qpn_ds) >> 8 == pair.qp_num &&
                     be32toh(records[MLX5_SND_DBR]) <= 0xffff &&
                     static_cast<std::int16_t>(be32toh(records[MLX5_SND_DBR]) - next) >= waiting,
                 "the record is written before the doorbell");
    for (const std::uint32_t end = next + waiting; next != end; ++next) {
      const ibv_wc_status status = carry_out(nic, pair, next);
      if (status != IBV_WC_SUCCESS) pair.state = IBV_QPS_ERR;
      report(nic, pair, next, status);
    }
  }
}

}  // namespace
}  // namespace gpuwire::test::nic

using namespace gpuwire::test::nic;  // NOLINT(google-build-using-namespace)

extern "C" {

bool mlx5dv_is_supported(ibv_device* /*device*/) {
  return true;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                         mlx5dv_qp_init_attr* mlx5_qp_attr) {
  if ((qp_attr->comp_mask & IBV_QP_INIT_ATTR_PD) == 0) return refuse<ibv_qp>(EINVAL);
  auto* const pair = static_cast<Pair*>(verbs_get_ctx(context)->create_qp_ex(context, qp_attr));
  if (pair != nullptr && (mlx5_qp_attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) != 0)
    pair->hears_own_port =
        (mlx5_qp_attr->create_flags & MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC) != 0;
  return pair;
}

int mlx5dv_init_obj(mlx5dv_obj* obj, std::uint64_t obj_type) {
  if (obj_type != (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ)) return EINVAL;
  auto& pair = static_cast<Pair&>(*obj->qp.in);
  const Queue& queue = queue_of(obj->cq.in);
  *obj->qp.out = pair.direct;
  *obj->cq.out = {.buf = queue.ring,
                  .cqe_cnt = queue.ring_entries,
                  .cqe_size = Locked()->settings.completion_bytes};
  pair.processor = std::jthread(process, std::ref(pair));
  return 0;
}

}  // extern "C"
