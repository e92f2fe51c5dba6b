#include "device/mlx5_queue.h"

#include <fmt/core.h>

#include <bit>

#include "memory/cuda.h"
#include "transfer/transports/rdma/protocol.h"
#include "verbs/mlx5.h"

namespace gpuwire::detail {
namespace {

namespace wqe = device::detail::mlx5;

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::size_t kLastWord = sizeof(mlx5_cqe64) - kWord;

static_assert(device::detail::kEntryWords * kWord == MLX5_SEND_WQE_BB);
static_assert(wqe::kRemote * kWord == sizeof(mlx5_wqe_ctrl_seg));
static_assert((wqe::kData - wqe::kRemote) * kWord == sizeof(mlx5_wqe_raddr_seg));
static_assert(wqe::kSegments * 16 == wqe::kData * kWord + sizeof(mlx5_wqe_data_seg));
static_assert(offsetof(mlx5_wqe_ctrl_seg, opmod_idx_opcode) == 0 &&
              offsetof(mlx5_wqe_ctrl_seg, qpn_ds) == 4);
static_assert(offsetof(mlx5_wqe_ctrl_seg, fm_ce_se) == kWord + wqe::kFlagsShift / 8);
static_assert(offsetof(mlx5_wqe_raddr_seg, raddr) == 0 &&
              offsetof(mlx5_wqe_raddr_seg, rkey) == kWord);
static_assert(offsetof(mlx5_wqe_data_seg, byte_count) == 0 &&
              offsetof(mlx5_wqe_data_seg, lkey) == 4 && offsetof(mlx5_wqe_data_seg, addr) == kWord);
static_assert(sizeof(mlx5_wqe_inl_data_seg) == 4 &&
              4 + device::kInlineBytes <= sizeof(mlx5_wqe_data_seg));
static_assert(wqe::kNop == MLX5_OPCODE_NOP && wqe::kWrite == MLX5_OPCODE_RDMA_WRITE);
static_assert(wqe::kInline == MLX5_INLINE_SEG && wqe::kWantsCompletion == MLX5_WQE_CTRL_CQ_UPDATE);
static_assert(wqe::kSendRecordShift == 32 * MLX5_SND_DBR);
static_assert(offsetof(mlx5_cqe64, wqe_counter) == kLastWord + wqe::kCounterShift / 8);
static_assert(offsetof(mlx5_cqe64, op_own) == kLastWord + wqe::kOwnerShift / 8 &&
              MLX5_CQE_OWNER_MASK == 1);
static_assert(offsetof(mlx5_err_cqe, wqe_counter) == offsetof(mlx5_cqe64, wqe_counter) &&
              offsetof(mlx5_err_cqe, op_own) == offsetof(mlx5_cqe64, op_own));
static_assert(wqe::kSuccess == MLX5_CQE_REQ && wqe::kUnwritten == MLX5_CQE_INVALID);

const std::string kUser = "the mlx5 path";

}  // namespace

Mlx5Queue::Mlx5Queue(const TransferOptions& options, const Region& local, int gpu, std::size_t size)
    : gpu_(gpu), endpoint_(options.rdma, resolve_peer(options.address, 0).host()) {
  const RdmaDevice& device = endpoint_.device;
  const Mlx5& direct = mlx5(device.context(), kUser);
  const std::span memory(local.data, local.size);
  key_ = local.on_gpu() ? MemoryKey::of_gpu(device, memory, gpu, MemoryKey::kRelaxed)
                        : MemoryKey(device, memory, MemoryKey::kRelaxed);
  if (!key_) throw no_gpudirect(device, gpu);
  const std::size_t window = 2 * size;  // An entry is its data and its signal.
  if (window > most_mlx5_requests(device)) {
    throw Error(Layer::config,
                fmt::format("queue_size is {}, and the mlx5 path on {} takes {}", size,
                            device.name(), most_mlx5_requests(device) / 2),
                "Lower it, or use the proxy path.");
  }
  make_queues(window);

  mlx5dv_qp pair{};
  mlx5dv_cq queue{};
  mlx5dv_obj objects{.qp = {pair_.get(), &pair}, .cq = {completions_.get(), &queue}};
  if (const int code = direct.init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ))
    refuse_verb(device.on("find the queues"), code);
  const auto is_pinned = [&](const void* ring) {
    return std::any_of(rings_.begin(), rings_.end(), [&](const Buffer& own) {
      return address_of(ring) - address_of(own.data()) < own.size();
    });
  };
  if (pair.sq.stride != MLX5_SEND_WQE_BB || std::min(pair.sq.wqe_cnt, queue.cqe_cnt) < window ||
      !is_pinned(pair.sq.buf) || !is_pinned(pair.dbrec) || !is_pinned(queue.buf)) {
    throw Error(Layer::lifecycle, "libmlx5 has not laid the queues out as it was asked to",
                "Use the proxy path.");
  }
  requests_ = static_cast<std::uint64_t*>(pair.sq.buf);
  // Of a completion of 128 bytes, the second half is the usual one.
  const std::uint32_t words = queue.cqe_size / kWord;
  nic_ = {.record = reinterpret_cast<std::uint64_t*>(pair.dbrec),
          .completions = static_cast<const std::uint64_t*>(queue.buf) + words - 1,
          .ring_bits = static_cast<std::uint32_t>(std::countr_zero(pair.sq.wqe_cnt)),
          .completion_bits = static_cast<std::uint32_t>(std::countr_zero(queue.cqe_cnt)),
          .completion_words = words,
          .number = pair_->qp_num,
          .lkey = key_.lkey(),
          .most_bytes = std::min(device.link.max_msg_sz, 1U << 30)};
  map_doorbell(pair.bf.reg);
}

void Mlx5Queue::make_queues(std::size_t requests) {
  const RdmaDevice& device = endpoint_.device;
  const std::string what = device.on("make queues for a GPU");
  // A thread domain has a doorbell of its own.
  ibv_td_init_attr plain{};
  thread_domain_ = own(ibv_alloc_td(device.context(), &plain), what);
  ibv_parent_domain_init_attr parent{
      .pd = device.domain(),
      .td = thread_domain_.get(),
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc = [](ibv_pd*, void* context, std::size_t bytes, std::size_t, std::uint64_t) -> void* {
        auto& self = *static_cast<Mlx5Queue*>(context);
        void* made = nullptr;
        Diagnostics().guard([&] {
          made =
              self.rings_.emplace_back(bytes, Placement{MemoryKind::host_pinned, self.gpu_}).data();
        });
        return made;
      },
      .free = [](ibv_pd*, void*, void*, std::uint64_t) {},
      .pd_context = this};
  domain_ = own(ibv_alloc_parent_domain(device.context(), &parent), what);

  // Kernels never have more requests in flight than it holds, so they need not say what they have
  // read.
  ibv_cq_init_attr_ex queue{.cqe = static_cast<std::uint32_t>(requests),
                            .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
                            .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
                            .parent_domain = domain_.get()};
  completions_ = own(ibv_cq_ex_to_cq(ibv_create_cq_ex(device.context(), &queue)), what);
  ibv_qp_init_attr pair{.send_cq = completions_.get(),
                        .recv_cq = completions_.get(),
                        .cap = {.max_send_wr = static_cast<std::uint32_t>(requests),
                                .max_send_sge = 1,
                                .max_inline_data = device::kInlineBytes},
                        .qp_type = IBV_QPT_RC};
  pair_ = own(verbs().create_qp(domain_.get(), &pair), what);
}

void Mlx5Queue::map_doorbell(void* doorbell) {
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t offset = address_of(doorbell) % page_bytes;
  std::byte* const page = static_cast<std::byte*>(doorbell) - offset;
  auto* const mapped = static_cast<std::byte*>(cuda::map_registers(page, page_bytes));
  if (mapped == nullptr) {
    throw Error(
        Layer::system, "the GPU's driver will not map the doorbell of " + endpoint_.device.name(),
        "Load it with NVreg_RegistryDwords=\"PeerMappingOverride=1;\", or use the proxy path.");
  }
  doorbell_page_ = own_on_current_gpu(page, cuda::unpin);
  nic_.doorbell = reinterpret_cast<std::uint64_t*>(mapped + offset);
}

std::string Mlx5Queue::connect(const Lease& lease, device::Channel& channel) {
  const SessionSetup::Ask ask = lease.bind_ask("rdma");
  const auto remote = MessageReader(ask({})).get<RemoteKey>();
  if (remote.reach == RemoteKey::staged) {
    throw Error(Layer::device, "the peer's NIC cannot reach its GPU's memory",
                "Have the peer register pinned memory, or use the proxy path.");
  }
  const QpAddress own_address = endpoint_.address_of(*pair_);
  const QpAddress other = ask_for_pairs(ask, PairUse::lease, {&own_address, 1}).front();
  endpoint_.connect(*pair_, own_address, other);
  nic_.remote_address = remote.address;
  nic_.rkey = remote.key;
  channel.entries = requests_;
  channel.nic = nic_;
  return endpoint_.describe(other);
}

TransferStatus Mlx5Queue::status() const {
  TransferStatus status = TransferStatus::done;
  for (std::size_t i = 0; i < std::size_t{1} << nic_.completion_bits; ++i) {
    auto* const last = const_cast<std::uint64_t*>(nic_.completions + i * nic_.completion_words);
    // Pairs with the NIC's write of the completion.
    if (std::atomic_ref(*last).load(std::memory_order_acquire) >> wqe::kKindShift !=
        MLX5_CQE_REQ_ERR)
      continue;
    const auto* const failure = reinterpret_cast<const mlx5_err_cqe*>(last + 1) - 1;
    if (failure->syndrome == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR)
      return TransferStatus::peer_lost;
    status = TransferStatus::failed;
  }
  return status;
}

}  // namespace gpuwire::detail
