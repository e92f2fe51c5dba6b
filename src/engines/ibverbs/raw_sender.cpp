#include "engines/ibverbs/raw_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kDepth = 1024;
constexpr std::size_t kSendChain = 64;
constexpr Duration kSpin = 100us;
/// After the stream gives up, the NIC has this long to send what is posted.
constexpr Duration kLastChance = 100ms;

class RawSender final : public TxEngine {
 public:
  RawSender(const RawLink& link, const NetworkLink::Sink& sink)
      : link_(link),
        limit_(link.mtu),
        keys_(link.device, sink),
        pacing_mbps_(sink.pacing_mbps),
        completions_(link.device, kDepth) {
    open();
  }

  Traits traits() const override {
    return {
        .device_header_bytes = keys_.reaches_gpu() ? std::optional(kSentFromHost) : std::nullopt,
        .mac = link_.mac,
        .paces = paces_};
  }

  void use_staging(std::span<std::byte> memory) override { keys_.add_staging(memory); }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    packets = limit_.admit(packets, packets.size());
    std::size_t posted = 0;
    std::size_t sent = 0;
    TimePoint active_at = Clock::now();
    TimePoint end_at = kNever;
    while (sent < (end_at == kNever ? packets.size() : posted)) {
      const std::size_t count = std::min(kSendChain, packets.size() - posted);
      if (count != 0 && posted - sent + count <= kDepth && end_at == kNever) {
        post(packets, posted, count, dispatch);
        posted += count;
      } else if (const auto done = poll()) {
        sent = *done;
        active_at = Clock::now();
      } else if (const TimePoint now = Clock::now(); now >= end_at) {
        // Only the end of the queue pair takes back what is posted.
        pair_.reset();
        while (poll()) {
        }
        open();
        break;
      } else {
        if (end_at == kNever && gives_up(dispatch)) end_at = now + kLastChance;
        if (now - active_at > kSpin) completions_.rest(now + 10ms);
      }
    }
    return sent;
  }

  void close(Diagnostics& diagnostics) override { limit_.explain(link_.name, diagnostics); }

 private:
  void open() {
    pair_ = link_.make_pair({.send_cq = completions_.get(),
                             .recv_cq = completions_.get(),
                             .cap = {.max_send_wr = kDepth, .max_send_sge = 2}});
    const ibv_packet_pacing_caps& able = link_.device.limits.packet_pacing_caps;
    const double kbps = pacing_mbps_ * 1000;
    if (kbps == 0 || ibv_is_qpt_supported(able.supported_qpts, IBV_QPT_RAW_PACKET) == 0 ||
        kbps < able.qp_rate_limit_min || kbps > able.qp_rate_limit_max)
      return;
    ibv_qp_rate_limit_attr rate{.rate_limit = static_cast<std::uint32_t>(kbps)};
    paces_ = ibv_modify_qp_rate_limit(pair_.get(), &rate) == 0;
  }

  /// Only the last of the chain asks for a completion.
  void post(std::span<const Packet> packets, std::size_t first, std::size_t count,
            const Dispatch& dispatch) {
    for (std::size_t i = 0; i < count; ++i) {
      const Packet& packet = packets[first + i];
      const bool is_last = i + 1 == count;
      const std::uint32_t head =
          dispatch.headers != nullptr ? std::min(packet.size, kSentFromHost) : 0;
      ibv_send_wr& request = chain_[i] = {.wr_id = first + i + 1,
                                          .next = is_last ? nullptr : &chain_[i + 1],
                                          .sg_list = parts_[i].data(),
                                          .opcode = IBV_WR_SEND,
                                          .send_flags = is_last ? unsigned{IBV_SEND_SIGNALED} : 0U};
      if (head != 0) {
        request.sg_list[request.num_sge++] =
            keys_.describe(dispatch.headers + (first + i) * dispatch.header_stride, head);
      }
      if (head != packet.size)
        request.sg_list[request.num_sge++] = keys_.describe(packet.data + head, packet.size - head);
    }
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(pair_.get(), chain_.data(), &refused))
      refuse_verb(link_.device.on("post frames"), code);
  }

  /// How many have been sent, if that has grown.
  std::optional<std::size_t> poll() {
    std::array<ibv_wc, kDepth / kSendChain> room;
    std::optional<std::size_t> sent;
    for (const ibv_wc& completion : completions_.poll(room)) {
      sent = completion.wr_id;
      if (completion.status == IBV_WC_SUCCESS || !pair_) continue;
      throw Error(Layer::device,
                  fmt::format("interface '{}': the NIC stopped a send queue: {}", link_.name,
                              verbs().wc_status_str(completion.status)),
                  "Look at the kernel's log.");
    }
    return sent;
  }

  const RawLink& link_;
  FrameLimit limit_;
  SendKeys keys_;
  const double pacing_mbps_;
  bool paces_ = false;
  CompletionQueue completions_;
  VerbsPtr<ibv_qp> pair_;
  std::array<ibv_send_wr, kSendChain> chain_{};
  std::array<std::array<ibv_sge, 2>, kSendChain> parts_{};
};

}  // namespace

std::unique_ptr<TxEngine> make_raw_sender(const RawLink& link, const NetworkLink::Sink& sink) {
  return std::make_unique<RawSender>(link, sink);
}

}  // namespace gpuwire::detail
