#include "transfer/transports/rdma/send_queue.h"

#include <fmt/core.h>

namespace gpuwire::detail {
namespace {

/// With this much, a work request still fits a BlueFlame write of 256 bytes.
constexpr std::uint32_t kInlineBytes = 220;

/// `asked`, or for 0 as much of `usual` as the device has.
std::uint32_t within(const RdmaEndpoint& endpoint, const char* name, unsigned asked, int usual,
                     int most) {
  if (asked <= static_cast<unsigned>(most)) return asked != 0 ? asked : std::min(usual, most);
  throw Error(Layer::config,
              fmt::format("{} is {}, and {} takes {}", name, asked, endpoint.device.name(), most),
              "Lower it, or leave it to be chosen.");
}

ibv_qp_cap capacity_for(const RdmaEndpoint& endpoint) {
  const ibv_device_attr& most = endpoint.device.limits.orig_attr;
  return {.max_send_wr =
              within(endpoint, "send_depth", endpoint.options.send_depth, 512, most.max_qp_wr),
          .max_recv_wr = 1,
          .max_send_sge = within(endpoint, "max_sge", endpoint.options.max_sge, 4,
                                 std::min(most.max_sge, std::max(most.max_sge_rd, 1))),
          .max_recv_sge = 1,
          .max_inline_data = kInlineBytes};
}

}  // namespace

SendQueue::SendQueue(const RdmaEndpoint& endpoint)
    : most_chains_(within(endpoint, "completion_depth", endpoint.options.completion_depth, 512,
                          endpoint.device.limits.orig_attr.max_cqe - 1)),
      pair_(endpoint, capacity_for(endpoint), most_chains_ + 1),
      most_bytes_(std::min<std::uint64_t>(endpoint.device.link.max_msg_sz, 1 << 30)),
      chain_(std::min(endpoint.options.post_batch != 0 ? endpoint.options.post_batch : 32,
                      pair_.granted.max_send_wr)),
      parts_(chain_.size() * pair_.granted.max_send_sge),
      signals_(pair_.granted.max_send_wr),
      signals_key_(endpoint.device, std::as_writable_bytes(std::span(signals_)), 0) {}

std::size_t SendQueue::room() const {
  return chains_ == most_chains_ ? 0 : pair_.granted.max_send_wr - (posted_ - completed_);
}

void SendQueue::post(UnpostedPieces& load) {
  while (!load.empty() && room() != 0) {
    const std::size_t most = std::min(room(), chain_.size());
    std::size_t count = 0;
    for (; count < most && !load.empty(); ++count) {
      ibv_send_wr& request = chain_[count];
      request = {.sg_list = &parts_[count * pair_.granted.max_send_sge],
                 .opcode = load.is_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ};
      if (load.pieces.empty()) {
        describe_signal(load, request, posted_ + count);
      } else {
        describe_data(load, request);
      }
    }
    post_chain(count);
  }
}

/// Pieces that follow one another in the remote memory share a request.
void SendQueue::describe_data(UnpostedPieces& load, ibv_send_wr& request) {
  const RegistrationPair* const pair = load.pieces.group().pair;
  const RdmaAddresses& sides = load.addresses_of(pair);
  std::uint64_t start = 0;
  std::uint64_t bytes = 0;
  do {
    Cursor rest = load.pieces;
    const Piece part = rest.take_piece(most_bytes_ - bytes);
    if (bytes == 0) start = part.remote_offset;
    if (part.remote_offset != start + bytes) break;
    request.sg_list[request.num_sge++] = {sides.local + part.local_offset,
                                          static_cast<std::uint32_t>(part.bytes), sides.lkey};
    bytes += part.bytes;
    load.pieces = rest;
  } while (!load.pieces.empty() && load.pieces.group().pair == pair && bytes < most_bytes_ &&
           request.num_sge < static_cast<int>(pair_.granted.max_send_sge));
  request.wr.rdma = {sides.remote + start, sides.rkey};
  if (load.is_write && sides.is_local_on_host && bytes <= pair_.granted.max_inline_data)
    request.send_flags = IBV_SEND_INLINE;
}

/// The signal's key has no relaxed ordering, so it lands after the queue pair's earlier writes.
void SendQueue::describe_signal(UnpostedPieces& load, ibv_send_wr& request, std::uint64_t number) {
  const Signal signal = *std::exchange(load.signal, std::nullopt);
  const std::uint64_t& source = signals_[number % signals_.size()] = signal.value;
  request.sg_list[request.num_sge++] = {address_of(&source), sizeof source, signals_key_.lkey()};
  const RdmaAddresses& sides = load.addresses_of(load.signal_pair);
  request.wr.rdma = {sides.remote + signal.remote_offset, sides.signal_rkey};
  if (sizeof source <= pair_.granted.max_inline_data) request.send_flags = IBV_SEND_INLINE;
}

void SendQueue::post_chain(std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    chain_[i].wr_id = ++posted_;
    chain_[i].next = i + 1 < count ? &chain_[i + 1] : nullptr;
  }
  chain_[count - 1].send_flags |= IBV_SEND_SIGNALED;
  ++chains_;
  ibv_send_wr* refused = nullptr;
  if (const int code = ibv_post_send(pair_.pair.get(), chain_.data(), &refused))
    refuse_verb("post a work request", code);
}

}  // namespace gpuwire::detail
