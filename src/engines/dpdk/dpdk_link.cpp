#include "engines/dpdk/dpdk_link.h"

#include <cmath>
#include <thread>

#include "engines/dpdk/device.h"
#include "engines/dpdk/dpdk.h"
#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

constexpr FilterCapabilities kCapabilities{.tunnels = true, .rss = true};
constexpr std::size_t kLeastBuffers = 4096;
constexpr std::size_t kMostBuffers = 65536;
constexpr std::size_t kSendingBuffers = 4096;
/// What an mbuf's 16 bits of length leave.
constexpr std::size_t kLongestFrame = 65280;
/// CUDA starts an allocation of this size at a page, which DPDK insists on.
constexpr std::size_t kWholePages = std::size_t{2} << 20;
constexpr Duration kTimeToLink = 5s;

}  // namespace

DpdkLink::DpdkLink(const PortSpec& given, Diagnostics& diagnostics)
    : spec(given), diagnostics_(diagnostics), port_(open_dpdk_port(spec, diagnostics)) {
  const DpdkPort::Capabilities& able = port_->capabilities();
  // With no queue yet, there is room for those that may come.
  const std::size_t longest = std::max(spec.source.longest, spec.longest_sent);
  setup_ = {.longest = std::min(std::max(longest != 0 ? longest + kWrapHeadroom : kJumboBytes,
                                         able.mtu + kFrameOverMtu),
                                kLongestFrame),
            .isolates = spec.isolates || spec.rx_queues == 0,
            .stamps = spec.stamps && able.stamps,
            .schedules = spec.schedules && able.schedules};
  const Placement& wanted = spec.source.placement;
  const std::size_t buffers =
      std::clamp(spec.source.buffer_bytes / setup_.longest, kLeastBuffers, kMostBuffers);
  const std::size_t least =
      able.pairs_queues ? std::max({spec.rx_queues, spec.tx_queues, std::size_t{1}}) : 1;
  while (setup_.rx.size() < std::min(std::max(spec.rx_queues, least), able.rx_queues)) {
    DpdkPort::Queue& queue = setup_.rx.emplace_back(DpdkPort::Queue{buffers});
    rx_splits_.push_back(wanted.kind == MemoryKind::device
                             ? try_split(wanted.affinity, spec.source.header_bytes, true, queue)
                             : nullptr);
    // The first source may serve any queue, so they are all alike.
    if ((rx_splits_.back() == nullptr) != (rx_splits_.front() == nullptr))
      throw Error(Layer::lifecycle, "the NIC cannot map the GPU memory of every queue",
                  wanted.advice);
  }
  while (setup_.tx.size() < std::min(std::max(spec.tx_queues, least), able.tx_queues)) {
    DpdkPort::Queue& queue = setup_.tx.emplace_back(DpdkPort::Queue{kSendingBuffers});
    tx_splits_.push_back(spec.sends_from_gpu
                             ? try_split(*spec.sends_from_gpu, kSentFromHost, false, queue)
                             : nullptr);
  }
  tx_turns_ = std::vector<std::mutex>(setup_.tx.size());
  is_isolated_ = port_->start(setup_);
  if (setup_.stamps || setup_.schedules) measure_clock();
  setup_.stamps &= ticks_per_ns_ != 0;
  setup_.schedules &= ticks_per_ns_ != 0;

  const TimePoint deadline = deadline_after(kTimeToLink);
  while (!port_->has_link() && Clock::now() < deadline) std::this_thread::sleep_for(10ms);
  if (!port_->has_link())
    diagnostics.warn(
        fmt::format("interface '{}': the link of {} is down", spec.name, spec.address));
}

const DpdkLink::Split* DpdkLink::try_split(int gpu, std::uint32_t head_bytes, bool maps_heads,
                                           DpdkPort::Queue& queue) {
  head_bytes = round_up(head_bytes, 64U);
  if (!port_->capabilities().splits || head_bytes >= setup_.longest) return nullptr;
  const auto allocate = [&](MemoryKind kind, std::size_t stride) {
    return Buffer(round_up(queue.buffers * stride, kWholePages), {kind, gpu, "DPDK's buffers"});
  };
  const std::size_t head_stride = DpdkPort::kHeadroom + head_bytes;
  const std::size_t body_stride =
      round_up<std::size_t>(DpdkPort::kHeadroom + setup_.longest - head_bytes, 64);
  auto split = std::make_unique<Split>(
      Split{gpu, head_bytes, {}, allocate(MemoryKind::device, body_stride)});
  const GpuScope scope(gpu);
  cuda::ready_for_nic(split->bodies.data());
  if (!port_->map(split->bodies.as<std::byte>())) return nullptr;
  Split& kept = *splits_.emplace_back(std::move(split));
  if (maps_heads) {
    kept.heads = allocate(MemoryKind::host_pinned, head_stride);
    if (!port_->map(kept.heads.as<std::byte>())) return nullptr;
    queue.heads = {kept.heads.as<std::byte>(), head_stride};
  }
  queue.bodies = {kept.bodies.as<std::byte>(), body_stride};
  return &kept;
}

/// DPDK does not say how fast it runs. One that keeps time in nanoseconds is taken at its word.
void DpdkLink::measure_clock() {
  const auto first = port_->read_clock();
  const TimePoint start = Clock::now();
  std::this_thread::sleep_for(200ms);
  const auto second = port_->read_clock();
  if (!first || !second || *second <= *first) return;
  ticks_per_ns_ = static_cast<double>(*second - *first) / (to_seconds(Clock::now() - start) * 1e9);
  if (std::abs(ticks_per_ns_ - 1) < 0.02) ticks_per_ns_ = 1;
}

std::unique_ptr<RxEngine> DpdkLink::add_source(const Source& /*source*/) {
  if (sources_ == setup_.rx.size() || (has_started_ && sources_ != 0)) return nullptr;
  const std::size_t queue = sources_++;
  return make_dpdk_receiver(*this, queue, rx_splits_[queue]);
}

std::unique_ptr<TxEngine> DpdkLink::add_sink(const Sink& sink) {
  const std::size_t queue = sinks_++ % setup_.tx.size();
  const Split* const split = tx_splits_[queue];
  return make_dpdk_sender(
      *this, queue, split != nullptr && sink.gpu == split->gpu ? split : nullptr, tx_turns_[queue]);
}

bool DpdkLink::can_steer(const FlowTable& flows) const {
  if (flows.rules().empty() || !is_exact(flows, kCapabilities)) return false;
  Steering trial;
  for (const FlowTable::Rule& rule : flows.rules()) {
    for (const int queue : rule.queues)
      trial.source_of.try_emplace(queue, trial.source_of.size() % setup_.rx.size());
  }
  const Filter filter = make_filter(flows, trial, kCapabilities);
  return std::all_of(filter.begin(), filter.end(), [&](const auto& entry) {
    return port_->takes_rule(entry.first, entry.second);
  });
}

void DpdkLink::steer(const FlowTable& flows, const Steering& steering) {
  has_started_ = true;
  // Without rules everything comes to the first source, unless the port is isolated.
  if (sources_ == 0 || (sources_ == 1 && !is_isolated_)) return;
  Filter filter = make_filter(flows, steering, kCapabilities);
  const auto add = [&](const FlowPattern& pattern, const std::vector<std::uint32_t>& queues) {
    return port_->add_rule(pattern, queues);
  };
  const auto is_refused = [](const auto& rule) { return rule.second == nullptr; };
  // The rule for the rest stays through the change, in case it is still needed.
  const auto rest = rules_.contains({}) ? rules_.at({}) : nullptr;
  update_rules(rules_, filter, add);
  if (std::none_of(rules_.begin(), rules_.end(), is_refused)) return;
  if (is_isolated_ && !rules_[{}]) rules_[{}] = rest ? rest : add({}, {0});
  if (is_isolated_ && !rules_[{}]) {
    throw Error(Layer::device, fmt::format("{} refused the flows' rules", spec.address),
                "Set flow_isolation to false.");
  }
  diagnostics_.warn(fmt::format(
      "interface '{}': {} refused a rule, so the first queue's worker gets {}", spec.name,
      spec.address, is_isolated_ ? "all traffic that no other takes" : "those packets"));
}

std::unique_ptr<NetworkLink> make_dpdk_link(const PortSpec& spec, Diagnostics& diagnostics) {
  return std::make_unique<DpdkLink>(spec, diagnostics);
}

}  // namespace gpuwire::detail
